import os

# Before torch loads, and inherited by every rank that a test starts.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["DS_ACCELERATOR"] = "cpu"  # tests/gpu asks for the GPU itself

import pytest

from tests.support import ROOT, TINY, run_command
from unimove_dist.data.city import open_cities
from unimove_dist.data.simulator import simulate


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Three simulated cities, each one shard with one block a split."""
    folder = tmp_path_factory.mktemp("data")
    simulate(folder, users=30, days=9)
    return folder


@pytest.fixture(scope="session")
def cities(data):
    return open_cities(str(data))


@pytest.fixture(scope="session")
def trained(data, tmp_path_factory):
    """A short run of the default model. Tests that change it copy it first."""
    run = tmp_path_factory.mktemp("trained") / "run"
    settings = ["train.steps=30", "train.validate_every=15", "train.checkpoint_every=10", "train.learning_rate=0.01"]
    run_command("train", "--data", data, "--out", run, *TINY, *settings)
    return run


@pytest.fixture(scope="session")
def real_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder
