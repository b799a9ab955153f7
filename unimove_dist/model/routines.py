"""How a user moves, besides where to: brief stops, going to and fro, and the lengths of their jumps and stays."""

from typing import NamedTuple

import torch
from torch import Tensor

from unimove_dist.model.atlas import log_distance, squared_km
from unimove_dist.model.compiling import compilable
from unimove_dist.model.habits import HALF_MINUTE, Likeness, View, peak

NUM_MANNERS = 35
_BRIEF_HOURS = 0.6 + HALF_MINUTE
_DAY_BREAK = 3 + HALF_MINUTE  # the hour at which one day's visits end and the next one's start


class Routines(NamedTuple):
    weights: dict[str, Tensor]  # [q, W] further ways to weigh each visit
    traits: list[Tensor]  # [q, W] to be averaged over a place's visits
    manners: Tensor  # [q, NUM_MANNERS] of the user, in moves that began like the one to come


@compilable
def find_routines(view: View, like: Likeness) -> Routines:
    older, newer, is_past = view.older, view.newer, view.lag > 0
    is_move = older(view.place, 1) > 0
    gap, stay = older(like.gap), newer(like.gap)
    jump = log_distance(squared_km(view.km[..., :-2], view.km[..., 1:-1])) * is_move
    is_back = (older(view.place) == older(view.place, 2)) * is_move
    is_brief, at_this_time = gap < _BRIEF_HOURS, older(peak(like.ahead, 0, 3), 1)
    since_day_break, from_near = (older(view.clock) - _DAY_BREAK).remainder_(24), older(like.near, 1)
    weights = {
        "brief stay": newer(is_brief).float(),
        "to and fro": is_back.float(),
        "next half-hour": older(peak(like.ahead, 0.5, 0.5)),
        "just before": older(peak(like.ahead, -1, 1.5)),
        "earlier": older(peak(like.ahead, -5, 4)),
        "like way at this time": from_near * older(like.near_previous, 2) * at_this_time,
        "two after near": older(like.near, 2),
        "today": (older(view.age) < since_day_break[:, :1]).float(),
        "last of a day": (since_day_break + stay > 24).float() * is_past,
    }
    traits = [jump, newer(jump), stay.log1p(), (older(like.ahead) * (torch.pi / 12)).cos_()]
    alike = [is_move, at_this_time, older(like.is_here, 1), from_near, from_near * at_this_time]
    starts = torch.stack([start * is_move.float() for start in alike], 1)
    is_new = is_move & (older(view.is_first_today) > 0)
    is_still = older(view.place) == older(view.place, 1)
    outcomes = [is_move, jump, gap.log1p(), is_brief, is_back, is_new, is_still]
    sums = starts @ torch.stack([outcome.float() for outcome in outcomes], 1).mT
    manners = torch.cat([sums[..., :1].log1p() / 2, sums[..., 1:] / (sums[..., :1] + 0.5)], 2)
    return Routines(weights, traits, manners.flatten(1))
