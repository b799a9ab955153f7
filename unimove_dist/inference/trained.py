"""A trained model with the cities that it can answer for, from a run or from an export."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import torch

from unimove_dist.data.city import open_cities
from unimove_dist.data.storage import Storage
from unimove_dist.errors import UserError
from unimove_dist.inference.export import EXPORT_FILE, Export
from unimove_dist.inference.known_city import KnownCity
from unimove_dist.model.atlas import Atlas
from unimove_dist.model.unimove import UniMove
from unimove_dist.parallel.world import World
from unimove_dist.runs.record import RECORD_FILE, RunRecord
from unimove_dist.runs.trained import load_model


@dataclass(frozen=True)
class CityModel:
    """The model, with all that it needs of one city worked out once."""

    model: UniMove
    history: int
    city: KnownCity
    atlas: Atlas
    keys: torch.Tensor  # the candidates' embeddings


class Trained:
    """`data` takes the place of the cities that the run or the export has."""

    def __init__(self, folder: Path, data: str | None = None, device: str | torch.device = "cpu") -> None:
        self.device, self.data = _checked_device(device), data
        self._readers: dict[str, Callable[[], KnownCity]] = {}
        if (folder / RECORD_FILE).is_file():
            record = RunRecord.read(folder)
            if record.config.model.baseline:
                raise UserError(f"{folder} is a baseline, which can only be evaluated. Give a run of UniMove.")
            model, self.step = load_model(folder, record, World.alone(self.device))
            self.categories, self.history, self.data = (
                record.categories,
                record.config.data.history,
                data or record.data,
            )
            names = list(record.cities)
        elif (folder / EXPORT_FILE).is_file():
            export = Export.read(folder)
            model, self.step = export.load_model(folder).to(self.device), export.step
            self.categories, self.history = export.categories, export.history
            self._readers = {name: partial(export.load_city, folder, name) for name in export.cities}
            names = list(export.cities)
        else:
            raise UserError(f"{folder} is no run and no export. Give the --out folder of `unimove train` or `export`.")
        assert isinstance(model, UniMove)
        self.model, self.cities = model.eval().requires_grad_(False), Storage(data).cities() if data else names
        vars(model)["folded_tower"] = cache(model.folded_tower)  # its weights no longer change
        self.at = cache(self._at)

    def read_city(self, name: str | None) -> KnownCity:
        """The only one, if no name is given."""
        if name is None and len(self.cities) == 1:
            name = self.cities[0]
        if name is not None and self.data:
            return KnownCity.of(open_cities(self.data, [name])[0])
        if name not in self._readers:
            problem = "Name the city" if name is None else f"This export has no city {name!r}"
            raise UserError(f"{problem}. Choose one of {', '.join(self.cities)}, or give other shards with --data.")
        return self._readers[name]()

    def _at(self, name: str | None) -> CityModel:
        city = self.read_city(name)
        atlas = Atlas([city.locations], self.categories, self.model.config, self.device)
        keys = self.model.folded_tower().embed(atlas.features[atlas.candidates(0)])
        return CityModel(self.model, self.history, city, atlas, keys)


def _checked_device(name: str | torch.device) -> torch.device:
    gpus = torch.cuda.device_count()
    with suppress(RuntimeError):  # torch does not know the name
        device = torch.device(name)
        if device.type == "cpu" or (device.type == "cuda" and (device.index or 0) < gpus):
            return device
    choices = ["cpu", *(f"cuda:{index}" for index in range(gpus))]
    raise UserError(f"There is no device {str(name)!r} here. Use {' or '.join(choices)}.")
