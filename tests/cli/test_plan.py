import json

import pytest

from tests.support import TINY, read_state, write_json
from unimove_dist.cli.main import main

HARDWARE = ["--tflops", "500", "--memory-gbps", "2500"]


@pytest.fixture
def plan(capsys):
    def report(*arguments):
        main(["plan", "--json", *HARDWARE, *map(str, arguments)])
        return json.loads(capsys.readouterr().out)

    return report


def test_parameters_and_optimizer_memory_are_those_of_a_real_run(plan, trained, data):
    report, state = plan("--data", data, *TINY), read_state(trained)
    assert report["parameters"]["total"] == sum(len(values) for (kind, _), values in state.items() if kind == "weights")
    assert report["memory"]["optimizer"] == sum(values.nbytes for values in state.values())
    assert report["traffic"]["total"] == 0


def test_splitting_experts_trades_weights_and_gradient_traffic_for_all_to_all(plan):
    whole, split = (plan("--config", "large", "--ranks", 16, f"parallel.experts={size}") for size in (1, 16))
    assert split["memory"]["weights"] < whole["memory"]["weights"] / 8
    assert split["traffic"]["gradients_and_weights"] < whole["traffic"]["gradients_and_weights"] / 8
    assert whole["traffic"]["all_to_all"] == 0 < split["traffic"]["all_to_all"]


def test_a_layout_that_training_would_refuse_is_refused(plan, tmp_path):
    file = write_json(tmp_path / "ds.json", {"zero_optimization": {"stage": 3}})
    with pytest.raises(SystemExit, match="stage 3 cannot split experts"):
        plan("--deepspeed_config", file, "--ranks", 2, "parallel.experts=2")
