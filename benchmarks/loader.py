"""The training stream alone, on one core: visits a second, and memory, as the data grows."""

import argparse
import resource
import sys
import tempfile
import time

from benchmarks.launching import run, unimove
from unimove_dist.config import load_config
from unimove_dist.data.city import open_cities
from unimove_dist.data.stream import TrainingStream

BATCH = 4096
STEPS = 800  # at least one pass over 100M visits
VISITS_PER_USER = 46  # in the training split of the first simulated city, over 15 days


def measure(data: str) -> None:
    (city,) = open_cities(data)
    stream = TrainingStream([city], load_config("paper").data, BATCH, seed=0, with_counted=False)
    started = time.perf_counter()
    visits = sum(len(stream.read(step).location) for step in range(STEPS))
    rate, peak = visits / (time.perf_counter() - started), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"{city.manifest.totals('train')['visits']:>12,} visits: {rate / 1e6:.1f}M visits/s, peak {peak / 1024:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", nargs="+", type=float, default=[1, 10, 100], help="of visits to simulate")
    parser.add_argument("--data", help="measure this one prepared city instead")
    args = parser.parse_args()
    if args.data:
        return measure(args.data)
    for millions in args.millions:
        with tempfile.TemporaryDirectory() as data:
            unimove("simulate", "--out", data, "--cities", 1, "--users", round(millions * 1e6 / VISITS_PER_USER))
            print(run([sys.executable, "-m", "benchmarks.loader", "--data", data]), end="", flush=True)


if __name__ == "__main__":
    main()
