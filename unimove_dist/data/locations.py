"""A city's location table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy

from unimove_dist.errors import UserError

MAX_LOCATIONS = 2_000_000

# The paper's Table 2: the top 1% of locations are bin 0, the next 4% bin 1, and so on.
POPULARITY_EDGES = (0.01, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)
NUM_POPULARITY_BINS = len(POPULARITY_EDGES) + 1


@dataclass(frozen=True)
class Locations:
    """One row a location. Only the first `num_candidates` can be predicted; the rest are known from held-out visits."""

    metres: np.ndarray  # [N, 2] float64 east and north, NaN for a location without a position
    coordinates: np.ndarray  # [N, 2] float32, standardised per axis
    poi_counts: np.ndarray  # [N, categories] float32
    popularity: np.ndarray  # [N] int8 bin, 0 for the most visited
    visitors: np.ndarray  # [N] int32 distinct users with a training visit here
    categories: tuple[str, ...]
    num_candidates: int

    def __len__(self) -> int:
        return len(self.metres)

    def rows(self, chosen: slice) -> dict[str, Any]:
        return {name: value[chosen] for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def unvisited(self, metres: np.ndarray) -> Locations:
        """Further locations of this city, with the rows that `prepare` gives those that only held-out users visit."""
        count, known = len(metres), self.num_candidates
        return Locations(
            metres=metres,
            coordinates=standardise(np.vstack([self.metres[:known], metres]), known)[known:],
            poi_counts=np.zeros((count, len(self.categories)), np.float32),
            popularity=np.full(count, NUM_POPULARITY_BINS - 1, np.int8),
            visitors=np.zeros(count, np.int32),
            categories=self.categories,
            num_candidates=0,
        )

    def to_bytes(self) -> bytes:
        arrays = self.rows(slice(None))
        return safetensors.numpy.save({name: np.ascontiguousarray(value) for name, value in arrays.items()})

    @classmethod
    def from_bytes(cls, data: bytes, categories: tuple[str, ...], num_candidates: int) -> Locations:
        return cls(**safetensors.numpy.load(data), categories=categories, num_candidates=num_candidates)


def check_location_count(count: int, source: str) -> None:
    if count > MAX_LOCATIONS:
        raise UserError(
            f"{source} has {count:,} locations and the limit is {MAX_LOCATIONS:,}. Use larger cells or a smaller area."
        )


def standardise(metres: np.ndarray, num_candidates: int) -> np.ndarray:
    """Mean 0 and deviation 1 over the candidates, per axis. A location without a position sits at the mean."""
    placed = metres[:num_candidates][~np.isnan(metres[:num_candidates, 0])]
    if len(placed) == 0:
        return np.zeros(metres.shape, np.float32)
    deviation = placed.std(axis=0)
    return np.nan_to_num((metres - placed.mean(axis=0)) / np.where(deviation > 0, deviation, 1)).astype(np.float32)


def popularity_bins(training_visits: np.ndarray, num_candidates: int) -> np.ndarray:
    """Equal counts share a bin, and an unvisited location is always in the last."""
    ordered = np.sort(training_visits[:num_candidates])
    share_above = 1 - np.searchsorted(ordered, training_visits, side="right") / num_candidates
    bins = np.searchsorted(POPULARITY_EDGES, share_above.round(9), side="right")
    return np.where(training_visits > 0, bins, NUM_POPULARITY_BINS - 1).astype(np.int8)
