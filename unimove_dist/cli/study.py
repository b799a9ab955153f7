"""Run a study, such as a scaling curve or one of the paper's tables, and write its report."""

import argparse
import shlex
import sys
from pathlib import Path

from unimove_dist.cli import arguments, report
from unimove_dist.shipped import STUDIES
from unimove_dist.training.preemption import StopRequest
lazy from unimove_dist.cli.tables import print_table
lazy from unimove_dist.config import parse_settings
lazy from unimove_dist.errors import UserError
lazy from unimove_dist.studies.expansion import expand
lazy from unimove_dist.studies.local import run_here
lazy from unimove_dist.studies.plan import Plan, status_of
lazy from unimove_dist.studies.slurm import submit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = ", ".join(sorted(path.stem for path in STUDIES.glob("*.yaml")))
    parser.add_argument("study", metavar="NAME_OR_FILE", help=f"{names} or a file")
    parser.add_argument("--data", required=True, metavar="DATA", help="a folder or URL of prepared cities")
    parser.add_argument("--out", type=arguments.local_path, metavar="DIR", help="default: runs/NAME-DATA")
    parser.add_argument("--dry-run", action="store_true", help="list the runs and their cost, and write nothing")
    parser.add_argument("--jobs", type=arguments.positive_int, default=8, metavar="N", help="most runs at once here")
    parser.add_argument("--per-gpu", type=arguments.positive_int, default=1, metavar="N", help="runs to a GPU here")
    parser.add_argument("--slurm", action="store_true", help="submit the runs as SLURM arrays")
    parser.add_argument("--sbatch", default="", metavar="OPTIONS", help="as in --sbatch='--gpus-per-task=1 --time=60'")
    arguments.add_engine(parser)
    arguments.add_settings(parser)


def run(args: argparse.Namespace) -> None:
    if args.sbatch and not args.slurm:
        raise UserError("--sbatch needs --slurm.")
    out = args.out or arguments.default_out(args.study, args.data)
    plan = expand(args.study, args.data, out, parse_settings(args.settings), args.deepspeed_config)
    plan.check_folder(out)
    if args.dry_run:
        return _list_runs(plan, out)
    plan.write(out)
    tasks, stop = plan.unfinished(out), StopRequest()
    if args.slurm and tasks:
        jobs = submit(tasks, out, shlex.split(args.sbatch))
        return print(f"Submitted {len(tasks)} runs as jobs {', '.join(jobs)}. The last job writes the report in {out}.")
    stop.listen()
    # Runs that are timed go one at a time.
    run_here(tasks, 1 if plan.study.kind == "throughput" else args.jobs, args.per_gpu, stop)
    report.write_and_print(out)
    if stop.is_set:
        stop.exit_saved()
    if left := plan.unfinished(out):
        sys.exit(f"unimove: error: {len(left)} run(s) failed, as listed above. The same command tries them again.")


def _list_runs(plan: Plan, out: Path) -> None:
    points = {point.run: point for point in plan.points}
    rows = []
    for name, point in points.items():
        counts = (point.task.ranks, point.cost.steps, point.cost.parameters, point.cost.seen_targets)
        flops = "" if point.cost.flops is None else f"{point.cost.flops / 1e12:,.2f}"
        rows.append([name, status_of(out / "runs" / name), *(f"{count:,}" for count in counts), flops])
    print_table(["run", "status", "ranks", "steps", "parameters", "targets", "TFLOP"], rows, text_columns=2)
    left = [points[run.name].cost for run in plan.unfinished(out)]
    targets, flops_left = sum(cost.seen_targets for cost in left), sum(cost.flops or 0 for cost in left)
    print(f"Still to run: {len(left)} of {len(points)} runs, {targets:,} targets, {flops_left / 1e12:,.1f} TFLOP.")
