import json
import shutil
import sys

import numpy as np
import polars as pl
import pytest

from tests.support import run_program, run_ranks
from unimove_dist.cli.main import main
from unimove_dist.data.city import open_cities
from unimove_dist.data.simulator import simulate


@pytest.fixture
def evaluate(capsys):
    def report(*arguments):
        main(["evaluate", "--json", *map(str, arguments)])
        return json.loads(capsys.readouterr().out)

    return report


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unseen")
    simulate(folder, cities=2, users=350, days=6, seed=9)
    return folder


def test_any_rank_count_and_batch_size_scores_each_target_once_and_alike(trained, unseen, evaluate, tmp_path):
    alone = evaluate(trained, "--data", unseen, "--predictions", tmp_path / "alone.csv")["cities"]
    assert {name: metrics["targets"] for name, metrics in alone.items()} == {
        city.name: city.manifest.totals("test")["targets"] for city in open_cities(str(unseen))
    }
    arguments = ["evaluate", trained, "--data", unseen, "--json", "--predictions", tmp_path / "ranks.csv"]
    (output, _), (silent, _) = run_ranks(2, "-m", "unimove_dist", *arguments, "train.batch_size=7")
    assert silent == ""
    for name, metrics in json.loads(output)["cities"].items():
        assert [metrics[f"acc@{k}"] for k in (1, 3, 5, 10)] == [alone[name][f"acc@{k}"] for k in (1, 3, 5, 10)]
    assert (tmp_path / "ranks.csv").read_bytes() == (tmp_path / "alone.csv").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["alone.csv", "ranks.csv"]


def test_the_report_follows_from_the_predictions_and_the_shards(trained, cities, evaluate, tmp_path):
    report = evaluate(trained, "--predictions", tmp_path / "out.parquet", "data.history=500")["cities"]["sim2"]
    table = pl.read_parquet(tmp_path / "out.parquet").filter(city="sim2")
    timelines = cities[2].read_block(cities[2].manifest.splits["test"][0])
    for row in table.iter_rows(named=True):
        user, start, _, _ = timelines.trajectories[row["trajectory"]]
        *earlier, target = timelines.location[timelines.user_offsets[user] : start + row["position"] + 1].tolist()
        assert (row["user"], row["target"], row["is_return"]) == (user, target, target in earlier)
        top = [row[f"top_{place}"] for place in range(1, 11)]
        assert (top.index(target) + 1 if target in top else 11) == min(row["rank"], 11)
        assert (row["counting_rank"] is not None) == row["is_return"]
    ranks, returns, metres = table["rank"].to_numpy(), table["is_return"].to_numpy(), cities[2].locations.metres
    assert report["acc@3"] == pytest.approx((ranks <= 3).mean()) and report["mrr"] == pytest.approx((1 / ranks).mean())
    assert report["loss"] == pytest.approx(table["loss"].mean())
    assert report["returns"]["acc@1"] == pytest.approx((ranks[returns] == 1).mean())
    assert report["new_places"]["targets"] == (~returns).sum() > 0
    assert report["counting"]["acc@1"] == pytest.approx((table["counting_rank"] == 1).sum() / len(table))
    errors = np.linalg.norm(metres[table["top_1"]] - metres[table["target"]], axis=1) / 1000
    assert report["median_error_km"] == pytest.approx(np.quantile(errors, 0.5, method="inverted_cdf"), abs=0.01)


def test_history_helps_the_model_and_the_counting_predictor(trained, evaluate):
    without, with_history = (evaluate(trained, f"data.history={n}")["cities"]["sim0"] for n in (0, 100))
    assert with_history["loss"] < without["loss"] and with_history["counting"]["mrr"] > without["counting"]["mrr"]


def test_the_table_has_the_counting_predictor_and_needs_no_deepspeed(trained):
    script = "import sys; sys.modules['deepspeed'] = None; from unimove_dist.cli.main import main; main()"
    output, _ = run_program(sys.executable, "-c", script, "evaluate", trained)
    assert output.count("counting") == output.count("on new places") == 3


def test_damaged_best_weights_fall_back_and_say_so(trained, tmp_path, capsys):
    run = shutil.copytree(trained, tmp_path / "run")
    (run / "checkpoints/step-000000030/weights-00000.safetensors").unlink()
    main(["evaluate", str(run), "--json"])
    output, errors = capsys.readouterr()
    assert json.loads(output)["step"] == 20 and "weights-00000.safetensors is missing or damaged" in errors


@pytest.mark.parametrize(
    ("words", "message"),
    [(["model.width=64"], "Drop model.width"), (["--predictions", "out.xlsx"], ".csv or .parquet")],
)
def test_mistakes_are_named(trained, words, message):
    with pytest.raises(SystemExit, match=message):
        main(["evaluate", str(trained), *words])


def test_the_benchmark_has_its_published_targets(trained, real_data, evaluate, tmp_path, capsys):
    main(["prepare", str(real_data / "yjmob_frozen"), "--format", "unimove", "--out", str(tmp_path)])
    capsys.readouterr()
    report = evaluate(trained, "--data", tmp_path)["cities"]
    assert {city: metrics["targets"] for city, metrics in report.items()} == {"yja": 15326, "yjb": 9898, "yjd": 17372}
