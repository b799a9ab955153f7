import json
import shutil
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support import TINY, read_metrics, read_state, run_command, run_program, saved_steps, write_json
from unimove_dist.cli.main import main
from unimove_dist.data.simulator import simulate
from unimove_dist.model.heads import reads_habits


def refusal(*arguments):
    with pytest.raises(SystemExit) as error:
        main(list(map(str, arguments)))
    return str(error.value)


def test_a_run_learns_and_logs_what_it_promises(trained):
    metrics = read_metrics(trained)
    assert [entry["step"] for entry in metrics] == list(range(1, 31))
    assert all(entry[name] > 0 for entry in metrics for name in ("loss", "grad_norm", "targets", "seconds"))
    assert metrics[-1]["loss"] < metrics[0]["loss"] - 1
    rates = [entry["learning_rate"] for entry in metrics]
    assert rates[:2] == [0.005, 0.01] and rates[2:] == sorted(rates[2:], reverse=True) and 0 < rates[-1] < 1e-4
    events = EventAccumulator(str(trained / "tensorboard")).Reload()
    assert set(events.Tags()["scalars"]) >= {
        *(f"train/{name}" for name in ("loss", "learning_rate", "grad_norm", "targets_per_second")),
        *(f"{name}/sim{city}" for name in ("train_loss", "validation_loss", "validation_acc@5") for city in range(3)),
        "expert_load/sim2/layer_1/expert_3",
    }
    assert [event.step for event in events.Scalars("validation_acc@1/sim0")] == [15, 30]


@pytest.mark.parametrize("first", ["pass", "import triton"])  # as torch does on a GPU
def test_nothing_follows_a_runs_last_message(data, tmp_path, first):
    pytest.importorskip("triton")
    script = f"{first}; from unimove_dist.cli.main import main; main()"
    arguments = ["train", "--data", data, "--out", tmp_path, *TINY, "train.steps=1"]
    assert run_program(sys.executable, "-c", script, *arguments)[1].splitlines()[-1].startswith("Score it with")


def test_early_stopping_keeps_the_best_checkpoint_and_evaluate_uses_it(data, tmp_path):
    # So high a rate and so few users soon make validation worse.
    settings = [
        "train.steps=2000",
        "train.validate_every=3",
        "train.patience=2",
        "train.learning_rate=0.5",
        "train.warmup=0.02",
    ]
    arguments = ["train", "--data", data, "--out", tmp_path, *TINY, *settings, "train.keep_checkpoints=1"]
    assert "Finished early" in run_command(*arguments)[1]
    losses = {
        e["step"]: sum(m["loss"] for m in e["validation"].values()) for e in read_metrics(tmp_path) if "validation" in e
    }
    best = min(losses, key=losses.get)
    assert saved_steps(tmp_path) == [best, best + 6] and max(losses) == best + 6
    assert json.loads(run_command("evaluate", tmp_path, "--json")[0])["step"] == best


def test_init_from_starts_from_a_runs_weights_on_a_few_users_of_a_new_city(trained, tmp_path):
    simulate(tmp_path / "data", cities=1, users=40, days=6, seed=5)
    settings = ["train.steps=1", "train.learning_rate=1e-6", "data.user_fraction=0.25", "train.batch_size=12"]
    _, errors = run_command(
        "train", "--data", tmp_path / "data", "--out", tmp_path / "run", "--init-from", trained, *settings
    )
    assert "Passes over each city: sim0 1.00" in errors
    before, after = read_state(trained), read_state(tmp_path / "run")
    changes = {key[1]: abs(after[key] - before[key]).max() for key in before if key[0] == "weights"}
    # Adam's first step moves a weight by its rate.
    assert 0 < max(change for name, change in changes.items() if not reads_habits(name)) < 2e-6
    assert changes["heads.scorer.first.weight"] == pytest.approx(12e-6, rel=0.2)
    assert max(changes.values()) < 12 * 2e-6


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train.stepz=3"], "unknown key train.stepz"),
        (["training.steps=3"], "Unknown key training.steps"),
        (["train.steps"], "is not a setting"),
        (["train.steps=-1"], "train.steps: Input should be greater than 0"),
        (["model.top_k=5"], "model.top_k=5 is more than model.experts=4"),
        (["data.history=100000"], "less than or equal to 8192"),
        (["parallel.experts=3"], "parallel.experts=3 does not divide the model's 4 expert"),
        (["parallel.experts=2"], "does not divide the job's 1 rank"),
        (["data.cities=sim0,paris"], "has no city 'paris'"),
        (["--config", "tiny"], "No config 'tiny'"),
        (["--deepspeed_config", "missing.json"], "missing.json does not exist"),
        (["--data", "nowhere"], "nowhere holds no prepared city"),
        (["--init-from", "nowhere"], "nowhere is not a run"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(data, tmp_path, words, message):
    assert message in refusal("train", "--data", data, "--out", tmp_path / "run", *words)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("damage", ["missing", "cut short"])
def test_a_missing_or_short_shard_is_refused_at_the_start(data, tmp_path, damage):
    shard = shutil.copytree(data, tmp_path / "data") / "sim1" / "train-00000.tar"
    shard.unlink() if damage == "missing" else shard.write_bytes(shard.read_bytes()[:-10240])
    assert str(shard) in refusal("train", "--data", tmp_path / "data", "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_resuming_with_another_model_data_or_precision_is_refused_by_name(data, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    file = write_json(
        tmp_path / "ds.json", {"gradient_clipping": 5, "fp16": {"enabled": True}, "zero_optimization": {"stage": 1}}
    )
    changes = ["model.layers=3", "data.weights.sim0=2", "train.steps=99", "--deepspeed_config", file]
    message = refusal("train", "--data", data, "--out", run, *TINY, "train.learning_rate=0.01", *changes)
    assert "model.layers was 2 and is now 3" in message and "data.weights.sim0 was None" in message
    assert "and is now fp16" in message and "train.steps" not in message and "gradient_clipping was 1.0" in message
    assert "--init-from was None" in refusal("train", "--out", run, "--init-from", trained)


def test_a_url_is_not_taken_for_a_folder(capsys):
    refusal("train", "--out", "memory://bucket/run")
    assert "is a URL" in capsys.readouterr().err


def test_a_folder_with_someone_elses_logs_is_left_alone(data, tmp_path):
    (tmp_path / "metrics.jsonl").write_text("mine\n")
    assert "is not a run" in refusal("train", "--data", data, "--out", tmp_path)
    assert (tmp_path / "metrics.jsonl").read_text() == "mine\n"
