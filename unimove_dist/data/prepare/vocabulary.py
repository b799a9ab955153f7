"""Text ids as small integers."""

import hashlib

import numpy as np
import polars as pl


class Vocabulary:
    """Codes follow the order of reading. Code 0 stands for no value."""

    def __init__(self) -> None:
        self._dtype = pl.Categorical(pl.Categories.random())
        # Polars forgets the categories when the last series that uses them goes.
        self._anchor = pl.Series([""]).cast(self._dtype)

    def encode(self, names: pl.Series) -> pl.Series:
        return names.cast(self._dtype).to_physical().fill_null(0)

    def names(self) -> pl.Series:
        return self._dtype.categories.to_series()

    def ranks(self, seed: int = 0) -> np.ndarray:
        """Each code's place in a shuffled order that depends on the ids alone, whatever their case. 0 stays 0."""
        names = self.names()
        key = seed.to_bytes(8, "little")
        # Not Polars' hash, which may change between its releases and would move users between splits.
        digests = b"".join(
            hashlib.blake2b(name, digest_size=8, key=key).digest() for name in names.str.to_lowercase().cast(pl.Binary)
        )
        table = pl.DataFrame({"name": names, "digest": np.frombuffer(digests, "<u8")})
        order = table.select(pl.arg_sort_by(pl.col("name") != "", "digest", "name")).to_series().to_numpy()
        ranks = np.empty(len(order), np.uint32)
        ranks[order] = np.arange(len(order))
        return ranks
