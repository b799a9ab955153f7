"""Describe prepared cities and verify their shards."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from unimove_dist.cli import arguments
lazy from unimove_dist.cli.city_plot import plot_cities
lazy from unimove_dist.cli.tables import print_table
lazy from unimove_dist.data.city import City, open_cities
lazy from unimove_dist.data.manifest import Manifest
lazy from unimove_dist.data.prepare import ledger


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--city", action="append", default=[], metavar="NAME", help="only this city; may be repeated")
    parser.add_argument(
        "--plot", type=Path, metavar="FILE", help="draw each city's map and daily rhythm: .png, .svg or .pdf"
    )
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> None:
    cities = open_cities(args.data, args.city)
    for city in cities:
        city.verify()
    if args.plot:
        plot_cities(cities, args.plot)
    if args.json:
        print(json.dumps({"cities": {city.name: summarise(city) for city in cities}}, indent=2))
    else:
        print_cities(cities)
        print("Every file matches its manifest.")


def summarise(city: City) -> dict[str, Any]:
    manifest = city.manifest
    return {
        "locations": manifest.locations,
        "categories": list(manifest.categories),
        "approximate_distances": manifest.approximate_distances,
        "dropped": manifest.dropped,
        "splits": {split: manifest.totals(split) for split in manifest.splits},
        "source": manifest.source,
    }


def print_cities(cities: list[City]) -> None:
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
        for note in (*_account(city.manifest), *_notes(city.manifest)):
            print(f"{city.name}: {note}")


def _account(manifest: Manifest) -> Iterator[str]:
    explanations = {
        ledger.MERGED: " (expected: they repeat a place, and count as one stay)",
        ledger.WINDOW_TOO_SHORT: " (expected: they remain as history for their users' trajectories)",
        ledger.NO_TARGET: " (they remain as history)",
    }
    kept = sum(manifest.totals(split)["visits"] for split in manifest.splits)
    yield f"{kept + sum(manifest.dropped.values()):,} rows, of which {kept:,} are visits in trajectories"
    for reason, count in manifest.dropped.items():
        yield f"  {count:,} {reason}{explanations.get(reason, '')}"
    if "window_days" in manifest.source and manifest.dropped.get(ledger.WINDOW_TOO_SHORT, 0) > kept / 2:
        yield f"sparse visits: a longer window keeps more, as in --window-days {4 * manifest.source['window_days']}"


def _notes(manifest: Manifest) -> Iterator[str]:
    if pois := manifest.source.get("pois"):
        left_out = {**pois["dropped"], "near no location": pois["near_no_location"]}
        yield f"{pois['counted']:,} POIs" + "".join(f"; {n:,} {reason}" for reason, n in left_out.items() if n)
        if pois["unmapped"]:
            commonest = ", ".join(
                f"{label[:60]!r} ({n:,})" for label, n in list(pois["commonest_unmapped"].items())[:5]
            )
            yield f"{pois['unmapped']:,} unmapped POIs count as 'other': {commonest}. See --category-map"
    if manifest.source.get("projection") and manifest.source["rows"] and not manifest.source["timezone"]:
        yield "no --timezone was given, so times were taken as local. Check the daily rhythm with `inspect --plot`"
    if not manifest.splits["train"]:
        yield "no training trajectories: it can be evaluated and predicted (zero-shot), but not trained on"
    if manifest.approximate_distances:
        yield "distances are approximate, since its cells are not on an axis-aligned grid"
