"""Sums over targets that take fixed memory and add up over ranks."""

from typing import Any

import numpy as np

from unimove_dist.evaluation.ranking import Outcomes

CUTOFFS = (1, 3, 5, 10)
_SUBSETS = ("all", "returns", "new_places", "counting")
_ERROR_BINS = 20_001  # of 10 m; the last holds everything from 200 km

Metrics = dict[str, Any]


class Tally:
    def __init__(self) -> None:
        self.sums = np.zeros(len(_SUBSETS) * (len(CUTOFFS) + 2) + 2 + _ERROR_BINS)

    def _parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Views: by subset, its targets, hits and reciprocal ranks; ranked targets and their loss; errors by bin."""
        by_subset, loss, errors = np.split(self.sums, [-2 - _ERROR_BINS, -_ERROR_BINS])
        return by_subset.reshape(len(_SUBSETS), -1), loss, errors

    def add(self, outcomes: Outcomes, is_reachable: np.ndarray) -> None:
        by_subset, loss, errors = self._parts()
        rank, is_return = outcomes.rank, outcomes.is_return
        for sums, ranks in zip(
            by_subset, (rank, rank[is_return], rank[~is_return], outcomes.counting_rank), strict=True
        ):
            ranked = ranks[ranks > 0]
            sums += [len(ranks), *((ranked <= cutoff).sum() for cutoff in CUTOFFS), (1 / ranked).sum()]
        loss += [is_reachable.sum(), outcomes.loss.sum(dtype=np.float64)]
        known = outcomes.error_km[~np.isnan(outcomes.error_km)]
        np.add.at(errors, (known * 100).round().clip(max=_ERROR_BINS - 1).astype(int), 1)

    def metrics(self) -> Metrics:
        """A mean over no targets is None."""
        by_subset, (reachable, loss), errors = self._parts()
        names = [*(f"acc@{cutoff}" for cutoff in CUTOFFS), "mrr"]
        subsets = {
            subset: {"targets": int(count)}
            | {name: _mean(total, count) for name, total in zip(names, sums, strict=True)}
            for subset, (count, *sums) in zip(_SUBSETS, by_subset, strict=True)
        }
        median = int(np.searchsorted(errors.cumsum(), errors.sum() / 2)) / 100 if errors.any() else None
        outside = int(by_subset[0, 0] - reachable)
        overall = {"loss": _mean(loss, reachable), "median_error_km": median, "outside_candidates": outside}
        return subsets.pop("all") | overall | subsets


def _mean(total: float, count: float) -> float | None:
    return float(total / count) if count and np.isfinite(total) else None
