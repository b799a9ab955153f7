"""What every recipe's command line shares."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from polars.exceptions import PolarsError

from unimove_dist import UserError
from unimove_dist.cli.inspect import print_cities
from unimove_dist.cli.light_imports import import_webdataset_without_torch
from unimove_dist.data.city import City


def run_recipe(parser: argparse.ArgumentParser, build: Callable[[argparse.Namespace], list[City]]) -> None:
    parser.add_argument("--out", type=Path, default=Path("shards/data"), metavar="DATA", help="default: shards/data")
    parser.add_argument("--overwrite", action="store_true", help="replace a city that is already there")
    args = parser.parse_args()
    import_webdataset_without_torch()
    try:
        print_cities(build(args))
    except (UserError, OSError) as error:
        sys.exit(f"{parser.prog}: error: {error}")
    except PolarsError as error:
        sys.exit(f"{parser.prog}: error: the files are not in the publisher's layout: {str(error).splitlines()[0]}")


def add_city_cut(parser: argparse.ArgumentParser) -> None:
    """For a download that covers many cities."""
    parser.add_argument("--city", required=True)
    parser.add_argument("--centre", nargs=2, type=float, required=True, metavar=("LAT", "LON"))
    parser.add_argument("--radius-km", type=float, default=40, help="default: 40")
    parser.add_argument("--timezone", required=True)
    parser.add_argument("--window-days", type=int, default=3, help="default: 3")


def city_cut(args: argparse.Namespace) -> dict[str, Any]:
    names = ("city", "centre", "radius_km", "timezone", "window_days", "out", "overwrite")
    return {name: getattr(args, name) for name in names}
