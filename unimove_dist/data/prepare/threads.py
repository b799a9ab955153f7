"""Working on a few chunks at once. NumPy, pyproj and Polars release the interpreter's lock."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice

import polars as pl

_MAX_WORKERS = 8  # each holds a chunk in memory


def count_workers() -> int:
    return min(pl.thread_pool_size(), _MAX_WORKERS)


def map_ahead[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`. `Executor.map` would read all the items first."""
    workers, items = count_workers(), iter(items)
    if len(first := list(islice(items, 2))) < 2:  # a thread would cost more than a small input does
        yield from map(function, first)
        return
    with ThreadPoolExecutor(workers) as pool:
        running: deque[Future[Result]] = deque()
        for item in chain(_drained(first), items):
            running.append(pool.submit(function, item))
            if len(running) > workers:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def _drained[Item](items: list[Item]) -> Iterator[Item]:
    """Lets go of each as it is taken."""
    while items:
        yield items.pop(0)
