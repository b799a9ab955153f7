"""Dot products of each query with a few chosen keys. A CPU never holds all the chosen keys' copies."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from unimove_dist.model.kernels import chunk_rows, without_autocast

_GATHERED_ELEMENTS = 2**19


def chosen_products(queries: Tensor, keys: Tensor, chosen: Tensor) -> Tensor:
    """`(keys[chosen] * queries[:, None]).sum(2)`, for `chosen` [Q, S]."""
    with without_autocast(queries):
        keys = keys.to(queries.dtype)
        # A GPU would give each key one thread, and some keys are chosen by nearly every query.
        return (_ChosenProducts.apply if keys.is_cpu else _gathered_products)(queries, keys, chosen)


def _gathered_products(queries: Tensor, keys: Tensor, chosen: Tensor) -> Tensor:
    return F.embedding(chosen, keys).mul_(queries[:, None]).sum(2)


class _ChosenProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, chosen: Tensor) -> Tensor:
        ctx.save_for_backward(queries, keys, chosen)
        rows = chunk_rows(chosen.shape[1] * keys.shape[1], keys.device, _GATHERED_ELEMENTS)
        parts = zip(queries.split(rows), chosen.split(rows), strict=True)
        return torch.cat([_gathered_products(part, keys, index) for part, index in parts])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys, chosen = (tensor.detach() for tensor in ctx.saved_tensors)
        if len(queries) == 0:
            return torch.zeros_like(queries), torch.zeros_like(keys), None
        d_queries = F.embedding_bag(chosen, keys, per_sample_weights=gradient.contiguous(), mode="sum")
        by_key, order = chosen.flatten().sort(stable=True)
        starts = torch.searchsorted(by_key, torch.arange(len(keys), device=keys.device))
        weights = gradient.flatten()[order]
        d_keys = F.embedding_bag(order // chosen.shape[1], queries, starts, per_sample_weights=weights, mode="sum")
        return d_queries, d_keys, None
