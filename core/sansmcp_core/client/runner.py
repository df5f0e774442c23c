"""Steps each call's procedure from its start to its one end, and gives it the things that it can wait for."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from sansmcp_core.machine.binding import Envelope
from sansmcp_core.machine.events import Finished, Progressed, Question
from sansmcp_core.protocol.call import Call, Request, Steps
from sansmcp_core.protocol.errors import (
    ForeignError,
    MCPError,
    RequestTimeoutError,
    ServerError,
    UsageError,
    excerpt,
    shortage_in,
)
from sansmcp_core.protocol.headers import Mirror
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.methods import Method
from sansmcp_core.protocol.retry import wait_after

from .deadline import Deadline

if TYPE_CHECKING:
    from .runners import Runners

R = TypeVar("R")
USUAL_TIMEOUT = 300.0  # a caller who waits longer than this does not want a transport to give up first


class RunnersCall(Call[R]):
    """A `Call` that can be traced back to its runner, without keeping that alive."""

    def __init__(self, request: Request[R], runners: Runners, token: int) -> None:
        self.request, self.done, self.error = request, False, None
        self._runners, self._token = runners, token


class Runner(Generic[R]):
    """One call in progress. Others may read its public attributes; only its own methods change them."""

    def __init__(
        self, runners: Runners, request: Request[R], *, internal: bool = False, parent: Runner[Any] | None = None
    ) -> None:
        self._runners = runners
        self.request = request
        self.connection = connection = runners.connection
        self.port = port = connection.port
        self.internal = internal  # the application never sees it
        self.parent = parent  # the call that an internal one works for
        totals = runners.totals
        totals.started += 1
        self.token = totals.started  # its number in the session, and also its progress token
        self.call: Call[R] = RunnersCall(request, runners, self.token)
        self.revision: str = (parent or connection).revision  # the one that its params are written for
        seconds = request.read_timeout_seconds or port.config.read_timeout_seconds
        self.deadline = Deadline(port, totals.alarm, seconds, self._time_up)
        # Raises unless a tool call with these params may be sent now. None if any may.
        self.admit: Callable[[Runner[Any], Json | None], Steps[None]] | None = None
        self._callers_token: Any = None  # the progress token that its caller gave, if ours went in its place
        self._mirror = connection.mirror
        self._ran = False  # the server may have acted on its request
        self._failures = 0  # in a row, as `Config.retry` counts them
        self._sending: Envelope | None = None
        self._reason: str | None = None  # what the server is told if the call is given up
        self._questions: dict[Question, Callable[[], None] | None] | None = None  # open ones, with `on_dropped`
        self._watchers: dict[object, Callable[[], None]] | None = None

    # From start to end

    def start(self, steps: Steps[R]) -> None:
        self._steps = steps
        self._runners.running[self.token] = self
        self.deadline.start()
        self.resume(None)

    def move_to(self, runners: Runners) -> None:
        """Go on among another account's calls. It must be waiting for nothing of the last one's."""
        runners.running[self.token] = self._runners.running.pop(self.token)
        assert isinstance(self.call, RunnersCall)
        self._runners = self.call._runners = runners
        self.connection = connection = runners.connection
        self.revision, self._mirror = connection.revision, connection.mirror

    def resume(self, value: Any) -> None:
        """End the procedure's wait with a value."""
        if not self.call.done:
            try:
                self._steps.send(value)
            except StopIteration as stop:
                self._finish(stop.value, None)
            except BaseException as error:
                self._raised(error)

    def fail(self, error: MCPError) -> None:
        """End the procedure's wait with an error, which it may recover from."""
        if not self.call.done:
            try:
                self._steps.throw(error.copy())
            except StopIteration as stop:
                self._finish(stop.value, None)
            except BaseException as raised:
                self._raised(raised)

    def abort(self, error: BaseException, reason: str | None) -> None:
        """End the call now. `reason` is what the server is told, if it is told."""
        if not self.call.done:
            self._reason = reason
            try:
                self._steps.close()
            except Exception as raised:
                self._raised(raised)
            else:
                self._finish(None, error)

    def when_done(self, then: Callable[[], None]) -> None:
        if self.call.done:
            then()
        else:
            self._watchers = {**(self._watchers or {}), then: then}

    def _raised(self, error: BaseException) -> None:
        if isinstance(error, MCPError | UsageError):
            self._finish(None, error)
        elif isinstance(error, ForeignError):  # which may also have met a module of ours that could not be loaded
            self._finish(None, self.port.blame(error.error) if shortage_in(error.error) else error.error)
        elif isinstance(error, Exception):
            self._finish(None, self.port.blame(error))
        else:  # such as KeyboardInterrupt, which must also reach the driver
            self._finish(None, error)
            raise error

    def _finish(self, value: Any, error: BaseException | None) -> None:
        call = self.call
        seconds_left = 0.0 if isinstance(error, RequestTimeoutError) else self.deadline.seconds_left_if_renewed
        self.deadline.stop()
        del self._runners.running[self.token]
        del self._steps, self.deadline  # both refer back to this, and with no cycle a large result is freed at once
        self.parent = self.admit = None
        if error is None:
            if self._ran and not self.internal:
                self.connection.note_success()
        elif isinstance(error, MCPError):
            self.port.secrets.note_message(self.request.params)  # an error may repeat a `password` that was sent
            error = self.port.secrets.hide_error(error)
            error.may_have_run = None if self.request.method == "" else self._ran
        call.done, call._value, call.error = True, value, error
        if self._questions:
            for question, on_dropped in list(self._questions.items()):
                self.withdraw(question)
                if on_dropped is not None:
                    on_dropped()
        if not self.internal:
            self.port.emit(Finished(call, seconds_left))
        if self._watchers:
            for watcher in list(self._watchers.values()):
                watcher()

    def _time_up(self) -> None:
        older = sum(started < self.token for started in self._runners.totals.calls_before.values())
        awaits_answer = bool(self._questions) or self.port.question_of_no_call.open > older
        arriving = [*self.port.arrivals.concerning(lambda via: via.waiter is self or via.call is self.call)]
        if (limit := self.deadline.check(awaits_answer=awaits_answer, arriving=arriving)) is not None:
            text = f"{excerpt(self.request.method)} {self.deadline.describe(limit)}"
            if limit == "silence":
                if any(each.latest + self.deadline.seconds <= self.port.now for each in arriving):
                    text += ": the server stopped in the middle of a message"
                text += self.connection.router.skipped_since(self.deadline.heard)
            self.abort(RequestTimeoutError(text), "timed out")

    # What it has done

    @property
    def is_in_flight(self) -> bool:
        """Whether a request of its own has left, and has had no answer yet."""
        return self._sending is not None and self._sending.written

    @property
    def may_have_run(self) -> bool:
        """Whether the server may have acted on the call's own request."""
        return self._ran

    def note_not_run(self) -> None:
        """The one request that might have run has since been shown not to have."""
        self._ran = False

    def count_as_own(self, child: Runner[Any]) -> None:
        """The call's request was made by `child`, so it may have run if that may have."""
        self._ran = child._ran or child.is_in_flight

    def leave_parent(self) -> None:
        """Go on alone, and on a clock of its own."""
        self.parent = None
        self.deadline.start()

    def adopt_revision(self) -> None:
        """Call it before writing the params again, for the revision that is agreed now."""
        self.revision = self.connection.revision

    # Progress and questions

    def replace_token(self, callers_token: Any) -> int:
        """The progress token to send in place of the caller's, which `report_progress` gives back."""
        self._callers_token = callers_token
        return self.token

    def report_progress(self, progress: float, total: float | None, message: str | None) -> Any:
        """Tell the application. Returns the token that the caller gave, if ours went in its place."""
        request = self.request
        method = request.definition or self.connection.methods.get(request.method)
        # Some servers report under the request's id, which may be the number of a call that sent no token.
        sent_unasked = (
            method and method.takes_input and self.port.config.invite_progress and not self.port.config.minimal_meta
        )
        sent_token = request.progress_callback or self._callers_token is not None or sent_unasked
        if sent_token and not self.internal:
            self.deadline.renew()
            self.port.emit(Progressed(self.call, progress, total, message))
        return self._callers_token

    def ask(
        self, question: Question, on_reply: Callable[[Any], None], on_dropped: Callable[[], None] | None = None
    ) -> None:
        """Put a question, which pauses the timeout. `on_dropped` is called if the call ends before `withdraw`."""
        self._questions = self._questions or {}
        self._questions[question] = on_dropped
        self.port.ask(question, on_reply)

    def withdraw(self, question: Question) -> None:
        """The question has been answered, or is no longer wanted."""
        if self._questions:
            self._questions.pop(question, None)
        if not self.call.done:
            self.deadline.renew()
        self.port.withdraw(question)

    # Sending

    def use_mirror(self, mirror: Mirror) -> None:
        """Let `mirror` decide which arguments of its requests are also sent as headers."""
        self._mirror = mirror

    def headers_for(self, method: Method, params: Json | None) -> dict[str, str] | None:
        return self._mirror.headers(method, params)

    def envelope(self, method: Method, params: Json | None, *, awaited: bool = True) -> Envelope:
        """A request with the id, `_meta` and headers that the agreed revision wants."""
        connection = self.connection
        envelope = connection.router.request(method.name, params, self if awaited else None, connection.meta)
        envelope.headers = self._mirror.headers(method, params)
        if awaited:
            envelope.ignores_read_timeout = self.deadline.seconds > USUAL_TIMEOUT
            if not (caller := self.parent or self).internal:
                envelope.call = caller.call
        return envelope

    def post(self, method: str, params: Json | None = None) -> None:
        """Make a request and ignore its answer. Nothing is sent with no connection, or if it lacks the method."""
        connection = self.connection
        if connection.agreed and method in connection.methods:
            connection.router.send(self.envelope(connection.methods[method], params, awaited=False))

    # What a procedure can wait for

    def connected(self, *, is_entering: bool = False) -> Steps[None]:
        """Until the connection is ready for calls."""
        connection = self.connection
        while not connection.ready:
            connection.add_waiter(self)
            try:
                yield from self._wait_for_start()
            except MCPError as error:
                if not ((self.follows_retry or is_entering) and (yield from self.wait_to_retry(error))):
                    raise
            finally:
                connection.remove_waiter(self)

    def _wait_for_start(self) -> Steps[None]:
        """A server that was idle has `Timeouts.startup` to start, however short the call's own timeout is."""
        if was_resting := self.connection.is_resting:
            self.deadline.pause()
        try:
            yield
        finally:
            if was_resting:
                self.deadline.unpause()

    @property
    def follows_retry(self) -> bool:
        """What the client does of its own accord, and a group's supervision, have their own ways of trying again."""
        return self.port.config.retry is not None and not self.internal and self.request.method != ""

    def wait_to_retry(self, error: MCPError) -> Steps[bool]:
        """Until the next attempt is due, which counts as silence. False at once if there is to be none in time."""
        policy, random = self.port.config.retry, self.port.config.random
        if policy is None or random is None or self.connection.refusal() is not None:
            return False
        self._failures += 1
        seconds = wait_after(policy, self._failures, error, random())
        if seconds is None or seconds >= self.deadline.seconds_left:
            return False
        timer = self.port.after(seconds, lambda: self.resume(None))
        if self.request.method:  # only connecting, which has no method, may still restart as another account
            self.call._restarts = None
        try:
            yield
        finally:
            timer.cancel()
        return True

    def send_once(self, envelope: Envelope) -> Steps[Json]:
        """Until the request has its raw result. Once written it may have run, unless its error vouches otherwise."""
        router = self.connection.router
        router.send(envelope)
        self._sending, refused = envelope, False
        try:
            result: Json = yield
            self.deadline.renew()
            self._failures, self.call._restarts = 0, None
            return result
        except MCPError as error:
            refused = error.may_have_run is False
            if isinstance(error, ServerError):
                self._runners.on_server_error(error)
            error.may_have_run = envelope.written and not refused
            raise
        except GeneratorExit:
            # A task is cancelled by tasks/cancel, never by a notification (spec: Tasks, cancellation).
            is_task = envelope.method == "tools/call" and "task" in envelope.message["params"]
            router.abandon(envelope, None if is_task else self._reason)
            raise
        finally:
            self._sending = None
            if envelope.written and envelope.method == self.request.method:
                self.call._request_id = envelope.id
                self._ran = self._ran or not refused

    def sleep(self, seconds: float, unless: Runner[Any] | None = None) -> Steps[None]:
        """Until the time is up, or the call `unless` has finished."""
        timer = self.port.after(seconds, lambda: self.resume(None))
        self.deadline.pause()
        try:
            if unless is None:
                yield
            else:
                yield from self.join(unless)
        finally:
            timer.cancel()
            self.deadline.unpause()

    def join(self, other: Runner[Any]) -> Steps[None]:
        """Until `other` has finished."""
        if not other.call.done:
            other._watchers = other._watchers or {}
            other._watchers[self] = lambda: self.resume(None)
            try:
                yield
            finally:
                del other._watchers[self]
