"""Drawing visits one after another, with their times, for many users at once."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unimove_dist.data.batch import Batch, OpenBlock
from unimove_dist.data.ragged import owners, ranges
from unimove_dist.data.timelines import (
    MAX_TRAJECTORY_VISITS,
    MINUTES_PER_DAY,
    MINUTES_PER_SLOT,
    SCORED,
    SLOTS_PER_DAY,
    Timelines,
)
from unimove_dist.errors import UserError
from unimove_dist.inference.moves import MoveCounts
from unimove_dist.inference.reach import Reach
from unimove_dist.inference.trained import CityModel
from unimove_dist.model.atlas import Atlas
from unimove_dist.model.cache import KeyValueCache
from unimove_dist.model.heads import NUM_GAPS
from unimove_dist.model.inputs import Inputs

_HEAD_WEIGHT = 4  # the time head counts as this many real gaps; chosen on validation users


@dataclass(frozen=True)
class Drawn:
    """One value a visit, by user and time."""

    user: np.ndarray  # the index of its prompt
    location: np.ndarray
    minute: np.ndarray

    @classmethod
    def of_steps(cls, steps: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Drawn:
        user, location, minute = (np.concatenate(column) for column in zip(*steps, strict=True))
        order = np.argsort(user, kind="stable")
        return cls(user[order], location[order], minute[order])


@torch.no_grad()
def continue_trajectories(
    at: CityModel, atlas: Atlas, prompts: Batch, until: np.ndarray, rng: np.random.Generator, reach: Reach | None = None
) -> Drawn:
    """Each prompt's last visit is a stand-in. From there on, visits are drawn up to the minute `until`."""
    if not at.model.config.time_head:
        raise UserError("This model has no time head, so it cannot say when. Train one with model.time_head=true.")
    paths, cache, steps = _Paths(prompts), KeyValueCache(len(prompts)), []
    reach = reach or Reach.of_users(prompts, atlas)
    active, cached = np.arange(len(prompts)), np.zeros(len(prompts), np.int64)
    while len(active):
        inputs = Inputs(paths.batch(active, at.history), atlas, cached[active])
        inputs.packing = cache.packing(inputs, active)
        prediction = at.model(inputs)
        here, now = (column[active, paths.count[active] - 1] for column in (paths.location, paths.minute))
        chunks = prediction.log_probabilities(inputs.spans[0], at.keys)
        location = np.concatenate([_draw(reach.correct(logs.exp_(), active[r], here[r]), rng) for r, logs in chunks])
        slot = now // MINUTES_PER_SLOT
        gap = _draw(_with_city_nights(prediction.gaps.softmax(1), slot % SLOTS_PER_DAY, at.city.moves), rng)
        minute = np.maximum((slot + paths.recall_gaps(active, gap, rng)) * MINUTES_PER_SLOT, now)
        going = minute < until[active]
        active, location, minute = active[going], location[going], minute[going]
        steps.append((active, location, minute))
        paths.append(active, location, minute, at.city.options.window_days)
        cached = paths.count - paths.start - 1
    return Drawn.of_steps(steps)


def _with_city_nights(gaps: Tensor, slot: np.ndarray, moves: MoveCounts) -> Tensor:
    """The city's counts say whether a day's visits are over, and when they start again. The time head is never trained
    on a gap that runs past the end of a trajectory, so it would keep people up."""
    city = torch.from_numpy(moves.gaps[slot]).to(gaps) + _HEAD_WEIGHT * gaps
    is_today = torch.from_numpy(slot[:, None] + np.arange(NUM_GAPS) < SLOTS_PER_DAY).to(gaps.device)
    by_city, by_head = ((weights * is_today).sum(1, keepdim=True) for weights in (city, gaps))
    return torch.where(is_today, gaps * by_city / by_head.clamp(min=1e-30), city)


def _draw(weights: Tensor, rng: np.random.Generator) -> np.ndarray:
    """A column for each row."""
    totals = weights.cumsum(1)
    shares = torch.from_numpy(1 - rng.random((len(totals), 1), np.float32)).to(totals.device)
    return torch.searchsorted(totals, shares * totals[:, -1:])[:, 0].cpu().numpy()


class _Paths:
    """Each user's visits so far, in a row of their own, with room for the next."""

    def __init__(self, prompts: Batch) -> None:
        sizes, self._prompts = prompts.history + prompts.length, prompts
        self.count, self.start = sizes - 1, prompts.history.copy()
        self.location, self.minute = np.zeros((2, len(prompts), 2 * sizes.max()), np.int64)
        where = owners(sizes), ranges(np.zeros_like(sizes), sizes)
        self.location[where], self.minute[where] = prompts.location, prompts.minute
        self._real_slots, self._num_real = self.minute[:, : sizes.max()] // MINUTES_PER_SLOT, self.count.copy()
        self._opened = self.minute[np.arange(len(prompts)), self.start] // MINUTES_PER_DAY

    def append(self, users: np.ndarray, location: np.ndarray, minute: np.ndarray, window_days: int) -> None:
        """A visit past its trajectory's days opens a new one, as in training."""
        if self.count.max() + 2 > self.location.shape[1]:
            self.location, self.minute = (np.hstack([rows, rows * 0]) for rows in (self.location, self.minute))
        count, days = self.count[users], minute // MINUTES_PER_DAY - self._opened[users]
        windows = days.clip(min=0) // window_days  # a clock may have been put back across midnight
        self.location[users, count], self.minute[users, count] = location, minute
        opens = (windows > 0) | (count - self.start[users] + 1 >= MAX_TRAJECTORY_VISITS)
        self.start[users[opens]] = count[opens]
        self._opened[users] += windows * window_days
        self.count[users] += 1

    def recall_gaps(self, users: np.ndarray, drawn: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The time head does not see a user's hours, so their real gaps from about this time of day compete with its
        draw: the more there are, the more often one of them is taken."""
        slot, now = self._real_slots[users], self.minute[users, self.count[users] - 1] // MINUTES_PER_SLOT
        offset = (slot[:, :-1] - now[:, None] + 1) % SLOTS_PER_DAY - 1
        gaps = np.diff(slot) + offset  # to arrive at the same time of day
        is_alike = (offset <= 1) & (np.arange(gaps.shape[1]) < self._num_real[users, None] - 1)
        totals = (is_alike & (gaps >= np.diff(slot).clip(0, 1)) & (gaps < NUM_GAPS)).cumsum(1)
        ticket = rng.random(len(users)) * (totals[:, -1] + _HEAD_WEIGHT)
        recalled = gaps[np.arange(len(users)), (totals > ticket[:, None]).argmax(1)]
        # At most a visit a minute, so that time always moves on.
        earlier = self.count[users] - 1 - MINUTES_PER_SLOT
        is_full = (earlier >= 0) & (self.minute[users, earlier.clip(min=0)] // MINUTES_PER_SLOT == now)
        return np.maximum(np.where(ticket < totals[:, -1], recalled, drawn), is_full)

    def batch(self, users: np.ndarray, history: int) -> Batch:
        offsets = np.arange(len(self.count) + 1) * self.location.shape[1]
        spans = np.stack([self.start, self.count, self.count + 1], 1) + offsets[:-1, None]
        flags = np.broadcast_to(np.uint8(SCORED), self.location.size)
        windows = np.column_stack([np.arange(len(spans)), spans])
        timelines = Timelines(self.location.ravel(), self.minute.ravel(), flags, offsets, windows)
        batch = OpenBlock(timelines, 0, 0, 0).cut(users, history, np.zeros_like(users), with_counted=False)
        return batch.with_counted_of(self._prompts, users)
