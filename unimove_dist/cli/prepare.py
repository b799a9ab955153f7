"""Turn visits into shards."""

import argparse
from pathlib import Path

from unimove_dist.cli import arguments, inspect


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", type=Path, metavar="ROOT")
    parser.add_argument("--format", choices=["unimove"], required=True)
    parser.add_argument("--cell-size", type=arguments.positive_float, default=500, metavar="METRES")
    arguments.add_shard_output(parser)


def run(args: argparse.Namespace) -> None:
    from unimove_dist.data.city import open_cities
    from unimove_dist.data.release import prepare_release

    names = prepare_release(args.inputs, args.out, args.cell_size, args.overwrite)
    inspect.print_cities(open_cities(str(args.out), names))
