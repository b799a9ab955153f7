import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.prepare.samples import accounted_rows, blocks, checkins, targets
from unimove_dist import prepare
from unimove_dist.data.manifest import SPLITS
from unimove_dist.data.timelines import COUNTED, END, FIRST_MONDAY, FIRST_TARGET, SCORED, START, USER

MINUTE = (pl.col("time") - pl.lit(FIRST_MONDAY.item())).dt.total_minutes()


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 1000),
    users=st.integers(1, 12),
    split_by=st.sampled_from(["users", "time", None]),
    given_targets=st.booleans(),
    stride_days=st.integers(1, 3),
    own_locations=st.booleans(),
)
def test_invariants(tmp_path_factory, seed, users, given_targets, **options):
    rng = np.random.default_rng(seed)
    visits = checkins(users, 300, seed).with_columns(split=rng.choice(SPLITS, 300, p=[0.8, 0.1, 0.1]))
    if given_targets:
        visits = visits.with_columns(is_target=rng.random(300) < 0.3)
    city = prepare(visits, city="c", out=tmp_path_factory.mktemp("data"), seed=seed, min_visits=3, **options)
    assert accounted_rows(city) == 300
    for split in SPLITS:
        for block in blocks(city, split):
            scored, (user, start, first, end) = (
                targets(block),
                block.trajectories[:, [USER, START, FIRST_TARGET, END]].T,
            )
            assert len(scored) == len(set(scored))
            assert all((block.user_offsets[user] <= start) & (start < first) & (first < end))
            assert all(end <= block.user_offsets[user + 1])
            assert all((block.flags[scored] & COUNTED > 0) == (split == "train"))
            assert all(block.location[block.flags & COUNTED > 0] < city.locations.num_candidates)
            assert set(np.flatnonzero(np.diff(block.minute) < 0) + 1) <= set(block.user_offsets)
    if given_targets:
        assert "merged" not in city.manifest.dropped


@pytest.mark.parametrize(("shares", "expected"), [((6, 2, 2), [12, 4, 4]), ((0.75, 0, 0.25), [15, 0, 5])])
def test_users_are_split_in_the_given_shares(build, shares, expected):
    city = build(checkins(users=20), split_shares=shares)
    assert [city.manifest.totals(split)["users"] for split in SPLITS] == expected
    assert build(checkins(users=20), split_shares=shares, seed=1).manifest.files != city.manifest.files


def test_a_split_by_time_keeps_earlier_visits_as_history(build):
    city = build(checkins(), split_by="time", slot_minutes=1, keep_repeats=True, min_visits=2)
    (train,), (val,), (test,) = (blocks(city, split) for split in SPLITS)
    assert [len(block.minute) for block in (train, val, test)] == pytest.approx([360, 480, 600], abs=4)
    assert train.minute.max() < val.minute[val.flags & SCORED > 0].min()
    assert val.minute.max() < test.minute[test.flags & SCORED > 0].min()
    assert list(test.minute[test.flags & COUNTED > 0]) == list(train.minute)


def test_exactly_the_given_targets_are_scored(build):
    last = pl.col("time") == pl.col("time").max().over("user")
    visits = checkins().with_columns(
        split=pl.when(last).then(pl.lit("Test")).otherwise(pl.lit("train")), is_target=True
    )
    city = build(visits, slot_minutes=1, own_locations=True)
    (test,) = blocks(city, "test")
    assert sorted(test.minute[targets(test)]) == sorted(visits.filter(last).select(MINUTE).to_series())
    assert city.manifest.totals("train")["targets"] == 600 - 10 - 10  # less each user's last and first


@pytest.mark.parametrize("options", [{}, {"own_locations": True}, {"split_by": "time"}])
def test_held_out_visits_change_nothing_that_training_sees(build, options):
    visits, options = checkins(), {"slot_minutes": 1, "keep_repeats": True, **options}
    city = build(visits, **options)
    held_out = ~MINUTE.is_in(blocks(city, "train")[0].minute.tolist())
    elsewhere = {"lat": pl.col("lat") + 0.2, "category": pl.lit("Hotel"), "venue_id": "a" + pl.col("venue_id")}
    changed = visits.with_columns(
        pl.when(held_out).then(new).otherwise(name).alias(name) for name, new in elsewhere.items()
    )
    other = build(changed, **options)
    assert other.manifest.splits["train"] == city.manifest.splits["train"]
    assert other.manifest.source == city.manifest.source
    count = city.locations.num_candidates
    assert other.locations.num_candidates == count
    for name in ("metres", "coordinates", "poi_counts", "popularity", "visitors"):
        np.testing.assert_array_equal(getattr(other.locations, name)[:count], getattr(city.locations, name)[:count])
    (test,) = blocks(other, "test")
    assert all(test.location[targets(test)] >= count)


def test_short_windows_stay_as_history(build):
    city = build(checkins(users=1, rows=20), keep_repeats=True, min_visits=7)
    assert city.manifest.dropped["window too short"] > 0
    assert len(blocks(city, "train")[0].location) == 20


def test_ids_that_look_alike_are_different_users(build):
    ids = ["7", "07", "7.0", "a", "A", "NA", "null", "é", "=1+1", "a b"]
    visits = checkins().with_columns(user=pl.Series(ids * 60)).write_csv()
    assert build(visits, split_shares=(1, 0, 0)).manifest.totals("train")["users"] == 10
