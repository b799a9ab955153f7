"""Shards, a run and an export written by each released format must open, whole, for ever. Never regenerate these files.

format-1 is `unimove simulate --cities 1 --users 5 --days 6`, and two steps of a very small model on two
expert-parallel ranks. expected.json is what `unimove evaluate` said of them then, and predicted.csv is what
`unimove predict` said of visits.csv. format-2 is an export of that run; the other formats are still at 1.
"""

import json
import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support import ROOT, run_command, saved_steps
from unimove_dist import load
from unimove_dist.cli.main import main

RELEASED = ROOT / "tests" / "released"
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


@pytest.mark.parametrize("folder", EXPORTS, ids=lambda folder: folder.name)
def test_an_export_predicts_as_it_did_and_generates(folder):
    model, source = load(folder / "model"), RELEASED / "format-1"
    found = model.predict(source / "visits.csv")
    assert_frame_equal(found, pl.read_csv(source / "predicted.csv", schema=found.schema), rel_tol=1e-4)
    assert model.generate(users=20, days=9)["user"].n_unique() == 20
