"""What every recipe's command line shares."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from polars.exceptions import PolarsError

from unimove_dist import UserError
from unimove_dist.cli.inspect import print_cities
from unimove_dist.data.city import City


def run_recipe(parser: argparse.ArgumentParser, build: Callable[[argparse.Namespace], list[City]]) -> None:
    parser.add_argument("--out", type=Path, default=Path("shards/data"), metavar="DATA", help="default: shards/data")
    parser.add_argument("--overwrite", action="store_true", help="replace a city that is already there")
    try:
        print_cities(build(parser.parse_args()))
    except (UserError, OSError) as error:
        sys.exit(f"{parser.prog}: error: {error}")
    except PolarsError as error:
        sys.exit(f"{parser.prog}: error: the files are not in the publisher's layout: {str(error).splitlines()[0]}")
