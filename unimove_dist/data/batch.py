"""Trajectories cut from blocks, each with the history that the model may see."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from unimove_dist.data.ragged import offsets_of, ranges
from unimove_dist.data.timelines import Timelines


@dataclass(frozen=True)
class Batch:
    """Each trajectory's visits follow its history's, end to end. A city's trajectories are adjacent."""

    # One value a visit.
    location: np.ndarray
    minute: np.ndarray
    flags: np.ndarray
    # One value a trajectory.
    city: np.ndarray
    user: np.ndarray  # numbered within the city's split
    trajectory: np.ndarray  # likewise
    key: np.ndarray  # seeds all that is random about this trajectory in this step
    history: np.ndarray  # visits before the trajectory
    length: np.ndarray  # visits in it
    first_target: np.ndarray  # counted from its start
    num_counted: np.ndarray
    # The locations whose visitor count includes each trajectory's user, so that the model can leave the user out.
    counted: np.ndarray

    def __len__(self) -> int:
        return len(self.city)

    def with_counted_of(self, other: Batch, trajectories: np.ndarray) -> Batch:
        """For a batch that continues these trajectories of `other`."""
        num_counted = other.num_counted[trajectories]
        counted = other.counted[ranges(offsets_of(other.num_counted)[trajectories], num_counted)]
        return replace(self, num_counted=num_counted, counted=counted)

    @classmethod
    def join(cls, parts: Sequence[Batch]) -> Batch:
        if len(parts) == 1:
            return parts[0]
        if not parts:
            return cls(**{name: np.zeros(0, np.int64) for name in cls.__dataclass_fields__})
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])})


@dataclass(frozen=True)
class OpenBlock:
    """A block in memory, and where it stands in its split."""

    timelines: Timelines
    city: int
    first_user: int
    first_trajectory: int

    def cut(self, rows: np.ndarray, history: np.ndarray | int, key: np.ndarray, with_counted: bool) -> Batch:
        """These trajectories, each with up to `history` earlier visits."""
        return cut_blocks([self], np.array([len(rows)]), rows, history, key, with_counted)


def cut_blocks(
    blocks: Sequence[OpenBlock],
    counts: np.ndarray,
    rows: np.ndarray,
    history: np.ndarray | int,
    key: np.ndarray,
    with_counted: bool,
) -> Batch:
    """`counts` says how many of `rows` are of each block. A batch draws on dozens, so each costs only its lookups."""
    users, ends = [block.timelines for block in blocks], offsets_of(counts)

    def gather(arrays: list[np.ndarray], index: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        spans = zip(arrays, pairwise(offsets.tolist()), strict=True)
        return np.concatenate([array.take(index[start:end], axis=0) for array, (start, end) in spans])

    user, start, first_target, end = gather([each.trajectories for each in users], rows, ends).T
    context_start = np.maximum(start - history, gather([each.user_offsets for each in users], user, ends))
    visits, visit_ends = ranges(context_start, end - context_start), offsets_of(end - context_start)[ends]
    num_counted, counted = np.zeros_like(user), user[:0]
    if with_counted:
        offsets, places = map(list, zip(*(each.counted_places for each in users), strict=True))
        first = gather(offsets, user, ends)
        num_counted = gather(offsets, user + 1, ends) - first
        counted = gather(places, ranges(first, num_counted), offsets_of(num_counted)[ends])
    city, first_user, first_trajectory = np.repeat(
        [(block.city, block.first_user, block.first_trajectory) for block in blocks], counts, axis=0
    ).T
    return Batch(
        location=gather([each.location for each in users], visits, visit_ends),
        minute=gather([each.minute for each in users], visits, visit_ends),
        flags=gather([each.flags for each in users], visits, visit_ends),
        city=city,
        user=user + first_user,
        trajectory=rows + first_trajectory,
        key=key,
        history=start - context_start,
        length=end - start,
        first_target=first_target - start,
        num_counted=num_counted,
        counted=counted,
    )
