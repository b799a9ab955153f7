"""Reading every visit once, and handing them back as chunks of whole users in shuffled order."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from unimove_dist.data.prepare.clock import ORIGIN
from unimove_dist.data.prepare.geography import Area
from unimove_dist.data.prepare.ledger import OUTSIDE_AREA
from unimove_dist.data.prepare.options import Options
from unimove_dist.data.prepare.spill import Spill
from unimove_dist.data.prepare.splits import split_by_time, split_by_users
from unimove_dist.data.prepare.threads import map_ahead
from unimove_dist.data.prepare.timestamps import MINUTE
from unimove_dist.data.prepare.visits import VisitReader
from unimove_dist.data.prepare.vocabulary import Vocabulary
from unimove_dist.errors import UserError

CHUNK_ROWS = 1_000_000
MAX_USER_ROWS = 10_000_000
_TIME_SPLIT_STEP = 30 * MINUTE


class Intake:
    """A chunk has the reader's columns, with `minute` for `local`, a `split`, and each text as its rank.

    Users are shuffled by a hash of their ids and chunks follow that order, so nothing depends on the order of the rows.
    """

    def __init__(self, reader: VisitReader, options: Options, area: Area | None, scratch: Path) -> None:
        self._reader = reader
        self._options = options
        self._vocabularies = {role: Vocabulary() for role in ("user", *reader.fields & {"location", "category"})}
        self._user_rows = np.zeros(1, np.int64)
        self._rows_at: list[pl.DataFrame] = []
        self.split_by = options.split_by or ("column" if "split" in reader.fields else "users")
        self.split_at: list[int] = []
        self.chunks = Spill(scratch)
        with Spill(scratch) as unsorted:
            for batch in _joined(map(self._encode, self._within(area)), CHUNK_ROWS):
                self._count(batch)
                unsorted.add(0, batch)
            self._ranks = {role: words.ranks(options.seed) for role, words in self._vocabularies.items()}
            self._scatter(unsorted)

    def names(self, role: str) -> pl.Series:
        """The text of each rank of `user`, `location` or `category`."""
        if role not in self._vocabularies:
            return pl.Series([""])
        return self._vocabularies[role].names()[np.argsort(self._ranks[role])]

    def _within(self, area: Area | None) -> Iterator[pl.DataFrame]:
        for batch in self._reader:
            inside = batch.filter(area.contains()) if area else batch
            self._reader.ledger.dropped[OUTSIDE_AREA] += len(batch) - len(inside)
            yield inside

    def _encode(self, batch: pl.DataFrame) -> pl.DataFrame:
        slot = self._options.slot_minutes
        columns = batch.to_dict() | {role: words.encode(batch[role]) for role, words in self._vocabularies.items()}
        nearest_slot = (columns.pop("local") + (slot * MINUTE // 2 - ORIGIN)) // (slot * MINUTE)
        return pl.DataFrame(columns | {"minute": (nearest_slot * slot).cast(pl.Int32)})

    def _count(self, batch: pl.DataFrame) -> None:
        user_rows = np.bincount(batch["user"].to_numpy(), minlength=len(self._user_rows))
        user_rows[: len(self._user_rows)] += self._user_rows
        self._user_rows = user_rows
        if user_rows.max() > MAX_USER_ROWS:
            raise UserError(
                f"One user is past the limit of {MAX_USER_ROWS:,} rows. Check the column with --columns user=COLUMN."
            )
        if self.split_by == "time":
            step = pl.col("instant") // _TIME_SPLIT_STEP * _TIME_SPLIT_STEP
            self._rows_at.append(batch.group_by(step).agg(rows=pl.len().cast(pl.Int64)))

    def _scatter(self, unsorted: Spill) -> None:
        if not unsorted:
            return
        split = pl.col("split")
        if self.split_by == "users":
            split = split_by_users(len(self._user_rows) - 1, self._options.split_shares)
        elif self.split_by == "time":
            split, self.split_at = split_by_time(pl.concat(self._rows_at), self._options.split_shares)
        rows_by_rank = self._user_rows[np.argsort(self._ranks["user"])]
        chunk_of_user = ((np.cumsum(rows_by_rank) - rows_by_rank) // CHUNK_ROWS).astype(np.uint32)

        def partition(batch: pl.DataFrame) -> dict[tuple[Any, ...], pl.DataFrame]:
            ranked = {role: ranks[batch[role].to_numpy()] for role, ranks in self._ranks.items()}
            batch = pl.DataFrame(batch.to_dict() | ranked).with_columns(split=split)
            if chunk_of_user[-1] == 0:
                return {(0,): batch}
            batch = batch.with_columns(chunk=chunk_of_user[ranked["user"]])
            return batch.partition_by("chunk", as_dict=True, include_key=False)

        for parts in map_ahead(partition, unsorted.drain()):
            for (chunk,), rows in parts.items():
                self.chunks.add(chunk, rows)


def _joined(batches: Iterable[pl.DataFrame], size: int) -> Iterator[pl.DataFrame]:
    """Batches of `size` rows or more, so that many small files cost no more than a large one."""
    waiting, rows = [], 0
    for batch in filter(len, batches):
        waiting.append(batch)
        rows += len(batch)
        if rows >= size:
            yield pl.concat(waiting, how="diagonal").rechunk()
            waiting, rows = [], 0
    if waiting:
        yield pl.concat(waiting, how="diagonal").rechunk()
