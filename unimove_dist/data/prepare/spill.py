"""Rows parked on disk, so that memory does not grow with the input."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import polars as pl


class Spill:
    """Numbered groups of rows. The file has no name, so nothing is left behind even when the process is killed."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (closed on exit)
        self._pieces: dict[int, list[tuple[int, int]]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, group: int, rows: pl.DataFrame) -> None:
        start = self._file.seek(0, os.SEEK_END)
        rows.write_ipc_stream(self._file)
        self._pieces.setdefault(group, []).append((start, self._file.seek(0, os.SEEK_END) - start))

    def __len__(self) -> int:
        return len(self._pieces)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        """Each group whole, in order."""
        for _, pieces in sorted(self._pieces.items()):
            yield pl.concat(self._read(*piece) for piece in pieces).rechunk()

    def drain(self) -> Iterator[pl.DataFrame]:
        """Each piece once, the newest first, giving its space back."""
        pieces = sorted(piece for group in self._pieces.values() for piece in group)
        self._pieces = {}
        for start, size in reversed(pieces):
            rows = self._read(start, size)
            self._file.truncate(start)
            yield rows

    def _read(self, start: int, size: int) -> pl.DataFrame:
        self._file.seek(start)
        return pl.read_ipc_stream(self._file.read(size))
