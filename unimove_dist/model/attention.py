"""Causal attention within each trajectory of a packed batch."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from unimove_dist.data.ragged import offsets_of, owners, ranges
from unimove_dist.model.kernels import MAX_FUSED_HEAD, has_fused_kernels, has_triton
from unimove_dist.model.products import Linear
from unimove_dist.model.reorder import take_rows
from unimove_dist.model.transfer import to_device

# A further bucket costs about as much as this many padding tokens.
_CPU_BUCKET_OVERHEAD, _GPU_BUCKET_OVERHEAD = 96, 16384


class Packing:
    """Where each trajectory's tokens lie."""

    def __init__(self, lengths: np.ndarray, device: torch.device) -> None:
        self.lengths, self._device = lengths, device
        self.longest = int(lengths.max(initial=0))
        self._ends = None  # of each token's trajectory
        if has_triton(device):
            starts = np.repeat(offsets_of(lengths)[:-1], lengths)
            self._ends = [
                to_device(end, device, np.int32) for end in (starts, starts + np.repeat(lengths, lengths) - 1)
            ]

    def attend(self, qkv: Tensor, layer: nn.Module) -> Tensor:
        """[T, 3, heads, head width] to [T, heads, head width]."""
        if qkv.shape[0] == 0:
            return qkv[:, 0]
        if self._ends and has_fused_kernels(qkv) and qkv.shape[-1] <= MAX_FUSED_HEAD:
            from unimove_dist.model.attention_kernel import attend

            return attend(qkv, *self._ends)[0]
        return _attend_in_buckets(qkv, self)

    @cached_property
    def buckets(self) -> tuple[list[tuple[int, int]], list[Tensor]]:
        """Trajectories of like length, padded: the shapes, each slot's token, each token's slot and the padding."""
        order = np.argsort(-self.lengths, kind="stable")
        lengths, shapes, start = self.lengths[order], [], 0
        overhead = _CPU_BUCKET_OVERHEAD if self._device.type == "cpu" else _GPU_BUCKET_OVERHEAD
        while start < len(lengths):
            padding = np.cumsum(lengths[start] - lengths[start:])
            count = int(np.searchsorted(padding, overhead, side="right"))
            shapes.append((count, int(lengths[start])))
            start += count
        padded = np.concatenate([np.full(count, length) for count, length in shapes])
        owner = owners(padded)
        # Padding repeats the last token. It comes after the real ones, so causality hides it.
        position = ranges(np.zeros_like(padded), padded)
        slot_token = offsets_of(self.lengths)[order][owner] + np.minimum(position, lengths[owner] - 1)
        token_slot = ranges(offsets_of(padded)[np.argsort(order)], self.lengths)
        indexes = (slot_token, token_slot, np.flatnonzero(position >= lengths[owner]))
        return shapes, [to_device(index, self._device) for index in indexes]


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = Linear(width, 3 * width)
        self.out = Linear(width, width)

    def forward(self, hidden: Tensor, packing: Packing) -> Tensor:
        qkv = self.qkv(hidden).unflatten(1, (3, self.heads, -1))
        return self.out(packing.attend(qkv, self).flatten(1))


def _attend_in_buckets(qkv: Tensor, packing: Packing) -> Tensor:
    """Plain products: at these lengths they are several times faster than the CPU's flash kernel in bf16."""
    shapes, (slot_token, token_slot, padding) = packing.buckets
    # As flat rows, which a CPU gathers seven times faster in fp32.
    padded = take_rows(qkv.flatten(1), slot_token, token_slot).split([count * length for count, length in shapes])
    future = qkv.new_full((packing.longest, packing.longest), -torch.inf).triu_(1)
    mixed = []
    for bucket, (count, length) in zip(padded, shapes, strict=True):
        query, key, value = bucket.view(count, length, *qkv.shape[1:]).permute(2, 0, 3, 1, 4).flatten(1, 2)
        scores = torch.baddbmm(future[:length, :length], query, key.mT, alpha=query.shape[-1] ** -0.5)
        heads = torch.bmm(scores.softmax(2), value)
        mixed.append(heads.unflatten(0, (count, -1)).transpose(1, 2).reshape(count * length, -1))
    return take_rows(torch.cat(mixed), token_slot, slot_token, padding).view_as(qkv[:, 0])
