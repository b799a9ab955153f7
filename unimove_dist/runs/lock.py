"""One writer a run, without file locks: on NFS and Lustre those can be absent, or silently local to a node.

The owner is whoever created the highest-numbered file in `RUN/lock`, and exclusive creation is atomic on those file
systems. An owner on this machine is alive if its process is. One elsewhere is alive if its heartbeat goes on.
"""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

from unimove_dist.errors import UserError

BEAT_SECONDS = 0.5
SILENT_SECONDS = 8.0  # an owner elsewhere is taken for dead after this long without a beat


class RunLock:
    def __init__(self, run: Path) -> None:
        self._run, self._folder = run, run / "lock"
        self._folder.mkdir(parents=True, exist_ok=True)
        last = self._last_claim()
        if last and (owner := _living_owner(self._folder / str(last))):
            raise self._in_use(owner)
        self._claim = last + 1
        self._path = self._folder / str(self._claim)
        try:
            self._path.touch(exist_ok=False)
        except FileExistsError:
            raise self._in_use("a job that has just started") from None
        pid = os.getpid()
        self._identity = {"host": socket.gethostname(), "machine": _machine(), "pid": pid, "started": _start_tick(pid)}
        self._write(beat=0)
        self.check()
        for claim in self._folder.glob("[0-9]*"):
            if int(claim.name) < last:
                claim.unlink(missing_ok=True)
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating, daemon=True)
        self._heart.start()

    def check(self) -> None:
        """Call before writing: a job that was frozen for long enough may have lost the run."""
        if self._last_claim() != self._claim:
            raise UserError(f"Another job has taken over {self._run}, so this one stops without writing to it.")

    def release(self) -> None:
        self._released.set()
        self._heart.join()
        with suppress(OSError):
            self._write(released=True)

    def _keep_beating(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            with suppress(OSError):
                self._write(beat=time.monotonic_ns())

    def _write(self, **state: int) -> None:
        # In place and at one length, so that it needs no new space on a full disk.
        with self._path.open("r+") as file:
            file.write(json.dumps(self._identity | state).ljust(512))

    def _last_claim(self) -> int:
        return max((int(path.name) for path in self._folder.glob("[0-9]*")), default=0)

    def _in_use(self, owner: str) -> UserError:
        return UserError(f"{self._run} is in use by {owner}. Wait for it or stop it, or choose another --out.")


def _living_owner(claim: Path) -> str | None:
    deadline = time.monotonic() + SILENT_SECONDS
    first = text = claim.read_bytes()
    while True:
        with suppress(ValueError):  # its owner has not written to it yet
            owner = json.loads(text)
            name = f"process {owner['pid']} on {owner['host']}"
            if owner.get("released"):
                return None
            if owner["machine"] == _machine():
                return name if _start_tick(owner["pid"]) == owner["started"] else None
            if text != first:
                return name
        if time.monotonic() > deadline:
            return None
        time.sleep(BEAT_SECONDS / 2)
        text = claim.read_bytes()  # opening it again gets past NFS's cache


def _machine() -> str:
    """Equal for two processes only if a process id means the same to both."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"


def _start_tick(pid: int) -> str | None:
    """When a living process started, which tells it from a later one with its id. The fields are in proc(5)."""
    with suppress(FileNotFoundError, ProcessLookupError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return None if fields[0] in "ZX" else fields[19]
    return None
