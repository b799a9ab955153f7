"""Kill a two-rank run at random moments, again and again, and compare its end with an undisturbed run's."""

import argparse
import random
import tempfile
import time
from pathlib import Path

from tests.support import (
    TINY,
    assert_same_state,
    read_metrics,
    read_state,
    run_ranks,
    saved_steps,
    started_ranks,
)
from unimove_dist.data.simulator import simulate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng, steps = random.Random(args.seed), 10 * args.kills
    with tempfile.TemporaryDirectory() as scratch:
        data, killed, undisturbed = (Path(scratch, name) for name in ("data", "killed", "undisturbed"))
        simulate(data, users=60, days=9)
        settings = [f"train.steps={steps}", "parallel.experts=2", "train.checkpoint_every=2", "train.validate_every=7"]
        command = ["launchers/train.py", "--data", data, *TINY, *settings, "--out"]
        during_save = 0
        for kill in range(args.kills):
            with started_ranks(2, *command, killed) as ranks:
                if rng.random() < 0.1:  # during start-up
                    time.sleep(rng.uniform(0, 3))
                else:
                    assert any(line.startswith("step ") for line in ranks[0].stderr), "the run did not start"
                    time.sleep(rng.uniform(0, 0.5))
                assert all(rank.poll() is None for rank in ranks), "the run ended before it was killed"
                for rank in rng.choice([ranks, ranks[:1], ranks[1:]]):
                    rank.kill()
                time.sleep(rng.uniform(0, 0.1))  # a survivor goes on for a moment
            during_save += any(killed.glob("checkpoints/.draft-*"))
            print(f"kill {kill + 1}: saved {saved_steps(killed)}", flush=True)
        for run in (killed, undisturbed):
            run_ranks(2, *command, run)
        assert_same_state(read_state(killed), read_state(undisturbed))
        logs = [[(entry["step"], entry["loss"]) for entry in read_metrics(run)] for run in (killed, undisturbed)]
        assert logs[0] == logs[1]
    print(f"{args.kills} kills, {during_save} during a save: weights, moments and {steps} logged losses are identical.")


if __name__ == "__main__":
    main()
