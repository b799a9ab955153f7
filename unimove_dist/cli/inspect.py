"""Describe prepared cities and verify their shards."""

import argparse
import json
from typing import TYPE_CHECKING, Any

from unimove_dist.cli import arguments

if TYPE_CHECKING:
    from unimove_dist.data.city import City


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA")
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from unimove_dist.data.city import open_cities

    cities = open_cities(args.data)
    for city in cities:
        city.verify()
    if args.json:
        print(json.dumps({"cities": {city.name: summarise(city) for city in cities}}, indent=2))
    else:
        print_cities(cities)
        print("Every file matches its manifest.")


def summarise(city: "City") -> dict[str, Any]:
    manifest = city.manifest
    return {
        "locations": manifest.locations,
        "categories": list(manifest.categories),
        "approximate_distances": manifest.approximate_distances,
        "dropped": manifest.dropped,
        "splits": {split: manifest.totals(split) for split in manifest.splits},
    }


def print_cities(cities: "list[City]") -> None:
    from unimove_dist.cli.tables import print_table

    rows = [
        [
            city.name,
            split,
            *(f"{count:,}" for count in (city.manifest.locations, *city.manifest.totals(split).values())),
        ]
        for city in cities
        for split in city.manifest.splits
    ]
    print_table(["city", "split", "locations", "users", "trajectories", "visits", "targets"], rows, text_columns=2)
    for city in cities:
        for reason, count in city.manifest.dropped.items():
            print(f"{city.name}: {count:,} rows not in a trajectory: {reason}")
        if city.manifest.approximate_distances:
            print(f"{city.name}: distances are approximate, since its cells are not on an axis-aligned grid")
