"""Adding cities to a data folder, all or nothing."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from unimove_dist.data.manifest import MANIFEST_FILE
from unimove_dist.errors import UserError


def check_city_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w .-]{0,99}", name) or name != name.strip():
        raise UserError(f"{name!r} cannot name a city. Use up to 100 letters, digits, spaces, '_', '-' and '.'.")


@contextmanager
def staged_cities(data: Path, names: Sequence[str], overwrite: bool = False) -> Iterator[dict[str, Path]]:
    """Yield an empty folder for each city, and move them into `data` when the block ends well.

    Other cities are left alone, so several processes can add to one `data` at once.
    """
    for name in names:
        check_city_name(name)
        if (data / name).exists() and not (data / name / MANIFEST_FILE).is_file():
            raise UserError(f"{data / name} exists and is not a prepared city. Move it, or choose another --out.")
    created = [folder for folder in (data, *data.parents) if not folder.exists()]
    data.mkdir(parents=True, exist_ok=True)
    stage = Path(tempfile.mkdtemp(prefix=".staging-", dir=data))
    try:
        folders = {name: stage / name for name in names}
        for folder in folders.values():
            folder.mkdir()
        yield folders
        _publish(stage, data, names, overwrite)
    finally:
        for name in names:
            # Interrupted between moving the old city out and the new one in.
            if (stage / f".old-{name}").exists() and not (data / name).exists():
                (stage / f".old-{name}").rename(data / name)
        shutil.rmtree(stage)
        for folder in created:
            with suppress(OSError):  # rmdir only removes what stayed empty
                folder.rmdir()


def _publish(stage: Path, data: Path, names: Sequence[str], overwrite: bool) -> None:
    existing = [name for name in names if (data / name).exists()]
    for name in existing:
        if not overwrite and (data / name / MANIFEST_FILE).read_bytes() != (stage / name / MANIFEST_FILE).read_bytes():
            raise UserError(
                f"{data / name} already holds different shards. Pass --overwrite to replace them "
                "(runs trained on them can then no longer resume), or choose another --out."
            )
    for name in names:
        if name in existing:
            (data / name).rename(stage / f".old-{name}")
        (stage / name).rename(data / name)
