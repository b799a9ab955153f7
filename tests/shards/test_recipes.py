"""Where ../shared has no copy of a download, the files are written here in its layout."""

import gzip
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from benchmarks.stays import simulate_fixes
from tests.data.prepare.samples import SHARED, ZONE, accounted_rows, checkins, contents, needs_shared
from tests.support import run_program
from unimove_dist import prepare
from unimove_dist.data.city import open_cities
from unimove_dist.data.release import prepare_release

RECIPES = Path(__file__).parents[2] / "shards"
UTC = pl.col("time").dt.replace_time_zone(ZONE).dt.convert_time_zone("UTC")
NEW_YORK = ("--city", "nyc", "--centre", 40.74, -73.99, "--timezone", ZONE)
RAW = SHARED / "yjmob_raw"


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(RECIPES)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments), "--out", str(tmp_path / "data")])
        runpy.run_path(str(RECIPES / f"{name}.py"), run_name="__main__")
        return open_cities(str(tmp_path / "data"))

    return run


def test_foursquare_tsmc2014(recipe, tmp_path):
    with pytest.raises(SystemExit, match="holds neither"):
        recipe("foursquare_tsmc2014", tmp_path)
    time = UTC.dt.strftime("%a %b %d %H:%M:%S +0000 %Y")
    rows = checkins().select("user", "venue_id", pl.lit("4bf58d").alias("id"), "category", "lat", "lon", -240, time)
    (tmp_path / "dataset_TSMC2014_NYC.txt").write_bytes(
        rows.write_csv(separator="\t", include_header=False).encode("latin-1")
    )
    (city,) = recipe("foursquare_tsmc2014", tmp_path)
    assert city.fingerprint == prepare(checkins(), city="c", out=tmp_path / "clean", timezone=ZONE).fingerprint


def test_gowalla(recipe, tmp_path):
    rows = pl.concat([checkins(), checkins(rows=50).with_columns(pl.col("lon") - 20)]).sort("time", descending=True)
    rows = rows.select("user", UTC.dt.strftime("%Y-%m-%dT%H:%M:%SZ"), "lat", "lon", "venue_id")
    (tmp_path / "g.txt.gz").write_bytes(gzip.compress(rows.write_csv(separator="\t", include_header=False).encode()))
    (city,) = recipe("gowalla", tmp_path / "g.txt.gz", *NEW_YORK)
    clean = prepare(checkins(), city="c", out=tmp_path / "clean", timezone=ZONE, centre=(40.74, -73.99), no_pois=True)
    assert city.manifest.files == clean.manifest.files
    assert city.manifest.dropped["outside the chosen area"] == 50


def test_a_recipe_does_not_import_torch(tmp_path):
    rows = checkins().select("user", UTC.dt.strftime("%Y-%m-%dT%H:%M:%SZ"), "lat", "lon", "venue_id")
    rows.write_csv(tmp_path / "g.txt", separator="\t", include_header=False)
    command = [RECIPES / "gowalla.py", tmp_path / "g.txt", *NEW_YORK, "--out", tmp_path / "data"]
    _, imports = run_program(sys.executable, "-X", "importtime", *command)
    assert " webdataset.writer\n" in imports and " torch._C\n" not in imports


def test_geolife(recipe, tmp_path):
    fixes = simulate_fixes(12_000, users=2).select(
        "lat", "lon", user=pl.format("00{}", "user"), time=pl.from_epoch("instant", "us")
    )
    header = (
        "Geolife trajectory\r\nWGS 84\r\nAltitude is in Feet\r\nReserved 3\r\n0,2,255,My Track,0,0,2,8421376\r\n0\r\n"
    )
    for index, log in enumerate(fixes.iter_slices(2000)):
        folder = tmp_path / "Geolife [1.3]" / "Data" / log["user"][0] / "Trajectory"
        folder.mkdir(parents=True, exist_ok=True)
        stamp = pl.col("time").dt
        rows = log.select("lat", "lon", a=0, b=492, c=39744.1, d=stamp.date(), e=stamp.strftime("%T"))
        (folder / f"{index}.plt").write_bytes(
            (header + rows.write_csv(include_header=False, line_terminator="\r\n")).encode()
        )
    (folder / "empty.plt").write_bytes(header.encode())
    (city,) = recipe("geolife", tmp_path / "Geolife [1.3]")
    options = {"clock": "utc", "timezone": "Asia/Shanghai", "centre": (39.91, 116.40), "stays": True}
    assert city.fingerprint == prepare(fixes, city="c", out=tmp_path / "clean", **options).fingerprint


def test_yjmob_without_headers(recipe, tmp_path):
    (tmp_path / "pings.csv").write_text("".join(f"0,0,{t},{t + 1},1\n" for t in range(6)) + "0,1,0,999,999\n")
    (tmp_path / "pois.csv").write_text("x,y,POIcategory,POI_count\n1,1,2,4\n")
    (tmp_path / "names.csv").write_text("\ufeffFood\nShopping\n", encoding="utf-8")
    pois = ("--pois", tmp_path / "pois.csv", "--categories", tmp_path / "names.csv")
    (city,) = recipe("yjmob", tmp_path / "pings.csv", "--city", "a", *pois)
    assert city.manifest.dropped == {"no position": 1}
    assert city.manifest.totals("train")["targets"] == 5
    assert city.locations.poi_counts[:, city.manifest.categories.index("shop")].sum() == 4


@needs_shared
def test_yjmob(recipe):
    pois = ("--pois", RAW / "POIdata_cityB.csv.gz", "--categories", RAW / "POI_datacategories.csv.gz")
    (city,) = recipe("yjmob", RAW / "cityB_valid_100users.csv.gz", "--city", "b", "--days", 60, *pois)
    assert accounted_rows(city) == 72_990
    assert city.manifest.source["pois"]["unmapped"] == 0


@needs_shared
def test_the_accuracy_benchmark_is_rebuilt_byte_for_byte(recipe, tmp_path):
    pings = {"A": "df_all_1k", "B": "cityB_valid_100users", "D": "cityD_valid_100users"}
    cities = [("--city", f"yj{c.lower()}", RAW / f"{pings[c]}.csv.gz", RAW / f"POIdata_city{c}.csv.gz") for c in pings]
    recipe("yjmob_benchmark", *(argument for city in cities for argument in city))
    prepare_release(SHARED / "yjmob_frozen", tmp_path / "frozen")
    assert contents(tmp_path / "data") == contents(tmp_path / "frozen")


@needs_shared
def test_foursquare_published(recipe):
    (city,) = recipe("foursquare_published", SHARED / "foursquare_nyc_published_split")
    assert city.manifest.totals("test")["targets"] == 12_141
    assert accounted_rows(city) == 95_372
    catch_all = json.loads(city.read_file("location_ids.json")).index("1")
    assert list(np.flatnonzero(np.isnan(city.locations.metres[:, 0]))) == [catch_all]
    assert catch_all < city.locations.num_candidates


@needs_shared
def test_foursquare_us(recipe):
    files = (SHARED / f"foursquare_us/Foursquare_{name}.txt.gz" for name in ("checkins", "poi_coos"))
    (city,) = recipe("foursquare_us", *files, *NEW_YORK)
    assert accounted_rows(city) == 185_984


@needs_shared
def test_unimove_release(recipe):
    cities = recipe("unimove_release", SHARED / "unimove_release")
    assert {city.name: city.manifest.totals("train")["trajectories"] for city in cities} == dict.fromkeys(
        ("lasa", "nanchang", "shanghai"), 16
    )
