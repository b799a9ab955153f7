from collections import Counter

import numpy as np
import pytest

from unimove_dist.config import DataConfig
from unimove_dist.data import writer
from unimove_dist.data.batch import Batch
from unimove_dist.data.city import open_cities
from unimove_dist.data.order import CityOrder, share_out
from unimove_dist.data.simulator import simulate
from unimove_dist.data.stream import TrainingStream
from unimove_dist.errors import UserError


@pytest.fixture(scope="module")
def many_blocks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blocks")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "BLOCK_VISITS", 400)
        patch.setattr(writer, "SHARD_BLOCKS", 20)
        simulate(folder, cities=2, users=1500, days=9)
    return str(folder)


def stream(cities, batch_size=12, seed=0, **settings):
    return TrainingStream(cities, DataConfig(**settings), batch_size, seed, with_counted=True)


def samples(batch):
    """Everything about each trajectory, in an order that does not depend on the batch's."""
    visits = np.split(np.stack([batch.location, batch.minute], 1), (batch.history + batch.length).cumsum()[:-1])
    columns = (batch.city.tolist(), batch.trajectory.tolist(), batch.key.tolist(), [v.tolist() for v in visits])
    return sorted(zip(*columns, strict=True))


@pytest.mark.parametrize("seed", range(30))
def test_every_pass_is_a_new_permutation(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 40, rng.integers(1, 30))
    order = CityOrder(sizes, int(rng.integers(1, 50)), int(rng.integers(1, 40)), [seed])
    passes = [list(zip(*order.locate(np.arange(order.size) + n * order.size), strict=True)) for n in (0, 1, 10**9)]
    for held in passes:
        assert sorted(held) == [(block, row) for block, size in enumerate(sizes) for row in range(size)]
    assert order.size < 8 or passes[0] != passes[1]


@pytest.mark.parametrize("seed", range(10))
def test_shares_never_fall_and_stay_near_their_weights(seed):
    weights = np.random.default_rng(seed).integers(1, 1000, seed + 1).tolist()
    shares = np.array([share_out(total, weights) for total in range(500)])
    assert (np.diff(shares, axis=0) >= 0).all() and (shares.sum(1) == range(500)).all()
    assert np.abs(shares - np.outer(range(500), weights) / sum(weights)).max() < 2


@pytest.mark.parametrize("parts", [2, 4, 5, 16])
def test_any_number_of_parts_makes_the_same_global_batch(many_blocks, parts):
    whole, split = (stream(open_cities(many_blocks)) for _ in range(2))
    for step in (0, 1, 700, 10**8):
        assert samples(Batch.join([split.read(step, part, parts) for part in range(parts)])) == samples(
            whole.read(step)
        )


def test_one_pass_yields_each_trajectory_once_and_mixes_users(many_blocks):
    (city,) = open_cities(many_blocks, ["sim0"])
    size, source = city.manifest.totals("train")["trajectories"], stream([city], batch_size=20)
    batches = [source.read(step) for step in range(-(-size // 20))]
    counts = Counter(np.concatenate([batch.trajectory for batch in batches]).tolist())
    assert set(counts) == set(range(size)) and counts.total() - size < 20
    assert np.mean([len(set(batch.user)) for batch in batches]) > 19


def test_explicit_weights_hold_to_rounding(cities):
    source = stream(cities, groups=1, weights={"sim0": 1.45, "sim1": 1, "sim2": 0})
    batches = [source.read(step) for step in range(49)]
    assert all(len(set(batch.city)) == 1 for batch in batches)
    assert Counter(batch.city[0] for batch in batches) == {0: 29, 1: 20}


@pytest.mark.parametrize(("power", "ratio"), [(0, 1), (0.5, 2), (1, 4)])
def test_weights_follow_size_to_a_power(tmp_path, power, ratio):
    simulate(tmp_path / "a", cities=1, users=40, days=3)
    simulate(tmp_path / "b", cities=2, users=160, days=3)
    cities = [*open_cities(str(tmp_path / "a")), *open_cities(str(tmp_path / "b"), ["sim1"])]
    passes = stream(cities, size_power=power).passes(10_000)
    small, large = (passes[city.name] * city.manifest.totals("train")["trajectories"] for city in cities)
    assert large / small == pytest.approx(ratio, rel=0.05)


def test_a_far_step_reads_only_its_own_blocks(many_blocks):
    (city,) = open_cities(many_blocks, ["sim0"])
    stream([city], batch_size=4).read(10**7)
    assert 0 < city.bytes_read <= 4 * max(block.size for block in city.manifest.splits["train"])


def test_bytes_read_by_a_rank_fall_with_the_number_of_ranks(many_blocks):
    def most_read(ranks):
        totals = []
        for rank in range(ranks):
            (city,) = open_cities(many_blocks, ["sim0"])
            source = stream([city], batch_size=16, shuffle_blocks=8)
            for step in range(source.num_trajectories // 16):
                source.read(step, rank, ranks)
            totals.append(city.bytes_read)
        return max(totals)

    alone = most_read(1)
    assert most_read(2) < 0.55 * alone and most_read(4) < 0.3 * alone


def test_user_fractions_are_nested(many_blocks):
    cities = open_cities(many_blocks, ["sim0"])
    users = []
    for fraction in (0.01, 0.1):
        source = stream(cities, batch_size=64, user_fraction=fraction)
        users.append({user for step in range(10) for user in source.read(step).user})
    assert users == [set(range(9)), set(range(90))]


def test_history_is_the_same_users_visits_just_before(cities):
    timelines = cities[0].read_block(cities[0].manifest.splits["train"][0])
    batch = stream(cities[:1], batch_size=40, history=30, history_dropout=0).read(0)
    visits = np.split(batch.minute, (batch.history + batch.length).cumsum()[:-1])
    for row, minutes in zip(batch.trajectory, visits, strict=True):
        user, start, _, end = timelines.trajectories[row]
        assert minutes.tolist() == timelines.minute[max(start - 30, timelines.user_offsets[user]) : end].tolist()
    assert batch.history.max() == 30


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weights": {"paris": 1}}, "data.weights.paris names no city"),
        ({"weights": {"sim0": 0, "sim1": 0, "sim2": 0}}, "nothing to train on"),
        ({"groups": 5}, "data.groups=5 does not divide train.batch_size=12"),
    ],
)
def test_impossible_mixes_are_refused(cities, settings, message):
    with pytest.raises(UserError, match=message):
        stream(cities, **settings)
