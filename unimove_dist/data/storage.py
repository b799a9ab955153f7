"""The folder or bucket that holds a data set's cities."""

import posixpath
from collections.abc import Callable
from functools import partial

import fsspec
import tenacity

from unimove_dist.data.cache import BlockCache
from unimove_dist.data.manifest import MANIFEST_FILE, sha256
from unimove_dist.errors import UserError

# A mistyped address should fail soon, and a run that is under way should outlast a short outage.
LISTING_SECONDS, READING_SECONDS = 3, 120


class Storage:
    """Reads files by `CITY/NAME`. A missing file raises FileNotFoundError."""

    def __init__(self, root: str) -> None:
        self.root, self._is_remote = root, "://" in root
        try:
            self._files, path = fsspec.url_to_fs(root) if self._is_remote else (fsspec.filesystem("file"), root)
        except (ImportError, ValueError) as error:
            raise UserError(f"{root} cannot be opened: {error}") from None
        self._path: str = path
        self._cache = BlockCache() if self._is_remote else None

    def describe(self, path: str) -> str:
        return f"{self.root.rstrip('/')}/{path}"

    def cities(self) -> list[str]:
        try:
            folders = [name for name, size in self._list("").items() if size is None and not name.startswith(".")]
        except FileNotFoundError, NotADirectoryError:
            return []
        # By listing: fsspec's `isfile` would take a failed request for a missing file, and lose the city.
        return sorted(name for name in folders if MANIFEST_FILE in self._names(name))

    def _names(self, folder: str) -> list[str]:
        try:
            return [posixpath.basename(path) for path in self._request(partial(self._files.ls, detail=False), folder)]
        except PermissionError:  # such as lost+found
            return []

    def sizes(self, city: str) -> dict[str, int]:
        return {name: size for name, size in self._list(city).items() if size is not None}

    def read_manifest(self, city: str) -> bytes:
        return self._request(self._files.cat_file, f"{city}/{MANIFEST_FILE}")

    def read(self, path: str, offset: int, size: int, digest: str) -> bytes | None:
        """A range of a file, or None if it does not have this hash."""
        if self._cache and (data := self._cache.get(digest)) is not None:
            return data
        data = self._request(
            lambda file: self._files.cat_file(file, start=offset, end=offset + size), path, READING_SECONDS
        )
        if sha256(data) != digest:
            return None
        if self._cache:
            self._cache.put(digest, data)
        return data

    def _list(self, folder: str) -> dict[str, int | None]:
        """Sizes by name, and None for a folder."""
        entries = self._request(lambda path: self._files.ls(path, detail=True), folder)
        # A listing describes a symbolic link, and not what it leads to.
        details = [self._files.info(entry["name"]) if entry.get("islink") else entry for entry in entries]
        names = [posixpath.basename(entry["name"].rstrip("/")) for entry in entries]
        return {
            name: entry["size"] if entry["type"] == "file" else None for name, entry in zip(names, details, strict=True)
        }

    def _request[Result](self, action: Callable[[str], Result], path: str, patience: float = LISTING_SECONDS) -> Result:
        location = posixpath.join(self._path, path)
        if not self._is_remote:
            return action(location)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_not_exception_type((FileNotFoundError, PermissionError, KeyboardInterrupt)),
            wait=tenacity.wait_random_exponential(0.25, 10),
            stop=tenacity.stop_after_delay(patience),
            reraise=True,
        )
        try:
            return retrying(action, location)
        except FileNotFoundError:
            raise
        except Exception as error:  # each store's client has errors of its own
            raise UserError(
                f"{self.describe(path)} cannot be read: {error}. Check the address and credentials."
            ) from None
