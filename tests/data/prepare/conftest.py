import itertools

import pytest

from unimove_dist import prepare


@pytest.fixture
def build(tmp_path):
    """Prepare a city in a new folder. Text is saved as a file first."""
    numbers = itertools.count()

    def saved(table):
        if not isinstance(table, str | bytes):
            return table
        path = tmp_path / f"table{next(numbers)}.csv"
        path.write_bytes(table if isinstance(table, bytes) else table.encode())
        return path

    def build(visits=(), **options):
        options |= {name: saved(options[name]) for name in ("pois", "venues", "category_map") if name in options}
        return prepare(saved(visits), city="c", out=tmp_path / f"data{next(numbers)}", **options)

    return build
