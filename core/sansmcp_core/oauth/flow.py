"""Runs one procedure of OAuth, written as a generator, and gives it things to wait for. Every wait is bounded."""

from base64 import urlsafe_b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sansmcp_core.http.exchanges import Http
from sansmcp_core.http.redirects.policy import REDIRECTS, follow_redirect
from sansmcp_core.machine.events import Question
from sansmcp_core.machine.io import Headers, HttpExchange, HttpHead
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import AuthError, LimitError, MCPError, ProtocolError, RedirectError, excerpt
from sansmcp_core.protocol.urls import Url
from sansmcp_core.version import __version__

from .settings import OAuthSettings, Supplies

STEP_TIMEOUT = 30.0  # seconds for one request with its redirects, and for an answer that needs no person
MAX_BODY = 1 << 20
COMMON_HEADERS = (("accept", "application/json"), ("user-agent", f"sansmcp/{__version__}"))


class AbandonedError(Exception):
    """Nobody waits for the flow any more."""


class ProviderReply(NamedTuple):
    """A provider's whole response."""

    head: HttpHead
    body: bytes


def base64url(data: bytes) -> str:
    return urlsafe_b64encode(data).rstrip(b"=").decode()


class Flow:
    """What a procedure of OAuth runs in. It is stopped at its next wait once `is_wanted` is false.

    A procedure is written like one of a call (see `Steps`), but belongs to no call: many may wait for it. A flow in the
    `background` holds up no request, so the clocks of calls run on while it waits for an answer.
    """

    def __init__(
        self,
        port: FullPort,
        http: Http,
        settings: OAuthSettings,
        supplies: Supplies,
        is_wanted: Callable[[], bool],
        *,
        background: bool = False,
    ) -> None:
        self.port, self.settings, self.supplies = port, settings, supplies
        self.is_wanted = is_wanted
        self._http = http
        self._background = background
        self._must_finish = False
        self._steps: Steps[Any] | None = None

    def start(self, steps: Steps[Any], on_done: Callable[[Any], None]) -> None:
        """`on_done` gets the procedure's value or its `AuthError`, or None if it was abandoned."""
        self._steps, self._on_done = steps, on_done
        self.port.soon(lambda: self._resume(None))

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """For steps that go on even if nobody waits or the client is closing, since stopping could lose a token."""
        before, self._must_finish = self._must_finish, True
        try:
            yield
        finally:
            self._must_finish = before

    def note_secrets(self, *secrets: str) -> None:
        """These are kept out of whatever is `shown`, and of all else that leaves the machine."""
        self.port.secrets.note_credentials(*secrets)

    @property
    def time(self) -> float:
        """Unix time."""
        return self.supplies.clock(self.port.now)

    def random(self) -> str:
        return base64url(self.supplies.random(32))

    def shown(self, text: str) -> str:
        """Someone else's words, fit for an error message."""
        return excerpt(self.port.secrets.hide(text), 300)

    def stop_if_unwanted(self) -> None:
        if not (self._must_finish or self.is_wanted()):
            self._resume(AbandonedError())

    def _resume(self, value: Any) -> None:
        if self._steps is None:
            return
        try:
            self._steps.throw(value) if isinstance(value, Exception) else self._steps.send(value)
            return
        except StopIteration as stop:
            outcome = stop.value
        except AbandonedError:
            outcome = None
        except AuthError as error:
            outcome = AuthError(error.message, error.data)  # a new one, as its traceback keeps our secrets alive
            outcome.needs = error.needs
        except (MCPError, UnicodeError) as error:  # a URL or a text that we were given cannot be used
            outcome = AuthError(f"Signing in failed: {self.describe(error)}")
        except Exception as error:  # the host has run short of something, or it is a bug of ours
            outcome = AuthError(self.port.blame(error).message)
        self._steps = None
        self._on_done(outcome)

    def describe(self, error: BaseException) -> str:
        return self.shown(error.message if isinstance(error, MCPError) else f"{type(error).__name__}: {error}")

    def _check_wanted(self) -> None:
        if not (self._must_finish or self.is_wanted()):
            raise AbandonedError

    def sleep(self, seconds: float) -> Steps[None]:
        self._check_wanted()
        timer = self.port.after(seconds, lambda: self._resume(None))
        try:
            yield
        finally:
            timer.cancel()

    def ask(
        self, kind: str, params: Any, what: str, *, waits_for_person: bool = False, pauses_calls: bool = True
    ) -> Steps[Any]:
        """Put a question to the driver. `what` names the step in an error. `pauses_calls` stops their clocks."""
        self._check_wanted()
        seconds = self.settings.sign_in_timeout if waits_for_person else STEP_TIMEOUT
        late = AuthError(f"{what} took more than {seconds:g} s" + (" (sign_in_timeout)" if waits_for_person else ""))
        timer = self.port.after(seconds, lambda: self._resume(late))
        question = Question(kind, params, lasting=self._must_finish)
        # The reply comes in a list, so that one which is an exception is not thrown into the procedure.
        self.port.ask(question, lambda reply: self._resume([reply]), pauses_calls=pauses_calls and not self._background)
        try:
            [reply] = yield
        finally:
            timer.cancel()
            self.port.withdraw(question)
        if isinstance(reply, AuthError):
            raise reply.copy()
        if isinstance(reply, BaseException):
            raise AuthError(f"{what} failed: {self.describe(reply)}")
        return reply

    def fetch(self, url: Url, request: Callable[[Url], tuple[Headers, bytes]]) -> Steps[ProviderReply]:
        """GET, or POST if there is a body. `request` is asked anew at each redirect: a proof is for one URL."""
        late = AuthError(f"Timed out after {STEP_TIMEOUT:g} s waiting for {url}")
        timer = self.port.after(STEP_TIMEOUT, lambda: self._resume(late))
        if self._must_finish:
            self.port.spare_until = timer.when
        try:
            followed = 0
            while True:
                self._check_wanted()
                headers, body = request(url)
                method = "POST" if body else "GET"
                exchange = HttpExchange(method, url, [*COMMON_HEADERS, *headers], body, urgent=True, bare=True)
                reader = _ReplyReader(self._http, self.port, exchange, self._resume)
                try:
                    reply: ProviderReply = yield
                finally:
                    reader.running.stop()
                if reply.head.status not in REDIRECTS:
                    return reply
                status = reply.head.status if body else 307  # no redirect can change a GET's method
                url = follow_redirect(url, status, reply.head.get("location"), followed, self.port.limits.max_redirects)
                followed += 1
        except MCPError as error:
            failure = AuthError(self.port.secrets.hide(error.message))
            failure.status = error.status if isinstance(error, RedirectError) else None
            raise failure from None
        finally:
            timer.cancel()
            if self._must_finish:  # time to save it
                self.port.spare_until = self.port.now + self.port.config.timeouts.shutdown


StartFlow = Callable[[Callable[[Flow], Steps[Any]], Callable[[Any], None]], None]  # given a procedure and `on_done`


class _ReplyReader:
    """Gathers one response, and gives `then` the `ProviderReply` or an error."""

    def __init__(self, http: Http, port: FullPort, exchange: HttpExchange, then: Callable[[Any], None]) -> None:
        self._url = exchange.url
        self._then = then
        self._head: HttpHead | None = None
        self._body = bytearray()
        self.running = http.start(port, exchange, self)

    def on_sent(self) -> None:
        pass

    def on_head(self, head: HttpHead) -> None:
        self._head = head

    def on_body(self, data: bytes) -> None:
        self._body += data
        if len(self._body) > MAX_BODY:
            self._then(LimitError(f"{self._url} sent more than {MAX_BODY} bytes"))

    def on_end(self, error: MCPError | None) -> None:
        if error is None and self._head is not None:
            self._then(ProviderReply(self._head, bytes(self._body)))
        else:
            self._then(error or ProtocolError(f"{self._url} sent no response"))
