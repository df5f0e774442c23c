"""A `World` that checks the session's promises as it runs.

The invariants, and what holds each:

 1. `handle` never raises, `poll` runs dry, `deadline` is then ahead   `Trial._drain`; test_any_input.py
    and buffers stay within `Limits`                                   test_any_input.py
 2. equal inputs give equal outputs; chunking and early ticks
    change nothing                                                     test_schedules.py, `Replayed`
 3. every call finishes exactly once and nothing about it follows;
    every question is answered or withdrawn                            `World.check`
 4. no id is reused; no round of a tool call runs twice                `Trial.check_server`, `World.check`
 5. output fits the revision's schema                                  test_schedules.py, `AgainstTheSchema`
    `requestState` returns unchanged on its own call; rounds are capped  `World.check`, `Trial.check_rounds`
 6. both sides agree on the era, or connecting fails in bounded time,
    after one reopening at most                                        test_eras.py; `Trial.check_server`
 7. credentials and session ids reach only their origin and no error;
    https never becomes http                                           `Trial.check_secrets`
 8. `close` reaches `Closed` in bounded time and leaves nothing        `Trial.close_in_time`, `World.check`
 9. the cache serves nothing expired, invalidated or needing input     test_cache.py
    one script gives one outcome on every binding                      test_bindings_agree.py
10. a supervised server comes back, and its tools are current          test_supervision.py
11. a stalled host reads before it judges; a hung server piles up
    no channels; a failed save of tokens is made good                  test_pressure.py
"""

import json

from sansmcp.websocket import WebSocket
from sansmcp_core import (
    Changed,
    Config,
    Exchanges,
    Fallback,
    Http1,
    Listening,
    MCPError,
    Open,
    Ready,
    Sse,
    StateLost,
    Streamable,
    Tcp,
    Timeouts,
    UsageError,
    Warned,
    requests,
)
from sansmcp_core.machine.io import HttpExchange
from sansmcp_core.protocol.revisions import MODERN
from sansmcp_core.testing import ScriptedServer, World, faults, steps
from sansmcp_core.testing.invariants import reused_ids
from sansmcp_core.testing.network import Skipped
from tests.properties.support import ANSWERING, REPLIES, answer
from tests.transports.support import WebSocketServerEnd

TOKEN = "secret-token-1234"
MAX_ROUNDS = 2
HARD_CAP = 900
CATCHING_UP = 0.5  # seconds at most, in which a host that has stalled reads before its timers fire
URI = "file:///notes"
BINDINGS = (*World.TRANSPORTS, "fallback", "websocket")
TRANSPORT_OF = {"fallback": "sse", "websocket": "stdio"}  # whose faults apply, for those that `World` does not know
OTHER_REQUESTS = {
    "list": requests.list_tools,
    "read": lambda: requests.read_resource(URI),
    "listen": lambda: requests.listen(tools_list_changed=True, resource_subscriptions=[URI]),
    "ping": requests.send_ping,
    "log": lambda: requests.set_logging_level("info"),
}


def binding_for(name, pool_size=100):
    """None for those that `World` makes itself. The others carry a credential."""
    if name in ("messages", "stdio"):
        return None
    if name == "websocket":
        return WebSocket("wss://mcp.test/mcp", headers={"authorization": f"Bearer {TOKEN}"})
    http = (Exchanges if name.startswith("exchanges") else Http1)(pool_size=pool_size)
    sse, streamable = (
        kind(World.URL, http, headers={"authorization": f"Bearer {TOKEN}"}) for kind in (Sse, Streamable)
    )
    return {"sse": sse, "fallback": Fallback(streamable, sse)}.get(name, streamable)


def is_final(fault):
    """Whether this fault gives an answer that asking again would not be expected to change."""
    if isinstance(fault, faults.Redirect):
        return fault.location is not None or fault.status not in (307, 308)
    return isinstance(fault, faults.Status) and fault.status < 500 and fault.status not in (408, 429)


class Trial(World):
    """Each public method is one move, and takes plain data, so that a run can be written down and played again."""

    def __init__(
        self,
        name,
        revisions,
        *,
        probe="error",
        startup=0,
        prompt=True,
        tasks=False,
        pool_size=100,
        binding=None,
        **config,
    ):
        self.opening = [steps.Task(poll_seconds=20)] if tasks else []
        tools = {f"tool{number}": self.opening for number in range(4)}  # later ones are not in the first listing
        server = ScriptedServer(*revisions, tools=tools, resources={URI: "text"}, probe=probe, startup=startup)
        config = {"timeouts": Timeouts(call=HARD_CAP), **ANSWERING, **config}
        self.config = Config(input_required_max_rounds=MAX_ROUNDS, **config)
        self.name = name
        self.calls = []
        self.tool_calls = {}
        self.oops = KeyError("the callback's own")
        self.answered_badly = self.misled = False
        super().__init__(
            server,
            TRANSPORT_OF.get(name, name),
            binding=binding or binding_for(name, pool_size),
            config=self.config,
            answer=answer if prompt else None,
            max_steps=20_000,
            server_framing=WebSocketServerEnd if name == "websocket" else None,
        )

    # Moves

    def call_tool(self, behaviour=(), timeout=None, idempotent=False):
        name = f"tool{len(self.tool_calls)}"
        self.server.tools[name] = [*self.opening, *behaviour]
        call = self.tool_calls[name] = self.submit(
            requests.call_tool(name, {"for": name}, timeout, idempotent=idempotent)
        )
        self.calls.append(call)
        return call

    def request(self, kind):
        self.calls.append(self.submit(OTHER_REQUESTS[kind]()))
        return self.calls[-1]

    def script(self, method, behaviour):
        behaviour = behaviour if isinstance(behaviour, list) else [behaviour]
        if isinstance(behaviour[-1], steps.Respond):
            # A listing that is refused just as a call was is the evidence that the call did not run: it must not lie.
            behaviour = [*behaviour[:-1], steps.Respond(behaviour[-1].status, "Not in a tool's words")]
        self.server.script(behaviour, method)
        refuses = isinstance(behaviour[-1], steps.Error | steps.Raw | steps.Respond)
        self.misled |= method == "resources/subscribe" and refuses

    def change(self):
        self.server.notify("notifications/resources/updated", {"uri": URI})

    def cancel_one(self, index, spare=None):
        if pending := [call for call in self.calls if not call.done and call is not spare]:
            self.cancel(pending[index % len(pending)])

    def answer_one(self, index, how):
        if self.questions:
            question = self.questions[index % len(self.questions)]
            self.answer(question, {"well": REPLIES[question.kind], "badly": {}, "raise": self.oops}[how])
            self.answered_badly |= how == "badly"

    def finish(self, patiently):
        if patiently:  # 3: with no help from `close`, each call ends by its deadline
            start = self.now
            self.run(lambda: all(call.done or self.is_lasting(call) for call in self.calls))
            assert self.awake_since(start) <= HARD_CAP + 1e-6, "a call outlived its hard cap"
            self.check_recovery()
        self.close_in_time()
        self.advance(400)  # for what is still on its way to the server
        self.check()
        self.check_errors()
        self.check_outcomes()
        self.check_server()
        self.check_rounds()
        self.check_secrets()

    # Checks

    def awake_since(self, start):
        """Seconds, less those in which the host was suspended or catching up."""
        stalls = [(when, fault.seconds + CATCHING_UP) for when, fault in self.log if isinstance(fault, faults.Suspend)]
        lost = sum(max(min(when + seconds, self.now) - max(when, start), 0) for when, seconds in stalls)
        return self.now - start - lost

    def is_lasting(self, call):
        return call.request.method == "subscriptions/listen"

    @property
    def was_refused(self):
        return self.misled or any(is_final(entry) for _, entry in self.log)

    def check_idle(self):
        """For a subclass with something to ask once the faults are over, before any further call."""

    def _drain(self):
        super()._drain()
        deadline = self.session.deadline
        assert deadline is None or deadline > self.now, "the deadline is not in the future"

    def close_in_time(self):
        start = self.now
        self.close()
        assert self.awake_since(start) <= 4 * self.config.timeouts.shutdown + 1e-6, "closing took too long"
        assert not (problems := [*self._referee.complaints, *self._record.problems()]), problems
        assert self._record.finished >= set(self.calls), "a call never finished"

    def check_recovery(self):
        """Once the faults are over the client works again, hears of changes, and holds no channel for nothing."""
        has_one_stream = self.name in ("messages", "stdio", "sse", "websocket")
        if self.config.strict or (self.server.probe != "error" and not has_one_stream):
            return  # garbage may be charged to any later call; no HTTP server is reached if the probe kills it
        if self.name == "fallback" and self.config.mode in MODERN:
            return  # with no negotiation there is no falling back
        self.end_faults()
        self.server._script.clear()
        while self.questions:
            self.answer(self.questions[0], answer(self.questions[0]))
        if self.was_refused:
            self.inject(faults.Kill())  # the client may rightly have given up on part of this session, but not the next
        self.advance(400)  # the longest wait before a new start or stream
        self.check_idle()
        call = self.call_tool()
        self.run(call)
        assert call.error is None, f"the client did not recover: {call.error}"
        self.advance(5)
        listens = [call for call in self.calls if not call.done]
        pinging = self.config.timeouts.ping_interval < 1000
        assert len(self.channels) <= 1 + len(listens) + pinging, "a channel is held for nothing"
        start = len(self.events)
        self.change()
        self.advance(1)
        told = {event.call for event in self.events[start:] if isinstance(event, Changed)}
        promised = {
            event.call
            for event in self.events
            if isinstance(event, Changed)
            and isinstance(event.change, Listening)
            and event.change.honored.resource_subscriptions
        }
        assert told >= promised & set(listens), "a listener is deaf"

    def check_errors(self):
        """Each error is one that the manual names, or the callback's own."""
        for call in self.calls:
            if not (call.error is None or isinstance(call.error, MCPError) or call.error is self.oops):
                if not (isinstance(call.error, UsageError) and self.answered_badly):
                    raise call.error

    def check_outcomes(self):
        for name, call in self.tool_calls.items():
            if call.error is None:
                assert json.loads(call.result().content[0].text) == {"for": name}, "a call got another's answer"
            elif isinstance(call.error, MCPError):
                assert call.error.may_have_run is not None, "an error does not say whether the call may have run"

    def check_server(self):
        assert not any(type(entry) is Skipped for _, entry in self.log), "the client wrote what is no message"
        assert not reused_ids(self.server), "an id was used twice"
        if self.config.mode in ("auto", "legacy"):
            assert {event.protocol_version for event in self.events if isinstance(event, Ready)} <= {
                *self.server.revisions
            }

    def check_rounds(self):
        assert all(each.round <= MAX_ROUNDS for each in self.server.ran), "the rounds passed their cap"

    def check_secrets(self):
        for _, entry in self.log:
            if type(entry) is Open and isinstance(target := entry.target, Tcp | HttpExchange):
                origin = (target.tls, target.host, target.port) if isinstance(target, Tcp) else target.url.origin
                assert origin in ((True, "mcp.test", 443), ("https", "mcp.test", 443)), f"{target} was contacted"
        errors = [event.error for event in self.events if isinstance(event, StateLost)]
        errors += [call.error for call in self.calls if call.error is not None]
        texts = [event.text for event in self.events if isinstance(event, Warned)]
        for text in texts + [f"{error} {vars(error)}" for error in errors]:
            assert "secret-" not in text, f"a secret is in: {text}"
