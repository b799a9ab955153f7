"""A batch as the model takes it: index tensors, worked out on the host while the device is busy."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unimove_dist.data.batch import Batch
from unimove_dist.data.ragged import offsets_of, owners, ranges, run_starts
from unimove_dist.data.timelines import MINUTES_PER_SLOT, SCORED, SLOTS_PER_DAY
from unimove_dist.model.atlas import Atlas
from unimove_dist.model.attention import Packing
from unimove_dist.model.transfer import to_device


class CitySpan(NamedTuple):
    city: int
    targets: slice


@dataclass(frozen=True)
class Places:
    """The distinct locations in each trajectory and its history, numbered from 1 in order of first visit."""

    number: Tensor  # [V]
    visits_before: Tensor  # [V] to the same place
    last_visit: Tensor  # [V] the one before to the same place, or the visit itself
    keys: Tensor  # sorted `pair_keys`, with a sentinel last
    key_number: Tensor
    counted_keys: Tensor  # likewise, for the locations whose visitor count includes the user
    most: int  # places in any one trajectory and its history


def pair_keys(trajectory: Tensor | np.ndarray, row: Tensor | np.ndarray) -> Tensor:
    return torch.as_tensor(trajectory) << 32 | torch.as_tensor(row)


def slot_of(minute: Tensor) -> Tensor:
    """The half-hour of the day."""
    return minute // MINUTES_PER_SLOT % SLOTS_PER_DAY


class Inputs:
    """A token is a visit of a trajectory, other than its last. Its target, if it has one, is the next visit.

    `cached` leaves out each trajectory's first tokens, which a `KeyValueCache` holds. `only_next` says that each
    trajectory's one target is its last visit, and that the model's weights are whole, as they are not under ZeRO 3.
    """

    def __init__(self, batch: Batch, atlas: Atlas, cached: np.ndarray | int = 0, only_next: bool = False) -> None:
        self.batch, self.atlas = batch, atlas
        device = atlas.device
        num_visits, num_tokens = batch.history + batch.length, batch.length - 1 - cached
        self._visit_offsets, self._owner = offsets_of(num_visits), owners(num_visits)
        self._row = batch.location + atlas.offsets[batch.city][self._owner]
        trajectory = owners(num_tokens)
        position = ranges(np.zeros_like(num_tokens) + cached, num_tokens)
        in_view = batch.history[trajectory] + position + 1
        visit = self._visit_offsets[trajectory] + in_view - 1
        scored = np.flatnonzero(
            (position + 1 >= batch.first_target[trajectory]) & (batch.flags[visit + 1] & SCORED > 0)
        )

        self.packing = Packing(num_tokens, device, only_next)
        self.row, self.minute = to_device(self._row, device), to_device(batch.minute, device)  # [V]
        self.key, self.city = to_device(batch.key, device), to_device(batch.city, device)  # by trajectory
        # [T]
        self.trajectory, self.position = to_device(trajectory, device), to_device(position, device)
        self.visit, self.in_view = to_device(visit, device), to_device(in_view, device)
        # [Q]
        self.scored = to_device(scored, device)
        self.target_trajectory, self.target_position = trajectory[scored], position[scored] + 1
        self.target_in_view = in_view[scored]
        self.target_location = batch.location[visit[scored] + 1]
        target_city = batch.city[self.target_trajectory]
        self.is_reachable = self.target_location < atlas.num_candidates[target_city]
        self.target = to_device(np.where(self.is_reachable, self.target_location, -1), device)
        # A batch without targets still names a city, so that every parameter gets a gradient on every rank.
        starts = run_starts(target_city).tolist() or [0]
        self.spans = [
            CitySpan(int(target_city[start]) if len(scored) else 0, slice(start, end))
            for start, end in zip(starts, [*starts[1:], len(scored)], strict=True)
        ]

    @property
    def num_tokens(self) -> int:
        return len(self.visit)

    @cached_property
    def places(self) -> Places:
        keys = pair_keys(self._owner, self._row).numpy()
        order = np.argsort(keys, kind="stable")
        starts = run_starts(keys[order])
        counts = np.diff(starts, append=len(keys))
        visits_before, last_visit, number = np.empty((3, len(keys)), np.int64)
        visits_before[order] = ranges(np.zeros_like(counts), counts)
        last_visit[order] = order[np.arange(len(keys)) - (visits_before[order] > 0)]
        seen = offsets_of(visits_before == 0)
        key_number = (seen[1:] - seen[self._visit_offsets[self._owner]])[order[starts]]
        number[order] = np.repeat(key_number, counts)
        counter = owners(self.batch.num_counted)
        counted_keys = pair_keys(counter, self.batch.counted + self.atlas.offsets[self.batch.city][counter]).numpy()
        sentinel = np.iinfo(np.int64).max
        columns = {
            "number": number,
            "visits_before": visits_before,
            "last_visit": last_visit,
            "keys": np.append(keys[order[starts]], sentinel),
            "key_number": np.append(key_number, 0),
            "counted_keys": np.append(counted_keys, sentinel),
        }
        tensors = {name: to_device(column, self.atlas.device) for name, column in columns.items()}
        return Places(**tensors, most=int(key_number.max(initial=0)))

    def place_number(self, trajectory: Tensor, row: Tensor) -> Tensor:
        """0 for a location that is none of the trajectory's places."""
        index, found = _find(self.places.keys, pair_keys(trajectory, row))
        return self.places.key_number[index] * found

    def other_visitors(self, trajectory: Tensor, row: Tensor) -> Tensor:
        """The log count of training users seen at a location, the trajectory's own user left out."""
        _, counted = _find(self.places.counted_keys, pair_keys(trajectory, row))
        return (self.atlas.visitors[row] - counted.float()).log1p_()

    def other_visitors_of_city(self, trajectories: np.ndarray, city: int) -> Tensor:
        """The same for all of a city's candidates, [trajectories, N], without a search for each."""
        visitors, counts = self.atlas.visitors[self.atlas.candidates(city)], self.batch.num_counted
        own = self.batch.counted[ranges(offsets_of(counts)[trajectories], counts[trajectories])]
        pairs = np.stack([owners(counts[trajectories]), own])[:, own < len(visitors)]
        row, location = to_device(pairs, visitors.device)
        logs = visitors.log1p().repeat(len(trajectories), 1)
        logs[row, location] = (visitors[location] - 1).log1p_()
        return logs


def _find(sorted_keys: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    index = torch.searchsorted(sorted_keys, keys)
    return index, sorted_keys[index] == keys
