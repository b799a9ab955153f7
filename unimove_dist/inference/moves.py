"""How far and when a city's training users move, with nothing of where or who."""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from unimove_dist.data.city import City
from unimove_dist.data.ragged import ranges
from unimove_dist.data.timelines import COUNTED, END, FIRST_TARGET, MINUTES_PER_SLOT, SLOTS_PER_DAY
from unimove_dist.model.atlas import squared_km
from unimove_dist.model.heads import NUM_GAPS

JUMP_BANDS = 16
SAMPLED_BLOCKS = 32  # users are shuffled, so the first blocks are a fair sample


@dataclass(frozen=True)
class MoveCounts:
    jumps: np.ndarray  # [JUMP_BANDS]
    gaps: np.ndarray  # [SLOTS_PER_DAY, NUM_GAPS] by the half-hour of leaving, and the half-hours to the next visit

    @classmethod
    def none(cls) -> MoveCounts:
        return cls(np.zeros(JUMP_BANDS, np.int64), np.zeros((SLOTS_PER_DAY, NUM_GAPS), np.int64))

    @classmethod
    def of(cls, city: City) -> MoveCounts:
        counts, km = cls.none(), torch.tensor(city.locations.metres.T / 1000)
        for block in map(city.read_block, city.manifest.splits["train"][:SAMPLED_BLOCKS]):
            # Jumps are those within trajectories, as the model is trained on. Sparse data has longer ones between them.
            first, end = block.trajectories[:, [FIRST_TARGET, END]].T
            target, location = np.unique(ranges(first, end - first)), block.location.astype(np.int64)
            np.add.at(counts.jumps, jump_bands(km[:, location[target - 1]], km[:, location[target]]).numpy(), 1)
            # Gaps from one trajectory to the next count too, or nights would seem rarer than they are.
            follows = np.isin(np.arange(len(block.flags)), block.user_offsets, invert=True)
            target = np.flatnonzero(follows & (block.flags & COUNTED > 0))
            left, arrived = block.minute[[target - 1, target]] // MINUTES_PER_SLOT
            np.add.at(counts.gaps, (left % SLOTS_PER_DAY, (arrived - left).clip(0, NUM_GAPS - 1)), 1)
        return counts

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(vars(self))

    @classmethod
    def from_bytes(cls, data: bytes) -> MoveCounts:
        return cls(**safetensors.numpy.load(data))


def jump_bands(first: Tensor, second: Tensor) -> Tensor:
    """Each reaches 1.5 times as far as the last, from just over 300 m: no edge lies on a whole number of cells."""
    return (squared_km(first, second) / 0.2002**2).log_().div_(2 * np.log(1.5)).clamp_(0, JUMP_BANDS - 1).long()
