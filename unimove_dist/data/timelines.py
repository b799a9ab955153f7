"""Users' visits in time order, with their trajectories marked: what a shard's block holds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unimove_dist.data.ragged import distinct_pairs, offsets_of, owners, ranges

# `minute` is local wall-clock time, counted from a Monday 00:00 so that the weekday is a division away.
FIRST_MONDAY = np.datetime64("1969-12-29T00:00", "m")
MINUTES_PER_SLOT = 30
SLOTS_PER_DAY = 48
SLOTS_PER_WEEK = 7 * SLOTS_PER_DAY
MINUTES_PER_DAY = MINUTES_PER_SLOT * SLOTS_PER_DAY

# Bits of `flags`.
SCORED = 1  # may be a target
COUNTED = 2  # a training visit, so the city's visitor counts include it

# Columns of `trajectories`. All but USER index the visit arrays.
USER, START, FIRST_TARGET, END = range(4)

MAX_TRAJECTORY_VISITS = 2048


@dataclass(frozen=True)
class Timelines:
    """Whole users, one after another.

    A trajectory is the visits START to END of one user. Its targets are the SCORED visits from FIRST_TARGET on,
    and START < FIRST_TARGET < END. Trajectories are sorted by user and may overlap. A visit in none is only history.
    """

    location: np.ndarray  # [visits] int32, a row of the city's location table
    minute: np.ndarray  # [visits] int32
    flags: np.ndarray  # [visits] uint8
    user_offsets: np.ndarray  # [users + 1]
    trajectories: np.ndarray  # [trajectories, 4]

    @property
    def num_users(self) -> int:
        return len(self.user_offsets) - 1

    @property
    def num_targets(self) -> int:
        scored_before = offsets_of(self.flags & SCORED)
        return int((scored_before[self.trajectories[:, END]] - scored_before[self.trajectories[:, FIRST_TARGET]]).sum())

    @cached_property
    def counted_places(self) -> tuple[np.ndarray, np.ndarray]:
        """Offsets by user into the distinct locations whose visitor count includes that user."""
        counted = self.flags & COUNTED > 0
        user, location = distinct_pairs(owners(np.diff(self.user_offsets))[counted], self.location[counted])
        return offsets_of(np.bincount(user, minlength=self.num_users)), location

    def take_users(self, users: np.ndarray) -> Timelines:
        """These users, in this order."""
        starts = self.user_offsets[users]
        lengths = self.user_offsets[users + 1] - starts
        visits, user_offsets = ranges(starts, lengths), offsets_of(lengths)
        first = np.searchsorted(self.trajectories[:, USER], users)
        counts = np.searchsorted(self.trajectories[:, USER], users, side="right") - first
        trajectories = self.trajectories[ranges(first, counts)]
        trajectories[:, USER] = owners(counts)
        trajectories[:, START:] += np.repeat(user_offsets[:-1] - starts, counts)[:, None]
        return Timelines(self.location[visits], self.minute[visits], self.flags[visits], user_offsets, trajectories)
