"""Logits over all of a city's locations, a chunk of targets at a time, and their cross-entropy."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from unimove_dist.model.compiling import compilable
from unimove_dist.model.kernels import chunk_rows, with_aligned_rows, without_autocast
from unimove_dist.model.products import linear

RULED_OUT = -1e9
_LOGIT_ELEMENTS = 2**19


@dataclass(frozen=True)
class CityLogits:
    """`queries @ keys.T`, plus weighted planes, less the locations that are ruled out."""

    queries: Tensor  # [Q, D]
    keys: Tensor  # [N, D]
    plane_weights: Tensor | None = None  # [Q, planes]
    planes: Callable[[slice], list[Tensor]] | None = None  # each [q, N]
    ruled_out: Tensor | None = None  # [Q, S] locations, or -1

    def chunks(self) -> Iterator[tuple[slice, Tensor]]:
        """Rows and their log-probabilities."""
        for rows, products, planes, weights, ruled_out in self.terms(self.keys):
            yield rows, _log_probabilities(products, planes, weights, ruled_out)

    def terms(self, keys: Tensor) -> Iterator[tuple[slice, Tensor, list[Tensor], Tensor | None, Tensor | None]]:
        """Rows, with their products, planes, planes' weights and locations that are ruled out. `keys` may be padded."""
        # No fewer rows than the keys are wide, or adding up the keys' gradient would cost more than the logits.
        size = max(chunk_rows(len(self.keys), self.keys.device, _LOGIT_ELEMENTS), min(2 * self.keys.shape[1], 1024))
        size = min(size, chunk_rows(len(self.keys), self.keys.device, 64 * _LOGIT_ELEMENTS))
        for start in range(0, len(self.queries), size):
            rows = slice(start, start + size)
            weights, ruled_out = (None if part is None else part[rows] for part in (self.plane_weights, self.ruled_out))
            yield (
                rows,
                linear(self.queries[rows], keys),
                self.planes(rows) if self.planes else [],
                weights,
                ruled_out,
            )

    def cross_entropy(self, targets: Tensor) -> Tensor:
        """Summed over targets. A target of -1 adds nothing."""
        keys = self.keys if self.keys.is_cpu else with_aligned_rows(self.keys)
        with without_autocast(targets):
            return _CrossEntropy.apply(self.queries, keys, self.plane_weights, self, targets)


def _log_probabilities(
    products: Tensor, planes: list[Tensor], weights: Tensor | None, ruled_out: Tensor | None
) -> Tensor:
    logits = products.float()
    if weights is not None:
        for index, plane in enumerate(planes):
            logits.addcmul_(plane, weights[:, index, None])
    if ruled_out is not None:
        logits.scatter_add_(1, ruled_out.clamp(min=0), (ruled_out >= 0) * RULED_OUT)
    return logits.log_softmax(1)


@compilable
def _loss_and_slopes(
    products: Tensor, planes: list[Tensor], weights: Tensor | None, ruled_out: Tensor | None, targets: Tensor
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Each row's loss, and its gradients for the products and for each plane's weight."""
    logs = _log_probabilities(products, planes, weights, ruled_out)
    losses = -logs.gather(1, targets)
    slopes = logs.clamp_(min=-60).exp_().scatter_add_(1, targets, torch.full_like(losses, -1))  # -60: no denormals
    return losses, slopes.to(products.dtype), [torch.linalg.vecdot(slopes, plane) for plane in planes]


class _CrossEntropy(torch.autograd.Function):
    """Takes each chunk's gradients while its logits are at hand, so the logits are neither kept nor recomputed."""

    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, keys: Tensor, plane_weights: Tensor | None, logits: CityLogits, targets: Tensor
    ) -> Tensor:
        total = queries.new_zeros((), dtype=torch.float32)
        d_queries, d_keys = torch.empty_like(queries), None
        d_weights = None if plane_weights is None else torch.empty_like(plane_weights)
        counts, targets = (targets >= 0).float()[:, None], targets.clamp(min=0)[:, None]
        # A CPU works through a chunk's softmax a cacheful at a time.
        step = chunk_rows(len(keys), keys.device, _LOGIT_ELEMENTS // 2) if keys.is_cpu else len(queries)
        for rows, products, planes, weights, ruled_out in logits.terms(keys):
            real = products[:, : len(logits.keys)]  # the padding's products are 0, and so are its gradients
            for part in (slice(start, start + step) for start in range(0, len(products), step)):
                given = [None if values is None else values[part] for values in (weights, ruled_out)]
                losses, real[part], by_plane = _loss_and_slopes(
                    real[part], [plane[part] for plane in planes], given[0], given[1], targets[rows][part]
                )
                total += (losses * counts[rows][part]).sum()
                if d_weights is not None:
                    d_weights[rows][part] = torch.stack(by_plane, 1) * counts[rows][part]
            d_logits, weight = products, counts[rows].to(keys.dtype)
            torch.mul(d_logits @ keys, weight, out=d_queries[rows])
            weighted = queries[rows] * weight
            if len(products) == len(queries):
                d_keys = d_logits.T @ weighted
                continue
            # Summed in fp32, a few keys at a time: a large city's gradient is too big to hold twice.
            d_keys = torch.zeros_like(keys, dtype=torch.float32) if d_keys is None else d_keys
            size = chunk_rows(keys.shape[1], keys.device, 4 * _LOGIT_ELEMENTS)
            for d_part, slopes in zip(d_keys.split(size), d_logits.split(size, 1), strict=True):
                d_part.add_(slopes.T @ weighted)
        ctx.gradients, ctx.dtype = (
            (d_queries, torch.zeros_like(keys) if d_keys is None else d_keys, d_weights),
            keys.dtype,
        )
        return total

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        d_queries, d_keys, d_weights = (None if part is None else part.mul_(scale) for part in ctx.gradients)
        del ctx.gradients
        return d_queries, d_keys, d_weights, None, None
