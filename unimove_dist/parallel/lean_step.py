"""ZeRO 1 and 2 with fewer passes over memory. This uses DeepSpeed's private names.

DeepSpeed still partitions the state, reduces the gradients and gathers the weights. Its own step reads or writes
each gradient about a dozen times, which at small batches or with many experts costs as much as the model does.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from deepspeed.runtime.utils import all_gather_dp_groups
from torch import Tensor

from unimove_dist.model.kernels import chunk_rows
from unimove_dist.parallel.fragments import MOMENTS

_CHUNK_ELEMENTS = 2**19


class LeanStep:
    """Takes the place of `zero.step`. It has no loss scaling, so fp16 keeps DeepSpeed's."""

    def __init__(self, zero: Any) -> None:
        self._zero, self._adam = zero, zero.optimizer
        masters = zero.single_partition_of_fp32_groups
        device = masters[0].device
        self._scratch = torch.empty(min(chunk_rows(1, device, _CHUNK_ELEMENTS), max(map(len, masters))), device=device)
        # Under stage 1, gradients that no other rank shares skip the reduction, and so its division by the ranks.
        is_alone = [
            not zero.partition_gradients and dist.get_world_size(group) == 1 for group in zero.real_dp_process_group
        ]
        self._divisors = [dist.get_world_size() if alone else 1 for alone in is_alone]
        reduce = zero.reduce_ready_partitions_and_remove_grads
        zero.reduce_ready_partitions_and_remove_grads = lambda value, group: is_alone[group] or reduce(value, group)

    @torch.no_grad()
    def __call__(self) -> None:
        zero = self._zero
        # Each element of each gradient belongs to exactly one rank, so one sum gives the norm.
        squares = [
            chunk.dot(chunk) / divisor**2
            for group, divisor in enumerate(self._divisors)
            for _, chunk in self._gradient_chunks(group)
        ]
        total = torch.stack(squares).sum()
        dist.all_reduce(total)
        zero._global_grad_norm = norm = total.sqrt()
        shrink, must_skip = ((norm + 1e-6) / zero.clip_grad).clamp(min=1), (~norm.isfinite()).float()
        for group, divisor in enumerate(self._divisors):
            self._update(group, shrink * divisor, must_skip)
            zero.averaged_gradients[group] = zero.all_grad_tensors[group] = None
        zero.micro_step_id = -1
        zero._release_preflattened_grad_buffers()
        all_gather_dp_groups(
            zero.bit16_groups_flat,
            zero.parallel_partitioned_bit16_groups,
            zero.real_dp_process_group,
            zero.nccl_start_alignment_factor,
            zero.allgather_bucket_size,
        )

    def _update(self, group: int, shrink: Tensor, must_skip: Tensor) -> None:
        """Widen, clip, Adam and narrow again, a chunk at a time while it is in the cache."""
        zero, options = self._zero, self._adam.param_groups[group]
        master = zero.single_partition_of_fp32_groups[group]
        weights = zero.parallel_partitioned_bit16_groups[group][dist.get_rank(zero.real_dp_process_group[group])]
        state = self._adam.state[master]
        state["step"] += 1 - must_skip
        for span, gradient in self._gradient_chunks(group):
            first, second = (state[moment][span] for moment in MOMENTS)
            torch._fused_adamw_(
                [master[span]],
                [gradient],
                [first],
                [second],
                [],
                [state["step"]],
                lr=options["lr"],
                beta1=options["betas"][0],
                beta2=options["betas"][1],
                weight_decay=options["weight_decay"],
                eps=options["eps"],
                amsgrad=False,
                maximize=False,
                grad_scale=shrink,
                found_inf=must_skip,
            )
            weights[span] = master[span]

    def _gradient_chunks(self, group: int) -> Iterator[tuple[slice, Tensor]]:
        """This rank's partition of a group's gradient, in fp32. Each chunk overwrites the last."""
        size, start = len(self._scratch), 0
        pieces = [part for whole in self._zero.averaged_gradients[group] for part in whole.reshape(-1).split(size)]
        while pieces:
            sizes = [len(pieces[0])]
            while len(sizes) < len(pieces) and sum(sizes) + len(pieces[len(sizes)]) <= size:
                sizes.append(len(pieces[len(sizes)]))
            chunk = self._scratch[: sum(sizes)]
            torch._foreach_copy_(chunk.split(sizes), pieces[: len(sizes)])
            yield slice(start, start + len(chunk)), chunk
            start, pieces = start + len(chunk), pieces[len(sizes) :]
