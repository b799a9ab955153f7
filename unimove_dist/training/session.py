"""One stretch of a run: take its folder, train, and say how things stand."""

import os
import shlex
from contextlib import ExitStack

import torch

from unimove_dist.parallel.scratch import shared_scratch
from unimove_dist.parallel.world import World
from unimove_dist.runs.lock import RunLock
from unimove_dist.training.job import Job, pinned_record
from unimove_dist.training.preemption import StopRequest
from unimove_dist.training.reporting import Reporter
from unimove_dist.training.trainer import Trainer


def run_job(job: Job, world: World, stop: StopRequest) -> bool:
    """Returns whether the run is finished. If not, it was asked to stop, and is saved."""
    if job.config.train.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    lock = reporter = None
    with ExitStack() as cleanup:
        with world.together():
            if world.is_main:
                lock = RunLock(job.run)
                cleanup.callback(lock.release)
                if pinned := pinned_record(job.run, world):  # another job may have started it meanwhile
                    job.record.check_continues(pinned, job.run)
        with shared_scratch(world, job.run):
            pass  # finds a folder that the nodes do not share now, and not at the first save
        trainer = Trainer(job, world)
        done = trainer.progress.step
        if trainer.is_finished:
            limit = "train.patience" if trainer.has_stopped_early else "train.steps"
            world.say(f"{job.run} has already finished, at step {done}. Raise {limit} to go on.")
            return True
        world.say(_describe(job, world, done))
        with world.together():
            if world.is_main:
                job.record.write(job.run)
                reporter = Reporter(job.run, done, job.total_steps)
                cleanup.callback(reporter.close)
        trainer.run(reporter, lock, stop)
    progress, run = trainer.progress, shlex.quote(str(job.run))
    if not trainer.is_finished:
        world.say(f"Stopped on request, with step {progress.step} saved. The same command continues the run.")
        return False
    early = " early, since validation stopped improving," if trainer.has_stopped_early else ""
    best = (
        f" The best validation loss is {progress.best_loss:.3f}, at step {progress.best_step}."
        if progress.best_step
        else ""
    )
    world.say(f"Finished{early} at step {progress.step}.{best}")
    world.say(f"Score it with `unimove evaluate {run}`. See its curves with `tensorboard --logdir {run}`.")
    return True


def _describe(job: Job, world: World, done: int) -> str:
    setup, passes = job.setup, job.stream.passes(job.total_steps)
    return (
        f"{f'Resuming {job.run} after step {done}' if done else f'Training {job.run}'}: {job.total_steps} steps of "
        f"{job.config.train.batch_size} trajectories on {world.size} {world.device.type} rank(s), experts split "
        f"{setup.expert_ranks} way(s), ZeRO stage {setup.stage}, {setup.precision}.\n"
        f"Passes over each city: {', '.join(f'{name} {count:.2f}' for name, count in passes.items())}."
    )
