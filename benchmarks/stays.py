"""Time stay detection against trackintel's on the same simulated GPS fixes, and check that they agree."""

import argparse
import time
from typing import Any

import geopandas
import numpy as np
import polars as pl
import trackintel

from unimove_dist.data.prepare.cleaning import in_time_order


def simulate_fixes(rows: int, users: int, seed: int = 0) -> pl.DataFrame:
    """A fix every few seconds from people who stop and go, with receiver noise, repeated positions and gaps."""
    rng = np.random.default_rng(seed)
    leg = np.cumsum(rng.random(rows) < 1 / 120)
    velocity = rng.normal(0, 4, (leg[-1] + 1, 2)) * (rng.random((leg[-1] + 1, 1)) < 0.4)
    seconds = np.where(rng.random(rows) < 1 / 2000, 3600, rng.integers(2, 15, rows))
    path = np.cumsum(velocity[leg] * np.minimum(seconds, 15)[:, None], axis=0)
    degrees = (np.abs(path % 40_000 - 20_000) + rng.normal(0, 12, (rows, 2))) / 1e5
    return pl.DataFrame(
        {
            "user": np.arange(rows) * users // rows,
            "instant": (1_700_000_000 + np.cumsum(seconds)) * 1_000_000,
            "lat": (39.8 + degrees[:, 0]).round(4),
            "lon": (116.3 + degrees[:, 1]).round(4),
        }
    )


def to_trackintel(fixes: pl.DataFrame) -> Any:
    columns = {"user_id": fixes["user"].to_numpy(), "tracked_at": fixes["instant"].to_numpy().astype("datetime64[us]")}
    frame = geopandas.GeoDataFrame(columns, geometry=geopandas.points_from_xy(fixes["lon"], fixes["lat"]), crs=4326)
    frame["tracked_at"] = frame["tracked_at"].dt.tz_localize("UTC")
    return trackintel.Positionfixes(frame)


def check_agreement(ours: pl.DataFrame, theirs: Any) -> None:
    np.testing.assert_array_equal(ours["user"], theirs["user_id"])
    np.testing.assert_array_equal(ours["instant"], theirs["started_at"].dt.as_unit("us").astype("int64"))
    np.testing.assert_allclose(ours.select("lon", "lat"), theirs.get_coordinates(), rtol=0, atol=1e-9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--users", type=int, default=100)
    args = parser.parse_args()
    fixes = simulate_fixes(args.rows, args.users)
    positionfixes = to_trackintel(fixes)

    def run_ours() -> pl.DataFrame:
        from unimove_dist.data.prepare.stays import detect_stays

        # Both sides sort and drop duplicates.
        return detect_stays(in_time_order(fixes.unique()), metres=100, minutes=5, gap_minutes=15)

    runs = {
        "ours, with importing Numba and compiling": run_ours,
        "ours, compiled": run_ours,
        "trackintel": lambda: positionfixes.generate_staypoints()[1],
        "trackintel, n_jobs=-1": lambda: positionfixes.generate_staypoints(n_jobs=-1)[1],
    }
    print("| Method | Stays | Seconds |\n|---|---|---|")
    stays = {}
    for name, run in runs.items():
        start = time.perf_counter()
        stays[name] = run()
        print(f"| {name} | {len(stays[name]):,} | {time.perf_counter() - start:.2f} |", flush=True)
    check_agreement(stays["ours, compiled"], stays["trackintel"])
    print(f"Every stay of {args.rows:,} fixes agrees in user, start and centre (trackintel {trackintel.__version__}).")


if __name__ == "__main__":
    main()
