"""From a study's grid to its runs, each checked before any starts."""

import itertools
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt, ValidationError

from unimove_dist.baselines.choice import build_model
from unimove_dist.config import Config, Section, Settings, flatten, load_config
from unimove_dist.data.city import City, open_cities
from unimove_dist.data.manifest import SPLITS
from unimove_dist.data.splits import SplitReader
from unimove_dist.data.stream import TrainingStream
from unimove_dist.errors import UserError, describe_invalid
from unimove_dist.model.cost import training_flops, workload_of
from unimove_dist.parallel.deepspeed_file import EngineSetup, read_deepspeed_file
from unimove_dist.studies.names import RunNames
from unimove_dist.studies.plan import HELD_OUT, Cost, Plan, Point, Task
from unimove_dist.studies.results import COLUMNS
from unimove_dist.studies.spec import Study, load_study
from unimove_dist.training.job import count_steps

MAX_RUNS = 1000  # SLURM's default limit on an array


class _Extras(Section):
    """What a point may set besides the keys of a config."""

    config: str = "small"
    ranks: PositiveInt = 1
    each_city: Literal["alone", "left out"] | None = None
    init_from: str | None = None
    batch_per_rank: PositiveInt | None = None
    split_experts: bool = False
    rate_times: PositiveFloat = 1


def expand(name_or_file: str, data: str, out: Path, overrides: Settings, deepspeed_file: Path) -> Plan:
    """`overrides` apply to every run. One that names an axis chooses among its labels, or gives it other values."""
    study, path = load_study(name_or_file)
    grid = {axis: _narrow(axis, points, overrides.get(axis)) for axis, points in study.grid.items()}
    overrides = {key: value for key, value in overrides.items() if key not in grid}
    for axis, labelled in grid.items():
        # Only the recipe may be changed under a label. Anything else would make the label untrue.
        own = {key for settings in labelled.values() for key in flatten(settings) if not key.startswith("train.")}
        if clashes := own & overrides.keys():
            raise UserError(f"The axis {axis!r} of {path} sets {min(clashes)}. Change it in a copy of that file.")
    study = study.model_copy(update={"grid": grid})
    if taken := [axis for axis in grid if axis in COLUMNS]:
        raise UserError(f"{path}: {taken[0]} is a column of the results. Give that axis another name.")
    _check_count(math.prod(map(len, grid.values())))
    expander = _Expander(study, path, data, out, overrides, deepspeed_file)
    points = [point for labels in _combinations(study) for point in expander.points(labels)]
    _check_count(len(points))
    is_simulated = any(city.manifest.source.get("format") == "simulated" for city in expander.cities.values())
    return Plan(study=study, overrides=overrides, is_simulated=is_simulated, points=points)


def at_width(base: Config, settings: Settings) -> Config:
    """With `model.width`, the other widths grow in proportion and the learning rate falls in proportion, unless they
    are set too. That is the rule of muP for Adam on hidden matrices (Yang et al., 2022), applied to all."""
    config = base.updated(settings)
    ratio = config.model.width / base.model.width
    if ratio == 1:
        return config
    follows: Settings = {"train.learning_rate": base.train.learning_rate / ratio}
    for name in ("location_width", "shortlist_width"):
        if width := getattr(base.model, name):
            follows[f"model.{name}"] = max(round(width * ratio / 4), 1) * 4
    return base.updated(follows | settings)


def _narrow(axis: str, points: dict[str, Settings], wanted: object) -> dict[str, Settings]:
    if wanted is None:
        return points
    values = wanted if isinstance(wanted, list) else [wanted]
    if all(list(settings) == [axis] for settings in points.values()):
        return {str(value): {axis: value} for value in values}
    if not values or {str(value) for value in values} - points.keys():
        raise UserError(f"{axis}={wanted} must be one of its labels, or a [list, of them]: {'; '.join(points)}.")
    return {str(value): points[str(value)] for value in values}


def _check_count(count: int) -> None:
    if count > MAX_RUNS:
        raise UserError(f"The study has {count:,} runs or more, and the limit is {MAX_RUNS:,}. Split its grid.")


def _combinations(study: Study) -> Iterator[dict[str, str]]:
    grids = [study.grid]
    if study.held_out is not None:
        grids.append(study.grid | {axis: {HELD_OUT: {}} for axis in study.axes[-2:]})
    for grid in grids:
        yield from (dict(zip(grid, labels, strict=True)) for labels in itertools.product(*grid.values()))


class _Expander:
    def __init__(self, study: Study, path: Path, data: str, out: Path, overrides: Settings, file: Path) -> None:
        self.study, self.path = study, path
        self.data = data if "://" in data else str(Path(data).absolute())
        self.overrides = {key: value for key, value in overrides.items() if key != "data.cities"}
        self.cities = {city.name: city for city in open_cities(data, overrides.get("data.cities", ()))}
        self.file, self.deepspeed = read_deepspeed_file(file), json.loads(file.read_bytes())
        self._names = RunNames(out, self.cities)

    def points(self, labels: dict[str, str]) -> list[Point]:
        try:
            extras, _ = self._settings(labels)
            return [self._point(labels, city) for city in (self.cities if extras.each_city else [None])]
        except UserError as error:
            raise UserError(f"In {self.path} at {', '.join(f'{a}={b}' for a, b in labels.items())}: {error}") from None

    def _settings(self, labels: dict[str, str]) -> tuple[_Extras, Settings]:
        settings = flatten(self.study.settings)
        for axis, label in labels.items():
            settings |= flatten(self.study.grid[axis].get(label, self.study.held_out or {}))
        settings |= self.overrides
        try:
            extras = _Extras(**{key: settings.pop(key) for key in _Extras.model_fields if key in settings})
        except ValidationError as error:
            raise UserError(describe_invalid(error)) from None
        scaled = {"train.batch_size": extras.batch_per_rank * extras.ranks} if extras.batch_per_rank else {}
        return extras, settings | scaled | ({"parallel.experts": extras.ranks} if extras.split_experts else {})

    def _point(self, labels: dict[str, str], city: str | None) -> Point:
        extras, settings = self._settings(labels)
        config = at_width(load_config(extras.config, beside=self.path), self.file.merge_into(settings, extras.ranks))
        names = config.data.cities or tuple(self.cities)
        if extras.each_city:
            names = tuple(name for name in self.cities if (name == city) == (extras.each_city == "alone"))
        if not names or set(names) - self.cities.keys():
            raise UserError(f"This run needs other cities than the study has: {', '.join(self.cities)}.")
        if config.model.baseline and len(names) > 1:
            raise UserError("A baseline takes one city at a time. Add `each_city: alone`.")
        rate = config.train.learning_rate * extras.rate_times
        scored = () if self.study.kind == "throughput" else (city,) if city and extras.each_city else names
        self._check_splits(config, scored)
        config = config.updated({"data.cities": names, "train.learning_rate": rate})
        EngineSetup(self.file, self.file.precision("fp32"), extras.ranks, config.parallel.experts).check(config)
        task = Task(
            config=config,
            data=self.data,
            shards={name: self.cities[name].fingerprint for name in (*names, *scored)},
            deepspeed=self.deepspeed,
            ranks=extras.ranks,
            init_from=self._source(labels, extras.init_from, city, config) if extras.init_from else None,
            scored_cities=scored,
            test_trajectories=self.study.test_trajectories,
        )
        cost = _cost(config, [self.cities[name] for name in names])
        return Point(labels=labels, run=self._names.of(task, [*labels.values(), city or ""]), task=task, cost=cost)

    def _check_splits(self, config: Config, scored: tuple[str, ...]) -> None:
        if self.study.tune and not config.train.validation_trajectories:
            raise UserError("A study that tunes needs validation. Raise train.validation_trajectories.")
        for name in scored:
            for split in SPLITS[1 if self.study.tune else 2 :]:
                if not self.cities[name].manifest.totals(split)["targets"]:
                    raise UserError(f"{name} has no {split} targets. Leave it out with data.cities=A,B.")

    def _source(self, labels: dict[str, str], label: str, city: str | None, config: Config) -> str:
        axes = [axis for axis in labels if label in self.study.grid[axis]]
        if len(axes) != 1 or (extras := self._settings(labels | {axes[0]: label})[0]).init_from:
            raise UserError(
                f"init_from: {label!r} must be a label of one axis, be among those chosen, and have no init_from."
            )
        source = self._point(labels | {axes[0]: label}, city if extras.each_city else None)
        if source.task.config.model != config.model or (extras.each_city and not city):
            raise UserError(f"init_from: {label!r} must have the same model, and be one run for each of this point's.")
        return source.run


def _cost(config: Config, cities: list[City]) -> Cost:
    stream = TrainingStream(cities, config.data, config.train.batch_size, config.train.seed, with_counted=False)
    steps = count_steps(config.train, stream)
    passes, work = stream.passes(steps), workload_of(cities, config)
    readers = {city.name: SplitReader(city, 0, "train") for city in cities if city.name in passes}
    targets = {name: reader.count_targets(config.data.user_fraction) for name, reader in readers.items()}
    seen = round(sum(passes[name] * count for name, count in targets.items()))
    with torch.device("cpu" if config.model.baseline else "meta"):
        counts = build_model(config, work.categories, cities).count_parameters()
    return Cost(
        parameters=counts["total"],
        active_parameters=counts["active"],
        training_targets=sum(targets.values()),
        steps=steps,
        seen_targets=seen,
        flops=None if config.model.baseline else training_flops(config.model, work) / work.targets * seen,
    )
