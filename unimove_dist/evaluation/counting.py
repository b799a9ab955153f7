"""The predictor to beat: count where this user has been, and where they went from here. It sees what the model sees."""

import torch
from torch import Tensor

from unimove_dist.model.habits import views
from unimove_dist.model.inputs import Inputs

TRANSITION_WEIGHT = 3


def counting_ranks(inputs: Inputs) -> tuple[Tensor, Tensor]:
    """Each target's rank among the user's places (0 if it is not one), and whether it is a return to one."""
    ranks, is_return = torch.zeros_like(inputs.target), torch.zeros_like(inputs.target, dtype=torch.bool)
    for view in views(inputs):
        from_here = (view.place[:, 1:-1] == view.place[:, :1]).float()
        visits, transitions = view.sum_by_place([torch.ones_like(from_here), from_here])
        last_lag, here = view.last_lag(), view.place[:, :1]
        scores = visits + TRANSITION_WEIGHT * transitions + 1 / (2 + last_lag.clamp(min=0))  # the latest wins a tie
        # Where repeats are merged, the current place cannot be next: only its own transitions speak for it.
        scores.scatter_(1, here, scores.gather(1, here) * (transitions.gather(1, here) > 0))
        scores *= (last_lag >= 0) & inputs.atlas.is_candidate[inputs.row[view.visit[:, None] - last_lag.clamp(min=0)]]
        is_return[view.targets] = inputs.places.visits_before[view.visit + 1] > 0
        own = scores.gather(1, (inputs.places.number[view.visit + 1] * is_return[view.targets])[:, None])
        ranks[view.targets] = ((scores > own).sum(1) + 1) * (own[:, 0] > 0)
    return ranks, is_return
