"""Turning a signal into an orderly stop. Imports nothing slow, so that it can listen before torch loads."""

import signal
import sys
from types import FrameType
from typing import NoReturn

EXIT_PREEMPTED = 75  # EX_TEMPFAIL: the run is saved, and the same command continues it
_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)


class StopRequest:
    def __init__(self) -> None:
        self.is_set = False

    def listen(self) -> None:
        for number in _SIGNALS:
            signal.signal(number, self._handle)

    def exit_saved(self) -> NoReturn:
        # Once one rank has left, the launcher sends the rest SIGTERM. That must not change their exit code.
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        sys.exit(EXIT_PREEMPTED)

    def _handle(self, number: int, _frame: FrameType | None) -> None:
        self.is_set = True
        if number == signal.SIGINT:  # a second Ctrl-C does not wait
            signal.signal(number, signal.SIG_DFL)
