"""Moving rows about. The way back is known, so gradients are gathered too; autograd would scatter them row by row."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def invert(permutation: Tensor) -> Tensor:
    return torch.empty_like(permutation).scatter_(
        0, permutation, torch.arange(permutation.shape[0], device=permutation.device)
    )


def take_rows(values: Tensor, index: Tensor, back: Tensor, dropped: Tensor | None = None) -> Tensor:
    """`values[index]`. `back` has each row's place in the result, or its several places; `dropped` rows have none."""
    return _TakeRows.apply(values, index, back, dropped)


def mix_rows(rows: Tensor, weights: Tensor, places: Tensor, order: Tensor) -> Tensor:
    """`(rows[places] * weights[..., None]).sum(1)`, where `order` inverts `places.flatten()`."""
    return _MixRows.apply(rows, weights.to(rows.dtype), places, order)


def _sum_rows(rows: Tensor, places: Tensor, weights: Tensor | None = None) -> Tensor:
    if rows.is_cpu:  # its GPU kernel takes seven times as long as the memory needs
        return F.embedding_bag(places, rows, per_sample_weights=weights, mode="sum")
    picked = F.embedding(places, rows)
    return (picked if weights is None else picked * weights[..., None]).sum(1, dtype=rows.dtype)


class _TakeRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, index: Tensor, back: Tensor, dropped: Tensor | None) -> Tensor:
        ctx.save_for_backward(back, dropped)
        return values.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        back, dropped = ctx.saved_tensors
        if back.dim() == 2:
            return _sum_rows(gradient, back), None, None, None
        gathered = gradient.index_select(0, back)
        return gathered if dropped is None else gathered.index_fill_(0, dropped, 0), None, None, None


class _MixRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weights: Tensor, places: Tensor, order: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weights, places, order)
        return _sum_rows(rows.detach(), places, weights.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weights, places, order = ctx.saved_tensors
        spread = gradient.index_select(0, order // places.shape[1])
        d_weights = torch.linalg.vecdot(spread, rows)[places]
        return spread.mul_(weights.flatten()[order, None]), d_weights, None, None
