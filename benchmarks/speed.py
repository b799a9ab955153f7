"""Training speed against the paper's recipe (A), stock DeepSpeed MoE (B) and the machine's matrix rate (C).

Every run goes through the deepspeed launcher, on the same batches of one city, at the size of `--config paper`.
"""

import argparse
import itertools
import json
import math
import shutil
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from benchmarks.launching import ROOT, TRAIN, launch, seconds_after, unimove
from unimove_dist.cli.tables import print_table
from unimove_dist.config import load_config
from unimove_dist.data.city import open_cities
from unimove_dist.data.staging import staged_cities
from unimove_dist.data.stream import TrainingStream
from unimove_dist.data.writer import CityWriter
from unimove_dist.model.cost import training_flops, workload_of
from unimove_dist.parallel.rates import matrix_flops
from unimove_dist.parallel.world import has_bf16

ROWS = ("recipe", "fp32", "stock", "experts", "default")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SAME_SIZE = ["model.layers=8", "model.width=512", "model.location_width=null", "data.history=0", "data.groups=1"]


@dataclass(frozen=True)
class Case:
    trainer: str  # ours, plain or stock
    batch: int
    ranks: int = 1
    experts: int = 4
    precision: str = "auto"
    config: str = "paper"

    @property
    def steps(self) -> tuple[int, int]:
        """Those to warm up, and those that are timed."""
        if DEVICE.type == "cuda":
            return 10, 20
        if self.trainer == "plain":
            return 1, math.ceil(48 / self.batch)
        return 4, max(math.ceil(192 / self.batch), 4)


class Bench:
    def __init__(self, data: str, city: str, scratch: Path, rival_stage: int) -> None:
        self.data, self.city, self.scratch, self.rival_stage = data, city, scratch, rival_stage
        self.rate = cache(self._measure)

    def _measure(self, case: Case) -> float:
        """Targets a second, and 0 for a case that does not fit the GPU."""
        try:
            rate = self._count_targets(case) / self._time(case)
        except RuntimeError as error:
            if "OutOfMemoryError" not in str(error):
                raise
            rate = 0
        shutil.rmtree(self.scratch / "run", ignore_errors=True)
        print(f"{self.city}, {case}: {rate:,.0f} targets/s", flush=True)
        return rate

    def _count_targets(self, case: Case) -> int:
        (warm_up, timed), config = case.steps, load_config("paper")
        stream = TrainingStream(open_cities(self.data, [self.city]), config.data, case.batch, config.train.seed, False)
        batches = map(stream.read, range(warm_up, warm_up + timed))
        return sum(int((batch.length - batch.first_target).sum()) for batch in batches)

    def _time(self, case: Case) -> float:
        warm_up, timed = case.steps
        file, out = self.scratch / "ds.json", self.scratch / "run"
        fields = json.loads((ROOT / "ds.json").read_text())
        if case.precision == "fp32":
            del fields["bf16"]
        if case.trainer == "stock":
            fields["zero_optimization"]["stage"] = self.rival_stage
        file.write_text(json.dumps(fields))
        arguments = ["--config", case.config, "--deepspeed_config", file, "--data", self.data, "--out", out, *SAME_SIZE]
        arguments += [f"data.cities={self.city}", f"model.experts={case.experts}", f"parallel.experts={case.ranks}"]
        arguments += [f"train.batch_size={case.batch}", f"train.steps={warm_up + timed}"]
        arguments += [f"train.log_every={warm_up}", "train.validation_trajectories=0"]
        if case.trainer == "ours":
            launch(case.ranks, TRAIN, *arguments)
        else:
            launch(case.ranks, ROOT / "benchmarks" / "rivals.py", "--rival", case.trainer, *arguments)
        return seconds_after(out, warm_up)

    def compare(self, ours: Case, rival: Case, name: str) -> list[str]:
        label = f"{self.city}, batch {ours.batch}, {ours.experts} experts, {ours.ranks} rank(s), {ours.precision}"
        return [label, name, *_side_by_side(self.rate(ours), self.rate(rival))]

    def compare_best(self, batches: list[int], rival: Case, name: str) -> list[str]:
        cases = Case("ours", 0), rival
        rates = [max(self._rate_that_fits(replace(case, batch=batch)) for batch in batches) for case in cases]
        return [f"{self.city}, each at its best batch", name, *_side_by_side(*rates)]

    def _rate_that_fits(self, case: Case) -> float:
        return self.rate(case) or (case.batch > 1 and self._rate_that_fits(replace(case, batch=case.batch // 2)))

    def against_limit(self, case: Case) -> list[str]:
        config = load_config("paper").updated({"train.batch_size": case.batch})
        work = workload_of(open_cities(self.data, [self.city]), config)
        peak = matrix_flops(DEVICE, torch.bfloat16 if has_bf16(DEVICE) and case.precision == "auto" else torch.float32)
        limit, ours = peak / training_flops(config.model, work) * work.targets, self.rate(case)
        label = f"{self.city}, batch {case.batch}, {case.precision}"
        return [label, f"C, {peak / 1e9:,.0f} GFLOP/s", *_side_by_side(ours, limit, "{:.0%}")]

    def table(self, rows: list[str], batches: list[int], ranks: list[int]) -> list[list[str]]:
        lines = []
        for batch in batches:
            ours, plain = Case("ours", batch), Case("plain", batch, precision="fp32")
            for row, case in (("recipe", ours), ("fp32", replace(ours, precision="fp32"))):
                if row in rows:
                    lines += [self.compare(case, plain, "A"), self.against_limit(case)]
            for (row, experts), size in itertools.product((("stock", 4), ("experts", 32)), ranks):
                if row in rows:
                    case = replace(ours, experts=experts, ranks=size)
                    lines.append(self.compare(case, replace(case, trainer="stock"), "B"))
            if "default" in rows:
                lines.append(self.compare(ours, replace(ours, config="small"), "our default model"))
        for row, rival, name in (("recipe", Case("plain", 0, precision="fp32"), "A"), ("stock", Case("stock", 0), "B")):
            if row in rows:
                lines.append(self.compare_best(batches, rival, name))
        return lines


def _side_by_side(ours: float, theirs: float, ratio: str = "{:.2f}x") -> list[str]:
    rates = [f"{rate:,.0f}" if rate else "out of memory" for rate in (ours, theirs)]
    return [*rates, ratio.format(ours / theirs) if ours and theirs else ""]


def resample(data: str, name: str, out: Path) -> None:
    """Draw a city's users with replacement. The paper's release has 16 trajectories a city, and batches that always
    had one shape would be kinder to the kernels' caches than real ones are."""
    (city,) = open_cities(data, [name])
    users, table = city.read_block(city.manifest.splits["train"][0]), city.locations
    with staged_cities(out, [name]) as folders:
        writer = CityWriter(folders[name], len(table))
        writer.add("train", users.take_users(np.random.default_rng(0).integers(users.num_users, size=8192)))
        columns = {key: value for key, value in vars(table).items() if key != "visitors"}
        writer.finish(**columns, source={}, dropped={})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="prepared cities; default: a simulated one")
    parser.add_argument("--cities", nargs="+", default=["sim0"])
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, help="`experts` is B with 32 experts")
    parser.add_argument(
        "--batches", nargs="+", type=int, default=[512, 2048, 4096] if DEVICE.type == "cuda" else [16, 128]
    )
    parser.add_argument("--ranks", nargs="+", type=int, default=[1, 2][: torch.cuda.device_count() or 2])
    parser.add_argument("--rival-stage", type=int, default=1, help="B's ZeRO stage")
    args = parser.parse_args()
    lines = []
    with tempfile.TemporaryDirectory() as scratch:
        if args.data is None:
            unimove("simulate", "--out", f"{scratch}/simulated", "--cities", 1)
        for city in args.cities:
            resample(args.data or f"{scratch}/simulated", city, Path(scratch, "data"))
            bench = Bench(f"{scratch}/data", city, Path(scratch), args.rival_stage)
            lines += bench.table(args.rows, args.batches, args.ranks)
    print_table(["case", "against", "ours, targets/s", "theirs", "ratio"], lines, text_columns=2)


if __name__ == "__main__":
    main()
