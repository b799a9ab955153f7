"""Draw trajectories with their times: of new users, or following the users in VISITS."""

import argparse
import json
from datetime import date

from unimove_dist.cli import answering, arguments
lazy from unimove_dist.cli.tables import print_table
lazy from unimove_dist.data.city import open_cities
lazy from unimove_dist.errors import UserError
lazy from unimove_dist.inference import generation, realism
lazy from unimove_dist.inference.realism import Divergences


def add_arguments(parser: argparse.ArgumentParser) -> None:
    answering.add_arguments(parser, visits_needed=False)
    parser.add_argument("--days", type=arguments.positive_int, default=3, metavar="N", help="default: 3")
    parser.add_argument("--users", type=arguments.positive_int, metavar="N", help="without VISITS; default: 100")
    parser.add_argument("--start", type=date.fromisoformat, metavar="YYYY-MM-DD", help="without VISITS")
    parser.add_argument("--seed", type=arguments.seed, default=0, metavar="N", help="default: 0")
    parser.add_argument("--compare", action="store_true", help="measure the model against the city's test trajectories")
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> None:
    if not (args.out or args.compare):
        raise UserError("Give --out FILE, --compare, or both.")
    if args.visits and (args.users or args.start or not args.out):
        raise UserError(
            "With VISITS, their own users go on from their last visits. Give --out, and no --users or --start."
        )
    trained, at = answering.open_model(args)

    if args.compare and not trained.data:
        raise UserError("An export has no trajectories to compare with. Give the city's shards with --data.")
    if args.visits:
        feed = answering.open_visits(args, at)
        answering.write(generation.continuations(at, feed, args.days, args.seed), args.out, feed)
    elif args.out:
        answering.write(generation.new_users(at, args.users or 100, args.days, args.start, args.seed), args.out)
    if args.compare and trained.data:
        found = realism.compare_with_real(at, open_cities(trained.data, [at.city.name])[0], args.seed)
        print(json.dumps(found, indent=2)) if args.json else _print(found)


def _print(found: Divergences) -> None:
    rows = [
        [setting, name, *("" if value is None else f"{value:.4f}" for value in measures.values())]
        for setting, generators in found.items()
        for name, measures in generators.items()
    ]
    print_table(["setting", "generator", *found["continued"]["model"]], rows, text_columns=2)
    print("Jensen-Shannon divergence from the test trajectories, in bits: 0 is the same, and 1 is nothing in common.")
