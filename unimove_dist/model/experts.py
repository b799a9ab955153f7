"""Feed-forward experts with stacked weights, so that each has a gradient in every step even without rows."""

from itertools import accumulate, chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unimove_dist.model.kernels import chunk_rows, compute_dtype, gelu, gelu_kind, has_fused_kernels
from unimove_dist.model.products import linear, multiply_into

_ROUND_ROWS, _SPARE_ROWS = 16, 64
_CACHED_ROWS = 512


class Experts(nn.Module):
    """The experts numbered `held`, of all that the layer has."""

    def __init__(self, width: int, held: range) -> None:
        super().__init__()
        self.held = held
        self.up_weight = nn.Parameter(torch.empty(len(held), 4 * width, width))
        self.up_bias = nn.Parameter(torch.empty(len(held), 4 * width))
        self.down_weight = nn.Parameter(torch.empty(len(held), width, 4 * width))
        self.down_bias = nn.Parameter(torch.empty(len(held), width))

    def forward(self, rows: Tensor, counts: Tensor) -> Tensor:
        """`rows` are sorted by expert, and `counts` says how many each has."""
        dtype = compute_dtype(rows)
        rows = rows.to(dtype)
        weights = [tensor.to(dtype) for tensor in (self.up_weight, self.up_bias, self.down_weight, self.down_bias)]
        if has_fused_kernels(rows):
            return run_grouped(rows, counts, *weights)
        if not torch.is_grad_enabled():
            results = map(_run_expert, rows.split(counts.tolist()), *weights, strict=True)
            return torch.cat([*chain.from_iterable(results)])
        return _ExpertLoop.apply(rows, counts.tolist(), *weights)


def _run_expert(rows: Tensor, up: Tensor, up_bias: Tensor, down: Tensor, down_bias: Tensor) -> list[Tensor]:
    parts = rows.split(chunk_rows(1, rows.device, _CACHED_ROWS))
    return [linear(linear(part, up, up_bias, then_gelu=True), down, down_bias) for part in parts]


def run_grouped(rows: Tensor, counts: Tensor, *weights: Tensor) -> Tensor:
    """All experts in one kernel for each matrix, with no wait for the host."""
    if len(rows) == 0:
        # The kernels need a row. The loop is no way out: it yields gradients in another order than other ranks' do.
        return run_grouped(F.pad(rows, (0, 0, 0, 1)), F.pad(counts[1:], (1, 0), value=1), *weights)[:0]
    ends = counts.cumsum(0, dtype=torch.int32)
    index = torch.arange(len(rows), device=rows.device)[:, None]
    membership = ((index < ends) & (index >= ends - counts)).to(rows.dtype)

    def grouped(values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        weight = weight.transpose(1, 2)
        if weight.requires_grad:
            # Some backends leave the gradient of an empty group undefined.
            weight.register_hook(lambda gradient: torch.where(counts[:, None, None] > 0, gradient, 0))
        return torch.addmm(F.grouped_mm(values, weight, offs=ends), membership, bias)

    return grouped(gelu(grouped(rows, *weights[:2])), *weights[2:])


class _ExpertLoop(torch.autograd.Function):
    """One expert after another, written by hand so that outputs and gradients land in place and are never stacked.

    The CPU's kernels are compiled for each new shape, so an expert takes a round number of rows, running on into the
    next expert's. Those extra rows are zeroed where they would count, and their results are then overwritten.
    """

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, counts: list[int], up: Tensor, up_bias: Tensor, down: Tensor, down_bias: Tensor
    ) -> Tensor:
        rows = F.pad(rows, (0, 0, 0, _SPARE_ROWS))
        output, saved = torch.empty_like(rows), []
        for expert, span in enumerate(_rounded_spans(counts)):
            inner = linear(rows[span], up[expert], up_bias[expert])
            inner[counts[expert] :] = 0
            active = gelu(inner)
            multiply_into(output[span], active, down[expert].T, down_bias[expert])
            saved += [inner, active]
        ctx.counts = counts
        ctx.save_for_backward(rows, up, down, *saved)
        return output[:-_SPARE_ROWS]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, up, down, *saved = ctx.saved_tensors
        gradient = F.pad(gradient, (0, 0, 0, _SPARE_ROWS))
        d_rows, d_up, d_down = torch.empty_like(rows), torch.empty_like(up), torch.empty_like(down)
        d_up_bias, d_down_bias = up.new_empty(up.shape[:2]), down.new_empty(down.shape[:2])
        for expert, span in enumerate(_rounded_spans(ctx.counts)):
            (inner, active), count = saved[2 * expert : 2 * expert + 2], ctx.counts[expert]
            multiply_into(d_down[expert], gradient[span].T, active)
            torch.sum(gradient[span][:count], 0, out=d_down_bias[expert])
            d_inner = linear(gradient[span], down[expert].T)
            torch.ops.aten.gelu_backward(d_inner, inner, approximate=gelu_kind(inner), grad_input=d_inner)
            d_inner[count:] = 0
            multiply_into(d_up[expert], d_inner.T, rows[span])
            torch.sum(d_inner, 0, out=d_up_bias[expert])
            multiply_into(d_rows[span], d_inner, up[expert])
        return d_rows[:-_SPARE_ROWS], None, d_up, d_up_bias, d_down, d_down_bias


def _rounded_spans(counts: list[int]) -> list[slice]:
    starts = accumulate(counts, initial=0)
    sizes = (count + -count % (_SPARE_ROWS if count > 16 * _SPARE_ROWS else _ROUND_ROWS) for count in counts)
    return [slice(start, start + size) for start, size in zip(starts, sizes, strict=False)]
