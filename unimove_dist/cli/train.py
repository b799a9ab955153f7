"""Train a model, or resume a run."""

import argparse
from pathlib import Path

from unimove_dist.cli import arguments
from unimove_dist.training.preemption import StopRequest
lazy from unimove_dist.config import load_config, parse_settings
lazy from unimove_dist.parallel.deepspeed_file import read_deepspeed_file
lazy from unimove_dist.parallel.world import join_world
lazy from unimove_dist.training.job import plan_job
lazy from unimove_dist.training.session import run_job


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model_and_engine(parser)
    parser.add_argument("--data", metavar="DATA", help="a folder or URL of prepared cities; default: simulated ones")
    parser.add_argument(
        "--out", type=arguments.local_path, metavar="RUN", help="resumed if it exists; default: runs/CONFIG-DATA"
    )
    parser.add_argument("--init-from", type=Path, metavar="RUN", help="start from this run's model and best weights")
    arguments.add_settings(parser)


def run(args: argparse.Namespace) -> None:
    stop = StopRequest()
    stop.listen()

    base, settings = load_config(args.config), parse_settings(args.settings)
    file = read_deepspeed_file(args.deepspeed_config)
    # Before the slow imports, so that a mistyped key is reported at once.
    timeout = base.updated(settings).parallel.timeout
    out = args.out or arguments.default_out(args.config, args.data or "simulated")

    with join_world(timeout) as world:
        job = plan_job(out, base, settings, file, world, args.data, args.init_from)
        is_finished = run_job(job, world, stop)
    if not is_finished:
        stop.exit_saved()
