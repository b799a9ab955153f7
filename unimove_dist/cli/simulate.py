"""Make shards of synthetic cities."""

import argparse

from unimove_dist.cli import arguments, inspect
from unimove_dist.cli.light_imports import import_webdataset_without_torch
lazy from unimove_dist.data.city import open_cities
lazy from unimove_dist.data.simulator import simulate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_shard_output(parser)
    parser.add_argument("--cities", type=arguments.positive_int, default=3, metavar="N", help="default: 3")
    parser.add_argument("--users", type=arguments.positive_int, default=1000, metavar="N", help="a city; default: 1000")
    parser.add_argument("--days", type=arguments.positive_int, default=15, metavar="N", help="default: 15")
    parser.add_argument("--seed", type=arguments.seed, default=0, metavar="N", help="default: 0")


def run(args: argparse.Namespace) -> None:
    import_webdataset_without_torch()
    names = simulate(args.out, args.cities, args.users, args.days, args.seed, args.overwrite)
    inspect.print_cities(open_cities(str(args.out), names))
