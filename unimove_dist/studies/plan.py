"""`DIR/study.json`: a study with its runs worked out."""

from pathlib import Path
from typing import Any

from pydantic import Field

from unimove_dist.config import Settings
from unimove_dist.data.manifest import Record
from unimove_dist.errors import UserError
from unimove_dist.runs.files import read_record, replace_text
from unimove_dist.runs.migrations import StoredConfig
from unimove_dist.studies.spec import Study

STUDY_FORMAT = 3
PLAN_FILE, TASK_FILE = "study.json", "task.json"
SCORES_FILE, PREDICTIONS_FILE, ERROR_FILE = "scores.json", "predictions.parquet", "error.txt"
HELD_OUT = "held out"


class Task(Record):
    """All that a run needs, in its own folder."""

    format: int = STUDY_FORMAT
    config: StoredConfig
    data: str
    shards: dict[str, str] = Field(default_factory=dict)  # the hash of each city that it trains on or scores
    deepspeed: dict[str, Any]
    ranks: int
    init_from: str | None  # a run beside this one
    scored_cities: tuple[str, ...]
    test_trajectories: int

    @classmethod
    def read(cls, run: Path) -> Task:
        return read_record(cls, run / TASK_FILE, STUDY_FORMAT)


class Cost(Record):
    parameters: int
    active_parameters: int
    training_targets: int  # the size of the data
    steps: int
    seen_targets: int  # if it does not stop early
    flops: float | None  # likewise; unknown for a baseline


class Point(Record):
    """A place in the grid. Several can share a run."""

    labels: dict[str, str]  # by axis
    run: str
    task: Task
    cost: Cost


class Plan(Record):
    format: int = STUDY_FORMAT
    study: Study
    overrides: Settings
    is_simulated: bool
    points: list[Point]

    @classmethod
    def read(cls, out: Path) -> Plan:
        return read_record(cls, out / PLAN_FILE, STUDY_FORMAT)

    def check_folder(self, out: Path) -> None:
        """The report's files are replaced, so they must be this study's."""
        if (out / PLAN_FILE).exists():
            if (title := Plan.read(out).study.title) != self.study.title:
                raise UserError(f"{out} holds another study, {title!r}. Choose another --out.")
        elif out.exists() and any(path.name != "runs" and path.name[0] != "." for path in out.iterdir()):
            raise UserError(f"{out} is not empty, and is not a study (it has no {PLAN_FILE}). Choose another --out.")

    def write(self, out: Path) -> None:
        for run, task in self.unfinished(out).items():
            run.mkdir(parents=True, exist_ok=True)
            replace_text(run / TASK_FILE, task.model_dump_json(indent=1))
        replace_text(out / PLAN_FILE, self.model_dump_json(indent=1))

    def unfinished(self, out: Path) -> dict[Path, Task]:
        """Those that start from another run come last."""
        tasks = {out / "runs" / point.run: point.task for point in self.points}
        ordered = sorted(tasks.items(), key=lambda pair: pair[1].init_from is not None)
        return {run: task for run, task in ordered if status_of(run) != "finished"}


def status_of(run: Path) -> str:
    if (run / SCORES_FILE).exists():
        return "finished"
    return "failed" if (run / ERROR_FILE).exists() else "unfinished"
