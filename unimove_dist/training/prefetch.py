"""Reading the next steps while this one runs."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

_AHEAD = 2


def prefetch[Item](read: Callable[[int], Item], steps: Iterable[int]) -> Generator[Item]:
    """An error in `read` is raised at its own step."""
    with ThreadPoolExecutor(1, "prefetch") as pool:
        pending: deque[Future[Item]] = deque()
        for step in steps:
            pending.append(pool.submit(read, step))
            if len(pending) > _AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
