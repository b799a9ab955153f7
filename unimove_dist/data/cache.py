"""A bounded folder of downloaded blocks, named by their hashes. Ranks and runs on one machine can share it."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

from unimove_dist.data.manifest import sha256
from unimove_dist.errors import UserError

_DEFAULT_GB = 10
_SWEEPS_PER_FILL = 32


class BlockCache:
    """Only an aid: when it cannot be read or written, the block is downloaded again."""

    def __init__(self) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        self._folder = Path(os.environ.get("UNIMOVE_CACHE_DIR") or home) / "unimove-blocks"
        try:
            self._limit = int(float(os.environ.get("UNIMOVE_CACHE_GB", _DEFAULT_GB)) * 1e9)
        except ValueError, OverflowError:
            raise UserError("UNIMOVE_CACHE_GB must be a number of gigabytes, or 0 for no cache.") from None
        self._room = 0  # what may be added before the next sweep

    def get(self, digest: str) -> bytes | None:
        with suppress(OSError):
            data = (self._folder / digest).read_bytes()
            os.utime(self._folder / digest)
            return data if sha256(data) == digest else None
        return None

    def put(self, digest: str, data: bytes) -> None:
        if len(data) > self._limit:
            return
        draft = self._folder / uuid.uuid4().hex
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # these are people's movements
            if len(data) > self._room:
                self._room = max(self._limit // _SWEEPS_PER_FILL, len(data))
                self._shrink_to(self._limit - self._room)
            self._room -= len(data)
            draft.write_bytes(data)
            draft.replace(self._folder / digest)

    def _shrink_to(self, size: int) -> None:
        files = sorted(
            (entry.stat().st_mtime_ns, entry.stat().st_size, entry.path) for entry in os.scandir(self._folder)
        )
        excess = sum(file_size for _, file_size, _ in files) - size
        for _, file_size, path in files:
            if excess <= 0:
                break
            Path(path).unlink(missing_ok=True)
            excess -= file_size
