import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import started
from unimove_dist.errors import UserError
from unimove_dist.runs import lock
from unimove_dist.runs.lock import RunLock

HOLD = """
import pathlib, sys, time
from unimove_dist.runs.lock import RunLock
RunLock(pathlib.Path(sys.argv[1]))
print(flush=True)
time.sleep(600)
"""


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_living_owner_is_respected_and_a_killed_one_is_not(tmp_path, monkeypatch, elsewhere):
    monkeypatch.setattr(lock, "SILENT_SECONDS", 3 if elsewhere else 1000)
    if elsewhere:
        monkeypatch.setattr(lock, "_machine", lambda: "another node")
    with started(sys.executable, "-c", HOLD, tmp_path) as owner:
        owner.stdout.readline()
        with pytest.raises(UserError, match=f"in use by process {owner.pid}"):
            RunLock(tmp_path)
        owner.send_signal(signal.SIGKILL)
        owner.wait()
        RunLock(tmp_path).release()


def test_an_owner_that_was_taken_for_dead_finds_out_before_it_writes(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 1000)
    frozen = RunLock(tmp_path)
    monkeypatch.undo()
    monkeypatch.setattr(lock, "SILENT_SECONDS", 0)
    monkeypatch.setattr(lock, "_machine", lambda: "another node")
    successor = RunLock(tmp_path)
    with pytest.raises(UserError, match="taken over"):
        frozen.check()
    frozen.release()
    successor.check()
    successor.release()


def test_of_jobs_that_start_at_once_exactly_one_wins(tmp_path):
    for _ in range(20):
        with ThreadPoolExecutor(8) as pool:
            attempts = [pool.submit(RunLock, tmp_path) for _ in range(8)]
        (winner,) = (attempt.result() for attempt in attempts if not isinstance(attempt.exception(), UserError))
        winner.release()
