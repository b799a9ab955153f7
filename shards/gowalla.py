"""One city of Gowalla's check-ins (Cho et al., KDD 2011), from loc-gowalla_totalCheckins.txt.gz."""

import argparse
from pathlib import Path

from recipe import add_city_cut, city_cut, run_recipe

from unimove_dist import prepare
from unimove_dist.data.city import City

COLUMNS = {"user": 1, "time": 2, "lat": 3, "lon": 4, "location": 5}


def build(args: argparse.Namespace) -> list[City]:
    return [prepare(args.checkins, columns=COLUMNS, **city_cut(args))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkins", type=Path)
    add_city_cut(parser)
    run_recipe(parser, build)
