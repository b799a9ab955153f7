"""The ranks of a job, and how they agree. One process is a world of one."""

import faulthandler
import json
import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from unimove_dist.allocator import keep_freed_memory
from unimove_dist.errors import UserError
from unimove_dist.parallel.deepspeed_file import Precision
from unimove_dist.parallel.launch import Placement, find_placement

_MIN_START_SECONDS = 120  # ranks on a cold file system can start far apart


class World:
    def __init__(self, placement: Placement, device: torch.device, timeout: float) -> None:
        self.rank, self.size, self.device, self.timeout = placement.rank, placement.size, device, timeout

    @classmethod
    def alone(cls, device: torch.device) -> World:
        """For library code: no process group, and no watchdog to end its caller's process."""
        return cls(Placement(), device, math.inf)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def say(self, message: str) -> None:
        if self.is_main:
            print(message, file=sys.stderr, flush=True)

    def beat(self, at_least: float = 0) -> None:
        """Report progress. A rank that reports none for `timeout` seconds prints where it is stuck, and exits."""
        if self.timeout < math.inf:
            faulthandler.dump_traceback_later(max(self.timeout, at_least), exit=True, file=sys.__stderr__ or 2)

    def sum(self, values: Any) -> np.ndarray:
        """Add an array, a tensor or a list of numbers over ranks, in float64."""
        tensor = torch.as_tensor(values, dtype=torch.float64)
        if self.size > 1:
            tensor = tensor.to(self.device, copy=True)
            dist.all_reduce(tensor)
        return tensor.cpu().numpy()

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, sent as JSON."""
        text = json.dumps(value).encode()
        if self.size == 1:
            return [json.loads(text)]
        longest = int(self.sum(len(text) * (np.arange(self.size) == self.rank)).max())
        mine = torch.frombuffer(bytearray(text.ljust(longest)), dtype=torch.uint8).to(self.device)
        everyone = [torch.empty_like(mine) for _ in range(self.size)]
        dist.all_gather(everyone, mine)
        return [json.loads(part.cpu().numpy().tobytes()) for part in everyone]

    @contextmanager
    def together(self) -> Iterator[None]:
        """Wait for all ranks at the end of a block without collectives. If it failed on any, it fails on all."""
        problem = None
        try:
            yield
        except (UserError, OSError) as error:
            problem = str(error)
        if self.sum(problem is not None):
            raise UserError(next(message for message in self.gather(problem) if message is not None))


@contextmanager
def join_world(timeout: float) -> Iterator[World]:
    placement = find_placement()
    device = _claim_device(placement)
    start_seconds = max(timeout, _MIN_START_SECONDS)
    patience = timedelta(seconds=start_seconds)
    store: dist.Store = dist.HashStore()
    if placement.size > 1:
        store, _, _ = next(dist.rendezvous("env://", placement.rank, placement.size, timeout=patience))
    if device.type == "cuda":
        reserve_gpu(store, str(torch.cuda.get_device_properties(device).uuid), placement.rank)
    dist.init_process_group(
        "nccl" if device.type == "cuda" else "gloo",
        store=dist.PrefixStore("unimove", store),
        rank=placement.rank,
        world_size=placement.size,
        timeout=patience,
        device_id=device if device.type == "cuda" else None,
    )
    world = World(placement, device, timeout)
    world.beat(start_seconds)
    try:
        yield world
    except UserError:
        _leave(world)
        raise
    else:  # after any other error a peer may be gone, and closing the group could hang
        _leave(world)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _leave(world: World) -> None:
    dist.destroy_process_group()
    if world.size > 1:
        # DeepSpeed keeps gloo's threads alive. One that frees its last tensor while Python exits aborts the process.
        time.sleep(0.2)


def reserve_gpu(store: dist.Store, gpu: str, rank: int) -> None:
    """NCCL would fail on a shared GPU too, but without saying why."""
    owner = int(store.compare_set(f"gpu/{gpu}", "", str(rank)))
    if owner != rank:
        raise UserError(
            f"Ranks {owner} and {rank} were both given GPU {gpu}. Start no more tasks a node than it has GPUs."
        )


def _claim_device(placement: Placement) -> torch.device:
    if "OMP_NUM_THREADS" not in os.environ:
        cores = len(os.sched_getaffinity(0))
        is_shared = cores == os.cpu_count() or "SLURM_STEP_ID" not in os.environ
        torch.set_num_threads(
            min(max(cores // placement.local_size if is_shared else cores, 1), torch.get_num_threads())
        )
        os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())  # or accelerate would choose again
    if torch.cuda.is_available() and os.environ.get("DS_ACCELERATOR") != "cpu":
        # A task that SLURM shows only its own GPU calls it 0.
        device = torch.device("cuda", placement.local_rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
        return device
    os.environ["DS_ACCELERATOR"] = "cpu"
    sys.modules.setdefault("triton", None)  # type: ignore[arg-type]  # as if absent: it only slows the start and exit
    keep_freed_memory()
    return torch.device("cpu")


def best_precision(world: World) -> Precision:
    if world.sum(has_bf16(world.device)) == world.size:
        return "bf16"
    return "fp16" if world.device.type == "cuda" else "fp32"


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 products run in hardware. Emulated, they are slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
