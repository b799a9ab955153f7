"""What a config will take on a layout, worked out without running it. docs/speed.md compares it with real runs."""

from dataclasses import dataclass, replace

import torch

from unimove_dist.config import Config
from unimove_dist.errors import UserError
from unimove_dist.model.cost import Workload, training_flops
from unimove_dist.model.shortlist import NUM_SLOTS, count_pair_features
from unimove_dist.model.unimove import UniMove
from unimove_dist.parallel.deepspeed_file import EngineSetup

_MATRIX_EFFICIENCY = 0.85  # the model's products against the best large one
_ACTIVATION_PASSES = 8  # times that each saved activation is written or read in a step
_OPTIMIZER_BYTES = 64  # moved for each parameter that a rank updates: ZeRO's copies and checks, then Adam
_LOGIT_ROWS = 512
_RUNTIME_BYTES = 4e8  # torch and DeepSpeed themselves, as measured on a CPU


@dataclass(frozen=True)
class Hardware:
    """For one rank, a second."""

    flops: float
    memory_bytes: float
    network_bytes: float


def plan(config: Config, setup: EngineSetup, work: Workload, hardware: Hardware) -> dict[str, dict[str, float]]:
    """`work` is the global batch. Memory and traffic are in bytes, for one rank; traffic is what it sends in a step."""
    model, ranks, stage, expert_ranks = config.model, setup.ranks, setup.stage, setup.expert_ranks
    if model.baseline:
        raise UserError("`plan` knows UniMove's costs, and not a baseline's. Drop model.baseline.")
    with torch.device("meta"):
        counts = UniMove(model, work.categories).count_parameters()
    experts, dense = counts["experts"], counts["total"] - counts["experts"]
    held = dense + experts / expert_ranks
    updated = (dense + experts) / ranks if stage else held
    activation_size = 4 if setup.precision == "fp32" else 2
    weight_size = 2 if setup.for_deepspeed().keys() & {"bf16", "fp16"} else 4

    parts = ranks * setup.accumulation
    micro = replace(work, trajectories=work.trajectories / parts, cities=max(work.cities / parts, 1))
    top_k, recompute = model.top_k if model.moe else 1, config.train.activation_checkpointing
    block = micro.targets * model.width * (activation_size * (7 + 10 * top_k) + 4)
    blocks = block + model.layers * micro.targets * model.width * activation_size if recompute else model.layers * block
    heads = micro.cities * work.locations * activation_size * 14 * (model.location_width or model.width)
    heads += work.locations * min(micro.targets, _LOGIT_ROWS) * 10
    heads += (
        model.shortlist
        * micro.targets
        * NUM_SLOTS
        * activation_size
        * (count_pair_features(model) + 4 * model.shortlist_width)
    )
    memory = {
        "weights": weight_size * (updated + held / model.layers if stage == 3 else held),
        "gradients": weight_size * (updated if stage >= 2 else held),
        "optimizer": updated * (12 if stage else 8),
        # ZeRO flattens the gradients and widens them to fp32 once the activations are gone.
        "activations": max(blocks + heads, updated * (2 + weight_size) * bool(stage)),
        # Without ZeRO, gradients are copied whole to be reduced, and autocast copies the weights and their gradients.
        "copies": held * (4 * (ranks > 1) + 4 * (weight_size > activation_size)) * (stage == 0),
        "runtime": _RUNTIME_BYTES,
    }

    # A ring sends all but a rank's own share: twice to reduce, and once more to gather what ZeRO updated.
    ring = dense * (1 - 1 / ranks) + experts / expert_ranks * (1 - expert_ranks / ranks)
    rounds = (2, 3, 2 * setup.accumulation + 1, 4 * setup.accumulation)[stage]
    routed = work.targets / ranks * top_k * model.width * activation_size * (1 - 1 / expert_ranks)
    traffic = {
        "all_to_all": routed * model.layers * (6 if recompute else 4),
        "gradients_and_weights": ring * weight_size * rounds,
    }

    flops = training_flops(model, micro) * setup.accumulation * (4 / 3 if recompute else 1)
    moved = (model.layers * block + heads) * setup.accumulation * _ACTIVATION_PASSES + updated * _OPTIMIZER_BYTES
    seconds = {
        "products": flops / (hardware.flops * _MATRIX_EFFICIENCY),
        "memory": moved / hardware.memory_bytes,
        "network": sum(traffic.values()) / hardware.network_bytes,
    }
    report = {"memory": memory, "traffic": traffic, "seconds": seconds}
    totalled = {name: values | {"total": sum(values.values())} for name, values in report.items()}
    return {"parameters": {"total": dense + experts, "active": counts["active"], "held": held}, **totalled}
