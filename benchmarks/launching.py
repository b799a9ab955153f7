"""Running a script under the real launcher, and reading its time from the lines that it logs."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from unimove_dist.parallel.launch import deepspeed_command
from unimove_dist.training.metrics_file import read_metrics

ROOT = Path(__file__).parent.parent
TRAIN = ROOT / "launchers" / "train.py"
_TIMEOUT_SECONDS = 3600


def run(command: Sequence[object]) -> str:
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        timeout=_TIMEOUT_SECONDS,
        env=os.environ | {"PYTHONPATH": f"{ROOT}:{os.getenv('PYTHONPATH', '')}"},
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout}\n{done.stderr}")
    return done.stdout


def unimove(*arguments: object) -> str:
    return run([sys.executable, "-m", "unimove_dist", *arguments])


def launch(ranks: int, script: Path, *arguments: object) -> str:
    return run([*deepspeed_command(ranks), script, *arguments])


def seconds_after(folder: Path, warm_up: int) -> float:
    """By the wall clock, from the end of step `warm_up` to the end of the last."""
    times = {entry["step"]: entry["time"] for entry in read_metrics(folder)}
    return times[max(times)] - times[warm_up]
