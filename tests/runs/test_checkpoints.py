import json
from itertools import pairwise

import pytest
import torch

from unimove_dist.errors import UserError
from unimove_dist.parallel.fragments import Fragment
from unimove_dist.parallel.launch import Placement
from unimove_dist.parallel.world import World
from unimove_dist.runs.checkpoints import EVERYTHING, Checkpoints, Progress


@pytest.fixture
def checkpoints(tmp_path):
    world = World(Placement(), torch.device("cpu"), 600)
    world.beat = lambda: None  # the watchdog would outlive the test
    return Checkpoints(tmp_path, world)


def pieces(cuts, value):
    whole = torch.arange(10.0) + value
    return [Fragment("w", a, {kind: whole[a:b].clone() for kind in EVERYTHING}) for a, b in pairwise(cuts)]


def test_pruning_keeps_the_latest_and_what_they_call_best(checkpoints):
    for step, best in enumerate([1, 2, 2, 2, 5], start=1):
        checkpoints.save(pieces([0, 3, 10], step), Progress(step=step, best_step=best), keep=2)
    assert checkpoints.steps() == [5, 4, 2]
    loaded = pieces([0, 2, 7, 10], -99)
    assert checkpoints.resume(loaded).step == 5
    assert torch.cat([piece.tensors["exp_avg"] for piece in loaded]).tolist() == list(range(5, 15))


@pytest.mark.parametrize("file", ["checkpoint.json", "weights-00000.safetensors", "exp_avg_sq-00000.safetensors"])
@pytest.mark.parametrize("damage", ["gone", "empty", "one byte"])
def test_any_damage_falls_back_and_never_costs_the_last_good_checkpoint(checkpoints, tmp_path, file, damage):
    for step in (1, 2):
        checkpoints.save(pieces([0, 10], step), Progress(step=step, best_loss=3.25), keep=2)
    path = tmp_path / "checkpoints/step-000000002" / file
    content = path.read_bytes()
    path.unlink()
    if damage != "gone":
        changed = content.replace(b"3.25", b"3.26") if file.endswith("json") else content[:-1] + b"\0"
        path.write_bytes(b"" if damage == "empty" else changed)
    loaded = pieces([0, 10], -99)
    assert checkpoints.resume(loaded).step == 1 and loaded[0].tensors["weights"][0] == 1
    checkpoints.save(loaded, Progress(step=3), keep=2)
    assert checkpoints.steps() == [3, 1]


def test_a_run_with_no_sound_checkpoint_is_not_restarted_silently(checkpoints, tmp_path):
    checkpoints.save(pieces([0, 10], 0), Progress(step=1), keep=2)
    (tmp_path / "checkpoints/step-000000001/weights-00000.safetensors").unlink()
    with pytest.raises(UserError, match="Every checkpoint"):
        checkpoints.resume(pieces([0, 10], 0))
    assert checkpoints.steps() == [1]


def test_a_later_format_is_refused_and_not_taken_for_damage(checkpoints, tmp_path):
    checkpoints.save(pieces([0, 10], 0), Progress(step=1), keep=2)
    (tmp_path / "checkpoints/step-000000001/checkpoint.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(UserError, match="has format 2"):
        checkpoints.resume(pieces([0, 10], 0))
