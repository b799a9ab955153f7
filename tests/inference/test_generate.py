import json
from collections import Counter
from dataclasses import replace
from datetime import date, datetime, timedelta
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from scipy import stats
from scipy.spatial.distance import jensenshannon

from tests.data.prepare.samples import ZONE
from tests.model.building import cut, log_probabilities
from tests.support import run_command
from unimove_dist import UserError, load, prepare
from unimove_dist.data.ragged import owners
from unimove_dist.data.timelines import MINUTES_PER_DAY
from unimove_dist.inference import sampling
from unimove_dist.inference.chain import MarkovChain
from unimove_dist.inference.generation import city_reach, from_nothing
from unimove_dist.inference.moves import JUMP_BANDS, MoveCounts, jump_bands
from unimove_dist.inference.reach import Reach
from unimove_dist.inference.realism import equal_samples, histograms
from unimove_dist.inference.sampling import Drawn
from unimove_dist.inference.sequences import Visits, batches, open_ended
from unimove_dist.inference.trained import Trained
from unimove_dist.model.inputs import Inputs

pytestmark = [pytest.mark.xdist_group("inference"), pytest.mark.filterwarnings("ignore:.*outside the known cells")]


def visits_of(user, location, minute):
    return Visits(user, location, minute, user * 0, user < 0)


def test_each_cached_step_has_the_distribution_of_a_whole_pass_over_what_was_drawn(trained, cities):
    at, steps = Trained(trained).at("sim2"), []
    at.model.register_forward_hook(lambda _model, _inputs, prediction: steps.append(prediction))
    real = cut(cities[2], [1], history=500)
    sizes = [1, len(real.location) - 3, 4]
    given = np.concatenate([np.arange(size) for size in sizes])
    user, location, minute = np.repeat(range(3), sizes), real.location[given], real.minute[given]
    (prompts,) = batches(open_ended(visits_of(user, location, minute), at.city.options, True), at.history)
    until = np.full(3, 40 * MINUTES_PER_DAY)
    drawn = sampling.continue_trajectories(at, at.atlas, prompts, until, np.random.default_rng(0))
    assert len(steps) > 20 and all(step.inputs.num_tokens <= 3 for step in steps[1:])
    for index, step in enumerate(steps[:20]):
        keep = pl.Series(drawn.user).to_frame("user").select(pl.int_range(pl.len()).over("user") < index).to_series()
        so_far = Drawn.of_steps([(user, location, minute), tuple(column[keep] for column in vars(drawn).values())])
        (batch,) = batches(open_ended(visits_of(*vars(so_far).values()), at.city.options, True), at.history)
        whole, going = at.model(Inputs(batch, at.atlas)), step.inputs.batch.user
        torch.testing.assert_close(log_probabilities(step), log_probabilities(whole)[going], atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(step.gaps, whole.gaps[going], atol=1e-4, rtol=1e-4)


def test_first_draws_follow_the_predicted_probabilities(model, visits):
    own = visits.filter(user="person1").head(6)
    copies = own.drop("user").join(pl.DataFrame({"user": range(1500)}), how="cross")
    first = model.extend(copies, "grid", days=8).group_by("user").first()
    expected = model.predict(own, "grid", top_k=10_000).sort("cell")["probability"].to_numpy().astype(float)
    counts = np.bincount(first["cell"], minlength=len(expected))
    assert counts.sum() == 1500 and stats.chisquare(counts, expected / expected.sum() * 1500).pvalue > 1e-3


def test_a_user_keeps_their_own_hours_and_their_own_reach(trained, cities):
    """Two users of a barely trained model: one steps next door at 3 and at 15, one crosses the city at 9 and at 21."""
    side = round(len(cities[0].locations) ** 0.5)
    step = np.arange(80)
    near = pl.DataFrame({"user": 0, "d": step // 2, "t": 6 + step % 2 * 24, "location": step % 2})
    far = pl.DataFrame({"user": 1, "d": step // 2, "t": 18 + step % 2 * 24, "location": step % 2 * (side**2 - 1)})
    drawn = load(trained).extend(pl.concat([near, far]), "sim0", days=20)
    jump = (pl.col("east_metres").diff() ** 2 + pl.col("north_metres").diff() ** 2).sqrt()
    found = drawn.group_by("user").agg(jump=jump.median(), hours=(pl.col("t") % 24).mode().min()).sort("user")
    assert found["hours"].to_list() == [6, 18] and found["jump"][0] == 500 and found["jump"][1] > 15_000


def test_new_users_of_a_barely_trained_model_jump_as_far_as_their_city_does_and_keep_its_nights(trained, cities):
    at, rng = Trained(trained).at("sim2"), np.random.default_rng(0)
    real = cut(cities[2], range(cities[2].manifest.totals("train")["trajectories"]), split="train")
    km = cities[2].locations.metres / 1000
    truth = histograms(Drawn(owners(real.length), real.location, real.minute), km, 2)
    unsteered = replace(at, city=replace(at.city, read_moves=MoveCounts.none))
    steered, free = (
        histograms(from_nothing(one, city_reach(one, rng), 300, 0, 3, rng), km, 2) for one in (at, unsteered)
    )
    apart = [jensenshannon(counts["jump length"], truth["jump length"]) for counts in (steered, free)]
    asleep = [counts["daily rhythm"][1:6].sum() / counts["daily rhythm"].sum() for counts in (truth, steered, free)]
    assert apart[0] < 0.6 * apart[1] and asleep[0] == 0 and asleep[1] < 0.1 * asleep[2]


def test_steering_reaches_the_real_shares_though_no_single_forecast_is_like_them(trained):
    """Most forecasts are nearly sure of a short jump, and some of a long one. One weight a band would fall short."""
    atlas, here = Trained(trained).at("sim0").atlas, np.zeros(8, int)
    bands = jump_bands(atlas.km[:, :1], atlas.km)
    places = torch.stack([torch.tensor(1), bands.argmax()])
    reach = Reach(torch.bincount(bands[places], minlength=JUMP_BANDS)[None] * 10_000, atlas)
    forecasts = torch.zeros(8, len(bands))
    forecasts[:, places] = torch.tensor([[0.98, 0.02]] * 7 + [[0.02, 0.98]])
    weights = torch.cat([reach.correct(forecasts.clone(), here, here) for _ in range(300)])[-800:]
    assert (weights[:, places[1]] / weights.sum(1)).mean() == pytest.approx(0.5, abs=0.1)


def test_a_citys_gaps_count_between_trajectories_and_its_jumps_only_within_them(cities):
    block, moves = cities[2].read_block(cities[2].manifest.splits["train"][0]), MoveCounts.of(cities[2])
    slots = np.split(block.minute // 30, block.user_offsets[1:-1])
    expected = Counter((left % 48, arrived - left) for own in slots for left, arrived in pairwise(own))
    assert {tuple(cell): moves.gaps[tuple(cell)] for cell in np.argwhere(moves.gaps)} == expected
    assert moves.jumps.sum() == block.num_targets < expected.total()


def test_time_moves_on_even_if_the_model_and_the_user_never_leave_the_half_hour(trained):
    at, user = Trained(trained).at("sim2"), np.zeros(12, int)
    at.model.heads.time.bias[0] = 100
    at = replace(at, city=replace(at.city, read_moves=MoveCounts.none))
    (prompts,) = batches(open_ended(visits_of(user, np.arange(12), user + 600), at.city.options, True), at.history)
    drawn = sampling.continue_trajectories(at, at.atlas, prompts, np.array([660]), np.random.default_rng(0))
    assert np.unique(drawn.minute, return_counts=True)[1].tolist() == [19, 31]


def test_continuations_follow_each_users_last_visit_and_repeat_with_the_seed(model, visits):
    drawn = model.extend(visits, "venues", days=10, seed=1)
    last = visits.group_by("user").agg(last=pl.col("time").max().dt.round("30m"))
    since = drawn.join(last, on="user").select(pl.col("time") - pl.col("last")).to_series()
    assert drawn["user"].n_unique() == 10 and timedelta(0) <= since.min() and since.max() < timedelta(days=10)
    assert drawn.equals(drawn.sort("user", "time", maintain_order=True))
    assert_frame_equal(drawn, model.extend(visits, "venues", days=10, seed=1))
    assert not drawn.equals(model.extend(visits, "venues", days=10, seed=2))


def test_new_users_stay_within_their_days_and_can_be_read_back(mapped, model, tmp_path):
    out = tmp_path / "drawn.csv"
    run_command(
        "generate", mapped / "model", "--city=grid", "--users=600", "--days=9", "--start=2030-05-01", "--out", out
    )
    drawn = pl.read_csv(out, try_parse_dates=True)
    assert drawn["time"].is_between(datetime(2030, 5, 1), datetime(2030, 5, 10), "left").all()
    assert_frame_equal(drawn, model.generate("grid", 600, 9, date(2030, 5, 1)), check_dtypes=False)
    assert model.predict(out, "grid")["user"].n_unique() == 600


def test_the_comparison_covers_both_generators_in_both_settings(trained):
    found = json.loads(run_command("generate", trained, "--city", "sim2", "--compare", "--json")[0])
    values = [value for setting in found.values() for measures in setting.values() for value in measures.values()]
    assert len(values) == 16 and all(0 < value < 1 for value in values)
    assert found["from nothing"]["markov"]["daily rhythm"] < 0.05  # it is fitted to the same simulator's rhythm


@pytest.mark.parametrize(("days", "min_visits", "expected"), [(3, 2, 500), (1, 6, 500), (1, 1000, 0)])
def test_a_generator_is_judged_on_500_trajectories_however_many_are_too_short(cities, days, min_visits, expected):
    chain, rng = MarkovChain(cities[2], MoveCounts.of(cities[2])), np.random.default_rng(0)
    (drawn,) = equal_samples([lambda: chain.from_nothing(300, days, rng)], min_visits, rng)
    lengths = np.unique(drawn.user, return_counts=True)[1]
    assert len(lengths) == expected and (lengths >= min_visits).all()
    assert (np.diff(drawn.minute)[np.diff(drawn.user) == 0] >= 0).all()  # no two rounds share a user


def test_where_one_generator_falls_short_both_are_judged_on_as_few(cities):
    chain, rng = MarkovChain(cities[2], MoveCounts.of(cities[2])), np.random.default_rng(0)
    samples = equal_samples([lambda: chain.from_nothing(300, 3, rng), lambda: chain.from_nothing(5, 3, rng)], 2, rng)
    plenty, few = (len(np.unique(drawn.user)) for drawn in samples)
    assert 50 < plenty == few <= 100


def test_no_visit_is_drawn_in_the_hour_that_the_clocks_skip(model):
    times = model.generate("grid", 600, 1, date(2024, 3, 10))["time"]
    a_week_later = model.generate("grid", 600, 1, date(2024, 3, 17))["time"]
    assert (a_week_later.dt.hour() == 2).any() and len(times) == len(a_week_later)
    assert not times.dt.replace_time_zone(ZONE, non_existent="null").has_nulls()


def test_nor_where_the_zone_comes_with_the_visits(mapped, visits, tmp_path):
    prepare(visits, city="zoneless", out=tmp_path)
    rows = pl.DataFrame({"user": range(600), "time": datetime(2024, 3, 9, 23), "lat": 40.72, "lon": -73.98})
    model = load(mapped / "model", tmp_path)
    naive, zoned = (model.extend(rows, days=1, **how)["time"] for how in ({}, {"timezone": ZONE}))
    assert (naive.dt.hour() == 2).any() and not (zoned.dt.hour() == 2).any()


def test_small_numpy_integers_count_as_their_values_and_a_start_must_be_a_date(model):
    assert_frame_equal(model.generate("grid", np.uint8(9), np.int8(2)), model.generate("grid", 9, 2))
    with pytest.raises(UserError, match="must be a date"):
        model.generate("grid", start="March")


def test_the_chain_makes_only_moves_that_training_users_made(cities):
    block = cities[2].read_block(cities[2].manifest.splits["train"][0])
    drawn = MarkovChain(cities[2], MoveCounts.of(cities[2])).from_nothing(50, 3, np.random.default_rng(0))
    moves = set(zip(block.location, block.location[1:], strict=False))
    made = [pair in moves for pair in zip(drawn.location, drawn.location[1:], strict=False)]
    assert np.mean(np.array(made)[np.diff(drawn.user) == 0]) > 0.97  # the rest left a dead end by its neighbour


def test_the_measures_on_a_known_path():
    km = np.array([[0, 0], [3, 4], [0, 0.1]])
    drawn = Drawn(np.array([0, 0, 0, 0, 1]), np.array([0, 1, 0, 2, 1]), np.array([60, 90, 600, 1500, 0]))
    counts = histograms(drawn, km, min_visits=2)
    assert counts["jump length"][[0, 9]].tolist() == [1, 2] and counts["jump length"].sum() == 3  # 0.1 and 5 km
    assert counts["radius of gyration"].nonzero()[0].tolist() == [6]  # 2.15 km
    assert counts["visit frequency"][:4].tolist() == [2, 1, 1, 0]
    assert counts["daily rhythm"][[0, 1, 10]].tolist() == [0, 3, 1]
