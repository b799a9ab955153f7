"""Random numbers as a hash of a key, so that they do not depend on which rank or micro-batch holds a token."""

import torch
from torch import Tensor


def _signed(value: int) -> int:
    return value - 2**64


# The constants of SplitMix64 (Steele, Lea and Flood, 2014).
_STRIDE = _signed(0x9E3779B97F4A7C15)
_ROUNDS = ((30, _signed(0xBF58476D1CE4E5B9)), (27, _signed(0x94D049BB133111EB)))


def derive(keys: Tensor, index: Tensor) -> Tensor:
    """A new key for each pair of key and index."""
    keys = keys + (index + 1) * _STRIDE
    for shift, factor in _ROUNDS:
        keys = (keys ^ (keys >> shift & 2 ** (64 - shift) - 1)) * factor
    return keys


def uniform(keys: Tensor, count: int) -> Tensor:
    """`count` numbers strictly between 0 and 1 for each key."""
    bits = derive(keys[:, None], torch.arange(count, device=keys.device)) >> 41
    return (bits + 2**22 + 0.5).float() / 2**23


def normal(keys: Tensor, count: int) -> Tensor:
    return torch.erfinv(2 * uniform(keys, count) - 1) * 2**0.5
