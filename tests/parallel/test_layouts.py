"""Any layout gives one process's result, with real ranks and the real engine."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.support import TINY, assert_same_state, read_state, run_ranks, write_json
from unimove_dist.cli.main import main

pytestmark = pytest.mark.xdist_group("layouts")

# With beta1 at 0, Adam's first moment is the step's clipped gradient. A large epsilon keeps Adam from blowing up the
# rounding noise in gradients that are truly zero.
SETTINGS = [*TINY, "train.steps=6", "train.betas=0,0.9", "train.epsilon=0.001", "train.balance=0.5"]
SETTINGS += ["train.validation_trajectories=100"]
MODELS = {"small": [], "paper": ["model.layers=2", "model.location_width=null", "data.history=0"]}


def case(ranks, experts=1, stage=0, accumulation=1, config="small", settings=(), precision=None, **options):
    deepspeed = {"zero_optimization": {"stage": stage}, "gradient_accumulation_steps": accumulation}
    if precision:
        deepspeed[precision] = {"enabled": True} | ({"initial_scale_power": 8} if precision == "fp16" else {})
    if stage == 2:
        deepspeed["zero_optimization"]["reduce_bucket_size"] = 3000  # several buckets, so that their order matters
    if stage == 3:
        deepspeed["zero_optimization"]["stage3_param_persistence_threshold"] = 100
    words = [*SETTINGS, *MODELS[config], f"parallel.experts={experts}", *settings]
    return {
        "ranks": ranks,
        "config": config,
        "settings": words,
        "deepspeed": deepspeed,
        "steps": 3,
        "resumes_at": 3,
    } | options


RECOMPUTE = ["train.activation_checkpointing=true"]
SAME_AS_ONE_PROCESS = {
    **{
        f"{ranks} ranks, experts on {experts}, ZeRO {stage}": case(ranks, experts, stage)
        for ranks, experts in [(2, 1), (2, 2), (4, 2), (4, 4)]
        for stage in (0, 1, 2)
    },
    "accumulation": case(1, stage=1, accumulation=3),
    "empty micro-batches, ZeRO 0": case(4, 2, 0, accumulation=2),
    "empty micro-batches, ZeRO 2": case(4, 4, 2, accumulation=2),
    "accumulation, ZeRO 1, experts split": case(2, 2, 1, accumulation=2),
    "grouped products, empty micro-batches": case(4, 1, 2, accumulation=2, grouped=True),
    "grouped products, experts split": case(4, 2, 2, grouped=True),
    "two waves, as on a GPU": case(4, 2, 2, accumulation=2, grouped=True, waves=2),
    "two waves, recomputed": case(2, 2, 1, settings=RECOMPUTE, waves=2),
    "activation checkpointing": case(2, 2, 2, settings=RECOMPUTE),
    "ZeRO 3": case(2, 1, 3),
    "ZeRO 3, recomputed, empty micro-batches": case(4, 1, 3, accumulation=2, settings=RECOMPUTE),
    "paper, ZeRO 1": case(2, 2, 1, config="paper"),
    "paper, ZeRO 2": case(4, 2, 2, accumulation=2, config="paper"),
}
MIXED_PRECISION = {
    f"{precision}, ZeRO {stage}": case(2, 1 if stage == 3 else 2, stage, precision=precision)
    for precision, stage in [
        ("bf16", 0),
        ("bf16", 1),
        ("bf16", 2),
        ("bf16", 3),
        ("torch_autocast", 2),
        ("fp16", 1),
        ("fp16", 2),
    ]
}
POISONED = {
    f"poisoned, {precision or 'fp32'}, ZeRO {stage}": case(
        2, 1 if stage == 3 else 2, stage, precision=precision, poisoned_step=2
    )
    for precision, stage in [(None, 0), (None, 1), (None, 2), (None, 3), ("bf16", 1), ("fp16", 2)]
}
SAVED = "4 ranks, experts on 4, ZeRO 2"
RESUMED = {
    "resumed on 2 ranks": case(2, 2, 1, resumes=SAVED),
    "resumed on 2 ranks, ZeRO 3": case(2, 1, 3, resumes=SAVED),
    "resumed on 1 rank": case(1, resumes=SAVED),
}
RESUMED_ALIKE = {
    f"{name}, resumed": original | {"resumes": name, "resumes_at": 2, "steps": 1}
    for name, original in (MIXED_PRECISION | POISONED).items()
    if name.endswith(("bf16, ZeRO 1", "bf16, ZeRO 3", "fp16, ZeRO 2"))
}
REFERENCES = {"small": case(1), "paper": case(1, config="paper"), "uninterrupted": case(4, 4, 2, steps=6)}
CASES = REFERENCES | SAME_AS_ONE_PROCESS | MIXED_PRECISION | POISONED | RESUMED | RESUMED_ALIKE


@pytest.fixture(scope="module")
def runs(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    for ranks in (4, 2, 1):
        chosen = [
            spec | {"run": str(folder / name), "data": str(data)}
            for name, spec in CASES.items()
            if spec["ranks"] == ranks
        ]
        run_ranks(ranks, Path(__file__).with_name("layout_worker.py"), write_json(folder / "cases.json", chosen))
    return folder


def result(run, rank=0):
    return json.loads((run / f"result-{rank}.json").read_text())


def column(run, name):
    return [entry[name] for entry in result(run)["entries"]]


def gradients(run, step):
    return {name: values for (kind, name), values in read_state(run, step).items() if kind == "exp_avg"}


@pytest.mark.parametrize("name", SAME_AS_ONE_PROCESS)
def test_loss_norm_and_every_gradient_match_one_process(runs, name):
    run, reference = runs / name, runs / CASES[name]["config"]
    assert column(run, "targets") == column(reference, "targets")
    assert column(run, "expert_load") == column(reference, "expert_load")
    for figure in ("loss", "grad_norm"):
        assert column(run, figure) == pytest.approx(column(reference, figure), rel=1e-5)
    for step in (1, 2, 3):
        ours, theirs = gradients(run, step), gradients(reference, step)
        assert ours.keys() == theirs.keys()
        for key, expected in theirs.items():
            np.testing.assert_allclose(
                ours[key], expected, rtol=0, atol=1e-5 * np.abs(expected).max() + 1e-7, err_msg=key
            )
    for city, metrics in result(reference)["validation"].items():
        assert result(run, CASES[name]["ranks"] - 1)["validation"][city] == pytest.approx(metrics, rel=1e-4)


def test_the_reference_has_clipping_an_idle_expert_and_a_gradient_for_every_tensor(runs):
    assert min(column(runs / "small", "grad_norm")) > 1
    assert {layers[0][-1] for load in column(runs / "small", "expert_load") for layers in load.values()} == {0}
    assert [name for name, values in gradients(runs / "small", 2).items() if not values.any()] == []
    before, after = read_state(runs / SAVED, 1), read_state(runs / SAVED, 2)
    router = ("weights", "blocks.1.mixture.router.weight")
    assert (before[router] != after[router]).all()


def test_experts_saved_on_four_ranks_join_into_the_model_that_was_trained(runs, capsys):
    main(["evaluate", str(runs / SAVED), "--split", "val", "--json"])
    for city, metrics in json.loads(capsys.readouterr().out)["cities"].items():
        expected = result(runs / SAVED)["validation"][city]
        assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_each_rank_holds_and_saves_only_its_own_experts(runs):
    folder = runs / "4 ranks, experts on 4, ZeRO 0" / "checkpoints" / "step-000000001"
    for rank in range(4):
        pieces = {key: len(values) for key, values in load_file(folder / f"weights-{rank:05d}.safetensors").items()}
        assert [(key, size) for key, size in pieces.items() if "0.mixture.experts.up_weight" in key] == [
            (f"blocks.0.mixture.experts.up_weight@{rank * 64 * 16}", 64 * 16)
        ]


@pytest.mark.parametrize("name", MIXED_PRECISION)
def test_mixed_precision_keeps_the_gradients_scale_and_direction(runs, name):
    assert column(runs / name, "loss") == pytest.approx(column(runs / "small", "loss"), rel=0.02)
    assert column(runs / name, "grad_norm")[0] == pytest.approx(column(runs / "small", "grad_norm")[0], rel=0.03)
    ours, theirs = gradients(runs / name, 1), gradients(runs / "small", 1)
    for is_expert in (True, False):
        a, b = (
            np.concatenate([g[key] for key in sorted(g) if (".experts." in key) == is_expert]) for g in (ours, theirs)
        )
        assert a @ b / (b @ b) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("name", POISONED)
def test_a_loss_that_is_not_finite_on_one_rank_skips_the_step_on_all(runs, name):
    for rank in (0, 1):
        assert [entry["grad_norm"] is None for entry in result(runs / name, rank)["entries"]] == [False, True, False]
    first, skipped, after = (read_state(runs / name, step) for step in (1, 2, 3))
    assert_same_state(first, skipped)
    assert all(np.isfinite(values).all() for values in after.values())
    assert not np.array_equal(after["weights", "heads.intent.weight"], first["weights", "heads.intent.weight"])


@pytest.mark.parametrize("name", RESUMED)
def test_a_checkpoint_loads_exactly_on_another_layout_and_goes_on_alike(runs, name):
    assert_same_state(read_state(runs / name / "loaded", 3), read_state(runs / SAVED, 3))
    assert column(runs / name, "step") == [4, 5, 6]
    assert column(runs / name, "loss") == pytest.approx(column(runs / "uninterrupted", "loss")[3:], rel=1e-5)


@pytest.mark.parametrize("name", RESUMED_ALIKE)
def test_mixed_precision_resumes_bit_for_bit(runs, name):
    original = runs / CASES[name]["resumes"]
    assert column(runs / name, "step") == [3]
    assert_same_state(read_state(runs / name, 3), read_state(original, 3))
    indexes = [
        json.loads((run / "checkpoints/step-000000003/checkpoint.json").read_text()) for run in (runs / name, original)
    ]
    assert indexes[0]["progress"] == indexes[1]["progress"]
