"""The machines behind `--faults`, between our own client and a scripted server, in virtual time."""

import json
from collections import Counter

import pytest
from hypothesis import given, strategies as st

from sansmcp_core import (
    Close,
    Closed,
    Config,
    Ended,
    Open,
    Process,
    Question,
    Session,
    Stdio,
    Streamable,
    Tick,
    Write,
    requests,
)
from sansmcp_core.protocol.numbers import digits_of, read_exactly
from sansmcp_core.server.http.callers import Delivered, HungUp
from sansmcp_core.server.http.responder import HttpResponder
from sansmcp_core.server.http.settings import ServingOptions
from sansmcp_core.testing import ScriptedServer, World, steps, strategies
from sansmcp_core.testing.faults import (
    Cancel,
    Cut,
    Expire,
    Hang,
    Kill,
    Lag,
    Linger,
    Redirect,
    Split,
    Status,
    Wait,
    When,
)
from sansmcp_core.testing.live import Applied, Counted, LivePipes, LivePort, ToClient, only_live
from tests.properties.support import ANSWERING, answer, examples

ERAS = ["2025-11-25", "2026-07-28"]


class Run:
    """On stdio each process has a machine of its own, which is told what the earlier ones counted."""

    def __init__(self, server, transport, schedule):
        self.server, self.schedule, self.now = server, schedule, 0.0
        self.conversations, self.counted, self.applied, self.fronts = {}, [], [], {}
        self.port, binding = None, Stdio(Process(["serve"], env={}))
        if transport == "http":
            ids = map(str, range(10_000))
            self.port = LivePort(schedule, HttpResponder(ServingOptions(max_body_bytes=10_000), ids.__next__))
            self.port.start([], 0, 0)
            binding = Streamable("http://localhost/mcp")
        self.session, self.closed = Session(binding, Config(**ANSWERING)), False

    def call(self, name, **arguments):
        call = self.session.submit(requests.call_tool(name, arguments), self.now)
        self.until(lambda: call.done)
        return call

    def close(self):
        self.session.close(self.now)
        self.until(lambda: self.closed)

    def until(self, done):
        for _ in range(100_000):
            machines = [self.session, *([self.port] if self.port else self.fronts.values())]
            if not any(map(self.step, machines)):
                if done():
                    return
                self.now = min(each.deadline for each in machines if each.deadline is not None)
                for machine in machines:
                    machine.handle(Tick(), self.now)
        raise AssertionError("The run does not end")

    def step(self, machine):
        match output := machine.poll():
            case Open(channel):
                self.fronts[channel] = front = self.port or LivePipes(self.schedule)
                if self.port is None:
                    front.start(self.counted, self.now, self.now)
                front.accept(channel, "127.0.0.1", self.now)
            case Write(channel, data) if channel in self.fronts:
                self.fronts[channel].receive(channel, data, self.now)
            case Close(channel) if channel in self.fronts:
                self.end(channel, Ended(channel, None if self.port else -15))
            case ToClient(news) if news.channel in self.fronts:
                self.end(news.channel, news) if isinstance(news, Ended) else self.session.handle(news, self.now)
            case Delivered(caller, message):
                self.serve(machine, caller, message)
            case HungUp(caller):
                self.conversations.pop(caller, None)
            case Counted():
                self.counted.append(output)
            case Applied(fault):
                self.applied.append(fault)
            case Question():
                self.session.answer(output, answer(output), self.now)
            case Closed():
                self.closed = True
        return output is not None

    def end(self, channel, news):
        self.fronts.pop(channel).receive(channel, b"", self.now)
        self.session.handle(news, self.now)

    def serve(self, front, caller, message):
        conversation = self.conversations[caller] = self.conversations.get(caller) or self.server.connect(self.now)
        conversation.receive(message, self.now)
        while (said := conversation.poll()) is not None:
            front.send(caller, said.what, said.about, self.now)


def outcome(call):
    return call.error and (type(call.error).__name__, call.error.may_have_run)


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize(
    ("transport", "fault"),
    [
        *((transport, When(event, fault)) for transport in ("stdio", "http") for event, fault in [
            ("written", Kill()), ("finished", Kill()), ("half-sent", Kill()), ("finished", Cut()),
            ("started", Lag(400)), ("written", Hang(5)), ("written", Split([3])),
        ]),
        *(("http", When("written", fault)) for fault in (Status(502, True), Status(503), Expire(), Redirect())),
    ],
    ids=str,
)  # fmt: skip
def test_a_fault_does_to_a_call_what_it_does_in_a_world(revision, transport, fault):
    world, run = (
        World(ScriptedServer(revision), transport, faults=[fault]),
        Run(ScriptedServer(revision), transport, [fault]),
    )
    world.run(expected := world.submit(requests.call_tool("echo", {})))
    assert (outcome(run.call("echo")), len(run.server.ran)) == (outcome(expected), len(world.server.ran))
    assert run.applied == [fault.then]


def test_on_stdio_a_schedule_goes_on_in_the_next_process():
    run = Run(ScriptedServer(), "stdio", [When("finished", Kill(), nth) for nth in (1, 3)])
    assert [run.call("echo").error is None for _ in range(4)] == [False, True, False, True]


def test_a_request_that_is_too_large_is_not_gathered():
    run = Run(ScriptedServer(), "http", [])
    assert run.call("echo", text="x" * 20_000).error.status == 413
    assert (run.call("echo", text="x" * 2_000_000).error.status, run.server.ran) == (None, [])


@pytest.mark.parametrize(("schedule", "ends_at"), [([], 1), ([Linger()], 60)])
def test_at_the_end_of_the_input_the_last_answers_are_sent(schedule, ends_at):
    (pipes := LivePipes(schedule)).start([], 0, 0)
    pipes.accept(1, None, 0)
    pipes.receive(1, b'{"jsonrpc":"2.0","id":1,"method":"ping"}\n', 0)
    pipes.receive(1, b"", 0)
    [caller] = [each.caller for each in iter(pipes.poll, None) if isinstance(each, Delivered)]
    pipes.send(caller, {"id": 1, "result": {}}, 1, 1)
    assert pipes.poll().news.data == b'{"id":1,"result":{}}\n'
    assert (pipes.poll() is None) == bool(schedule)
    pipes.handle(Tick(), ends_at)
    assert ToClient(Ended(1, 0)) in iter(pipes.poll, None)


def test_a_batch_on_stdio_is_passed_on():
    (pipes := LivePipes([])).start([], 0, 0)
    pipes.accept(1, None, 0)
    pipes.receive(1, json.dumps(batch := [{"jsonrpc": "2.0", "id": 1, "method": "ping"}]).encode() + b"\n", 0)
    assert [each.message for each in iter(pipes.poll, None) if isinstance(each, Delivered)] == [batch]


def test_a_drawn_schedule_loses_what_cannot_be_played_or_leads_elsewhere():
    drawn = [
        When("asked", [Cancel(), Cut()]),
        When("waiting", Cut()),
        Wait(1),
        Redirect(307, "https://a.test"),
        Kill(orphan=True),
    ]
    assert only_live(drawn) == [When("asked", Cut()), Wait(1)]


@examples(60)
@given(st.sampled_from(ERAS), st.sampled_from(["http", "http", "stdio"]), st.data())
def test_under_any_schedule_each_call_ends_and_runs_at_most_once(revision, transport, data):
    server = ScriptedServer(revision, tools={"echo": (), "ask": [steps.Progress(1), steps.Ask()]})
    run = Run(server, transport, only_live(data.draw(strategies.schedules(transport))))
    calls = [run.call(name, number=number) for number, name in enumerate(["echo", "ask", "echo", "ask"])]
    run.close()
    runs = Counter(ran.arguments["number"] for ran in server.ran if not ran.round)
    for number, call in enumerate(calls):
        assert runs[number] in ([1] if call.error is None else [0, 1] if call.error.may_have_run else [0])


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_number_that_a_float_cannot_hold_crosses_whole(transport):
    amount = read_exactly(digits := "12345678901234567890.123456789")
    server = ScriptedServer(tools={"pay": steps.Reply({"content": [], "structuredContent": {"left": amount}})})
    result = Run(server, transport, []).call("pay", amount=amount).result()
    assert digits_of(server.ran[0].arguments["amount"]) == digits_of(result.structured_content["left"]) == digits
