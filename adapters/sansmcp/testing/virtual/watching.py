"""Lets a world's referee see what a real client is asked and told."""

from collections.abc import Callable
from pathlib import Path
from traceback import walk_stack
from typing import Any, TypeVar

from sansmcp_core import Call, Close, Open, Question, Ready, Request, Session, Write
from sansmcp_core.testing.invariants import ClientRecord

R = TypeVar("R")
_NOT_THE_HOSTS = (
    str(Path(__file__).parents[2]),  # the package sansmcp
    str(Path(walk_stack.__code__.co_filename).with_name("contextlib")),
)


class WatchedSession(Session):
    """An ordinary session, which also keeps `record`, and shows each new call to `on_call`."""

    def __init__(self, record: ClientRecord, on_call: Callable[[Call[Any]], None], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._record, record.session = record, self
        self._on_call = on_call

    def connect(self, now: float) -> Call[Ready]:
        self._on_call(call := super().connect(now))
        return call

    def submit(self, request: Request[R], now: float) -> Call[R]:
        self._record.submitted(call := super().submit(request, now))
        self._on_call(call)
        return call

    def answer(self, question: Question, reply: Any, now: float) -> None:
        self._record.answered(question)
        super().answer(question, reply, now)

    def poll(self) -> Any:
        if not isinstance(output := super().poll(), Write | Open | Close | None):
            self._record.see(output)
        return output


def hosts_line() -> str:
    """The place in the application's code that is making a client."""
    for frame, line in walk_stack(None):
        if not (file := frame.f_code.co_filename).startswith(_NOT_THE_HOSTS):
            return f"{Path(file).name}:{line}"
    return "an unknown line"
