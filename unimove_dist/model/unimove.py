"""The whole model. `paper` and the default are two configurations of it."""

import zlib

import numpy as np
import torch
from torch import Tensor

from unimove_dist.config import ModelConfig
from unimove_dist.model import randomness
from unimove_dist.model.atlas import feature_sizes
from unimove_dist.model.heads import Heads, reads_habits
from unimove_dist.model.inputs import Inputs, slot_of
from unimove_dist.model.interface import Model
from unimove_dist.model.kernels import compute_dtype, without_autocast
from unimove_dist.model.location_tower import FoldedTower, LocationTower
from unimove_dist.model.moe import LocalExchange, MakeExchange
from unimove_dist.model.prediction import Prediction
from unimove_dist.model.shortlist import draw_up_shortlist
from unimove_dist.model.trajectory_tower import Block, Blocks, VisitEmbedding

_INIT_DEVIATION = 0.02


class UniMove(Model):
    def __init__(self, config: ModelConfig, num_categories: int, make_exchange: MakeExchange = LocalExchange) -> None:
        super().__init__(config)
        sizes = feature_sizes(config, num_categories)
        self.embedding = VisitEmbedding(config, sizes)
        self.blocks = Blocks(Block(config, make_exchange) for _ in range(config.layers))
        self.heads = Heads(config)
        self.location_tower = LocationTower(sizes, config.location_width or config.width, config.cross)

    def forward(self, inputs: Inputs, feature_dropout: float = 0, recompute: bool = False) -> Prediction:
        config, scored = self.config, inputs.scored
        # A trajectory may lose its POIs or its popularity, as in a city that has none.
        has_pois, has_popularity = (randomness.uniform(inputs.key, 2) >= feature_dropout).float()[inputs.trajectory].T
        has_popularity = has_popularity * ("popularity" not in config.without)
        hidden = self.embedding(inputs, has_pois, has_popularity)
        # Training routes every token, since the balance loss counts them all.
        wanted, noise = None if self.training else scored, self._router_noise(inputs)
        hidden, probability, chosen = self.blocks(hidden, inputs.packing, noise, recompute, wanted)
        shortlist = None
        if config.shortlist:
            dtype = compute_dtype(hidden)
            with without_autocast(hidden):
                shortlist = draw_up_shortlist(inputs, has_pois[scored], has_popularity[scored], config, dtype)
        slot = slot_of(inputs.minute[inputs.visit[scored]])
        parts = self.heads(hidden.index_select(0, scored) if self.training else hidden, shortlist, slot)
        parts["intent"] = parts["intent"] * has_pois[scored, None].to(parts["intent"].dtype)
        if shortlist is not None:
            kept = torch.ones_like(has_popularity) * ("distance" not in config.without)
            parts["planes"] = parts["planes"] * torch.stack([kept, kept, has_popularity], 1)[scored]
        return Prediction(inputs, probability, chosen, self.folded_tower(), shortlist=shortlist, **parts)

    def folded_tower(self) -> FoldedTower:
        return FoldedTower(*self.location_tower())

    def _router_noise(self, inputs: Inputs) -> Tensor | None:
        if not (self.training and self.config.moe):
            return None
        shape = (self.config.layers, self.config.experts)
        keys = randomness.derive(inputs.key[inputs.trajectory], inputs.position)
        return randomness.normal(keys, shape[0] * shape[1]).unflatten(1, shape)

    @torch.no_grad()
    def initialise(self, seed: int) -> None:
        """Each tensor and each expert has its own seed, so the result does not depend on which rank holds it."""
        for name, parameter, held in self.held_parameters():
            if name.endswith("bias"):
                parameter.zero_()
            elif name.endswith("norm.weight"):
                parameter.fill_(1)
            else:
                # The scorer has no norms and no residual path, so it needs weights that keep the signal's size.
                deviation = parameter.shape[-1] ** -0.5 if reads_habits(name) else _INIT_DEVIATION
                for expert, values in zip(held or [0], parameter if held else [parameter], strict=True):
                    state = np.random.SeedSequence([seed, zlib.crc32(name.encode()), expert]).generate_state(1)
                    values.normal_(0, deviation, generator=torch.Generator().manual_seed(int(state[0])))
