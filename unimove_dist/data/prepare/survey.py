"""What the visits show of the city's places, gathered a chunk at a time."""

from dataclasses import dataclass

import polars as pl

from unimove_dist.data.locations import check_location_count

_VENUE_METRES = 25  # without venue ids, visits of one category this close count as one POI


@dataclass(frozen=True)
class Survey:
    places: pl.DataFrame  # by key and `training`; own locations add the sums that give their mean position
    venues: pl.DataFrame  # the distinct key, category and venue of training visits

    @classmethod
    def of(cls, rows: pl.DataFrame, own_locations: bool) -> Survey:
        sums: dict[str, pl.Expr] = {"visits": pl.len().cast(pl.Int64)}
        if own_locations:
            # Whole centimetres, so that the order of adding cannot change the result.
            centimetres = {
                axis: (pl.col(axis) * 100).round().cast(pl.Int64, strict=False) for axis in ("east", "north")
            }
            sums = {axis: value.sum() for axis, value in centimetres.items()}
            sums["visits"] = centimetres["east"].count().cast(pl.Int64)
        places = rows.group_by("key", training=pl.col("split") == 0).agg(**sums)
        if "category" not in rows:
            return cls(places, pl.DataFrame(schema={"key": pl.Int64, "category": pl.UInt32}))
        venue = (pl.col("east", "north") // _VENUE_METRES).cast(pl.Int64, strict=False)
        if "location" in rows:
            venue = pl.when(pl.col("location") == 0).then(venue)
        labelled = rows.filter(pl.col("split") == 0, pl.col("category") > 0)
        ids = pl.selectors.by_name("key", "category", "location", require_all=False)
        return cls(places, labelled.select(ids, venue).unique())

    @classmethod
    def empty(cls, own_locations: bool) -> Survey:
        schema = {"key": pl.Int64, "split": pl.UInt8, "east": pl.Float64, "north": pl.Float64}
        return cls.of(pl.DataFrame(schema=schema), own_locations)

    def __len__(self) -> int:
        return len(self.places) + len(self.venues)


def merged(surveys: list[Survey]) -> Survey:
    places = pl.concat(survey.places for survey in surveys).group_by("key", "training").sum()
    check_location_count(places["key"].n_unique(), "The input")
    return Survey(places, pl.concat(survey.venues for survey in surveys).unique())
