import re

import pytest
import torch

from tests.support import ROOT
from unimove_dist.config import Config, load_config, parse_settings
from unimove_dist.errors import UserError
from unimove_dist.model.unimove import UniMove
from unimove_dist.parallel.engine import _parameter_groups


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.stem)
def test_in_every_shipped_config_each_parameter_is_in_exactly_one_group(path):
    with torch.device("meta"):
        model = UniMove((config := load_config(path.stem)).model, 14)
    groups = _parameter_groups(model, config.train, expert_ranks=2)
    grouped = [id(parameter) for group in groups for parameter in group["params"]]
    assert sorted(grouped) == sorted(map(id, model.parameters()))
    experts = {id(parameter) for group in groups if group.get("moe") for parameter in group["params"]}
    assert experts == {id(parameter) for name, parameter in model.named_parameters() if ".experts." in name}


def test_a_file_extends_another_and_the_command_line_wins(tmp_path):
    (tmp_path / "base.yaml").write_text("extends: paper\nmodel: {layers: 3}\ndata: {weights: {St. Louis: 2}}\n")
    (tmp_path / "mine.yaml").write_bytes(
        "extends: base.yaml\r\ntrain:\r\n  learning_rate: 1e-4\r\n".encode("utf-8-sig")
    )
    config = load_config(str(tmp_path / "mine.yaml")).updated(parse_settings(["model.layers=5", "data.cities=no,007"]))
    assert (config.model.width, config.model.layers, config.train.learning_rate) == (512, 5, 1e-4)
    assert (config.data.weights, config.data.cities) == ({"St. Louis": 2}, ("no", "007"))
    assert (config.train.steps, config.train.epochs) == (None, 50)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: mine.yaml", "extends itself"),
        ("model: {layer: 2}", "unknown key model.layer"),
        ("a: [", "not valid YAML"),
        ("train: {seed: 1}\ntrain: {steps: 5}", "train is given twice"),
        ("- 1", "must hold sections"),
    ],
)
def test_bad_files_are_explained(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_config(str(tmp_path / "mine.yaml"))


def test_the_manual_lists_every_key():
    documented = set(re.findall(r"`(\w+\.\w+)", (ROOT / "docs" / "configuration.md").read_text()))
    assert set(Config().settings()) - documented == set()
