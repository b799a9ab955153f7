"""One rank of a launch that tries many layouts, since starting ranks takes longer than three steps do."""

import json
import shutil
import sys
from pathlib import Path

import deepspeed
import torch

from unimove_dist.config import load_config, parse_settings
from unimove_dist.model import experts
from unimove_dist.parallel import exchange, lean_step
from unimove_dist.parallel.deepspeed_file import DeepSpeedFile
from unimove_dist.parallel.world import join_world
from unimove_dist.runs.checkpoints import Checkpoints
from unimove_dist.training.job import plan_job
from unimove_dist.training.objective import Objective
from unimove_dist.training.trainer import Trainer


def starve_last_expert(trainer):
    """Give the first layer's inputs a large constant part, and turn its last expert's gate against it."""
    for fragment in trainer.engine.state.fragments():
        index = torch.arange(len(fragment.tensors["weights"])) + fragment.offset
        if fragment.name == "blocks.0.mixture_norm.bias":
            fragment.tensors["weights"].fill_(1)
        if fragment.name == "blocks.0.mixture.router.weight":
            model = trainer.job.config.model
            fragment.tensors["weights"][index // model.width == model.experts - 1] = -3
    trainer.engine.state.finish_loading({})


def run_case(case, world):
    run = Path(case["run"])
    if "resumes" in case:
        with world.together():
            if world.is_main:
                source, checkpoint = run.with_name(case["resumes"]), f"checkpoints/step-{case['resumes_at']:09d}"
                shutil.copytree(source / checkpoint, run / checkpoint)
                shutil.copy(source / "run.json", run)
    # The GPU's grouped products have a CPU kernel too.
    experts.has_fused_kernels = lambda _: case.get("grouped", False)
    exchange.count_waves = lambda _: case.get("waves", 1)
    settings, file = parse_settings(case["settings"]), DeepSpeedFile.model_validate(case["deepspeed"])
    trainer = Trainer(plan_job(run, load_config(case["config"]), settings, file, world, case["data"]), world)
    if trainer.progress.step == 0:
        starve_last_expert(trainer)

    def save(folder):
        trainer.progress.counters = trainer.engine.state.counters()
        Checkpoints(folder, world).save(list(trainer.engine.state.fragments()), trainer.progress, keep=99)

    save(run / "loaded")
    entries, healthy = [], Objective.__call__
    for _ in range(case["steps"]):
        if trainer.progress.step + 1 == case.get("poisoned_step") and world.rank == world.size - 1:
            Objective.__call__ = lambda *arguments: healthy(*arguments) + torch.inf
        entries.append(trainer.step(trainer.read(trainer.progress.step), 0))
        Objective.__call__ = healthy
        save(run)
    if world.is_main:
        trainer.job.record.write(run)
    result = {"entries": entries, "validation": trainer.validate()}
    (run / f"result-{world.rank}.json").write_text(json.dumps(result))


if __name__ == "__main__":
    with join_world(120) as world:
        # DeepSpeed refuses fp16 on most CPUs for being slow. Its loss scaling is the same code as on a GPU.
        deepspeed.get_accelerator().is_fp16_supported = lambda: True
        lean_step._CHUNK_ELEMENTS = 1500  # so that tensors are cut, and chunks hold several
        for case in json.loads(Path(sys.argv[1]).read_text()):
            run_case(case, world)
