"""The generator to beat: a Markov chain of the training users' moves, with gaps that depend on the time of day."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from unimove_dist.baselines.flows import count_flows
from unimove_dist.data.city import City
from unimove_dist.data.timelines import MINUTES_PER_DAY, MINUTES_PER_SLOT, SLOTS_PER_DAY, START
from unimove_dist.errors import UserError
from unimove_dist.inference.moves import SAMPLED_BLOCKS, MoveCounts
from unimove_dist.inference.sampling import Drawn


class MarkovChain:
    def __init__(self, city: City, counts: MoveCounts) -> None:
        even, odd = count_flows(city, 1)
        self._moves = even + odd
        if not self._moves.nnz:
            raise UserError(f"{city.name} has no training trajectories, so there is no Markov chain to compare with.")
        # From a place that no training user left, it goes on as from the nearest that one did.
        left, metres = np.flatnonzero(np.diff(self._moves.indptr)), np.nan_to_num(city.locations.metres)
        self._stand_in = left[KDTree(metres[left]).query(metres)[1]]
        self._stand_in[left] = left
        firsts = []
        for block in map(city.read_block, city.manifest.splits["train"][:SAMPLED_BLOCKS]):
            start = block.trajectories[:, START]
            firsts.append(np.stack([block.location[start], block.minute[start] % MINUTES_PER_DAY], 1))
        self._gaps, self._firsts = sparse.csr_array(counts.gaps + 1e-6), np.concatenate(firsts)

    def from_nothing(self, users: int, days: int, rng: np.random.Generator) -> Drawn:
        """Each starts as a training trajectory did."""
        location, minute = rng.choice(self._firsts, users).T
        return self.go_on(location, minute, np.full(users, days * MINUTES_PER_DAY), rng)

    def go_on(self, location: np.ndarray, minute: np.ndarray, until: np.ndarray, rng: np.random.Generator) -> Drawn:
        """These visits, and those drawn after them."""
        user, steps = np.arange(len(location)), []
        while len(user):
            steps.append((user, location, minute))
            slot = minute // MINUTES_PER_SLOT
            minute = (slot + _draw_columns(self._gaps, slot % SLOTS_PER_DAY, rng)) * MINUTES_PER_SLOT
            location, going = _draw_columns(self._moves, self._stand_in[location], rng), minute < until[user]
            user, location, minute = user[going], location[going], minute[going]
        return Drawn.of_steps(steps)


def _draw_columns(counts: sparse.csr_array, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    chosen = counts[rows]
    totals = np.append(0, chosen.data.cumsum(dtype=np.float64))
    point = rng.uniform(totals[chosen.indptr[:-1]], totals[chosen.indptr[1:]])
    return chosen.indices[np.searchsorted(totals, point, side="right") - 1]
