"""The spellings of a time. Each is read as `wall`, the microseconds on its face, and `offset`, its seconds from UTC."""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

import polars as pl

from unimove_dist.data.prepare import values
from unimove_dist.errors import UserError

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE

_LATEST = int(datetime(2200, 1, 1, tzinfo=UTC).timestamp()) * SECOND
# 1980 to 2100. The same span in smaller units never overlaps it, so the size of a number tells its unit.
_EPOCH_SECONDS = (3.15e8, 4.11e9)
_MONTHS = {
    name: f"{number:02d}"
    for number, name in enumerate("JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC".split(), start=1)  # noqa: SIM905
}

_PAST_THE_HOUR = r":[0-5][0-9](?::[0-5][0-9])?"
_ZONE = r"(?:Z|UTC|GMT)?(?:[-+]\d{1,2}(?::?\d\d)?)?"
_CLOCK = (
    r"(?<hour>\d{1,2})[:.H](?<minute>\d\d)(?:[:.](?<second>\d\d)(?<fraction>[.,]\d+)?)?"
    rf" ?(?:(?<half>[AP])\.?M\.?)? ?(?<zone>{_ZONE})"
)
_THEN_CLOCK = rf"(?:(?:T|_|,? (?:AT )?){_CLOCK})?$"
_WEEKDAY = r"^(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?"
_MONTH = r"(?<month>[A-Z]{3})[A-Z]*\.?"
_DAY = r"(?<day>\d{1,2})(?:ST|ND|RD|TH|\.)?"
_EITHER_ORDER = rf"^(?<first>\d{{1,2}})[-/.] ?(?<middle>\d{{1,2}})[-/.] ?(?<last>\d{{4}}|\d\d){_THEN_CLOCK}"
_SPELLINGS = (
    _EITHER_ORDER,
    rf"{_WEEKDAY}{_MONTH} {_DAY} {_CLOCK} (?<year>\d{{4}})$",  # Foursquare's dumps
    rf"^(?<year>\d{{4}})[-/.年](?<month>\d{{1,2}})[-/.月](?<day>\d{{1,2}})日?{_THEN_CLOCK}",
    rf"{_WEEKDAY}{_DAY}[-/ ]?{_MONTH}[-/, ]*(?<year>\d{{4}}|\d\d){_THEN_CLOCK}",
    rf"{_WEEKDAY}{_MONTH}[- ]{_DAY},?[- ](?<year>\d{{4}}){_THEN_CLOCK}",
    r"^(?<year>\d{4})(?<month>\d\d)(?<day>\d\d)[T ]?(?<hour>\d\d):?(?<minute>\d\d):?(?<second>\d\d)?"
    rf"(?<fraction>[.,]\d+)?(?<zone>{_ZONE})$",
)
_ISO_TAIL = (
    r"(?i)^(?:[.,](?<fraction>\d+))? ?(?<utc>Z|UTC|GMT)?(?:(?<sign>[-+])(?<hours>\d\d?)(?::?(?<minutes>\d\d))?)?$"
)


class TimestampParser:
    """`all_times` reads the whole input again. It is called only when the order of day and month is in question."""

    def __init__(self, date_order: str | None, all_times: Callable[[], Iterator[pl.Series]]) -> None:
        self._date_order = date_order
        self._order_is_given = date_order is not None
        self._all_times = all_times

    def parse(self, column: pl.Series) -> pl.DataFrame:
        """`wall` is null for what cannot be read, and `offset` for a time without a zone."""
        if isinstance(column.dtype, pl.Datetime):
            times = _from_datetimes(column, column.dtype.time_zone)
        elif column.dtype.is_numeric():
            times = _from_epoch(column.cast(pl.Float64))
        else:
            times = self._from_text(values.text(column))
        # From 2 January 1970: the day before is how a zero, which stands for no time, is written.
        return times.with_columns(wall=pl.when(pl.col("wall").is_between(24 * HOUR, _LATEST)).then("wall"))

    def _from_text(self, column: pl.Series) -> pl.DataFrame:
        """Each reader sees only what the ones before it left."""
        wall, offset = (pl.repeat(None, len(column), dtype=pl.Int64, eager=True) for _ in range(2))
        readers = [_from_iso_like_the_first, _from_iso, _from_epoch_text, self._from_other_spellings]
        # The order changes only the speed: start with the first that reads any of the top rows.
        first = next((read for read in readers if read(column.head(10))["wall"].count()), readers[0])
        for read in sorted(readers, key=lambda read: read != first):
            left = (wall.is_null() & column.is_not_null()).arg_true()
            if len(left) == len(column):
                wall, offset = read(column)
            elif len(left):
                times = read(column.gather(left))
                wall, offset = wall.scatter(left, times["wall"]), offset.scatter(left, times["offset"])
        return pl.DataFrame({"wall": wall, "offset": offset})

    def _from_other_spellings(self, column: pl.Series) -> pl.DataFrame:
        """Patterns are slow, so they read each distinct hour once, and the minutes and seconds are added after."""
        hours = _whole_hours(column)
        distinct = hours.unique()
        times = self._from_patterns(_tidy(distinct)).with_columns(hour=distinct)
        rest = pl.lit(column.str.extract(_PAST_THE_HOUR, 0))
        minutes, seconds = (rest.str.slice(start, 2).cast(pl.Int64, strict=False).fill_null(0) for start in (1, 4))
        joined = hours.to_frame("hour").join(times, on="hour", how="left", maintain_order="left")
        return joined.select(pl.col("wall") + minutes * MINUTE + seconds * SECOND, "offset")

    def _from_patterns(self, column: pl.Series) -> pl.DataFrame:
        iso = pl.repeat(None, len(column), dtype=pl.String, eager=True)
        for spelling in _SPELLINGS:
            matching = (iso.is_null() & column.str.contains(spelling)).arg_true()
            if len(matching):
                parts = _extract(column.gather(matching), spelling)
                if spelling == _EITHER_ORDER:
                    parts = self._name_parts(parts)
                iso.scatter(matching, _to_iso(parts))
        return _from_iso(iso)

    def _name_parts(self, parts: pl.DataFrame) -> pl.DataFrame:
        if not self._order_is_given:
            self._date_order = self._date_order or self._find_date_order()
            if other := _orders_shown(parts) - {self._date_order}:
                raise UserError(
                    f"Some dates can only be {self._date_order} and others only {other.pop()}. Spell them one way, "
                    "or pass --date-order to count those that do not fit as unreadable."
                )
        names = [{"d": "day", "m": "month", "y": "year"}[letter] for letter in self._date_order or ""]
        return parts.rename(dict(zip(("first", "middle", "last"), names, strict=True)))

    def _find_date_order(self) -> str:
        example = ""
        for column in self._all_times():
            spelled = _tidy(_whole_hours(values.text(column)).unique(maintain_order=True))
            spelled = spelled.filter(spelled.str.contains(_EITHER_ORDER))
            example = example or next(iter(spelled), "").split(" ")[0]
            parts = _extract(spelled, _EITHER_ORDER)
            if (parts["last"].str.len_chars() == 2).any():
                break  # any of the three could be the year
            if orders := _orders_shown(parts):
                return min(orders)
        raise UserError(
            f"The order of day, month and year in dates such as {example!r} cannot be known. "
            "Pass --date-order dmy (day first), mdy (month first) or ymd."
        )


def _orders_shown(parts: pl.DataFrame) -> set[str]:
    first, middle = (parts[name].cast(pl.Int8) for name in ("first", "middle"))
    pairs = {"dmy": (first, middle), "mdy": (middle, first)}
    return {order for order, (day, month) in pairs.items() if (day.is_between(13, 31) & (month <= 12)).any()}


def _whole_hours(column: pl.Series) -> pl.Series:
    return column.str.replace(_PAST_THE_HOUR, ":00:00")


def _tidy(column: pl.Series) -> pl.Series:
    return column.str.to_uppercase().str.replace_all(r"\s{2,}|[^\S ]", " ")


def _extract(column: pl.Series, pattern: str) -> pl.DataFrame:
    # ASCII digits only, and through a frame, so that every core works on it.
    groups = pl.first().str.extract_groups(pattern.replace(r"\d", "[0-9]")).struct.unnest()
    return column.to_frame().lazy().select(groups).collect(engine="streaming")


def _to_iso(parts: pl.DataFrame) -> pl.Series:
    def padded(part: pl.Expr) -> pl.Expr:
        return part.cast(pl.String).fill_null("0").str.zfill(2)

    year, month, hour = pl.col("year"), pl.col("month"), pl.col("hour").cast(pl.Int8)
    if "half" in parts.columns:
        half = pl.col("half")
        hour = pl.when(half.is_null() | (hour > 12)).then(hour).otherwise(hour % 12 + 12 * (half == "P"))
    century = pl.when(year.str.len_bytes() > 2).then(pl.lit("")).when(year < "70").then(pl.lit("20"))
    iso = pl.format(
        "{}{}-{}-{} {}:{}:{}{}{}",
        century.otherwise(pl.lit("19")),
        year,
        padded(month.replace(_MONTHS)),
        *map(padded, (pl.col("day"), hour, pl.col("minute"), pl.col("second"))),
        pl.col("fraction").fill_null(""),
        pl.col("zone").fill_null(""),
    )
    return parts.select(iso).to_series()


def _from_iso_like_the_first(column: pl.Series) -> pl.DataFrame:
    """The usual case, at a quarter of the cost: only the digits of the date and the clock vary."""
    shape = re.fullmatch(r"[\d-]{10}([T ])[\d:]{8}((?:\.0+)?(?:Z|[-+][:\d]+)?)", column[0] or "")
    sample = _from_iso(column.head(1))
    if shape is None or sample["wall"][0] is None:
        return sample.clear(len(column))
    spelling = f"%Y-%m-%d{shape[1]}%H:%M:%S{shape[2]}"
    wall = column.str.to_datetime(spelling, time_unit="us", strict=False, cache=False).dt.epoch("us")
    return wall.to_frame("wall").with_columns(offset=pl.lit(sample["offset"][0], pl.Int64))


def _from_iso(column: pl.Series) -> pl.DataFrame:
    """YYYY-MM-DD HH:MM:SS, then a fraction and a zone. Those have few distinct values, so each is read once."""
    text = pl.first()
    head = text.str.head(19)
    if column.str.contains("T", literal=True).any():
        head = head.str.replace("T", " ", literal=True)
    wall = head.str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="us", strict=False, cache=False).dt.epoch("us")
    # strptime takes digits without padding, which would cut the text in the wrong place.
    aligned = text.str.slice(16, 1) == ":"
    parts = pl.when(aligned).then(wall).alias("wall"), pl.when(aligned).then(text.str.slice(19)).alias("tail")
    times = column.to_frame().lazy().select(parts).collect(engine="streaming")
    distinct = times["tail"].drop_nulls().unique()
    distinct = distinct.filter(distinct.str.contains(_ISO_TAIL))
    seconds = pl.col("hours").cast(pl.Int64) * 3600 + pl.col("minutes").cast(pl.Int64).fill_null(0) * 60
    offset = pl.when(pl.col("sign") == "-").then(-seconds).otherwise(seconds)
    tails = _extract(distinct, _ISO_TAIL).select(
        tail=distinct,
        fraction=pl.col("fraction").fill_null("").str.head(6).str.pad_end(6, "0").cast(pl.Int64),
        offset=pl.coalesce(offset, pl.when(pl.col("utc").is_not_null()).then(0)),
    )
    tails = tails.filter(pl.col("offset").fill_null(0).abs() <= 14 * 3600)
    joined = times.join(tails, on="tail", how="left", maintain_order="left")
    return joined.select(pl.col("wall") + pl.col("fraction"), "offset")


def _from_epoch_text(column: pl.Series) -> pl.DataFrame:
    number = values.numbers(column)
    if number.null_count():
        grouped = column.str.extract(r"^(\d{1,3}(?:[,.' \xa0\u202f]\d{3}){2,})(?:[.,]0{1,2})?$")
        number = number.fill_null(grouped.str.replace_all(r"\D", "").cast(pl.Float64, strict=False))
    # A spreadsheet's 1.33391E+09 has lost the time of day.
    return _from_epoch(number.set(column.str.contains(r"^\d[.,]\d{1,7}[eE]").fill_null(False), None))


def _from_epoch(number: pl.Series) -> pl.DataFrame:
    low, high = _EPOCH_SECONDS
    value = pl.first()
    wall = pl.coalesce(
        pl.when(value.is_between(low * unit, high * unit)).then(value * (SECOND / unit))
        for unit in (1, 10**3, 10**6, 10**9)
    )
    return number.to_frame().select(wall=wall.round().cast(pl.Int64), offset=pl.lit(0, pl.Int64))


def _from_datetimes(column: pl.Series, zone: str | None) -> pl.DataFrame:
    wall = pl.first().dt.replace_time_zone(None).dt.epoch("us")
    offset = (wall - pl.first().dt.epoch("us")) // SECOND if zone else pl.lit(None, pl.Int64)
    return column.to_frame().select(wall=wall, offset=offset)
