import shutil

import pytest

from tests.support import ROOT
from unimove_dist.config import parse_settings
from unimove_dist.data.simulator import simulate
from unimove_dist.errors import UserError
from unimove_dist.shipped import STUDIES
from unimove_dist.studies.expansion import expand


def plan(study, data, out, *words):
    return expand(str(study), str(data), out, parse_settings(words), ROOT / "ds.json")


@pytest.mark.parametrize("name", sorted(path.stem for path in STUDIES.glob("*.yaml")))
def test_every_shipped_study_expands_and_a_scaling_one_has_five_points(name, data, tmp_path):
    found = plan(name, data, tmp_path)
    assert len(found.unfinished(tmp_path)) >= 5 and found.is_simulated
    if found.study.kind in ("data", "model"):
        assert len(found.study.grid[found.study.axes[-1]]) >= 5


def test_the_rate_and_the_other_widths_follow_the_width(data, tmp_path):
    points = plan(
        "model-scaling", data, tmp_path, "model=default", "feed-forward=MoE", "model.width=[32,128,512]"
    ).points
    sizes = [(p.task.config.train.learning_rate, p.task.config.model.location_width) for p in points]
    assert sizes == [(0.012, 8), (0.003, 32), (0.00075, 128)]
    fixed = plan("model-scaling", data, tmp_path, "train.learning_rate=0.5").points
    assert {point.task.config.train.learning_rate for point in fixed} == {0.5}


def test_runs_for_each_city_train_and_score_where_they_should(data, tmp_path):
    points = plan("joint-training", data, tmp_path, "model=default", "train.seed=0").points
    by_name = {(p.labels["training"], p.task.scored_cities): p for p in points}
    without, tuned = by_name["left out", ("sim1",)], by_name["left out, then tuned on a tenth", ("sim1",)]
    assert without.task.config.data.cities == ("sim0", "sim2") and tuned.task.config.data.cities == ("sim1",)
    assert tuned.task.init_from == without.run
    assert tuned.cost.training_targets < 0.2 * by_name["separate", ("sim1",)].cost.training_targets


def test_the_size_of_the_data_is_that_of_the_manifests(data, cities, tmp_path):
    *_, whole = plan("data-scaling", data, tmp_path).points
    assert whole.cost.training_targets == sum(city.manifest.totals("train")["targets"] for city in cities)


def test_a_changed_setting_makes_new_runs_and_a_changed_label_does_not(data, tmp_path):
    first = plan("ablation", data, tmp_path)
    first.write(tmp_path)
    assert plan("experts", data, tmp_path).points[0].run == first.points[0].run
    assert plan("ablation", data, tmp_path, "train.steps=7").points[0].run != first.points[0].run
    with pytest.raises(UserError, match="holds another study"):
        plan("experts", data, tmp_path).check_folder(tmp_path)
    with pytest.raises(UserError, match="is not a study"):
        first.check_folder(data)


def test_keys_that_a_model_does_not_use_make_no_new_run(data, tmp_path):
    plan("ablation", data, tmp_path).write(tmp_path)
    before, after = (plan("ablation", data, tmp_path, *words).points for words in ([], ["model.routines=true"]))
    kept = {(one.labels["model"], one.run == other.run) for one, other in zip(before, after, strict=True)}
    assert kept == {("default", False), ("paper", True)}


def test_of_equal_runs_the_finished_one_is_kept_whatever_else_lies_beside_it(data, tmp_path):
    first = plan("ablation", data, tmp_path)
    first.write(tmp_path)
    runs, point = tmp_path / "runs", first.points[0]
    for name in ("a-copy", "finished-copy", "z-copy", "later-format"):
        shutil.copytree(runs / point.run, runs / name)
    (runs / "later-format" / "task.json").write_text('{"format": 999}')
    (runs / "finished-copy" / "scores.json").touch()
    (runs / "old-runs.tar").touch()
    assert plan("ablation", data, tmp_path).points[0].run == "finished-copy"


def test_a_setting_may_not_make_a_label_untrue(data, tmp_path):
    with pytest.raises(UserError, match=r"sets model\.experts"):
        plan("experts", data, tmp_path, "model.experts=8")


def test_a_city_that_cannot_be_scored_is_named(tmp_path):
    simulate(tmp_path / "data", cities=1, users=2)
    with pytest.raises(UserError, match="sim0 has no test targets"):
        plan("ablation", tmp_path / "data", tmp_path / "out")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid: {model.width: [16, 18]}", "model.width=18: Bad setting"),
        ("grid: {model.wdith: [16]}", "unknown key model.wdith"),
        ("grid: {train.seed: [0, 1]}", "needs an axis besides"),
        ("grid: {a: []}", "needs a list"),
        ("grid: {a: {x: {init_from: y}}}", "must be a label"),
        ("grid: {a: {x: {config: baseline}}}", "one city at a time"),
        ("grid: {a: {x: {data.cities: [paris]}}}", "needs other cities"),
        ("grid: {a: {x: {ranks: 3, parallel.experts: 2}}}", "does not divide"),
        ("grid: {city: {x: {}}}", "column of the results"),
        (f"grid: {{train.steps: {list(range(1, 99))}, train.seed: {list(range(99))}}}", "limit is 1,000"),
        ("{tune: a, grid: {a: {x: {train.validation_trajectories: 0}}, b: {y: {}}}}", "needs validation"),
        ("gird: {}", "unknown key gird"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(data, tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        plan(tmp_path / "mine.yaml", data, tmp_path / "out")
