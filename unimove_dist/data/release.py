"""Reading the UniMove authors' release format."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from unimove_dist.data.locations import NUM_POPULARITY_BINS, check_location_count
from unimove_dist.data.manifest import SPLITS, Split
from unimove_dist.data.ragged import offsets_of
from unimove_dist.data.staging import staged_cities
from unimove_dist.data.timelines import (
    COUNTED,
    MAX_TRAJECTORY_VISITS,
    MINUTES_PER_SLOT,
    SCORED,
    SLOTS_PER_DAY,
    SLOTS_PER_WEEK,
    Timelines,
)
from unimove_dist.data.writer import CityWriter
from unimove_dist.errors import UserError

_VISIT = r"\d{1,9}\s*,\s*\d{1,9}\s*,\s*\d{1,9}"
_LINE = re.compile(rf"(?P<user>\S[^;]{{0,999}}?)\s+(?P<visits>{_VISIT}(?:\s*;\s*{_VISIT})*+)[\s;]*", re.ASCII)
_MAX_LINE = 64 * MAX_TRAJECTORY_VISITS
_USERS_PER_CHUNK = 20_000

Line = tuple[int, str]  # its number in the file, and its visits as ";loc,weekday,slot;...;"


def prepare_release(root: Path, data: Path, cell_size: float = 500, overwrite: bool = False) -> list[str]:
    """Shard every city under `root`, keeping its splits. Returns the cities' names."""
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. Give the folder that holds location_feature/vocab_CITY.npy.")
    trajectory_files = {split: _find(root, rf"(.+)_{split}\.txt", split) for split in SPLITS}
    tables = _find(root, r"vocab_(.+)\.npy")
    names = sorted({name for files in trajectory_files.values() for name in files})
    if not names:
        raise UserError(
            f"{root} has no trajectory files. Expected train/CITY_train.txt, and the same for val and test."
        )
    for name in names:
        if name not in tables:
            raise UserError(f"{root} has trajectories of {name} but no location_feature/vocab_{name}.npy.")
        for split in SPLITS:
            if name not in trajectory_files[split]:
                raise UserError(f"{root} has no {split}/{name}_{split}.txt. For an empty split, add an empty file.")
    with staged_cities(data, names, overwrite) as folders:
        for name, folder in folders.items():
            _write_city(folder, tables[name], {split: trajectory_files[split][name] for split in SPLITS}, cell_size)
    return names


def _find(root: Path, pattern: str, parent: str = "") -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in sorted(root.rglob("[!.]*")):
        match = re.fullmatch(pattern, path.name, re.IGNORECASE)
        if match and parent in ("", path.parent.name.lower()):
            if match[1] in found:
                raise UserError(f"Both {found[match[1]]} and {path} describe {match[1]}. Keep one under {root}.")
            found[match[1]] = path
    return found


def _write_city(folder: Path, table_file: Path, trajectory_files: dict[Split, Path], cell_size: float) -> None:
    table = _read_table(table_file)
    num_categories = (table.shape[1] - 3) // 2
    writer = CityWriter(folder, len(table))
    dropped: Counter[str] = Counter()
    for split, path in trajectory_files.items():
        users = _read_users(path)
        order = np.random.default_rng(0).permutation(len(users))
        for start in range(0, len(users), _USERS_PER_CHUNK):
            chunk = [users[index] for index in order[start : start + _USERS_PER_CHUNK]]
            writer.add(split, _timelines(chunk, path, len(table), split == "train", dropped))
    metres, approximate = _metres(table[:, -3:-1], cell_size)
    writer.finish(
        metres=metres,
        poi_counts=table[:, :num_categories],
        # The release does not name its categories.
        categories=tuple(f"release column {index + 1} of {num_categories}" for index in range(num_categories)),
        source={"format": "unimove", "cell_size": float(cell_size)},
        dropped=dropped,
        coordinates=table[:, -3:-1],
        popularity=table[:, -1] - 1,
        approximate_distances=approximate,
    )


def _read_table(path: Path) -> np.ndarray:
    try:
        table = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise UserError(f"{path} is not a plain NumPy array ({error}). Save it with numpy.save.") from None
    if (
        table.dtype.kind not in "fiu"
        or table.ndim != 2
        or not len(table)
        or table.shape[1] % 2 == 0
        or table.shape[1] < 3
    ):
        raise UserError(
            f"{path} is {table.dtype} {table.shape}. Expected numbers of shape (locations, 2c + 3): "
            "c POI counts, c POI shares, two coordinates and the popularity bin."
        )
    check_location_count(len(table), str(path))
    problems = {
        "a value that is not finite": ~np.isfinite(table).all(axis=1),
        "a negative POI count or share": (table[:, :-3] < 0).any(axis=1),
        f"a popularity bin outside 1 to {NUM_POPULARITY_BINS}": ~np.isin(table[:, -1] - 1, range(NUM_POPULARITY_BINS)),
    }
    for problem, rows in problems.items():
        if rows.any():
            raise UserError(f"{path}, row {rows.argmax()}, has {problem}.")
    return np.array(table, np.float64)


def _read_users(path: Path) -> list[list[Line]]:
    """Each user's lines in file order, the users sorted by id."""
    users: dict[str, list[Line]] = {}
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, text in enumerate(iter(lambda: file.readline(_MAX_LINE), ""), start=1):
            if len(text) == _MAX_LINE or text.count(",") > 2 * MAX_TRAJECTORY_VISITS:
                raise UserError(f"{path}, line {number}, is past the limit of {MAX_TRAJECTORY_VISITS:,} visits a line.")
            if not (text := text.strip()):
                continue
            if not (match := _LINE.fullmatch(text)):
                raise UserError(
                    f"{path}, line {number}, is malformed: {text[:60]!r}. "
                    "Expected 'user location,weekday,slot;location,weekday,slot;...' in UTF-8."
                )
            users.setdefault(match["user"], []).append((number, f";{''.join(match['visits'].split())};"))
    return [users[user] for user in sorted(users)]


def _shared_prefix(previous: str, line: str) -> str:
    """The start of `line` that repeats the end of `previous`, as sliding windows do. One visit may be chance."""
    start = previous.find(line[: line.index(";", 1) + 1])
    while start >= 0 and not line.startswith(previous[start:]):
        start = previous.find(line[: line.index(";", 1) + 1], start + 1)
    return previous[start:] if start >= 0 and previous.count(";", start) > 2 else ";"


def _timelines(
    users: list[list[Line]], path: Path, num_locations: int, counted: bool, dropped: Counter[str]
) -> Timelines:
    """Join each user's lines. Shared visits are stored once, or the history would give away a line's targets."""
    pieces, line_numbers, line_ends, user_lengths, trajectories = [], [], [], [], []
    end = 0
    for user, lines in enumerate(users):
        previous, user_start = "", end
        for number, line in lines:
            shared = _shared_prefix(previous, line)
            length, num_shared = line.count(";") - 1, shared.count(";") - 1
            end += length - num_shared
            pieces.append(line[len(shared) :])
            line_numbers.append(number)
            line_ends.append(end)
            dropped["shared with the line before"] += num_shared
            if length > 1:
                trajectories.append((user, end - length, end - length + 1, end))
            else:
                dropped["window too short"] += 1
            previous = line
        user_lengths.append(end - user_start)
    visits = np.fromstring("".join(pieces).replace(";", ",")[:-1], np.int64, sep=",").reshape(-1, 3)
    for column, (field, limit) in enumerate(
        {"location id": num_locations, "weekday": 7, "slot": SLOTS_PER_DAY}.items()
    ):
        if (wrong := visits[:, column] >= limit).any():
            number = line_numbers[np.searchsorted(line_ends, wrong.argmax(), side="right")]
            value = visits[wrong.argmax(), column]
            raise UserError(f"{path}, line {number}: {field} {value} is out of range. It must be 0 to {limit - 1}.")
    user_offsets = offsets_of(np.array(user_lengths))
    return Timelines(
        location=visits[:, 0],
        minute=_minutes(visits[:, 1] * SLOTS_PER_DAY + visits[:, 2], user_offsets),
        flags=np.full(len(visits), SCORED | COUNTED * counted, np.uint8),
        user_offsets=user_offsets,
        trajectories=np.array(trajectories, np.int64).reshape(-1, 4),
    )


def _minutes(slot_of_week: np.ndarray, user_offsets: np.ndarray) -> np.ndarray:
    """The format has no dates, so each gap is the shortest that fits the weekdays."""
    weeks = offsets_of(np.diff(slot_of_week, prepend=0) < 0)[1:]
    weeks -= np.repeat(weeks[user_offsets[:-1]], np.diff(user_offsets))
    return (weeks * SLOTS_PER_WEEK + slot_of_week) * MINUTES_PER_SLOT


def _metres(coordinates: np.ndarray, cell_size: float) -> tuple[np.ndarray, bool]:
    """Undo the standardisation. Returns positions, and whether their scale is only an estimate."""
    shifted = coordinates - coordinates.min(axis=0)
    gaps = [np.diff(np.unique(axis.round(5))) for axis in shifted.T]
    steps = [gap[gap < 1.5 * gap.min()].mean() if len(gap) else 1.0 for gap in gaps]
    cells = shifted / steps
    if min(steps) > 1e-4 and np.abs(cells - cells.round()).max() < 0.1:
        return cells.round() * cell_size, False
    points = np.unique(shifted, axis=0)
    return shifted * cell_size / np.median(KDTree(points).query(points, 2)[0][:, 1]), True
