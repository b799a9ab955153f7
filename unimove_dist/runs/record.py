"""`RUN/run.json`: what a run is pinned to."""

from collections.abc import Sequence
from pathlib import Path

from unimove_dist.data.city import City
from unimove_dist.data.manifest import Record
from unimove_dist.errors import UserError
from unimove_dist.parallel.deepspeed_file import Precision
from unimove_dist.runs.files import read_record, replace_text
from unimove_dist.runs.migrations import StoredConfig

RUN_FORMAT = 3
RECORD_FILE = "run.json"

# These change when things happen or where, and leave the model and its data as they are.
_FREE_ON_RESUME = (
    "parallel.",
    "train.steps",
    "train.epochs",
    "train.activation_checkpointing",
    "train.deterministic",
    "train.log_every",
    "train.validate_every",
    "train.patience",
    "train.checkpoint_",
    "train.keep_checkpoints",
    "train.max_skipped_steps",
)


class RunRecord(Record):
    format: int = RUN_FORMAT
    config: StoredConfig
    data: str
    cities: dict[str, str]  # each manifest's hash
    categories: tuple[str, ...]
    category_maps: dict[str, dict[str, str]]  # by city
    precision: Precision
    clipping: float
    init_from: str | None

    @classmethod
    def read(cls, run: Path) -> RunRecord:
        if not (run / RECORD_FILE).is_file():
            raise UserError(f"{run} is not a run: it has no {RECORD_FILE}. Give the --out folder of `unimove train`.")
        return read_record(cls, run / RECORD_FILE, RUN_FORMAT)

    def write(self, run: Path) -> None:
        replace_text(run / RECORD_FILE, self.model_dump_json(indent=1))

    def check_continues(self, earlier: RunRecord, run: Path) -> None:
        before, now = earlier._pinned(), self._pinned()
        changes = [
            f"{key} was {before.get(key)} and is now {now.get(key)}"
            for key in sorted(before | now)
            if before.get(key) != now.get(key)
        ]
        if changes:
            raise UserError(
                f"{run} cannot resume with other settings or data: {'; '.join(changes)}. "
                "Repeat its command, or choose another --out (with --init-from to start from its weights)."
            )

    def check_baseline_city(self, cities: Sequence[City]) -> None:
        """A baseline has parameters for one city's locations, and they mean nothing in another."""
        if len(cities) > 1:
            raise UserError(f"A baseline takes one city at a time. Choose it, as in data.cities={cities[0].name}.")
        if cities[0].fingerprint not in self.cities.values():
            raise UserError(f"This baseline knows only its own shards: {', '.join(self.cities)} in {self.data}.")

    def _pinned(self) -> dict[str, object]:
        effective = self.config.effective_settings()
        settings = {key: value for key, value in effective.items() if not key.startswith(_FREE_ON_RESUME)}
        hashes = {f"the hash of city {name}": digest[:16] for name, digest in self.cities.items()}
        return (
            settings
            | hashes
            | {"the precision": self.precision, "gradient_clipping": self.clipping, "--init-from": self.init_from}
        )
