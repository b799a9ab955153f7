"""`MODEL/`: whole weights and the cities' location tables. docs/formats.md describes it."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch

from unimove_dist.data.locations import Locations
from unimove_dist.data.manifest import FileName, Record, StoredFile, sha256
from unimove_dist.data.writer import describe_file
from unimove_dist.inference.known_city import KnownCity
from unimove_dist.inference.moves import MoveCounts
from unimove_dist.model.unimove import UniMove
from unimove_dist.runs.files import DamagedError, new_folder, read_record, replace_text, sync
from unimove_dist.runs.migrations import StoredModel

EXPORT_FORMAT = 4
EXPORT_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"


class ExportedCity(Record):
    table: FileName
    ids: FileName | None
    moves: FileName | None = None  # format 1 has none
    locations: int
    categories: tuple[str, ...]
    source: dict[str, Any]


class Export(Record):
    format: int = EXPORT_FORMAT
    model: StoredModel
    categories: tuple[str, ...]
    history: int
    step: int
    cities: dict[str, ExportedCity]
    files: dict[FileName, StoredFile]

    @classmethod
    def read(cls, folder: Path) -> Export:
        return read_record(cls, folder / EXPORT_FILE, EXPORT_FORMAT)

    def load_model(self, folder: Path) -> UniMove:
        path = folder / WEIGHTS_FILE
        if not path.is_file() or describe_file(path) != self.files.get(WEIGHTS_FILE):
            raise _damaged(path)
        model = UniMove(self.model, len(self.categories))
        try:
            model.load_state_dict(safetensors.torch.load_file(path))
        except RuntimeError:
            raise DamagedError(f"{path} does not fit the model in {EXPORT_FILE}. Was that edited?") from None
        return model

    def load_city(self, folder: Path, name: str) -> KnownCity:
        def read(file: str) -> bytes:
            data = (folder / file).read_bytes() if (folder / file).is_file() else b""
            if StoredFile(size=len(data), sha256=sha256(data)) != self.files.get(file):
                raise _damaged(folder / file)
            return data

        city = self.cities[name]
        table = Locations.from_bytes(read(city.table), city.categories, city.locations)
        moves = MoveCounts.from_bytes(read(city.moves)) if city.moves else MoveCounts.none()
        return KnownCity(name, table, city.source, json.loads(read(city.ids)) if city.ids else None, lambda: moves)


def write_export(
    out: Path, model: UniMove, categories: tuple[str, ...], history: int, step: int, cities: Sequence[KnownCity]
) -> None:
    """Only candidates go in: the other rows of a table would say where held-out users were."""
    with new_folder(out) as folder:
        safetensors.torch.save_file(model.state_dict(), folder / WEIGHTS_FILE)
        entries = {}
        for index, city in enumerate(cities):
            table, count = city.locations, city.locations.num_candidates
            entries[city.name] = entry = ExportedCity(
                table=f"city-{index}.safetensors",
                ids=f"city-{index}-ids.json" if city.own_ids else None,
                moves=(moves := f"city-{index}-moves.safetensors"),
                locations=count,
                categories=table.categories,
                source=city.source,
            )
            (folder / entry.table).write_bytes(replace(table, **table.rows(slice(count))).to_bytes())
            (folder / moves).write_bytes(city.moves.to_bytes())
            if entry.ids and city.own_ids:
                (folder / entry.ids).write_text(json.dumps(city.own_ids[:count]), encoding="utf-8")
        files = {path.name: describe_file(path) for path in sorted(folder.iterdir())}
        export = Export(
            model=model.config, categories=categories, history=history, step=step, cities=entries, files=files
        )
        replace_text(folder / EXPORT_FILE, export.model_dump_json(indent=1))
        for name in files:
            (folder / name).chmod((folder / EXPORT_FILE).stat().st_mode)  # safetensors may write for the owner alone
            sync(folder / name)


def _damaged(path: Path) -> DamagedError:
    return DamagedError(f"{path} is missing or damaged. Copy the export again.")
