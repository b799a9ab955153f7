"""From a chunk's rows to its visits: in time order, placed, and without repeats."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from unimove_dist.data.prepare.geography import Area
from unimove_dist.data.prepare.grid import Grid
from unimove_dist.data.prepare.ledger import DUPLICATE, FAR_OUTSIDE, MERGED, NOT_IN_A_STAY, OUTSIDE_AREA
from unimove_dist.data.prepare.options import Options
from unimove_dist.data.prepare.survey import Survey
from unimove_dist.data.ragged import run_starts

_WHERE = ("lat", "lon", "x", "y", "location")


@dataclass(frozen=True)
class CleanChunk:
    visits: pl.DataFrame  # user, minute, key, split and perhaps target
    survey: Survey
    dropped: Counter[str]


def clean(rows: pl.DataFrame, options: Options, area: Area | None, grid: Grid) -> CleanChunk:
    """A visit's `key` is its cell's, or the rank of its own location id."""
    dropped: Counter[str] = Counter()

    def keep(kept: pl.DataFrame, reason: str) -> pl.DataFrame:
        dropped[reason] += _input_rows(rows) - _input_rows(kept)
        return kept

    rows = in_time_order(rows)
    # Given targets are scored exactly as given, so none of their rows may be merged away.
    as_given = "target" in rows
    if not as_given:
        rows = keep(_first_of_runs(rows, "user", "instant", *_WHERE), DUPLICATE)
    if options.stays:
        from unimove_dist.data.prepare.stays import detect_stays  # Numba is slow to import

        stays = detect_stays(rows, options.stay_metres, options.stay_minutes, options.stay_gap_minutes)
        rows = keep(stays, NOT_IN_A_STAY)
    if area and "lat" in rows:
        chosen = options.bbox or options.centre or options.radius_km
        rows = keep(rows.filter(area.contains().fill_null(True)), OUTSIDE_AREA if chosen else FAR_OUTSIDE)
    rows = keep(rows.drop("fixes", strict=False), MERGED)
    east, north = grid.metres(rows)
    key = rows["location"].cast(pl.Int64) if options.own_locations else grid.keys(east, north)
    rows = rows.with_columns(key=key, east=east, north=north)
    survey = Survey.of(rows, options.own_locations)
    rows = rows.select(pl.selectors.by_name("user", "minute", "key", "split", "target", require_all=False))
    if not (as_given or options.keep_repeats):
        rows = keep(_first_of_runs(rows, "user", "key", "split"), MERGED)
    return CleanChunk(rows, survey, dropped)


def _input_rows(rows: pl.DataFrame) -> int:
    return int(rows["fixes"].sum()) if "fixes" in rows else len(rows)


def in_time_order(rows: pl.DataFrame) -> pl.DataFrame:
    """By user and instant. Rows that tie are ordered by their contents, never by their place in the file."""
    user, instant = rows["user"].to_numpy(), rows["instant"].to_numpy()
    by_time = np.argsort(instant)
    order = by_time[np.sort(user[by_time].astype(np.int64) << 32 | np.arange(len(rows))) & 0xFFFFFFFF]
    lengths = np.diff(run_starts(user[order], instant[order]), append=len(rows))
    tied = np.flatnonzero(np.repeat(lengths > 1, lengths))
    if len(tied):
        ties = rows[order[tied]]
        contents = (column for column in (*_WHERE, "split", "category", "target", "minute") if column in rows)
        by_contents = pl.arg_sort_by("user", "instant", pl.lit(_scramble(ties)), *contents)
        order[tied] = order[tied][ties.select(by_contents).to_series().to_numpy()]
    return rows[order]


def _scramble(rows: pl.DataFrame) -> pl.Series:
    """Sorting ties by position would teach a model that people only move east within a minute."""
    mixed = rows["instant"].to_numpy().astype(np.uint64)
    for column in (column for column in _WHERE[:-1] if column in rows):
        mixed ^= rows[column].fill_null(0).cast(pl.Float64).to_numpy().view(np.uint64)
        mixed = (mixed ^ mixed >> 32) * np.uint64(0x9E3779B97F4A7C15)
    return pl.Series(mixed)


def _first_of_runs(rows: pl.DataFrame, *columns: str) -> pl.DataFrame:
    present = pl.selectors.by_name(*columns, require_all=False).as_expr()
    return rows.filter(pl.any_horizontal(present.ne_missing(present.shift())))
