"""Starting real processes, and reading what they leave."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from unimove_dist.parallel.launch import free_port
from unimove_dist.training.metrics_file import read_metrics as read_metrics

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
TIMEOUT = 300
# `unimove`, with a last path that differs by rank, as one on each node's own disk does.
LAST_ARGUMENT_BY_RANK = (
    "import os, sys; from unimove_dist.cli.main import main; sys.argv[-1] += os.getenv('RANK'); main()"
)
TINY = [
    "model.width=16",
    "model.heads=2",
    "model.location_width=8",
    "model.shortlist_width=16",
    "data.history=24",
    "train.batch_size=6",
    "train.validation_trajectories=6",
    "train.log_every=1",
]


@contextmanager
def started(*command, env=None, quiet=False):
    """A process in a session of its own, which ends with the block."""
    firsts = {"PATH": BIN, "PYTHONPATH": ROOT}
    env = os.environ | {name: f"{path}:{os.getenv(name, '')}" for name, path in firsts.items()} | (env or {})
    output = subprocess.DEVNULL if quiet else subprocess.PIPE
    pipes = {"stdout": output, "stderr": output, "text": True}
    with subprocess.Popen(list(map(str, command)), cwd=ROOT, env=env, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def finish(process, expect=0):
    """Wait for a process and check its exit code. Returns its output and its errors."""
    output, errors = process.communicate(timeout=TIMEOUT)
    assert process.returncode == expect, f"exit code {process.returncode}\n{output}\n{errors}"
    return output, errors


def run_program(*command, expect=0, env=None):
    with started(*command, env=env) as process:
        return finish(process, expect)


def run_command(*arguments, expect=0, env=None):
    return run_program(BIN / "unimove", *arguments, expect=expect, env=env)


def rank_environments(size):
    job = {"WORLD_SIZE": str(size), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    return [job | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(size)]


@contextmanager
def started_ranks(size, *arguments, env=None):
    """`python ARGUMENTS` on several ranks, without a launcher's start-up time."""
    with ExitStack() as stack:
        yield [
            stack.enter_context(started(sys.executable, *arguments, env=rank | (env or {})))
            for rank in rank_environments(size)
        ]


def run_ranks(size, *arguments, expect=0, env=None):
    with started_ranks(size, *arguments, env=env) as ranks:
        return [finish(rank, expect) for rank in ranks]


def wait_for(condition, *processes, pause=0.002):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        for process in processes:
            assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)


def saved_steps(run):
    return sorted(int(path.name.removeprefix("step-")) for path in run.glob("checkpoints/step-*"))


def read_state(run, step=None):
    """A checkpoint's whole tensors by kind and name, joined here from the files as docs/formats.md describes them."""
    pieces = {}
    for path in (run / "checkpoints" / f"step-{step or saved_steps(run)[-1]:09d}").glob("*.safetensors"):
        for key, values in load_file(path).items():
            name, offset = key.split("@")
            pieces.setdefault((path.name.split("-")[0], name), []).append((int(offset), values))
    assert pieces
    return {
        key: np.concatenate([values for _, values in sorted(parts, key=lambda p: p[0])])
        for key, parts in pieces.items()
    }


def assert_same_state(first, second):
    assert first.keys() == second.keys()
    assert [key for key in first if first[key].tobytes() != second[key].tobytes()] == []


def write_json(path, fields):
    path.write_text(json.dumps(fields))
    return path


def require(condition, reason):
    """Skip a test whose server cannot be had here, except in CI, where it must run."""
    if not condition:
        (pytest.fail if os.environ.get("UNIMOVE_TEST_EVERYTHING") else pytest.skip)(reason)
