"""The Python interface. docs/using.md has examples."""

import os
import tempfile
import warnings
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict, Unpack, overload

import numpy as np
import polars as pl

from unimove_dist.data.prepare.options import Columns
from unimove_dist.inference import answers, generation
from unimove_dist.inference.reading import VisitFeed
from unimove_dist.inference.trained import Trained
from unimove_dist.inference.writing import at_least_one

if TYPE_CHECKING:  # pandas is optional, and help() would trigger a lazy import
    import pandas as pd

type Table = pl.DataFrame | pl.LazyFrame | str | os.PathLike[str] | list[Any]  # a list holds several
type AnyTable = Table | pd.DataFrame


class Reading(TypedDict, total=False):
    """How the visits are written, as for `prepare`."""

    columns: Columns
    encoding: str
    timezone: str
    clock: Literal["local", "utc"]
    date_order: Literal["dmy", "mdy", "ymd"]
    venues: AnyTable
    venue_columns: Columns


class Embeddings(NamedTuple):
    rows: pl.DataFrame  # what each vector stands for
    vectors: np.ndarray


class Predictor:
    """`city` may be left out where there is only one. A pandas frame gives a pandas frame, and all else a Polars one.

    Bad input raises UserError. Rows that could not be used, and visits outside the city's cells, raise a warning.
    """

    def __init__(self, trained: Trained) -> None:
        self._trained = trained

    @property
    def cities(self) -> list[str]:
        return list(self._trained.cities)

    @overload
    def predict(
        self, visits: Table, city: str | None = ..., top_k: int = ..., **how: Unpack[Reading]
    ) -> pl.DataFrame: ...
    @overload
    def predict(
        self, visits: pd.DataFrame, city: str | None = ..., top_k: int = ..., **how: Unpack[Reading]
    ) -> pd.DataFrame: ...
    def predict(self, visits: Any, city: str | None = None, top_k: int = 5, **how: Unpack[Reading]) -> Any:
        """Each user's `top_k` most likely next locations."""
        feed = self._feed(visits, city, how)
        return _like(visits, _collect(answers.next_locations(self._trained.at(city), feed, top_k), feed))

    @overload
    def score(self, visits: Table, city: str | None = ..., **how: Unpack[Reading]) -> pl.DataFrame: ...
    @overload
    def score(self, visits: pd.DataFrame, city: str | None = ..., **how: Unpack[Reading]) -> pd.DataFrame: ...
    def score(self, visits: Any, city: str | None = None, **how: Unpack[Reading]) -> Any:
        """Each visit's surprise in nats, given the user's earlier ones."""
        feed = self._feed(visits, city, how, keep_far=True)
        return _like(visits, _collect(answers.surprises(self._trained.at(city), feed), feed))

    @overload
    def extend(
        self, visits: Table, city: str | None = ..., days: int = ..., seed: int = ..., **how: Unpack[Reading]
    ) -> pl.DataFrame: ...
    @overload
    def extend(
        self, visits: pd.DataFrame, city: str | None = ..., days: int = ..., seed: int = ..., **how: Unpack[Reading]
    ) -> pd.DataFrame: ...
    def extend(self, visits: Any, city: str | None = None, days: int = 3, seed: int = 0, **how: Unpack[Reading]) -> Any:
        """Drawn visits for the `days` after each user's last."""
        feed = self._feed(visits, city, how)
        return _like(visits, _collect(generation.continuations(self._trained.at(city), feed, days, seed), feed))

    def generate(
        self, city: str | None = None, users: int = 100, days: int = 3, start: date | None = None, seed: int = 0
    ) -> pl.DataFrame:
        """Drawn visits of new users."""
        return pl.concat(generation.new_users(self._trained.at(city), users, days, start, seed))

    def location_embeddings(self, city: str | None = None) -> Embeddings:
        """The location tower's output for each of the city's candidates."""
        at = self._trained.at(city)
        return Embeddings(at.city.cells.head(len(at.keys)), at.keys.cpu().numpy().copy())

    def trajectory_embeddings(self, visits: AnyTable, city: str | None = None, **how: Unpack[Reading]) -> Embeddings:
        """The trajectory tower's state after each user's last visit."""
        feed = self._feed(visits, city, how)
        table = _collect(answers.trajectory_states(self._trained.at(city), feed), feed)
        return Embeddings(table.select("user"), table["embedding"].to_numpy(writable=True))

    def _feed(self, visits: Any, city: str | None, how: Reading, keep_far: bool = False) -> VisitFeed:
        sources = visits if isinstance(visits, list) else [visits]
        return VisitFeed(sources, self._trained.at(city).city, Path(tempfile.gettempdir()), keep_far, **how)


def load(
    run_or_model: str | os.PathLike[str], data: str | os.PathLike[str] | None = None, device: str = "cpu"
) -> Predictor:
    """An export, or a run's best checkpoint. `data` is a folder of prepared cities to use instead of its own."""
    return Predictor(Trained(Path(run_or_model), None if data is None else os.fspath(data), device))


def _collect(tables: Iterable[pl.DataFrame], feed: VisitFeed) -> pl.DataFrame:
    table = pl.concat(at_least_one(tables))
    if losses := feed.losses():
        warnings.warn(" ".join(losses), stacklevel=3)
    return table if table["user"].is_sorted() else table.sort("user", maintain_order=True)


def _like(visits: Any, table: pl.DataFrame) -> Any:
    """Not `to_pandas`, which needs pyarrow."""
    if not hasattr(visits, "iloc"):
        return table
    import pandas as pd

    return pd.DataFrame({column.name: column.to_numpy(writable=True) for column in table})
