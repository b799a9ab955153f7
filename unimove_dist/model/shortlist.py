"""Each target's likely locations, and how each relates to the user: their own places, and those nearest to them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from unimove_dist.config import ModelConfig
from unimove_dist.model.atlas import NUM_NEAREST, log_distance, squared_km
from unimove_dist.model.compiling import compilable
from unimove_dist.model.habits import View, fade, likeness, views, visit_weights
from unimove_dist.model.inputs import Inputs
from unimove_dist.model.routines import NUM_MANNERS, find_routines

NUM_OWN = 26
NUM_SLOTS = NUM_NEAREST + NUM_OWN + 1  # the last stands for every other location
_SPREAD = ("visits", "last few", "from near", "left at this hour")
_ROUTINES_SPREAD = (
    "long stay",
    "brief stay",
    "today",
    "to here",
    "two after near",
    "from near at this time",
    "from near by a like way",
)


class Shortlist(NamedTuple):
    rows: Tensor  # [Q, S] atlas rows, and -1 in an empty slot and in the last
    features: Tensor  # [Q, S, pair features]
    anchor: Tensor  # [Q] the row where the user has stayed most
    manners: Tensor  # [Q, user features]


def count_pair_features(config: ModelConfig) -> int:
    return 115 if config.routines else 79


def count_user_features(config: ModelConfig) -> int:
    """The manners, and the total of each way to weigh visits."""
    return (NUM_MANNERS + 35) * config.routines


def draw_up_shortlist(
    inputs: Inputs, has_pois: Tensor, has_popularity: Tensor, config: ModelConfig, dtype: torch.dtype
) -> Shortlist:
    """`has_pois` and `has_popularity` are 0 or 1 for each target."""
    count, device = len(inputs.scored), inputs.atlas.device
    shortlist = Shortlist(
        torch.empty(count, NUM_SLOTS, dtype=torch.long, device=device),
        torch.empty(count, NUM_SLOTS, count_pair_features(config), dtype=dtype, device=device),
        torch.empty(count, dtype=torch.long, device=device),
        torch.empty(count, count_user_features(config), dtype=dtype, device=device),
    )
    for view in views(inputs):
        part = _describe(inputs, view, has_pois[view.targets], has_popularity[view.targets], config, dtype)
        for whole, values in zip(shortlist, part, strict=True):
            whole[view.targets] = values
    return shortlist


def _describe(
    inputs: Inputs, view: View, has_pois: Tensor, has_popularity: Tensor, config: ModelConfig, dtype: torch.dtype
) -> Shortlist:
    like = likeness(view)
    weights, routines = visit_weights(view, like), find_routines(view, like) if config.routines else None
    if routines:
        weights["routines"] = routines.weights
    named = {name: weight for group in weights.values() for name, weight in group.items()}
    totals = view.sum_by_place(list(named.values()))
    by_place, last_lag = dict(zip(named, totals, strict=True)), view.last_lag()
    place_rows = torch.where(last_lag >= 0, inputs.row[view.visit[:, None] - last_lag.clamp(min=0)], -1)
    trajectory = inputs.trajectory[inputs.scored[view.targets]][:, None]
    rows, place = _choose(inputs, view, trajectory, by_place, last_lag, place_rows)
    anchor = place_rows.gather(1, (by_place["stay"] + 0.1 * by_place["last many"]).argmax(1, keepdim=True))

    is_filled, safe_rows = rows >= 0, rows.clamp(min=0)
    counts = totals.gather(2, place.expand(len(totals), -1, -1))
    overall = totals.sum(2, keepdim=True)
    shares = counts / (overall + 0.25)
    spread = [list(named).index(name) for name in _SPREAD + _ROUTINES_SPREAD * config.routines]
    sizes = [len(group) for group in weights.values()]
    groups = [
        *zip(weights, counts.log1p().split(sizes), strict=True),
        *zip(weights, (shares * 4).log1p_().split(sizes), strict=True),
    ]
    lag = last_lag.gather(1, place)
    is_seen, safe_lag = lag >= 0, lag.clamp(min=0)
    ages = view.age.gather(1, safe_lag)
    last_stay = ages - view.age.gather(1, (lag - 1).clamp(min=0))
    km = inputs.atlas.km[:, safe_rows]
    planes = {
        "counts": [is_seen, inputs.atlas.log_pois[safe_rows] * has_pois[:, None] / 3],
        "recency": [lag == 0, lag == 1, lag == 2, lag == 3, safe_lag.log1p() / 2, ages.log1p() / 3],
        "rhythm": [last_stay.clamp(min=0).log1p()],
        "distance": _geometry(view, km, inputs.atlas.km[:, anchor]),
        "surroundings": _surroundings(km, is_filled, torch.stack([shares[index] for index in spread])),
        "popularity": [inputs.other_visitors(trajectory, safe_rows) * has_popularity[:, None]],
    }
    manners = overall.new_zeros(len(rows), 0)
    if routines:
        traits = view.sum_by_place(routines.traits).gather(2, place.expand(len(routines.traits), -1, -1))
        planes["routines"] = list(traits / (counts[0] + 0.5))
        by_group = zip(weights, (overall[..., 0].log1p() / 2).split(sizes), strict=True)
        manners = torch.cat([routines.manners.T, *_blanked(by_group, config.without)]).T
    for name, values in planes.items():
        groups.append((name, torch.stack([plane.float() for plane in values]) * is_filled))
    groups.append(("counts", (~is_filled)[None].float()))
    features = torch.cat(_blanked(groups, config.without)).to(dtype)
    return Shortlist(rows, features.permute(1, 2, 0), anchor[:, 0], manners.to(dtype))


def _blanked(groups: Iterable[tuple[str, Tensor]], without: Sequence[str]) -> list[Tensor]:
    return [values * 0 if name in without else values for name, values in groups]


def _choose(
    inputs: Inputs, view: View, trajectory: Tensor, by_place: dict[str, Tensor], last_lag: Tensor, place_rows: Tensor
) -> tuple[Tensor, Tensor]:
    """Each slot's atlas row and place number."""
    nearest = inputs.atlas.nearest[inputs.row[view.visit]].long()
    nearest_place = inputs.place_number(trajectory, nearest)
    nearest_place *= nearest_place <= view.num_places  # a higher number is a place not yet visited
    promise = 2 * by_place["from here"] + by_place["from around"] + by_place["last many"] + 0.1 * by_place["visits"]
    promise = torch.where((last_lag >= 0) & inputs.atlas.is_candidate[place_rows], promise, 0)
    promise = F.pad(promise.scatter_(1, nearest_place, 0), (0, max(NUM_OWN - promise.shape[1], 0)))
    best, own_place = promise.topk(NUM_OWN)
    own_place = F.pad(own_place * (best > 0), (0, 1))
    return torch.cat([nearest, place_rows.gather(1, own_place)], 1), torch.cat([nearest_place, own_place], 1)


@compilable
def _geometry(view: View, km: Tensor, anchor_km: Tensor) -> list[Tensor]:
    here, previous = view.km[..., :1], view.km[..., 1:2]
    has_previous, has_earlier = view.place[:, 1:2] > 0, view.place[:, 2:3] > 0
    jump, last_jump, back = squared_km(km, here), squared_km(here, previous), squared_km(km, previous)
    straightness = ((back - jump - last_jump) / (2 * (jump * last_jump).sqrt() + 1e-3)).clamp(-1, 1)
    from_anchor = log_distance(squared_km(km, anchor_km))
    return [
        log_distance(jump),
        (1 + jump).reciprocal() * 2,
        log_distance(back) * has_previous,
        log_distance(squared_km(km, view.km[..., 2:3])) * has_earlier,
        straightness * has_previous,
        log_distance(squared_km(km, 2 * here - previous)) * has_previous,
        from_anchor / 2,
        from_anchor - log_distance(squared_km(here, anchor_km)),
    ]


@compilable
def _surroundings(km: Tensor, is_filled: Tensor, shares: Tensor) -> list[Tensor]:
    """How much of the user's habit lies around each slot, at two ranges."""
    apart = squared_km(km[..., None], km[..., None, :])
    apart += 1e6 * torch.eye(NUM_SLOTS, device=km.device)
    shares = (shares * is_filled).transpose(0, 1)
    spread = [shares @ fade(apart, reach**2) for reach in (0.8, 3)]
    return list((torch.cat(spread, 1) * 8).log1p_().unbind(1))
