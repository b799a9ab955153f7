"""For bidirectional models. Each token gets its own window, which ends at it, so none can see its target."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from unimove_dist.baselines.layers import token_keys
from unimove_dist.config import ModelConfig
from unimove_dist.model import randomness
from unimove_dist.model.inputs import Inputs
from unimove_dist.model.moe import FeedForward

WINDOW = 16
_CLOZE_SHARE = 0.25  # of the training windows hide one visit


class Windows(NamedTuple):
    visit: Tensor  # [T, K] oldest first
    is_real: Tensor  # [T, K] false before the first visit in view
    is_hidden: Tensor  # [T, K] to be guessed; never the last

    @classmethod
    def of(cls, inputs: Inputs, with_cloze: bool) -> Windows:
        lag = torch.arange(WINDOW - 1, -1, -1, device=inputs.visit.device)
        is_real = lag < inputs.in_view[:, None]
        chance, choice = randomness.uniform(token_keys(inputs, 2), 2).T[..., None]
        is_hidden = (lag == 1 + (choice * (WINDOW - 1)).long()) & (chance < _CLOZE_SHARE * with_cloze) & is_real
        return cls(inputs.visit[:, None] - lag * is_real, is_real, is_hidden)

    def hidden_locations(self, inputs: Inputs) -> Tensor:
        """-1 for one that is no candidate."""
        rows = inputs.row[self.visit[self.is_hidden]]
        return rows.where(inputs.atlas.is_candidate[rows], -1)


class BidirectionalEncoder(nn.ModuleList):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(_Block(config.width, config.heads) for _ in range(config.layers))

    def forward(self, hidden: Tensor, is_real: Tensor) -> Tensor:
        for block in self:
            hidden = block(hidden, is_real)
        return hidden


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.out, self.feed_norm, self.feed = nn.Linear(width, width), nn.LayerNorm(width), FeedForward(width)

    def forward(self, hidden: Tensor, is_real: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(hidden)).unflatten(2, (3, self.heads, hidden.shape[2] // self.heads))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        scores = (query @ key.mT * query.shape[3] ** -0.5).masked_fill(~is_real[:, None, None], -torch.inf)
        hidden = hidden + self.out((scores.softmax(3) @ value).transpose(1, 2).flatten(2))
        return hidden + self.feed(self.feed_norm(hidden), None)[0]
