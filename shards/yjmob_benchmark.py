"""The accuracy benchmark's protocol, from the public YJMob files (Yabe et al., Scientific Data 2024).

Unlike in `unimove prepare`, a city's cells are those that any user visited, held-out users included.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from recipe import run_recipe
from yjmob import POI_COLUMNS, read_numbers, read_pings

from unimove_dist.data.city import City, open_cities
from unimove_dist.data.locations import POPULARITY_EDGES, standardise
from unimove_dist.data.manifest import SPLITS
from unimove_dist.data.release import prepare_release
from unimove_dist.data.staging import check_city_name

DAYS = 60
WINDOW_DAYS = 3
MIN_VISITS = 5
# City A's 13 commonest, which keep a column each in every city. The rest share one.
CATEGORIES = (59, 81, 48, 69, 79, 60, 76, 74, 62, 4, 63, 66, 51)


def write_release(root: Path, city: str, pings: pl.DataFrame, pois: pl.DataFrame) -> None:
    """One city in the UniMove release format."""
    cells = pings.select("x", "y").unique().sort("x", "y").with_row_index("cell")
    visits = pings.join(cells, on=["x", "y"]).sort("uid", "d", "t")
    visits = visits.filter(pl.col("cell").ne_missing(pl.col("cell").shift()).over("uid"))
    users = np.random.default_rng(0).permutation(np.unique(pings["uid"]))
    parts = np.split(users, [int(0.6 * len(users)), int(0.8 * len(users))])
    by_split = {
        split: visits.filter(pl.col("uid").is_in(part.tolist())) for split, part in zip(SPLITS, parts, strict=True)
    }
    for split, rows in by_split.items():
        windows = rows.group_by("uid", pl.col("d") // WINDOW_DAYS, maintain_order=True).agg(
            pl.len(), text=pl.format("{},{},{};", "cell", pl.col("d") % 7, "t").str.join()
        )
        lines = windows.filter(pl.col("len") >= MIN_VISITS).select(pl.format("{} {}\n", "uid", "text").str.join())
        (root / split).mkdir(exist_ok=True)
        (root / split / f"{city}_{split}.txt").write_text(lines.item(), encoding="utf-8")
    np.save(root / f"vocab_{city}.npy", location_table(cells, by_split["train"], pois))


def location_table(cells: pl.DataFrame, training: pl.DataFrame, pois: pl.DataFrame) -> np.ndarray:
    pois = pois.join(cells, on=["x", "y"])
    column = pois["category"].replace_strict(CATEGORIES, range(len(CATEGORIES)), default=len(CATEGORIES))
    counts = np.zeros((len(cells), len(CATEGORIES) + 1))
    np.add.at(counts, (pois["cell"].to_numpy(), column.to_numpy()), pois["count"].to_numpy())
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    # Cells with equal counts take the lowest rank among them, where `popularity_bins` gives them the highest.
    visits = np.bincount(training["cell"], minlength=len(cells))
    bins = np.searchsorted(POPULARITY_EDGES, 1 - np.searchsorted(np.sort(visits), visits) / len(cells)) + 1
    coordinates = standardise(cells.select("x", "y").to_numpy().astype(float), len(cells))
    return np.column_stack([counts, shares, coordinates, bins])


def build(args: argparse.Namespace) -> list[City]:
    with tempfile.TemporaryDirectory() as root:
        for city, pings, pois in args.city:
            check_city_name(city)
            write_release(Path(root), city, read_pings(Path(pings), DAYS), read_numbers(Path(pois), POI_COLUMNS))
        return open_cities(str(args.out), prepare_release(Path(root), args.out, overwrite=args.overwrite))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--city", nargs=3, action="append", required=True, metavar=("NAME", "PINGS", "POIS"))
    run_recipe(parser, build)
