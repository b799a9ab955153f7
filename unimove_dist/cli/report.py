"""Write report.html: for a run, its location embeddings and experts; for a study, its results so far."""

import argparse
from pathlib import Path

from unimove_dist.cli import arguments
lazy from unimove_dist.cli.tables import print_table
lazy from unimove_dist.parallel.world import join_world
lazy from unimove_dist.runs.record import RunRecord
lazy from unimove_dist.studies.page import REPORT_FILE
lazy from unimove_dist.studies.plan import PLAN_FILE
lazy from unimove_dist.studies.report import RESULTS_FILE, report_run, report_study
lazy from unimove_dist.studies.results import Results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=arguments.local_path, metavar="RUN_OR_STUDY")
    parser.add_argument("--data", metavar="DATA", help="for a run; default: the cities that it trained on")


def run(args: argparse.Namespace) -> None:
    if (args.folder / PLAN_FILE).exists():
        return write_and_print(args.folder)

    with join_world(RunRecord.read(args.folder).config.parallel.timeout) as world:
        print(f"Wrote {report_run(args.folder, world, args.data)}.")


def write_and_print(study: Path) -> None:
    for part in report_study(Results(study)):
        if part.table or part.notes:
            print(part.title, *part.notes, sep="\n")
        if part.table:
            print_table(part.table[0], part.table[1:], text_columns=len(part.table[0]))
    print(f"Wrote {study / REPORT_FILE} and {RESULTS_FILE}. See the curves with `tensorboard --logdir {study}`.")
