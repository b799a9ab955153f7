"""Reading a table of points of interest."""

import polars as pl

from unimove_dist.data.prepare import values
from unimove_dist.data.prepare.categories import LEVEL_SEPARATOR
from unimove_dist.data.prepare.columns import OSM_KEYS, POI_LABELS, POI_NAMES, Roles
from unimove_dist.data.prepare.geography import Area
from unimove_dist.data.prepare.ledger import NO_LOCATION, OUTSIDE_AREA, UNREADABLE_COUNT, Ledger
from unimove_dist.data.prepare.options import Options
from unimove_dist.data.prepare.screening import Faults, position_faults, screen
from unimove_dist.data.prepare.tables import Source, open_table
from unimove_dist.errors import UserError

_CLOSED = "closed"


class PoiTable:
    """POIs as `label` and `count`, with a position or else a `location` id."""

    def __init__(self, source: Source, options: Options) -> None:
        roles = Roles(POI_NAMES, "--poi-columns", options.poi_columns)
        self._table = table = open_table(source, roles, options.encoding)
        self.name = table.name
        self.ledger = Ledger()
        by_id = options.own_locations and "location" in table.found
        self.place_roles = ("location",) if by_id else values.position_roles(table.found)
        if not self.place_roles:
            raise roles.missing("position", "lat=A,lon=B,category=C", table.header, table.name)
        if not table.found.keys() & POI_LABELS:
            raise roles.missing("category", "category=COLUMN", table.header, table.name)

    def read(self, area: Area | None) -> pl.DataFrame:
        """Only those in `area` are held, so the table may cover a country."""
        self.ledger, parts = Ledger(), []
        for batch in self._table.batches({*self.place_roles, *POI_LABELS, "count", "closed", "status"}):
            count = values.whole_numbers(batch["count"]) if "count" in batch else pl.lit(1, pl.Int64)
            rows = _labels(batch).with_columns(count=count)
            if self.place_roles == ("location",):
                rows = rows.with_columns(location=values.text(batch["location"]))
                faults: Faults = {NO_LOCATION: (pl.col("location").is_null(), self.place_roles)}
            else:
                rows = rows.hstack(values.positions(batch))
                faults = position_faults(rows, self.place_roles, required=True)
            faults[UNREADABLE_COUNT] = pl.col("count").fill_null(-1) < 0, ("count",)
            if area and "lat" in rows:
                faults[OUTSIDE_AREA] = ~area.contains(), ()
            faults[_CLOSED] = _is_closed(batch), ()
            parts.append(screen(rows, batch, faults, self.ledger, self.name))
        self.ledger.check_table(self.name, "POIs")
        if not sum(map(len, parts)):
            raise UserError(
                f"{self.name} has no open POI in the city. Check that it is this city's, and that its axes are not "
                "swapped (--poi-columns lat=COLUMN,lon=COLUMN)."
            )
        return pl.concat(parts)


def _is_closed(batch: pl.DataFrame) -> pl.Expr:
    closed = pl.repeat(False, len(batch), eager=True)
    if "closed" in batch:
        closed |= ~values.is_missing(batch["closed"])
    if "status" in batch:
        closed |= values.text(batch["status"]).str.contains("(?i)^(permanently.)?closed").fill_null(False)
    return pl.lit(closed)


def _labels(batch: pl.DataFrame) -> pl.DataFrame:
    """What the table says of each POI as one path, such as "shop > bakery", the most exact last."""
    levels = [pl.lit(_path(batch[role])) for role in reversed(POI_LABELS) if role in batch and role not in OSM_KEYS]
    tags = [f"{key} {LEVEL_SEPARATOR} " + pl.lit(values.text(batch[key])) for key in OSM_KEYS if key in batch]
    if tags:
        levels.insert(0, pl.coalesce(tags))
    return pl.select(label=pl.concat_str(levels, separator=f" {LEVEL_SEPARATOR} ", ignore_nulls=True))


def _path(column: pl.Series) -> pl.Series:
    """Overture nests its categories, and Foursquare lists several, of which the first counts."""
    if isinstance(column.dtype, pl.Struct):
        fields = column.struct.unnest()
        if "hierarchy" in fields and fields["hierarchy"].dtype == pl.List(pl.String):
            return fields["hierarchy"].list.join(f" {LEVEL_SEPARATOR} ")
        column = fields.get_column("primary", default=column)
    if isinstance(column.dtype, pl.List):
        column = column.list.first()
    text = values.text(column)
    # The same two, as a CSV export writes them.
    first = text.str.extract(r"""^(?:\[|\{.*?primary['"]?:)\s*['"]?([^'",\]}]+)""")
    return first.fill_null(text)
