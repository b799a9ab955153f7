"""UniMove's output: a distribution over each target's city, held in factors.

With a shortlist there are two levels. One softmax covers its slots, and its last slot's probability is shared among
all other locations by the towers. Training then needs the whole city only for targets that are off the shortlist.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unimove_dist.data.timelines import MINUTES_PER_SLOT
from unimove_dist.model.affinity import chosen_products
from unimove_dist.model.atlas import log_distance, squared_km
from unimove_dist.model.heads import NUM_GAPS
from unimove_dist.model.inputs import CitySpan
from unimove_dist.model.interface import Forecast
from unimove_dist.model.location_tower import FoldedTower
from unimove_dist.model.logits import RULED_OUT, CityLogits
from unimove_dist.model.shortlist import Shortlist
from unimove_dist.model.transfer import to_device


@dataclass(frozen=True)
class Prediction(Forecast):
    tower: FoldedTower
    state: Tensor  # [Q, D]
    intent: Tensor  # [Q, location width]
    shortlist: Shortlist | None = None
    slots: Tensor | None = None  # [Q, S] logits
    planes: Tensor | None = None  # [Q, planes] weights
    gaps: Tensor | None = None  # [Q, NUM_GAPS] logits

    def location_loss(self, span: CitySpan) -> Tensor:
        target = self.inputs.target[span.targets]
        features = self.inputs.atlas.features[self.inputs.atlas.candidates(span.city)]
        if self.shortlist is None:
            return CityLogits(*self.tower.factor(self.intent[span.targets], features)).cross_entropy(target)
        keys = self.tower.embed(features)
        locations, slot_logs = self._score_slots(span, keys)
        matches = (locations == target[:, None]) & (locations >= 0)
        matches[:, -1] = ~matches.any(1) & (target >= 0)
        # Picking out the targets that are off the shortlist would make a GPU wait for the host.
        chosen = np.flatnonzero(matches[:, -1]) if target.is_cpu else np.arange(len(target))
        off_list = target.where(matches[:, -1], -1)[to_device(chosen, target.device)]
        others = self._score_others(span, keys, locations, chosen).cross_entropy(off_list)
        return others - (slot_logs * matches).sum()

    def side_loss(self) -> Tensor:
        """Of the gap to the next visit."""
        if self.gaps is None:
            return self.expert_probability.new_zeros(())
        visit, minute = self.inputs.visit[self.inputs.scored], self.inputs.minute
        gap = minute[visit + 1] // MINUTES_PER_SLOT - minute[visit] // MINUTES_PER_SLOT
        return F.cross_entropy(self.gaps, gap.clamp(0, NUM_GAPS - 1), reduction="sum")

    def log_probabilities(self, span: CitySpan, keys: Tensor) -> Iterator[tuple[slice, Tensor]]:
        if self.shortlist is None:
            yield from CityLogits(self.intent[span.targets], keys).chunks()
            return
        locations, slot_logs = self._score_slots(span, keys)
        listed = slot_logs.masked_fill(locations < 0, -torch.inf)
        for rows, logs in self._score_others(span, keys, locations, np.arange(len(locations))).chunks():
            logs += slot_logs[rows, -1:]
            yield rows, logs.scatter_reduce_(1, locations[rows].clamp(min=0), listed[rows], "amax")

    def location_embeddings(self, city: int) -> Tensor:
        return self.tower.embed(self.inputs.atlas.features[self.inputs.atlas.candidates(city)])

    def _score_slots(self, span: CitySpan, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Each slot's location in the city, or -1, and its log-probability."""
        assert self.shortlist is not None and self.slots is not None
        locations = (self.shortlist.rows[span.targets] - self.inputs.atlas.candidates(span.city).start).clamp(min=-1)
        is_open = locations >= 0
        affinity = chosen_products(self.intent[span.targets], keys, locations.clamp(min=0)) * is_open
        is_open = torch.cat([is_open[:, :-1], is_open.sum(1, keepdim=True) < len(keys)], 1)
        return locations, (self.slots[span.targets] + affinity).masked_fill(~is_open, RULED_OUT).log_softmax(1)

    def _score_others(self, span: CitySpan, keys: Tensor, listed: Tensor, chosen: np.ndarray) -> CityLogits:
        """For the `chosen` targets of the span: distance from here, distance from the anchor and popularity count."""
        assert self.shortlist is not None and self.planes is not None
        inputs, atlas = self.inputs, self.inputs.atlas
        targets = to_device(chosen + span.targets.start, keys.device)
        candidates, tokens = atlas.candidates(span.city), inputs.scored[targets]
        origins = atlas.km[:, torch.stack([inputs.row[inputs.visit[tokens]], self.shortlist.anchor[targets]]), None]
        distinct, number = np.unique(inputs.target_trajectory[span.targets][chosen], return_inverse=True)
        trajectory = to_device(number, keys.device)

        def planes(rows: slice) -> list[Tensor]:
            first, last = number[rows][[0, -1]].tolist()
            popularity = inputs.other_visitors_of_city(distinct[first : last + 1], span.city)
            distances = log_distance(squared_km(origins[:, :, rows], atlas.km[:, candidates]))
            return [*distances, popularity[trajectory[rows] - first]]

        return CityLogits(
            self.intent[targets], keys, self.planes[targets], planes, listed[targets - span.targets.start]
        )
