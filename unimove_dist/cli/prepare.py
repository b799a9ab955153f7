"""Turn visits into shards."""

import argparse
import re
from pathlib import Path

from unimove_dist.cli import arguments, inspect
from unimove_dist.cli.light_imports import import_webdataset_without_torch
lazy from unimove_dist.allocator import keep_freed_memory
lazy from unimove_dist.data.city import open_cities
lazy from unimove_dist.data.prepare.pipeline import prepare
lazy from unimove_dist.data.release import prepare_release
lazy from unimove_dist.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # Only the options that were given reach `prepare`, which owns the defaults.
    parser.argument_default = argparse.SUPPRESS
    parser.add_argument("visits", nargs="*", type=Path, default=[], metavar="VISITS", help="CSV, TSV, .gz or Parquet")
    parser.add_argument("--city", metavar="NAME")
    arguments.add_shard_output(parser)
    parser.add_argument("--format", choices=["unimove"], help="VISITS is a folder in the UniMove release format")

    arguments.add_reading(parser, zone_help="the city's zone, such as Asia/Tokyo")

    add = parser.add_argument_group("places").add_argument
    add("--bbox", type=_numbers, metavar="WEST,SOUTH,EAST,NORTH", help="cut one city out of a larger file")
    add("--centre", "--center", type=_numbers, metavar="LAT,LON", help="default: the training users' median")
    add("--radius-km", type=float, metavar="KM", help="around the centre; default: 100")
    add("--cell-size", type=arguments.positive_float, metavar="METRES", help="default: 500")
    add("--margin", type=int, metavar="CELLS", help="candidates around cells with POIs or training visits; default: 1")
    add("--own-locations", action="store_true", help="predict the visits' location ids instead of grid cells")

    add = parser.add_argument_group("points of interest").add_argument
    add("--pois", type=Path, metavar="FILE", help="default: the categories of training visits, if there are any")
    add("--poi-columns", type=arguments.columns, metavar="ROLE=COLUMN,...")
    add("--category-map", type=Path, metavar="FILE", help="name,category rows to add to the shipped mapping")
    add("--no-pois", action="store_true", help="ignore the visits' categories")

    add = parser.add_argument_group("raw GPS").add_argument
    add("--stays", action="store_true", help="the rows are GPS fixes: keep the places where people stop")
    add("--stay-metres", type=float, metavar="METRES", help="default: 100")
    add("--stay-minutes", type=float, metavar="MINUTES", help="default: 5")
    add("--stay-gap-minutes", type=float, metavar="MINUTES", help="the longest silence within a stay; default: 15")

    add = parser.add_argument_group("trajectories").add_argument
    add("--slot-minutes", type=int, metavar="MINUTES", help="round times to this; default: 30")
    add("--keep-repeats", action="store_true", help="do not merge consecutive visits to one location")
    add("--window-days", type=int, metavar="DAYS", help="default: 3")
    add("--stride-days", type=int, metavar="DAYS", help="between the starts of windows; default: no overlap")
    add("--min-visits", type=int, metavar="N", help="in a window; default: 5")
    add("--split-by", choices=["users", "time"], help="default: the split column if there is one, else users")
    add("--split-shares", type=_numbers, metavar="TRAIN:VAL:TEST", help="default: 6:2:2")
    add("--seed", type=arguments.seed, metavar="N", help="of the users' shuffle; default: 0")


def run(args: argparse.Namespace) -> None:
    keep_freed_memory(across_threads=True)  # before Polars starts its threads
    import_webdataset_without_torch()

    options = {name: value for name, value in vars(args).items() if name not in ("run", "visits", "out")}
    if options.pop("format", None):
        if len(args.visits) != 1 or options.keys() - {"cell_size", "overwrite"}:
            raise UserError("--format unimove takes one folder, and only --out, --cell-size and --overwrite.")
        cities = open_cities(str(args.out), prepare_release(args.visits[0], args.out, **options))
    elif "city" in options:
        cities = [prepare(args.visits, out=args.out, **options)]
    else:
        raise UserError("Name the city with --city NAME, or pass --format unimove for the UniMove release format.")
    inspect.print_cities(cities)


def _numbers(text: str) -> list[float]:
    try:
        return [float(number) for number in re.split("[,:]", text)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers") from None
