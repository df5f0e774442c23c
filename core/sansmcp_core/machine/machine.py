"""What every machine offers its driver: one way in, one way out, and a deadline."""

from typing import TYPE_CHECKING, Any, Generic, TypeVar

from sansmcp_core.protocol.config import Config
from sansmcp_core.protocol.errors import MCPError

from .events import Closed, Question
from .io import Action, Ended, Input, Tick, Writable
from .port import FullPort
from .timers import CatchUp

if TYPE_CHECKING:  # with a default, so that a bare `Machine` is a complete annotation; Python has this from 3.13
    import typing_extensions

    E = typing_extensions.TypeVar("E", covariant=True, default=Any)
else:
    E = TypeVar("E", covariant=True)

CLOSING_STEPS = 4  # no binding needs more than three waits; after one more, what is left is killed


class Machine(Generic[E]):
    """Feed it with `handle`, drain `poll`, and sleep no longer than `deadline`.

    `now` is seconds on any clock that never goes back. Commands are legal while draining. A machine is not thread-safe.
    `E` is its events; later versions may add some, so ignore those that you do not know. One driver can run any
    machine: a `Session`, a `Relay` or a `Responder`. These are a driver's duties:

    - Carry out each `Open`, `Write` and `Close`. Report `Writable` when a channel opens, `Received` with its data, and
      `Ended` when it is gone, under the number that came in `Open`. A number that was never given out gets a `Warned`.
      With no `Writable` nothing is sent, and the timeout says so.
    - Never block on a write, and never stop reading. A server may not read until you have.
    - Do what the docstring of the target asks: `Process`, `Tcp`, `Unix`, `HttpExchange` or `Peer`.
    - Answer each `Question`, and after `close` keep driving until `Closed`.
    """

    def __init__(self, config: Config) -> None:
        self._port = FullPort(config)
        self._catch_up = CatchUp()
        self._kill_timer = self._port.timer(self._kill_all)
        self._closing = False
        self._closed = False

    @property
    def deadline(self) -> float | None:
        """When to send `Tick`. An early one is harmless."""
        deadline, held = self._port.timers.deadline, self._catch_up.until
        return deadline if deadline is None or deadline > held else held

    def poll(self) -> Action | E | None:
        """The next action or event, or None when there is none.

        It raises only for a bug in sansmcp. Report that, and go on polling.
        """
        outputs, when_drained = self._port.outputs, self._port.when_drained
        while when_drained and not outputs:
            when_drained.pop()()
        return outputs.popleft() if outputs else None

    def handle(self, input: Input, now: float) -> None:
        """Take one input, then fire the timers that are due. It does not raise: a bug is raised by `poll`."""
        port = self._port
        if now > port.now:
            port.now = now
        if type(input) is Tick:
            if not input.unread:
                self._catch_up.end(port.now)
        elif (handler := port.channels.get(input.channel)) is not None:  # type: ignore[union-attr]
            if type(input) is Ended:
                del port.channels[input.channel]
            if port.opening and isinstance(input, (Writable, Ended)):
                port.opening.discard(input.channel)
            try:
                handler(input)  # type: ignore[arg-type]
            except Exception as error:
                self._survive(error)
        else:
            port.stray(input)  # type: ignore[arg-type]
        self._settle(now)

    def answer(self, question: Question, reply: Any, now: float) -> None:
        """Reply to a question with a model, its wire dict or an exception. A withdrawn question is ignored."""
        self._settle(now)
        try:
            self._port.answer(question, reply)
        except Exception as error:
            self._survive(error)
        self._settle(now)

    def close(self, now: float) -> None:
        """Fail what is pending and shut down in bounded time. Keep driving until `Closed`."""
        self._settle(now)
        if not self._closing:
            self._closing = self._port.closing = True
            self._catch_up.end(self._port.now)
            try:
                self._shut_down()
            except Exception as error:
                self._survive(error)
            for question in list(self._port.questions):
                if not question.lasting:
                    self._port.withdraw(question)
            self._port.deferred.extend(self._port.when_closing)
            self._kill_timer.set(self._port.now + CLOSING_STEPS * self._port.config.timeouts.shutdown)
            self._settle(now)

    def _shut_down(self) -> None:
        raise NotImplementedError

    def _give_up(self, error: MCPError) -> None:
        """End whatever waits, since what it waits for may have been lost."""

    def _survive(self, error: Exception) -> None:
        self._give_up(self._port.blame(error))

    def _kill_all(self) -> None:
        """Closing has run out of time. What is still at work is not told, so its timers go with it."""
        if self._port.now < self._port.spare_until:
            self._kill_timer.set(self._port.now + self._port.config.timeouts.shutdown)
            return
        self._port.timers.clear()
        for channel in list(self._port.channels):
            self._port.drop(channel)
        for question in list(self._port.questions):
            self._port.withdraw(question)

    def _settle(self, now: float) -> None:
        """Do all that is due, so that `deadline` lies in the future."""
        port = self._port
        if now > port.now:
            port.now = now
        deferred, heap = port.deferred, port.timers.heap
        while True:
            try:
                if deferred:
                    deferred.popleft()()
                elif heap and heap[0][0] <= port.now and not self._is_catching_up():
                    port.timers.fire_next()
                else:
                    break
            except Exception as error:
                self._survive(error)
        if self._closing and not port.channels and not port.questions and not self._closed:
            self._closed = True
            self._kill_timer.cancel()  # only this one, so that a timer that a part has leaked shows in `deadline`
            port.emit(Closed())

    def _is_catching_up(self) -> bool:
        due, _, timer = self._port.timers.heap[0]
        would_fire = timer is not None and timer.when == due  # it has been neither cancelled nor put off
        return would_fire and not self._closing and self._catch_up.holds(due, self._port.now)
