"""A driver with virtual time and no I/O. The test plays the server, byte by byte where that matters."""

import json

import h11

import sansmcp_core as core
from sansmcp_core import requests

URL = "https://a.test/mcp"
MODERN, LEGACY = "2026-07-28", "2025-11-25"
SESSION = "session-0001"
CAPABILITIES = {"tools": {"listChanged": True}, "resources": {"subscribe": True}, "logging": {}}
DISCOVERED = {"supportedVersions": [MODERN], "capabilities": CAPABILITIES}
STREAM = {"content-type": "text/event-stream"}


def initialized(revision=LEGACY):
    return {"protocolVersion": revision, "capabilities": CAPABILITIES, "serverInfo": {"name": "s", "version": "1"}}


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def reply(id, result):
    return {"jsonrpc": "2.0", "id": id, "result": result}


def refusal(id, code, message="no", data=None):
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message, "data": data}}


def log(words):
    return {"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info", "data": words}}


def encode(value):
    return value if isinstance(value, bytes) else (value if isinstance(value, str) else json.dumps(value)).encode()


def said(call):
    """The text of a tool's result."""
    return call.result().content[0].text


def failure(call, kind, *, ran):
    """The message of the call's error, which must be of just this kind, and one line."""
    assert type(call.error) is kind, repr(call.error)
    assert call.error.may_have_run is ran
    assert str(call.error).isprintable()
    return call.error.message


class Rig:
    """Channels connect at once while `accepting`."""

    def __init__(self, binding, **config):
        config = {"validate_tool_results": False, "cache": False, **config}
        self.session = core.Session(binding, core.Config(**config))
        self.now = 0.0
        self.accepting = True
        self.opened = []  # every target
        self.channels = {}  # those still open
        self.closes = []  # (time, how)
        self.events = []
        self.inbox = []  # what the client has sent and the test has not taken
        self._shut = set()

    def drain(self):
        connected = []
        while (output := self.session.poll()) is not None:
            if isinstance(output, core.Open):
                self.opened.append(output.target)
                self.channels[output.channel] = output.target
                connected += [output.channel] if self.accepting else []
                if isinstance(output.target, core.HttpExchange):
                    self.inbox.append(Exchange(self, output.channel, output.target))
            elif isinstance(output, core.Write):
                assert output.channel in self.channels and output.channel not in self._shut
                self.inbox.append(self.parse(output.channel, output.data))
            elif isinstance(output, core.Close):
                self.closes.append((self.now, output.how))
                self._shut.add(output.channel)
                if output.how is core.KILL and not isinstance(self.channels[output.channel], core.Process):
                    del self.channels[output.channel]
            else:
                self.events.append(output)
        assert self.session.deadline is None or self.session.deadline > self.now
        for channel in connected:
            self.feed(core.Writable(channel))

    def parse(self, channel, data):
        if isinstance(data, dict):
            return data
        assert data.endswith(b"\n") and data.count(b"\n") == 1
        return json.loads(data)

    def feed(self, input):
        if isinstance(input, core.Ended):
            self.channels.pop(input.channel, None)
        self.session.handle(input, self.now)
        self.drain()

    def wait(self, seconds):
        end = self.now + seconds
        while (deadline := self.session.deadline) is not None and deadline <= end:
            self.now = deadline
            self.feed(core.Tick())
        self.now = end

    def submit(self, request):
        call = self.session.submit(request, self.now)
        self.drain()
        return call

    def call(self, name="t", arguments=None, **options):
        return self.submit(requests.call_tool(name, arguments, **options))

    def cancel(self, call):
        self.session.cancel(call, self.now)
        self.drain()

    def answer(self, reply):
        self.session.answer(self.seen(core.Question)[-1], reply, self.now)
        self.drain()

    def connect(self):
        self.connecting = self.session.connect(self.now)
        self.drain()
        return self

    def close(self):
        self.session.close(self.now)
        self.drain()

    def take(self):
        return self.inbox.pop(0)

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def closed(self):
        return bool(self.seen(core.Closed))

    @property
    def warnings(self):
        return [event.text for event in self.seen(core.Warned)]

    @property
    def logs(self):
        return [event.log.data for event in self.seen(core.Notified) if event.log]


class StdioRig(Rig):
    def __init__(self, target=None, **config):
        super().__init__(core.Stdio(target or core.Process(["server", "--token=hunter2"])), **config)

    @property
    def channel(self):
        return len(self.opened)

    def print(self, *lines, end=b"\n"):
        self.feed(core.Received(self.channel, b"".join(encode(line) + end for line in lines)))

    def exit(self, code, stderr=""):
        self.feed(core.Received(self.channel, b""))
        self.feed(core.Ended(self.channel, code, stderr))

    def modern(self):
        self.connect().print(reply(self.take()["id"], DISCOVERED))
        return self

    def legacy(self, revision=LEGACY):
        self.connect().print(refusal(self.take()["id"], -32601))
        self.print(reply(self.take()["id"], initialized(revision)))
        assert self.take()["method"] == "notifications/initialized"
        return self


class HttpRig(Rig):
    def parse(self, channel, data):
        return Request(self, channel, data)

    def take(self, what=None):
        """The oldest request, or the oldest with this HTTP or JSON-RPC method."""
        found = next((request for request in self.inbox if what in (None, request.method, request.name)), None)
        assert found is not None, f"no {what or 'request'} among {self.waiting}"
        self.inbox.remove(found)
        return found

    @property
    def waiting(self):
        return [request.name or request.method for request in self.inbox]

    def next_after(self, what=None):
        """Let time pass until there is a request. Returns how long that took, and the request."""
        start = self.now
        while not self.inbox:
            self.wait(self.session.deadline - self.now)
        return round(self.now - start, 6), self.take(what)

    def modern(self):
        self.connect().take("server/discover").reply(DISCOVERED)
        return self

    def legacy(self, revision=LEGACY, session=SESSION, standing=False):
        self.connect().take("server/discover").respond(400)
        return self.shake_hands(revision, session, standing)

    def shake_hands(self, revision=LEGACY, session=SESSION, standing=False):
        """With `standing=None` the GET is left unanswered."""
        self.take("initialize").reply(initialized(revision), {"mcp-session-id": session} if session else {})
        self.standing = self.take("GET")
        self.take("notifications/initialized").respond(202)
        if standing is not None:
            self.standing.stream() if standing else self.standing.respond(405)
        return self


class Request:
    """One HTTP request as a server's h11 reads it, and the means to answer it."""

    def __init__(self, rig, channel, data):
        server = h11.Connection(h11.SERVER)
        server.receive_data(data)
        head, body = server.next_event(), b""
        while isinstance(event := server.next_event(), h11.Data):
            body += event.data
        assert isinstance(event, h11.EndOfMessage) and not server.trailing_data[0]
        headers = [(name.decode(), value.decode("latin-1")) for name, value in head.headers]
        tcp = rig.channels[channel]
        origin = ("https" if tcp.tls else "http", tcp.host, tcp.port)
        self._note(rig, channel, head.method.decode(), origin, head.target.decode(), headers, body)

    def _note(self, rig, channel, method, origin, target, headers, body):
        self.rig, self.channel, self.method, self.origin, self.target = rig, channel, method, origin, target
        self.headers, self.body = dict(headers), body
        assert len(self.headers) == len(headers)
        self.json = json.loads(body) if body else {}
        self.id, self.name = self.json.get("id"), self.json.get("method")

    @property
    def cut(self):
        return self.channel not in self.rig.channels

    def raw(self, data):
        self.rig.feed(core.Received(self.channel, data))

    def head(self, status, headers=()):
        fields = "".join(f"{name}: {value}\r\n" for name, value in dict(headers).items())
        self.raw(f"HTTP/1.1 {status} X\r\n{fields}transfer-encoding: chunked\r\n\r\n".encode("latin-1"))
        return self

    def write(self, data):
        if data := encode(data):
            self.raw(b"%x\r\n%b\r\n" % (len(data), data))
        return self

    def end(self):
        self.raw(b"0\r\n\r\n")

    def reset(self):
        self.rig.feed(core.Ended(self.channel, "reset by peer"))

    def respond(self, status, body=b"", headers=()):
        self.head(status, headers).write(body).end()

    def forgotten(self, *response):
        """Refuse it as a server does that has forgotten the session, and the client's check of that alike."""
        self.respond(*response)
        self.rig.take("tools/list").respond(*response)

    def reply(self, result, headers=()):
        self.respond(200, reply(self.id, result), {"content-type": "application/json", **dict(headers)})

    def refuse(self, status, code, data=None):
        self.respond(status, refusal(self.id, code, data=data), {"content-type": "application/json"})

    def redirect(self, location, status=307):
        self.respond(status, headers={"location": location})

    def stream(self, headers=()):
        return self.head(200, {**STREAM, **dict(headers)})

    def event(self, data=b"", **fields):
        lines = [b"%b: %b\n" % (name.encode(), encode(value)) for name, value in {**fields, "data": data}.items()]
        return self.write(b"".join(lines) + b"\n")


class Exchange(Request):
    """The same, when the driver's own HTTP client performs it."""

    def __init__(self, rig, channel, exchange):
        self.exchange = exchange
        url = exchange.url
        self._note(rig, channel, exchange.method, url.origin, url.target, exchange.headers, exchange.body)

    def head(self, status, headers=()):
        self.raw(core.HttpHead(status, list(dict(headers).items())))
        return self

    def write(self, data):
        self.raw(encode(data))
        return self

    def end(self):
        self.rig.feed(core.Ended(self.channel))
