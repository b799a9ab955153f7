"""Square cells, each known by one integer key."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from unimove_dist.data.locations import check_location_count
from unimove_dist.data.prepare.geography import Projection

_BIAS = 2**30  # makes cell numbers positive, so that keys sort by x and then y
_STEP_EAST = 2**32


@dataclass(frozen=True)
class Grid:
    """Cell (0, 0) has its south-west corner at the projection's centre."""

    cell_size: float
    projection: Projection | None  # none for data that came as cell numbers

    def metres(self, rows: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """East and north, NaN for a row without a position."""
        if "x" in rows.columns:
            return (rows["x"].to_numpy() + 0.5) * self.cell_size, (rows["y"].to_numpy() + 0.5) * self.cell_size
        if self.projection is None or "lat" not in rows.columns:
            return np.full(len(rows), np.nan), np.full(len(rows), np.nan)
        return self.projection.to_metres(rows["lat"].to_numpy(), rows["lon"].to_numpy())

    def keys(self, east: np.ndarray, north: np.ndarray) -> np.ndarray:
        x, y = (np.floor(axis / self.cell_size).astype(np.int64) + _BIAS for axis in (east, north))
        return x * _STEP_EAST + y

    def centres(self, keys: np.ndarray) -> np.ndarray:
        """[cells, 2] metres."""
        return (np.stack(np.divmod(keys, _STEP_EAST), axis=1) - _BIAS + 0.5) * self.cell_size


def with_margin(keys: np.ndarray, margin: int) -> np.ndarray:
    """These cells and all within `margin` cells of them, sorted."""
    keys = np.unique(keys)
    for step in (1, _STEP_EAST) * margin:
        check_location_count(len(keys), "The city with its margin")
        keys = np.unique(np.concatenate([keys - step, keys, keys + step]))
    return keys
