"""The model inside a DeepSpeed engine."""

import logging
import math
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer
from torch import Tensor, nn

from unimove_dist.baselines.choice import build_model
from unimove_dist.config import Config, TrainConfig
from unimove_dist.data.city import City
from unimove_dist.errors import UserError
from unimove_dist.model.heads import reads_habits
from unimove_dist.model.interface import Model
from unimove_dist.model.moe import LocalExchange, MakeExchange
from unimove_dist.parallel.deepspeed_file import EngineSetup
from unimove_dist.parallel.exchange import AllToAllExchange, expert_group_name
from unimove_dist.parallel.lean_step import LeanStep
from unimove_dist.parallel.zero_state import ZeroState


class Engine:
    """Needs the process group of `join_world`."""

    def __init__(self, config: Config, num_categories: int, setup: EngineSetup, cities: Sequence[City] = ()) -> None:
        if setup.precision == "fp16" and not deepspeed.get_accelerator().is_fp16_supported():
            raise UserError('This processor has no fp16. In the DeepSpeed file, use "bf16": {"enabled": "auto"}.')
        self.setup = setup
        make_exchange: MakeExchange = LocalExchange
        if setup.expert_ranks > 1:
            make_exchange = partial(AllToAllExchange, expert_ranks=setup.expert_ranks)
        self.model = build_model(config, num_categories, cities, make_exchange)
        self.model.initialise(config.train.seed)
        train = config.train
        groups = _parameter_groups(self.model, train, setup.expert_ranks)
        self._adam = torch.optim.AdamW(groups, train.learning_rate, train.betas, train.epsilon, fused=True)
        self._engine = start_deepspeed(_Caller(self.model), self._adam, setup.for_deepspeed())
        self.state = ZeroState(self._engine, self.model, setup.stage, setup.expert_ranks)
        if setup.stage == 0:
            self._adam.register_step_pre_hook(self._skip_if_not_finite)
        elif setup.precision == "fp16":
            self._engine.optimizer.loss_scaler.raise_error_at_min_scale = False  # the trainer counts skipped steps
        elif setup.stage < 3:
            self._engine.optimizer.step = LeanStep(self._engine.optimizer)

    def call[Result](self, function: Callable[[Model], Result]) -> Result:
        """Run `function` on the model, in the engine's precision."""
        return self._engine(function)

    def step(self, objectives: Iterable[Callable[[Model], Tensor]], learning_rate: float) -> float:
        """Descend the sum of all ranks' objectives, one a micro-batch.

        Returns the gradient's norm. If that is not finite, every rank has skipped the update.
        """
        for group in self._adam.param_groups:
            group["lr"] = learning_rate * group["rate"]
        for objective in objectives:
            # The engine averages over ranks and micro-batches.
            loss = self.call(objective) * (self.setup.ranks * self.setup.accumulation)
            self._engine.backward(loss * torch.where(loss.isfinite(), 1, math.nan))
            self._engine.step()
        return float(self._engine.get_global_grad_norm()) if self._engine.was_step_applied() else math.inf

    @property
    def can_lower_loss_scale(self) -> bool:
        """Whether a skipped step may only be fp16 searching for its scale."""
        return self.state.counters().get("cur_scale", 0) > self.setup.file.fp16.min_loss_scale

    def _skip_if_not_finite(self, adam: Any, *_: Any) -> None:
        # ZeRO skips such a step itself. Without it, fused Adam does when told, with no wait for the device.
        adam.found_inf = (~self._engine.get_global_grad_norm().isfinite()).float().reshape(())


def start_deepspeed(module: nn.Module, optimizer: torch.optim.Optimizer, config: dict[str, Any]) -> Any:
    deepspeed.logger.setLevel(logging.INFO if config.get("wall_clock_breakdown") else logging.ERROR)
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated")  # DeepSpeed's calls, not ours
    # DeepSpeed reads these, and takes LOCAL_RANK for the number of the device.
    on_gpu = deepspeed.get_accelerator().device_name() == "cuda"
    device = torch.cuda.current_device() if on_gpu else 0
    os.environ.update(RANK=str(dist.get_rank()), WORLD_SIZE=str(dist.get_world_size()), LOCAL_RANK=str(device))
    if not on_gpu:
        # ZeRO imports a compiled optimizer that we never use, and loading the compiler takes a second.
        os.environ.setdefault("TORCHDYNAMO_DISABLE", "1")
        # Only inference uses the one operator that is looked up here. It would take a compiler and a minute to build,
        # and reading the real table a second.
        deepspeed.ops.__compatible_ops__ = {}
    return deepspeed.initialize(model=module, optimizer=optimizer, config=config)[0]


class _Caller(nn.Module):
    """Makes the loss the output of the engine's own forward pass, which is where it attaches its hooks."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward[Result](self, function: Callable[[Model], Result]) -> Result:
        return function(self.model)


def _parameter_groups(model: Model, train: TrainConfig, expert_ranks: int) -> list[dict[str, Any]]:
    """A group's `rate` multiplies the schedule's."""
    kinds: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter, held in model.held_parameters():
        decay = 0.0 if name.endswith(("bias", "norm.weight")) else train.weight_decay
        kinds.setdefault((decay, train.scorer_rate if reads_habits(name) else 1), []).append(parameter)
        if held and expert_ranks > 1:
            vars(parameter).update(allreduce=False, group_name=expert_group_name(expert_ranks))
    groups = [
        {"name": f"group {number}", "params": parameters, "weight_decay": decay, "rate": rate}
        for number, ((decay, rate), parameters) in enumerate(kinds.items())
    ]
    return split_params_into_different_moe_groups_for_optimizer(groups) if expert_ranks > 1 else groups
