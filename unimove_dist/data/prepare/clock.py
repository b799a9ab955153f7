"""From a row's time columns to its `instant`, which orders visits, and its `local` wall-clock time."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from unimove_dist.data.prepare import values
from unimove_dist.data.prepare.options import ReadOptions
from unimove_dist.data.prepare.timestamps import HOUR, MINUTE, SECOND, TimestampParser
from unimove_dist.data.timelines import FIRST_MONDAY, MINUTES_PER_SLOT, SLOTS_PER_DAY
from unimove_dist.errors import UserError

TIME_ROLES = ("time", "date", "offset", "day", "slot")
ORIGIN = int(FIRST_MONDAY.astype("datetime64[us]").astype(int))
_MAX_DAY = 80_000
_FEW_ROWS = 1000  # too few to repay sharing them among cores

_SPELLS_A_TIME = r"(?i):|\dT\d|\d{9}|\d ?am"  # a long number is an epoch time

_NO_ZONE = (
    "The times are in UTC, so the local time of day cannot be known. Pass the city's zone, as in "
    "--timezone America/New_York. If they are local times despite their spelling, pass --clock local."
)


class Clock:
    """Both results are microseconds from 1970, and null for a time that cannot be read."""

    def __init__(self, options: ReadOptions, all_batches: Callable[[], Iterator[pl.DataFrame]]) -> None:
        self._zone = options.timezone
        self._written_in = options.clock
        self._parser = TimestampParser(options.date_order, lambda: map(_time_column, all_batches()))
        self._offsets: set[int | None] = set()
        self._has_time_of_day = False
        self._rows, self._spells_a_time = 0, False

    def read(self, batch: pl.DataFrame, named_utc: bool) -> pl.DataFrame:
        """`named_utc`: the column's name says that its times are UTC."""
        if "slot" in batch.columns:
            self._has_time_of_day = True
            return _from_slots(batch)
        times = self._parser.parse(_time_column(batch))
        if not self._has_time_of_day and (times["wall"] % (24 * HOUR) > 0).any():
            self._has_time_of_day = True
        self._rows += len(batch)
        if self._rows == 1 and not self._has_time_of_day:
            self._spells_a_time = values.text(_time_column(batch)).str.contains(_SPELLS_A_TIME).any()
        wall, offset = pl.col("wall"), pl.col("offset")
        if self._written_in == "local":
            times = times.with_columns(offset=pl.lit(None, pl.Int64))
        elif self._written_in == "utc" or named_utc:
            times = times.with_columns(offset.fill_null(0))
        offsets = set(times["offset"].filter(times["wall"].is_not_null()).unique())
        instant = wall - offset * SECOND
        if "offset" in batch.columns and not self._written_in and None in offsets:
            raise UserError(
                "The table has a column of offsets, but its times do not say whether they are UTC or already local. "
                "Pass --clock utc or --clock local."
            )
        if self._zone:
            return self._in_zone(times, self._zone, offsets)
        if "offset" in batch.columns and self._written_in != "local":
            minutes = pl.lit(values.whole_numbers(batch["offset"]))
            # Offsets in hours or in seconds must not pass for minutes.
            local = pl.when(minutes.is_between(-840, 840) & (minutes % 15 == 0)).then(instant + minutes * MINUTE)
            return times.select(instant=instant, local=local)
        self._offsets |= offsets
        if self._offsets == {0} and len(batch) > 100_000 and values.numbers(_time_column(batch).head(1)).count():
            raise UserError(_NO_ZONE)  # epoch times: no later row can tell the zone
        return times.select(instant=instant.fill_null(wall), local=wall)

    def finish(self) -> None:
        """Refuse what only the whole input shows."""
        # An offset of 0 is local only beside the summer or winter time of the same place.
        if 0 in self._offsets and not self._offsets & {3600, -3600}:
            raise UserError(_NO_ZONE)
        # One visit may happen at midnight. Several, all at midnight, are dates.
        if not (self._has_time_of_day or (self._rows == 1 and self._spells_a_time)):
            raise UserError(
                "The times are dates without a time of day, so a day's visits have no order. "
                "If the time of day has its own column, pass --columns date=A,time=B."
            )

    @staticmethod
    def _in_zone(times: pl.DataFrame, zone: str, offsets: set[int | None]) -> pl.DataFrame:
        def instant_of(wall: pl.Expr) -> pl.Expr:
            local = wall.cast(pl.Datetime("us")).dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
            return local.dt.epoch("us")

        wall, instant = pl.col("wall"), pl.col("instant")
        given, local = wall - pl.col("offset") * SECOND, wall
        if offsets - {None}:
            in_zone = given.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(zone).dt.replace_time_zone(None)
            local = in_zone.dt.epoch("us").fill_null(wall)
        query = times.lazy().select(
            instant=given.fill_null(instant_of(wall)) if None in offsets else given, local=local
        )
        times = query.collect(engine="streaming" if len(times) > _FEW_ROWS else "in-memory")
        if times["instant"].null_count() == times["local"].null_count():
            return times
        # A time in the hour that the clocks skip happened as they jumped, which keeps the order as written.
        written = pl.when(instant.is_null()).then("local")
        jumped = instant_of((written // HOUR + 1) * HOUR) - HOUR // SECOND + written % HOUR // SECOND
        return times.with_columns(instant.fill_null(jumped))


def _time_column(batch: pl.DataFrame) -> pl.Series:
    """The time, behind the date where it is only a time of day."""
    if "time" not in batch.columns:
        return batch["date"]
    if "date" not in batch.columns or batch["time"].dtype.is_numeric() or batch["time"].dtype == pl.Datetime:
        return batch["time"]
    date, time = pl.lit(values.text(batch["date"])), pl.lit(values.text(batch["time"]))
    joined = date.str.replace(r"[ T]00:00(:00(\.0+)?)?$", "") + " " + time
    return pl.select(pl.when(time.str.contains(r"^\d{1,2}:")).then(joined).otherwise(time)).to_series()


def _from_slots(batch: pl.DataFrame) -> pl.DataFrame:
    """Day 0 counts as a Monday."""
    day, slot = (values.whole_numbers(batch[role]).to_numpy() for role in ("day", "slot"))
    is_valid = (day >= 0) & (day <= _MAX_DAY) & (slot >= 0) & (slot < SLOTS_PER_DAY)
    slots = np.where(is_valid, day * SLOTS_PER_DAY + slot, 0).astype(np.int64)
    time = pl.Series(ORIGIN + slots * (MINUTES_PER_SLOT * MINUTE)).scatter(np.flatnonzero(~is_valid), None)
    return pl.DataFrame({"instant": time, "local": time})
