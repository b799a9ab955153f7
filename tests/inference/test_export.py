import json
import shutil
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.support import TINY, read_state, run_command, run_program, run_ranks
from unimove_dist import UserError, load
from unimove_dist.data.city import open_cities

pytestmark = pytest.mark.xdist_group("inference")


def test_experts_from_two_ranks_are_joined_and_load_without_deepspeed_or_shards(data, tmp_path):
    shards, run, out = shutil.copytree(data, tmp_path / "data"), tmp_path / "run", tmp_path / "model"
    run_ranks(2, "launchers/train.py", "--data", shards, "--out", run, *TINY, "train.steps=3", "parallel.experts=2")
    run_command("export", run, "--out", out)
    weights, saved = load_file(out / "model.safetensors"), read_state(run)
    assert weights["blocks.0.mixture.experts.up_weight"].shape == (4, 64, 16)
    assert all(np.array_equal(weights[name].ravel(), saved[kind, name]) for kind, name in saved if kind == "weights")
    script = """if True:
        import inspect, sys, polars as pl, unimove_dist
        visits = pl.DataFrame({"user": 1, "d": 0, "t": [10, 20, 30], "location": [5, 60, 7]})
        print(unimove_dist.load(sys.argv[1]).predict(visits, "sim1", top_k=9999).write_csv())
        inspect.getmembers(unimove_dist.inference.predictor)  # as help() does
        assert not {"deepspeed", "pandas"} & set(sys.modules)"""
    from_run = run_program(sys.executable, "-c", script, run)[0]
    shutil.rmtree(shards)
    assert run_program(sys.executable, "-c", script, out)[0] == from_run and from_run.count("\n") > 700


def test_it_holds_no_path_and_no_place_that_only_held_out_users_visited(mapped):
    config = json.loads(text := (mapped / "model" / "config.json").read_text())
    assert config["format"] == 4 and str(mapped) not in text
    for city in open_cities(str(mapped / "data"), ["grid", "venues"]):
        table = load_file(mapped / "model" / config["cities"][city.name]["table"])
        assert len(table["metres"]) == city.locations.num_candidates < len(city.locations)
    ids = json.loads((mapped / "model" / config["cities"]["venues"]["ids"]).read_text())
    assert sum(name.startswith("person") for name in ids) == 6


@pytest.mark.parametrize("name", ["model.safetensors", "city-1.safetensors", "city-1-moves.safetensors", "config.json"])
def test_a_damaged_file_is_named(mapped, tmp_path, name):
    path = shutil.copytree(mapped / "model", tmp_path / "model") / name
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    with pytest.raises(UserError, match=f"{name} is missing or damaged"):
        load(tmp_path / "model").location_embeddings("grid")


def test_nothing_is_overwritten(mapped):
    assert "exists already" in run_command("export", mapped / "run", "--out", mapped / "data", expect=1)[1]
