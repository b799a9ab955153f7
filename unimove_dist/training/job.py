"""From a command's arguments to a checked description of the work, before anything is written."""

import math
from dataclasses import dataclass
from pathlib import Path

import torch

from unimove_dist.config import Config, Settings, TrainConfig
from unimove_dist.data.city import City, open_cities
from unimove_dist.data.simulator import simulate
from unimove_dist.data.stream import TrainingStream
from unimove_dist.errors import UserError
from unimove_dist.model.cost import workload_of
from unimove_dist.model.kernels import has_triton
from unimove_dist.parallel.deepspeed_file import DeepSpeedFile, EngineSetup
from unimove_dist.parallel.world import World, best_precision
from unimove_dist.runs.checkpoints import CHECKPOINTS_FOLDER, Checkpoints
from unimove_dist.runs.migrations import with_former_defaults
from unimove_dist.runs.record import RECORD_FILE, RunRecord
from unimove_dist.training.metrics_file import METRICS_FILE, TENSORBOARD_FOLDER

_COMPILED_ELEMENTS = 10_000_000  # in a micro-batch's hidden states


@dataclass(frozen=True)
class Job:
    run: Path
    record: RunRecord
    cities: list[City]
    stream: TrainingStream
    setup: EngineSetup
    init_from: Path | None

    @property
    def config(self) -> Config:
        return self.record.config

    @property
    def steps_per_epoch(self) -> float:
        return self.stream.num_trajectories / self.config.train.batch_size

    @property
    def total_steps(self) -> int:
        return count_steps(self.config.train, self.stream)

    @property
    def validate_every(self) -> int:
        every = self.config.train.validate_every
        return math.ceil(self.steps_per_epoch) if every == "epoch" else every

    def repays_compiling(self, device: torch.device) -> bool:
        """Smaller steps wait for the host and not for the GPU. The compiler picks kernels by timing them, which is not
        repeatable."""
        if self.config.train.deterministic or not has_triton(device):
            return False
        tokens = workload_of(self.cities, self.config).targets / (self.setup.ranks * self.setup.accumulation)
        return tokens * self.config.model.width >= _COMPILED_ELEMENTS


def count_steps(train: TrainConfig, stream: TrainingStream) -> int:
    return train.steps or math.ceil((train.epochs or 0) * (stream.num_trajectories / train.batch_size))


def pinned_record(run: Path, world: World) -> RunRecord | None:
    """A run is bound to its record once it has a checkpoint."""
    if (run / RECORD_FILE).exists():
        return RunRecord.read(run) if Checkpoints(run, world).steps() else None
    for name in (METRICS_FILE, CHECKPOINTS_FOLDER, TENSORBOARD_FOLDER):
        if (run / name).exists():
            raise UserError(f"{run} holds {name} but is not a run (it has no {RECORD_FILE}). Choose another --out.")
    return None


def plan_job(
    run: Path,
    base: Config,
    settings: Settings,
    file: DeepSpeedFile,
    world: World,
    data: str | None = None,
    init_from: Path | None = None,
) -> Job:
    """`settings` change `base`. Without `data`, a new run trains on simulated cities."""
    with world.together():
        pinned = pinned_record(run, world)
        source = pinned if pinned and init_from else RunRecord.read(init_from) if init_from else None
    config = base.model_copy(update={"model": source.config.model}) if source else base
    config = config.updated(file.merge_into(settings, world.size))
    if pinned:
        config = with_former_defaults(config, pinned.config)
    if source and config.model != source.config.model:
        changed = [key for key in settings if key.startswith("model.")]
        raise UserError(f"--init-from takes the model of {init_from} as it is. Drop {', '.join(changed)}.")
    automatic = best_precision(world)
    setup = EngineSetup(
        file, file.precision(pinned.precision if pinned else automatic), world.size, config.parallel.experts
    )
    setup.check(config)
    with world.together():
        if data is None and pinned is None and world.is_main:
            world.say(f"No --data was given, so this run trains on simulated cities, in {run / 'simulated'}.")
            simulate(run / "simulated")
    with world.together():
        data = data or (pinned.data if pinned else str(run / "simulated"))
        cities = open_cities(data, config.data.cities or (list(pinned.cities) if pinned else ()))
        categories = tuple(dict.fromkeys(name for city in cities for name in city.manifest.categories))
        record = RunRecord(
            config=config,
            data=data if "://" in data else str(Path(data).absolute()),
            cities={city.name: city.fingerprint for city in cities},
            categories=earlier.categories if (earlier := pinned or source) else categories,
            category_maps={city.name: city.category_map() for city in cities},
            precision=setup.precision,
            clipping=file.clipping,
            init_from=str(init_from.resolve()) if init_from else pinned.init_from if pinned else None,
        )
        if config.model.baseline:
            (source or record).check_baseline_city(cities)
        if pinned:
            record.check_continues(pinned, run)
        with_counted = config.model.motion or config.model.shortlist
        stream = TrainingStream(cities, config.data, config.train.batch_size, config.train.seed, with_counted)
    if len({str(hashes) for hashes in world.gather(record.cities)}) > 1:
        raise UserError(f"The ranks found different cities in {data}. Give every node the same copy of the shards.")
    return Job(run, record, cities, stream, setup, init_from)
