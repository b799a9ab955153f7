"""Causal attention on a GPU, in tiles of tokens that run across the trajectories' borders.

Flash attention gives each trajectory tiles of its own, which at 33 visits are three quarters padding.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_FORWARD = {"ROWS": 64, "num_warps": 4, "num_stages": 1}
_BACKWARD = {"ROWS": 32, "num_warps": 4, "num_stages": 1}


@torch.library.custom_op("unimove::attend", mutates_args=())
def attend(qkv: Tensor, first: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
    """`first` and `last` have the ends of each token's trajectory. Also gives the log of each softmax's total."""
    mixed, log_totals = _empty_results(qkv, first, last)
    _launch(_forward, _FORWARD, qkv.contiguous(), first, mixed, log_totals)
    return mixed, log_totals


@torch.library.custom_op("unimove::attend_backward", mutates_args=())
def _attend_backward(
    qkv: Tensor, first: Tensor, last: Tensor, mixed: Tensor, log_totals: Tensor, d_mixed: Tensor
) -> Tensor:
    d_qkv = qkv.new_empty(qkv.shape)
    _launch(_backward, _BACKWARD, qkv.contiguous(), first, last, mixed, log_totals, d_mixed.contiguous(), d_qkv)
    return d_qkv


def _empty_results(qkv: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    count, _parts, heads, width = qkv.shape
    return qkv.new_empty(count, heads, width), qkv.new_empty(count, heads, dtype=torch.float32)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs, *output)


attend.register_fake(_empty_results)
_attend_backward.register_fake(lambda qkv, *_: qkv.new_empty(qkv.shape))
attend.register_autograd(
    lambda ctx, d_mixed, _: (_attend_backward(*ctx.saved_tensors, d_mixed), None, None), setup_context=_save
)


def _launch(kernel: Any, options: dict[str, int], qkv: Tensor, *others: Tensor) -> None:
    count, _, heads, width = qkv.shape
    sizes = {"HEADS": heads, "WIDTH": width, "PADDED": max(triton.next_power_of_2(width), 16)}
    with torch.cuda.device_of(qkv):
        kernel[(triton.cdiv(count, options["ROWS"]) * heads,)](qkv, *others, count, width**-0.5, **sizes, **options)


@triton.jit
def _tile(
    rows: tl.tensor, count: int, STRIDE: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Offsets of one head's values in these rows, and which of them exist."""
    columns = tl.arange(0, PADDED)[None, :]
    return rows[:, None].to(tl.int64) * STRIDE + columns, (rows[:, None] < count) & (columns < WIDTH)


@triton.jit
def _scores(query: tl.tensor, key: tl.tensor, rows: tl.tensor, keys: tl.tensor, first: tl.tensor, scale: float) -> Any:
    is_seen = (keys[None, :] >= first[:, None]) & (keys[None, :] <= rows[:, None])
    return tl.where(is_seen, tl.dot(query, tl.trans(key)) * scale, -float("inf"))


@triton.jit(do_not_specialize=["count"])
def _forward(
    qkv: tl.tensor,
    firsts: tl.tensor,
    mixed: tl.tensor,
    log_totals: tl.tensor,
    count: int,
    scale: float,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    head, start = tl.program_id(0) % HEADS, tl.program_id(0) // HEADS * ROWS
    ALL: tl.constexpr = HEADS * WIDTH
    qkv, rows = qkv + head * WIDTH, start + tl.arange(0, ROWS)
    own, is_own = _tile(rows, count, 3 * ALL, WIDTH, PADDED)
    query, first = tl.load(qkv + own, is_own, 0), tl.load(firsts + rows, rows < count, 0)
    peak, total = tl.full([ROWS], -float("inf"), tl.float32), tl.zeros([ROWS], tl.float32)
    result = tl.zeros([ROWS, PADDED], tl.float32)
    # From the diagonal back, so that each row has a finite peak after the first tile.
    for back in range(tl.cdiv(start - tl.load(firsts + start), ROWS) + 1):
        keys = rows - back * ROWS
        tile, exists = _tile(keys, count, 3 * ALL, WIDTH, PADDED)
        scores = _scores(query, tl.load(qkv + ALL + tile, exists, 0), rows, keys, first, scale)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        result = tl.dot(weights.to(query.dtype), tl.load(qkv + 2 * ALL + tile, exists, 0), result * fade[:, None])
        peak, total = new_peak, total * fade + tl.sum(weights, 1)
    tl.store(mixed + head * WIDTH + _tile(rows, count, ALL, WIDTH, PADDED)[0], result / total[:, None], is_own)
    tl.store(log_totals + rows * HEADS + head, peak + tl.log(total), rows < count)


@triton.jit
def _pair(
    sources: tl.tuple,
    rows: tl.tensor,
    keys: tl.tensor,
    count: int,
    scale: float,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """For a tile of queries and one of keys: the weights, the products' gradient, and what each is multiplied by."""
    qkv, firsts, mixed, log_totals, d_mixed = sources
    ALL: tl.constexpr = HEADS * WIDTH
    wide, is_row = _tile(rows, count, 3 * ALL, WIDTH, PADDED)
    narrow, _ = _tile(rows, count, ALL, WIDTH, PADDED)
    tile, is_key = _tile(keys, count, 3 * ALL, WIDTH, PADDED)
    query, key = tl.load(qkv + wide, is_row, 0), tl.load(qkv + ALL + tile, is_key, 0)
    scores = _scores(query, key, rows, keys, tl.load(firsts + rows, rows < count, 0), scale)
    weights = tl.exp(scores - tl.load(log_totals + rows * HEADS, rows < count, 0)[:, None])
    d_result = tl.load(d_mixed + narrow, is_row, 0)
    mean = tl.sum(d_result.to(tl.float32) * tl.load(mixed + narrow, is_row, 0), 1)
    d_weights = tl.dot(d_result, tl.trans(tl.load(qkv + 2 * ALL + tile, is_key, 0)))
    return weights.to(key.dtype), (weights * (d_weights - mean[:, None]) * scale).to(key.dtype), d_result, query, key


@triton.jit(do_not_specialize=["count"])
def _backward(
    qkv: tl.tensor,
    firsts: tl.tensor,
    lasts: tl.tensor,
    mixed: tl.tensor,
    log_totals: tl.tensor,
    d_mixed: tl.tensor,
    d_qkv: tl.tensor,
    count: int,
    scale: float,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """A tile sums all of its own gradients, so there are no atomics and the result is repeatable."""
    head, start = tl.program_id(0) % HEADS, tl.program_id(0) // HEADS * ROWS
    ALL: tl.constexpr = HEADS * WIDTH
    column, own = head * WIDTH, start + tl.arange(0, ROWS)
    sources = qkv + column, firsts, mixed + column, log_totals + head, d_mixed + column
    tile, is_own = _tile(own, count, 3 * ALL, WIDTH, PADDED)
    d_key, d_value = tl.zeros([ROWS, PADDED], tl.float32), tl.zeros([ROWS, PADDED], tl.float32)
    for ahead in range((tl.load(lasts + tl.minimum(start + ROWS, count) - 1) - start) // ROWS + 1):
        weights, d_products, d_result, query, _ = _pair(
            sources, own + ahead * ROWS, own, count, scale, HEADS, WIDTH, PADDED
        )
        d_key, d_value = tl.dot(tl.trans(d_products), query, d_key), tl.dot(tl.trans(weights), d_result, d_value)
    tl.store(d_qkv + column + ALL + tile, d_key, is_own)
    tl.store(d_qkv + column + 2 * ALL + tile, d_value, is_own)
    d_query = tl.zeros([ROWS, PADDED], tl.float32)
    for back in range(tl.cdiv(start - tl.load(firsts + start), ROWS) + 1):
        pair = _pair(sources, own, own - back * ROWS, count, scale, HEADS, WIDTH, PADDED)
        d_query = tl.dot(pair[1], pair[4], d_query)
    tl.store(d_qkv + column + tile, d_query, is_own)
