"""Each command on a GPU, against what it gives on the CPU."""

import json

import numpy as np
import polars as pl
import pytest
import torch

from tests.support import TINY, assert_same_state, read_metrics, read_state, run_command, run_ranks, write_json
from unimove_dist import load
from unimove_dist.parallel.world import has_bf16

pytestmark = pytest.mark.xdist_group("gpu")

ON_GPU = {"DS_ACCELERATOR": "cuda"}


@pytest.mark.parametrize(
    ("stage", "precision", "tolerance"),
    [(0, "bf16", 0.02), (1, None, 0.002), (1, "bf16", 0.02), (2, "fp16", 0.02), (3, "bf16", 0.02)],
)
def test_training_follows_the_cpus_curve(data, tmp_path, stage, precision, tolerance):
    fields = {"zero_optimization": {"stage": stage}, "gradient_accumulation_steps": 2}
    half = {"enabled": True} | ({"initial_scale_power": 8} if precision == "fp16" else {})
    settings = ["--data", data, *TINY, "train.steps=8", f"train.activation_checkpointing={stage == 3}"]
    for name, more, env in (("cpu", {}, None), ("gpu", {precision: half} if precision else {}, ON_GPU)):
        file = write_json(tmp_path / "ds.json", fields | more)
        errors = run_command("train", "--deepspeed_config", file, "--out", tmp_path / name, *settings, env=env)[1]
    assert "1 cuda rank" in errors
    cpu, gpu = ([entry["loss"] for entry in read_metrics(tmp_path / name)] for name in ("cpu", "gpu"))
    np.testing.assert_allclose(gpu, cpu, rtol=tolerance)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_training_learns_and_resumes_bit_for_bit_in_deterministic_mode(data, tmp_path, precision):
    file = write_json(tmp_path / "ds.json", {"zero_optimization": {"stage": 2}, precision: {"enabled": True}})
    settings = ["train.deterministic=true", "train.warmup=0", "train.final_rate=1", "train.validate_every=20"]
    for run, steps in (("whole", 40), ("resumed", 20), ("resumed", 40)):
        arguments = ["--deepspeed_config", file, "--data", data, "--out", tmp_path / run, *TINY, *settings]
        run_command("train", *arguments, f"train.steps={steps}", env=ON_GPU)
    losses = [entry["loss"] for entry in read_metrics(tmp_path / "whole")]
    assert losses[-1] < losses[0] - 1
    assert_same_state(read_state(tmp_path / "whole"), read_state(tmp_path / "resumed"))


@pytest.mark.parametrize(("stage", "recompute"), [(0, False), (2, True)])
@pytest.mark.bf16
def test_large_steps_are_compiled_whole_and_follow_the_plain_curve(data, tmp_path, stage, recompute):
    file = write_json(tmp_path / "ds.json", {"zero_optimization": {"stage": stage}, "bf16": {"enabled": True}})
    settings = ["model.layers=2", "train.batch_size=2048", "train.steps=4", "train.log_every=1"]
    settings += [f"train.activation_checkpointing={recompute}", "train.validation_trajectories=6"]
    logs = {}
    for name, env in (("plain", {"TORCHDYNAMO_DISABLE": "1"}), ("compiled", {"TORCH_LOGS": "graph_breaks,graph_code"})):
        arguments = ["--config", "paper", "--deepspeed_config", file, "--data", data, "--out", tmp_path / name]
        logs[name] = run_command("train", *arguments, *settings, env=ON_GPU | env)[1]
    assert "_loss_and_slopes" in logs["compiled"] and "Graph break" not in logs["compiled"]
    plain, compiled = ([(e["loss"], e["grad_norm"]) for e in read_metrics(tmp_path / name)] for name in logs)
    np.testing.assert_allclose(compiled, plain, rtol=0.03)


def test_evaluate_gives_the_cpus_scores(trained):
    cpu, gpu = (json.loads(run_command("evaluate", trained, "--json", env=env)[0])["cities"] for env in (None, ON_GPU))
    for city in cpu:
        assert gpu[city]["loss"] == pytest.approx(cpu[city]["loss"], abs=1e-3)
        assert gpu[city]["acc@1"] == pytest.approx(cpu[city]["acc@1"], abs=0.01)


def test_a_model_answers_and_generates_as_on_the_cpu(trained):
    cpu, gpu = load(trained), load(trained, device="cuda")
    drawn = gpu.generate("sim0", users=100, days=2)
    visits = drawn.select("user", "d", "t", location="cell")
    assert drawn["user"].n_unique() > 15 and len(gpu.extend(visits, "sim0", days=1)) > 15
    for method, column in (("predict", "probability"), ("score", "surprise")):
        expected, found = (getattr(model, method)(visits, "sim0")[column].to_numpy() for model in (cpu, gpu))
        np.testing.assert_allclose(found, expected, rtol=0.01)
    expected, found = (model.trajectory_embeddings(visits, "sim0")[1] for model in (cpu, gpu))
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_the_runs_of_a_study_share_a_gpu_and_are_reported(data, tmp_path):
    (tmp_path / "mine.yaml").write_text("grid: {model.experts: [2, 3, 4]}")
    out = tmp_path / "out"
    arguments = ["--data", data, "--out", out, "--per-gpu", 3, *TINY, "train.steps=20"]
    run_command("study", tmp_path / "mine.yaml", *arguments, env=ON_GPU)
    assert pl.read_csv(out / "results.csv")["status", "device"].unique().rows() == [("finished", "cuda")]
    runs = list(out.glob("runs/*"))
    run_command("report", runs[0], env=ON_GPU)
    assert "Location embeddings" in (runs[0] / "report.html").read_text()


def test_nccl_passes_the_doctors_checks_on_every_gpu(tmp_path):
    (output, _), *_ = run_ranks(torch.cuda.device_count(), "launchers/doctor.py", "--out", tmp_path, env=ON_GPU)
    assert output.count("ok  ") == 4 + has_bf16(torch.device("cuda")) and torch.cuda.get_device_name() in output
