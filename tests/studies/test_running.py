import base64
import json
import re
import shutil
import signal
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support import BIN, ROOT, TINY, finish, read_metrics, run_command, started, wait_for
from unimove_dist.config import parse_settings
from unimove_dist.data.simulator import simulate
from unimove_dist.studies.expansion import expand
from unimove_dist.studies.plan import Plan
from unimove_dist.studies.report import report_study
from unimove_dist.studies.results import Results

pytestmark = pytest.mark.xdist_group("studies")

ODD = '=<b>&"$x$'
STUDY = f"""
title: <script>alert(1)</script>
kind: data
grid:
  model: {{'{ODD}': {{}}}}
  data.user_fraction: [0.2, 0.5, 1]
"""


def figures(out):
    images = re.findall(r'base64,([^"]+)"', (out / "report.html").read_text())
    return ["|".join(ElementTree.fromstring(base64.b64decode(image)).itertext()) for image in images]


def test_a_study_is_stopped_resumed_and_survives_a_failed_run(data, tmp_path):
    (tmp_path / "mine.yaml").write_text(STUDY)
    out = tmp_path / "out"
    command = ["study", tmp_path / "mine.yaml", "--data", data, "--out", out, "--jobs", 1, *TINY, "train.steps=40"]
    assert "Still to run: 3 of 3 runs" in run_command(*command, "--dry-run")[0] and not out.exists()
    with started(BIN / "unimove", *command) as study:
        wait_for(lambda: any(map(read_metrics, out.glob("runs/*"))), study)
        study.send_signal(signal.SIGTERM)
        finish(study, expect=75)
    first, second, third = (out / "runs" / point.run for point in Plan.read(out).points)
    assert 0 < len(read_metrics(first)) < 40 and not read_metrics(second)

    (second / "checkpoints").write_text("in the way")
    assert "1 run(s) failed" in run_command(*command, expect=1)[1]
    assert "Resuming" in (first / "log.txt").read_text() and len(read_metrics(first)) == 40
    assert pl.read_csv(out / "results.csv")["status"].to_list() == ["finished"] * 3 + ["failed"] * 3 + ["finished"] * 3
    assert "holds checkpoints but is not a run" in (out / "report.html").read_text()

    (second / "checkpoints").unlink()
    assert "1/1 finished" in run_command(*command)[0]
    table, page = pl.read_csv(out / "results.csv"), (out / "report.html").read_text()
    scores = json.loads(run_command("evaluate", third, "--json")[0])["cities"]
    assert table["loss"][-3:].to_list() == pytest.approx([city["loss"] for city in scores.values()], abs=1e-5)
    assert table["model"][0] == f"'{ODD}" and "<script>" not in page and "<b>" not in page and "http" not in page
    assert "a fit needs 5 distinct points" in page and "SIMULATED" in page
    (figure,) = figures(out)
    assert ODD in figure and "targets in the training data" in figure

    (series,) = (out / "tensorboard" / "scaling").iterdir()
    curve = EventAccumulator(str(series)).Reload().Scalars("by_training_targets/loss")
    means = table.group_by("training_targets").agg(pl.col("loss").mean()).sort("training_targets")
    np.testing.assert_allclose([(point.step, point.value) for point in curve], means.to_numpy(), rtol=1e-5)
    sessions = [EventAccumulator(str(folder)).Reload() for folder in (out / "tensorboard" / "hparams").iterdir()]
    assert len(sessions) == 3 and all(session.PluginTagToContent("hparams") for session in sessions)


def test_a_comparison_tunes_on_validation_and_every_kind_of_report_copes_with_its_runs(tmp_path):
    simulate(tmp_path / "data", cities=2, users=20, days=6)
    (tmp_path / "mine.yaml").write_text(
        "tune: rate_times\nwith_counting: true\n"
        "grid: {cities: {one rank: {}, two ranks: {ranks: 2, split_experts: true}}, rate_times: [0.001, 10]}"
    )
    out = tmp_path / "out"
    printed, _ = run_command(
        "study", tmp_path / "mine.yaml", "--data", tmp_path / "data", "--out", out, *TINY, "train.steps=12"
    )
    results = Results(out)
    best = results.table.sort("validation_acc@1").group_by("cities", "city").last().sort("cities", "city")
    assert (
        results.reported["run"].to_list() == best["run"].to_list() and results.table["validation_acc@1"].n_unique() >= 4
    )
    assert "±" in printed and "too few users" in printed and "counting, history 24" in printed
    validation, gates = figures(out)
    assert "validation loss" in validation and "sim1" in gates and "layer 2" in gates
    results.reported = results.reported.with_columns(loss=pl.when(pl.col("cities") == "one rank").then("loss"))
    (_, _, diverged) = report_study(results)[0].table[:3]
    assert diverged[0] == "two ranks (only 0 of its 2 scores)" and diverged[-2] == ""
    results = Results(out)
    for kind, said in {"model": "none: a fit needs", "law": "No law: a fit needs", "throughput": "1.00x"}.items():
        results.study = results.study.model_copy(update={"kind": kind})
        report_study(results)
        assert said in (out / "report.html").read_text()


def test_a_run_that_started_from_another_resumes_after_the_study_has_moved(data, tmp_path):
    (tmp_path / "mine.yaml").write_text("grid: {stage: {first: {}, tuned: {init_from: first}}}")
    out, settings = tmp_path / "out", parse_settings([*TINY, "train.steps=2", "data.cities=sim2"])
    plan = expand(str(tmp_path / "mine.yaml"), str(data), out, settings, ROOT / "ds.json")
    plan.write(out)
    for run in plan.unfinished(out):
        run_command("study-run", run)
    scores = out.rename(tmp_path / "moved") / "runs" / plan.points[1].run / "scores.json"
    expected = scores.read_text()
    scores.unlink()
    run_command("study-run", scores.parent)
    assert scores.read_text() == expected


def test_a_runs_report_shows_each_citys_embeddings_and_gates(trained, tmp_path):
    simulate(tmp_path / "data", cities=1, users=10, days=3)
    (tmp_path / "data" / "sim0").rename(tmp_path / "data" / "_北京")
    run = shutil.copytree(trained, tmp_path / "run")
    run_command("report", run, "--data", tmp_path / "data")
    embeddings, gates = figures(run)
    assert "after the Deep & Cross net" in embeddings and "_北京" in embeddings and "_北京" in gates
