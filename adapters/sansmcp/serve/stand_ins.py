"""What takes a session's place where there is none."""

from collections.abc import Callable
from typing import Any

from sansmcp.runtime.reactor import Callback
from sansmcp_core import Call, ConnectError, Finished, Question, Request


class OwnCall(Call[Any]):
    """A call that the adapter finishes itself, with no `Session` behind it."""

    def __init__(self, request: Request[Any]) -> None:
        self.request, self.done, self.error = request, False, None

    def finish(self, value: Any, error: BaseException | None) -> Finished:
        self.done, self._value, self.error = True, value, error
        return Finished(self)


class Unreachable:
    """A connection that could not be made. Each call fails with the reason."""

    def __init__(self, error: Exception, report: Callable[[Any], None]) -> None:
        self._error, self._report = ConnectError(f"The bridge cannot reach its server: {error}"), report
        self._error.may_have_run = False

    def submit(self, request: Request[Any]) -> None:
        self._report(OwnCall(request).finish(None, self._error))

    def cancel(self, request: Request[Any]) -> None:
        """Each call has finished already."""

    def answer(self, question: Question, reply: Any) -> None:
        """This connection asks no questions, so there is nothing to answer."""

    def close(self, then: Callback) -> None:
        then()
