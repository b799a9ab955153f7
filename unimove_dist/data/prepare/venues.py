"""A second table that says where each location id is."""

import polars as pl

from unimove_dist.data.prepare import values
from unimove_dist.data.prepare.columns import VENUE_NAMES, Roles
from unimove_dist.data.prepare.ledger import NO_LOCATION, Ledger
from unimove_dist.data.prepare.options import Columns
from unimove_dist.data.prepare.screening import position_faults, screen
from unimove_dist.data.prepare.tables import Source, open_table


def read_venues(source: Source, columns: Columns, encoding: str) -> pl.DataFrame:
    """One row a `location`, with the position and the `category` where the table has them."""
    roles = Roles(VENUE_NAMES, "--venue-columns", columns)
    table = open_table(source, roles, encoding)
    position = values.position_roles(table.found)
    if "location" not in table.found:
        raise roles.missing("location id", "location=A,lat=B,lon=C", table.header, table.name)
    ledger, parts = Ledger(), []
    for batch in table.batches({"location", "category", *position}):
        rows = pl.DataFrame({role: values.text(batch[role]) for role in ("location", "category") if role in batch})
        if position:
            rows = rows.hstack(values.positions(batch))
        faults = position_faults(rows, position, required=False)
        faults[NO_LOCATION] = pl.col("location").is_null(), ("location",)
        parts.append(screen(rows, batch, faults, ledger, table.name))
    ledger.check_table(table.name, "venues")
    # An id may be listed with several positions.
    middle = pl.selectors.numeric().quantile(0.5, "lower").cast(pl.Int64 if "x" in position else pl.Float64)
    return pl.concat(parts).group_by("location").agg(middle, pl.selectors.by_name("category", require_all=False).min())
