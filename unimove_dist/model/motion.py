"""What a visit is like relative to those before it. None of it names a place, so it carries over between cities."""

import torch
from torch import Tensor

from unimove_dist.data.timelines import MINUTES_PER_DAY
from unimove_dist.model.atlas import log_distance, squared_km
from unimove_dist.model.inputs import Inputs

NUM_MOTION_FEATURES = 40


def motion_features(inputs: Inputs, has_popularity: Tensor) -> Tensor:
    """[T, NUM_MOTION_FEATURES]"""
    visit, in_view, places = inputs.visit, inputs.in_view, inputs.places
    previous, earlier = (visit - (in_view - 1).clamp(max=lag) for lag in (1, 2))
    here, before, further = (inputs.atlas.km[:, inputs.row[index]] for index in (visit, previous, earlier))
    minute, last_visit, repeats = inputs.minute[visit], places.last_visit[visit], places.visits_before[visit]
    has_previous, lag = in_view > 1, visit - last_visit
    gap, jump = _log_gap(inputs.minute[previous], minute), log_distance(squared_km(here, before))
    clock = (minute % MINUTES_PER_DAY * (2 * torch.pi / MINUTES_PER_DAY))[:, None] * _steps(1, 4, gap)
    columns = [
        has_previous,
        in_view.log() / 3,
        gap / 2,
        jump * has_previous / 2,
        log_distance(squared_km(here, further)) * has_previous / 2,
        repeats == 0,
        repeats.log1p() / 2,
        repeats / in_view * 3,
        places.number[visit] / in_view * (repeats == 0),
        lag == 1,
        lag == 2,
        lag == 3,
        lag.log1p() / 2,
        _log_gap(inputs.minute[last_visit], minute) / 3,
        inputs.other_visitors(inputs.trajectory, inputs.row[visit]) * has_popularity,
        has_popularity,
    ]
    bumps = [_bumps(gap * 1.5, 0) * has_previous[:, None], _bumps(jump * 1.5, -2) * has_previous[:, None]]
    return torch.cat([torch.stack([column.float() for column in columns], 1), *bumps, clock.sin(), clock.cos()], 1)


def _log_gap(earlier: Tensor, later: Tensor) -> Tensor:
    """Times are local, so they step back when the clocks do."""
    return ((later - earlier).clamp(min=0) / 30).log1p()


def _steps(first: int, count: int, like: Tensor) -> Tensor:
    return torch.arange(first, first + count, device=like.device)


def _bumps(values: Tensor, first: int) -> Tensor:
    """A soft one-hot code over eight whole numbers."""
    return (1 - (values[:, None].clamp(first, first + 7) - _steps(first, 8, values)).abs()).relu()
