"""Writes that survive a kill or a power cut, and reads that check a format version."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from unimove_dist.errors import UserError, describe_invalid


class DamagedError(UserError):
    """A stored file is missing or is not what was written."""


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_text(path: Path, text: str) -> None:
    """Readers see the old file or the new one, whole."""
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text, encoding="utf-8")
    sync(draft)
    draft.replace(path)
    sync(path.parent)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A draft that takes the name when the block ends well. Nothing is ever replaced, but for an empty folder."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UserError(f"{path} exists already. Remove it, or choose another --out.")
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=path.parent) as scratch:
        (draft := Path(scratch, "whole")).mkdir()
        yield draft
        draft.replace(path)
    sync(path.parent)


def read_record[Stored: BaseModel](kind: type[Stored], path: Path, version: int) -> Stored:
    try:
        return kind.model_validate(read_versioned(path, version))
    except ValidationError as error:
        raise UserError(f"{path} is not valid: {describe_invalid(error)}.") from None


def read_versioned(path: Path, version: int) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
        found = int(fields["format"])
    except FileNotFoundError, ValueError, KeyError, TypeError:
        raise DamagedError(f"{path} is missing or damaged") from None
    if not 1 <= found <= version:
        raise UserError(f"{path} has format {found}, and this release reads up to {version}. Upgrade unimove_dist.")
    return fields
