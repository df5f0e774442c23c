"""What a machine shares with its binding: the time, timers, channels, open questions and the queue of outputs."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from typing import Any

from sansmcp_core.protocol.config import Config
from sansmcp_core.protocol.errors import CallCancelledError, LimitError, MCPError, printable, shortage_in
from sansmcp_core.protocol.redaction import Redactor

from .account import AccountChange
from .events import Question, Warned, Withdrawn
from .io import KILL, ChannelInput, Close, How, HttpExchange, Open, Target, Write
from .timers import Arrivals, Pause, Timer, Timers

WARNINGS_PER_MINUTE = 10  # of each kind


class FullPort:
    """A machine's clock, timers, channels, open questions and queue of outputs.

    The public `Port`, in binding.py, is the part of this that anyone's binding may rely on. The machine that owns it
    sets `now` and `closing`.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.limits = config.limits
        self.now = -inf
        self.timers = Timers()
        self.outputs: deque[Any] = deque()
        self.emit: Callable[[Any], None] = self.outputs.append
        self.deferred: deque[Callable[[], object]] = deque()
        self.soon = self.deferred.append  # runs once the stack has unwound, before the driver hears anything
        self.when_drained: list[Callable[[], None]] = []  # to emit more, once the driver has taken every output
        self.channels: dict[int, Callable[[ChannelInput], None]] = {}
        self.opening: set[int] = set()  # the channels for which the driver has yet to report `Writable`
        self.questions: dict[Question, Callable[[Any], None]] = {}
        self.request_ids = itertools.count(1)  # one series for all accounts, so that a trace can pair up replies
        self.arrivals = Arrivals()
        self.any_question = Pause()
        self.question_of_no_call = Pause()  # such as a sign-in, or a request on stdio, which may be any call's
        # The HTTP layer calls this when the account changes, with the old name, the new one and the cause.
        self.account_changed: Callable[[str, str, AccountChange], None] = lambda old, new, how: None
        self.secrets = config.secrets or Redactor()  # every error and warning passes through it
        self.held_up_by = ""  # what requests wait for before they can be sent, for a timeout to name
        self.closing = False  # the machine is shutting down: start nothing new
        self.when_closing: list[Callable[[], None]] = []  # a last chance to ask a `lasting` question
        self.spare_until = 0.0  # closing kills nothing before then: an answer is on its way that cannot be had again
        self._pausing: set[Question] = set()
        self._opened = 0
        self._observers: list[Callable[[object], None]] = []
        self._warned: dict[str, tuple[float, int]] = {}

    @contextmanager
    def observed_by(self, observer: Callable[[object], None]) -> Iterator[None]:
        """Show `observer` each output as it is queued. A machine that nobody observes pays nothing for this."""
        self._observers.append(observer)
        self.emit = self._emit_observed
        try:
            yield
        finally:
            self._observers.remove(observer)

    def _emit_observed(self, output: object) -> None:
        self.outputs.append(output)
        for observer in self._observers:
            observer(output)

    def timer(self, action: Callable[[], object]) -> Timer:
        return Timer(self.timers, action)

    def after(self, seconds: float, action: Callable[[], object]) -> Timer:
        return Timer(self.timers, action).set(self.now + seconds)

    def open(self, target: Target, handler: Callable[[ChannelInput], None]) -> int:
        self._opened += 1
        self.channels[self._opened] = handler
        if not isinstance(target, HttpExchange):  # whose client may tell nothing until the response begins
            self.opening.add(self._opened)
        self.emit(Open(self._opened, target))
        return self._opened

    def write(self, channel: int, data: bytes) -> None:
        if channel in self.channels:
            self.emit(Write(channel, data))

    def close(self, channel: int, how: How) -> None:
        if how is KILL:
            self.drop(channel)
        elif channel in self.channels:
            self.emit(Close(channel, how))

    def drop(self, channel: int) -> None:
        """Kill a channel, unless it has ended, and hear no more of it."""
        self.opening.discard(channel)
        if self.channels.pop(channel, None) is not None:
            self.emit(Close(channel, KILL))

    def stray(self, input: ChannelInput) -> None:
        """An input for no open channel. News of one that has been closed is only late, but any other is a mistake."""
        if type(input.channel) is not int or not 1 <= input.channel <= self._opened:
            what = f"{type(input).__name__} for channel {input.channel!r:.50}"
            self.warn("driver", f"The driver reported {what}, which was never opened; use the number that came in Open")

    def never_opened(self) -> str:
        """The end of a timeout's message, if the server cannot be to blame."""
        if not self.opening or len(self.opening) < len(self.channels):
            return ""
        return f". The connection never opened: the driver has not reported Writable for channel {min(self.opening)}"

    def ask(self, question: Question, on_reply: Callable[[Any], None], *, pauses_calls: bool = True) -> Question:
        """Timeouts for silence stand still while a question is open, unless no call is held up by it."""
        self.questions[question] = on_reply
        if pauses_calls:
            self._pausing.add(question)
            self._pause(question, +1)
        self.emit(question)
        return question

    def answer(self, question: Question, reply: Any) -> None:
        if (on_reply := self.questions.pop(question, None)) is not None:
            self._unpause(question)
            on_reply(reply)

    def withdraw(self, question: Question) -> None:
        if self.questions.pop(question, None) is not None:
            self._unpause(question)
            self.emit(Withdrawn(question))

    def _unpause(self, question: Question) -> None:
        if question in self._pausing:
            self._pausing.remove(question)
            self._pause(question, -1)

    def _pause(self, question: Question, change: int) -> None:
        for pause in (self.any_question,) if question.call else (self.any_question, self.question_of_no_call):
            pause.open += change
            pause.ended = self.now

    def blame(self, error: Exception) -> MCPError:
        """What to end a call with after an exception that nothing expected.

        Unless the host has run short, it is a bug, which must not pass for a failure of the server's. `poll` raises it
        once the outputs are drained: raised here, it would lose the rest of the input.
        """
        if (shortage := shortage_in(error)) is not None:
            return LimitError(f"The client could not go on: {shortage}")

        def raise_it() -> None:
            raise error

        self.when_drained.insert(0, raise_it)
        return CallCancelledError(f"A bug in sansmcp stopped the call: {type(error).__name__}")

    def warn(self, kind: str, text: str, error: Exception | None = None, *, departure: bool = False) -> None:
        start, count = self._warned.get(kind, (self.now, 0))
        if self.now - start >= 60:
            start, count = self.now, 0
        self._warned[kind] = start, count + 1
        if count < WARNINGS_PER_MINUTE:
            last = " (more like this are not shown for a minute)" if count + 1 == WARNINGS_PER_MINUTE else ""
            self.emit(Warned(printable(self.secrets.hide(text)) + last, error, kind, departure))
