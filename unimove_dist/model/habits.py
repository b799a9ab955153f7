"""What a user's visits so far say about each of their places: weighted counts, with no parameters.

Each target looks back over a window of visits, newest first, that ends at the visit before it. So nothing here can
depend on the target, and the cost grows in proportion to the history.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unimove_dist.data.timelines import MINUTES_PER_DAY
from unimove_dist.model.atlas import squared_km
from unimove_dist.model.compiling import compilable
from unimove_dist.model.inputs import Inputs
from unimove_dist.model.kernels import chunk_rows
from unimove_dist.model.transfer import to_device

_WINDOW_ELEMENTS = 2**15
HALF_MINUTE = 1 / 120  # keeps thresholds off whole minutes, where a device's rounding would decide
_LONG_HOURS = 5 + HALF_MINUTE
_LOOK_BEHIND = 2  # some weights of a visit depend on the two before it


class View(NamedTuple):
    """The visits in view of some targets. Column 0 is the current visit, and columns past the first visit are 0."""

    targets: Tensor  # [q] which of the batch's targets
    visit: Tensor  # [q] the current visit
    place: Tensor  # [q, W + 2] from 1
    age: Tensor  # [q, W + 2] hours before the current visit
    clock: Tensor  # [q, W + 2] hour of day
    is_first_today: Tensor  # [q, W + 2] no visit to the same place in the 12 hours before
    km: Tensor  # [2, q, W + 2]
    num_places: int

    @property
    def lag(self) -> Tensor:
        """[W] how many visits ago."""
        return torch.arange(self.place.shape[1] - _LOOK_BEHIND, device=self.place.device)

    def older(self, values: Tensor, steps: int = 0) -> Tensor:
        """[q, W] for each visit, the value of the one so many steps before it."""
        return values[:, steps : steps + self.place.shape[1] - _LOOK_BEHIND]

    def newer(self, values: Tensor) -> Tensor:
        """[q, W] for each visit, the value of the one after it, and 0 for the current one."""
        return torch.nn.functional.pad(self.older(values)[:, :-1], (1, 0))

    def sum_by_place(self, weights: list[Tensor]) -> Tensor:
        """Weights [q, W] to totals [weights, q, P + 1]. Place 0, which stands for none, totals 0."""
        place = self.place[:, :-_LOOK_BEHIND]
        totals = self.age.new_zeros(len(weights), len(place), self.num_places + 1)
        for total, weight in zip(totals, weights, strict=True):
            total.scatter_add_(1, place, weight.expand_as(place))
        totals[..., 0] = 0
        return totals

    def last_lag(self) -> Tensor:
        """How many visits ago each place was last seen, [q, P + 1], and -1 if it was not."""
        lags = torch.arange(self.place.shape[1], device=self.place.device).expand_as(self.place)
        last = self.place.new_full((len(self.place), self.num_places + 1), -1)
        last.scatter_reduce_(1, self.place, lags, "amin", include_self=False)[:, 0] = -1
        return last


def views(inputs: Inputs) -> Iterator[View]:
    """All targets, those with like amounts in view together."""
    if len(inputs.scored) == 0:
        return
    places, minute, device = inputs.places, inputs.minute, inputs.atlas.device
    visits = torch.arange(len(minute), device=device)
    is_first_today = (places.last_visit == visits) | (minute - minute[places.last_visit] > MINUTES_PER_DAY // 2)
    widest = int(inputs.target_in_view.max()) + _LOOK_BEHIND
    whole = torch.stack([places.number, minute, minute % MINUTES_PER_DAY, is_first_today]).int()
    # Reversed, so that a window read forwards goes back in time.
    whole, km = (
        torch.nn.functional.pad(table.flip(1), (0, widest)) for table in (whole, inputs.atlas.km[:, inputs.row])
    )
    order = np.argsort(-inputs.target_in_view, kind="stable")
    device_order, start = to_device(order, device), 0
    while start < len(order):
        width = int(inputs.target_in_view[order[start]]) + _LOOK_BEHIND
        end = start + chunk_rows(width + 64, device, _WINDOW_ELEMENTS)
        targets = device_order[start:end]
        tokens = inputs.scored[targets]
        visit = inputs.visit[tokens]
        visible = torch.arange(width, device=device) < inputs.in_view[tokens, None]
        place, minutes, clock, first = whole.unfold(1, width, 1)[:, len(minute) - 1 - visit] * visible
        age = (minutes[:, :1] - minutes).clamp_(min=0) * visible / 60
        window_km = torch.where(visible, km.unfold(1, width, 1)[:, len(minute) - 1 - visit], 0)
        num_places = min(width, places.most)
        yield View(targets, visit, place.long(), age, clock / 60, first.float(), window_km, num_places)
        start = end


class Likeness(NamedTuple):
    """How each visit in view resembles the current one."""

    gap: Tensor  # hours since the visit before it
    ahead: Tensor  # hours from now until its time of day, from -12 to 12
    is_here: Tensor
    is_previous: Tensor
    beside: Tensor
    near: Tensor
    around: Tensor
    near_previous: Tensor


@compilable
def likeness(view: View) -> Likeness:
    visible, distance = (view.place > 0).float(), squared_km(view.km, view.km[..., :1])
    beside, near, around = (fade(distance, km**2) * visible for km in (0.25, 1, 4))
    return Likeness(
        gap=(view.age[:, 1:] - view.age[:, :-1]).clamp_(min=0),
        ahead=(view.clock - view.clock[:, :1] + 12).remainder_(24).sub_(12),
        is_here=(view.place == view.place[:, :1]).float(),
        is_previous=(view.place == view.place[:, 1:2]) * visible,
        beside=beside,
        near=near,
        around=around,
        near_previous=fade(squared_km(view.km, view.km[..., 1:2]), 1.5**2) * visible * visible[:, 1:2],
    )


@compilable
def visit_weights(view: View, like: Likeness) -> dict[str, dict[str, Tensor]]:
    """Ways to weigh each visit in view, [q, W], by feature group."""
    older, newer, lag = view.older, view.newer, view.lag
    gap, ahead, is_here, is_previous, beside, near, around, near_previous = like
    age, stay = older(view.age), newer(gap)
    at_this_hour, at_this_part_of_day = peak(ahead, 0, 1.5), peak(ahead, 0, 5)
    on_this_weekday = peak((view.age + 84).remainder_(168), 84 - 3, 12) * (view.age > 84 + HALF_MINUTE)
    from_here, from_near, recent = older(is_here, 1), older(near, 1), fade(age, 72)
    return {
        "counts": {
            "visits": torch.ones_like(age[:1]),
            "days": older(view.is_first_today),
        },
        "recency": {
            "last few": fade(lag, 4),
            "last many": fade(lag, 32),
            "last hours": fade(age, 12),
            "last days": fade(age, 168),
        },
        "rhythm": {
            "stay": stay.log1p(),
            "long stay": (stay > _LONG_HOURS).float(),
            "after a long gap": (older(gap) > _LONG_HOURS).float(),
            "left at this hour": older(at_this_hour, 1),
            "soon": older(peak(ahead, 1, 2)) * (lag > 0),
            "later": older(peak(ahead, 5, 5)),
            "this weekday": older(on_this_weekday),
        },
        "transitions": {
            "from here": from_here,
            "from here lately": from_here * recent,
            "from here at this time": from_here * older(at_this_part_of_day, 1),
            "from here by the same way": from_here * older(is_previous, 2),
            "to here": newer(is_here),
            "two after here": older(is_here, 2),
            "from the previous place": older(is_previous, 1),
            "from beside": older(beside, 1),
            "from near": from_near,
            "from around": older(around, 1),
            "from near at this time": from_near * older(at_this_part_of_day, 1),
            "from near by a like way": from_near * older(near_previous, 2),
            "to near": newer(near),
        },
    }


def fade(values: Tensor, scale: float) -> Tensor:
    """From 1 at zero to a quarter at `scale`. Unlike an exponential it never reaches the slow denormal range."""
    return (values / scale).add_(1).square_().reciprocal_()


def peak(values: Tensor, centre: float, half_width: float) -> Tensor:
    return (values - centre).abs_().div_(-half_width).add_(1).relu_()
