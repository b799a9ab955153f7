"""From a chunk's visits to each split's timelines."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from unimove_dist.data.prepare.options import Options
from unimove_dist.data.ragged import offsets_of, owners, run_starts
from unimove_dist.data.timelines import COUNTED, END, FIRST_TARGET, SCORED, START, USER, Timelines
from unimove_dist.data.windows import cut_windows


@dataclass(frozen=True)
class Assembled:
    timelines: Timelines
    own: np.ndarray  # [visits] whether a visit is of this split, and not an earlier split's kept as history


def assemble(visits: pl.DataFrame, split: int, options: Options) -> Assembled:
    """`visits` has user, minute, location, split and perhaps target, in time order. Later splits are left out."""
    users = visits.filter(pl.col("split") == split)["user"].unique()
    visits = visits.filter(pl.col("split") <= split, pl.col("user").is_in(users.implode()))
    user, minute, part = (visits[name].to_numpy() for name in ("user", "minute", "split"))
    user_offsets = np.append(run_starts(user), len(user))
    user = owners(np.diff(user_offsets))
    own = part == split
    scored = own & (visits["target"].to_numpy() > 0) if "target" in visits else own
    # No window reaches across a change of split.
    stretch = owners(np.diff(run_starts(user, part), append=len(user)))
    min_visits = None if "target" in visits else options.min_visits
    windows = cut_windows(stretch, minute, options.window_days, min_visits, options.stride_days)
    windows[:, USER] = user[windows[:, START]]
    if min_visits is None:
        windows = _covering_targets(windows, scored, user_offsets)
    windows = windows[own[windows[:, FIRST_TARGET]]]
    flags = (SCORED * scored | COUNTED * (part == 0)).astype(np.uint8)
    return Assembled(Timelines(visits["location"].to_numpy(), minute, flags, user_offsets, windows), own)


def _covering_targets(windows: np.ndarray, scored: np.ndarray, user_offsets: np.ndarray) -> np.ndarray:
    """A given target is scored even when it opens a window: the window then takes in the visit before it."""
    windows[:, FIRST_TARGET] = np.maximum(np.append(0, windows[:-1, END]), user_offsets[windows[:, USER]] + 1)
    scored_before = offsets_of(scored)
    windows = windows[scored_before[windows[:, END]] > scored_before[windows[:, FIRST_TARGET]]]
    windows[:, START] = np.minimum(windows[:, START], windows[:, FIRST_TARGET] - 1)
    return windows
