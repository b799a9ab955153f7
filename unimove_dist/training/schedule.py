"""The learning rate: a linear warm-up, then half a cosine."""

import math

from unimove_dist.config import TrainConfig


def learning_rate(config: TrainConfig, step: int, total_steps: int) -> float:
    """For steps counted from 1. Neither the first nor the last gets 0, so even a run of one step learns."""
    warmup = math.ceil(config.warmup * total_steps)
    if step <= warmup:
        return config.learning_rate * step / warmup
    remaining = (1 + math.cos(math.pi * (step - warmup - 1) / (total_steps - warmup))) / 2
    return config.learning_rate * (config.final_rate + (1 - config.final_rate) * remaining)
