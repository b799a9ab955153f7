"""The paper's equations written plainly, on padded batches. The tests' reference, and the benchmark's rivals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unimove_dist.config import ModelConfig
from unimove_dist.data.batch import Batch
from unimove_dist.data.locations import Locations
from unimove_dist.data.ragged import offsets_of
from unimove_dist.model.kernels import gelu, with_aligned_rows

PAPER_LENGTH = 144
IGNORED = -100


class CityTable(NamedTuple):
    pois: Tensor
    coordinates: Tensor
    popularity: Tensor

    @classmethod
    def of(cls, city: Locations, device: torch.device | str = "cpu") -> CityTable:
        shares = city.poi_counts / city.poi_counts.sum(axis=1, keepdims=True).clip(min=1e-9)
        columns = (np.hstack([city.poi_counts, shares]), city.coordinates, city.popularity.astype(np.int64))
        return cls(*(torch.tensor(column, device=device) for column in columns))


def pad(batch: Batch, length: int | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Locations, time slots and targets, each [trajectories, length], of a batch without history."""
    position = np.arange(length or batch.length.max() - 1)
    is_real = position < batch.length[:, None] - 1
    visit = (offsets_of(batch.length)[:-1, None] + position) * is_real
    columns = (batch.location[visit] * is_real, batch.minute[visit] // 30 % 48 * is_real)
    columns += (np.where(is_real, batch.location[visit + 1].astype(np.int64), IGNORED),)
    return tuple(torch.from_numpy(column).long() for column in columns)


class Gelu(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        # The bf16 rival gets the faster kernel that we use.
        return gelu(values) if values.dtype == torch.bfloat16 else F.gelu(values, approximate="tanh")


def mlp(width: int, hidden: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, hidden), Gelu(), nn.Linear(hidden, width))


class Encoder(nn.Module):
    """Equation 4."""

    def __init__(self, num_categories: int, width: int) -> None:
        super().__init__()
        self.pois, self.coordinates = nn.Linear(2 * num_categories, width // 2), nn.Linear(2, width // 4)
        self.popularity = nn.Embedding(8, width // 4)

    def forward(self, pois: Tensor, coordinates: Tensor, popularity: Tensor) -> Tensor:
        dtype = self.pois.weight.dtype
        parts = [self.pois(pois.to(dtype)), self.coordinates(coordinates.to(dtype)), self.popularity(popularity)]
        return torch.cat(parts, -1)


class DeepAndCross(nn.Module):
    """Equations 5 to 7."""

    def __init__(self, width: int, cross: bool) -> None:
        super().__init__()
        self.gates = nn.ModuleList(nn.Linear(width, 1) for _ in range(2 * cross))
        self.shifts = nn.ParameterList(torch.zeros(width) for _ in self.gates)
        self.instead_of_cross = nn.Identity() if cross else mlp(width, width)
        self.deep, self.merge = mlp(width, 4 * width), nn.Linear(2 * width, width)

    def forward(self, encoded: Tensor) -> Tensor:
        crossed = self.instead_of_cross(encoded)
        for gate, shift in zip(self.gates, self.shifts, strict=True):
            crossed = encoded * gate(crossed) + shift + crossed
        return self.merge(torch.cat([crossed, self.deep(encoded)], -1))


class LoopedExperts(nn.Module):
    """Equations 9 to 12."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.top_k = config.top_k
        self.gate, self.noise = (nn.Linear(config.width, config.experts, bias=False) for _ in range(2))
        self.experts = nn.ModuleList(mlp(config.width, 4 * config.width) for _ in range(config.experts))
        self.draw: Callable[[Tensor], Tensor] = torch.randn_like

    def forward(self, hidden: Tensor) -> Tensor:
        logits = self.gate(hidden)
        if self.training:
            logits = logits + self.draw(logits) * F.softplus(self.noise(hidden))
        top, chosen = logits.topk(self.top_k)
        gates = torch.full_like(logits, -torch.inf).scatter(-1, chosen, top).softmax(-1)
        output = torch.zeros_like(hidden)
        for index, expert in enumerate(self.experts):
            is_routed = (chosen == index).any(-1)
            output[is_routed] += gates[is_routed][:, index, None] * expert(hidden[is_routed])
        return output


class Block(nn.Module):
    def __init__(self, config: ModelConfig, mixture: nn.Module) -> None:
        super().__init__()
        self.heads, self.mixture = config.heads, mixture
        self.attention_norm, self.mixture_norm = nn.LayerNorm(config.width), nn.LayerNorm(config.width)
        self.qkv, self.out = nn.Linear(config.width, 3 * config.width), nn.Linear(config.width, config.width)

    def forward(self, hidden: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(hidden)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        # Padding comes last, so the causal mask is the padding mask too.
        hidden = hidden + self.out(F.scaled_dot_product_attention(*qkv, is_causal=True).transpose(1, 2).flatten(2))
        return hidden + self.mixture(self.mixture_norm(hidden))


class PlainUniMove(nn.Module):
    def __init__(
        self, config: ModelConfig, num_categories: int, make_mixture: Callable[[ModelConfig], nn.Module] = LoopedExperts
    ) -> None:
        super().__init__()
        width = config.width
        self.visit_encoder, self.city_encoder = Encoder(num_categories, width), Encoder(num_categories, width)
        self.position, self.slot = nn.Embedding(PAPER_LENGTH, width), nn.Embedding(48, width)
        self.blocks = nn.Sequential(
            *(
                Block(config, make_mixture(config) if config.moe else mlp(width, 4 * width))
                for _ in range(config.layers)
            )
        )
        self.norm, self.intent = nn.LayerNorm(width), nn.Linear(width, width, bias=False)
        self.tower = DeepAndCross(width, config.cross)
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02)

    def forward(self, city: CityTable, location: Tensor, slot: Tensor, wanted: Tensor | None = None) -> Tensor:
        """Equations 8 and 13: logits for every position, or for the `wanted` ones."""
        hidden = self.visit_encoder(*(column[location] for column in city)) + self.slot(slot)
        hidden = self.blocks(hidden + self.position.weight[: location.shape[1]])
        intent = self.intent(self.norm(hidden if wanted is None else hidden[wanted]))
        keys = self.tower(self.city_encoder(*city))
        if keys.is_cuda and keys.dtype == torch.bfloat16:  # the bf16 rival gets aligned products, as we do
            return (intent @ with_aligned_rows(keys).T)[..., : len(keys)]
        return intent @ keys.T
