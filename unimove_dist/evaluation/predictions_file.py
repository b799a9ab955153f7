"""Every target's rank and best locations, for paired tests."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
lazy import polars as pl

from unimove_dist.errors import UserError
from unimove_dist.evaluation.ranking import Outcomes
from unimove_dist.model.inputs import Inputs
from unimove_dist.parallel.scratch import shared_scratch
from unimove_dist.parallel.world import World

_ROWS_PER_PART = 200_000


class PredictionsFile:
    """Each rank writes parts into a scratch folder, and the first rank joins them."""

    def __init__(self, scratch: Path, rank: int, top_k: int) -> None:
        self.top_k, self._scratch, self._rank = top_k, scratch, rank
        self._frames: list[pl.DataFrame] = []
        self._num_parts = 0

    def add(self, city: str, inputs: Inputs, outcomes: Outcomes) -> None:
        top = np.pad(outcomes.top, ((0, 0), (0, self.top_k - outcomes.top.shape[1])), constant_values=-1)
        frame = pl.DataFrame(
            {
                "city": city,
                "user": inputs.batch.user[inputs.target_trajectory].astype(np.int64),
                "trajectory": inputs.batch.trajectory[inputs.target_trajectory],
                "position": inputs.target_position,
                "target": inputs.target_location,
                "is_return": outcomes.is_return,
                "rank": outcomes.rank,
                "counting_rank": outcomes.counting_rank,
                "loss": np.where(inputs.is_reachable, outcomes.loss, np.nan),
                **{f"top_{place + 1}": column for place, column in enumerate(top.T)},
            }
        )
        blanks = [pl.col("rank", "counting_rank").replace(0, None), pl.col("^top_.*$").replace(-1, None)]
        if self._frames and (self._frames[0]["city"][0] != city or sum(map(len, self._frames)) > _ROWS_PER_PART):
            self.flush()
        self._frames.append(frame.with_columns(*blanks, pl.col("loss").fill_nan(None)))

    def flush(self) -> None:
        if self._frames:
            # Sorted, these names give the stored order: by city, then by rank.
            city = self._frames[0]["city"][0]
            folder = self._scratch / city
            folder.mkdir(exist_ok=True)
            with (folder / f"{self._rank:05d}-{self._num_parts:09d}").open("wb") as file:
                pl.concat(self._frames).write_parquet(file)
            self._frames, self._num_parts = [], self._num_parts + 1


@contextmanager
def open_predictions(path: Path, top_k: int, world: World) -> Iterator[PredictionsFile]:
    """The file appears whole when the block ends well, and not otherwise."""
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise UserError(f"--predictions {path} must end in .csv or .parquet.")
    with shared_scratch(world, path.parent) as scratch:
        file = PredictionsFile(scratch, world.rank, top_k)
        yield file
        with world.together():
            file.flush()
        with world.together():
            if world.is_main:
                if not (parts := sorted(scratch.glob("*/*"))):
                    raise UserError("The split has no targets, so there are no predictions to write.")
                table, joined = pl.scan_parquet(parts, glob=False, hive_partitioning=False), scratch / ".joined"
                (table.sink_csv if path.suffix.lower() == ".csv" else table.sink_parquet)(joined)
                joined.replace(path)
