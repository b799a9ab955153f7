"""Write a run's best weights and its cities' location tables as a folder that can be shared."""

import argparse
from pathlib import Path

from unimove_dist.cli import arguments
lazy from unimove_dist.inference.export import write_export
lazy from unimove_dist.inference.trained import Trained


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_folder", type=Path, metavar="RUN")
    parser.add_argument(
        "--out", type=arguments.local_path, required=True, metavar="MODEL", help="a new or empty folder"
    )
    parser.add_argument("--data", metavar="DATA", help="carry all of these cities; default: those it trained on")


def run(args: argparse.Namespace) -> None:
    trained = Trained(args.run_folder, args.data)
    cities = [trained.read_city(name) for name in trained.cities]
    write_export(args.out, trained.model, trained.categories, trained.history, trained.step, cities)
    print(f"Wrote {args.out}: the weights of step {trained.step}, and the locations of {', '.join(trained.cities)}.")
