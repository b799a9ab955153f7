"""Index arithmetic for runs of different lengths stored end to end."""

import numpy as np


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Where each run starts, followed by the total."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Every `arange(start, start + length)`, joined."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def owners(lengths: np.ndarray) -> np.ndarray:
    """For each element, the index of its run."""
    return np.repeat(np.arange(len(lengths)), lengths)


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """The positions at which any of the keys changes, the first position included."""
    changed = np.zeros(len(keys[0]), bool)
    changed[:1] = True
    for key in keys:
        changed[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(changed)


def distinct_pairs(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct pairs of two non-negative 32-bit columns, in sorted order."""
    keys = np.sort(first.astype(np.int64) << 32 | second)
    keys = keys[run_starts(keys)]
    return keys >> 32, keys & 0xFFFFFFFF
