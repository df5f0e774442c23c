"""A `Session` whose server is the test itself: it reads what was sent, writes each reply, and moves the clock.

Every message sent is checked against its revision's schema. Without the schemas, the run's summary says so.
"""

import json
from functools import cache

import pytest

from sansmcp_core import (
    KILL,
    REVISIONS,
    Close,
    Config,
    Ended,
    Exchanges,
    Finished,
    HttpExchange,
    HttpHead,
    Messages,
    Open,
    Process,
    Question,
    Received,
    Session,
    Stdio,
    Streamable,
    Tick,
    Warned,
    Writable,
    Write,
    requests,
)
from sansmcp_core.protocol.revisions import PROTOCOL_VERSION_KEY
from tests import spec_data

A, B, C, D, E = REVISIONS
LEGACY = (A, B, C, D)
both_eras = pytest.mark.parametrize("revision", [D, E])
every_revision = pytest.mark.parametrize("revision", REVISIONS)

TASKS = "io.modelcontextprotocol/tasks"
INFO = {"name": "shop", "version": "1"}
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "logging": {},
}
TEXT = {"type": "text", "text": "hi"}
SAID = {"content": [TEXT]}
FORM = {"message": "Who?", "requestedSchema": {"type": "object", "properties": {"name": {"type": "string"}}}}
SAMPLE = {"messages": [{"role": "user", "content": TEXT}], "maxTokens": 9}
ELICIT = {"method": "elicitation/create", "params": FORM}
ACCEPT = {"action": "accept", "content": {"name": "Ann"}}
SAMPLED = {"role": "assistant", "model": "m", "content": TEXT}
ANSWERS_ALL = {"elicitation": True, "sampling": True, "roots": True}


def tool(name="t", **more):
    return {"name": name, "inputSchema": {"type": "object"}, **more}


def discovery(capabilities=CAPABILITIES, versions=(E,)):
    meta = {"io.modelcontextprotocol/serverInfo": INFO}
    found = {"supportedVersions": list(versions), "capabilities": capabilities, "_meta": meta}
    return found | {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


def greeting(revision=D, capabilities=CAPABILITIES):
    return {"protocolVersion": revision, "capabilities": capabilities, "serverInfo": INFO}


def needs_input(state=None, **questions):
    given = {"inputRequests": questions or None, "requestState": state}
    return {"resultType": "input_required"} | {key: value for key, value in given.items() if value is not None}


def failure(call, kind, words=""):
    """The call's error, which must be a `kind` that says `words`."""
    assert isinstance(call.error, kind), repr(call.error) if call.done else "The call has not ended"
    assert words in str(call.error)
    return call.error


def connected(revision=E, over="messages", capabilities=CAPABILITIES, **config):
    """A wire past negotiation. Results go unchecked unless the test says otherwise, so no listing gets in its way."""
    wire = Wire(over, **{"validate_tool_results": False} | config)
    call = wire.connect()
    wire.greet(revision, capabilities)
    assert call.error is None
    wire.events.clear()
    return wire


class Wire:
    """`over` is "messages", "stdio", "http" or a binding."""

    def __init__(self, over="messages", **config):
        bindings = {
            "messages": lambda: Messages(reopens=True, one_user=True),
            "stdio": lambda: Stdio(Process(["server"])),
            "http": lambda: Streamable("https://mcp.test/mcp", Exchanges(one_user=True)),
        }
        self.over = over
        self.session = Session(bindings[over]() if over in bindings else over, Config(**config))
        self.now = 0.0
        self.unread = []  # what the client has sent, until the test takes it
        self.events = []
        self.starts = []  # when each process or peer was opened
        self.closes = []
        self.channel = None  # the latest process or peer, or the standing stream
        self.posts = {}  # by request id: the channel and the exchange
        self.standing_stream = False
        self.opens_at_once = True
        self._streaming = set()
        self._asked = {}

    # The application's side

    def connect(self):
        return self._after(self.session.connect(self.now))

    def submit(self, request):
        return self._after(self.session.submit(request, self.now))

    def call(self, name="t", *arguments, **options):
        return self.submit(requests.call_tool(name, *arguments, **options))

    def cancel(self, call):
        self._after(self.session.cancel(call, self.now))

    def answer(self, question, reply):
        self._after(self.session.answer(question, reply, self.now))

    def close(self):
        self._after(self.session.close(self.now))

    def heard(self, kind):
        """Take the events of one kind."""
        found = [event for event in self.events if isinstance(event, kind)]
        self.events = [event for event in self.events if not isinstance(event, kind)]
        return found

    def question(self):
        [question] = self.heard(Question)
        return question

    def warnings(self):
        return "\n".join(warned.text for warned in self.heard(Warned))

    # Time

    def wait(self, seconds):
        end = self.now + seconds
        while (deadline := self.session.deadline) is not None and deadline <= end:
            assert deadline > self.now
            self.now = deadline
            self.handle(Tick())
        self.now = end

    def until(self, happened):
        """The seconds that pass before `happened()` is true."""
        start = self.now
        while not happened():
            assert self.session.deadline is not None, "Nothing more will happen"
            assert self.now - start < 1e6
            self.now = self.session.deadline
            self.handle(Tick())
        return round(self.now - start, 6)

    def until_sent(self):
        return self.until(lambda: self.unread)

    def until_done(self, call):
        return self.until(lambda: call.done)

    # The server's side

    def take(self, method=None):
        """The oldest unread message, which must have this method. A reply has none."""
        assert self.unread, f"Nothing was sent, where {method} was expected"
        message = self.unread.pop(0)
        assert message.get("method") == method, message
        return message

    def serve(self, method, result=None):
        """Answer the oldest unread request, and return its params."""
        request = self.take(method)
        self.reply(request, {} if result is None else result)
        return request.get("params")

    def refuse(self, method, code=-32601, data=None, status=200):
        request = self.take(method)
        self.error(request, code, data, status)
        return request.get("params")

    def reply(self, request, result):
        self._respond(request, {"result": result}, 200)

    def error(self, request, code=-32601, data=None, status=200):
        self._respond(request, {"error": {"code": code, "message": "no", "data": data}}, status)

    def greet(self, revision=E, capabilities=CAPABILITIES):
        """Play the server's part of negotiation."""
        if revision == E:
            self.serve("server/discover", discovery(capabilities))
            return
        if self.unread[0]["method"] == "server/discover":
            self.refuse("server/discover")
        self.serve("initialize", greeting(revision, capabilities))
        self.take("notifications/initialized")

    def notify(self, name, params=None, on=None):
        self.send({"jsonrpc": "2.0", "method": f"notifications/{name}"} | ({"params": params} if params else {}), on)

    def ask(self, method, params=None, id="q", on=None):
        self._asked[id] = method
        self.send({"jsonrpc": "2.0", "id": id, "method": method} | ({} if params is None else {"params": params}), on)

    def send(self, message, on=None):
        """Any JSON value. Over HTTP it goes on the stream of the request `on`, or else on the standing stream."""
        if self.over == "http":
            channel = self.posts[on["id"]][0] if on else self.channel
            self._begin_stream(channel)
            self.handle(Received(channel, f"data: {json.dumps(message)}\n\n".encode()))
        elif self.over == "stdio":
            self.write(json.dumps(message).encode() + b"\n")
        else:
            self.write(message)

    def write(self, data):
        self.handle(Received(self.channel, data))

    def http(self, request, status, body=b""):
        channel = self.posts[request["id"]][0]
        headers = [("content-type", "application/json"), ("mcp-session-id", "session")]
        self.handle(Received(channel, HttpHead(status, headers)))
        if body:
            self.handle(Received(channel, body))
        self.handle(Ended(channel))

    def forget_session(self, request, status=404, body=b""):
        """Refuse a request as a server does that has forgotten the session, and the client's check of that alike."""
        self.http(request, status, body)
        self.http(self.unread.pop(), status, body)

    def cut(self, request):
        """Break the response to a request over HTTP."""
        self.handle(Ended(self.posts[request["id"]][0], "reset"))

    def die(self, reason=1, stderr=""):
        self.handle(Ended(self.channel, reason, stderr))

    def headers(self, request):
        return dict(self.posts[request["id"]][1].headers)

    def handle(self, input):
        self._after(self.session.handle(input, self.now))

    # The driver

    def _respond(self, request, outcome, status):
        message = {"jsonrpc": "2.0", "id": request["id"], **outcome}
        if self.over == "http" and self.posts[request["id"]][0] not in self._streaming:
            self.http(request, status, json.dumps(message).encode())
        else:
            self.send(message, request)

    def _begin_stream(self, channel):
        if channel not in self._streaming:
            self._streaming.add(channel)
            self.handle(Received(channel, HttpHead(200, [("content-type", "text/event-stream")])))

    def _after(self, value):
        while (output := self.session.poll()) is not None:
            match output:
                case Open(channel, HttpExchange() as exchange):
                    self._exchange(channel, exchange)
                case Open(channel):
                    self.channel = channel
                    self.starts.append(self.now)
                    if self.opens_at_once:
                        self.session.handle(Writable(channel), self.now)
                case Write(_, data):
                    self._read(json.loads(data) if isinstance(data, bytes) else data)
                case Close(channel, how):
                    self.closes.append((channel, how))
                    if how is not KILL:
                        self.session.handle(Ended(channel, 0), self.now)
                case Finished(call):
                    assert call.done
                    assert output not in self.events
                    self.events.append(output)
                case _:
                    self.events.append(output)
        return value

    def _exchange(self, channel, exchange):
        self.session.handle(Writable(channel), self.now)
        message = json.loads(exchange.body or "{}")
        if message:
            self._read(message)
        if "method" in message and "id" in message:
            self.posts[message["id"]] = channel, exchange
        elif exchange.method == "GET" and self.standing_stream:
            self.channel = channel
            self._begin_stream(channel)
        else:
            self.session.handle(Received(channel, HttpHead(202 if message else 405, [])), self.now)
            self.session.handle(Ended(channel), self.now)

    def _read(self, message):
        self.unread.append(message)
        if spec_data.HAS_SCHEMAS:
            server = self.session.server
            check_against_schema(message, server.protocol_version if server else D, self._asked)


def check_against_schema(message, revision, asked):
    method = message.get("method")
    stated = message.get("params", {}).get("_meta", {}).get(PROTOCOL_VERSION_KEY)
    # The session may have negotiated anew by the time that a message is read.
    revision = stated or (D if method == "initialize" or (revision == E and "id" in message) else revision)
    if method is None:
        spec_data.validate(message, "JSONRPCMessage", revision)
        if "result" in message:
            request = _definitions().get((asked.get(message["id"]), revision), "PingRequest")
            spec_data.validate(
                message["result"], request.replace("Ping", "Empty").replace("Request", "Result"), revision
            )
    elif (method, revision) in _definitions():
        spec_data.validate(message, _definitions()[method, revision], revision)
    else:
        assert method.startswith(("x/", "notifications/x")) or (method.startswith("tasks/") and revision == E), message
        spec_data.validate(message, "JSONRPCMessage", revision)


@cache
def _definitions():
    return {(row["method"], each): row["definition"] for row in spec_data.methods() for each in row["revisions"]}
