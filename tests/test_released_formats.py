"""Shards, a run and an export written by each released format must open, whole, for ever. Never regenerate these files.

format-1 is `unimove simulate --cities 1 --users 5 --days 6`, and two steps of a very small model on two
expert-parallel ranks. expected.json is what `unimove evaluate` said of them then, and predicted.csv is what
`unimove predict` said of visits.csv. Its study has one run finished and one not begun, and study-results.csv is what
both gave. format-2 is an export of that run. format-3 is the same run again with routines, in run format 2, and its
export. format-4 is that run with SiLU, in run format 3, and its export.
"""

import json
import shutil
import subprocess
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support import BIN, ROOT, TIMEOUT, run_command, saved_steps, write_json
from unimove_dist import load
from unimove_dist.cli.main import main
from unimove_dist.config import Config, read_yaml
from unimove_dist.data.simulator import simulate
from unimove_dist.studies.expansion import expand
from unimove_dist.studies.plan import Plan

RELEASED = ROOT / "tests" / "released"
FIRST = RELEASED / "format-1"
RUNS, EXPORTS = (sorted(path.parent for path in RELEASED.glob(f"*/{name}")) for name in ("run", "model"))


@pytest.mark.parametrize("folder", RUNS, ids=lambda folder: folder.name)
def test_it_scores_as_it_did(folder, capsys):
    main(["inspect", str(folder / "data")])
    capsys.readouterr()
    main(["evaluate", str(folder / "run"), "--data", str(folder / "data"), "--split", "train", "--json"])
    found = json.loads(capsys.readouterr().out)["cities"]["sim0"]
    expected = json.loads((folder / "expected.json").read_text())
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("folder", RUNS, ids=lambda folder: folder.name)
def test_it_resumes(folder, tmp_path):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    settings = ["--config", folder / "config.yaml", "--deepspeed_config", folder / "ds.json", "train.steps=3"]
    assert "after step 2" in run_command("train", "--data", folder / "data", "--out", run, *settings)[1]
    assert saved_steps(run)[-1] == 3


def test_a_run_keeps_the_defaults_that_it_began_with_but_is_not_given_others(tmp_path):
    run = shutil.copytree(FIRST / "run", tmp_path / "run")
    record, config = json.loads((run / "run.json").read_text()), read_yaml(FIRST / "config.yaml")
    record["config"]["train"]["learning_rate"] = 3e-3
    del config["train"]["learning_rate"]
    write_json(run / "run.json", record)
    command = ["train", "--data", FIRST / "data", "--out", run, "--deepspeed_config", FIRST / "ds.json", "--config"]
    for steps in (3, 4):
        run_command(*command, write_json(tmp_path / "config.yaml", config), f"train.steps={steps}")
        assert saved_steps(run)[-1] == steps
    config["train"]["learning_rate"] = Config().train.learning_rate
    _, message = run_command(*command, write_json(tmp_path / "config.yaml", config), "model.routines=true", expect=1)
    assert "learning_rate was 0.003 and is now 0.001" in message and "routines was False" in message


def test_a_study_goes_on_and_reports_as_it_did(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIRST, tmp_path / "copy"))
    (unfinished,) = Plan.read(Path("study")).unfinished(Path("study"))
    subprocess.run([BIN / "unimove", "study-run", unfinished], check=True, timeout=TIMEOUT)
    main(["report", "study"])
    found, expected = (pl.read_csv(file) for file in ("study/results.csv", "study-results.csv"))
    assert_frame_equal(found.drop("targets_per_second"), expected.drop("targets_per_second"), rel_tol=1e-3)


def test_a_study_keeps_its_runs_of_an_earlier_format_while_their_settings_and_shards_are_the_same(tmp_path):
    folder = shutil.copytree(FIRST, tmp_path / "copy")
    out, before = folder / "study", Plan.read(folder / "study")
    study = write_json(folder / "mine.yaml", before.study.model_dump(mode="json"))
    former = {"model.routines": False, "train.scorer_rate": 1, "data.history_dropout": 0.35}
    former["model.shortlist_activation"] = "relu"

    def runs(data, settings):
        plan = expand(str(study), str(data), out, settings, folder / "ds.json")
        plan.write(out)
        return {point.run for point in plan.points}

    names = {point.run for point in before.points}
    simulate(tmp_path / "other", cities=1, users=6, days=6)
    assert not names & (runs(tmp_path / "other", former) | runs(folder / "data", {}))
    for _ in range(2):  # the unfinished run's task is written again, in today's format
        assert runs(folder / "data", former) == names
    assert not names & runs(tmp_path / "other", former)


@pytest.mark.parametrize("folder", EXPORTS, ids=lambda folder: folder.name)
def test_an_export_predicts_as_it_did_and_generates(folder):
    model, source = load(folder / "model"), folder if folder in RUNS else FIRST
    found = model.predict(FIRST / "visits.csv")
    assert_frame_equal(found, pl.read_csv(source / "predicted.csv", schema=found.schema), rel_tol=1e-4)
    assert model.generate(users=20, days=9)["user"].n_unique() == 20
