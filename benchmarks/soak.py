"""Kill a two-rank run at random moments, again and again, and compare its end with an undisturbed run's."""

import argparse
import multiprocessing
import os
import random
import tempfile
import time
from multiprocessing.process import BaseProcess
from pathlib import Path

from tests.support import TIMEOUT, TINY, assert_same_state, rank_environments, read_metrics, read_state, wait_for
from unimove_dist.cli.main import main as unimove
from unimove_dist.data.simulator import simulate

MOST_STEPS_A_LIFE = 4


def train(arguments: list[str], environment: dict[str, str]) -> None:
    os.environ.update(environment)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    unimove(arguments)


def start_ranks(data: Path, run: Path, steps: int) -> list[BaseProcess]:
    settings = [f"train.steps={steps}", "parallel.experts=2", "train.checkpoint_every=2", "train.validate_every=7"]
    arguments = ["train", "--data", str(data), "--out", str(run), *TINY, *settings]
    # Forked from a process that has already imported torch, which is most of a short life.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["unimove_dist.training.session", "torch._dynamo", "scipy.spatial"])
    ranks = [context.Process(target=train, args=(arguments, environment)) for environment in rank_environments(2)]
    for rank in ranks:
        rank.start()
    return list(ranks)


def kill_at_random(ranks: list[BaseProcess], run: Path, rng: random.Random) -> None:
    if rng.random() < 0.1:  # while starting or loading
        time.sleep(rng.uniform(0, 1))
    else:
        step = len(read_metrics(run)) + rng.randint(1, MOST_STEPS_A_LIFE)
        wait_for(lambda: len(read_metrics(run)) >= step or not all(rank.is_alive() for rank in ranks), pause=0.005)
        # A save follows the line in the log, so short waits are made likelier.
        time.sleep(rng.random() ** 2 * read_metrics(run)[-1]["seconds"])
    assert all(rank.is_alive() for rank in ranks), "the run ended before it was killed"
    for rank in rng.sample(ranks, len(ranks)):
        rank.kill()
        time.sleep(rng.choice([0, 0.05]))  # the other may go on for a moment
    for rank in ranks:
        rank.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", DS_ACCELERATOR="cpu")
    rng, steps, during_save = random.Random(args.seed), MOST_STEPS_A_LIFE * (args.kills + 5), 0
    with tempfile.TemporaryDirectory() as scratch:
        data, killed, undisturbed = (Path(scratch, name) for name in ("data", "killed", "undisturbed"))
        simulate(data, users=60, days=9)
        for kill in range(args.kills):
            kill_at_random(start_ranks(data, killed, steps), killed, rng)
            during_save += any(killed.glob("checkpoints/.draft-*"))
            print(f"kill {kill + 1}, after step {len(read_metrics(killed))}", flush=True)
        for run in (killed, undisturbed):
            for rank in start_ranks(data, run, steps):
                rank.join(TIMEOUT)
                assert rank.exitcode == 0
        assert_same_state(read_state(killed), read_state(undisturbed))
        logs = [[(entry["step"], entry["loss"]) for entry in read_metrics(run)] for run in (killed, undisturbed)]
        assert logs[0] == logs[1] and len(logs[0]) == steps
    print(f"{args.kills} kills, {during_save} during a save: weights, moments and {steps} logged losses are identical.")


if __name__ == "__main__":
    main()
