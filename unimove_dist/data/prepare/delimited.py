"""Reading CSV and its relatives, a block at a time."""

import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import polars as pl

from unimove_dist.data.prepare.columns import simplify
from unimove_dist.errors import UserError

MAX_LINE = 1_000_000  # characters
BLOCK_CHARACTERS = 8_000_000
SURPLUS = "surplus"  # the column that holds a field past the table's width

_SEPARATORS = "\t;|, "  # a comma also occurs inside numbers, and a space inside times, so they come last
_SAMPLE_LINES = 200


@dataclass(frozen=True)
class DelimitedFile:
    path: Path
    encoding: str
    separator: str
    header: list[str]  # empty names when the file has none
    skipped_lines: int

    @classmethod
    def sniff(cls, path: Path, encoding: str, known_names: set[str]) -> DelimitedFile:
        """Find the separator and the header, which may stand under a title or be absent."""
        with _open(path, encoding) as file:
            sample = _read_block(file, MAX_LINE, path).split("\n")
        if "\0" in sample[0]:
            raise UserError(f"{path} is not {encoding} text. Save it as CSV or Parquet, or give its --encoding.")
        lines = {number: line for number, line in enumerate(sample) if line.strip(_SEPARATORS + '"')}
        if not lines:
            raise UserError(f"{path} is empty.")
        lines = dict(list(lines.items())[:_SAMPLE_LINES])
        layouts = [_layout(lines, separator, known_names) for separator in _SEPARATORS]
        _, separator, header, skipped_lines = max(layouts, key=lambda layout: layout[0])
        return cls(path, encoding, separator, header, skipped_lines)

    def blocks(self) -> Iterator[pl.DataFrame]:
        """Text columns named by index, and SURPLUS. Empty rows and repeats of the header are not rows."""
        with _open(self.path, self.encoding) as file:
            for _ in range(self.skipped_lines):
                file.readline()
            while text := _read_block(file, BLOCK_CHARACTERS, self.path):
                quoted = '"' in text and re.search(rf'(?m)(^|[{self.separator}]) {{0,99}}"', text) is not None
                if quoted:
                    text = self._trim_quoted(text + self._rest_of_quote(file, text))
                yield self._without_filler(self._parse(text, quoted))

    def _rest_of_quote(self, file: TextIO, text: str) -> str:
        rest, quotes = "", text.count('"')
        while quotes % 2 and len(rest) < MAX_LINE and (line := file.readline(MAX_LINE)):
            rest, quotes = rest + line, quotes + line.count('"')
        return rest

    def _trim_quoted(self, text: str) -> str:
        """Polars takes a space outside the quotes for part of the field."""
        if self.separator != " " and (' "' in text or '" ' in text):
            return re.sub(rf'(?m)(?<![^{self.separator}\n]) *("[^"]*+(?:""[^"]*+)*+") *', r"\1", text)
        return text

    def _parse(self, text: str, quoted: bool) -> pl.DataFrame:
        if self.separator == " ":
            text = re.sub(r"(?m)^ +| +(?= )", "", text)
        try:
            return pl.read_csv(
                text.encode(),
                has_header=False,
                separator=self.separator,
                quote_char='"' if quoted else None,
                schema=dict.fromkeys([*map(str, range(len(self.header))), SURPLUS], pl.String),
                truncate_ragged_lines=True,
                missing_columns="insert",
                extra_columns="ignore",
            )
        except pl.exceptions.ComputeError:
            stray = next((line for line in text.split("\n") if line.count('"') % 2), "")
            raise UserError(
                f"{self.path} has a quotation mark that neither opens nor closes a field{stray and ': '}{stray[:120]}. "
                'Remove it, or quote the field and write the mark twice ("").'
            ) from None

    def _without_filler(self, block: pl.DataFrame) -> pl.DataFrame:
        cells = [pl.col(column).str.strip_chars().fill_null("") for column in block.columns]
        # One column usually shows that there is nothing to remove.
        first = block.select(cells[0]).to_series()
        if not ((first == "").any() or (self.header[0] and first.str.ends_with(self.header[0]).any())):
            return block
        empty = pl.all_horizontal(cell == "" for cell in cells)
        named = (cell.str.strip_prefix("\ufeff") == name for cell, name in zip(cells, self.header, strict=False))
        return block.filter(~(empty | pl.all_horizontal(named)))


@contextmanager
def _open(path: Path, encoding: str) -> Iterator[TextIO]:
    with path.open("rb") as raw:
        is_gzip = raw.read(2) == b"\x1f\x8b"
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    try:
        with gzip.open(path, "rt", encoding=codec) if is_gzip else path.open(encoding=codec) as file:
            yield file
    except UnicodeError:
        raise UserError(
            f"{path} is not {encoding} text. Save it as UTF-8 CSV or as Parquet, or give its encoding, "
            "as in --encoding latin-1 or --encoding utf-16."
        ) from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path} is a damaged gzip file ({error}). Download or compress it again.") from None


def _read_block(file: TextIO, size: int, path: Path) -> str:
    """About `size` characters, up to the end of a line."""
    text = file.read(size) + file.readline(MAX_LINE + 1)
    start = 0
    while len(text) - start > MAX_LINE:
        start = text.rfind("\n", start, start + MAX_LINE + 1) + 1
        if not start:
            raise UserError(f"{path} has a line past the limit of {MAX_LINE:,} characters. Expected a row a line.")
    return text


def _layout(lines: dict[int, str], separator: str, known_names: set[str]) -> tuple[int, str, list[str], int]:
    """How well the separator fits, the separator, the header and the number of lines before the first row."""
    rows = {number: _split(line, separator) for number, line in lines.items()}
    width = max(Counter(map(len, rows.values())).items(), key=lambda item: (item[1], item[0]))[0]
    matches = {number: len(known_names.intersection(map(simplify, row))) for number, row in rows.items()}
    best = max(matches, key=lambda number: matches[number] * (len(rows[number]) >= min(width, 2)))
    # Words of a title must not pass for a header, so a space has to give the rows' width exactly.
    if matches[best] >= 2 and (separator != " " or len(rows[best]) == width):
        return matches[best], separator, rows[best], best + 1
    fit = int(width > 1)
    previous = None
    for number, row in rows.items():
        if sum(bool(re.match(r"[-+]?\d", cell)) for cell in row) >= 1 + (not all(row)) and len(row) >= width:
            break
        previous = number
    else:
        number = previous = next(iter(rows))
    if previous is not None and len(rows[previous]) >= width and sum(map(bool, rows[previous])) > 1:
        return fit, separator, rows[previous], previous + 1
    return fit, separator, [""] * width, number


def _split(line: str, separator: str) -> list[str]:
    shortened = line.strip(" ")[: csv.field_size_limit()]
    return [cell.strip() for cell in next(csv.reader([shortened], delimiter=separator, skipinitialspace=True))]
