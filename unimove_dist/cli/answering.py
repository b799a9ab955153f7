"""What `predict`, `score` and `generate` share."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path

lazy import polars as pl
lazy import torch
lazy from tqdm import tqdm

from unimove_dist.cli import arguments
lazy from unimove_dist.allocator import keep_freed_memory
lazy from unimove_dist.inference.reading import VisitFeed
lazy from unimove_dist.inference.trained import CityModel, Trained
lazy from unimove_dist.inference.writing import check_output, write_tables

_READING = ("columns", "encoding", "timezone", "clock", "date_order", "venues", "venue_columns")


def add_arguments(parser: argparse.ArgumentParser, visits_needed: bool = True) -> None:
    parser.add_argument("model", type=Path, metavar="RUN_OR_MODEL")
    parser.add_argument(
        "visits", nargs="+" if visits_needed else "*", type=Path, metavar="VISITS", help="CSV, TSV, .gz or Parquet"
    )
    parser.add_argument("--city", metavar="NAME", help="needed if there are several")
    parser.add_argument("--data", metavar="DATA", help="prepared cities; default: the run's or the export's own")
    parser.add_argument(
        "--out", type=arguments.local_path, required=visits_needed, metavar="FILE", help=".csv, .parquet or .geojson"
    )
    arguments.add_reading(parser, zone_help="only for a city that was prepared without one")


def open_model(args: argparse.Namespace) -> tuple[Trained, CityModel]:
    keep_freed_memory(kernels=48)  # few batches share a shape

    trained = Trained(args.model, args.data, "cuda" if torch.cuda.is_available() else "cpu")
    at = trained.at(args.city)
    if args.out:
        check_output(args.out, [*args.visits, *filter(None, [args.venues])], at.city.area is not None)
    return trained, at


def open_visits(args: argparse.Namespace, at: CityModel, keep_far: bool = False) -> VisitFeed:
    given = {name: value for name in _READING if (value := getattr(args, name)) is not None}
    return VisitFeed(args.visits, at.city, args.out.parent, keep_far, **given)


def write(tables: Iterable[pl.DataFrame], out: Path, feed: VisitFeed | None = None) -> None:
    with tqdm(unit=" rows", unit_scale=True, disable=None, leave=False) as bar:
        write_tables((table for table in tables if bar.update(len(table)) or True), out)
    if feed:
        read = "Read {rows:,} rows of {users:,} users, which make {visits:,} visits.".format_map(feed.counts)
        print(read, *feed.losses(), sep="\n", file=sys.stderr)
    print(f"Wrote {out}.", file=sys.stderr)
