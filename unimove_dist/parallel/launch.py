"""Finding this process's place in a job, whichever launcher started it. Imports nothing slow."""

import os
import socket
import subprocess
import sys
from dataclasses import dataclass

from unimove_dist.errors import UserError


@dataclass(frozen=True)
class Placement:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1


def find_placement() -> Placement:
    """Also sets MASTER_ADDR and MASTER_PORT where the launcher has not."""
    env = os.environ
    if "RANK" in env and "WORLD_SIZE" in env:  # deepspeed, torchrun, accelerate
        local_size = int(env.get("LOCAL_WORLD_SIZE") or env.get("LOCAL_SIZE") or 1)
        return Placement(int(env["RANK"]), int(env["WORLD_SIZE"]), int(env.get("LOCAL_RANK", 0)), local_size)
    # Not SLURM_NTASKS: a batch script has that too, and may run plain `python`.
    size = int(env.get("SLURM_STEP_NUM_TASKS", 1))
    if size == 1 or "SLURM_PTY_PORT" in env:  # only one task of an interactive step has the shell
        return Placement()
    if "MASTER_ADDR" not in env:
        env["MASTER_ADDR"] = _first_node_address(env["SLURM_STEP_NODELIST"])
    # Jobs that share a node need different ports, below the range that the kernel hands out.
    env.setdefault("MASTER_PORT", str(20_000 + (int(env["SLURM_JOB_ID"]) * 8 + int(env["SLURM_STEP_ID"])) % 12_000))
    local_size = -(-size // int(env["SLURM_STEP_NUM_NODES"]))
    return Placement(int(env["SLURM_PROCID"]), size, int(env["SLURM_LOCALID"]), local_size)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def deepspeed_command(ranks: int) -> list[str]:
    """The launcher, for ranks on this machine alone. The script and its arguments follow."""
    options = ["--hostfile=", f"--num_accelerators={ranks}", f"--master_port={free_port()}", "--log_level=error"]
    return [sys.executable, "-m", "deepspeed.launcher.runner", *options]


def _first_node_address(nodes: str) -> str:
    def show(*words: str) -> list[str]:
        return subprocess.run(["scontrol", "show", *words], capture_output=True, text=True, check=True).stdout.split()

    try:
        fields = show("node", show("hostnames", nodes)[0])
    except (OSError, subprocess.CalledProcessError) as error:
        raise UserError(f"scontrol could not give the first node's address ({error}). Set MASTER_ADDR.") from None
    return next(field for field in fields if field.startswith("NodeAddr=")).removeprefix("NodeAddr=")
