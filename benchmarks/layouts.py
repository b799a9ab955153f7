"""Memory, traffic, reading and step time a rank on 1, 2 and 4 CPU ranks, beside what `unimove plan` says."""

import argparse
import json
import os
import resource
import tempfile
import time
from pathlib import Path

import psutil
import torch

from benchmarks.launching import launch, unimove
from unimove_dist.cli.tables import print_table
from unimove_dist.config import load_config
from unimove_dist.data.city import open_cities
from unimove_dist.data.stream import TrainingStream
from unimove_dist.model.cost import workload_of
from unimove_dist.parallel import rates
from unimove_dist.parallel.deepspeed_file import DeepSpeedFile, EngineSetup
from unimove_dist.parallel.plan import Hardware, plan
from unimove_dist.parallel.world import join_world

LAYOUTS = [(1, 1, 1), (2, 1, 0), (2, 1, 1), (2, 2, 1), (4, 4, 2)]  # ranks, expert ranks, stage
SETTINGS = {"train.batch_size": 64}
STEPS = 3
LOOPBACK_BYTES = 2e9  # a second, for each core


def measure(data: str, experts: int, stage: int, out: Path) -> None:
    with join_world(600) as world:
        from unimove_dist.training.job import plan_job
        from unimove_dist.training.trainer import Trainer

        file = DeepSpeedFile.model_validate({"zero_optimization": {"stage": stage}, "bf16": {"enabled": "auto"}})
        job = plan_job(
            out.parent / "run", load_config("paper"), SETTINGS | {"parallel.experts": experts}, file, world, data
        )
        idle = psutil.Process().memory_info().rss
        trainer = Trainer(job, world)
        for step in range(2 + STEPS):
            if step == 2:
                started, sent = time.perf_counter(), psutil.net_io_counters().bytes_sent
            trainer.step(trainer.read(step), started=0)
        seconds, sent = time.perf_counter() - started, psutil.net_io_counters().bytes_sent - sent
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - idle
        kinds = ("exp_avg", "exp_avg_sq", "weights")[: 3 if stage else 2]  # only ZeRO keeps a master copy
        optimizer = sum(part.tensors[kind].nbytes for part in trainer.engine.state.fragments() for kind in kinds)
        stacked = [getattr(p, "ds_tensor", p) for _, p, held in trainer.engine.model.held_parameters() if held]

        (city,) = open_cities(data)
        stream = TrainingStream([city], job.config.data, job.config.train.batch_size, seed=0, with_counted=False)
        for step in range(int(job.steps_per_epoch)):
            stream.read(step, world.rank, world.size)
        mine = {
            "optimizer": optimizer,
            "experts": sum(p.nbytes for p in stacked),
            "peak": peak,
            "read": city.bytes_read,
        }
        everyone = world.gather(mine)
        worst = {name: max(rank[name] for rank in everyone) for name in mine}
        if world.is_main:
            out.write_text(
                json.dumps(
                    worst
                    | {"sent": sent / STEPS / world.size, "seconds": seconds / STEPS, "precision": job.setup.precision}
                )
            )


def compare(data: str, scratch: Path) -> None:
    device, rows = torch.device("cpu"), []
    flops = {
        name: rates.matrix_flops(device, dtype)
        for name, dtype in {"bf16": torch.bfloat16, "fp32": torch.float32}.items()
    }
    memory, cores = rates.memory_bytes_per_second(device), len(os.sched_getaffinity(0))
    for ranks, experts, stage in LAYOUTS:
        launch(ranks, Path(__file__), "--data", data, "--rank-of", experts, stage, scratch / "result.json")
        found = json.loads((scratch / "result.json").read_text())
        config = load_config("paper").updated(SETTINGS)
        setup = EngineSetup(
            DeepSpeedFile.model_validate({"zero_optimization": {"stage": stage}}), found["precision"], ranks, experts
        )
        hardware = Hardware(flops[setup.precision] / ranks, memory / ranks, LOOPBACK_BYTES * cores / ranks)
        planned = plan(config, setup, workload_of(open_cities(data), config), hardware)
        pairs = [
            (found["optimizer"], planned["memory"]["optimizer"]),
            (found["peak"], planned["memory"]["total"]),
            (found["sent"], planned["traffic"]["total"]),
            (found["seconds"] * 1e9, planned["seconds"]["total"] * 1e9),
        ]
        cells = [f"{measured / 1e6:,.0f} ({estimate / 1e6:,.0f})" for measured, estimate in pairs]
        rows.append(
            [f"{ranks}, {experts}, {stage}", f"{found['experts'] / 1e6:,.0f}", *cells, f"{found['read'] / 1e6:,.1f}"]
        )
    header = [
        "ranks, expert ranks, ZeRO",
        "experts MB",
        "optimizer MB",
        "peak MB",
        "sent MB",
        "step ms",
        "read MB a pass",
    ]
    print_table(header, rows)
    print("For the busiest rank. The plan's figures are in brackets.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="one prepared city; default: a simulated one")
    parser.add_argument("--rank-of", nargs=3, help=argparse.SUPPRESS)
    parser.add_argument("--local_rank", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.rank_of:
        return measure(args.data, int(args.rank_of[0]), int(args.rank_of[1]), Path(args.rank_of[2]))
    with tempfile.TemporaryDirectory() as scratch:
        if args.data is None:
            unimove("simulate", "--out", f"{scratch}/data", "--cities", 1, "--users", 100_000)
        compare(args.data or f"{scratch}/data", Path(scratch))


if __name__ == "__main__":
    main()
