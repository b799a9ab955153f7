"""Users' visits, read and cleaned as `prepare` does, and placed on a city's stored locations."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from unimove_dist.data.prepare.cleaning import merge_repeats, place
from unimove_dist.data.prepare.intake import Intake
from unimove_dist.data.prepare.ledger import DUPLICATE, FAR_OUTSIDE, MERGED, NOT_IN_A_STAY
from unimove_dist.data.prepare.options import Columns, ReadOptions
from unimove_dist.data.prepare.places import positions_in
from unimove_dist.data.prepare.splits import split_at
from unimove_dist.data.prepare.tables import Source
from unimove_dist.data.prepare.venues import read_venues
from unimove_dist.data.prepare.visits import VisitReader
from unimove_dist.data.timelines import FIRST_MONDAY, MINUTES_PER_DAY, MINUTES_PER_SLOT
from unimove_dist.errors import UserError
from unimove_dist.inference.known_city import KnownCity
from unimove_dist.inference.sequences import Visits

_HELD_OUT = (0.0, 0.0, 1.0)


@dataclass(frozen=True)
class Chunk:
    users: pl.Series  # their own ids, by the numbers that `visits` uses
    visits: Visits
    new_metres: np.ndarray  # of the rows after the city's own, which only these visits know
    cells: pl.DataFrame  # describes all rows


class VisitFeed:
    """Chunks of whole users. `counts` and `without_visits` are complete after the last."""

    def __init__(
        self,
        sources: Sequence[Source],
        city: KnownCity,
        scratch: Path,
        keep_far: bool = False,
        venues: Source | None = None,
        venue_columns: Columns | None = None,
        **spelling: Any,
    ) -> None:
        if not sources:
            raise UserError("The list of visit tables is empty.")
        reading = ReadOptions.checked(**spelling)
        self.zone = zone = city.options.timezone or reading.timezone
        if reading.timezone not in (None, zone):
            raise UserError(f"{city.name} is in {zone}. Drop --timezone; for times in UTC, pass --clock utc.")
        changes = {**vars(reading), "timezone": zone, "split_shares": _HELD_OUT}
        self._options = city.options.model_copy(update=changes)
        self._city, self._scratch, self._keep_far = city, scratch, keep_far
        table = None if venues is None else read_venues(venues, venue_columns or {}, reading.encoding)
        extras = {"target", "split"} if city.source.get("split_by") == "column" else {"target"}
        self._reader = VisitReader(sources, self._options, table, city.options.own_locations, extras, note_losses=True)
        if not city.options.own_locations and ("lat" in self._reader.fields) != bool(city.area):
            kind = "latitudes and longitudes" if city.area else "cell numbers x and y"
            raise UserError(f"{city.name} was prepared from {kind}, so these visits need them too.")
        self.counts: Counter[str] = Counter()
        self.without_visits = pl.Series("user", [], pl.String)

    @property
    def has_dates(self) -> bool:
        return not self._reader.has_slots

    def losses(self) -> list[str]:
        """Sentences on what was not used as it stood, besides the merging that every input gets."""
        dropped, usual = self._reader.ledger.dropped.items(), (DUPLICATE, MERGED, NOT_IN_A_STAY)
        lost = {f"row(s) left out: {reason}": rows for reason, rows in dropped if reason not in usual}
        lost[f"visit(s) outside the known cells of {self._city.name}"] = self.counts["outside"]
        lost["user(s) without a usable visit"] = len(self.without_visits)
        return [f"{count:,} {what}." for what, count in lost.items() if count]

    def __iter__(self) -> Iterator[Chunk]:
        intake = Intake(self._reader, self._options, None, self._scratch)
        users, ids = intake.names("user").alias("user"), intake.names("location")
        is_answered = np.zeros(len(users), bool)
        with intake.chunks as chunks:
            self._refuse_another_city(chunks)
            for rows in chunks:
                visits = self._clean(rows)
                present, user = np.unique(visits["user"].to_numpy(), return_inverse=True)
                is_answered[present] = True
                if len(visits):
                    yield self._locate(visits, self._as_given(users[present]), user, ids)
        if self._city.options.own_locations and 0 < self.counts["visits"] == self.counts["unknown"]:
            example = self._city.keys[0]
            raise UserError(
                f"None of the visits' locations is one of {self._city.name}'s, such as {example!r}. Check --city."
            )
        left = users.filter(~is_answered)[1:]  # the first stands for no id
        if self._reader.users_with_losses:
            lost = pl.concat(self._reader.users_with_losses).unique()
            left = pl.concat([left, lost.filter(~lost.is_in(users.implode()))])
        self.without_visits = self._as_given(left.sort())
        self.counts.update(users=int(is_answered.sum()) + len(left), rows=self._reader.ledger.rows)

    def _as_given(self, users: pl.Series) -> pl.Series:
        (dtype, *others) = self._reader.user_types
        return users.cast(dtype) if dtype.is_numeric() and not others else users

    def _refuse_another_city(self, chunks: Iterable[pl.DataFrame]) -> None:
        city = self._city
        if city.area is None or "lat" not in self._reader.fields:
            return
        if not any(rows.select(city.area.contains().fill_null(True).any()).item() for rows in chunks):
            raise UserError(
                f"None of the visits is in {city.name}, which lies around {city.area.centre}. Check --city. If the "
                "axes are swapped, pass --columns lat=COLUMN,lon=COLUMN."
            )

    def _clean(self, rows: pl.DataFrame) -> pl.DataFrame:
        city, dropped = self._city, self._reader.ledger.dropped
        if cuts := city.source.get("split_at"):
            rows = rows.with_columns(split=split_at(*np.array(cuts, "datetime64[us]").astype(np.int64).tolist()))
        rows = place(rows, self._options, None if self._keep_far else city.area, city.grid, dropped, FAR_OUTSIDE)
        return merge_repeats(rows, self._options, dropped)

    def _locate(self, visits: pl.DataFrame, users: pl.Series, user: np.ndarray, ids: pl.Series) -> Chunk:
        city, known = self._city, len(self._city.locations)
        keys = ids[visits["key"]] if city.options.own_locations else visits["key"]
        row = positions_in(city.keys, keys)
        self.counts["unknown"] += row.null_count()
        metres, cells = np.zeros((0, 2)), city.cells
        if row.has_nulls():
            own = city.options.own_locations
            # Each user's own visits place an unknown id, so that no answer depends on who else is in the file.
            unknown = visits.with_columns(key=keys, owner=user * own).filter(row.is_null())
            unknown = unknown.with_columns(row=pl.struct("owner", "key").rank("dense") + (known - 1))
            position = pl.col("east", "north").fill_nan(None).mean()
            new = unknown.group_by("row").agg(pl.first("key"), position).sort("row")
            row = row.scatter(row.is_null().arg_true(), unknown["row"])
            metres = new.select("east", "north").to_numpy() if own else city.grid.centres(new["key"].to_numpy())
            names = new["key"] if city.own_ids else pl.repeat(None, len(new), dtype=cells["cell"].dtype, eager=True)
            cells = pl.concat([cells, city.describe(names, metres)])
        location, split = row.to_numpy(), visits["split"].to_numpy()
        is_candidate = location < city.locations.num_candidates
        self.counts.update(visits=len(visits), outside=int((~is_candidate).sum()))
        # A visit from the training period is in the city's visitor counts, from which the model leaves a user out.
        is_counted = (split == 0) & is_candidate & (city.locations.visitors[location * is_candidate] > 0)
        placed = Visits(user, location, visits["minute"].to_numpy(), split, is_counted, "target" in visits)
        return Chunk(users, placed, metres, cells)


def time_columns(minute: np.ndarray, has_dates: bool) -> dict[str, Any]:
    """In the form that the reader takes: local time, or day number and half-hour."""
    if has_dates:
        return {"time": (FIRST_MONDAY + minute.astype("timedelta64[m]")).astype("datetime64[us]")}
    return {"d": minute // MINUTES_PER_DAY, "t": minute % MINUTES_PER_DAY // MINUTES_PER_SLOT}
