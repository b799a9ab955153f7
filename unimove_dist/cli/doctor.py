"""Check devices, all-to-all, the shared file system and gradients. Start it as you would start training."""

import argparse
from pathlib import Path

from unimove_dist.cli import arguments
lazy from unimove_dist.parallel.world import join_world
lazy from unimove_dist.training.doctor import examine

_TIMEOUT_SECONDS = 120


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=arguments.local_path, default=Path(), metavar="DIR", help="where runs will be; default: here"
    )


def run(args: argparse.Namespace) -> None:
    with join_world(_TIMEOUT_SECONDS) as world:
        for line in examine(world, args.out):
            world.beat()
            if world.is_main:
                print(f"ok  {line}", flush=True)
