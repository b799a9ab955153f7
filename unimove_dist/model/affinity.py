"""Dot products of each query with a few chosen keys, without ever holding all the chosen keys' copies."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from unimove_dist.model.kernels import chunk_rows, without_autocast

_GATHERED_ELEMENTS = 2**19


def chosen_products(queries: Tensor, keys: Tensor, chosen: Tensor) -> Tensor:
    """`(keys[chosen] * queries[:, None]).sum(2)`, for `chosen` [Q, S]."""
    with without_autocast(queries):
        return _ChosenProducts.apply(queries, keys.to(queries.dtype), chosen)


class _ChosenProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, chosen: Tensor) -> Tensor:
        ctx.save_for_backward(queries, keys, chosen)
        parts = _in_chunks(keys, chosen, queries)
        return torch.cat([F.embedding(index, keys).mul_(part[:, None]).sum(2) for index, part in parts])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys, chosen = (tensor.detach() for tensor in ctx.saved_tensors)
        if len(queries) == 0:
            return torch.zeros_like(queries), torch.zeros_like(keys), None
        d_queries = F.embedding_bag(chosen, keys, per_sample_weights=gradient.contiguous(), mode="sum")
        if not keys.is_cpu:  # a GPU would give each bag one thread, and some keys are chosen by nearly every query
            d_keys = torch.zeros_like(keys)
            for index, part, slopes in _in_chunks(keys, chosen, queries, gradient):
                spread = slopes[..., None] * part[:, None]
                d_keys += torch.ops.aten.embedding_dense_backward(spread, index, len(keys), -1, False)
            return d_queries, d_keys, None
        by_key, order = chosen.flatten().sort(stable=True)
        starts = torch.searchsorted(by_key, torch.arange(len(keys), device=keys.device))
        weights = gradient.flatten()[order]
        d_keys = F.embedding_bag(order // chosen.shape[1], queries, starts, per_sample_weights=weights, mode="sum")
        return d_queries, d_keys, None


def _in_chunks(keys: Tensor, chosen: Tensor, *others: Tensor) -> Iterator[tuple[Tensor, ...]]:
    rows = chunk_rows(chosen.shape[1] * keys.shape[1], keys.device, _GATHERED_ELEMENTS)
    return zip(*(tensor.split(rows) for tensor in (chosen, *others)), strict=True)
