"""Text ids as small integers."""

import hashlib

import numpy as np
import polars as pl

_SLICE = 100_000


class Vocabulary:
    """Codes follow the order of reading. Code 0 stands for no value."""

    def __init__(self) -> None:
        self._dtype = pl.Categorical(pl.Categories.random())
        # Polars forgets the categories when the last series that uses them goes.
        self._anchor = pl.Series([""]).cast(self._dtype)

    def encode(self, names: pl.Series) -> pl.Series:
        codes = names.cast(self._dtype).to_physical()
        return codes.fill_null(0) if codes.has_nulls() else codes

    def names(self) -> pl.Series:
        return self._dtype.categories.to_series()

    def ranks(self, seed: int = 0) -> np.ndarray:
        """Each code's place in a shuffled order that depends on the ids alone. 0 stays 0."""
        names = self.names()
        if len(names) <= 2:  # one id needs no shuffle, and one user's answer should not wait for it
            return np.arange(len(names), dtype=np.uint32)
        digests = np.concatenate(
            [_digests(names[start : start + _SLICE], seed) for start in range(0, len(names), _SLICE)]
        )
        table = pl.DataFrame({"name": names, "digest": digests})
        order = table.select(pl.arg_sort_by(pl.col("name") != "", "digest", "name")).to_series().to_numpy()
        ranks = np.empty(len(order), np.uint32)
        ranks[order] = np.arange(len(order))
        return ranks


def _digests(names: pl.Series, seed: int) -> np.ndarray:
    """Not Polars' hash, which may change between its releases and would move users between splits."""
    # "A7" and "a7", or "7" and "7.0", stay two ids, but saving a file the other way moves nobody.
    plain = names.str.to_lowercase().str.replace(r"[.,]0+$", "").cast(pl.Binary).to_list()
    key = seed.to_bytes(8, "little")
    return np.frombuffer(b"".join(hashlib.blake2b(name, digest_size=8, key=key).digest() for name in plain), "<u8")
