"""A city's location table. Candidates come first, and never depend on held-out visits."""

from dataclasses import dataclass

import numpy as np
import polars as pl
lazy from scipy.spatial import KDTree

from unimove_dist.data.locations import check_location_count
from unimove_dist.data.prepare.grid import Grid, with_margin
from unimove_dist.data.prepare.survey import Survey


@dataclass(frozen=True)
class Places:
    keys: pl.Series  # what visits call each row; null for a location that no visit names
    metres: np.ndarray
    num_candidates: int
    ids: pl.Series | None = None  # of the user's own locations

    def __post_init__(self) -> None:
        check_location_count(len(self.keys), "The city")

    def rows_of(self, keys: pl.Series) -> pl.Series:
        return positions_in(self.keys, keys)

    def rows_of_pois(self, pois: pl.DataFrame, grid: Grid) -> pl.Series:
        """A POI's cell; among own locations, the one it names or else the nearest within a cell's width, or null."""
        if self.ids is None:
            return self.rows_of(pl.Series(grid.keys(*grid.metres(pois))))
        if "location" in pois:
            return positions_in(self.ids[: self.num_candidates], pois["location"])
        placed = np.flatnonzero(np.isfinite(self.metres[: self.num_candidates, 0]))
        points = np.stack(grid.metres(pois), axis=1)
        _, nearest = KDTree(self.metres[placed]).query(points, distance_upper_bound=grid.cell_size)
        return pl.Series([*placed, None], dtype=pl.Int32).gather(nearest)


def grid_places(survey: Survey, pois: pl.DataFrame | None, grid: Grid, margin: int) -> Places:
    """The candidates are the cells with POIs or training visits, and a margin around them."""
    known = survey.places.filter("training")["key"].to_numpy()
    if pois is not None:
        known = np.concatenate([known, grid.keys(*grid.metres(pois))])
    candidates = with_margin(known, margin)
    keys = np.concatenate([candidates, np.setdiff1d(survey.places["key"].to_numpy(), candidates)])
    return Places(pl.Series(keys), grid.centres(keys), len(candidates))


def own_places(survey: Survey, ids: pl.Series, venues: pl.DataFrame | None, grid: Grid) -> Places:
    """The candidates are the venue table and the ids with training visits. `ids` holds the text of each key."""
    seen = survey.places.sort("training").unique("key", keep="last")
    mean = pl.col("east", "north") / pl.col("visits") / 100
    table = seen.select("key", mean, location=ids.gather(seen["key"]), candidate="training")
    if venues is not None:
        east, north = grid.metres(venues)
        listed = venues.select("location", east=east, north=north, listed=True).fill_nan(None)
        table = table.join(listed, on="location", how="full", coalesce=True, suffix="_listed")
        # Held-out visits never place a candidate.
        may_use_visits = pl.col("candidate") | pl.col("listed").is_null()
        table = table.with_columns(
            *(
                pl.coalesce(f"{axis}_listed", pl.when(may_use_visits).then(axis)).alias(axis)
                for axis in ("east", "north")
            ),
            candidate=pl.coalesce("listed", "candidate"),
        )
    table = table.sort(~pl.col("candidate"), "location")
    metres = table.select("east", "north").to_numpy()
    # One spelling of NaN, so that the bytes repeat.
    metres = np.where(np.isfinite(metres), metres, np.nan)
    return Places(table["key"], metres, int(table["candidate"].sum()), table["location"])


def positions_in(known: pl.Series, wanted: pl.Series) -> pl.Series:
    lookup = known.to_frame("value").with_row_index("row")
    return wanted.to_frame("value").join(lookup, on="value", how="left", maintain_order="left")["row"].cast(pl.Int32)
