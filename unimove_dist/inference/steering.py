"""Keeping draws near real counts: a user's own, or for new users their city's.

The model has no parameter for a user or a city, and each unlikely draw is context for the next, so long samples drift.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unimove_dist.data.batch import Batch
from unimove_dist.data.ragged import offsets_of, owners, ranges
from unimove_dist.inference.moves import JUMP_BANDS, MoveCounts, jump_bands
from unimove_dist.model.atlas import Atlas
from unimove_dist.model.transfer import to_device

# Both were chosen on validation users.
_MODEL_WEIGHT = 3  # the model counts as this many real moves
_RAMP = 0.5  # the draws after which half of the correction applies


class Steering:
    """Within a group of draws, each band of outcomes is weighted by its share of the real counts over its share of the
    model's forecasts so far. So the model still says when a long jump is due, and where to."""

    def __init__(self, counts: Tensor) -> None:
        self._counts = counts  # [groups, bands]
        self._forecasts = torch.zeros(counts.shape, device=counts.device)
        self._weights = torch.ones_like(self._forecasts)

    def correct(self, probabilities: Tensor, groups: np.ndarray, bands: Tensor) -> Tensor:
        """Weights to draw by. `bands` has each probability's."""
        rows = to_device(groups, probabilities.device)
        by_band = probabilities.new_zeros(len(rows), self._counts.shape[1]).scatter_add_(1, bands, probabilities)
        # A draw that the weights favour on the whole gains less from them, so it counts for less (Sinkhorn's scaling).
        by_band /= (by_band * self._weights[rows]).sum(1, keepdim=True)
        forecasts = self._forecasts.index_add_(0, rows, by_band)[rows]
        draws, counts = forecasts.sum(1, keepdim=True), self._counts[rows]
        ratio = (counts * draws / forecasts.clamp(min=1e-3) + _MODEL_WEIGHT) / (counts.sum(1, True) + _MODEL_WEIGHT)
        earlier = (draws - 1).clamp_(min=0)
        self._weights[rows] = weights = ratio.pow(earlier / (earlier + _RAMP))
        return probabilities.mul_(weights.gather(1, bands))


@dataclass(frozen=True)
class Guide:
    jumps: Steering
    is_by_user: bool  # or else all users' jumps are one group
    gaps: Steering | None = None  # grouped by the half-hour of leaving

    @classmethod
    def by_own_visits(cls, prompts: Batch, atlas: Atlas) -> "Guide":
        sizes = prompts.history + prompts.length
        visit = ranges(offsets_of(sizes)[:-1], sizes - 2)
        origin, destination, user = (
            to_device(index, atlas.device)
            for index in (prompts.location[visit], prompts.location[visit + 1], owners(sizes - 2))
        )
        bands = jump_bands(atlas.km[:, origin], atlas.km[:, destination])
        counts = torch.bincount(user * JUMP_BANDS + bands, minlength=len(prompts) * JUMP_BANDS)
        return cls(Steering(counts.view(-1, JUMP_BANDS)), True)

    @classmethod
    def by_city(cls, moves: MoveCounts, device: torch.device) -> "Guide":
        jumps, gaps = (Steering(torch.tensor(counts, device=device)) for counts in (moves.jumps[None], moves.gaps))
        return cls(jumps, False, gaps)
