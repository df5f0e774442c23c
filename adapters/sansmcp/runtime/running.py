"""A machine at work: what a session, a relay, a sign-in, a server and a pool of users all need of the adapters."""

from collections.abc import Callable
from contextvars import Context
from typing import Any, TypeVar

from sansmcp_core import Call, Closed, Machine, Question, Withdrawn

from .callbacks import Answerer, Callbacks, Questions
from .driver import Driver
from .reactor import Callback
from .runtime import Opener, Runtime

R = TypeVar("R")


class RunningMachine(Driver):
    """A driver that also gets its machine's questions answered, and tells when it has closed.

    Every other event goes to `on_event`. A question goes to `answerer`, or to one of the `callbacks` of `client()`, in
    the context that `context_of` gives for its call. `on_unhandled` is given any event whose handling has raised, so
    that it can end what waits for that. Use it on the reactor's thread.
    """

    def __init__(
        self,
        machine: Machine[object],
        runtime: Runtime,
        opener: Opener,
        on_event: Callable[[Any], object] = lambda event: None,
        *,
        answerer: Answerer | None = None,
        callbacks: Callbacks | None = None,
        client: Callable[[], Any] = lambda: None,
        context_of: Callable[[Call[Any] | None], Context | None] = lambda call: None,
        on_unhandled: Callable[[Any], object] = lambda event: None,
    ) -> None:
        super().__init__(machine, runtime, opener, self._dispatch)
        self.closed = False
        self._on_other_event, self._on_unhandled = on_event, on_unhandled
        self._context_of = context_of
        self._questions = Questions(runtime, client, callbacks, answerer, self._answer)
        self._when_closed: list[Callback] = []

    def command(self, method: Callable[..., R], *arguments: Any) -> R:
        """Call a method of the machine, with the time as its last argument, and carry out what follows."""
        result = method(*arguments, self._runtime.now())
        self.pump()
        return result

    def when_closed(self, then: Callback) -> None:
        """Call `then` once the machine has closed, for whatever reason. If it has already, that is now."""
        if self.closed:
            then()
        else:
            self._when_closed.append(then)

    def close(self) -> None:
        """Start to shut down, which takes bounded time."""
        if not self.closed:
            self.command(self._machine.close)

    def _answer(self, question: Question, reply: Any) -> None:
        self.command(self._machine.answer, question, reply)

    def _dispatch(self, event: Any) -> None:
        try:
            if type(event) is Question:
                self._questions.ask(event, self._context_of(event.call))
            elif type(event) is Withdrawn:
                self._questions.withdraw(event.question)
            elif type(event) is Closed:
                self.closed = True
                while self._when_closed:
                    self._when_closed.pop(0)()
            else:
                self._on_other_event(event)
        except Exception:
            self._on_unhandled(event)
            raise
