"""A whole `Session`, fed raw bytes over stdio, Streamable HTTP (on h11 or a borrowed client) or HTTP+SSE.

Invariants: no input makes it raise, and its deadline lies in the future once it is drained; every call finishes
exactly once, with a value or an `MCPError`, and nothing about it follows; every question is answered or withdrawn;
only the server's own origin is contacted, and nothing is written to a closed channel; unless the server refused it or
asked for more, a tool call is written at most once, and its error says whether it was; errors and warnings are one
line, without the URL's key; `close` ends in bounded time, leaving no channel and no timer.

The input is four setting characters (see `Rig`), then steps. A step is a `|`, a character for what happens (see
`STEPS`), one for where or how much, and the bytes to send, in which `@` is the id of the latest request.
"""

import json
import re
from collections import Counter

import sansmcp_core as core
from fuzz.support import JSON_WORDS
from sansmcp_core import requests

SECRET = "s3cr3t-k3y"
URL = f"https://a.test/mcp?key={SECRET}"
MAX_STEPS = 60
MAX_WAKINGS = 40  # in one wait
WAITS = [0.1, 0.5, 2, 3, 5, 11, 31, 61, 301, 3601]
LIMITS = core.Limits(max_message_bytes=1500, max_depth=12, max_pages=3, max_open_questions=3, max_queued_replies=3)
# With none of these, the server cannot have refused a request unprocessed, or asked for another round.
GROUNDS_TO_REPEAT = re.compile(rb"30[78]|4[0-3]\d|-3202|input_required|\\u")
CAPABILITIES = {"tools": {"listChanged": True}, "resources": {"subscribe": True}, "logging": {}}
WORDS = [
    *JSON_WORDS, b'"id":@', b"|s0", b"|j0", b"|e0", b"|d0", b"|r0", b"|h0", b"|x0", b"|k0", b"|t3", b"|c0", b"|a0",
    b"HTTP/1.1 200 OK\r\n", b"transfer-encoding: chunked\r\n", b"content-encoding: gzip\r\n", b"location: /b\n", b"307",
    b"404", b"mcp-session-id: ", b"id: 1\n", b"retry: 9\n", b"event: endpoint\n", b"data: ", b'"resultType":',
    b'"input_required"', b'"task"', b'"nextCursor":""', b'"_meta":', b'"code":-32022', b'"code":-32020', b"***",
]  # fmt: skip
REQUESTS = [
    lambda n: requests.call_tool("t", {"call": n, "a": "é"}),
    lambda n: requests.list_tools(),
    lambda n: requests.read_resource("file:///a"),
    lambda n: requests.listen(tools_list_changed=True, resource_subscriptions=["file:///a"]),
    lambda n: requests.get_prompt("p"),
    lambda n: requests.send_ping(),
    lambda n: requests.send_roots_list_changed(),
    lambda n: requests.set_logging_level("info"),
]
ANSWERS = [{"action": "decline"}, {"roots": []}, {"action": "accept", "content": {}}, core.MCPError(-1, "no")]


class Rig:
    def __init__(self, settings):
        self.transport = ("stdio", "http", "exchanges", "sse")[settings[0] % 4]
        self.revision = core.REVISIONS[(settings[1] - ord("0")) % 5]
        self.raw_start = settings[2] % 4 == 1  # else negotiation is played for it, so that the input reaches deeper
        config = core.Config(strict=settings[3] % 4 == 1, limits=LIMITS, elicitation=True, sampling=True, roots=True)
        binding = {
            "stdio": lambda: core.Stdio(core.Process(["server"])),
            "http": lambda: core.Fallback(core.Streamable(URL, core.Http1(pool_size=3)), core.Sse(URL)),
            "exchanges": lambda: core.Streamable(URL, core.Exchanges()),
            "sse": lambda: core.Sse(URL),
        }[self.transport]()
        self.session = core.Session(binding, config)
        self.now = 0.0
        self.channels, self.shut, self.ids = {}, set(), {}  # channel: its target; and the latest request's id
        self.busy = {}  # channels that are owed a response
        self.calls, self.finished, self.questions, self.written = [], set(), [], Counter()
        self.texts = []
        self.last_id, self.answered, self.closed = 0, False, False

    def drain(self):
        connected = []
        while (output := self.session.poll()) is not None:
            assert not self.closed
            match output:
                case core.Open(channel, target):
                    self.channels[channel] = target
                    connected.append(channel)
                    if isinstance(target, core.HttpExchange):
                        assert target.url.origin == ("https", "a.test", 443)
                        self.wrote(channel, target.body)
                    else:
                        assert target in (core.Tcp("a.test", 443, True), core.Process(["server"]))
                case core.Write(channel, data):
                    assert channel in self.channels and channel not in self.shut
                    self.wrote(channel, data.rpartition(b"\r\n\r\n")[2])
                case core.Close(channel, how):
                    self.shut.add(channel)
                    if how is core.KILL:
                        self.forget(channel)
                case core.Finished(call):
                    assert call not in self.finished
                    our_answer_misfits = self.answered and isinstance(call.error, core.UsageError)
                    assert isinstance(call.error, core.MCPError | None) or our_answer_misfits, repr(call.error)
                    self.finished.add(call)
                    self.texts.append(str(call.error))
                case core.Progressed(call) | core.Changed(call):
                    assert call not in self.finished
                case core.Question():
                    self.questions.append(output)
                case core.Withdrawn(question):
                    self.questions.remove(question)
                case core.Warned(text):
                    self.texts.append(text)
                case core.Closed():
                    self.closed = True
        assert self.session.deadline is None or self.session.deadline > self.now
        for channel in connected:
            self.feed(core.Writable(channel))

    def wrote(self, channel, body):
        self.busy[channel] = None
        message = json.loads(body) if body else {}
        if "method" in message and "id" in message:
            self.last_id = self.ids[channel] = message["id"]
        if message.get("method") == "tools/call":
            self.written[message["params"]["arguments"]["call"]] += 1

    def forget(self, channel):
        self.channels.pop(channel, None)
        self.busy.pop(channel, None)

    def feed(self, input):
        if input.channel in self.channels:
            if isinstance(input, core.Ended):
                self.forget(input.channel)
            self.session.handle(input, self.now)
            self.drain()

    def pick(self, which):
        """0 is the latest to have been written to."""
        channels = list(dict.fromkeys([*reversed(self.busy), *self.channels]))
        return channels[which % len(channels)] if channels else 0

    # The steps

    def raw(self, channel, data):
        if data:
            self.feed(core.Received(channel, data))

    def head(self, channel, status, headers):
        if self.transport == "exchanges":
            if self.busy.pop(channel, False) is None:
                self.feed(core.Received(channel, core.HttpHead(status, headers)))
        else:
            fields = "".join(f"{name}: {value}\r\n" for name, value in headers)
            self.raw(channel, f"HTTP/1.1 {status} X\r\n{fields}\r\n".encode("latin-1"))

    def respond(self, channel, data):
        """`data` is a status, lines of headers, a blank line and a body."""
        head, _, body = data.partition(b"\n\n")
        status, *lines = head.decode("latin-1").split("\n")
        headers = [tuple(line.partition(": ")[::2]) for line in lines]
        status = int(status) if re.fullmatch("[1-9][0-9][0-9]", status) else 500
        self.head(channel, status, [*headers, ("content-length", str(len(body)))])
        if self.transport == "exchanges":
            self.raw(channel, body)
            self.feed(core.Ended(channel))
        else:
            self.busy.pop(channel, None)
            self.raw(channel, body)

    def message(self, channel, data, headers=b""):
        """In whatever way the transport carries one."""
        if self.transport == "stdio":
            self.raw(channel, data + b"\n")
        elif self.transport == "sse":
            self.event(min(self.channels, default=0), data)
        else:
            self.respond(channel, b"200\ncontent-type: application/json" + headers + b"\n\n" + data)

    def stream(self, channel, data):
        self.head(channel, 200, [("content-type", "text/event-stream")])
        self.raw(channel, data)

    def event(self, channel, data):
        self.raw(channel, b"data: " + data + b"\n\n")

    def end(self, channel, data):
        if self.transport != "exchanges":
            self.feed(core.Received(channel, b""))
        if not data:
            self.feed(core.Ended(channel, 1 if self.transport == "stdio" else None))

    def reset(self, channel, data):
        self.feed(core.Exited(channel, -9) if self.transport == "stdio" else core.Ended(channel, "reset"))

    def clog(self, channel, data):
        self.feed(core.Writable(channel, bool(data)))

    def submit(self, which):
        self.calls.append(self.session.submit(REQUESTS[which % len(REQUESTS)](len(self.calls)), self.now))

    def cancel(self, which):
        if self.calls:
            self.session.cancel(self.calls[-1 - which % len(self.calls)], self.now)

    def answer(self, which):
        if self.questions:
            self.answered = True
            self.session.answer(self.questions.pop(0), ANSWERS[which % len(ANSWERS)], self.now)

    def wait(self, which):
        end = self.now + WAITS[which % len(WAITS)]
        for _ in range(MAX_WAKINGS):
            if self.session.deadline is None or self.session.deadline > end:
                self.now = end
                return
            self.now = self.session.deadline
            self.session.handle(core.Tick(), self.now)
            self.drain()

    def negotiate(self):
        def reply(member, headers=b""):
            if self.transport == "sse":
                self.respond(self.pick(0), b"202")
            self.message(self.pick(0), json.dumps({"jsonrpc": "2.0", "id": self.last_id, **member}).encode(), headers)

        if self.transport == "sse":
            self.stream(1, b"event: endpoint\ndata: /messages\n\n")
        if self.revision == core.REVISIONS[-1]:
            about = {"supportedVersions": [self.revision], "resultType": "complete", "ttlMs": 0, "cacheScope": "public"}
            reply({"result": {**about, "capabilities": CAPABILITIES}})
        else:
            reply({"error": {"code": -32601, "message": "Method not found"}})
            about = {"protocolVersion": self.revision, "serverInfo": {"name": "s", "version": "1"}}
            reply({"result": {**about, "capabilities": CAPABILITIES}}, b"\nmcp-session-id: session-1")
            if self.transport in ("http", "exchanges"):
                self.stream(self.pick(0), b"")
            if self.transport != "stdio":
                self.respond(self.pick(self.transport == "http"), b"202")
        assert self.session.server.protocol_version == self.revision


SENDING = {
    "r": Rig.raw, "h": Rig.respond, "j": Rig.message, "e": Rig.stream, "d": Rig.event, "x": Rig.end, "k": Rig.reset,
    "w": Rig.clog,
}  # fmt: skip
STEPS = {**SENDING, "s": Rig.submit, "c": Rig.cancel, "a": Rig.answer, "t": Rig.wait}


def play(data):
    settings, *steps = data.split(b"|")
    rig = Rig(settings.ljust(4, b"0"))
    connecting = rig.session.connect(rig.now)
    rig.drain()
    if not rig.raw_start:
        rig.negotiate()
    for step in steps[:MAX_STEPS]:
        if len(step) < 2 or (name := chr(step[0])) not in STEPS:
            continue
        which = step[1] % 16
        if name in SENDING:
            channel = rig.pick(which)
            id = rig.ids.get(channel, rig.last_id) if rig.transport in ("http", "exchanges") else rig.last_id
            STEPS[name](rig, channel, step[2:].replace(b"@", json.dumps(id).encode()).replace(b"*", b"x" * 600, 9))
        else:
            STEPS[name](rig, which)
        rig.drain()
    rig.session.close(rig.now)
    rig.drain()
    rig.wait(WAITS.index(11))
    assert rig.closed and not rig.channels and not rig.questions and rig.session.deadline is None
    assert rig.finished == {connecting, *rig.calls}
    return rig


def check(data):
    rig = play(data)
    assert all(text.isprintable() and (SECRET not in text or b"k3y" in data) for text in rig.texts)
    if not GROUNDS_TO_REPEAT.search(data):
        for number, call in enumerate(rig.calls):
            if call.request.method == "tools/call":
                assert rig.written[number] <= 1
                assert not isinstance(call.error, core.MCPError) or call.error.may_have_run == bool(rig.written[number])
