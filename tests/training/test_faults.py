"""Kills, signals, damage and rival jobs, against real processes."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support import (
    LAST_ARGUMENT_BY_RANK,
    ROOT,
    TINY,
    assert_same_state,
    finish,
    read_metrics,
    read_state,
    run_command,
    run_program,
    run_ranks,
    saved_steps,
    started,
    started_ranks,
    wait_for,
)
from unimove_dist.data.simulator import simulate
from unimove_dist.training.preemption import EXIT_PREEMPTED

pytestmark = pytest.mark.xdist_group("faults")

STEPS = 24
TRAIN = ROOT / "launchers" / "train.py"


def command(data, run, *settings):
    usual = [f"train.steps={STEPS}", "train.checkpoint_every=5", "train.validate_every=8", "parallel.experts=2"]
    return [TRAIN, "--data", data, "--out", run, *TINY, *usual, *settings]


def repeatable(run):
    timed = ("seconds", "time", "targets_per_second")
    return [{key: value for key, value in entry.items() if key not in timed} for entry in read_metrics(run)]


def has_logged(run, step):
    return lambda: len(read_metrics(run)) >= step


@pytest.fixture(scope="module")
def undisturbed(data, tmp_path_factory):
    run = tmp_path_factory.mktemp("undisturbed")
    run_ranks(2, *command(data, run))
    return run


def test_kills_and_signals_change_neither_the_weights_nor_the_logs(data, undisturbed, tmp_path):
    arguments = command(data, tmp_path)
    with started_ranks(2, *arguments) as ranks:  # killed between checkpoints
        wait_for(has_logged(tmp_path, 7), *ranks)
    with started_ranks(2, *arguments) as ranks:  # killed during a save
        wait_for(lambda: saved_steps(tmp_path)[-1] > 5 and any(tmp_path.glob("checkpoints/.draft-*/weights*")), *ranks)
    for number, rank in ((signal.SIGUSR1, 1), (signal.SIGTERM, 0)):
        before = saved_steps(tmp_path)[-1]
        with started_ranks(2, *arguments) as ranks:
            assert "Resuming" in ranks[0].stderr.readline()
            # Launchers repeat the signal, during the save and while the ranks leave.
            while ranks[rank].poll() is None:
                ranks[rank].send_signal(number)
                time.sleep(0.005)
            for process in ranks:
                finish(process, EXIT_PREEMPTED)
        assert before < saved_steps(tmp_path)[-1] == len(read_metrics(tmp_path)) < STEPS
    run_ranks(2, *arguments)

    assert_same_state(read_state(tmp_path), read_state(undisturbed))
    assert repeatable(tmp_path) == repeatable(undisturbed)
    assert not list(tmp_path.glob("checkpoints/.*"))
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("train/loss")] == list(range(1, STEPS + 1))


def test_a_damaged_checkpoint_falls_back_to_the_one_before(data, undisturbed, tmp_path):
    run = shutil.copytree(undisturbed, tmp_path / "run")
    file = run / f"checkpoints/step-{STEPS:09d}/exp_avg-00001.safetensors"
    file.write_bytes(file.read_bytes()[:-4] + b"oops")
    (_, errors), _ = run_ranks(2, *command(data, run))
    assert f"{file} is missing or damaged" in errors and "after step 20" in errors
    assert_same_state(read_state(run), read_state(undisturbed))
    assert repeatable(run) == repeatable(undisturbed)


def test_a_second_job_is_refused_and_a_stuck_rank_ends_the_first(data, tmp_path):
    with started_ranks(2, *command(data, tmp_path, "train.steps=100000", "parallel.timeout=15")) as ranks:
        wait_for(has_logged(tmp_path, 1), *ranks)
        _, errors = run_program(sys.executable, *command(data, tmp_path, "parallel.experts=1"), expect=1)
        assert f"is in use by process {ranks[0].pid}" in errors
        ranks[1].send_signal(signal.SIGSTOP)
        stopped = time.monotonic()
        assert "Timeout (0:00:15)" in finish(ranks[0], expect=1)[1]
        assert time.monotonic() - stopped < 60


def test_a_dead_rank_ends_the_job(data, tmp_path):
    with started_ranks(2, *command(data, tmp_path, "train.steps=100000")) as ranks:
        wait_for(has_logged(tmp_path, 2), *ranks)
        ranks[0].kill()
        ranks[1].communicate(timeout=60)
        assert ranks[1].returncode not in (0, EXIT_PREEMPTED)


def test_a_damaged_block_stops_every_rank_before_it_is_trained_on(data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    shard = copy / "sim2" / "train-00000.tar"
    content = bytearray(shard.read_bytes())
    content[4000] ^= 1
    shard.write_bytes(content)
    # Only the second rank is dealt sim2.
    for _, errors in run_ranks(2, *command(copy, tmp_path / "run"), expect=1):
        assert f"{shard} is damaged" in errors and "Traceback" not in errors
    assert read_metrics(tmp_path / "run") == []


def test_a_damaged_validation_block_costs_no_training(data, tmp_path):
    shard = shutil.copytree(data, tmp_path / "data") / "sim0" / "val-00000.tar"
    shard.write_bytes(bytes(shard.stat().st_size))
    _, errors = run_program(
        sys.executable, *command(tmp_path / "data", tmp_path / "run", "parallel.experts=1"), expect=1
    )
    assert f"{shard} is damaged" in errors and saved_steps(tmp_path / "run") == [5, 8]


@pytest.mark.parametrize(
    ("option", "message"), [("--out", "cannot see what rank 0 wrote"), ("--data", "different cities")]
)
def test_ranks_that_see_different_folders_are_refused_at_the_start(data, tmp_path, option, message):
    for rank in range(2 * (option == "--data")):
        simulate(tmp_path / f"disk{rank}", users=20, days=6, seed=rank)
    arguments = ["train", *command(data, tmp_path / "run")[1:], option, tmp_path / "disk"]
    for _, errors in run_ranks(2, "-c", LAST_ARGUMENT_BY_RANK, *arguments, expect=1):
        assert message in errors and "Training" not in errors


def test_repeated_steps_that_are_not_finite_stop_the_run(data, tmp_path):
    settings = ["parallel.experts=1", "train.learning_rate=1e30", "train.max_skipped_steps=3"]
    _, errors = run_program(sys.executable, *command(data, tmp_path, *settings), expect=1)
    assert "not finite in 3 steps in a row" in errors and "Traceback" not in errors
    assert read_metrics(tmp_path)[-1]["grad_norm"] is None


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if os.geteuid() or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk]).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", disk], check=True)


def test_a_full_disk_leaves_the_last_checkpoint_usable(data, undisturbed, small_disk):
    run = shutil.copytree(undisturbed, small_disk / "run")
    steps, state = saved_steps(run), read_state(run)
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - 120_000))
    longer = command(data, run, "parallel.experts=1", "train.steps=26", "train.keep_checkpoints=1")
    _, errors = run_program(sys.executable, *longer, expect=1)
    assert "No space left" in errors and "Earlier checkpoints are intact" in errors and "Traceback" not in errors
    assert saved_steps(run) == steps
    assert_same_state(read_state(run), state)
    (small_disk / "filler").unlink()
    run_program(sys.executable, *longer)
    assert [entry["step"] for entry in read_metrics(run)] == list(range(1, 27))


def test_a_run_keeps_its_cities_when_the_data_folder_gains_one(tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    simulate(data, cities=1, users=20, days=6)
    arguments = ["train", "--data", data, "--out", run, *TINY]
    with started(
        sys.executable, "-m", "unimove_dist", *arguments, "train.steps=100000", "train.checkpoint_minutes=0.001"
    ) as process:
        wait_for(lambda: saved_steps(run), process)
    simulate(data, cities=2, users=20, days=6)
    more = f"train.steps={saved_steps(run)[-1] + 2}"
    assert "Resuming" in run_command(*arguments, more)[1]
    assert {city for entry in read_metrics(run) for city in entry["city_loss"]} == {"sim0"}
    simulate(data, cities=1, users=21, days=6, overwrite=True)
    assert "the hash of city sim0 was" in run_command(*arguments, more, expect=1)[1]
