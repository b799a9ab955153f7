"""Users' visits as the trajectories that training would cut, each running on to the visit after it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unimove_dist.data.batch import Batch, OpenBlock
from unimove_dist.data.prepare.options import Options
from unimove_dist.data.ragged import offsets_of, owners, ranges, run_starts
from unimove_dist.data.timelines import (
    COUNTED,
    END,
    FIRST_TARGET,
    MAX_TRAJECTORY_VISITS,
    SCORED,
    START,
    USER,
    Timelines,
)
from unimove_dist.data.windows import cut_windows

_BATCH_TOKENS = 8192  # with fewer, the threads wait for Python's lock


@dataclass(frozen=True)
class Visits:
    """One value a visit, by user and time."""

    user: np.ndarray  # numbered from 0
    location: np.ndarray
    minute: np.ndarray
    split: np.ndarray  # no window reaches across a change
    is_counted: np.ndarray
    has_given_targets: bool = False


def open_ended(visits: Visits, options: Options, only_next: bool) -> Timelines:
    """Each user gets a stand-in for their next visit. The targets are those, or else all but each user's first."""
    starts = run_starts(visits.user)
    lengths = np.diff(starts, append=len(visits.user))
    user_offsets = offsets_of(lengths + 1)
    source = np.minimum(ranges(starts, lengths + 1), np.repeat(starts + lengths - 1, lengths + 1))
    flags = (visits.is_counted[source] * COUNTED | SCORED * (not only_next)).astype(np.uint8)
    flags[user_offsets[1:] - 1] = SCORED * only_next

    stretch = owners(np.diff(run_starts(visits.user, visits.split), append=len(visits.user)))
    windows = cut_windows(stretch, visits.minute, options.window_days, None, options.stride_days)
    windows[:, USER] = visits.user[windows[:, START]]
    windows[:, START:] += windows[:, USER, None]
    first_visit, covered = user_offsets[windows[:, USER]], np.append(0, windows[:-1, END])
    if visits.has_given_targets:  # `prepare` then lets a window take in the visit before it
        windows[:, START] = np.maximum(np.minimum(windows[:, START], covered - 1), first_visit)
    windows[:, FIRST_TARGET] = np.maximum(covered, first_visit) + 1
    windows[:, END] += 1
    if only_next:
        windows = windows[windows[:, END] == user_offsets[windows[:, USER] + 1]]
        windows[:, FIRST_TARGET] = windows[:, END] - 1
    return Timelines(visits.location[source], visits.minute[source], flags, user_offsets, _within_limit(windows))


def batches(timelines: Timelines, history: int) -> Iterator[Batch]:
    """All trajectories, in order."""
    block, windows = OpenBlock(timelines, 0, 0, 0), timelines.trajectories
    seen = np.minimum(windows[:, START] - timelines.user_offsets[windows[:, USER]], history)
    sizes = windows[:, END] - windows[:, START] + seen // 16  # history is far cheaper than tokens
    for rows in np.split(np.arange(len(windows)), run_starts(offsets_of(sizes)[:-1] // _BATCH_TOKENS)[1:]):
        yield block.cut(rows, history, np.zeros_like(rows), with_counted=True)


def _within_limit(windows: np.ndarray) -> np.ndarray:
    """A window with too many visits becomes several that overlap."""
    half, targets = MAX_TRAJECTORY_VISITS // 2, windows[:, END] - windows[:, FIRST_TARGET]
    step = np.where(windows[:, END] - windows[:, START] > MAX_TRAJECTORY_VISITS, half, targets)
    counts = -(-targets // step)
    pieces, step = windows[owners(counts)], np.repeat(step, counts)
    pieces[:, FIRST_TARGET] += ranges(np.zeros_like(counts), counts) * step
    pieces[:, END] = np.minimum(pieces[:, END], pieces[:, FIRST_TARGET] + step)
    pieces[:, START] = np.maximum(pieces[:, START], pieces[:, END] - MAX_TRAJECTORY_VISITS)
    return pieces
