"""Write each user's most likely next locations."""

import argparse

from unimove_dist.cli import answering, arguments
lazy from unimove_dist.inference.answers import next_locations


def add_arguments(parser: argparse.ArgumentParser) -> None:
    answering.add_arguments(parser)
    parser.add_argument("--top-k", type=arguments.positive_int, default=5, metavar="K", help="default: 5")


def run(args: argparse.Namespace) -> None:
    _, at = answering.open_model(args)
    feed = answering.open_visits(args, at)

    answering.write(next_locations(at, feed, args.top_k), args.out, feed)
