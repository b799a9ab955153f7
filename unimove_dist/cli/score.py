"""Write how surprising each visit is, for finding anomalies."""

import argparse

from unimove_dist.cli import answering
lazy from unimove_dist.inference.answers import surprises

add_arguments = answering.add_arguments


def run(args: argparse.Namespace) -> None:
    _, at = answering.open_model(args)
    feed = answering.open_visits(args, at, keep_far=True)
    answering.write(surprises(at, feed), args.out, feed)
