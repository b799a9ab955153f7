"""Moving rows about. The way back is known, so gradients are gathered too; autograd would scatter them row by row."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def invert(permutation: Tensor) -> Tensor:
    return torch.empty_like(permutation).scatter_(
        0, permutation, torch.arange(len(permutation), device=permutation.device)
    )


def take_rows(values: Tensor, index: Tensor, back: Tensor, dropped: Tensor | None = None) -> Tensor:
    """`values[index]`. `back` has each row's place in the result, or its several places; `dropped` rows have none."""
    return _TakeRows.apply(values, index, back, dropped)


def mix_rows(rows: Tensor, weights: Tensor, places: Tensor, order: Tensor) -> Tensor:
    """`(rows[places] * weights[..., None]).sum(1)`, where `order` inverts `places.flatten()`."""
    return _MixRows.apply(rows, weights.to(rows.dtype), places, order)


class _TakeRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, index: Tensor, back: Tensor, dropped: Tensor | None) -> Tensor:
        ctx.back, ctx.dropped = back, dropped
        return values.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.back.dim() == 2:
            return F.embedding_bag(ctx.back, gradient, mode="sum"), None, None, None
        gathered = gradient.index_select(0, ctx.back)
        return gathered if ctx.dropped is None else gathered.index_fill_(0, ctx.dropped, 0), None, None, None


class _MixRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weights: Tensor, places: Tensor, order: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weights, places, order)
        return F.embedding_bag(places, rows.detach(), per_sample_weights=weights.detach(), mode="sum")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weights, places, order = ctx.saved_tensors
        spread = gradient.index_select(0, order // places.shape[1])
        d_weights = torch.linalg.vecdot(spread, rows)[places]
        return spread.mul_(weights.flatten()[order, None]), d_weights, None, None
