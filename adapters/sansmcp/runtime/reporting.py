"""Where trouble on a reactor goes: a warning to the log, a shortage to the caller, and a bug to the program's hook."""

from __future__ import annotations

import atexit
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial

from sansmcp_core import ConnectError, LimitError
from sansmcp_core.protocol.errors import printable, shortage_in

from .spool import Spool

MAX_UNLOGGED = 1000  # records
LOG_WAIT = 0.1  # seconds
LAST_LOG_WAIT = 1.0  # seconds, when the program ends


class SpooledLogger(logging.Logger):
    """Stands in for the logger of its name, whose handlers may block, and runs them in a thread.

    It waits a moment for them, so that lines keep their order with the program's own. Once they have fallen behind it
    does not wait again until they have caught up.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._logger = logging.getLogger(name)
        self._reset()
        atexit.register(lambda: self._spool.finish(LAST_LOG_WAIT))
        if sys.platform != "win32" and sys.platform != "emscripten":
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._spool = Spool(MAX_UNLOGGED)

    def isEnabledFor(self, level: int) -> bool:
        return self._logger.isEnabledFor(level)

    def handle(self, record: logging.LogRecord) -> None:
        if sys.platform == "emscripten":  # Pyodide has no threads
            return self._logger.handle(record)
        is_keeping_up = self._spool.is_idle
        self._spool.put(partial(copy_context().run, self._logger.handle, record), 1)
        if is_keeping_up:
            self._spool.finish(LOG_WAIT)


logging.getLogger("sansmcp").addHandler(logging.NullHandler())
logger = SpooledLogger("sansmcp")


def log_failure(what: str, error: BaseException) -> None:
    """For an exception of the application's own code, which no caller is there to get."""
    logger.error("%s raised %s: %s", what, type(error).__name__, printable(str(error)), exc_info=error)


def report_bug(error: BaseException) -> None:
    """Give it to the running asyncio loop's exception handler or, with no such loop, to `threading.excepthook`."""
    loop = None
    with suppress(KeyError, AttributeError, RuntimeError):  # asyncio is not loaded, or not running in this thread
        loop = sys.modules["asyncio"].get_running_loop()
    with suppress(Exception):  # a hook that fails, as on a full disk, must not stop the reactor either
        if loop is not None:
            loop.call_exception_handler({"message": "A bug in sansmcp", "exception": error})
        else:
            details = type(error), error, error.__traceback__, threading.current_thread()
            threading.excepthook(threading.ExceptHookArgs(details))


def guarded(callback: Callable[[], object], report: Callable[[BaseException], None] = report_bug) -> None:
    """What the callback raises is reported, and does not take the loop down."""
    try:
        callback()
    except BaseException as error:
        if not isinstance(error, Exception) and threading.current_thread() is threading.main_thread():
            raise  # a signal handler may have raised it, as for Ctrl-C
        report(error)


@contextmanager
def shortage_as(kind: type[ConnectError | LimitError]) -> Iterator[None]:
    """Turns a lack of descriptors, threads or memory into an `MCPError`."""
    try:
        yield
    except Exception as error:
        if (shortage := shortage_in(error)) is None:
            raise
        raise kind(f"The client could not go on: {shortage}") from error
