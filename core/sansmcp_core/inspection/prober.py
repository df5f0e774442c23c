"""A connection that sends probes just as they are written. A `Session` would refuse them, or put them right."""

import json
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from itertools import count
from math import ceil
from typing import Any, TypeAlias, TypeVar

from attrs import define, frozen

from sansmcp_core.bindings.relay import Relay
from sansmcp_core.bindings.streamable.binding import Streamable
from sansmcp_core.bindings.streamable.endpoint import EVENT_STREAM, JSON, Endpoint
from sansmcp_core.bindings.streamable.eventstream import EventStream
from sansmcp_core.bindings.streamable.sse import Fallback, Sse
from sansmcp_core.http.exchanges import Running
from sansmcp_core.machine.binding import Binding, Envelope
from sansmcp_core.machine.io import HttpHead
from sansmcp_core.protocol.config import Config
from sansmcp_core.protocol.encoding import dump
from sansmcp_core.protocol.errors import (
    ConnectError,
    ConnectionClosedError,
    HttpError,
    MCPError,
    ProcessError,
    RequestTimeoutError,
)
from sansmcp_core.protocol.headers import encode_value
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.revisions import (
    CLIENT_CAPABILITIES_KEY,
    CLIENT_INFO_KEY,
    MODERN,
    PROTOCOL_VERSION_KEY,
    SINCE_2025_06,
)
from sansmcp_core.version import __version__

from .probes import INCONCLUSIVE, NOT_JSON_RPC, Carrier, Probe, ProbeReply, is_same_id, judge_reply, judge_session_id
from .rules import Violation, broke
from .shapes import members

T = TypeVar("T")
# A generator that yields the longest time to wait, in seconds. It is resumed sooner if what it awaits arrives.
Procedure: TypeAlias = Generator[float, None, T]
NUDGE = 0.5  # seconds between pings. A Python server whose loop has died exits only once it has read another line
GET_WAIT = 1.0  # seconds; a server may hold its headers back until it has an event
FIRST_ID = 100  # higher than any id that a probe sends as its test
MOST_ANSWERS = 100  # answers that are kept
ABOUT_US = {"name": "sansmcp-check", "version": __version__}


@define
class Probed:
    """The event that ends `begin` or `probe`. `error` says why the connection could not be made.

    `obstacle` is what kept the probe from testing its rule, such as "HTTP 429".
    """

    violations: list[Violation]
    error: MCPError | None = None
    obstacle: str | None = None


@frozen
class Conduct:
    """`revision` is the one that a client agreed on, and `timeout` the seconds that an answer may take."""

    revision: str
    timeout: float
    is_local: bool
    is_process: bool


def carrier_of(binding: object) -> Carrier:
    in_use = _in_use(binding)
    return "streamable" if isinstance(in_use, Streamable) else "sse" if isinstance(in_use, Sse) else "messages"


def _in_use(binding: Any) -> Any:
    return binding._binding if isinstance(binding, Fallback) else binding


class Prober(Relay):
    """Sends probes to a server. Call `begin`, and then `probe` after each `Probed` event.

    After a crash or a hang, make a new prober. This class speaks Streamable HTTP itself, since the statuses and headers
    are under test. Any other binding is used as it is.
    """

    def __init__(self, binding: Binding, config: Config, conduct: Conduct) -> None:
        super().__init__(binding, config)
        self._conduct = conduct
        self._carrier = carrier_of(binding)
        self._is_modern = conduct.revision in MODERN
        self._ids = count(FIRST_ID)
        self._sent_ids: list[Any] = []
        self._session: str | None = None
        self._procedure: Procedure[Probed] | None = None
        self._timer = self._port.timer(self._advance)
        self._exchange: Running | None = None
        self._answers: list[Json] = []  # that the binding has delivered since the latest probe began
        self._is_awaited: Callable[[Json], bool] = lambda answer: False
        self._loss: MCPError | None = None
        self._failure: MCPError | None = None  # of one request, after which another may be sent
        self._obstacle: str | None = None  # that the latest probe met

    def begin(self, now: float) -> None:
        if self._carrier != "streamable":
            self.connect(now)
        self._run(self._begin(), now)

    def probe(self, probe: Probe, tool: str, now: float) -> None:
        """Send a probe. If it needs a tool's name, it uses `tool`, which must be safe to call."""
        self._run(self._probe(probe, tool), now)

    def _begin(self) -> Procedure[Probed]:
        try:
            yield from self._shake_hands()
        except MCPError as error:
            return Probed([], self._port.secrets.hide_error(error))
        return Probed([*judge_session_id(self._session or "")])

    def _shake_hands(self) -> Procedure[None]:
        """Open a session.

        In the modern era send one request, so that start-up does not count against a probe's time.
        """
        params = {"protocolVersion": self._conduct.revision, "capabilities": {}, "clientInfo": ABOUT_US}
        self._session = None
        first = self._message({} if self._is_modern else {"method": "initialize", "params": params})
        reply = yield from self._ask(first, self._port.config.timeouts.startup)
        if not any("result" in each for each in reply.answers):
            status = "" if reply.status is None else f" (HTTP {reply.status})"
            raise ConnectError(f"A new connection got no result for {first['method']}{status}")
        if not self._is_modern:
            self._session = reply.session
            yield from self._ask({"jsonrpc": "2.0", "method": "notifications/initialized"}, self._conduct.timeout)

    def _probe(self, probe: Probe, tool: str) -> Procedure[Probed]:
        sent, self._obstacle = self._message(probe.message, probe.meta), None
        if sent["method"] == "tools/call":
            sent["params"] = {"name": tool, **sent["params"]}
        if probe.is_notification:
            del sent["id"]
        try:
            is_raw = self._carrier == "streamable" or probe.verb != "POST"
            reply = yield from (self._over_http if is_raw else self._over_binding)(probe, sent)
        except (ProcessError, ConnectionClosedError, ConnectError, RequestTimeoutError) as error:
            rule = "hang" if isinstance(error, RequestTimeoutError) else "crash"
            words = self._port.secrets.hide(error.message.partition("; its stderr ends")[0])
            # A socket's server may hang up on what is not JSON-RPC, and still serve its other clients.
            may_hang_up = probe.subject == NOT_JSON_RPC and self._carrier == "messages" and not self._conduct.is_process
            return Probed([broke(rule, probe.subject, f"It was sent {probe.name}. {words}", in_doubt=may_hang_up)])
        except MCPError as error:
            # An error about credentials, redirects or limits tells nothing of the probe. HTTP 500 is an answer to it.
            is_answer = isinstance(error, HttpError) and error.status not in INCONCLUSIVE
            return Probed([], obstacle=None if is_answer else self._port.secrets.hide(error.message))
        violations = [] if reply is None else [*judge_reply(probe, sent, reply, is_local=self._conduct.is_local)]
        return Probed(violations, obstacle=self._obstacle)

    def _over_http(self, probe: Probe, sent: Json) -> Procedure[ProbeReply | None]:
        """Send a probe, then check that the server still answers. None if the probe does not apply to this server."""
        timeout = self._conduct.timeout
        if probe.rule == "session" and self._session is None:
            return None
        if probe.ends_session:
            ending = yield from self._exchange_with("DELETE", self._headers({}), b"", timeout)
            if ending.status is None or ending.status >= 300:
                return None
        headers = {**self._headers(sent), **probe.headers}
        if probe.verb == "GET":
            headers |= {"accept": EVENT_STREAM, "content-type": None}
            reply = yield from self._exchange_with("GET", headers, b"", min(timeout, GET_WAIT))
        else:
            reply = yield from self._exchange_with("POST", headers, probe.body or dump(sent), timeout)
        if probe.ends_session:
            yield from self._shake_hands()
        try:
            pulse = yield from self._ask(self._message({}), timeout)
        except ConnectionClosedError:  # some servers close the connection after an error, without `Connection: close`
            pulse = yield from self._ask(self._message({}), timeout)
        if not pulse.answers and pulse.status is None:
            raise RequestTimeoutError(f"The next ordinary request had no answer in {timeout:g} s")
        if pulse.status is not None and pulse.status not in INCONCLUSIVE:
            if pulse.status == 404 and self._session is not None:  # a server may end a session whenever it likes
                yield from self._shake_hands()
            elif pulse.status >= 500 or not pulse.answers:
                raise ConnectionClosedError(f"The next ordinary request got HTTP {pulse.status}, and no result")
        if probe.needs_answer and not reply.answers and (reply.status or 0) < 400:
            raise RequestTimeoutError(f"No answer came in {timeout:g} s")
        return reply

    def _over_binding(self, probe: Probe, sent: Json) -> Procedure[ProbeReply]:
        timeout = self._conduct.timeout
        self._answers, others = [], [*self._sent_ids]
        pings: list[int] = []

        def is_its(answer: Json) -> bool:
            """Whether an answer is to the probe. Any answer that matches none of our other requests counts."""
            return not any(is_same_id(answer.get("id"), id) for id in (*others, *pings))

        self._send(sent)
        if probe.needs_answer:
            yield from self._await(is_its, min(timeout, NUDGE))
        for _ in range(ceil(min(timeout, self._port.config.timeouts.call) / NUDGE)):
            pings.append((ping := self._message({}))["id"])
            self._send(ping)
            if (yield from self._await(lambda answer: answer.get("id") in pings, min(timeout, NUDGE))):
                break
        else:
            raise RequestTimeoutError(f"The next ordinary request had no answer in {timeout:g} s")
        if probe.needs_answer and not (yield from self._await(is_its, timeout)):
            raise RequestTimeoutError(f"No answer came in {timeout:g} s")
        return ProbeReply([*filter(is_its, self._answers)])

    def _message(self, changes: Json, meta: Json | None = None) -> Json:
        """An ordinary request, with `changes` applied."""
        method = "server/discover" if self._is_modern else "ping"
        message = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, **changes}
        if self._is_modern and isinstance(params := message.get("params", {}), dict):
            usual = {PROTOCOL_VERSION_KEY: self._conduct.revision, CLIENT_CAPABILITIES_KEY: {}}
            message["params"] = {**params, "_meta": _present({**usual, CLIENT_INFO_KEY: ABOUT_US, **(meta or {})})}
        return message

    def _headers(self, message: Json) -> dict[str, str | None]:
        headers = {"content-type": JSON, "accept": f"{JSON}, {EVENT_STREAM}", "mcp-session-id": self._session}
        if self._conduct.revision in SINCE_2025_06 and message.get("method") != "initialize":
            headers["mcp-protocol-version"] = self._conduct.revision
        if self._is_modern:
            name = members(message, "params").get("name")
            headers["mcp-method"] = str(message["method"])
            headers["mcp-name"] = None if name is None else encode_value(str(name))
        return headers

    def _ask(self, message: Json, seconds: float) -> Procedure[ProbeReply]:
        """Send an ordinary message, and wait for any answer that is due."""
        if self._carrier == "streamable":
            return (yield from self._exchange_with("POST", self._headers(message), dump(message), seconds))
        self._answers = []
        self._send(message)
        if "id" in message:
            yield from self._await(lambda answer: answer.get("id") == message["id"], seconds)
        return ProbeReply([each for each in self._answers if each.get("id") == message.get("id")])

    def _send(self, message: Json) -> None:
        if self._loss is not None:
            raise self._loss
        envelope = Envelope(message)
        if "id" in message:
            self._sent_ids.append(message["id"])
            envelope.waiter, self._pending[message["id"]] = self, envelope
        self._binding.send(envelope)

    def _await(self, is_awaited: Callable[[Json], bool], seconds: float) -> Procedure[bool]:
        if not (self._loss or self._failure) and not any(map(is_awaited, self._answers)):
            self._is_awaited = is_awaited
            yield seconds
            self._is_awaited = lambda answer: False
        failure, self._failure = self._failure, None
        if (error := self._loss or failure) is not None:
            raise error
        return any(map(is_awaited, self._answers))

    def _exchange_with(
        self, verb: str, headers: Mapping[str, str | None], body: bytes, seconds: float
    ) -> Procedure[ProbeReply]:
        endpoint = self._endpoint()
        response = _Response(self._port.limits.max_message_bytes, self._wake, wants_body=verb == "POST")
        exchange = endpoint.exchange(verb, [*_present(headers).items()], body)
        self._exchange = endpoint.http.start(self._port, exchange, response)
        yield seconds
        self._exchange.stop(drain=verb != "GET")
        if response.error is not None and response.reply.status is None:
            raise response.error
        if response.reply.status in INCONCLUSIVE:
            self._obstacle = f"HTTP {response.reply.status}"
        return response.reply

    def _endpoint(self) -> Endpoint:
        endpoint: Endpoint = _in_use(self._binding)._endpoint
        return endpoint

    def _run(self, procedure: Procedure[Probed], now: float) -> None:
        self._settle(now)
        self._procedure = procedure
        self._wake()
        self._settle(now)

    def _wake(self) -> None:
        self._timer.set(self._port.now)

    def _advance(self) -> None:
        if self._procedure is not None:
            try:
                self._timer.set(self._port.now + next(self._procedure))
            except StopIteration as end:
                self._procedure = None
                self._port.emit(end.value)

    def _shut_down(self) -> None:
        self._procedure = None
        self._timer.cancel()
        if self._exchange is not None:
            self._exchange.stop()
        if self._carrier != "streamable":
            super()._shut_down()
        elif self._session is None:
            self._endpoint().http.release()
        else:
            self._procedure = self._end_session()
            self._wake()

    def _end_session(self) -> Procedure[Probed]:
        with suppress(MCPError):
            yield from self._exchange_with("DELETE", self._headers({}), b"", self._port.config.timeouts.shutdown)
        self._endpoint().http.release()
        return Probed([])

    # What the binding says

    def deliver(self, message: Any, via: Envelope | None = None) -> None:
        if _is_answer(message):
            self._take(message.get("id"))
            self._answers = [*self._answers[-MOST_ANSWERS:], message]
            if self._is_awaited(message):
                self._wake()

    def failed(self, id: Any, error: MCPError) -> None:
        """Over HTTP+SSE, a refusal of the POST is the answer."""
        if isinstance(error, HttpError) and error.status < 500 and error.status not in INCONCLUSIVE:
            self.deliver({"id": id, "error": {"code": error.code, "message": error.message}})
        else:
            self._failure = error
            self._wake()

    def lost(self, error: MCPError) -> None:
        self._loss = self._loss or error
        self._wake()

    expired = lost


class _Response:
    """Collects an HTTP response up to its first JSON-RPC answer, and then calls `done`."""

    def __init__(self, limit: int, done: Callable[[], None], *, wants_body: bool) -> None:
        self._limit, self._done, self._wants_body = limit, done, wants_body
        self._events, self._body = EventStream(limit), bytearray()
        self.reply = ProbeReply()
        self.error: MCPError | None = None

    def on_sent(self) -> None:
        pass

    def on_head(self, head: HttpHead) -> None:
        media_type = (head.get("content-type") or "").partition(";")[0].strip().lower()
        self.reply = ProbeReply(status=head.status, media_type=media_type, session=head.get("mcp-session-id"))
        if not self._wants_body:
            self._done()

    def on_body(self, data: bytes) -> None:
        self.reply.has_body |= bool(data)
        if self.reply.media_type == EVENT_STREAM:
            for _, event in self._events.feed(data):
                self._read(event)
        elif len(self._body) <= self._limit:
            self._body += data

    def on_end(self, error: MCPError | None) -> None:
        self.error = error
        self._read(self._body)
        self._done()

    def _read(self, data: bytearray) -> None:
        with suppress(ValueError, RecursionError):
            if _is_answer(message := json.loads(data)) and not self.reply.answers:
                self.reply.answers.append(message)
                self._done()


def _is_answer(message: Any) -> bool:
    return isinstance(message, dict) and "method" not in message and ("result" in message or "error" in message)


def _present(given: Mapping[str, T | None]) -> dict[str, T]:
    return {name: value for name, value in given.items() if value is not None}
