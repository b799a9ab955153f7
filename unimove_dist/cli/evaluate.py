"""Score a run on any prepared cities, beside a predictor that only counts."""

import argparse
import json
from pathlib import Path
from typing import Any

from unimove_dist.cli import arguments
lazy from unimove_dist.cli.tables import print_table
lazy from unimove_dist.config import parse_settings
lazy from unimove_dist.evaluation.runs import evaluate_run
lazy from unimove_dist.parallel.world import join_world
lazy from unimove_dist.runs.record import RunRecord

_FIGURES = ("acc@1", "acc@3", "acc@5", "acc@10", "mrr", "loss", "median_error_km")
_ROWS = {"returns": "  on returns", "new_places": "  on new places", "counting": "counting"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_folder", type=Path, metavar="RUN")
    parser.add_argument("--data", metavar="DATA", help="default: what the run trained on")
    parser.add_argument("--split", choices=["train", "val", "test"], default="test", help="default: test")
    parser.add_argument("--checkpoint", choices=["best", "latest"], default="best", help="default: best on validation")
    parser.add_argument(
        "--predictions", type=arguments.local_path, metavar="FILE", help="a .csv or .parquet with a row a target"
    )
    parser.add_argument("--top-k", type=arguments.positive_int, default=10, metavar="K", help="in FILE; default: 10")
    arguments.add_json(parser)
    arguments.add_settings(parser)


def run(args: argparse.Namespace) -> None:
    settings = parse_settings(args.settings)
    timeout = RunRecord.read(args.run_folder).config.updated(settings).parallel.timeout

    with join_world(timeout) as world:
        best = args.checkpoint == "best"
        report = evaluate_run(
            args.run_folder, world, settings, args.data, args.split, best, args.predictions, args.top_k
        )
    if world.is_main and args.json:
        print(json.dumps(report, indent=2))
    elif world.is_main:
        print_report(report)


def print_report(report: dict[str, Any]) -> None:
    def cells(metrics: dict[str, Any]) -> list[str]:
        figures = (metrics.get(name) for name in _FIGURES)
        return [f"{metrics['targets']:,}", *("" if figure is None else f"{figure:.3f}" for figure in figures)]

    rows = []
    for city, metrics in report["cities"].items():
        rows.append([city, "model", *cells(metrics)])
        rows += [["", label, *cells(metrics[subset])] for subset, label in _ROWS.items()]
    print_table(["city", "predictor", "targets", *_FIGURES[:-1], "median error, km"], rows, text_columns=2)
    print(
        f"Step {report['step']} on the {report['split']} split, with up to {report['history']} earlier visits. "
        "Each target is ranked against all of its city's locations."
    )
    for city, metrics in report["cities"].items():
        if outside := metrics["outside_candidates"]:
            print(f"{city}: {outside:,} targets lie outside its locations. They count as misses and have no loss.")
