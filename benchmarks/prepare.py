"""Time `unimove prepare` on simulated pings, from the start of its process to its exit."""

import argparse
import gzip
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

from unimove_dist.data.city import open_cities
from unimove_dist.data.simulator import SimulatedCity, simulate_whereabouts

SIDE, DAYS, SIMULATED_USERS = 100, 60, 1000


def simulate_pings(rows: int) -> Iterator[pl.DataFrame]:
    """A log in time order, users interleaved. Simulated people are copied under new ids, with new noise, to fill it."""
    rng = np.random.default_rng(0)
    cells = simulate_whereabouts(SimulatedCity.draw(rng, SIDE), SIMULATED_USERS, DAYS, rng).T
    # Every move, and a few repeats: most rows survive merging, which is the costly case.
    slot, person = np.nonzero((np.diff(cells, axis=0, prepend=-1) != 0) | (rng.random(cells.shape) < 0.03))
    copies = -(-rows // len(slot))
    for start in range(0, rows, 1_000_000):
        ping, copy = np.divmod(np.arange(start, min(start + 1_000_000, rows)), copies)
        x, y = np.divmod(cells[slot[ping], person[ping]], SIDE) + rng.uniform(0.2, 0.8, (2, len(ping)))
        seconds = 1_708_300_800 + slot[ping] * 1800 + rng.integers(0, 1800, len(ping))  # spans a clock change
        yield pl.select(
            user_id=pl.format("user-{}", pl.Series(copy * SIMULATED_USERS + person[ping])),
            timestamp=pl.from_epoch(pl.Series(seconds)).dt.replace_time_zone("UTC"),
            latitude=pl.Series(40.5 + y * 0.0045).round(6),
            longitude=pl.Series(-74.3 + x * 0.0059).round(6),
        )


def write_pings(path: Path, rows: int) -> None:
    if path.suffix == ".parquet":
        pl.concat(simulate_pings(rows)).write_parquet(path)
        return
    with gzip.open(path, "wb", compresslevel=1) if path.suffix == ".gz" else path.open("wb") as file:
        for index, batch in enumerate(simulate_pings(rows)):
            file.write(batch.write_csv(include_header=index == 0, datetime_format="%Y-%m-%dT%H:%M:%SZ").encode())


def measure(path: Path, out: Path) -> tuple[float, float]:
    """Seconds, and peak resident gigabytes."""
    command = ["prepare", str(path), "--city", "sim", "--timezone", "America/New_York", "--out", str(out)]
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "unimove_dist", *command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("prepare failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=float, nargs="+", default=[10, 30, 100], help="of rows")
    parser.add_argument("--formats", nargs="+", choices=["csv", "csv.gz", "parquet"], default=["csv"])
    parser.add_argument("--scratch", type=Path, help="needs 12 GB for 100 million rows")
    args = parser.parse_args()
    print(
        "| Input | Rows | Seconds | Million rows a second | Peak GB | Rows in trajectories |\n|---|---|---|---|---|---|"
    )
    for suffix in args.formats:
        for rows in (int(millions * 1e6) for millions in args.millions):
            with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
                path, out = Path(folder, f"pings.{suffix}"), Path(folder, "data")
                # In another process: a child's peak memory starts from its parent's.
                with get_context("spawn").Pool(1) as pool:
                    pool.apply(write_pings, (path, rows))
                os.sync()  # or writing the input out would be timed too
                seconds, gigabytes = measure(path, out)
                manifest = open_cities(str(out))[0].manifest
            kept = sum(manifest.totals(split)["visits"] for split in manifest.splits)
            assert kept + sum(manifest.dropped.values()) == rows
            speed = rows / seconds / 1e6
            print(
                f"| {suffix} | {rows:,} | {seconds:.1f} | {speed:.2f} | {gigabytes:.2f} | {kept / rows:.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
