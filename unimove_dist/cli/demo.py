"""Simulate three cities, train on two expert-parallel CPU ranks, score the result and draw a prediction."""

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path

from unimove_dist.cli import arguments
from unimove_dist.shipped import SHIPPED
lazy from unimove_dist.inference.picture import draw_prediction
lazy from unimove_dist.parallel.launch import deepspeed_command

_SETTINGS = ["parallel.experts=2", "train.steps=200", "train.validate_every=50", "train.validation_trajectories=128"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=arguments.local_path, default=Path("demo"), metavar="DIR", help="default: demo")
    arguments.add_settings(parser)


def run(args: argparse.Namespace) -> None:
    data, run_folder = str(args.out / "data"), str(args.out / "run")
    unimove = [sys.executable, "-m", "unimove_dist"]
    train = [*deepspeed_command(2), str(SHIPPED / "launchers" / "train.py"), "--data", data, "--out", run_folder]
    stages = {
        "Simulating three cities": [*unimove, "simulate", "--out", data, "--users", "600"],
        "Training": [*train, *_SETTINGS, *args.settings],
        "Scoring users that the model has not seen": [*unimove, "evaluate", run_folder],
    }
    for title, command in stages.items():
        print(f"\n== {title}", flush=True)
        if code := subprocess.call(command, env=os.environ | {"DS_ACCELERATOR": "cpu"}):
            sys.exit(code)

    draw_prediction(args.out / "run", args.out / "data", picture := args.out / "prediction.png")
    tensorboard = shlex.join([str(Path(sys.executable).with_name("tensorboard")), "--logdir", run_folder])
    print(f"\nThese cities are simulated. To see the curves:\n  {tensorboard}")
    print(f"One user's trajectory, and their predicted next places:\n  {picture}")
