"""The location tables of several cities, joined into one on the device. It is data: the model owns none of it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from unimove_dist.config import ModelConfig
from unimove_dist.data.locations import NUM_POPULARITY_BINS, Locations
from unimove_dist.data.ragged import offsets_of

NUM_NEAREST = 21  # on a full grid: a cell and all within two steps, but for the corners
UNKNOWN_KM = 2.0  # stands in for the distance to a location without a position


class Atlas:
    def __init__(
        self, cities: Sequence[Locations], categories: Sequence[str], config: ModelConfig, device: torch.device
    ) -> None:
        self.device = device
        self.offsets = offsets_of(np.array([len(city) for city in cities]))
        self.num_candidates = np.array([city.num_candidates for city in cities])

        def join(columns: list[np.ndarray], dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.from_numpy(np.concatenate(columns)).to(device, dtype)

        self.features = join([_features(city, categories, config) for city in cities])
        self.km = join([city.metres / 1000 for city in cities]).T.contiguous()  # [2, rows]
        self.visitors = join([city.visitors for city in cities])
        self.log_pois = join([np.log1p(city.poi_counts.sum(axis=1)) for city in cities])
        self.is_candidate = join([np.arange(len(city)) < city.num_candidates for city in cities], torch.bool)
        if config.shortlist:
            self.nearest = join([_nearest(*pair) for pair in zip(cities, self.offsets, strict=False)], torch.int32)

    def candidates(self, city: int) -> slice:
        return slice(int(self.offsets[city]), int(self.offsets[city] + self.num_candidates[city]))


def squared_km(first: Tensor, second: Tensor) -> Tensor:
    """Between positions whose leading axis is east and north. The other axes broadcast."""
    east, north = first[0] - second[0], first[1] - second[1]
    return east.square_().addcmul_(north, north).nan_to_num_(UNKNOWN_KM**2)


def log_distance(squared: Tensor) -> Tensor:
    """About the logarithm of kilometres, levelling off below 50 m."""
    return (squared + 0.0025).log_().mul_(0.5)


def feature_sizes(config: ModelConfig, num_categories: int) -> dict[str, int]:
    """The column groups of `Atlas.features`, before its last column of ones."""
    sizes = {"pois": 2 * num_categories + (config.pois == "logs")}
    sizes |= {"coordinates": 2 * config.coordinates, "popularity": NUM_POPULARITY_BINS * config.popularity_bin}
    return {group: size for group, size in sizes.items() if size}


def _features(city: Locations, categories: Sequence[str], config: ModelConfig) -> np.ndarray:
    # Categories match by name. One that the model does not know only counts towards the total.
    matches = np.array(city.categories, str)[:, None] == np.array(categories, str)
    counts, total = city.poi_counts @ matches.astype(np.float32), city.poi_counts.sum(axis=1, keepdims=True)
    shares = counts / np.where(total > 0, total, 1)
    columns = [counts, shares] if config.pois == "counts" else [np.log1p(counts), shares, np.log1p(total)]
    if config.coordinates:
        columns.append(city.coordinates)
    if config.popularity_bin:
        columns.append(np.eye(NUM_POPULARITY_BINS, dtype=np.float32)[city.popularity])
    return np.hstack([*columns, np.ones_like(total)])


def _nearest(city: Locations, offset: int) -> np.ndarray:
    """The atlas rows of each location's nearest candidates, and -1 where there are too few."""
    from scipy.spatial import KDTree

    placed = np.flatnonzero(~np.isnan(city.metres[:, 0]))
    candidates = placed[placed < city.num_candidates]
    nearest = np.full((len(city), NUM_NEAREST), -1)
    if len(candidates):
        _, found = KDTree(city.metres[candidates]).query(city.metres[placed], NUM_NEAREST)
        nearest[placed] = np.append(candidates + offset, -1)[found]
    return nearest
