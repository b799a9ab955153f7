import json

import numpy as np
import polars as pl
import pyproj
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.prepare.samples import accounted_rows, blocks, checkins, walk
from unimove_dist.data.prepare.geography import Projection
from unimove_dist.data.prepare.grid import Grid, with_margin

seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)
GLOBE = pyproj.Geod(ellps="WGS84")


@seeded
@given(st.floats(-60, 78), st.floats(-180, 180), st.floats(10, 5000), st.integers(0, 99))
def test_cells_have_their_size_on_the_ground_and_hold_their_points(lat, lon, size, seed):
    rng = np.random.default_rng(seed)
    grid = Grid(size, Projection((lat, lon)))
    lons, lats, _ = GLOBE.fwd(np.full(50, lon), np.full(50, lat), rng.uniform(0, 360, 50), rng.uniform(0, 1e5, 50))
    next_lons, next_lats, _ = GLOBE.fwd(lons, lats, rng.uniform(0, 360, 50), np.full(50, size))
    here = np.stack(grid.metres(pl.DataFrame({"lat": lats, "lon": lons})), axis=1)
    there = np.stack(grid.metres(pl.DataFrame({"lat": next_lats, "lon": next_lons})), axis=1)
    np.testing.assert_allclose(np.linalg.norm(here - there, axis=1), size, rtol=2e-4)
    assert np.abs(grid.centres(grid.keys(*here.T)) - here).max() <= size / 2 + 1e-6


@seeded
@given(st.lists(st.tuples(st.integers(-6, 6), st.integers(-6, 6)), min_size=1), st.integers(0, 3))
def test_the_margin_is_every_nearby_cell(cells, margin):
    grid, steps = Grid(1, None), range(-margin, margin + 1)
    found = grid.centres(with_margin(grid.keys(*np.array(cells).T), margin)) - 0.5
    assert list(map(tuple, found)) == sorted({(x + i, y + j) for x, y in cells for i in steps for j in steps})


@pytest.mark.parametrize("area", [{"bbox": (-74.1, 40.6, -73.9, 40.8)}, {"centre": (40.7, -74), "radius_km": 20}])
def test_one_city_is_cut_from_a_country(build, area):
    elsewhere = checkins(rows=900).with_columns(pl.col("user") + "far", pl.col("lon") - 10)
    city, alone = (
        build(pl.concat([checkins(), elsewhere]), **area),
        build(checkins(), **area),
    )
    assert city.manifest.files == alone.manifest.files
    assert city.manifest.dropped["outside the chosen area"] == 900


@pytest.mark.parametrize("area", [{}, {"bbox": (179.5, 40, -179.5, 41)}])
def test_a_city_on_the_antimeridian(build, area):
    city = build(checkins().with_columns((pl.col("lon") + 73.97 + 360) % 360 - 180), **area)
    assert np.ptp(city.locations.metres, axis=0).max() < 10_000
    assert city.manifest.dropped.keys() <= {"merged", "window too short"}


def test_a_location_table_is_taken_as_given(build):
    visits = walk([f"2024-01-01 0{hour}:00" for hour in range(6)]).with_columns(
        location=pl.Series(["b", "any", "unlisted", "b", "c", "new"]), split=pl.Series(["train"] * 3 + ["test"] * 3)
    )
    venues = "id,lat,lon,category\nany,,,\nb,40.70,-74,Bar\nc,40.71,-74,Hotel\nunvisited,40.72,-74,Bar\n"
    city = build(visits, venues=venues, own_locations=True, min_visits=2)
    assert json.loads(city.read_file("location_ids.json")) == ["any", "b", "c", "unlisted", "unvisited", "new"]
    assert city.locations.num_candidates == 5
    np.testing.assert_allclose(city.locations.metres[:, 1], [np.nan, 0, 1110, np.nan, 2221, np.nan], atol=1)
    assert list(blocks(city, "test")[0].location) == [1, 0, 3, 1, 2, 5]
    assert list(city.locations.poi_counts.sum(axis=1)) == [0, 1, 1, 0, 1, 0]


def test_own_locations_need_no_positions(build):
    city = build(checkins().drop("lat", "lon", "category"), own_locations=True)
    assert city.locations.num_candidates == 40
    assert np.isnan(city.locations.metres).all()
    assert city.locations.poi_counts.shape == (40, 0)


def test_zero_shot_cities(build):
    pois = checkins().select("lat", "lon", "category").unique()
    bare, visited = build(pois=pois), build(checkins(), pois=pois, split_shares=(0, 0, 1))
    assert bare.locations.to_bytes() == visited.locations.to_bytes()
    assert bare.locations.poi_counts.sum() == 40
    assert [visited.manifest.totals(split)["users"] for split in ("train", "test")] == [0, 10]
    assert accounted_rows(visited) == 600
    assert build(venues=checkins(), own_locations=True).locations.poi_counts.sum() == 40
