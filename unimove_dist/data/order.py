"""Which trajectories a step holds: index arithmetic with random access, and no reading."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from unimove_dist.data.ragged import offsets_of


def share_out(total: int, weights: Sequence[int]) -> list[int]:
    """Split `total` in proportion. No share falls as `total` grows, so consecutive splits give an even interleaving."""
    shares, remaining_weight = [], sum(weights)
    for weight in weights:
        shares.append((2 * total * weight + remaining_weight) // (2 * remaining_weight))
        total -= shares[-1]
        remaining_weight -= weight
    return shares


class CityOrder:
    """An endless shuffle of a city in which every pass holds each trajectory once.

    A pass puts the blocks in random order and cuts them into lanes. Consecutive positions take turns among the
    lanes, and each lane is shuffled a window at a time. So only about `shuffle_blocks` blocks are in use at once,
    and a rank that is dealt the same lanes in every step reads only their blocks.
    """

    def __init__(self, block_sizes: np.ndarray, group_size: int, shuffle_blocks: int, seed: Sequence[int]) -> None:
        self.size = int(block_sizes.sum())
        self._block_sizes, self._seed = block_sizes, list(seed)
        self._lanes = min(group_size, shuffle_blocks, self.size)
        self._window = max(shuffle_blocks * self.size // (len(block_sizes) * self._lanes), 1)
        self._arrange_pass = lru_cache(2)(self._draw_pass)
        self._shuffle_window = lru_cache(4)(self._draw_window)

    def lane(self, positions: np.ndarray) -> np.ndarray:
        return positions % self.size % self._lanes

    def locate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The block, and the row in it, at each position."""
        passes, offset = np.divmod(positions, self.size)
        in_lane, lane = np.divmod(offset, self._lanes)
        shortest, num_longer = divmod(self.size, self._lanes)
        window, in_window = np.divmod(in_lane, self._window)
        window_size = np.minimum(self._window, shortest + (lane < num_longer) - window * self._window)
        window_start = lane * shortest + np.minimum(lane, num_longer) + window * self._window
        blocks, rows = np.empty_like(positions), np.empty_like(positions)
        pending = np.ones(len(positions), bool)
        while pending.any():
            first = pending.argmax()
            alike = (passes == passes[first]) & (window == window[first]) & (window_size == window_size[first])
            order, offsets, rotation = self._arrange_pass(int(passes[first]))
            shuffle, lane_shift = self._shuffle_window(int(passes[first]), int(window[first]), int(window_size[first]))
            shuffled = shuffle[(in_window[alike] + lane_shift[lane[alike]]) % len(shuffle)]
            index = (window_start[alike] + shuffled + rotation) % self.size
            slot = np.searchsorted(offsets, index, side="right") - 1
            blocks[alike], rows[alike] = order[slot], index - offsets[slot]
            pending &= ~alike
        return blocks, rows

    def _draw_pass(self, number: int) -> tuple[np.ndarray, np.ndarray, int]:
        rng = np.random.default_rng([*self._seed, number, 0])
        order = rng.permutation(len(self._block_sizes))
        return order, offsets_of(self._block_sizes[order]), int(rng.integers(self.size))

    def _draw_window(self, number: int, window: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([*self._seed, number, window + 1])
        return rng.permutation(size), rng.integers(size, size=self._lanes)
