import numpy as np

from tests.data.prepare.samples import accounted_rows, blocks, contents
from unimove_dist.data.city import open_cities
from unimove_dist.data.manifest import SPLITS
from unimove_dist.data.simulator import SimulatedCity, simulate, simulate_whereabouts


def test_a_seed_fixes_every_byte(tmp_path):
    for name, seed in {"a": 1, "b": 1, "c": 2}.items():
        simulate(tmp_path / name, cities=2, users=20, days=4, seed=seed)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")


def test_users_are_split_and_visits_accounted_for(tmp_path):
    (city,) = open_cities(str(tmp_path), simulate(tmp_path, cities=1, users=50, days=7))
    assert [city.manifest.totals(split)["users"] for split in SPLITS] == [30, 10, 10]
    assert accounted_rows(city) == sum(len(block.location) for split in SPLITS for block in blocks(city, split))


def test_people_sleep_at_home_and_leave_by_day():
    rng = np.random.default_rng(0)
    cells = simulate_whereabouts(SimulatedCity.draw(rng, 20), 100, 5, rng).reshape(100, 5, 48)
    home = cells[:, :1, 0]
    assert (cells[:, :, 6] == home).all()
    assert (cells[:, :, 28] != home).mean() > 0.6
