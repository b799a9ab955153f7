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
        arriving = torch.empty_like(counts)
        dist.all_to_all_single(arriving, counts, group=self.group)
        sent, received = torch.stack([counts, arriving]).view(2, self.ep_size, -1).sum(2).tolist()
        rows = _AllToAll.apply(rows, sent, received, self.group)
        if self.num_local_experts == 1:
            results = experts(rows, arriving.sum(0, keepdim=True))
        else:
            # Rows arrive by sender, and the experts want them by expert.
            expert = torch.arange(self.num_experts, device=rows.device) % self.num_local_experts
            order = expert.repeat_interleave(arriving, output_size=len(rows)).argsort(stable=True)
            back = invert(order)
            results = experts(take_rows(rows, order, back), arriving.view(self.ep_size, -1).sum(0))
            results = take_rows(results, back, order)
        return _AllToAll.apply(results, received, sent, self.group)


class _AllToAll(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, sent: list[int], received: list[int], group: dist.ProcessGroup) -> Tensor:
        ctx.way_back = (received, sent, group)
        arrived = rows.new_empty(sum(received), rows.shape[1])
        dist.all_to_all_single(arrived, rows.contiguous(), received, sent, group=group)
        return arrived

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _AllToAll.apply(gradient, *ctx.way_back), None, None, None
