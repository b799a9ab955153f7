"""Removing the rows that cannot be used, each counted under its first fault."""

import numpy as np
import polars as pl

from unimove_dist.data.prepare.delimited import SURPLUS
from unimove_dist.data.prepare.ledger import NO_POSITION, TOO_MANY_FIELDS, UNREADABLE_POSITION, Ledger

Faults = dict[str, tuple[pl.Expr, tuple[str, ...]]]  # by reason: the rows that have it, and the roles to quote


def position_faults(rows: pl.DataFrame, roles: tuple[str, ...], required: bool) -> Faults:
    faults: Faults = {}
    if "garbled" in rows.columns:
        faults[UNREADABLE_POSITION] = pl.col("garbled"), roles
    if required:
        faults[NO_POSITION] = pl.col("x" if "x" in rows.columns else "lat").is_null(), roles
    return faults


def screen(rows: pl.DataFrame, as_written: pl.DataFrame, faults: Faults, ledger: Ledger, source: str) -> pl.DataFrame:
    ledger.rows += len(rows)
    if SURPLUS in as_written.columns and as_written[SURPLUS].count():
        faults = {TOO_MANY_FIELDS: (pl.lit(as_written[SURPLUS].str.strip_chars() != ""), (SURPLUS,)), **faults}
    found = rows.select(**{reason: condition for reason, (condition, _) in faults.items()})
    usable = np.ones(len(rows), bool)
    for reason, (_, roles) in faults.items():
        if found[reason].any() and (faulty := found[reason].fill_null(False).to_numpy() & usable).any():
            usable &= ~faulty
            ledger.dropped[reason] += int(faulty.sum())
            row = as_written.row(int(faulty.argmax()), named=True)
            cells = ", ".join(f"{role} {str(row[role] or '')[:60]!r}" for role in roles if role in row)
            ledger.examples.setdefault(reason, f"{cells} of {source}")
    rows = pl.DataFrame([column for column in rows if column.name != "garbled"])
    return rows if usable.all() else rows.filter(usable)
