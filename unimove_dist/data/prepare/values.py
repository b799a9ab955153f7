"""Cells as text, numbers and positions. What cannot be read becomes null."""

import polars as pl

_MISSING = ["", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n", "point empty"]
_WKB_POINT = b"\x01\x01\x00\x00\x00"  # little-endian, two dimensions
_NUMBER = r"[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?"

HIDDEN_CELL = 999  # the HuMob challenge's mark for a position to predict
MAX_CELL_INDEX = 10**9


def text(column: pl.Series) -> pl.Series:
    """Without surrounding spaces, and null when empty. pandas turns ids into floats, so 7.0 is "7"."""
    if column.dtype.is_float():
        whole = whole_numbers(column).cast(pl.String)
        return whole.fill_null(column.fill_nan(None).cast(pl.String))
    if column.dtype.is_integer():
        return column.cast(pl.String)
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    if column.dtype.is_nested() or column.dtype == pl.Object or column.dtype == pl.Duration:
        return pl.repeat(None, len(column), dtype=pl.String, eager=True)
    stripped = column.cast(pl.String).str.strip_chars()
    empty = (stripped == "").fill_null(False)
    return stripped.set(empty, None) if empty.any() else stripped


def is_missing(column: pl.Series) -> pl.Series:
    return text(column).str.to_lowercase().is_in(_MISSING).fill_null(True)


def numbers(column: pl.Series) -> pl.Series:
    """With a decimal point or a decimal comma."""
    if not (column.dtype.is_numeric() or column.dtype == pl.String):
        column = text(column)
    values = column.cast(pl.Float64, strict=False)
    if values.null_count() > column.null_count():
        plain = text(column).str.normalize("NFKC").str.replace_many([",", "\N{MINUS SIGN}"], [".", "-"])
        values = plain.cast(pl.Float64, strict=False)
    return values if values.is_finite().all() else values.set(~values.is_finite().fill_null(True), None)


def whole_numbers(column: pl.Series) -> pl.Series:
    """Not "1,000" or "1.000", which may be one or a thousand."""
    if column.dtype.is_float():
        return column.set((column != column.round()).fill_null(False), None).cast(pl.Int64, strict=False)
    if not (column.dtype.is_integer() or column.dtype == pl.String):
        column = text(column)
    values = column.cast(pl.Int64, strict=False)
    if column.dtype == pl.String and values.null_count() > column.null_count():
        plain = text(column)
        return whole_numbers(numbers(plain.set(plain.str.contains(r"[1-9]\d*[.,]000$").fill_null(False), None)))
    return values


def position_roles(found: dict[str, int]) -> tuple[str, ...]:
    """The roles that give a table's positions, if any do."""
    return next((way for way in (("lat", "lon"), ("point",), ("x", "y")) if found.keys() >= set(way)), ())


def positions(batch: pl.DataFrame) -> pl.DataFrame:
    """`lat` and `lon`, or the cell's `x` and `y`, both null unless both are valid; and whether they are `garbled`."""
    if "x" in batch.columns:
        cells = [batch["x"], batch["y"]]
        frame = pl.DataFrame({cell.name: whole_numbers(cell) for cell in cells})
        valid = pl.all_horizontal(pl.all().is_between(-MAX_CELL_INDEX, MAX_CELL_INDEX))
        placeholder = pl.all_horizontal(pl.all() == HIDDEN_CELL) & pl.lit("slot" in batch.columns)
    else:
        cells = [batch["point"]] if "point" in batch.columns else [batch["lat"], batch["lon"]]
        frame = _points(cells[0]) if len(cells) == 1 else pl.DataFrame({cell.name: numbers(cell) for cell in cells})
        valid = (pl.col("lat").abs() <= 90) & (pl.col("lon").abs() <= 180)
        placeholder = pl.all_horizontal(pl.all() == 0)  # what receivers write without a fix
    frame = frame.select(pl.when(valid & ~placeholder).then(pl.all()), garbled=~valid.fill_null(False))
    if frame["garbled"].any():
        return frame.with_columns(pl.col("garbled") & ~pl.any_horizontal(map(is_missing, cells)))
    return frame


def _points(column: pl.Series) -> pl.DataFrame:
    """GeoParquet's binary points, "POINT (lon lat)" and "[lon, lat]"."""
    if column.dtype == pl.Binary:
        point = pl.when(pl.first().bin.starts_with(_WKB_POINT)).then(pl.first())
        axes = {"lat": point.bin.slice(13, 8), "lon": point.bin.slice(5, 8)}
        return column.to_frame().select(**{name: raw.bin.reinterpret(dtype=pl.Float64) for name, raw in axes.items()})
    pattern = rf"(?i)^(?:(?:SRID=4326;)?POINT\s*Z?\s*\(|\[)\s*(?<lon>{_NUMBER})[\s,]+(?<lat>{_NUMBER})"
    return text(column).str.extract_groups(pattern).struct.unnest().select("lat", "lon").cast(pl.Float64)
