"""Cutting users' visits into trajectories."""

import numpy as np

from unimove_dist.data.ragged import owners, ranges, run_starts
from unimove_dist.data.timelines import MINUTES_PER_DAY

_DAYS_PER_USER = 2**32  # keeps users apart on one axis of days


def cut_windows(
    user: np.ndarray, minute: np.ndarray, days: int = 3, min_visits: int | None = 5, stride: int | None = None
) -> np.ndarray:
    """The `Timelines.trajectories` of visits sorted by user and time.

    A window opens every `stride` days from each user's first day. Where windows overlap, a visit is a target only in
    the first that holds it. With `min_visits=None`, any window that adds a visit is kept, even one without a target.
    """
    stride = stride or days
    user_starts = run_starts(user)
    rank = owners(np.diff(user_starts, append=len(user)))
    day = minute // MINUTES_PER_DAY
    # A clock that is put back across midnight does not reopen a window.
    day = np.maximum.accumulate(rank * _DAYS_PER_USER + day - day[user_starts][rank])
    active = day[run_starts(day)]
    origin, since = active - active % _DAYS_PER_USER, active % _DAYS_PER_USER
    # Each active day lists the windows that hold it but not the active day before it.
    last = since // stride
    first = np.maximum((since - days) // stride + 1, np.where(since > 0, np.roll(last, 1) + 1, 0))
    counts = np.maximum(last - first + 1, 0)
    opens = np.repeat(origin, counts) + ranges(first, counts) * stride
    starts, ends = np.searchsorted(day, opens), np.searchsorted(day, opens + days)
    if min_visits is not None:
        long_enough = ends - starts >= max(min_visits, 2)
        starts, ends = starts[long_enough], ends[long_enough]
    covered = np.append(0, ends[:-1])[: len(ends)]
    return np.stack([user[starts], starts, np.maximum(starts + 1, covered), ends], axis=1)[ends > covered]
