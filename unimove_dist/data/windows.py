"""Cutting users' visits into trajectories."""

import numpy as np

from unimove_dist.data.ragged import run_starts
from unimove_dist.data.timelines import MINUTES_PER_DAY


def cut_windows(user: np.ndarray, minute: np.ndarray, days: int = 3, min_visits: int = 5) -> np.ndarray:
    """The `Timelines.trajectories` of visits sorted by user and time. Windows count from each user's first day."""
    day = minute // MINUTES_PER_DAY
    user_starts = run_starts(user)
    first_day = np.repeat(day[user_starts], np.diff(user_starts, append=len(user)))
    starts = run_starts(user, (day - first_day) // days)
    ends = np.append(starts[1:], len(user))[: len(starts)]
    return np.stack([user[starts], starts, starts + 1, ends], axis=1)[ends - starts >= max(min_visits, 2)]
