"""The arithmetic that a step needs. tests/model/test_cost.py checks it against torch's counter."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unimove_dist.config import Config, ModelConfig
from unimove_dist.data.city import City
from unimove_dist.data.stream import count_groups
from unimove_dist.errors import UserError
from unimove_dist.model.atlas import feature_sizes
from unimove_dist.model.heads import NUM_TIME_LOGITS
from unimove_dist.model.motion import NUM_MOTION_FEATURES
from unimove_dist.model.shortlist import NUM_SLOTS, count_pair_features, count_user_features

_OFF_SHORTLIST = 0.25  # the share of targets that need the whole city, as seen on YJMob


@dataclass(frozen=True)
class Workload:
    """What one forward pass holds."""

    trajectories: float
    length: float  # targets a trajectory
    locations: float  # a city
    categories: int
    cities: float = 1

    @property
    def targets(self) -> float:
        return self.trajectories * self.length


def workload_of(cities: Sequence[City], config: Config) -> Workload:
    """An average global batch, with each city counted equally."""
    totals = [(city.manifest, city.manifest.totals("train")) for city in cities]
    sizes = [
        (split["targets"] / split["trajectories"], manifest.locations) for manifest, split in totals if split["targets"]
    ]
    if not sizes:
        raise UserError("None of these cities has training trajectories.")
    length, locations = np.mean(sizes, axis=0).tolist()
    categories = {name for manifest, _ in totals for name in manifest.categories}
    groups = count_groups(config.data.groups, config.train.batch_size, len(sizes))
    return Workload(config.train.batch_size, length, locations, len(categories), min(groups, len(sizes)))


def training_flops(config: ModelConfig, work: Workload) -> float:
    """Of the matrix products, forwards and backwards, with no padding and the location tower folded."""
    width, tower_width = config.width, config.location_width or config.width
    features = sum(feature_sizes(config, work.categories).values()) + 1
    mixture = width * (2 * config.experts + 8 * width * config.top_k) if config.moe else 8 * width**2
    per_target = config.layers * (4 * width**2 + width * (work.length + 1) + mixture) + width * tower_width
    per_target += width * NUM_TIME_LOGITS * config.time_head
    from_data = width * (features + NUM_MOTION_FEATURES * config.motion)  # these need no gradient for their input
    hidden = tower_width * (4 if config.cross else 5)
    basis, queries = hidden + features + 1, work.targets / work.cities
    if config.shortlist:
        size = config.shortlist_width
        per_target += (3 + config.routines) * width * size + NUM_SLOTS * size * size
        from_data += (NUM_SLOTS * count_pair_features(config) + count_user_features(config)) * size
        logits = work.locations * tower_width * (basis + _OFF_SHORTLIST * queries)
    else:
        logits = min(queries * basis * (tower_width + work.locations), work.locations * tower_width * (basis + queries))
    folding = hidden * tower_width * (tower_width + features)
    return 6 * (work.targets * per_target + work.cities * logits + folding) + 4 * (
        work.targets * from_data + work.cities * work.locations * features * hidden
    )
