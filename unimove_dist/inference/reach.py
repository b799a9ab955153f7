"""Keeping drawn jumps about as long as real ones: a user's own, or for new users their city's.

The model scores far places by a power of their distance, and each unlikely draw is context for the next, so a long
sample drifts from how far people really move.
"""

import numpy as np
import torch
from torch import Tensor

from unimove_dist.data.batch import Batch
from unimove_dist.data.ragged import offsets_of, owners, ranges
from unimove_dist.inference.moves import JUMP_BANDS, jump_bands
from unimove_dist.model.atlas import Atlas
from unimove_dist.model.transfer import to_device

# These were chosen on validation users.
_MODEL_WEIGHT = 3  # the model counts as this many real jumps
_RAMP = 0.5  # the draws after which half of the correction applies
_SLACK, _FEEDBACK = 50, 8  # a band may stray by a few draws before it is pulled back


class Reach:
    """Each band of distance is weighted by its share of the real jumps over its share of the model's forecasts so far.
    So the model still says when a long jump is due, and where to."""

    def __init__(self, counts: Tensor, atlas: Atlas) -> None:
        """`counts` has a row of bands for each user, or one for them all."""
        self._km, self._candidates = atlas.km, atlas.km[:, atlas.candidates(0)]
        self._counts = counts.to(atlas.device)
        self._forecasts = torch.zeros_like(self._counts, dtype=torch.float64)  # a city's row sums millions of draws
        self._steered = torch.zeros_like(self._forecasts)

    @classmethod
    def of_users(cls, prompts: Batch, atlas: Atlas) -> Reach:
        sizes = prompts.history + prompts.length
        visit = ranges(offsets_of(sizes)[:-1], sizes - 2)
        origin, destination, user = (
            to_device(index, atlas.device)
            for index in (prompts.location[visit], prompts.location[visit + 1], owners(sizes - 2))
        )
        cells = user * JUMP_BANDS + jump_bands(atlas.km[:, origin], atlas.km[:, destination])
        return cls(torch.bincount(cells, minlength=len(prompts) * JUMP_BANDS).view(-1, JUMP_BANDS), atlas)

    def correct(self, probabilities: Tensor, users: np.ndarray, here: np.ndarray) -> Tensor:
        """Weights [users, N] to draw by."""
        rows = to_device(users % len(self._counts), probabilities.device)
        bands = jump_bands(self._km[:, to_device(here, rows.device), None], self._candidates)
        by_band = probabilities.new_zeros(len(rows), JUMP_BANDS).scatter_add_(1, bands, probabilities)
        forecasts = self._forecasts.index_add_(0, rows, by_band.double())[rows]
        draws = forecasts.sum(1, keepdim=True)
        ratio = self._counts[rows] * draws / forecasts.clamp(min=1e-3) + _MODEL_WEIGHT
        earlier = (draws - 1).clamp_(min=0)
        weights = ratio.pow(earlier / (earlier + _RAMP)) * self._arrears(rows, forecasts / draws)
        steered = by_band * weights
        self._steered.index_add_(0, rows, steered / steered.sum(1, keepdim=True))
        return probabilities.mul_(weights.float().gather(1, bands))

    def _arrears(self, rows: Tensor, forecast_shares: Tensor) -> Tensor:
        """Renormalising each draw undoes some of the weighting, so a band that has fallen behind is raised further."""
        steered, wanted = self._steered[rows], self._counts[rows] + _MODEL_WEIGHT * forecast_shares
        due = wanted * steered.sum(1, keepdim=True) / wanted.sum(1, keepdim=True)
        return ((due + _SLACK) / (steered + _SLACK)).clamp_(0.5, 2) ** _FEEDBACK
