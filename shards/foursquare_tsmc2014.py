"""Foursquare's New York and Tokyo check-ins (Yang et al., IEEE TSMC 2015), from the TSMC2014 download."""

import argparse
from pathlib import Path

from recipe import run_recipe

from unimove_dist import UserError, prepare
from unimove_dist.data.city import City

CITIES = {"NYC": ("nyc", "America/New_York"), "TKY": ("tokyo", "Asia/Tokyo")}
COLUMNS = {"user": 1, "location": 2, "category": 4, "lat": 5, "lon": 6, "time": 8}


def build(args: argparse.Namespace) -> list[City]:
    cities = []
    for code, (city, zone) in CITIES.items():
        if (path := args.folder / f"dataset_TSMC2014_{code}.txt").exists():
            options = {"columns": COLUMNS, "encoding": "latin-1", "timezone": zone, "overwrite": args.overwrite}
            cities.append(prepare(path, city=city, out=args.out, **options))
    if not cities:
        raise UserError(f"{args.folder} holds neither dataset_TSMC2014_NYC.txt nor dataset_TSMC2014_TKY.txt.")
    return cities


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the unpacked download")
    run_recipe(parser, build)
