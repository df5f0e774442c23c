"""Whatever the two revisions, the faults and the other callers: each call ends once, no tool runs twice, and nothing
reaches the wrong caller. The last test plants bugs, to show that this would notice."""

import asyncio
from collections import Counter
from contextlib import nullcontext
from functools import partial
from itertools import product
from math import inf
from typing import NamedTuple
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, Phase, given, settings, strategies as st

from sansmcp.serve import Bridge
from sansmcp.testing import ScriptedServer, World, steps
from sansmcp_core import REVISIONS, ProcessError, Progressed, Question, Timeouts, requests
from sansmcp_core.bridge import calls, translation
from sansmcp_core.bridge.caller import Caller
from sansmcp_core.bridge.ledger import Ledger
from sansmcp_core.protocol.revisions import LATEST, LATEST_LEGACY, MODERN
from sansmcp_core.testing import strategies
from sansmcp_core.testing.conversation import ScriptedConversation
from tests.serve.support import Host, kinds_between

HOSTS = 3
ENDINGS = [None, steps.Crash(), None, None, steps.Silence(), steps.Error(-32020), steps.Error(-32022, "No", {})]


class Planned(NamedTuple):
    host: int
    pause: float  # before it is made
    steps: list  # seconds, "tell", or kinds of question
    ending: object
    thinking: float  # before each answer
    cancelled_after: float | None


class Case(NamedTuple):
    transport: str
    faults: list
    calls: list[Planned]
    sharing: bool  # modern callers have no connection of their own
    deaf: bool  # the server goes on with a call that is cancelled


@st.composite
def cases(draw, ours, theirs):
    transport = draw(st.sampled_from(["stdio", "stdio", "http-stream"]))
    kinds = kinds_between(ours, theirs)
    step = st.sampled_from([(kinds[0],), 3, "tell", tuple(kinds), 0.5, ("roots",), 40, 400])
    call = st.builds(
        Planned,
        st.integers(0, HOSTS - 1),
        st.sampled_from([0, 1, 10]),
        st.lists(step, min_size=1, max_size=3),
        st.sampled_from(ENDINGS),
        st.sampled_from([0, 2, 700]),
        st.sampled_from([None, 0.7, None]),
    )
    faults = draw(st.just([]) | strategies.schedules(transport))
    sharing = draw(st.sampled_from([True, True, False]))
    return Case(transport, faults, draw(st.lists(call, min_size=2, max_size=5)), sharing, draw(st.booleans()))


def behaviour(number, plan):
    """All that the tool sends bears the number of its call, and so do the answers."""
    params = {
        "elicitation": {"message": "?", "requestedSchema": {"type": "object", "properties": {}}},
        "sampling": {"messages": [], "maxTokens": 1},
        "roots": {},
    }
    methods = {"elicitation": "elicitation/create", "sampling": "sampling/createMessage", "roots": "roots/list"}
    for step in plan.steps:
        if step == "tell":
            yield steps.Progress(number)
            yield steps.Notify("notifications/message", {"level": "info", "data": number})
        elif isinstance(step, tuple):
            marked = {"_meta": {"x/call": number}}
            yield steps.Ask([{"method": methods[kind], "params": params[kind] | marked} for kind in step])
        else:
            yield steps.Delay(step)
    yield plan.ending or steps.Reply(str(number))


def answer_to(question):
    answers = {
        "elicitation": {"action": "accept"},
        "sampling": {"role": "assistant", "content": {"type": "text", "text": ""}, "model": "m"},
        "roots": {"roots": []},
    }
    return answers[question.kind] | {"_meta": {"x/call": question.params.meta["x/call"]}}


class WatchedBridge(Bridge):
    """Counts the replies to each request, and sends each answer to a round twice, as a careless client might."""

    def __init__(self, world):
        super().__init__(world)
        self.replies, self.withdrawn, self.replays, self.late = Counter(), set(), [], []

    def open(self, send, on_closed=None, shared=False):
        def counted(message, request_id):
            if request_id is not None and self.replies[caller, request_id]:
                self.late.append(message)
            if "method" not in message:
                self.replies[caller, message["id"]] += 1
            send(message, request_id)

        def receive(message):
            params = message.get("params", {})
            if message.get("method") == "notifications/cancelled":
                self.withdrawn.add((caller, params["requestId"]))
            elif "method" in message and "id" in message:
                self.replies[caller, message["id"]] += 0
            deliver(message)
            if shared and "requestState" in params:
                Bridge.open(self, lambda reply, _: self.replays.append(reply), shared=True).receive(message)

        def close():
            self.withdrawn.update(key for key in self.replies if key[0] is caller)
            hang_up()

        caller = super().open(counted, on_closed, shared)
        deliver, hang_up, caller.receive, caller.close = caller.receive, caller.close, receive, close
        return caller


async def play(ours, theirs, case):
    bugs = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: bugs.append(context))
    tools = {f"tool{number}": [*behaviour(number, plan)] for number, plan in enumerate(case.calls)}
    world = World(server := ScriptedServer(theirs, tools=tools), case.transport, faults=case.faults)
    async with WatchedBridge(world) as bridge:

        def later(seconds, *command):
            bridge.runtime.call_at(world.now + seconds, partial(*command))

        def new_host(revision, shared):
            def think(question):
                seconds = case.calls[question.params.meta["x/call"]].thinking
                later(seconds, host.do, host.session.answer, question, answer_to(question))

            # It waits for ever, so that only the bridge can end its calls.
            patient = {"read_timeout_seconds": inf, "timeouts": Timeouts(call=inf, probe=inf, startup=inf)}
            host = Host(bridge, revision, think, shared, log_level="debug", input_required_max_rounds=99, **patient)
            return host

        hosts = [new_host(ours, case.sharing and ours in MODERN) for _ in range(HOSTS - 1)]
        hosts.append(new_host(LATEST, shared=True))
        made = []
        for number, plan in enumerate(case.calls):
            await world.sleep(plan.pause)
            host = hosts[plan.host]
            made.append(host.submit(requests.call_tool(f"tool{number}")))
            if plan.cancelled_after:
                later(plan.cancelled_after, host.do, host.session.cancel, made[-1])
        await world.sleep(5 * Timeouts().call)

        assert all(call.done for call in made), "a call has not ended"
        assert not bridge.late, "a message came after the reply"
        for key, count in bridge.replies.items():
            assert count == 1 or (count == 0 and key in bridge.withdrawn), f"a request has had {count} replies"
        assert all("error" in reply for reply in bridge.replays), "a requestState was good twice"
    assert not bugs
    assert max(Counter((ran.name, ran.round) for ran in server.ran).values(), default=1) == 1, "a tool ran twice"
    for index, host in enumerate(hosts):
        heard = [each.params.meta["x/call"] for each in host.seen(Question)]
        heard += [each.progress for each in host.seen(Progressed)] + host.logs
        assert all(case.calls[number].host == index for number in heard), "a caller heard of another's call"
    for ran in server.ran:
        assert all(f"tool{each['_meta']['x/call']}" == ran.name for each in ran.answers if "error" not in each)
    is_calm = not case.faults and all(plan.ending != steps.Crash() for plan in case.calls)
    for number, (plan, call) in enumerate(zip(case.calls, made, strict=True)):
        assert call.error is not None or call.result().text == str(number)
        is_in_time = plan.thinking < 600 and 400 not in plan.steps
        if is_calm and plan.ending is None and not plan.cancelled_after and is_in_time:
            assert call.error is None, "a call failed for no reason"
    world.end_faults()
    world.check()


def check(ours, theirs, narrowed=lambda case: case, **tuning):
    @settings(**tuning, suppress_health_check=list(HealthCheck), report_multiple_bugs=False)
    @given(cases(ours, theirs).map(narrowed))
    def holds(case):
        with patch.object(ScriptedConversation, "cancel", lambda *_: None) if case.deaf else nullcontext():
            asyncio.run(play(ours, theirs, case))

    holds()


@pytest.mark.parametrize("ours, theirs", [*product(REVISIONS, REVISIONS)])
def test_the_promises_hold(ours, theirs):
    is_latest = {ours, theirs} <= {LATEST, LATEST_LEGACY}
    check(ours, theirs, max_examples=max(settings().max_examples // (2 if is_latest else 10), 2))


def all_sharing(case):
    """The hardest setting, so that a planted bug shows within a few cases."""
    return case._replace(transport="stdio", faults=[], sharing=True, deaf=True)


def guess_the_newest(self):
    return next((sent.request for sent in reversed(self._sent.values())), None)


def forget_at_once(self, call, finished=Ledger.finished):
    finished(self, call)
    self._given_up.clear()


def start_anew(self, request, resume=Caller._resume):
    if request.raw["requestState"] in self._upstream.held:
        return resume(self, request)
    request.raw = translation.without(request.raw, "requestState")
    return self._serve(request)


def try_again(self, call, finished=calls.ForwardedCall.finished):
    if isinstance(call.error, ProcessError) and not hasattr(self, "retried"):
        self.retried = True
        self._upstream.submit(self._sent, self)
    else:
        finished(self, call)


def only_good_news(self, call, finished=calls.ForwardedCall.finished):
    if call.error is None:
        finished(self, call)


def answer_twice(self, request, outcome, end=Caller.end):
    for _ in range(1 + isinstance(outcome, Exception)):
        end(self, request, outcome)


@pytest.mark.parametrize(
    "owner, name, bug, complaint",
    [
        (Ledger, "asker", guess_the_newest, "another's call"),
        (Ledger, "finished", forget_at_once, "another's call"),
        (Caller, "_resume", start_anew, "good twice"),
        (calls.ForwardedCall, "finished", only_good_news, "has not ended"),
        (calls.ForwardedCall, "finished", try_again, "ran twice"),
        (Caller, "end", answer_twice, "after the reply"),
    ],
)
def test_a_planted_bug_is_found(monkeypatch, owner, name, bug, complaint):
    monkeypatch.setattr(owner, name, bug)
    with pytest.raises(AssertionError, match=complaint):
        check(LATEST, LATEST_LEGACY, all_sharing, max_examples=1000, derandomize=True, phases=[Phase.generate])
