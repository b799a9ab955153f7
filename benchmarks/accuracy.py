"""The tables of docs/accuracy.md. Finished runs and scores in --out are reused, so it can be stopped and repeated.

They are known by their arguments alone: after a change to the code, give a new --out.
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import get_args

import numpy as np
import polars as pl

from benchmarks.launching import unimove
from unimove_dist.cli.tables import print_table
from unimove_dist.config import Config, FeatureGroup
from unimove_dist.data.city import open_cities
from unimove_dist.studies.differences import resampled_means

SEEDS = (0, 1, 2)
HISTORIES = (0, Config().data.history)
SHORT = "train.steps=200"
ABLATIONS = [
    "train.seed=0",
    "train.seed=1",
    *(f"model.{part}=false" for part in ("shortlist", "routines", "motion", "time_head", "moe", "cross")),
    *(f"model.without={group}" for group in get_args(FeatureGroup)),
    "model.shortlist_activation=relu",
    "train.scorer_rate=1 train.learning_rate=3e-3",
    "data.history_dropout=0",
    "train.feature_dropout=0",
    "model.coordinates=true model.popularity_bin=true",
]
PAPER = "--config paper model.layers=2 model.width=128 train.epochs=12"
CATCH_ALL = 0  # the row of the published Foursquare split's id 1


class Runs:
    def __init__(self, data: str, out: Path, jobs: int) -> None:
        self.data, self.out, self.pool = data, out, ThreadPoolExecutor(jobs)

    def score(self, words: str, split: str = "test", histories: tuple[int, ...] = HISTORIES) -> list[pl.DataFrame]:
        """Train with these arguments, and return the predictions with each amount of history."""
        run = self.out / words.replace(" ", "_").lstrip("-")
        files = [run / f"{split}-{history}.parquet" for history in histories]
        if not all(file.exists() for file in files):
            unimove("train", "--data", self.data, "--out", run, *words.split())
        for history, file in zip(histories, files, strict=True):
            if not file.exists():
                unimove("evaluate", run, "--split", split, "--predictions", file, f"data.history={history}")
        return [pl.read_parquet(file) for file in files]


def hits(cutoff: int, column: str = "rank") -> pl.Expr:
    return (pl.col(column) <= cutoff).fill_null(False)


def by_city(table: pl.DataFrame, value: pl.Expr) -> np.ndarray:
    return table.group_by("city").agg(value.mean().alias("mean")).sort("city")["mean"].to_numpy()


def interval(table: pl.DataFrame, value: pl.Expr) -> str:
    """95%, of the mean over cities, drawing each city's users with replacement."""
    users = table.group_by("city", "user").agg(total=value.sum(), count=pl.len()).sort("city", "user")
    return "{:.3f} to {:.3f}".format(*np.quantile(resampled_means(users, "total", "count", 5000), [0.025, 0.975]))


def summarise(name: str, tables: list[pl.DataFrame], column: str = "rank") -> list[str]:
    """Over seeds."""
    table = pl.concat(tables)
    first, fifth = by_city(table, hits(1, column)), by_city(table, hits(5, column))
    cities = "  ".join(f"{one:.3f}/{five:.3f}" for one, five in zip(first, fifth, strict=True))
    seeds = " ".join(f"{by_city(seed, hits(1, column)).mean():.4f}" for seed in tables)
    means = [f"{by_city(table, hits(cutoff, column)).mean():.4f}" for cutoff in (1, 5, 10)]
    return [name, cities, *means, interval(table, hits(1, column)), seeds]


SUMMARY = ["", "Acc@1/5 by city", "Acc@1", "Acc@5", "Acc@10", "95% of Acc@1", "Acc@1 by seed"]


def headline(runs: Runs) -> None:
    results = list(runs.pool.map(runs.score, (f"train.seed={seed}" for seed in SEEDS)))
    rows = []
    for history, tables in zip(HISTORIES, map(list, zip(*results, strict=True)), strict=True):
        rows += [summarise(f"model, history {history}", tables), summarise("counting", tables[:1], "counting_rank")]
        gain = hits(1).cast(int) - hits(1, "counting_rank").cast(int)
        print(f"history {history}: the model's gain in Acc@1 over counting is {interval(pl.concat(tables), gain)}")
    print_table(SUMMARY, rows)


def transfer(runs: Runs) -> None:
    names = [city.name for city in open_cities(runs.data)]
    # Two cities of three, for two thirds of the steps: the same number of passes.
    steps = f"train.steps={(Config().train.steps or 0) * (len(names) - 1) // len(names)}"
    others = [f"data.cities={','.join(other for other in names if other != name)} {steps}" for name in names]
    trained_on, *left_out = runs.pool.map(runs.score, ["train.seed=0", *others])
    rows = []
    for index, name in enumerate(names):
        for history, *tables in zip(HISTORIES, trained_on, left_out[index], strict=True):
            seen, unseen = (by_city(table, hits(1))[index] for table in tables)
            rows.append([name, str(history), f"{seen:.4f}", f"{unseen:.4f}", f"{unseen / seen:.1%}"])
    print_table(["city", "history", "Acc@1, trained on", "left out", "share"], rows)


def ablation(runs: Runs) -> None:
    results = runs.pool.map(
        lambda words: runs.score(f"{words} {SHORT} train.validation_trajectories=0", "val"), ABLATIONS
    )
    rows = [
        [words, *(f"{by_city(table, value).mean():.4f}" for table in tables for value in (hits(1), pl.col("loss")))]
        for words, tables in zip(ABLATIONS, results, strict=True)
    ]
    print_table(["", *(f"{name}, history {history}" for history in HISTORIES for name in ("Acc@1", "loss"))], rows)


def paper(runs: Runs) -> None:
    tables = runs.score(PAPER, histories=(0,))
    print_table(SUMMARY, [summarise("the paper's architecture", tables)])
    print("loss by city:", by_city(tables[0], pl.col("loss")).round(2))


def foursquare(runs: Runs) -> None:
    seeds = (f"train.seed={seed} train.steps=300" for seed in SEEDS)
    tables = [scored[0] for scored in runs.pool.map(lambda words: runs.score(words, histories=HISTORIES[1:]), seeds)]
    strict = [table.with_columns(pl.when(pl.col("target") != CATCH_ALL).then("rank").alias("rank")) for table in tables]
    rows = [summarise("as published", tables), summarise("the catch-all venue is a miss", strict)]
    print_table(SUMMARY, [*rows, summarise("counting, as published", tables[:1], "counting_rank")])
    print(f"{len(tables[0]):,} targets")


def main() -> None:
    tables = {table.__name__: table for table in (headline, transfer, ablation, paper, foursquare)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--data", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=2, help="runs at once, with one thread each")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    for name in args.tables:
        tables[name](Runs(args.data, args.out, args.jobs))


if __name__ == "__main__":
    main()
