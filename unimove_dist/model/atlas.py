"""The location tables of several cities, joined into one on the device. It is data: the model owns none of it."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
lazy from scipy.spatial import KDTree

from unimove_dist.config import ModelConfig
from unimove_dist.data.locations import NUM_POPULARITY_BINS, Locations
from unimove_dist.data.ragged import offsets_of

NUM_NEAREST = 21  # on a full grid: a cell and all within two steps, but for the corners
UNKNOWN_KM = 2.0  # stands in for the distance to a location without a position


class Atlas:
    def __init__(
        self, cities: Sequence[Locations], categories: Sequence[str], config: ModelConfig, device: torch.device
    ) -> None:
        self.device, self._cities, self._categories, self._config = device, cities, categories, config
        self._neighbours = [_Neighbours(city) for city in cities] if config.shortlist else []
        self.offsets = offsets_of(np.array([len(city) for city in cities]))
        self.num_candidates = np.array([city.num_candidates for city in cities])
        self._join([self._columns(city, index) for index, city in enumerate(cities)])

    def with_new_rows(self, metres: np.ndarray) -> Atlas:
        """A copy whose last city has further locations, which are no candidates."""
        if len(metres) == 0:
            return self
        wider, last = copy.copy(self), len(self._cities) - 1
        wider.offsets = np.append(self.offsets[:-1], self.offsets[-1] + len(metres))
        wider._join([self._joined, self._columns(self._cities[last].unvisited(metres), last)])
        return wider

    def _columns(self, city: Locations, index: int) -> list[Tensor]:
        numbers = [_features(city, self._categories, self._config), city.metres / 1000, city.visitors]
        numbers.append(np.log1p(city.poi_counts.sum(axis=1)))
        nearest = self._neighbours[index].of(city.metres, self.offsets[index]) if self._neighbours else np.zeros(0)
        columns = [*(column.astype(np.float32) for column in numbers), nearest.astype(np.int32)]
        columns.append(np.arange(len(city)) < city.num_candidates)
        return [torch.from_numpy(column).to(self.device) for column in columns]

    def _join(self, parts: list[list[Tensor]]) -> None:
        self._joined = [torch.cat(column) for column in zip(*parts, strict=True)]
        self.features, km, self.visitors, self.log_pois, self.nearest, self.is_candidate = self._joined
        self.km = km.T.contiguous()  # [2, rows]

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


class _Neighbours:
    def __init__(self, city: Locations) -> None:
        self._candidates = np.flatnonzero(~np.isnan(city.metres[: city.num_candidates, 0]))
        self._tree = KDTree(city.metres[self._candidates])

    def of(self, metres: np.ndarray, offset: int) -> np.ndarray:
        """The atlas rows of each position's nearest candidates, and -1 where there are too few."""
        nearest, is_placed = np.full((len(metres), NUM_NEAREST), -1), ~np.isnan(metres[:, 0])
        if len(self._candidates):
            _, found = self._tree.query(metres[is_placed], NUM_NEAREST)
            nearest[is_placed] = np.append(self._candidates + offset, -1)[found]
        return nearest
