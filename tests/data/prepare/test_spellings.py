"""The same visits, saved another way, give the same shards."""

import gzip
import struct

import geopandas
import pandas as pd
import polars as pl
import pytest

from tests.data.prepare.samples import ZONE, checkins
from unimove_dist import prepare
from unimove_dist.data.prepare import delimited, intake, tables

VISITS = checkins()
TEXT = VISITS.write_csv()
HEADER, BODY = TEXT.split("\n", 1)
UTC = pl.col("time").dt.replace_time_zone(ZONE).dt.convert_time_zone("UTC")


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return prepare(VISITS, city="c", out=tmp_path_factory.mktemp("clean"), timezone=ZONE).fingerprint


FILES = {
    "plain": TEXT,
    "semicolons with decimal commas": VISITS.write_csv(separator=";", decimal_comma=True),
    "quoted decimal commas": VISITS.write_csv(decimal_comma=True),
    "tabs": VISITS.write_csv(separator="\t"),
    "bars": VISITS.write_csv(separator="|"),
    "spaces": VISITS.write_csv(separator=" "),
    "byte-order mark": "\ufeff" + TEXT,
    "CRLF": TEXT.replace("\n", "\r\n"),
    "CR": TEXT.replace("\n", "\r"),
    "empty rows": "\n" + TEXT.replace("\n", "\n\n,,,,,\n  \n"),
    "title": 'Check-ins by user, time and "place"\nDate:,2024-04-01,,,,\n\n' + TEXT,
    "stray spaces": TEXT.replace(",", " , ").replace("\n", " \n "),
    "spaces around quotes": VISITS.write_csv(quote_style="always").replace('","', '" , "'),
    "upper case": TEXT.upper(),
    "full-width digits": TEXT.replace(",40.", ",\uff14\uff10."),
    "ids saved as floats": VISITS.with_columns(pl.col("user") + ".0").write_csv(),
    "shuffled": VISITS.sample(fraction=1, shuffle=True, seed=1).write_csv(),
    "trailing separators": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "repeated header": TEXT + HEADER + "\n",
    "line breaks in a field": VISITS.with_columns(note=pl.lit('one\n"two", three')).write_csv(),
    "inch marks": TEXT.replace("\n", ',12" pizza\n'),
    "gzip": gzip.compress(TEXT.encode()),
    "scikit-mobility": "uid,datetime,venue_id,lat,lng,category\n" + BODY,
    "Foursquare": "userId,timestamp,venueId,Latitude,Longitude,venueCategory\n" + BODY,
    "trackintel": VISITS.select(
        "venue_id", "category", user_id="user", started_at=UTC, geom=pl.format("POINT ({} {})", "lon", "lat")
    ).write_csv(),
}


@pytest.mark.parametrize("name", FILES)
def test_file(build, clean, name):
    assert build(FILES[name], timezone=ZONE).fingerprint == clean


TIMES = {
    "UTC": UTC.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
    "offset": UTC.dt.convert_time_zone("Asia/Kolkata").dt.strftime("%Y-%m-%d %H:%M:%S%.3f%:z"),
    "mixed": pl.when(pl.col("lat") > 40.73)
    .then(UTC.dt.strftime("%Y-%m-%dT%H:%M:%SZ"))
    .otherwise(pl.col("time").dt.strftime("%Y-%m-%d %H:%M:%S"))
    .alias("time"),
    "two offsets": pl.when(pl.col("lat") > 40.73)
    .then(UTC.dt.strftime("%FT%T%:z"))
    .otherwise(UTC.dt.convert_time_zone(ZONE).dt.strftime("%FT%T%:z")),
    "epoch seconds": UTC.dt.epoch("s"),
    "epoch seconds as floats": UTC.dt.epoch("s").cast(pl.Float64),
    "epoch milliseconds": UTC.dt.epoch("ms"),
    "epoch nanoseconds": UTC.dt.epoch("ns"),
    "Foursquare": UTC.dt.strftime("%a %b %d %H:%M:%S +0000 %Y"),
    "e-mail": UTC.dt.strftime("%a, %d %b %Y %H:%M:%S GMT"),
    **{
        spelling: pl.col("time").dt.strftime(spelling)
        for spelling in (
            "%Y-%m-%d %H:%M",
            "%Y/%-m/%-d %-H:%M",
            "%d/%m/%Y %H:%M",
            "%d.%m.%Y, %H:%M:%S",
            "%-m/%-d/%Y %-I:%M %p",
            "%Y-%m-%d %I:%M:%S %p",
            "%d-%b-%y %H:%M",
            "%B %-d, %Y %I:%M%P",
            "%Y%m%d%H%M%S",
        )
    },
}


@pytest.mark.parametrize("name", TIMES)
def test_time(build, clean, name):
    assert build(VISITS.with_columns(TIMES[name]).write_csv(), timezone=ZONE).fingerprint == clean


def test_date_and_time_in_two_columns(build, clean):
    apart = VISITS.with_columns(date=pl.col("time").dt.date(), time=pl.col("time").dt.time())
    assert build(apart, timezone=ZONE).fingerprint == clean
    assert build(apart.write_csv(), timezone=ZONE).fingerprint == clean


@pytest.mark.parametrize("header", ["", "Exported check-ins\n", "a,b,c,d,e,f\n"])
def test_columns_by_position(build, clean, header):
    columns = {"user": 1, "time": 2, "location": 3, "lat": "4", "lon": "5", "category": 6}
    assert build(header + BODY, columns=columns, timezone=ZONE).fingerprint == clean


def test_column_names_are_not_patterns(build, clean):
    odd = VISITS.rename({"user": "^.*$", "time": "*"})
    for table in (odd, odd.write_csv()):
        assert build(table, columns={"user": "^.*$", "time": "*"}, timezone=ZONE).fingerprint == clean


def test_encoding(build, clean):
    assert build(TEXT.encode("latin-1"), encoding="latin-1", timezone=ZONE).fingerprint == clean
    assert build(TEXT.encode("utf-16"), encoding="utf-16", timezone=ZONE).fingerprint == clean


def test_many_files_with_glob_characters(build, clean, tmp_path):
    paths = [tmp_path / "a[1]*.parquet", tmp_path / "b[?].csv"]
    VISITS[:250].write_parquet(paths[0])
    paths[1].write_text(VISITS[250:].select(reversed(VISITS.columns)).write_csv(), encoding="utf-8")
    assert build(paths, timezone=ZONE).fingerprint == clean


def test_venue_table(build, clean):
    venues = VISITS.select("venue_id", "lat", "lon", "category")
    assert build(VISITS.drop("lat", "lon", "category"), venues=venues, timezone=ZONE).fingerprint == clean


def test_frames(build, clean):
    frame = pd.DataFrame(VISITS.to_dict(as_series=False))
    points = geopandas.points_from_xy(frame["lon"], frame["lat"])
    binary = [struct.pack("<BIdd", 1, 1, lon, lat) for lon, lat in VISITS.select("lon", "lat").rows()]
    for table in (
        VISITS.lazy(),
        VISITS.with_columns(UTC, pl.col("user").cast(pl.Categorical)),
        VISITS.drop("lat", "lon").with_columns(geometry=pl.Series(binary)),
        frame,
        frame.convert_dtypes(),
        frame.astype({"user": "category", "lat": object}).set_index("time"),
        frame.assign(time=frame["time"].dt.tz_localize(ZONE)),
        frame.assign(time=frame["time"].dt.tz_localize(ZONE).dt.tz_convert("UTC")),
        geopandas.GeoDataFrame(frame.drop(columns=["lat", "lon"]), geometry=points),
    ):
        assert build(table, timezone=ZONE).fingerprint == clean


@pytest.mark.parametrize("options", [{}, {"own_locations": True}, {"split_by": "time"}])
def test_many_chunks_and_tied_times_in_any_order(build, monkeypatch, options):
    visits = VISITS.with_columns(pl.col("time").dt.truncate("6h"), note=pl.lit("two\nlines"))
    whole = build(visits, **options)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 9000)
    monkeypatch.setattr(tables, "BATCH_ROWS", 100)
    monkeypatch.setattr(intake, "CHUNK_ROWS", 150)
    chunked = build(visits.write_csv(), **options)
    assert build(visits.reverse(), **options).fingerprint == chunked.fingerprint
    assert len(chunked.manifest.splits["train"]) > len(whole.manifest.splits["train"])
    assert chunked.locations.to_bytes() == whole.locations.to_bytes()
    assert chunked.manifest.dropped == whole.manifest.dropped
    assert chunked.manifest.totals("test") == whole.manifest.totals("test")
