"""A run is known by a hash of all that shapes its result, so a changed run is a new one and an equal one is reused."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from unimove_dist.data.city import City
from unimove_dist.data.manifest import sha256
from unimove_dist.errors import UserError
from unimove_dist.runs.files import read_versioned
from unimove_dist.studies.plan import STUDY_FORMAT, TASK_FILE, Task, status_of

_DIGITS = 12


class RunNames:
    """A folder keeps the hash that it was named with. A later format hashes more keys, so its task is hashed afresh."""

    def __init__(self, out: Path, cities: dict[str, City]) -> None:
        self._cities, runs = cities, sorted((out / "runs").glob("*-*/"))
        found = [(False, STUDY_FORMAT, run.name, run.name[-_DIGITS:]) for run in runs]
        for run in runs:
            with suppress(UserError):  # its name may still match, and then the plan writes its task again
                task = self._with_shards(run)
                found.append((status_of(run) == "finished", task.format, run.name, _digest(task)))
        # Of equal runs the last wins: a finished one, or else the newest.
        self._names = {digest: name for *_, name, digest in sorted(found)}

    def of(self, task: Task, words: list[str]) -> str:
        digest = _digest(task)
        slug = re.sub(r"[^a-z0-9.]+", "-", " ".join(words).lower()).strip("-.")[:80]
        return self._names.setdefault(digest, f"{slug or 'run'}-{digest}")

    def _with_shards(self, run: Path) -> Task:
        """Before format 3 only the folder's name told which shards a task is for."""
        task = Task.read(run)
        if task.shards:
            return task
        stored = read_versioned(run / TASK_FILE, STUDY_FORMAT)
        names = (*task.config.data.cities, *task.scored_cities)
        shards = {name: self._cities[name].fingerprint for name in names if name in self._cities}
        if run.name.endswith(_hash([_placeless(stored), [shards.get(name) for name in names]])):
            return task.model_copy(update={"shards": shards})
        return task


def _digest(task: Task) -> str:
    return _hash([task.config.effective_settings(), _placeless(task.model_dump(exclude={"format", "config"}))])


def _placeless(task: dict[str, Any]) -> dict[str, Any]:
    """The data may move, and labels may change."""
    return task | {"data": "", "init_from": task["init_from"] and task["init_from"][-_DIGITS:]}


def _hash(content: object) -> str:
    return sha256(json.dumps(content, sort_keys=True).encode())[:_DIGITS]
