"""Moving rows about. The way back is known, so gradients are gathered too; autograd would scatter them row by row."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from unimove_dist.model.compiling import compilable, fix_widths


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
        return _select_rows(values.detach(), index)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.back.dim() == 2:
            return _sum_rows(gradient.detach(), ctx.back, None), None, None, None
        gathered = gradient.index_select(0, ctx.back)
        return gathered if ctx.dropped is None else gathered.index_fill_(0, ctx.dropped, 0), None, None, None


class _MixRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weights: Tensor, places: Tensor, order: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weights, places, order)
        return _sum_rows(rows.detach(), places, weights.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weights, places, order = (tensor.detach() for tensor in ctx.saved_tensors)
        return *_unmix_rows(gradient, rows, weights, places, order), None, None


@compilable
def _select_rows(values: Tensor, index: Tensor) -> Tensor:
    fix_widths(values)
    return values.index_select(0, index)


@compilable
def _sum_rows(rows: Tensor, places: Tensor, weights: Tensor | None) -> Tensor:
    if not torch.compiler.is_compiling():
        return F.embedding_bag(places, rows, per_sample_weights=weights, mode="sum")
    fix_widths(rows, places)  # the compiler cannot see into a bag, whose kernel is slow on a GPU
    return (rows[places] if weights is None else rows[places] * weights[..., None]).sum(1)


@compilable
def _unmix_rows(
    gradient: Tensor, rows: Tensor, weights: Tensor, places: Tensor, order: Tensor
) -> tuple[Tensor, Tensor]:
    fix_widths(rows, gradient, places)
    spread = gradient.index_select(0, order // places.shape[1])
    d_weights = torch.linalg.vecdot(spread, rows)[places]
    return spread.mul_(weights.flatten()[order, None]), d_weights
