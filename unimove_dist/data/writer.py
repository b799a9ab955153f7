"""Writing one city's folder: shards, location table and manifest."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
lazy from webdataset import TarWriter

from unimove_dist.data.blocks import encode_block
from unimove_dist.data.locations import Locations, check_location_count, popularity_bins, standardise
from unimove_dist.data.manifest import (
    LOCATIONS_FILE,
    MANIFEST_FILE,
    SHARD_FORMAT,
    SPLITS,
    Block,
    Manifest,
    Split,
    StoredFile,
    sha256,
)
from unimove_dist.data.ragged import offsets_of, ranges, run_starts
from unimove_dist.data.timelines import COUNTED, END, MAX_TRAJECTORY_VISITS, START, USER, Timelines
from unimove_dist.errors import UserError

BLOCK_VISITS = 32_768
SHARD_BLOCKS = 256


class _Shard:
    """An open tar that remembers which bytes each block took."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("wb")
        self._tar = TarWriter(self._file, encoder=False, mtime=0)
        self._counts: list[dict[str, int]] = []

    def add(self, key: str, block: Timelines, visits: int) -> None:
        offset = self._tar.tarstream.offset
        self._tar.write(encode_block(key, block))
        self._counts.append(
            {
                "offset": offset,
                "size": self._tar.tarstream.offset - offset,
                "users": block.num_users,
                "trajectories": len(block.trajectories),
                "visits": visits,
                "targets": block.num_targets,
            }
        )

    @property
    def is_full(self) -> bool:
        return len(self._counts) >= SHARD_BLOCKS

    def close(self) -> list[Block]:
        self._tar.close()
        self._file.close()
        with self.path.open("rb") as file:
            return [Block(file=self.path.name, sha256=sha256(file.read(c["size"])), **c) for c in self._counts]


class CityWriter:
    """Takes users a chunk at a time, already shuffled, so that memory does not grow with the city."""

    def __init__(self, folder: Path, num_locations: int) -> None:
        check_location_count(num_locations, f"City {folder.name}")
        self.folder = folder
        self._training_visits = np.zeros(num_locations, np.int64)
        self._visitors = np.zeros(num_locations, np.int32)
        self._open: dict[Split, _Shard] = {}
        self._blocks: dict[Split, list[Block]] = {split: [] for split in SPLITS}
        self._num_blocks = dict.fromkeys(SPLITS, 0)

    def add(self, split: Split, timelines: Timelines, own: np.ndarray | None = None) -> int:
        """Append whole users to a split, and return how many visits lie in a trajectory.

        Users without a trajectory are left out. Visits outside the mask `own` are another split's to count.
        """
        longest = (timelines.trajectories[:, END] - timelines.trajectories[:, START]).max(initial=0)
        if longest > MAX_TRAJECTORY_VISITS:
            raise UserError(
                f"City {self.folder.name} has a trajectory of {longest:,} visits and the limit is "
                f"{MAX_TRAJECTORY_VISITS:,}. Lower --window-days, or pass --stays for raw GPS."
            )
        if split == "train":
            counted = timelines.location[timelines.flags & COUNTED > 0]
            self._training_visits += np.bincount(counted, minlength=len(self._visitors))
            self._visitors += np.bincount(timelines.counted_places[1], minlength=len(self._visitors))
        kept = _in_trajectories(timelines) if own is None else _in_trajectories(timelines) & own
        kept_by_user = np.diff(offsets_of(kept)[timelines.user_offsets])
        users = np.unique(timelines.trajectories[:, USER])
        lengths = np.diff(timelines.user_offsets)[users]
        for block_users in np.split(users, run_starts((np.cumsum(lengths) - lengths) // BLOCK_VISITS))[1:]:
            self._add_block(split, timelines.take_users(block_users), int(kept_by_user[block_users].sum()))
        return int(kept_by_user.sum())

    def _add_block(self, split: Split, block: Timelines, visits: int) -> None:
        index = self._num_blocks[split]
        if split not in self._open:
            self._open[split] = _Shard(self.folder / f"{split}-{index // SHARD_BLOCKS:05d}.tar")
        self._open[split].add(f"{split}-{index:08d}", block, visits)
        self._num_blocks[split] += 1
        if self._open[split].is_full:
            self._blocks[split] += self._open.pop(split).close()

    def finish(
        self,
        *,
        metres: np.ndarray,
        poi_counts: np.ndarray,
        categories: tuple[str, ...],
        source: dict[str, Any],
        dropped: dict[str, int],
        num_candidates: int | None = None,
        coordinates: np.ndarray | None = None,
        popularity: np.ndarray | None = None,
        approximate_distances: bool = False,
    ) -> None:
        """Write the location table and the manifest, which covers every file then in the folder.

        By default every location is a candidate, and coordinates and popularity are derived.
        """
        for split in list(self._open):
            self._blocks[split] += self._open.pop(split).close()
        num_candidates = len(metres) if num_candidates is None else num_candidates
        if coordinates is None:
            coordinates = standardise(metres, num_candidates)
        if popularity is None:
            popularity = popularity_bins(self._training_visits, num_candidates)
        locations = Locations(
            metres=metres.astype(np.float64),
            coordinates=coordinates.astype(np.float32),
            poi_counts=poi_counts.astype(np.float32),
            popularity=popularity.astype(np.int8),
            visitors=self._visitors,
            categories=categories,
            num_candidates=num_candidates,
        )
        (self.folder / LOCATIONS_FILE).write_bytes(locations.to_bytes())
        manifest = Manifest(
            format=SHARD_FORMAT,
            locations=num_candidates,
            categories=categories,
            approximate_distances=approximate_distances,
            dropped={reason: count for reason, count in sorted(dropped.items()) if count},
            source=source,
            files={path.name: describe_file(path) for path in sorted(self.folder.iterdir())},
            splits=self._blocks,
        )
        (self.folder / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")


def _in_trajectories(timelines: Timelines) -> np.ndarray:
    starts, ends = timelines.trajectories[:, START], timelines.trajectories[:, END]
    covered = np.zeros(len(timelines.location), bool)
    covered[ranges(starts, ends - starts)] = True
    return covered


def describe_file(path: Path) -> StoredFile:
    with path.open("rb") as file:
        return StoredFile(size=path.stat().st_size, sha256=hashlib.file_digest(file, "sha256").hexdigest())
