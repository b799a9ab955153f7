"""Train and score one run of a study. `unimove study` starts this, here or in a SLURM array."""

import argparse
import os
from pathlib import Path

from unimove_dist.training.preemption import StopRequest
lazy from unimove_dist.studies.task import run_task


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="of several, the array's index picks one")


def run(args: argparse.Namespace) -> None:
    stop = StopRequest()
    stop.listen()

    index = int(os.environ.get("SLURM_ARRAY_TASK_ID", 0)) if len(args.runs) > 1 else 0
    if not run_task(args.runs[index], stop):
        stop.exit_saved()
