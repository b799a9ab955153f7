"""One city of YJMob100K or the HuMob challenge (Yabe et al., Scientific Data 2024), from the publisher's files."""

import argparse
from pathlib import Path

import polars as pl
from recipe import run_recipe

from unimove_dist import UserError, prepare
from unimove_dist.cli import arguments
from unimove_dist.data.city import City
from unimove_dist.data.prepare import values
from unimove_dist.data.prepare.columns import Roles
from unimove_dist.data.prepare.tables import open_table

PING_COLUMNS = ("uid", "d", "t", "x", "y")
POI_COLUMNS = ("x", "y", "category", "count")


def read_numbers(path: Path, columns: tuple[str, ...]) -> pl.DataFrame:
    """By position, since the header may be absent and its spelling differs between releases."""
    positions: dict[str, str | int] = {name: index for index, name in enumerate(columns, start=1)}
    table = open_table(path, Roles({name: name for name in columns}, "the layout's", positions), "utf-8")
    batches = [
        pl.DataFrame({name: values.whole_numbers(batch[name]).cast(pl.Int32, strict=False) for name in columns})
        for batch in table.batches(columns)
    ]
    if not batches or any(any(batch.null_count().row(0)) for batch in batches):
        raise UserError(f"{path} is not a table of the whole numbers {','.join(columns)}.")
    return pl.concat(batches)


def read_pings(path: Path, days: int) -> pl.DataFrame:
    return read_numbers(path, PING_COLUMNS).filter(pl.col("d") < days)


def build(args: argparse.Namespace) -> list[City]:
    if (args.pois is None) != (args.categories is None):
        raise UserError("Give --pois and --categories together.")
    pois = None
    if args.pois:
        names = pl.read_csv(args.categories.read_bytes(), has_header=False).to_series()
        named = pl.col("category").replace_strict(dict(enumerate(names, start=1)))
        pois = read_numbers(args.pois, POI_COLUMNS).with_columns(named)
    pings = read_pings(args.pings, args.days) if args.days else args.pings
    columns = {"user": 1, "day": 2, "slot": 3, "x": 4, "y": 5}
    return [prepare(pings, columns=columns, pois=pois, city=args.city, out=args.out, overwrite=args.overwrite)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pings", type=Path, help="uid,d,t,x,y")
    parser.add_argument("--city", required=True)
    parser.add_argument("--pois", type=Path, help="x,y,category,POI_count")
    parser.add_argument("--categories", type=Path, help="POI_datacategories.csv")
    parser.add_argument("--days", type=arguments.positive_int, help="keep only the first days")
    run_recipe(parser, build)
