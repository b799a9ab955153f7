"""Rows parked on disk, so that memory does not grow with the input."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import IO, Self

import polars as pl

_HELD_ROWS = 10_000  # a first piece this small stays in memory, since a file would take longer than its work


class Spill:
    """Numbered groups of rows. The file has no name, so nothing is left behind even when the process is killed."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._cleanup = folder, ExitStack()
        self._pieces: list[tuple[int, pl.DataFrame | range]] = []  # a group, and its rows or their bytes in the file

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @cached_property
    def _file(self) -> IO[bytes]:
        return self._cleanup.enter_context(tempfile.TemporaryFile(dir=self._folder))

    def add(self, group: int, rows: pl.DataFrame) -> None:
        if not self._pieces and len(rows) <= _HELD_ROWS:
            self._pieces.append((group, rows))
            return
        start = self._file.seek(0, os.SEEK_END)
        rows.write_ipc_stream(self._file)
        self._pieces.append((group, range(start, self._file.seek(0, os.SEEK_END))))

    def __len__(self) -> int:
        return len({group for group, _ in self._pieces})

    def __iter__(self) -> Iterator[pl.DataFrame]:
        """Each group whole, in order."""
        for _, pieces in groupby(sorted(self._pieces, key=itemgetter(0)), itemgetter(0)):
            yield pl.concat(self._read(piece) for _, piece in pieces).rechunk()

    def drain(self) -> Iterator[pl.DataFrame]:
        """Each piece once, the newest first, giving its space back."""
        while self._pieces:
            rows = self._read(piece := self._pieces.pop()[1])
            if isinstance(piece, range):
                self._file.truncate(piece.start)
            yield rows

    def _read(self, piece: pl.DataFrame | range) -> pl.DataFrame:
        if isinstance(piece, pl.DataFrame):
            return piece
        self._file.seek(piece.start)
        return pl.read_ipc_stream(self._file.read(len(piece)))
