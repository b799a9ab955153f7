"""Small inputs, and ways to look at the shards made from them."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from unimove_dist.data.city import City
from unimove_dist.data.timelines import END, FIRST_MONDAY, FIRST_TARGET, SCORED

ZONE = "America/New_York"
SHARED = Path(__file__).parents[4] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared/data is absent")


def checkins(users=10, rows=600, seed=0):
    """Local times from 11 to 19 March 2024, at 40 venues in New York."""
    rng = np.random.default_rng(seed)
    venues = pl.DataFrame(
        {
            "venue_id": [f"v{index}" for index in range(40)],
            "lat": (40.7 + 0.06 * rng.random(40)).round(5),
            "lon": (-74.0 + 0.06 * rng.random(40)).round(5),
            "category": rng.choice(["Café", "Bar", "Office", "Train Station"], 40),
        }
    )
    minutes = rng.choice(9 * 1440, rows, replace=False)
    return pl.DataFrame(
        {
            "user": [f"person{index % users}" for index in range(rows)],
            "time": [datetime(2024, 3, 11) + timedelta(minutes=int(minute)) for minute in minutes],
        }
    ).hstack(venues[rng.integers(0, 40, rows)])


def walk(times):
    """One user, a new cell at each time."""
    return pl.DataFrame({"user": "a", "time": times, "lat": 40.7 + 0.01 * np.arange(len(times)), "lon": -74.0})


def blocks(city: City, split):
    return [city.read_block(block) for block in city.manifest.splits[split]]


def local_times(city: City, split="train"):
    return [str(FIRST_MONDAY + minute) for block in blocks(city, split) for minute in block.minute]


def targets(block):
    """Each target's index, as often as it is scored."""
    return [i for row in block.trajectories for i in range(row[FIRST_TARGET], row[END]) if block.flags[i] & SCORED]


def accounted_rows(city: City):
    manifest = city.manifest
    return sum(manifest.totals(split)["visits"] for split in manifest.splits) + sum(manifest.dropped.values())


def contents(folder: Path):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
