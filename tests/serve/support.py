"""Clients of a bridge that run in its `World`'s time."""

from contextlib import asynccontextmanager

from sansmcp.runtime.driver import Driver
from sansmcp.serve import Bridge
from sansmcp.testing import World
from sansmcp_core import (
    Config,
    Ended,
    Finished,
    Messages,
    Notified,
    Question,
    Received,
    Session,
    Writable,
    requests,
)
from sansmcp_core.protocol.revisions import (
    CLIENT_CAPABILITIES_KEY,
    LATEST,
    MODERN,
    PROTOCOL_VERSION_KEY,
    SINCE_2025_06,
)

EVERYTHING = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
ANSWERS = {
    "elicitation": {"action": "accept", "content": {"name": "Ann"}},
    "sampling": {"role": "assistant", "content": {"type": "text", "text": "Hi"}, "model": "m"},
    "roots": {"roots": [{"uri": "file:///work"}]},
}


def kinds_between(*revisions):
    """The questions that all these revisions have."""
    return [kind for kind in ANSWERS if kind != "elicitation" or all(each in SINCE_2025_06 for each in revisions)]


@asynccontextmanager
async def bridged(server, transport="stdio", **options):
    """A world, and a bridge to its server. Nothing may be left running afterwards."""
    world = World(server, transport)
    async with Bridge(world, **options) as bridge:
        yield world, bridge
    world.check()


class Host:
    """A strict `Session` as a bridge's client, so that whatever its revision lacks fails the call."""

    def __init__(self, bridge, revision, answer=lambda question: ANSWERS[question.kind], shared=False, **settings):
        asks = dict.fromkeys(ANSWERS, answer is not None)
        mode = "auto" if revision in MODERN else revision
        self.session = Session(Messages(one_user=True), Config(mode=mode, **{"strict": True} | asks | settings))
        self.events, self._answer, self._runtime, self._wakers = [], answer, bridge.runtime, set()
        link = _WithoutSession if shared else _Connected
        self._driver = Driver(self.session, bridge.runtime, lambda _, *opening: link(bridge, *opening), self._take)

    def do(self, command, *arguments):
        result = command(*arguments, self._runtime.now())
        self._driver.pump()
        return result

    def submit(self, request):
        return self.do(self.session.submit, request)

    async def call(self, request):
        call = self.submit(request)
        await self.until(lambda: call.done)
        return call.result()

    async def tool(self, name, arguments=None, **options):
        return await self.call(requests.call_tool(name, arguments, **options))

    async def until(self, condition):
        self._wakers.add(waker := self._runtime.waker())
        while not condition():
            await waker.wait()
        self._wakers.remove(waker)

    def seen(self, kind):
        return [event for event in self.events if type(event) is kind]

    @property
    def logs(self):
        return [event.log.data for event in self.seen(Notified) if event.log]

    def _take(self, event):
        self.events.append(event)
        if type(event) is Question and (answer := self._answer(event)) is not None:
            self.do(self.session.answer, event, answer)
        for waker in self._wakers:
            waker.wake()
        assert type(event) is not Finished or event.call.done


class _Connected:
    def __init__(self, bridge, channel, target, report):
        link = bridge.open_peer(None, channel, target, report)
        self.write, self.close = link.write, link.close


class _WithoutSession:
    """As over HTTP: each request is a caller, which is closed by its reply or its cancellation."""

    def __init__(self, bridge, channel, target, report):
        self._bridge, self._channel, self._report, self._callers = bridge, channel, report, {}
        report(Writable(channel))

    def write(self, message):
        if message["method"] == "notifications/cancelled":
            self._end(message["params"]["requestId"])
        else:
            self._callers[message["id"]] = caller = self._bridge.open(self._send, shared=True)
            caller.receive(message)

    def close(self, how):
        for id in list(self._callers):
            self._end(id)
        self._report(Ended(self._channel))

    def _send(self, message, request_id):
        assert request_id is not None, f"a request without a session has no stream for {message}"
        if "method" not in message:
            self._end(request_id)
        self._report(Received(self._channel, message))

    def _end(self, id):
        if id in self._callers:
            self._callers.pop(id).close()


class Wire:
    """A client that sends what it is told to, and keeps what comes."""

    def __init__(self, world, bridge, revision=LATEST, capabilities=EVERYTHING, shared=False):
        self.world, self.revision, self.capabilities = world, revision, capabilities
        self.received, self.about, self.closed, self._last_id = [], [], False, 0
        self.caller = bridge.open(self._keep, lambda: setattr(self, "closed", True), shared)

    def _keep(self, message, request_id):
        self.received.append(message)
        self.about.append(request_id)

    async def start(self):
        if self.revision in MODERN:
            return await self.ask("server/discover")
        info = {"name": "wire", "version": "7"}
        reply = await self.ask(
            "initialize", protocolVersion=self.revision, capabilities=self.capabilities, clientInfo=info
        )
        self.send(method="notifications/initialized")
        return reply

    def send(self, **message):
        self.caller.receive({"jsonrpc": "2.0", **message})

    def request(self, method, **params):
        if self.revision in MODERN:
            meta = {PROTOCOL_VERSION_KEY: self.revision, CLIENT_CAPABILITIES_KEY: self.capabilities}
            params["_meta"] = meta | params.get("_meta", {})
        self._last_id += 1
        self.send(id=f"r{self._last_id}", method=method, params=params)
        return f"r{self._last_id}"

    def replies(self, id):
        return [each for each in self.received if "method" not in each and each["id"] == id]

    def sent(self, method):
        return [each for each in self.received if each.get("method") == method]

    async def ask(self, method, **params):
        """The result or the error, which must come within five seconds."""
        id = self.request(method, **params)
        await self.world.sleep(5)
        [reply] = self.replies(id)
        return reply.get("result", reply.get("error"))
