"""A run's settings. The defaults are the `small` config, and docs/configuration.md explains each key."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from unimove_dist.errors import UserError, describe_invalid
from unimove_dist.shipped import SHIPPED

MAX_HISTORY = 8192
_ONLY_FOR_THE_SHORTLIST = ("model.shortlist_activation", "model.routines", "train.scorer_rate")

Share = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]
FeatureGroup = Literal["recency", "rhythm", "transitions", "distance", "surroundings", "popularity"]
BaselineName = Literal["linear", "markov", "lstm", "transformer", "deepmove", "trajbert", "stan", "getnext", "ctle"]
Settings = dict[str, Any]  # by dotted key


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelConfig(Section):
    layers: PositiveInt = 2
    width: PositiveInt = 64
    heads: PositiveInt = 4
    experts: PositiveInt = 4
    top_k: PositiveInt = 2
    moe: bool = True
    cross: bool = True
    location_width: PositiveInt | None = 32
    pois: Literal["counts", "logs"] = "logs"
    coordinates: bool = False
    popularity_bin: bool = False
    motion: bool = True
    shortlist: bool = True
    shortlist_width: PositiveInt = 64
    shortlist_activation: Literal["silu", "relu"] = "silu"
    routines: bool = True
    time_head: bool = True
    without: tuple[FeatureGroup, ...] = ()
    baseline: BaselineName | None = None

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.width % self.heads or self.width % 4 or (self.location_width or 4) % 4:
            raise ValueError("model.width must be a multiple of model.heads, and both widths multiples of 4")
        if self.moe and self.top_k > self.experts:
            raise ValueError(f"model.top_k={self.top_k} is more than model.experts={self.experts}")
        if self.baseline and (self.moe or self.motion or self.shortlist or self.time_head):
            raise ValueError("a model.baseline has none of UniMove's parts. Start from --config baseline")
        return self


class DataConfig(Section):
    cities: tuple[str, ...] = ()
    weights: dict[str, NonNegativeFloat] = {}
    size_power: NonNegativeFloat = 0.5
    groups: PositiveInt | None = None
    history: Annotated[int, Field(ge=0, le=MAX_HISTORY)] = 512
    history_dropout: Share = 0.5
    user_fraction: Annotated[float, Field(gt=0, le=1)] = 1
    shuffle_blocks: PositiveInt = 32


class TrainConfig(Section):
    steps: PositiveInt | None = 1200
    epochs: PositiveFloat | None = None
    batch_size: PositiveInt = 24
    seed: NonNegativeInt = 0
    learning_rate: PositiveFloat = 1e-3
    scorer_rate: PositiveFloat = 12
    warmup: Share = 0.05
    final_rate: Share = 0
    betas: tuple[Decay, Decay] = (0.9, 0.95)
    epsilon: PositiveFloat = 1e-8
    weight_decay: NonNegativeFloat = 0.1
    balance: NonNegativeFloat = 0.01
    time_weight: NonNegativeFloat = 0.2
    feature_dropout: Share = 0.15
    activation_checkpointing: bool = False
    deterministic: bool = False
    log_every: PositiveInt = 10
    validate_every: PositiveInt | Literal["epoch"] = 400
    validation_trajectories: NonNegativeInt = 1000
    patience: PositiveInt | None = None
    checkpoint_every: PositiveInt | None = None
    checkpoint_minutes: PositiveFloat = 15
    keep_checkpoints: PositiveInt = 2
    max_skipped_steps: PositiveInt = 10

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        if self.steps is None and self.epochs is None:
            raise ValueError("set train.steps or train.epochs")
        return self


class ParallelConfig(Section):
    experts: PositiveInt = 1
    timeout: PositiveFloat = 600


class Config(Section):
    model: ModelConfig = ModelConfig()
    data: DataConfig = DataConfig()
    train: TrainConfig = TrainConfig()
    parallel: ParallelConfig = ParallelConfig()

    def settings(self, only_given: bool = False) -> Settings:
        return flatten(self.model_dump(exclude_unset=only_given))

    def effective_settings(self) -> Settings:
        """Those that the model uses, as they are stored: a default of 0 is 0.0 there."""
        idle = () if self.model.shortlist else _ONLY_FOR_THE_SHORTLIST
        return {key: value for key, value in flatten(self.model_dump(mode="json")).items() if key not in idle}

    def updated(self, settings: Settings) -> Config:
        sections = {name: section.model_dump(exclude_unset=True) for name, section in self}
        if settings.get("train.epochs") is not None and "train.steps" not in settings:
            sections["train"]["steps"] = None
        for key, value in settings.items():
            section, _, name = key.partition(".")
            if section not in sections or not name:
                raise UserError(f"Unknown key {key}. Keys start with one of: {', '.join(f'{s}.' for s in sections)}")
            if key.startswith("data.weights."):
                sections["data"].setdefault("weights", {})[name.removeprefix("weights.")] = value
            else:
                sections[section][name] = value
        try:
            return Config.model_validate(sections)
        except ValidationError as error:
            raise UserError(f"Bad setting: {describe_invalid(error)}. See docs/configuration.md.") from None


def parse_settings(words: Sequence[str]) -> Settings:
    """Read `section.key=value` words from a command line."""
    settings: Settings = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals:
            raise UserError(f"{word!r} is not a setting. Write section.key=value, as in train.steps=100.")
        if key in ("data.cities", "model.without", "train.betas"):
            # Split by hand, so that a city called "no" or "007" stays text.
            settings[key] = [item.strip(" '\"") for item in text.strip("[]").split(",") if item.strip()]
        else:
            settings[key] = _parse_yaml(text, word)
    return settings


def load_config(name_or_file: str, *, beside: Path | None = None, _extended_by: tuple[Path, ...] = ()) -> Config:
    """A shipped config, or a YAML file. A file holds changes to the config that it `extends`, or to the defaults."""
    shipped = {path.stem: path for path in (SHIPPED / "configs").glob("*.yaml")}
    path = shipped.get(name_or_file) or (beside.parent if beside else Path()) / name_or_file
    if not path.is_file():
        raise UserError(f"No config {name_or_file!r}. Give a YAML file, or one of: {', '.join(sorted(shipped))}.")
    if path.resolve() in _extended_by:
        raise UserError(f"{path} extends itself.")
    sections = read_yaml(path)
    parent = sections.pop("extends", None)
    base = (
        load_config(str(parent), beside=path.resolve(), _extended_by=(*_extended_by, path.resolve()))
        if parent
        else Config()
    )
    return base.updated(flatten(sections))


def read_yaml(path: Path) -> dict[str, Any]:
    sections = _parse_yaml(path.read_bytes(), str(path)) or {}
    if not isinstance(sections, dict):
        raise UserError(f"{path} must hold sections, such as 'train: {{steps: 100}}'.")
    return sections


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [str(key.value) for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"{repeated[0]} is given twice")
        return super().construct_mapping(node, deep)


def _parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise UserError(f"{source} is not valid YAML: {error}") from None


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat
