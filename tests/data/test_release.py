import numpy as np
import pytest

from tests.data.prepare.samples import SHARED, blocks, contents, needs_shared
from unimove_dist import UserError
from unimove_dist.data.city import open_cities
from unimove_dist.data.manifest import SPLITS
from unimove_dist.data.release import prepare_release

LINES = "7 0,0,16;1,0,20;2,1,3;\n7 3,6,47;0,0,1;\n8 2,2,2;1,2,3;\n"


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "release"
    for split in SPLITS:
        (root / split).mkdir(parents=True)
        (root / split / f"town_{split}.txt").write_text(LINES)
    rows = [[count, 1, x, y, count] for count, (x, y) in enumerate([(-1, -1), (-1, 1), (1, -1), (1, 1)], start=1)]
    np.save(root / "vocab_town.npy", np.array(rows, float))
    return root


def prepared(root, out):
    return open_cities(str(out), prepare_release(root, out))


def test_lines_become_timelines(root, tmp_path):
    (city,) = prepared(root, tmp_path / "data")
    (block,) = blocks(city, "test")
    block = block.take_users(np.argsort(-np.diff(block.user_offsets)))
    assert list(block.location) == [0, 1, 2, 3, 0, 2, 1]
    assert list(block.minute // 30) == [16, 20, 51, 335, 337, 98, 99]
    assert block.trajectories.tolist() == [[0, 0, 1, 3], [0, 3, 4, 5], [1, 5, 6, 7]]
    assert city.locations.metres.tolist() == [[0, 0], [0, 500], [500, 0], [500, 500]]
    assert list(city.locations.popularity) == [0, 1, 2, 3]
    assert list(city.locations.visitors) == [1, 2, 2, 1]


def test_sliding_lines_share_their_visits(root, tmp_path):
    (root / "test/town_test.txt").write_text("7 0,0,1;1,0,2;2,0,3\n7 1,0,2;2,0,3;3,0,4\n")
    (city,) = prepared(root, tmp_path / "data")
    assert list(blocks(city, "test")[0].location) == [0, 1, 2, 3]
    assert city.manifest.dropped == {"shared with the line before": 2}


def test_other_spellings(root, tmp_path):
    (clean,) = prepared(root, tmp_path / "clean")
    spelled = "\ufeff\n" + LINES.replace(" ", "\t").replace(",", " , ").replace(";\n", " \r\n\r\n")
    (root / "train/town_train.txt").write_bytes(spelled.encode())
    assert prepared(root, tmp_path / "other")[0].fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("test/town_test.txt", None, "no test/town_test.txt"),
        ("vocab_town.npy", None, "no location_feature/vocab_town.npy"),
        ("vocab_town.npy", "text", "not a plain NumPy array"),
        ("test/town_test.txt", LINES + "9 1,2;3\n", "line 4, is malformed"),
        ("test/town_test.txt", LINES + "9 1,2,3;4,2,3\n", "line 4: location id 4 is out of range"),
        ("test/town_test.txt", "9 1,7,3;1,2,3\n", "weekday 7 is out of range"),
        ("test/town_test.txt", "9 " + "1,1,1;" * 2049, "limit of 2,048 visits"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_input_leaves_nothing(root, tmp_path, file, text, message):
    if text is None:
        (root / file).unlink()
    else:
        (root / file).write_text(text)
    with pytest.raises(UserError, match=message):
        prepare_release(root, tmp_path / "new" / "data")
    assert not (tmp_path / "new").exists()


def test_a_pickled_table_is_refused(root, tmp_path):
    np.save(root / "vocab_town.npy", np.array([[{}] * 5], object))
    with pytest.raises(UserError, match="not a plain NumPy array"):
        prepare_release(root, tmp_path / "data")
    assert not contents(tmp_path / "data")


@needs_shared
def test_the_accuracy_benchmark_keeps_its_targets(tmp_path):
    cities = prepared(SHARED / "yjmob_frozen", tmp_path)
    assert [city.manifest.totals("test")["targets"] for city in cities] == [15_326, 9_898, 17_372]
    assert [city.manifest.locations for city in cities] == [13_076, 4_126, 6_684]
