"""One city of Foursquare's US check-ins (Yang et al., as cut by Liu et al., VLDB 2017)."""

import argparse
from pathlib import Path

import polars as pl
from recipe import add_city_cut, city_cut, run_recipe

from unimove_dist import prepare
from unimove_dist.data.city import City

SECONDS_BEHIND_UTC = 8 * 3600


def build(args: argparse.Namespace) -> list[City]:
    schema = {"user": pl.String, "location": pl.String, "time": pl.Float64}
    checkins = pl.read_csv(args.checkins.read_bytes(), separator="\t", has_header=False, schema=schema)
    checkins = checkins.with_columns(pl.col("time") + SECONDS_BEHIND_UTC)
    return [prepare(checkins, venues=args.venues, venue_columns={"location": 1, "lat": 2, "lon": 3}, **city_cut(args))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkins", type=Path, help="Foursquare_checkins.txt")
    parser.add_argument("venues", type=Path, help="Foursquare_poi_coos.txt")
    add_city_cut(parser)
    run_recipe(parser, build)
