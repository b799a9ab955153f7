"""A city as a trained model uses it: its locations, and how visits are placed on them."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from unimove_dist.data.city import City
from unimove_dist.data.locations import Locations
from unimove_dist.data.manifest import LOCATION_IDS_FILE
from unimove_dist.data.prepare.geography import Area, Projection
from unimove_dist.data.prepare.grid import Grid
from unimove_dist.data.prepare.options import Options
from unimove_dist.data.ragged import ranges
from unimove_dist.data.timelines import END, FIRST_TARGET
from unimove_dist.inference.moves import MoveCounts

_RULES = (
    *("timezone", "own_locations", "cell_size", "slot_minutes", "keep_repeats", "window_days", "stride_days"),
    *("min_visits", "stays"),
)
_STAY_RULES = ("stay_metres", "stay_minutes", "stay_gap_minutes")
_SHARED = (*_RULES, *_STAY_RULES, "format", "centre", "radius_km", "bbox", "split_by", "split_at")


@dataclass(frozen=True)
class KnownCity:
    name: str
    locations: Locations
    source: dict[str, Any]  # how it was prepared
    own_ids: list[str] | None
    read_moves: Callable[[], MoveCounts]  # only generation needs them

    @classmethod
    def of(cls, city: City) -> KnownCity:
        ids = json.loads(city.read_file(LOCATION_IDS_FILE)) if LOCATION_IDS_FILE in city.manifest.files else None
        source = {key: value for key, value in city.manifest.source.items() if key in _SHARED}
        if _has_repeats(city):  # as with a target column, which the manifest does not record
            source["keep_repeats"] = True
        return cls(city.name, city.locations, source, ids, partial(MoveCounts.of, city))

    @cached_property
    def moves(self) -> MoveCounts:
        return self.read_moves()

    @cached_property
    def options(self) -> Options:
        """A city that was not prepared from visits has no grid, so visits name its locations by row."""
        if self.source.get("format") != "visits":
            return Options.checked(own_locations=True, keep_repeats=True)
        rules = _RULES + _STAY_RULES * self.source["stays"]
        return Options.checked(**{rule: self.source[rule] for rule in rules})

    @cached_property
    def area(self) -> Area | None:
        centre, box = self.source.get("centre"), self.source.get("bbox")
        return Area(tuple(centre), self.source["radius_km"], box and tuple(box)) if centre else None

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.options.cell_size, Projection(self.area.centre) if self.area else None)

    @cached_property
    def keys(self) -> pl.Series:
        """What a visit calls each row: a cell's key, or an id."""
        if not self.options.own_locations:
            return pl.Series(self.grid.keys(*self.locations.metres.T))
        return pl.Series(self.own_ids or np.arange(len(self.locations))).cast(pl.String)

    @cached_property
    def cells(self) -> pl.DataFrame:
        """How an answer describes each row."""
        names = pl.Series(self.own_ids or np.arange(len(self.locations)))
        return self.describe(names, self.locations.metres)

    def describe(self, names: pl.Series, metres: np.ndarray) -> pl.DataFrame:
        if self.grid.projection:
            lat, lon = self.grid.projection.to_degrees(*metres.T)
            position = {"lat": lat.round(6), "lon": lon.round(6)}
        elif not self.options.own_locations:
            position = dict(zip("xy", np.floor(metres.T / self.grid.cell_size).astype(np.int64), strict=True))
        else:
            position = {"east_metres": metres[:, 0].round(1), "north_metres": metres[:, 1].round(1)}
        axes = pl.selectors.float()
        return pl.DataFrame({"cell": names, **position}).with_columns(pl.when(axes.is_finite()).then(axes))


def _has_repeats(city: City) -> bool:
    """Whether a target in the first training block is where the visit before it was."""
    for block in map(city.read_block, city.manifest.splits["train"][:1]):
        first, end = block.trajectories[:, [FIRST_TARGET, END]].T
        targets = ranges(first + 1, end - first - 1)  # the first may follow a visit of another split
        return bool((block.location[targets] == block.location[targets - 1]).any())
    return False
