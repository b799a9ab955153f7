"""From the trajectory tower's last state to the parts of a prediction."""

import torch
from torch import Tensor, nn

from unimove_dist.config import ModelConfig
from unimove_dist.data.timelines import SLOTS_PER_DAY, SLOTS_PER_WEEK
from unimove_dist.model.products import Linear
from unimove_dist.model.shortlist import Shortlist, count_pair_features, count_user_features

NUM_PLANES = 3
NUM_GAPS = SLOTS_PER_WEEK  # in half-hours; the last stands for all longer ones
NUM_TIME_LOGITS = NUM_GAPS + SLOTS_PER_DAY


def reads_habits(parameter: str) -> bool:
    """Whether it belongs to the small networks on the user's counts."""
    return (".scorer." in parameter and ".steer." not in parameter) or ".manners." in parameter


def _activation(config: ModelConfig) -> nn.Module:
    return nn.SiLU() if config.shortlist_activation == "silu" else nn.ReLU(inplace=True)


class ShortlistScorer(nn.Module):
    """A small network on each slot's features, steered by the trajectory's state and by the other slots."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        size = config.shortlist_width
        self.steer = Linear(config.width, 3 * size)
        self.first = Linear(count_pair_features(config), size, bias=False)
        self.rivals = Linear(size, size, bias=False)
        self.second = Linear(size, size, bias=False)
        self.last = Linear(size, 1, bias=False)
        self.activation = _activation(config)

    def forward(self, state: Tensor, shortlist: Shortlist) -> Tensor:
        first_bias, second_bias, readout = self.steer(state)[:, None].chunk(3, dim=2)
        hidden = self.activation(self.first(shortlist.features) + first_bias)
        # The first feature is the log count of visits, so this averages the slots by how often they were visited.
        rivals = self.rivals(shortlist.features[:, None, :, 0].to(hidden.dtype).softmax(2) @ hidden)
        hidden = self.activation(self.second(hidden) + (second_bias + rivals))
        return (hidden * (readout + self.last.weight)).sum(2)


class Heads(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.width)
        self.intent = Linear(config.width, config.location_width or config.width, bias=False)
        self.scorer = ShortlistScorer(config) if config.shortlist else None
        self.manners = None
        if config.shortlist and config.routines:
            size = config.shortlist_width
            self.manners = nn.Sequential(
                Linear(count_user_features(config), size), _activation(config), Linear(size, config.width, bias=False)
            )
        self.planes = Linear(config.width, NUM_PLANES) if config.shortlist else None
        self.time = Linear(config.width, NUM_TIME_LOGITS) if config.time_head else None

    def forward(self, hidden: Tensor, shortlist: Shortlist | None, slot: Tensor) -> dict[str, Tensor]:
        """`slot` is the current visit's half-hour of the day."""
        state = self.norm(hidden)
        parts = {"state": state, "intent": self.intent(state)}
        if self.manners is not None and shortlist is not None:
            state = state + self.manners(shortlist.manners)
        if self.scorer is not None and self.planes is not None:
            parts |= {"slots": self.scorer(state, shortlist).float(), "planes": self.planes(state).float()}
        if self.time is not None:
            # A gap is likely for its length and for the time of day at which it ends.
            by_length, by_arrival = self.time(state).float().split([NUM_GAPS, SLOTS_PER_DAY], dim=1)
            arrival = (slot[:, None] + torch.arange(SLOTS_PER_DAY, device=slot.device)) % SLOTS_PER_DAY
            parts["gaps"] = by_length + by_arrival.gather(1, arrival).repeat(1, NUM_GAPS // SLOTS_PER_DAY)
        return parts
