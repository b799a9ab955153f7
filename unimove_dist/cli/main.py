"""The `unimove` command."""

import argparse
import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence

lazy from unimove_dist.errors import UserError

COMMANDS = (
    "demo",
    "init",
    "simulate",
    "prepare",
    "inspect",
    "train",
    "evaluate",
    "export",
    "predict",
    "score",
    "generate",
    "study",
    "report",
    "doctor",
    "plan",
    "study-run",
)


def main(argv: Sequence[str] | None = None) -> None:
    # The deepspeed launcher puts --local_rank first. The environment says the same.
    arguments = [word for word in (sys.argv[1:] if argv is None else argv) if not word.startswith("--local_rank=")]
    parser = argparse.ArgumentParser(prog="unimove", description="Train one next-location model across many cities.")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    commands = {}
    for name in COMMANDS:
        module = importlib.import_module(f"unimove_dist.cli.{name.replace('-', '_')}")
        commands[name] = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(commands[name])
        commands[name].set_defaults(run=module.run)
    if arguments and arguments[0] in commands:
        # Intermixed, so that `key=value` settings may stand before, between and after options.
        args = commands[arguments[0]].parse_intermixed_args(arguments[1:])
    else:
        args = parser.parse_args(arguments)

    gc.set_threshold(2000, 10, 1000)  # full collections would add a fifth to the time of importing torch

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a city's name may not fit the terminal's encoding
    atexit.register(_skip_last_collection)
    try:
        args.run(args)
    except BrokenPipeError:  # as under `| head`
        os._exit(141)
    except (UserError, OSError) as error:
        sys.exit(f"unimove: error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _skip_last_collection() -> None:
    """It spends a second on torch's own objects. Triton, though, prints each of its own that is left as a leak."""
    if not sys.modules.get("triton"):
        gc.freeze()
