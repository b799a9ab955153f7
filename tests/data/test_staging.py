from pathlib import Path

import pytest

from tests.data.prepare.samples import contents
from unimove_dist import UserError
from unimove_dist.data.staging import staged_cities


def publish(data, name, text, overwrite=False):
    with staged_cities(data, [name], overwrite) as folders:
        (folders[name] / "manifest.json").write_text(text)


def test_a_city_is_replaced_only_when_asked(tmp_path):
    publish(tmp_path, "a", "old")
    publish(tmp_path, "b", "other")
    publish(tmp_path, "a", "old")
    with pytest.raises(UserError, match="--overwrite"):
        publish(tmp_path, "a", "new")
    assert contents(tmp_path) == {"a/manifest.json": b"old", "b/manifest.json": b"other"}
    publish(tmp_path, "a", "new", overwrite=True)
    assert contents(tmp_path) == {"a/manifest.json": b"new", "b/manifest.json": b"other"}


def test_a_failure_spares_a_city_that_is_being_added_beside_it(tmp_path):
    data = tmp_path / "data"
    with pytest.raises(KeyboardInterrupt), staged_cities(data, ["a"]) as folders:
        (folders["a"] / "manifest.json").write_text("half")
        publish(data, "b", "whole")
        raise KeyboardInterrupt
    assert contents(data) == {"b/manifest.json": b"whole"}


def test_a_users_own_folder_is_never_replaced(tmp_path):
    (tmp_path / "a").mkdir()
    with pytest.raises(UserError, match="not a prepared city"):
        publish(tmp_path, "a", "new", overwrite=True)


@pytest.mark.parametrize("name", ["", "../up", "a/b", ".hidden", "a "])
def test_bad_names(tmp_path, name):
    with pytest.raises(UserError, match="cannot name a city"):
        publish(tmp_path, name, "")


def test_an_interrupted_replacement_puts_the_old_city_back(tmp_path, monkeypatch):
    publish(tmp_path, "a", "old")
    rename = Path.rename

    def interrupted(source, target):
        if source.name == target.name:
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        publish(tmp_path, "a", "new", overwrite=True)
    assert contents(tmp_path) == {"a/manifest.json": b"old"}
