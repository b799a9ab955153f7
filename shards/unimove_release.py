"""Shanghai, Nanchang and Lhasa, from the UniMove authors' repository (Han et al., SIGSPATIAL 2025)."""

import argparse
from pathlib import Path

from recipe import run_recipe

from unimove_dist.data.city import City, open_cities
from unimove_dist.data.release import prepare_release


def build(args: argparse.Namespace) -> list[City]:
    return open_cities(str(args.out), prepare_release(args.folder, args.out, overwrite=args.overwrite))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds location_feature/ and traj_dataset/")
    run_recipe(parser, build)
