import json
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

from tests.data.prepare.samples import ZONE, blocks
from tests.inference.conftest import WAYS
from tests.support import run_command
from unimove_dist import UserError, load, prepare
from unimove_dist.data.city import open_cities
from unimove_dist.data.prepare import intake
from unimove_dist.data.timelines import FIRST_MONDAY, START
from unimove_dist.evaluation.runs import evaluate_run
from unimove_dist.inference import answers, sequences
from unimove_dist.parallel.world import World

pytestmark = [pytest.mark.xdist_group("inference"), pytest.mark.filterwarnings("ignore:.*outside the known cells")]


def one_visit(user, lat=40.72, lon=-73.98):
    return pl.DataFrame({"user": [user], "time": datetime(2024, 3, 12, 9), "lat": lat, "lon": lon})


@pytest.mark.parametrize("name", WAYS)
def test_an_export_predicts_and_scores_as_evaluate_does(mapped, model, visits, name, tmp_path):
    file, world = tmp_path / "targets.parquet", World.alone(torch.device("cpu"))
    evaluate_run(mapped / "run", world, {"data.cities": [name]}, predictions=file, top_k=5)
    expected, (city,) = pl.read_parquet(file), open_cities(str(mapped / "data"), [name])
    (block,), scored = blocks(city, "test"), model.score(visits, name)
    times, prefixes, surprises = (FIRST_MONDAY + block.minute).astype("datetime64[us]"), [], []
    for index, (user, trajectory, position) in enumerate(expected["user", "trajectory", "position"].iter_rows()):
        # Shards keep no ids, so a user is found by their times.
        first, target = block.user_offsets[user], block.trajectories[trajectory, START] + position
        stored = times[first : block.user_offsets[user + 1]]
        (own,) = (rows for rows in scored.partition_by("user") if np.array_equal(rows["time"], stored))
        surprises.append(own["surprise"][int(target - first)])
        rows = visits.filter(user=own["user"][0])
        opens_a_visit = model.score(rows.with_columns(user=pl.int_range(pl.len())), name)["cell", "lat", "lon"]
        opens_a_visit = opens_a_visit.select(pl.struct(pl.all()).rle_id()).to_series()
        if name == "bytime":
            cuts = np.array(city.manifest.source["split_at"], "datetime64[us]")
            utc = rows["time"].dt.replace_time_zone(ZONE).dt.convert_time_zone("UTC").to_numpy()
            opens_a_visit = pl.select(
                pl.struct(a=opens_a_visit, b=np.searchsorted(cuts, utc, "right")).rle_id()
            ).to_series()
        before = rows.head(target - first) if name == "venues" else rows.filter(opens_a_visit < target - first)
        prefixes.append(before.with_columns(user=pl.lit(index)))
    answers = model.predict(pl.concat(prefixes), name)
    cells = model.location_embeddings(name).rows["cell"]
    assert len(expected) > 50 and expected["rank"].has_nulls() == (name != "bytime")
    assert answers["cell"].to_list() == cells.gather(expected.select("^top_.*$").to_numpy().ravel()).to_list()
    is_known = expected["loss"].is_not_null().to_numpy()
    np.testing.assert_allclose(np.array(surprises)[is_known], expected["loss"].drop_nulls(), rtol=1e-5)
    hits = expected.with_row_index("index").filter(rank=1)
    np.testing.assert_allclose(answers["probability"][hits["index"] * 5], np.exp(-hits["loss"]), rtol=1e-4)


def test_a_cells_centre_lies_in_that_cell(model):
    cells = model.location_embeddings("grid").rows
    visits = cells.select("lat", "lon", user="cell", time=datetime(2024, 3, 12, 9))
    assert model.score(visits, "grid")["cell"].to_list() == cells["cell"].to_list()


def test_every_user_gets_an_answer_and_what_was_odd_is_counted(mapped, visits, tmp_path):
    odd = [one_visit("once"), one_visit("suburb", 41.3), one_visit("tokyo", 35.7, 139.7), one_visit("no fix", 0.0, 0.0)]
    pl.concat([visits.filter(user="person1"), *odd], how="diagonal").write_csv(tmp_path / "in.csv")
    with (tmp_path / "in.csv").open("a") as file:
        file.write("Total,,,,,\n")
    command = ["predict", mapped / "run", tmp_path / "in.csv", "--city", "grid", "--top-k", 3]
    _, said = run_command(*command, "--out", tmp_path / "out.csv")
    answers = pl.read_csv(tmp_path / "out.csv")
    assert answers.columns == ["user", "rank", "cell", "lat", "lon", "probability", "visits_seen"]
    seen = dict(answers.filter(rank=1)["user", "visits_seen"].iter_rows())
    assert seen.pop("person1") > 20 and seen == {"once": 1, "suburb": 1, "tokyo": 0, "no fix": 0}
    assert answers["rank"].to_list() == [1, 2, 3] * 5 and answers["probability"].is_between(1e-9, 1).all()
    for line in ("of 5 users", "1 row(s) left out: far outside", "1 row(s) left out: no position", "2 user(s) without"):
        assert line in said


def test_the_three_formats_hold_the_same_answers_and_text_stays_text(mapped, tmp_path):
    users = ['=HYPERLINK("x")', "+1", "-5", "007", "@a", 'a,"b"\nc', "北京"]
    pl.concat(map(one_visit, users)).write_parquet(tmp_path / "in.parquet")
    for suffix in ("csv", "parquet", "geojson"):
        run_command(
            "predict", mapped / "model", tmp_path / "in.parquet", "--city=grid", f"--out={tmp_path}/out.{suffix}"
        )
    table = pl.read_parquet(tmp_path / "out.parquet")
    assert set(table["user"]) == set(users)
    text = pl.read_csv(tmp_path / "out.csv", schema=table.schema)
    assert set(text["user"]) == {'\'=HYPERLINK("x")', "'+1", "-5", "007", "'@a", 'a,"b"\nc', "北京"}
    assert_frame_equal(text.drop("user"), table.drop("user"))
    features = json.loads((tmp_path / "out.geojson").read_bytes())["features"]
    rows = [f["properties"] | dict(zip(("lon", "lat"), f["geometry"]["coordinates"], strict=True)) for f in features]
    assert_frame_equal(pl.DataFrame(rows, table.schema), table)


def test_answers_do_not_depend_on_row_order_chunks_or_batches(model, visits, monkeypatch):
    whole = model.predict(visits, "grid")
    monkeypatch.setattr(intake, "CHUNK_ROWS", 120)
    monkeypatch.setattr(sequences, "_BATCH_TOKENS", 20)
    assert_frame_equal(model.predict(visits.sample(fraction=1, shuffle=True, seed=0), "grid"), whole)


def test_pandas_in_gives_pandas_out_with_the_ids_as_they_were(model, visits):
    numbered = visits.with_columns(pl.col("user").str.tail(1).cast(pl.Int64))
    frame = pd.DataFrame(numbered.rename({"user": "who"}).to_dict(as_series=False))
    answers = model.predict(frame, "grid", top_k=2, columns={"user": "who"})
    assert answers["user"].tolist() == sorted(list(range(10)) * 2)
    assert answers["cell"].tolist() == model.predict(numbered, "grid", top_k=2)["cell"].to_list()


@pytest.mark.parametrize("dtype", ["int32", "Int64", "UInt8", "category", object, float, "Float64"])
def test_answers_merge_with_a_pandas_frame_whatever_holds_its_ids(model, dtype):
    frame = pd.DataFrame(pl.concat(map(one_visit, [3, 20, 100])).to_dict(as_series=False)).astype({"user": dtype})
    assert frame.merge(model.predict(frame, "grid", top_k=1), on="user")["user"].tolist() == [3, 20, 100]


@pytest.mark.parametrize("dtype", ["Int64", "category", object])
def test_a_missing_pandas_id_is_nobodys(model, dtype):
    frame = pd.DataFrame(pl.concat(map(one_visit, range(100))).to_dict(as_series=False))
    frame["user"] = pd.Series([5, None, 2**60 + 1] + [7] * 97, dtype="Int64").astype(dtype)
    with pytest.warns(UserWarning, match=r"1 row\(s\) left out"):
        assert model.predict(frame, "grid", top_k=1)["user"].tolist() == [5, 7, 2**60 + 1]


@pytest.mark.parametrize("time", [datetime(2024, 3, 12), "2024-03-12 00:00", "2024-03-12T00:00:00Z", 1710201600])
def test_one_visit_at_midnight_is_answered(model, time):
    assert len(model.predict(one_visit("a").with_columns(time=pl.lit(time)), "grid")) == 5


@pytest.mark.parametrize(
    "times",
    [("2012-11-04T01:50-04:00", "2012-11-04T01:10-05:00"), ("2012-11-05T00:20+09:00", "2012-11-04T11:00-05:00")],
)
def test_clocks_that_are_put_back_leave_every_answer_finite(mapped, tmp_path, visits, times):
    prepare(visits, city="own", out=tmp_path, clock="local")  # without a zone, each time keeps its own offset
    model = load(mapped / "model", tmp_path)
    rows = pl.DataFrame({"user": "a", "time": times, "lat": [40.72, 40.73], "lon": -73.98})
    scored = model.score(rows)
    assert scored["time"][1] < scored["time"][0] and np.isfinite(scored["surprise"][1])
    assert model.predict(rows)["probability"].is_between(1e-9, 1).all()
    assert np.isfinite(model.trajectory_embeddings(rows).vectors).all() and len(model.extend(rows, days=9)) > 1


def test_an_unknown_location_is_placed_by_each_users_own_visits(model):
    near, far = (one_visit(*row).with_columns(venue_id=pl.lit("home")) for row in (("a",), ("b", 40.85)))
    known = one_visit("c").with_columns(venue_id=pl.lit("v7"))
    alone, together = (model.predict(pl.concat(rows), "venues") for rows in ([near, known], [near, far, known]))
    assert_frame_equal(alone, together.filter(pl.col("user") != "b"))
    assert model.score(pl.concat([near, far, known]), "venues")["lat"][:2].to_list() == [40.72, 40.85]


@pytest.mark.parametrize("device", ["gpu", "mps", "cuda:99"])
def test_a_device_that_is_not_here_is_named(mapped, device):
    assert load(mapped / "model", device="cpu:0").cities
    with pytest.raises(UserError, match=f"no device '{device}' here. Use cpu"):
        load(mapped / "model", device=device)


def test_all_of_a_citys_probabilities_sum_to_one_in_falling_order(model):
    answers = model.predict(one_visit("a"), "grid", top_k=10_000)
    assert answers["cell"].sort().to_list() == list(range(len(answers))) and len(answers) > 20
    assert answers["probability"].is_sorted(descending=True) and answers["probability"].sum() == pytest.approx(1, 1e-4)


def test_a_window_past_the_limit_of_visits_is_still_answered(model, monkeypatch):
    monkeypatch.setattr(sequences, "MAX_TRAJECTORY_VISITS", 16)
    times = [datetime(2024, 3, 11) + timedelta(minutes=40 * step) for step in range(70)]
    busy = pl.DataFrame({"user": "a", "time": times, "lat": 40.7 + 0.01 * (np.arange(70) % 5), "lon": -73.98})
    assert len(model.predict(busy, "grid")) == 5
    assert model.score(busy, "grid")["surprise"].is_null().to_list() == [True] + [False] * 69


def test_a_visit_from_afar_is_the_most_surprising(model, visits):
    own = visits.filter(user="person2").with_columns(
        lat=pl.when(pl.int_range(pl.len()) == 30).then(0.5).otherwise("lat"),
        lon=pl.when(pl.int_range(pl.len()) == 30).then(16.0).otherwise("lon"),
    )
    far = model.score(own, "bytime").filter(~pl.col("is_known"))
    worst = model.predict(own.head(30), "bytime", top_k=10_000)["probability"].min()
    assert len(far) == 1 and far["surprise"][0] == pytest.approx(-np.log(worst), 1e-4)


def test_embeddings_have_a_row_each(model, visits):
    cells, vectors = model.location_embeddings("venues")
    assert vectors.shape == (len(cells), 8) and "v7" in cells["cell"]
    users, states = model.trajectory_embeddings(visits, "venues")
    _, alone = model.trajectory_embeddings(visits.filter(user="person3"), "venues")
    assert states.shape == (10, 16) and users["user"][3] == "person3"
    np.testing.assert_allclose(states[3], alone[0], atol=1e-5)
    assert not np.allclose(states[3], states[4], atol=1e-2)


def test_repeats_are_kept_for_a_city_whose_targets_were_given(mapped, visits, tmp_path):
    twice = pl.concat([visits, visits.with_columns(pl.col("time") + timedelta(seconds=1))])
    prepare(twice.with_columns(is_target=True), city="given", out=tmp_path, timezone=ZONE)
    assert len(load(mapped / "model", tmp_path).score(twice)) == len(twice)
    assert len(load(mapped / "model").score(twice, "grid")) <= len(visits)


def test_a_city_without_a_grid_takes_its_rows_as_locations(trained):
    visits = pl.DataFrame({"user": 1, "d": 0, "t": [10, 20, 30], "location": [5, 6, 99999]})
    with pytest.warns(UserWarning, match=r"1 visit\(s\) outside"):
        answers = load(trained).predict(visits, "sim0")
    assert answers.columns[2:5] == ["cell", "east_metres", "north_metres"] and len(answers) == 5


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (one_visit("a"), {"city": None}, "Name the city"),
        (one_visit("a"), {"city": "paris"}, "no city 'paris'"),
        (one_visit("a", -73.98, 40.72), {}, "None of the visits is in grid"),
        (one_visit("a"), {"timezone": "Asia/Tokyo"}, "is in America/New_York"),
        (one_visit("a"), {"top_k": 0}, "top-k must be"),
        (one_visit("a").with_columns(venue_id=pl.lit("x")), {"city": "venues"}, "is one of venues's, such as"),
        (one_visit("a").head(0), {}, "has no rows"),
        ([], {}, "is empty"),
        (one_visit("a").with_columns(pl.col("time").dt.date()), {}, "without a time of day"),
        (one_visit("a").with_columns(time=pl.lit("2024-03-12")), {}, "without a time of day"),
        (pl.DataFrame({"user": "a", "d": 1, "t": 1, "x": 1, "y": 1}), {}, "latitudes and longitudes"),
    ],
)
def test_mistakes_are_named(model, rows, options, message):
    with pytest.raises(UserError, match=message):
        model.predict(rows, **{"city": "grid"} | options)


def test_a_failure_leaves_the_input_and_an_earlier_answer_alone(mapped, tmp_path):
    (tmp_path / "in.csv").write_text("user,time,lat,lon\na,soon,40.72,-73.98\n")
    (tmp_path / "out.csv").write_text("earlier")
    command = ["predict", mapped / "model", tmp_path / "in.csv", "--city", "grid", "--out"]
    assert "unreadable time" in run_command(*command, tmp_path / "out.csv", expect=1)[1]
    assert "one of the inputs" in run_command(*command, tmp_path / "in.csv", expect=1)[1]
    assert (tmp_path / "out.csv").read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2


def test_answering_leaves_the_callers_threads_alone(model, visits, monkeypatch):
    monkeypatch.setattr(sequences, "_BATCH_TOKENS", 10)
    monkeypatch.setattr(answers, "count_workers", lambda: 2)
    trained, ranking, inside = model._trained, answers.best_locations, set()
    monkeypatch.setattr(
        answers, "best_locations", lambda *given: inside.add(torch.get_num_threads()) or ranking(*given)
    )
    torch.set_num_threads(2)
    try:
        tables = answers.next_locations(trained.at("grid"), model._feed(visits, "grid", {}), 1)
        between = [torch.get_num_threads() for _ in tables]
    finally:
        torch.set_num_threads(1)
    assert len(between) > 1 and set(between) == {2} and inside == {1}
