"""Running a study on this machine. Each rank gets a GPU, or one CPU thread."""

import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import torch
from tqdm import tqdm

from unimove_dist.parallel.launch import free_port
from unimove_dist.studies.plan import ERROR_FILE, Task, status_of
from unimove_dist.training.preemption import StopRequest

LOG_FILE = "log.txt"
_POLL_SECONDS = 0.1


def run_here(tasks: dict[Path, Task], jobs: int, per_gpu: int, stop: StopRequest) -> None:
    """When asked to stop, waits for the running ones to save."""
    gpus = _visible_gpus()
    free = Counter(gpus * per_gpu or map(str, os.sched_getaffinity(0)))
    capacity, waiting = len(free), dict(tasks)
    running: dict[Path, tuple[subprocess.Popen[bytes], list[str]]] = {}
    with tqdm(total=len(tasks), unit="run", disable=None) as bar:
        while running or (waiting and not stop.is_set):
            for run, task in list(waiting.items()):
                source = task.init_from and run.parent / task.init_from
                needed = min(task.ranks, capacity)
                if (
                    len(running) < jobs
                    and needed <= len(+free)
                    and source not in (*waiting, *running)
                    and not stop.is_set
                ):
                    taken = [device for device, _ in free.most_common(needed)]
                    free.subtract(taken)
                    running[run] = _start(run, waiting.pop(run), taken if gpus else []), taken
            time.sleep(_POLL_SECONDS)
            for run, (process, _) in list(running.items()):
                if stop.is_set:
                    process.terminate()
                if process.poll() is not None:
                    free.update(running.pop(run)[1])
                    if status_of(run) == "unfinished" and not stop.is_set:
                        (run / ERROR_FILE).write_text(f"It ended with code {process.returncode}. See its {LOG_FILE}.")
                    bar.update()
                    bar.write(f"{len(tasks) - len(waiting) - len(running)}/{len(tasks)} {status_of(run)}: {run.name}")


def _visible_gpus() -> list[str]:
    count = 0 if os.environ.get("DS_ACCELERATOR") == "cpu" else torch.cuda.device_count()
    return os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")[:count]


def _start(run: Path, task: Task, gpus: list[str]) -> subprocess.Popen[bytes]:
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={task.ranks}", f"--master-port={free_port()}"]
    command = [sys.executable, *(launcher if task.ranks > 1 else []), "-m", "unimove_dist", "study-run", run.absolute()]
    devices = {"OMP_NUM_THREADS": "1"} | ({"CUDA_VISIBLE_DEVICES": ",".join(gpus)} if gpus else {})
    with (run / LOG_FILE).open("ab") as log:
        return subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | devices)  # type: ignore[arg-type]
