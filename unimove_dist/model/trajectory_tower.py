"""The trajectory tower: visit embeddings, then causal MoE Transformer blocks."""

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from unimove_dist.config import ModelConfig
from unimove_dist.data.timelines import SLOTS_PER_DAY
from unimove_dist.model.attention import Attention, Packing
from unimove_dist.model.inputs import Inputs, slot_of
from unimove_dist.model.location_tower import LocationEncoder
from unimove_dist.model.moe import FeedForward, MakeExchange, MixtureOfExperts
from unimove_dist.model.motion import NUM_MOTION_FEATURES, motion_features

NUM_POSITIONS = 144  # three days of half-hours; later visits share the last


class VisitEmbedding(nn.Module):
    def __init__(self, config: ModelConfig, feature_sizes: dict[str, int]) -> None:
        super().__init__()
        self.encoder = LocationEncoder(feature_sizes, config.width)
        self.position = nn.Embedding(NUM_POSITIONS, config.width)
        self.slot = nn.Embedding(SLOTS_PER_DAY, config.width)
        self.motion = nn.Linear(NUM_MOTION_FEATURES, config.width, bias=False) if config.motion else None

    def forward(self, inputs: Inputs, has_pois: Tensor, has_popularity: Tensor) -> Tensor:
        features = inputs.atlas.features[inputs.row[inputs.visit]]
        if "pois" in self.encoder.weights:
            features[:, : len(self.encoder.weights["pois"])] *= has_pois[:, None]
        dtype = self.slot.weight.dtype
        hidden = self.position(inputs.position.clamp(max=NUM_POSITIONS - 1))
        hidden = hidden + self.slot(slot_of(inputs.minute[inputs.visit]))
        hidden = hidden + features.to(dtype) @ self.encoder.matrix()
        if self.motion is not None:
            hidden = hidden + self.motion(motion_features(inputs, has_popularity).to(dtype))
        return hidden


class Block(nn.Module):
    def __init__(self, config: ModelConfig, make_exchange: MakeExchange) -> None:
        super().__init__()
        self.attention_norm, self.mixture_norm = nn.LayerNorm(config.width), nn.LayerNorm(config.width)
        self.attention = Attention(config.width, config.heads)
        self.mixture = (
            MixtureOfExperts(config.width, config.experts, config.top_k, make_exchange)
            if config.moe
            else FeedForward(config.width)
        )

    def forward(
        self, hidden: Tensor, packing: Packing, noise: Tensor | None, wanted: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        attended = self.attention(self.attention_norm(hidden), packing, wanted)
        hidden = attended + (hidden if wanted is None else hidden[wanted])
        output, probability, chosen = self.mixture(self.mixture_norm(hidden), noise)
        return hidden + output, probability, chosen


class Blocks(nn.ModuleList):
    def forward(
        self, hidden: Tensor, packing: Packing, noise: Tensor | None, recompute: bool, wanted: Tensor | None = None
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Returns the last hidden state, summed probabilities [layers, E] and each layer's chosen experts [T, top_k].

        If only some tokens are `wanted`, the last layer skips the others.
        """
        probabilities, choices = [], []
        for layer, block in enumerate(self):
            last = wanted if layer == len(self) - 1 else None
            arguments = (hidden, packing, None if noise is None else noise[:, layer], last)
            hidden, probability, chosen = (
                checkpoint(block, *arguments, use_reentrant=False, preserve_rng_state=False)
                if recompute
                else block(*arguments)
            )
            probabilities.append(probability)
            choices.append(chosen)
        return hidden, torch.stack(probabilities), choices
