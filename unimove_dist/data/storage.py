"""The folder that holds a data set's cities."""

from pathlib import Path

from unimove_dist.data.manifest import MANIFEST_FILE


class Storage:
    """Reads files by `CITY/NAME`. A missing file raises FileNotFoundError."""

    def __init__(self, root: str) -> None:
        self.root = root

    def describe(self, path: str) -> str:
        return f"{self.root.rstrip('/')}/{path}"

    def cities(self) -> list[str]:
        manifests = Path(self.root).glob(f"[!.]*/{MANIFEST_FILE}")
        return sorted(manifest.parent.name for manifest in manifests)

    def sizes(self, city: str) -> dict[str, int]:
        return {path.name: path.stat().st_size for path in Path(self.root, city).iterdir()}

    def read(self, path: str, offset: int = 0, size: int = -1) -> bytes:
        with Path(self.root, path).open("rb") as file:
            file.seek(offset)
            return file.read(size)
