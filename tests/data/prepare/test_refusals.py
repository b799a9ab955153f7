"""Bad input is counted, or gives a message and leaves nothing behind."""

import gzip

import polars as pl
import pytest

from tests.data.prepare.samples import ZONE, accounted_rows, checkins, contents
from unimove_dist import UserError, prepare
from unimove_dist.data import locations, writer
from unimove_dist.data.prepare import intake

VISITS = checkins()
TEXT = VISITS.write_csv()
SWAPPED = VISITS.rename({"lat": "lon", "lon": "lat"})


def moved(visits, north, east):
    return visits.with_columns(pl.col("lat") + north, pl.col("lon") + east)


def test_every_row_is_kept_or_counted(build):
    clean = build(TEXT)
    faults = {
        "no user": ",2024-03-12 10:00,v1,40.7,-74.0,Bar",
        "unreadable time": "person1,yesterday,v1,40.7,-74.0,Bar",
        "unreadable position": "person1,2024-03-12 10:00,v1,140.7,-74.0,Bar",
        "too many fields": "person1,2024-03-12 10:00,v1,40,7,-74,0,Bar",
        "far outside the city": "person1,2024-03-12 10:00,v1,34.0,-118.2,Bar",
        "duplicate": TEXT.splitlines()[1],
    }
    without_position = [f"person1,2024-03-12 10:00,v1,{cells},Bar" for cells in (",", "0,0", "NULL,NaN")]
    city = build(TEXT + "\n".join([*faults.values(), *without_position]))
    assert city.manifest.dropped == clean.manifest.dropped | dict.fromkeys(faults, 1) | {"no position": 3}
    assert accounted_rows(city) == len(VISITS) + 9
    assert city.manifest.totals("train") == clean.manifest.totals("train")


MISTAKES = {
    "empty": ("", {}, "is empty"),
    "only a header": ("user,time,lat,lon\n", {}, "has no rows"),
    "nothing": ((), {}, "Give visit files"),
    "not a table": (7, {}, "got int"),
    "no user column": (VISITS.rename({"user": "who"}), {}, "no user id.*'who'.*--columns user="),
    "no header": (TEXT.split("\n", 1)[1], {}, "no header, so give positions"),
    "two time columns": (VISITS.with_columns(timestamp="time"), {}, "'time', 'timestamp'.*time=COLUMN"),
    "unknown column": (VISITS, {"columns": {"user": "nope"}}, "user=nope matches no"),
    "position 0": (VISITS, {"columns": {"user": 0}}, "from 1"),
    "unknown role": (VISITS, {"columns": {"person": "user"}}, "no role 'person'"),
    "x and y": (VISITS.rename({"lat": "y", "lon": "x"}), {}, "degrees or cell numbers"),
    "no positions": (VISITS.drop("lat"), {}, "--venues"),
    "other venues": (VISITS, {"venues": "id,lat,lon\nw,40.7,-74\n"}, "no position, as in location 'v"),
    "unlike files": ([VISITS, VISITS.drop("category")], {}, "Only one of.*category"),
    "many bad rows": (TEXT + "a,never,v,40.7,-74,Bar\n" * 100, {}, "100 of 700 rows.*'never'"),
    "swapped, out of range": (moved(SWAPPED, 190, -9), {}, "axes are swapped"),
    "swapped, polar": (SWAPPED, {}, "near a pole"),
    "swapped, far from the zone": (moved(SWAPPED, 76.3, 8.1), {"timezone": "Europe/Paris"}, "km from Europe/Paris"),
    "swapped, with an area": (SWAPPED, {"centre": (40.7, -74)}, "None of the 600 rows.*swapped"),
    "two cities": (pl.concat([VISITS, moved(checkins(rows=300), -6, -44)]), {}, "more than one city.*--bbox"),
    "too sparse": (VISITS, {"min_visits": 500}, "raise --window-days"),
    "no candidates": (VISITS, {"split_shares": (0, 0, 1)}, "no training visits.*--pois"),
    "POIs elsewhere": (VISITS, {"pois": SWAPPED}, "no open POI in the city"),
    "POIs in cells": (VISITS, {"pois": "x,y,category\n1,1,Bar\n"}, "both be in degrees"),
    "bad split": (VISITS.with_columns(split=pl.lit("T0")), {}, "train, val or test"),
    "Latin-1": (TEXT.encode("latin-1"), {}, "--encoding latin-1"),
    "UTF-16": (TEXT.encode("utf-16-le"), {}, "--encoding"),
    "cut gzip": (gzip.compress(TEXT.encode())[:-50], {}, "damaged gzip"),
    "cut Parquet": (b"PAR1 and no more", {}, "Cannot read"),
    "workbook": (b"PK\x03\x04", {}, "save it as CSV"),
    "open quote": (TEXT.replace("Bar", '"Bar', 1), {}, "quotation mark"),
    "long line": (TEXT + "x" * 1_000_001, {}, "limit of 1,000,000 characters"),
    "unknown zone": (VISITS, {"timezone": "New York"}, ZONE),
    "unknown option": (VISITS, {"windows": 3}, "unknown key windows"),
    "wide box": (VISITS, {"bbox": (-125, 25, -65, 50)}, "limit is 1,000"),
    "stride": (VISITS, {"stride_days": 4}, "would skip visits"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_mistake(build, tmp_path, name):
    visits, options, message = MISTAKES[name]
    with pytest.raises(UserError, match=message):
        build(visits, **options)
    assert not list(tmp_path.glob("data*"))


@pytest.mark.parametrize(
    ("module", "limit"), [(locations, "MAX_LOCATIONS"), (writer, "MAX_TRAJECTORY_VISITS"), (intake, "MAX_USER_ROWS")]
)
def test_limits(build, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 12)
    with pytest.raises(UserError, match=r"limit (is|of) 12\b"):
        build(VISITS)


def test_a_failure_leaves_the_folder_as_it_was(tmp_path):
    prepare(VISITS, city="c", out=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(UserError, match="near a pole"):
        prepare(SWAPPED, city="c", out=tmp_path, overwrite=True)
    assert contents(tmp_path) == before
    assert not any(b"person" in data for data in before.values())
