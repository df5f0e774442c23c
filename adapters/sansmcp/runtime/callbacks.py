"""Runs the application's callbacks, never in a reader: a job for each question, and one ordered worker for the rest."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import Context, ContextVar
from functools import partial
from inspect import isawaitable
from math import inf
from typing import Any, NamedTuple, TypeAlias

from attrs import field, frozen

from sansmcp_core import LimitError, Notified, Question, Redactor, Traced, UnsupportedError, Warned, models
from sansmcp_core.machine.inbox import Inbox
from sansmcp_core.protocol.copying import snapshot

from .reactor import Callback, Cancel
from .reporting import log_failure, logger
from .runtime import Runtime
from .threads import in_thread

# Answers a binding's own question. The event says "withdrawn".
Answerer: TypeAlias = Callable[[Question, threading.Event], Any]
THREAD_RETRY = 0.1  # seconds between attempts to start a thread for the handlers
_serving: ContextVar[Runtime | None] = ContextVar("sansmcp_serving", default=None)


def inside_callback(runtime: Runtime) -> bool:
    """Whether this code was called back from that reactor, and so must not wait for it to stop."""
    return _serving.get() is runtime


@frozen
class RequestContext:
    """The first argument of a callback that answers the server. The official SDK calls it `ClientRequestContext`.

    - `session` is the client, on which the callback may make calls.
    - `request_id` is the id of the server's request or, on 2026-07-28, the question's key in its round.
    - `meta` is the question's `_meta`, or None.
    - `withdrawn` is set when the answer is no longer wanted. An async callback is cancelled then too, but one in a
      thread has to check it.

    A callback returns its result's model, the wire's dict, or `ErrorData` to refuse. In an accepted form, omitted
    fields get their defaults and None leaves a field out; the answer is then checked against the form's schema. An
    answer that does not fit fails the call, and a callback that raises fails it with that exception.

    Each question has its own task or thread, so a slow callback stalls no other call, and its own call's
    `read_timeout_seconds` stands still. It sees a copy of its caller's context variables, so a client that many users
    share can tell whom to ask.

    Up to 2025-11-25, the client can tell which call a question belongs to only if it comes on that call's HTTP stream,
    or belongs to its task. Any other question pauses the timeouts of all calls that began before it, and a form or
    sampling request is withdrawn once they have all ended. Its callback sees the context variables of the code that
    entered the client. If that callback fails, the failure is logged and the server gets error -32603.
    """

    session: Any
    request_id: str | int | None
    meta: dict[str, Any] | None = field(repr=False)
    withdrawn: threading.Event = field(repr=False)


@frozen(eq=False)
class ProposedCall:
    """What `approve` is shown: a tool call as it will be sent, and the tool as its server lists it.

    - `tool` has the server's own name for it, even in a group: `read_file`, and not `files__read_file`.
    - `server` is the server's name in its group or file, and `user` the name given to `for_user`; otherwise None.
    - `must_ask` is true if a rule says "ask". To trouble the user only for those tools, return True for the rest.
    - `withdrawn` is set when the answer is no longer wanted.

    Only True lets the call go. `approve` may be async, and the call's `read_timeout_seconds` waits for it. Clients,
    groups and `Identities` all take it. With `approve`, a tool that the server does not list is refused.

    `tool_rules` is a list of functions, each from the server's own name for a tool to "allow", "ask" or "deny". The
    strictest holds, and a server file brings its own. A denied tool is neither listed nor run. Without `approve`, one
    marked "ask" is refused.

    A call that was approved, that a model built, or that has `built_for`, is not sent if `Tool.fingerprint` has changed
    meanwhile. To find out, the client lists the tools first, even within the list's `ttlMs`, which is no promise. It
    need not if it has a connection other than HTTP to a server that announces its changes. The check cannot cover the
    moment between that listing and the call.
    """

    server: str | None
    tool: models.Tool
    arguments: dict[str, Any] = field(repr=False)
    must_ask: bool
    user: str | None
    withdrawn: threading.Event = field(repr=False)


class Callbacks(NamedTuple):
    """The functions that the application gave a client."""

    answers: dict[str, Callable[..., Any] | None]  # by the kind of question
    logging: Callable[[Any], Any] | None
    message: Callable[[Any], Any] | None
    event: Callable[[Any], Any] | None
    trace: Callable[[str, dict[str, Any]], object] | None
    middleware: tuple[Callable[..., Any], ...] = ()


class SharedInbox:
    """An `Inbox` that the reactor fills while a task or a thread empties it."""

    def __init__(self, limit: int) -> None:
        self.expires = inf  # when the progress in it is out of date
        self._inbox = Inbox(limit)
        self._arrivals: deque[Any] = deque()
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._arrivals or self._inbox)

    def put(self, event: Any) -> None:
        """Never waits: the reader may be held up in `get` by a signal handler that is waiting for the reactor."""
        self._arrivals.append(event)
        if self._lock.acquire(blocking=False):
            try:
                self._admit()
            finally:
                self._lock.release()

    def get(self) -> Any:
        with self._lock:
            self._admit()
            return self._inbox.get()

    def _admit(self) -> None:
        for _ in range(len(self._arrivals)):
            self._inbox.put(self._arrivals.popleft())


class Questions:
    """Runs a job for each open question, and gives its outcome to `answer`.

    A question goes to the application's callback for its kind or, if it is a binding's own, to `answerer`.
    """

    def __init__(
        self,
        runtime: Runtime,
        client: Callable[[], Any],
        callbacks: Callbacks | None,
        answerer: Answerer | None,
        answer: Callable[[Question, Any], None],
    ) -> None:
        self._runtime = runtime
        self._client = client
        self._callbacks = callbacks.answers if callbacks else {}
        self._answerer = answerer
        self._answer = answer
        self._open: dict[Question, tuple[threading.Event, Cancel]] = {}

    def ask(self, question: Question, context: Context | None = None) -> None:
        withdrawn, runtime = threading.Event(), self._runtime

        def done(reply: Any, error: BaseException | None) -> None:
            if error is None and isawaitable(reply):  # from the thread of an answerer, for the loop to finish
                self._open[question] = withdrawn, runtime.spawn(lambda: reply, done, context)
                return
            del self._open[question]
            if error is not None and not isinstance(error, Exception):
                cause, error = error, RuntimeError(f"A callback was stopped by {type(error).__name__}")
                error.__cause__ = cause
            self._answer(question, error or reply)

        if question.kind in self._callbacks or self._answerer is None:
            cancel = runtime.call_back(partial(self._call_back, question, withdrawn), done, context)
        elif question.kind == "token":  # the application's function, which may look at the caller's context
            cancel = runtime.call_back(partial(self._answerer, question, withdrawn), done, context)
        else:
            cancel = in_thread(runtime, partial(self._answerer, question, withdrawn), done)
        self._open[question] = withdrawn, cancel

    def withdraw(self, question: Question) -> None:
        if (job := self._open.pop(question, None)) is not None:
            job[0].set()
            job[1]()

    def _call_back(self, question: Question, withdrawn: threading.Event) -> Any:
        if (callback := self._callbacks.get(question.kind)) is None:
            raise UnsupportedError(f"The server asked for {question.kind}, and no callback for it was given")
        _serving.set(self._runtime)
        if question.kind == "approval":
            client, asked = self._client(), question.params
            server = client._name_in_group or client._name_in_file
            return callback(ProposedCall(server, asked.tool, asked.arguments, asked.must_ask, client._user, withdrawn))
        context = RequestContext(self._client(), question.id, question.params.meta, withdrawn)
        reply = callback(context) if question.kind == "roots" else callback(context, question.params)
        return _copied(reply)


def _copied(reply: Any) -> Any:
    """An answer from a thread or in a future reaches the machine on a later turn of the loop, so it is copied now."""
    if not isinstance(reply, Future):
        return reply if isawaitable(reply) or isinstance(reply, BaseException) else snapshot(reply)
    copied = Future[Any]()

    def settle(_: object) -> None:
        if reply.cancelled():
            copied.cancel()
        elif copied.set_running_or_notify_cancel():
            try:
                copied.set_result(snapshot(reply.result()))
            except BaseException as error:
                copied.set_exception(error)

    copied.add_done_callback(lambda _: reply.cancel())
    reply.add_done_callback(settle)
    return copied


class Worker:
    """Gives notifications and events to their handlers, in order and one at a time."""

    def __init__(self, runtime: Runtime, callbacks: Callbacks, limit: int) -> None:
        self._runtime = runtime
        self._callbacks = callbacks
        self._inbox = SharedInbox(limit)
        self._cancel: Cancel | None = None
        self._stopped = False
        self._when_idle: Callback | None = None

    def put(self, event: Any) -> None:
        if self._handlers(event):
            self._inbox.put(event)
            self._start()

    def finish(self, seconds: float, then: Callback) -> None:
        """Give what is queued this long to be handled."""

        def stop() -> None:
            cancel_timer()
            self._stopped, self._when_idle = True, None
            if self._cancel is not None:
                self._cancel()
            then()

        if self._cancel is None:
            then()
        else:
            cancel_timer = self._runtime.call_at(self._runtime.now() + seconds, stop)
            self._when_idle = stop

    def _handlers(self, event: Any) -> list[tuple[Callable[[Any], Any], Any]]:
        callbacks = self._callbacks
        if type(event) is Notified:
            pairs = [(callbacks.logging, event.log), (callbacks.message, event.notification)]
        else:
            pairs = [(callbacks.message, event.error if type(event) is Warned else None), (callbacks.event, event)]
        return [(handler, argument) for handler, argument in pairs if handler is not None and argument is not None]

    def _start(self) -> None:
        if self._cancel is None:
            self._cancel = self._runtime.call_each(self._deliveries(), self._done)

    def _done(self, _: object, error: BaseException | None) -> None:
        self._cancel = None
        if isinstance(error, LimitError):  # it got no thread, since a handler's own exceptions do not come this far
            self._cancel = self._runtime.call_at(self._runtime.now() + THREAD_RETRY, partial(self._done, None, None))
            return
        if error is not None:
            log_failure("A handler", error)
        if self._inbox:
            self._start()
        elif self._when_idle is not None:
            self._when_idle()

    def _deliveries(self) -> Iterator[Callback]:
        _serving.set(self._runtime)
        while not self._stopped and (event := self._inbox.get()) is not None:
            if type(event) is Warned and event.error is None and not self._callbacks.event:
                logger.warning("%s", event.text)  # the inbox's own warning that it has dropped events
            for handler, argument in self._handlers(event):
                yield partial(handler, argument)


class TracedMessage(dict[str, Any]):
    """A message as it passed, which also tells a `Recorder` whose it is and what must be left out of it.

    That rides on the message, so that it reaches a recorder through any hook that the application has put in front.
    """

    secrets: Redactor  # the connection's
    connection: object  # the same for each message of one connection, as one account
    name: str | None  # of the server in its group, or of the user
    caller: object  # equal for calls with the same headers of their own; None for a call that has none

    @classmethod
    def of(cls, event: Traced, secrets: Redactor, name: str | None) -> TracedMessage:
        message = cls(event.message)
        message.secrets, message.connection, message.name = secrets, event.connection, name
        headers = event.call and event.call.request.headers
        message.caller = frozenset(headers.items()) if headers else None
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is the plain message, and takes no secrets along."""
        return dict, (dict(self),)
