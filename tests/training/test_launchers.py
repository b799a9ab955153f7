"""Every launcher starts the same script, and trains on the same samples."""

import sys

import pytest

from tests.support import LAST_ARGUMENT_BY_RANK, TINY, read_metrics, run_program, run_ranks, write_json
from unimove_dist.parallel.launch import free_port

pytestmark = pytest.mark.xdist_group("launchers")

LAUNCHERS = {
    "deepspeed": "deepspeed --num_accelerators 2 --master_port {port}",
    "deepspeed with a hostfile": "deepspeed --hostfile {hostfile} --no_ssh --node_rank 0 --master_addr 127.0.0.1 "
    "--master_port {port}",
    "torchrun": "torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}",
    "accelerate": "accelerate launch --config_file launchers/accelerate.yaml --main_process_port {port}",
    "accelerate --use_deepspeed": "accelerate launch --use_deepspeed --num_processes 2 --main_process_port {port}",
}


def arguments(data, folder):
    file = write_json(folder / "ds.json", {"zero_optimization": {"stage": 2}})
    return [
        "launchers/train.py",
        "--deepspeed_config",
        file,
        "--data",
        data,
        "--out",
        folder / "run",
        *TINY,
        "train.steps=3",
    ]


@pytest.fixture(scope="module")
def plain_python(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    # As in a batch script that does not call srun.
    run_program(sys.executable, *arguments(data, folder), env={"SLURM_NTASKS": "4", "SLURM_PROCID": "0"})
    return read_metrics(folder / "run")


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_two_expert_parallel_ranks_match_plain_python(data, plain_python, tmp_path, launcher):
    (tmp_path / "hostfile").write_text("localhost slots=2\n")
    words = LAUNCHERS[launcher].format(port=free_port(), hostfile=tmp_path / "hostfile").split()
    _, errors = run_program(*words, *arguments(data, tmp_path), "parallel.experts=2")
    assert "on 2 cpu rank(s), experts split 2 way(s), ZeRO stage 2, fp32" in errors
    metrics = read_metrics(tmp_path / "run")
    assert [entry["targets"] for entry in metrics] == [entry["targets"] for entry in plain_python]
    assert [entry["loss"] for entry in metrics] == pytest.approx([entry["loss"] for entry in plain_python], rel=1e-5)


def test_doctor_notices_ranks_that_do_not_share_a_folder(tmp_path):
    for output, errors in run_ranks(2, "-c", LAST_ARGUMENT_BY_RANK, "doctor", "--out", tmp_path / "disk", expect=1):
        assert "cannot see what rank 0 wrote" in errors and "gradients" not in output
