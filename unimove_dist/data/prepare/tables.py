"""Any table (text, Parquet, a Polars or pandas frame) as batches whose columns are named by role."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from unimove_dist.data.prepare.columns import Roles
from unimove_dist.data.prepare.delimited import SURPLUS, DelimitedFile
from unimove_dist.errors import UserError

Source = Any  # a path, a Polars DataFrame or LazyFrame, or a pandas DataFrame
BATCH_ROWS = 500_000


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    found: dict[str, int]  # the index of each role's column
    read: Callable[[dict[str, int]], Iterator[pl.DataFrame]]

    def batches(self, roles: Collection[str]) -> Iterator[pl.DataFrame]:
        """Those of `roles` that the table has. Text files add SURPLUS."""
        return self.read({role: index for role, index in self.found.items() if role in roles})


def open_table(source: Source, roles: Roles, encoding: str) -> Table:
    if isinstance(source, str | os.PathLike):
        name, (header, read) = str(source), _open_file(Path(source), roles, encoding)
    elif isinstance(source, pl.DataFrame):
        name, (header, read) = "the frame", _open_polars(source)
    elif isinstance(source, pl.LazyFrame):
        name, (header, read) = "the frame", _open_lazy(source, "the frame")
    elif hasattr(source, "iloc") and hasattr(source, "columns"):
        name, (header, read) = "the frame", _open_pandas(source)
    else:
        raise UserError(f"Expected a path, or a pandas or Polars frame, and got {type(source).__name__}.")
    return Table(name, header, roles.find(header, name), read)


_Opened = tuple[list[str], Callable[[dict[str, int]], Iterator[pl.DataFrame]]]


def _open_file(path: Path, roles: Roles, encoding: str) -> _Opened:
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name its files, or add --format unimove for the UniMove release format.")
    if not path.is_file():
        raise UserError(f"{path} is not a regular file. Save it first." if path.exists() else f"{path} does not exist.")
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return _open_lazy(pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False), str(path))
    if magic == b"PK\x03\x04":
        raise UserError(f"{path} is a zip archive or a workbook. Unpack it, or save it as CSV.")
    text = DelimitedFile.sniff(path, encoding, roles.known_names())

    def read(wanted: dict[str, int]) -> Iterator[pl.DataFrame]:
        for block in text.blocks():
            yield block.select(SURPLUS, **{role: str(index) for role, index in wanted.items()})

    return text.header, read


def _open_polars(frame: pl.DataFrame) -> _Opened:
    def read(wanted: dict[str, int]) -> Iterator[pl.DataFrame]:
        return pl.DataFrame({role: frame.to_series(index) for role, index in wanted.items()}).iter_slices(BATCH_ROWS)

    return frame.columns, read


def _open_lazy(frame: pl.LazyFrame, name: str) -> _Opened:
    def unreadable(error: Exception) -> UserError:
        return UserError(f"Cannot read {name}: {str(error).splitlines()[0]}")

    def read(wanted: dict[str, int]) -> Iterator[pl.DataFrame]:
        chosen = frame.select(**{role: pl.nth(index) for role, index in wanted.items()})
        try:
            yield from chosen.collect_batches(chunk_size=BATCH_ROWS)
        except pl.exceptions.PolarsError as error:
            raise unreadable(error) from None

    try:
        return frame.collect_schema().names(), read
    except pl.exceptions.PolarsError as error:
        raise unreadable(error) from None


def _open_pandas(frame: Any) -> _Opened:
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)

    def read(wanted: dict[str, int]) -> Iterator[pl.DataFrame]:
        for start in range(0, len(frame), BATCH_ROWS):
            rows = frame.iloc[start : start + BATCH_ROWS]
            yield pl.DataFrame({role: _from_pandas(rows.iloc[:, index]) for role, index in wanted.items()})

    # Numbered columns are pandas' way of having no header.
    return [name if isinstance(name, str) else "" for name in frame.columns], read


def _from_pandas(column: Any) -> pl.Series:
    """Not `pl.from_pandas`, which needs pyarrow and refuses geometries and columns of mixed types."""
    if column.dtype.name == "category":
        codes = pl.Series(column.cat.codes.to_numpy()).replace(-1, None)
        return _from_pandas(column.cat.categories.to_series()).gather(codes)
    if zone := getattr(column.dtype, "tz", None):
        if str(zone) == "UTC":
            return pl.Series(column.dt.tz_localize(None).to_numpy("datetime64[us]")).dt.replace_time_zone("UTC")
    elif column.dtype.kind == "M":
        return pl.Series(column.to_numpy("datetime64[us]"))
    elif column.dtype.kind in "iufb" and (values := column.to_numpy()).dtype == column.dtype:
        return pl.Series(values)
    elif column.dtype.name not in ("str", "string") and (kind := column.dropna().infer_objects().dtype.kind) in "iuf":
        # Numbers that are nullable, or objects.
        numbers = pl.Series(column.to_numpy(f"{kind}8", na_value=0))
        return numbers.scatter(column.isna().to_numpy().nonzero()[0], None)
    if column.dtype.name == "geometry":
        return pl.Series(column.to_wkb().to_list(), dtype=pl.Binary)
    return pl.Series(column.astype("string").to_numpy(object, na_value=None).tolist(), dtype=pl.String)
