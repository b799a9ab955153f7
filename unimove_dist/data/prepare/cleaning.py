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
lazy from unimove_dist.data.prepare.stays import detect_stays

_WHERE = ("lat", "lon", "x", "y", "location")


@dataclass(frozen=True)
class CleanChunk:
    visits: pl.DataFrame  # user, minute, key, split and perhaps target
    survey: Survey
    dropped: Counter[str]


def clean(rows: pl.DataFrame, options: Options, area: Area | None, grid: Grid) -> CleanChunk:
    dropped: Counter[str] = Counter()
    is_chosen = options.bbox or options.centre or options.radius_km
    rows = place(rows, options, area, grid, dropped, OUTSIDE_AREA if is_chosen else FAR_OUTSIDE)
    survey = Survey.of(rows, options.own_locations)
    rows = rows.select(pl.selectors.by_name("user", "minute", "key", "split", "target", require_all=False))
    return CleanChunk(merge_repeats(rows, options, dropped), survey, dropped)


def place(
    rows: pl.DataFrame, options: Options, area: Area | None, grid: Grid, dropped: Counter[str], if_outside: str
) -> pl.DataFrame:
    """In time order, with `east`, `north` and `key`, which is the cell's or the rank of an own location id."""

    def keep(kept: pl.DataFrame, reason: str) -> pl.DataFrame:
        dropped[reason] += _input_rows(rows) - _input_rows(kept)
        return kept

    rows = in_time_order(rows)
    if "target" not in rows:
        rows = keep(_first_of_runs(rows, "user", "instant", *_WHERE), DUPLICATE)
    if options.stays:
        stays = detect_stays(rows, options.stay_metres, options.stay_minutes, options.stay_gap_minutes)
        rows = keep(stays, NOT_IN_A_STAY)
    if area and "lat" in rows:
        rows = keep(rows.filter(area.contains().fill_null(True)), if_outside)
    if options.stays:
        rows = keep(rows.drop("fixes"), MERGED)
    east, north = grid.metres(rows)
    key = rows["location"].cast(pl.Int64) if options.own_locations else grid.keys(east, north)
    return rows.hstack([pl.Series("key", key), pl.Series("east", east), pl.Series("north", north)])


def merge_repeats(rows: pl.DataFrame, options: Options, dropped: Counter[str]) -> pl.DataFrame:
    """Given targets are scored exactly as given, so none of their rows may be merged away."""
    if "target" in rows or options.keep_repeats:
        return rows
    kept = _first_of_runs(rows, "user", "key", "split")
    dropped[MERGED] += len(rows) - len(kept)
    return kept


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
        mixed ^= np.nan_to_num(rows[column].cast(pl.Float64).to_numpy()).view(np.uint64)
        mixed = (mixed ^ mixed >> 32) * np.uint64(0x9E3779B97F4A7C15)
    return pl.Series(mixed)


def _first_of_runs(rows: pl.DataFrame, *columns: str) -> pl.DataFrame:
    present = [rows[column] for column in columns if column in rows]
    starts = run_starts(
        *((column.fill_null(np.inf) if column.has_nulls() else column).to_numpy() for column in present)
    )
    return rows if len(starts) == len(rows) else rows[starts]
