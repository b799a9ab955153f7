"""One run of a study: train or resume it, then score it. Every rank of the run calls this."""

import json
from pathlib import Path

from unimove_dist.errors import UserError
from unimove_dist.evaluation.runs import evaluate_run
from unimove_dist.parallel.deepspeed_file import DeepSpeedFile
from unimove_dist.parallel.world import join_world
from unimove_dist.runs.checkpoints import Checkpoints
from unimove_dist.runs.files import replace_text
from unimove_dist.studies.plan import ERROR_FILE, PREDICTIONS_FILE, SCORES_FILE, Task, status_of
from unimove_dist.training.job import plan_job
from unimove_dist.training.preemption import StopRequest
from unimove_dist.training.session import run_job


def run_task(run: Path, stop: StopRequest) -> bool:
    """Returns whether it finished. An error is left in the run's folder, for the report."""
    (run / ERROR_FILE).unlink(missing_ok=True)
    try:
        return status_of(run) == "finished" or _train_and_score(run, Task.read(run), stop)
    except Exception as error:
        (run / ERROR_FILE).write_text(str(error) or repr(error), encoding="utf-8")
        raise


def _train_and_score(run: Path, task: Task, stop: StopRequest) -> bool:
    source = run.parent / task.init_from if task.init_from else None
    if source and status_of(source) != "finished":
        raise UserError(f"It starts from {source.name}, which did not finish.")
    with join_world(task.config.parallel.timeout) as world:
        if world.size != task.ranks:
            raise UserError(f"It needs {task.ranks} rank(s) and was started on {world.size}.")
        if Checkpoints(run, world).steps():
            source = None  # the run has its own weights, and the study may have moved since it took them
        job = plan_job(run, task.config, {}, DeepSpeedFile.model_validate(task.deepspeed), world, task.data, source)
        if not run_job(job, world, stop):
            return False
        progress = Checkpoints(run, world).latest_progress()
        scores = {"last_step": progress.step, "device": world.device.type}
        if task.scored_cities:
            scores |= evaluate_run(
                run,
                world,
                {"data.cities": task.scored_cities},
                task.data,
                predictions=run / PREDICTIONS_FILE,
                top_k=1,
                limit=task.test_trajectories,
            )
        with world.together():
            if world.is_main:
                replace_text(run / SCORES_FILE, json.dumps(scores, indent=1))
    return True
