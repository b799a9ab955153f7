"""From each source's POI categories to common ones, so that cities from different sources train together."""

import json
import re
import tomllib
import unicodedata
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

from unimove_dist.data.prepare import values
from unimove_dist.data.prepare.columns import Roles
from unimove_dist.data.prepare.tables import open_table
from unimove_dist.errors import UserError

OTHER = "other"
LEVEL_SEPARATOR = ">"
MAX_CATEGORIES = 256


class CategoryMap:
    """The shipped mapping, with the rows of a user's `name,category` table over it."""

    def __init__(self, extension: Path | None = None, encoding: str = "utf-8") -> None:
        shipped = tomllib.loads((resources.files(__package__) / "categories.toml").read_text(encoding="utf-8"))
        self._terms = {_plain(term): common for common, terms in shipped.items() for term in terms.split(",")}
        self._terms |= {common: common for common in (*shipped, OTHER)}
        if extension:
            self._terms |= _read_extension(extension, encoding)
        self._terms.pop("", None)
        self.categories = (*shipped, *sorted(set(self._terms.values()) - {*shipped, OTHER}), OTHER)
        if len(self.categories) > MAX_CATEGORIES:
            raise UserError(f"{extension} makes {len(self.categories):,} categories and the limit is {MAX_CATEGORIES}.")

    def lookup(self, label: str) -> str | None:
        return next((self._terms[term] for term in _readings(label) if term in self._terms), None)

    def to_json(self) -> str:
        return json.dumps(self._terms, indent=0, sort_keys=True)


def _readings(label: str) -> Iterator[str]:
    """The whole label; each level of "Dining > Cafe", the most exact first; then ever shorter endings of each."""
    yield _plain(label)
    levels = label.split(LEVEL_SEPARATOR)[::-1]
    names = [_plain(name) for level in levels for name in (level, *re.split(r"[/;,(]", level))]
    yield from names
    for words in map(str.split, names):
        yield from (" ".join(words[start:]) for start in range(max(len(words) - 4, 1), len(words)))


def _plain(label: str) -> str:
    letters = (c for c in unicodedata.normalize("NFKD", label.casefold()) if not unicodedata.combining(c))
    return " ".join(word for word in re.split(r"[\W_]+", "".join(letters)) if word not in ("", "and"))


def _read_extension(path: Path, encoding: str) -> dict[str, str]:
    table = open_table(path, Roles({"name": "name", "category": "category"}, "the header"), encoding)
    if len(table.found) < 2:
        raise UserError(f"{path} needs the header name,category: a source's category, and the one that it counts as.")
    terms: dict[str, str] = {}
    for batch in table.batches(table.found):
        for name, category in zip(values.text(batch["name"]), values.text(batch["category"]), strict=True):
            if name is None or category is None:
                raise UserError(f"{path} has a row with only {name or category!r}. Fill in both columns.")
            if terms.setdefault(_plain(name), category.lower()) != category.lower():
                raise UserError(f"{path} gives {name!r} two categories. Keep one.")
    return terms
