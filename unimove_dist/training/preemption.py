"""Turning a signal into an orderly stop. Imports nothing slow, so that it can listen before torch loads."""

import signal
from types import FrameType

EXIT_PREEMPTED = 75  # EX_TEMPFAIL: the run is saved, and the same command continues it


class StopRequest:
    def __init__(self) -> None:
        self.is_set = False

    def listen(self) -> None:
        for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._handle)

    def _handle(self, number: int, _frame: FrameType | None) -> None:
        self.is_set = True
        if number == signal.SIGINT:  # a second Ctrl-C does not wait
            signal.signal(number, signal.SIG_DFL)
