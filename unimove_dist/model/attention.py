"""Causal attention within each trajectory of a packed batch."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
lazy from torch.nn.attention.varlen import varlen_attn

from unimove_dist.data.ragged import offsets_of, owners, ranges
from unimove_dist.model.kernels import has_fused_kernels
from unimove_dist.model.products import Linear
from unimove_dist.model.reorder import take_rows
from unimove_dist.model.transfer import to_device

_BUCKET_OVERHEAD = 96  # a further attention call costs about as much as this many padding tokens
_MAX_FUSED_HEAD = 256


class Packing:
    """Where each trajectory's tokens lie. With `only_next`, only each one's last token has a target."""

    def __init__(self, lengths: np.ndarray, device: torch.device, only_next: bool = False) -> None:
        self.lengths, self._device, self.only_next = lengths, device, only_next
        self.longest = int(lengths.max(initial=0))
        self.offsets = to_device(offsets_of(lengths), device, np.int32)

    def attend(self, qkv: Tensor, layer: nn.Module) -> Tensor:
        """[T, 3, heads, head width] to [T, heads, head width]."""
        if len(qkv) == 0:
            return qkv[:, 0]
        if has_fused_kernels(qkv) and qkv.shape[-1] <= _MAX_FUSED_HEAD:
            return _attend_fused(qkv, self)
        return _attend_in_buckets(qkv, self)

    def like_lengths(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Trajectories within a factor of two in length, their tokens [trajectories, longest], and the padding."""
        device, starts, octaves = self._device, offsets_of(self.lengths), np.log2(self.lengths).astype(np.int64)
        for rows in (np.flatnonzero(octaves == octave) for octave in np.unique(octaves)):
            position = np.arange(self.lengths[rows].max())
            is_padding = position >= self.lengths[rows, None]
            tokens = starts[rows, None] + position * ~is_padding
            yield to_device(rows, device), to_device(tokens, device), to_device(is_padding, device, np.bool_)

    @cached_property
    def buckets(self) -> tuple[list[tuple[int, int]], list[Tensor]]:
        """Trajectories of like length, padded: the shapes, each slot's token, each token's slot and the padding."""
        order = np.argsort(-self.lengths, kind="stable")
        lengths, shapes, start = self.lengths[order], [], 0
        while start < len(lengths):
            padding = np.cumsum(lengths[start] - lengths[start:])
            count = int(np.searchsorted(padding, _BUCKET_OVERHEAD, side="right"))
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

    def forward(self, hidden: Tensor, packing: Packing, wanted: Tensor | None = None) -> Tensor:
        """For all tokens, or for those `wanted`."""
        if wanted is not None and packing.only_next:
            return self.out(self._attend_from_last(hidden, packing, wanted))
        qkv = self.qkv(hidden).view(len(hidden), 3, self.heads, hidden.shape[1] // self.heads)
        mixed = packing.attend(qkv, self).flatten(1)
        return self.out(mixed if wanted is None else mixed[wanted])

    def _attend_from_last(self, hidden: Tensor, packing: Packing, last: Tensor) -> Tensor:
        """With one query a trajectory, the keys' and values' maps are applied to it and not to every token. The keys'
        bias moves all of a query's scores alike, so it drops out."""
        query_map, key_map, value_map = self.qkv.weight.view(3, self.heads, -1, hidden.shape[1])
        query_bias, _, value_bias = self.qkv.bias.chunk(3)
        query = F.linear(hidden[last], query_map.flatten(0, 1), query_bias).view(len(last), self.heads, -1)
        probe = torch.einsum("bhd,hdw->bhw", query * query.shape[-1] ** -0.5, key_map)
        means = torch.empty_like(probe)
        for rows, tokens, is_padding in packing.like_lengths():
            seen = F.embedding(tokens, hidden)
            means[rows] = (probe[rows] @ seen.mT).masked_fill_(is_padding[:, None], -torch.inf).softmax(2) @ seen
        return torch.einsum("bhw,hdw->bhd", means, value_map).flatten(1) + value_bias


def _attend_fused(qkv: Tensor, packing: Packing) -> Tensor:
    query, key, value = qkv.unbind(1)
    offsets, longest = packing.offsets, packing.longest
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):  # torch would prefer cuDNN's, which we have not checked
        return varlen_attn(query, key, value, offsets, offsets, longest, longest, window_size=(-1, 0))  # type: ignore[return-value]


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
