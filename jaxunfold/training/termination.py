"""SIGTERM, which a batch system sends before it kills, held back until the work is saved."""

import signal
import threading
from typing import Any, Self

from jaxunfold.training import hosts


class Postponed:
    """In this context SIGTERM is only noted. It takes its course in `proceed`, or on leaving."""

    def __enter__(self) -> Self:
        self._received = False
        self._previous = self._handle(self._note)
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        self._handle(self._previous)
        if self._received and error is None:
            signal.raise_signal(signal.SIGTERM)

    def requested(self) -> bool:
        """Whether any host was told to stop. Every host must ask, so that all stop at one step."""
        return hosts.anywhere(self._received)

    def proceed(self) -> None:
        """Hand the signal on. This returns only where the program ignores SIGTERM."""
        self._received = True
        self.__exit__(None)
        self.__enter__()

    def _note(self, *_: object) -> None:
        self._received = True

    @staticmethod
    def _handle(handler: Any) -> Any:
        # Only the main thread gets signals, or may set a handler.
        if threading.current_thread() is threading.main_thread():
            return signal.signal(signal.SIGTERM, handler)
