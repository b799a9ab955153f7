"""Stays in Beijing, from Geolife's GPS logs (Zheng et al., Microsoft Research Asia)."""

import argparse
from pathlib import Path

import polars as pl
from recipe import run_recipe

from unimove_dist import UserError, prepare
from unimove_dist.data.city import City

BEIJING = (39.91, 116.40)
SCHEMA = dict.fromkeys(["lat", "lon", "zero", "feet", "day_number", "date", "time"], pl.String)


def build(args: argparse.Namespace) -> list[City]:
    logs = [
        pl.scan_csv(files, has_header=False, skip_lines=6, schema=SCHEMA, glob=False).with_columns(
            user=pl.lit(folder.parent.name)
        )
        for folder in sorted(args.folder.resolve().rglob("Trajectory"))
        if (files := sorted(folder.glob("*.plt")))
    ]
    if not logs:
        raise UserError(f"{args.folder} holds no USER/Trajectory/*.plt.")
    options = {"clock": "utc", "timezone": "Asia/Shanghai", "centre": BEIJING, "stays": True}
    return [prepare(logs, city="beijing", out=args.out, overwrite=args.overwrite, **options)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the unpacked download")
    run_recipe(parser, build)
