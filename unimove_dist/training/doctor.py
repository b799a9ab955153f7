"""Checking a cluster with the parts that training uses."""

import math
import socket
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed as dist

from unimove_dist.config import Config
from unimove_dist.data.simulator import simulate
from unimove_dist.errors import UserError
from unimove_dist.model.inputs import Inputs
from unimove_dist.model.unimove import UniMove
from unimove_dist.parallel.deepspeed_file import DeepSpeedFile
from unimove_dist.parallel.scratch import shared_scratch
from unimove_dist.parallel.world import World, best_precision, has_bf16
from unimove_dist.training.job import plan_job
from unimove_dist.training.objective import Objective
from unimove_dist.training.trainer import Trainer

_EXCHANGED_NUMBERS = 2**22
_MAX_EXPERT_RANKS = 16
_TOLERANCES = {"fp32": 1e-4, "bf16": 0.2}


def examine(world: World, folder: Path) -> Iterator[str]:
    """Yields a line for each check that passes, and raises at the first that fails."""
    yield check_devices(world)
    yield check_all_to_all(world)
    with shared_scratch(world, folder) as scratch:
        yield f"file system: all ranks share {folder}"
        with world.together():
            if world.is_main:
                simulate(scratch / "data", cities=2, users=50, days=6)
        for precision in ("fp32", "bf16")[: 1 + (best_precision(world) == "bf16")]:
            yield check_gradients(world, scratch, precision)


def check_devices(world: World) -> str:
    """`join_world` has already refused two ranks on one GPU."""
    name = torch.cuda.get_device_name(world.device) if world.device.type == "cuda" else "CPU"
    kind = f"{name} {'with' if has_bf16(world.device) else 'without'} bf16, torch {torch.__version__}"
    hosts, kinds = zip(*world.gather([socket.gethostname(), kind]), strict=True)
    if len(set(kinds)) > 1:
        found = "; ".join(f"{hosts[kinds.index(kind)]} has {kind}" for kind in dict.fromkeys(kinds))
        raise UserError(f"The ranks differ: {found}. Ask for nodes of one kind, with one environment.")
    placed = ", ".join(f"{count} on {host}" for host, count in Counter(hosts).items())
    return f"devices: {world.size} rank(s), {placed}; {kind}"


def check_all_to_all(world: World) -> str:
    """Every pair of ranks exchanges a different amount, marked with both their numbers."""
    peers = torch.arange(world.size, device=world.device)
    sizes = _EXCHANGED_NUMBERS // world.size + peers + world.rank
    sent, expected = (marks.repeat_interleave(sizes) for marks in (world.rank << 20 | peers, peers << 20 | world.rank))
    received = torch.empty_like(sent)
    for _ in range(2):  # the first round also connects the ranks
        started = time.perf_counter()
        dist.all_to_all_single(received, sent, sizes.tolist(), sizes.tolist())
        is_right = torch.equal(received, expected)
    rate = min(world.gather(sent.nbytes / (time.perf_counter() - started)))
    with world.together():
        if not is_right:
            raise UserError(f"Rank {world.rank} received wrong data in an all-to-all. Check the network libraries.")
    return f"all-to-all: right, at {rate / 1e9:.2f} GB/s a rank"


def check_gradients(world: World, scratch: Path, precision: str) -> str:
    """Against one process in fp32. On a GPU, only bf16 uses the fused kernels."""
    expert_ranks = max(size for size in range(1, _MAX_EXPERT_RANKS + 1) if world.size % size == 0)
    settings = {
        "model.width": 32,
        "model.experts": 2 * expert_ranks,
        # In bf16 every expert is chosen, or rounding would change the routing.
        "model.top_k": 2 if precision == "fp32" else 2 * expert_ranks,
        "parallel.experts": expert_ranks,
        "train.batch_size": min(4 * world.size, 256),
        "train.betas": (0, 0.9),  # so that Adam's first moment is the gradient
    }
    file = DeepSpeedFile.model_validate(
        {"zero_optimization": {"stage": 2}, "gradient_clipping": 0, "bf16": {"enabled": precision == "bf16"}}
    )
    job = plan_job(scratch / "run", Config(), settings, file, world, str(scratch / "data"))
    trainer = Trainer(job, world)
    trainer.step(trainer.read(0), time.perf_counter())

    alone = UniMove(job.config.model, len(job.record.categories))
    alone.initialise(job.config.train.seed)
    inputs = Inputs(job.stream.read(0), trainer.atlas)
    objective = Objective(job.config, [inputs], None, World.alone(world.device))
    names, parameters = zip(*alone.to(world.device).named_parameters(), strict=True)
    expected = dict(zip(names, torch.autograd.grad(objective(inputs, alone), parameters), strict=True))
    worst = 0.0
    for fragment in trainer.engine.state.fragments():
        ours, whole = fragment.tensors["exp_avg"], expected[fragment.name].flatten()
        difference = (ours - whole[fragment.offset : fragment.offset + len(ours)]).abs().nan_to_num(math.inf).max()
        worst = max(worst, float(difference / (whole.abs().max() + 1e-3)))
    worst = max(world.gather(worst))
    if worst > _TOLERANCES[precision]:
        raise UserError(f"{precision} gradients differ from one process's by {worst:.1e}. Do not train here.")
    return f"{precision} gradients: within {worst:.1e} of one process; experts split {expert_ranks} way(s), ZeRO 2"
