"""Logits over all of a city's locations, a chunk of targets at a time, and their cross-entropy."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from unimove_dist.model.kernels import chunk_rows, without_autocast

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

    def chunks(self) -> Iterator[tuple[slice, Tensor, list[Tensor]]]:
        """Rows, their log-probabilities and their planes."""
        # No fewer rows than the keys are wide, or adding up the keys' gradient would cost more than the logits.
        size = max(chunk_rows(len(self.keys), self.keys.device, _LOGIT_ELEMENTS), min(self.keys.shape[1], 1024))
        size = min(size, chunk_rows(len(self.keys), self.keys.device, 64 * _LOGIT_ELEMENTS))
        for start in range(0, len(self.queries), size):
            rows = slice(start, start + size)
            logits = (self.queries[rows] @ self.keys.T).float()
            planes = self.planes(rows) if self.planes else []
            if self.plane_weights is not None:
                for plane, weight in zip(planes, self.plane_weights[rows].T, strict=True):
                    logits.addcmul_(plane, weight[:, None])
            if self.ruled_out is not None:
                logits.scatter_add_(1, self.ruled_out[rows].clamp(min=0), (self.ruled_out[rows] >= 0) * RULED_OUT)
            yield rows, logits.log_softmax(1), planes

    def cross_entropy(self, targets: Tensor) -> Tensor:
        """Summed over targets. A target of -1 adds nothing."""
        with without_autocast(targets):
            return _CrossEntropy.apply(self.queries, self.keys, self.plane_weights, self, targets)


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
        for rows, log_probabilities, planes in logits.chunks():
            total -= (log_probabilities.gather(1, targets[rows]) * counts[rows]).sum()
            d_logits = log_probabilities.clamp_(min=-60).exp_().scatter_add_(1, targets[rows], -counts[rows])
            if d_weights is not None:
                d_weights[rows] = torch.stack([torch.linalg.vecdot(d_logits, plane) for plane in planes], 1)
                d_weights[rows] *= counts[rows]
            d_logits, weight = d_logits.to(keys.dtype), counts[rows].to(keys.dtype)
            torch.mul(d_logits @ keys, weight, out=d_queries[rows])
            d_chunk = d_logits.T @ (queries[rows] * weight)
            d_keys = d_chunk if d_keys is None else d_keys.float().add_(d_chunk)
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
