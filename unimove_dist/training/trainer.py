"""The training loop."""

import math
import time
from contextlib import closing
from functools import partial

from unimove_dist.errors import UserError
from unimove_dist.evaluation.evaluator import evaluate, mean_over_cities
from unimove_dist.model.atlas import Atlas
from unimove_dist.model.compiling import compiled_steps
from unimove_dist.model.inputs import Inputs
from unimove_dist.model.interface import Forecast
from unimove_dist.parallel.engine import Engine
from unimove_dist.parallel.world import World
from unimove_dist.runs.checkpoints import Checkpoints, Progress
from unimove_dist.runs.lock import RunLock
from unimove_dist.training.job import Job
from unimove_dist.training.metrics_file import Entry
from unimove_dist.training.objective import Objective, shares
from unimove_dist.training.preemption import StopRequest
from unimove_dist.training.prefetch import prefetch
from unimove_dist.training.reporting import Reporter
from unimove_dist.training.schedule import learning_rate

_LOGGED_METRICS = ("loss", "acc@1", "acc@3", "acc@5", "acc@10", "mrr")


class Trainer:
    """Starts from the run's newest checkpoint, or from `job.init_from`, or from the seed."""

    def __init__(self, job: Job, world: World) -> None:
        self.job, self.world, self.train = job, world, job.config.train
        with world.together():
            tables = [city.locations for city in job.cities]
        self.atlas = Atlas(tables, job.record.categories, job.config.model, world.device)
        self.engine = Engine(job.config, len(job.record.categories), job.setup, job.cities)
        self._is_compiled = job.repays_compiling(world.device)
        self.checkpoints = Checkpoints(job.run, world)
        fragments = list(self.engine.state.fragments())
        resumed = self.checkpoints.resume(fragments)
        self.progress = resumed or Progress()
        if job.init_from and not resumed:
            Checkpoints(job.init_from, world).load_weights(fragments, best=True)
        if job.init_from or resumed:
            self.engine.state.finish_loading(self.progress.counters)

    @property
    def has_stopped_early(self) -> bool:
        return self.progress.validations_since_best >= (self.train.patience or math.inf)

    @property
    def is_finished(self) -> bool:
        return self.progress.step >= self.job.total_steps or self.has_stopped_early

    def run(self, reporter: Reporter | None, lock: RunLock | None, stop: StopRequest) -> None:
        """Train until finished or asked to stop. Only the first rank has a reporter and the lock."""
        job, train, world, progress = self.job, self.train, self.world, self.progress
        last_save = time.monotonic()
        with closing(prefetch(self.read, range(progress.step, job.total_steps))) as batches:
            while not self.is_finished:
                started = time.perf_counter()
                with world.together():
                    micro_batches = next(batches)
                entry = self.step(micro_batches, started)
                step, is_last = progress.step, progress.step == job.total_steps
                if train.validation_trajectories and (is_last or step % job.validate_every == 0):
                    try:
                        entry["validation"] = self.validate()
                    except UserError:  # an unreadable validation shard should not cost the steps since the last save
                        self._record(entry, True, reporter, lock)
                        raise
                is_overdue = world.is_main and time.monotonic() - last_save > 60 * train.checkpoint_minutes
                must_stop, is_overdue = world.sum([stop.is_set, is_overdue]) > 0
                is_due = is_overdue or step == progress.best_step or step % (train.checkpoint_every or math.inf) == 0
                must_save = is_due or must_stop or self.is_finished
                must_log = step == 1 or step % train.log_every == 0 or is_last or "validation" in entry
                if reporter:
                    reporter.advance(entry)
                if must_log or must_save:
                    self._record(entry if must_log else None, must_save, reporter, lock)
                last_save = time.monotonic() if must_save else last_save
                if must_stop:
                    return

    def read(self, done: int) -> list[Inputs]:
        count, world = self.job.setup.accumulation, self.world
        parts = range(world.rank * count, (world.rank + 1) * count)
        return [Inputs(self.job.stream.read(done, part, world.size * count), self.atlas) for part in parts]

    def step(self, micro_batches: list[Inputs], started: float) -> Entry:
        """Take one optimizer step, and describe it."""
        self.world.beat()
        progress = self.progress
        rate = learning_rate(self.train, progress.step + 1, self.job.total_steps)
        objective = Objective(self.job.config, micro_batches, progress.expert_shares, self.world)
        with compiled_steps(self._is_compiled):
            grad_norm = self.engine.step([partial(objective, inputs) for inputs in micro_batches], rate)
        totals = objective.totals()
        progress.step += 1
        if math.isfinite(grad_norm):
            progress.skipped_in_a_row, progress.expert_shares = 0, totals.expert_shares.tolist()
        elif not (math.isfinite(totals.loss) and self.engine.can_lower_loss_scale):
            self._count_skipped_step()
        seconds, targets = time.perf_counter() - started, int(totals.targets.sum())
        present = [(index, city.name) for index, city in enumerate(self.job.cities) if totals.targets[index]]
        return {
            "step": progress.step,
            "loss": _finite(totals.loss),
            "grad_norm": _finite(grad_norm),
            "targets": targets,
            "seconds": seconds,
            "time": time.time(),
            "targets_per_second": targets / seconds,
            "learning_rate": rate,
            **({"time_loss": _finite(totals.side_loss)} if self.job.config.model.time_head else {}),
            "city_loss": {name: _finite(totals.losses[index] / totals.targets[index]) for index, name in present},
            "expert_load": {name: shares(totals.routed[index]).round(4).tolist() for index, name in present},
        }

    def validate(self) -> dict[str, dict[str, float | None]]:
        job, progress = self.job, self.progress
        self.engine.model.eval()
        history, limit = job.config.data.history, self.train.validation_trajectories
        results = evaluate(self._predict, job.cities, self.atlas, self.world, "val", history, limit)
        self.engine.model.train()
        # A city that is left out of training has no say in which checkpoint is best.
        loss = mean_over_cities({name: results[name] for name in job.stream.passes(1)}, "loss")
        if loss is not None and (progress.best_loss is None or loss < progress.best_loss):
            progress.best_step, progress.best_loss, progress.validations_since_best = progress.step, loss, 0
        elif loss is not None:
            progress.validations_since_best += 1
        return {city: {name: metrics[name] for name in _LOGGED_METRICS} for city, metrics in results.items()}

    def _predict(self, inputs: Inputs) -> Forecast:
        return self.engine.call(lambda model: model(inputs))

    def _count_skipped_step(self) -> None:
        progress = self.progress
        progress.skipped_in_a_row += 1
        self.world.say(f"Warning: step {progress.step} was skipped, since its loss or gradient is not finite.")
        if progress.skipped_in_a_row >= self.train.max_skipped_steps:
            raise UserError(
                f"The loss or gradient was not finite in {progress.skipped_in_a_row} steps in a row "
                "(train.max_skipped_steps). Start a new run with a lower train.learning_rate or a wider precision."
            )

    def _record(self, entry: Entry | None, save: bool, reporter: Reporter | None, lock: RunLock | None) -> None:
        with self.world.together():
            if lock:
                lock.check()
            if reporter and entry:
                reporter.log(entry)
            if reporter and save:
                reporter.sync()
        if save:
            self.progress.counters = self.engine.state.counters()
            self.checkpoints.save(list(self.engine.state.fragments()), self.progress, self.train.keep_checkpoints)


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
