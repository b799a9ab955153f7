"""Experts split across ranks, reached by an uneven all-to-all."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from deepspeed.moe.layer import MoE
from deepspeed.utils import groups
from torch import Tensor, nn

from unimove_dist.model.moe import LocalExchange
from unimove_dist.model.reorder import invert, take_rows


def expert_group_name(expert_ranks: int) -> str:
    return f"ep_size_{expert_ranks}"


class AllToAllExchange(LocalExchange, MoE):
    """Derives from DeepSpeed's layer only because the engine finds expert parallelism by `isinstance`."""

    def __init__(self, num_experts: int, expert_ranks: int) -> None:
        nn.Module.__init__(self)
        self.num_experts, self.ep_size, self.num_local_experts = num_experts, expert_ranks, num_experts // expert_ranks
        self.expert_group_name = expert_group_name(expert_ranks)
        first = dist.get_rank() % expert_ranks * self.num_local_experts
        self.held = range(first, first + self.num_local_experts)

    def set_deepspeed_parallelism(self, _use_data_before_experts: bool = False) -> None:
        if self.expert_group_name not in groups._get_expert_parallel_group_dict():
            groups._create_expert_and_data_parallel(self.ep_size)
        self.group = groups._get_expert_parallel_group(self.expert_group_name)

    def forward(self, rows: Tensor, counts: Tensor, experts: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Each expert's rows are cut into waves, so that one wave travels while the experts work on another."""
        waves = count_waves(rows.device)
        number = torch.arange(waves + 1, device=rows.device)[:, None]
        leaving = (counts * number // waves).diff(dim=0).view(waves, self.ep_size, -1).transpose(0, 1).contiguous()
        arriving = torch.empty_like(leaving)  # [ranks, waves, local experts]
        dist.all_to_all_single(arriving, leaving, group=self.group)
        sent, received = torch.stack([leaving, arriving]).sum(3).transpose(1, 2).tolist()
        rows, restore = _regroup(rows, leaving.transpose(1, 2).flatten(0, 1))
        parts = rows.split([sum(wave) for wave in sent]) if waves > 1 else [rows]
        outward = [_Journey(part, sent[wave], received[wave], self.group) for wave, part in enumerate(parts)]
        homeward = []
        for wave, journey in enumerate(outward):
            by_expert, by_sender = _regroup(journey.wait(), arriving[:, wave])
            results = by_sender(experts(by_expert, arriving[:, wave].sum(0)))
            homeward.append(_Journey(results, received[wave], sent[wave], self.group))
        returned = [journey.wait() for journey in homeward]
        return restore(torch.cat(returned) if waves > 1 else returned[0])


def count_waves(device: torch.device) -> int:
    """A CPU's cores do the sending too, so they have nothing to gain."""
    return 2 if device.type == "cuda" else 1


def _regroup(rows: Tensor, counts: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Rows in runs of `counts` [A, B], sorted by B instead; and the way back."""
    if counts.shape[1] == 1:
        return rows, lambda results: results
    column = torch.arange(counts.numel(), device=rows.device) % counts.shape[1]
    order = column.repeat_interleave(counts.flatten(), output_size=len(rows)).argsort(stable=True)
    back = invert(order)
    return take_rows(rows, order, back), lambda results: take_rows(results, back, order)


class _Journey:
    """An all-to-all under way. In the backward pass the gradient leaves at `wait`, and is awaited where this began."""

    def __init__(self, rows: Tensor, sent: list[int], received: list[int], group: dist.ProcessGroup) -> None:
        self.route = _Route(sent, received, group)
        self._arriving = _Depart.apply(rows, self.route)

    def wait(self) -> Tensor:
        return _Arrive.apply(self._arriving, self.route)


class _Route:
    def __init__(self, sent: list[int], received: list[int], group: dist.ProcessGroup) -> None:
        self._sent, self._received, self._group = sent, received, group
        self._pending: list[tuple[Any, Tensor]] = []

    def send(self, rows: Tensor, backwards: bool = False) -> Tensor:
        """The result is not filled until `wait`."""
        sent, received = (self._received, self._sent) if backwards else (self._sent, self._received)
        arriving = rows.new_empty(sum(received), rows.shape[1])
        work = dist.all_to_all_single(arriving, rows.contiguous(), received, sent, group=self._group, async_op=True)
        self._pending.append((work, arriving))
        return arriving.detach()

    def wait(self) -> Tensor:
        work, arrived = self._pending.pop()
        work.wait()
        return arrived


class _Depart(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, route: _Route) -> Tensor:
        ctx.route = route
        return route.send(rows)

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None]:
        return ctx.route.wait(), None


class _Arrive(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, _: Tensor, route: _Route) -> Tensor:
        ctx.route = route
        return route.wait()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        ctx.route.send(gradient, backwards=True)
        return gradient, None  # of the right shape, and ignored
