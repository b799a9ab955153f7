from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from tests.data.prepare.samples import ZONE, blocks, local_times, walk
from unimove_dist import UserError
from unimove_dist.data.prepare import tables

EXACT = {"min_visits": 2, "slot_minutes": 1}


@pytest.mark.parametrize(
    ("zone", "start"),
    [
        (ZONE, "2024-03-10T04:10"),
        (ZONE, "2024-11-03T03:10"),
        ("Australia/Lord_Howe", "2024-04-06T12:10"),
        ("America/Havana", "2024-11-03T02:10"),
    ],
)
def test_clock_changes_agree_with_zoneinfo_and_keep_true_order(build, zone, start):
    instants = [datetime.fromisoformat(start).replace(tzinfo=UTC) + timedelta(minutes=25 * step) for step in range(14)]
    city = build(walk([int(instant.timestamp()) for instant in instants]), timezone=zone, **EXACT)
    assert local_times(city) == [f"{instant.astimezone(ZoneInfo(zone)):%Y-%m-%dT%H:%M}" for instant in instants]
    north = city.locations.metres[blocks(city, "train")[0].location, 1]
    assert list(north) == sorted(north)


@pytest.mark.parametrize("day", ["2024-03-10", "2024-11-03"])
def test_local_times_in_a_skipped_or_repeated_hour_stay_as_written(build, day):
    times = [f"{day}T{clock}" for clock in ("00:50", "01:30", "01:59", "02:00", "02:45", "03:00", "03:10")]
    assert local_times(build(walk(times), timezone=ZONE, **EXACT)) == times


def test_times_go_to_the_nearest_slot(build):
    city = build(walk(["2024-01-01 08:14:59", "2024-01-01 09:15:00", "2024-01-01 23:50:00"]), min_visits=2)
    assert local_times(city) == ["2024-01-01T08:00", "2024-01-01T09:30", "2024-01-02T00:00"]


@pytest.mark.parametrize(
    ("times", "options"),
    [
        (["2024-01-01T08:00-05:00", "2024-01-01T09:00-05:00"], {}),
        (["2024-01-01T08:00+01:00", "2024-01-01T09:00+00:00"], {}),
        (["2024-01-01T08:00Z", "2024-01-01T09:00Z"], {"clock": "local", "timezone": ZONE}),
        (["2024-01-01 13:00", "2024-01-01 14:00"], {"clock": "utc", "timezone": ZONE}),
        (["01/01/24 08:00", "01/01/24 09:00"], {"date_order": "dmy"}),
        (["1 Jan 2024 07:59:30.5 AM", "1 Jan 2024 09:00:29.9 AM"], {}),
        (["24/01/01 08:00", "24/01/01 09:00"], {"date_order": "ymd"}),
    ],
)
def test_local_time(build, times, options):
    assert local_times(build(walk(times), **options, **EXACT)) == ["2024-01-01T08:00", "2024-01-01T09:00"]


def test_offset_column_and_a_name_that_says_utc(build):
    visits = walk(["2024-01-01 13:00", "2024-01-01 14:00"]).with_columns(timezoneOffset=-300)
    assert local_times(build(visits.rename({"time": "utcTimestamp"}), **EXACT))[0] == "2024-01-01T08:00"
    with pytest.raises(UserError, match="--clock utc or --clock local"):
        build(visits, **EXACT)
    with pytest.raises(UserError, match="offsets are minutes"):
        build(visits.with_columns(timezoneOffset=-5), clock="utc", **EXACT)


def test_a_late_row_settles_the_order_of_day_and_month(build, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_ROWS", 2)
    visits = walk([f"{day:02}/02/2024 10:00" for day in range(8, 14)])
    assert local_times(build(visits, **EXACT))[0] == "2024-02-08T10:00"


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([1_700_000_000, 1_700_003_600], "--timezone"),
        (["2024-01-01T08:00:00Z", "2024-01-01T09:00:00+09:00"], "--timezone"),
        (["01/02/2024 08:00", "02/02/2024 08:00"], "'01/02/2024'.*--date-order"),
        (["24/03/15 08:00", "24/03/16 08:00"], "--date-order"),
        (["13/02/2024 08:00", "02/13/2024 08:00"], "only be dmy and others only mdy"),
        (["2024-01-01", "2024-01-02"], "without a time of day"),
        ([datetime(2024, 1, 1), datetime(2024, 1, 2)], "without a time of day"),
        (["1.70001E+09", "1.70002E+09"], r"unreadable time, as in time '1.70001E\+09'"),
        (["2024-02-30 08:00:00", "2024-02-01 25:00:00"], "unreadable time"),
    ],
)
def test_what_cannot_be_known_is_refused(build, times, message):
    with pytest.raises(UserError, match=message):
        build(walk(times), **EXACT)


def test_days_and_slots_with_hidden_cells(build):
    rows = [(1, 0, 16, 5, 5), (1, 1, 1, 6, 5), (1, 1, 2, 999, 999), (1, 2, 47, 6, 7)]
    city = build(pl.DataFrame(rows, ["uid", "d", "t", "x", "y"], orient="row"), min_visits=2, margin=0)
    assert list(blocks(city, "train")[0].minute) == [480, 1470, 4290]
    assert city.manifest.dropped == {"no position": 1}
    assert (city.locations.metres - city.locations.metres[0]).tolist() == [[0, 0], [500, 0], [500, 1000]]
