"""Foursquare New York at venue level, in the split and with the targets of LLM-Mob (Wang et al., arXiv 2308.15197)."""

import argparse
from pathlib import Path

import polars as pl
from recipe import run_recipe

from unimove_dist import prepare
from unimove_dist.cli import arguments
from unimove_dist.data.city import City

CATCH_ALL = 1  # the id of every venue unseen in training
CONTEXT_DAYS = 7
MIN_CONTEXT_ROWS = 3


def read_split(folder: Path, split: str) -> pl.DataFrame:
    """A held-out row is a target if a week of its split, with at least three rows in it, comes before it."""
    path = next(folder.glob(f"foursquare_{split}.csv*"), folder / f"foursquare_{split}.csv")
    rows = pl.read_csv(path.read_bytes()).sort("user_id", "start_day", "start_min", "id")
    day = pl.col("start_day")
    in_context = pl.int_range(pl.len()) - day.search_sorted(day - CONTEXT_DAYS)
    is_target = ((day - day.min() >= CONTEXT_DAYS) & (in_context >= MIN_CONTEXT_ROWS)).over("user_id")
    return rows.with_columns(split=pl.lit(split), is_target=pl.lit(True) if split == "train" else is_target)


def build(args: argparse.Namespace) -> list[City]:
    rows = pl.concat(read_split(args.folder, split) for split in ("train", "valid", "test"))
    # Days count from each user's first, so only the weekday is real. The microseconds keep a minute's rows in order.
    days = pl.col("start_day") + (pl.col("weekday") - pl.col("start_day")) % 7
    order = pl.int_range(pl.len()).over("user_id", "start_day", "start_min")
    time = pl.datetime(2012, 4, 2) + pl.duration(days=days, minutes="start_min", microseconds=order)
    training = rows.filter(split="train")
    venues = training.select(
        "location_id", lat=40.770776 + 0.2036865 * pl.col("latitude"), lon=-73.977645 + 0.2918257 * pl.col("longitude")
    )
    city = prepare(
        rows.select("user_id", "location_id", "split", "is_target", time=time),
        venues=pl.concat([venues, pl.DataFrame({"location_id": [CATCH_ALL]})], how="diagonal"),
        city=args.city,
        out=args.out,
        overwrite=args.overwrite,
        own_locations=True,
        timezone="America/New_York",
        slot_minutes=1,
        window_days=args.window_days,
    )
    return [city]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds foursquare_train.csv, _valid.csv and _test.csv, or .gz")
    parser.add_argument("--city", default="nyc")
    parser.add_argument("--window-days", type=arguments.positive_int, default=28, help="does not change the targets")
    run_recipe(parser, build)
