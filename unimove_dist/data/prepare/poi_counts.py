"""Counting POIs by location and common category."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from unimove_dist.data.prepare.categories import OTHER, CategoryMap

_REPORTED_LABELS = 20


@dataclass(frozen=True)
class PoiCounts:
    counts: np.ndarray  # [locations, categories]
    categories: tuple[str, ...] = ()
    report: dict[str, Any] = field(default_factory=dict)


def count_pois(pois: pl.DataFrame, num_locations: int, mapping: CategoryMap) -> PoiCounts:
    """`pois` has `row`, `label` and `count`. Those that the mapping does not know count as OTHER, and are reported."""
    placed = pois.drop_nulls("row").with_columns(pl.col("label").fill_null("").str.to_lowercase())
    labels = placed.group_by("label").agg(pl.col("count").sum())
    labels = labels.with_columns(common=pl.Series(map(mapping.lookup, labels["label"]), dtype=pl.String))
    column = pl.col("common").fill_null(OTHER).cast(pl.Enum(mapping.categories)).to_physical()
    placed = placed.join(labels.select("label", column=column), on="label")
    totals = placed.group_by("row", "column").agg(pl.col("count").sum())
    counts = np.zeros((num_locations, len(mapping.categories)), np.float32)
    counts[totals["row"].to_numpy(), totals["column"].to_numpy()] = totals["count"].to_numpy()
    unmapped = labels.filter(pl.col("common").is_null()).sort(-pl.col("count"), "label")
    report = {
        "counted": int(labels["count"].sum()),
        "near_no_location": int(pois.filter(pl.col("row").is_null())["count"].sum()),
        "unmapped": int(unmapped["count"].sum()),
        "commonest_unmapped": dict(unmapped.select("label", "count").head(_REPORTED_LABELS).iter_rows()),
    }
    return PoiCounts(counts, mapping.categories, report)
