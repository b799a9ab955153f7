"""Configs in earlier formats of runs, studies and exports, which lack the keys that were added since."""

from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator

from unimove_dist.config import Config, ModelConfig, Settings

_ADDED: dict[str, Settings] = {
    "model": {"routines": False, "shortlist_activation": "relu"},
    "train": {"scorer_rate": 1},
}
_FORMER_DEFAULTS: Settings = {
    "model.width": 128,
    "model.routines": False,
    "model.shortlist_activation": "relu",
    "data.history_dropout": 0.35,
    "train.scorer_rate": 1,
    "train.learning_rate": 3e-3,
}


def _completed(name: str, section: Any) -> Any:
    """Every key is stored, so one that is missing did not exist yet."""
    return _ADDED.get(name, {}) | section if isinstance(section, dict) else section


def _each_completed(config: Any) -> Any:
    return {name: _completed(name, part) for name, part in config.items()} if isinstance(config, dict) else config


StoredModel = Annotated[ModelConfig, BeforeValidator(partial(_completed, "model"))]
StoredConfig = Annotated[Config, BeforeValidator(_each_completed)]


def with_former_defaults(config: Config, begun: Config) -> Config:
    """A default that has changed since a run began does not stop its command from resuming it."""
    given, stored = config.settings(only_given=True), begun.settings()
    kept = {key: value for key, value in _FORMER_DEFAULTS.items() if key not in given and stored[key] == value}
    return config.updated(kept)
