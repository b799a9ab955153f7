"""Reading a prepared city. Every byte is checked against the manifest before it is used."""

import json
from collections.abc import Sequence
from functools import cached_property

from pydantic import ValidationError

from unimove_dist.data.blocks import decode_block
from unimove_dist.data.locations import Locations
from unimove_dist.data.manifest import (
    CATEGORY_MAP_FILE,
    LOCATIONS_FILE,
    MANIFEST_FILE,
    SHARD_FORMAT,
    Block,
    Manifest,
    sha256,
)
from unimove_dist.data.storage import Storage
from unimove_dist.data.timelines import Timelines
from unimove_dist.errors import UserError, describe_invalid


class City:
    def __init__(self, storage: Storage, name: str) -> None:
        self.storage = storage
        self.name = name
        self.bytes_read = 0
        text = storage.read_manifest(name)
        self.fingerprint = sha256(text)
        self.manifest = self._parse_manifest(text)
        sizes = storage.sizes(name)
        for file, stored in self.manifest.files.items():
            if file not in sizes:
                raise self._damaged(file, "is missing")
            if sizes[file] != stored.size:
                raise self._damaged(file, f"has {sizes[file]:,} bytes instead of {stored.size:,}")

    @cached_property
    def locations(self) -> Locations:
        return Locations.from_bytes(self.read_file(LOCATIONS_FILE), self.manifest.categories, self.manifest.locations)

    def category_map(self) -> dict[str, str]:
        """From the source's POI categories to the city's, where it was prepared with a mapping."""
        return json.loads(self.read_file(CATEGORY_MAP_FILE)) if CATEGORY_MAP_FILE in self.manifest.files else {}

    def read_file(self, file: str) -> bytes:
        return self._read(file, 0, self.manifest.files[file].size, self.manifest.files[file].sha256)

    def read_block(self, block: Block) -> Timelines:
        return decode_block(self._read(block.file, block.offset, block.size, block.sha256))

    def verify(self) -> None:
        for file in self.manifest.files:
            self.read_file(file)

    def _read(self, file: str, offset: int, size: int, digest: str) -> bytes:
        try:
            data = self.storage.read(f"{self.name}/{file}", offset, size, digest)
        except FileNotFoundError:
            raise self._damaged(file, "is missing") from None
        if data is None:
            raise self._damaged(file, "is damaged: its contents do not match the manifest")
        self.bytes_read += len(data)
        return data

    def _parse_manifest(self, text: bytes) -> Manifest:
        try:
            fields = json.loads(text)
            version = fields["format"]
        except ValueError, KeyError, TypeError:
            raise self._damaged(MANIFEST_FILE, "is not a manifest") from None
        if version != SHARD_FORMAT:
            raise UserError(
                f"{self.storage.describe(self.name)} has shard format {version}, and this release reads format "
                f"{SHARD_FORMAT}. Upgrade unimove_dist."
            )
        try:
            return Manifest.model_validate(fields)
        except ValidationError as error:
            raise self._damaged(MANIFEST_FILE, f"is not valid ({describe_invalid(error)})") from None

    def _damaged(self, file: str, problem: str) -> UserError:
        path = self.storage.describe(f"{self.name}/{file}")
        return UserError(f"{path} {problem}. Restore the file, or prepare the city again with --overwrite.")


def open_cities(data: str, names: Sequence[str] = ()) -> list[City]:
    """The named cities of a data folder, or all of them, sorted by name."""
    storage = Storage(data)
    available = storage.cities()
    if not available:
        raise UserError(
            f"{data} holds no prepared city (no CITY/{MANIFEST_FILE}). "
            "Give the --out folder of `unimove prepare` or `unimove simulate`."
        )
    for name in names:
        if name not in available:
            raise UserError(f"{data} has no city {name!r}. It has: {', '.join(available)}.")
    return [City(storage, name) for name in sorted(set(names) or available)]
