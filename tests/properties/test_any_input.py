"""Any inputs in any order: `handle` never raises, `poll` runs dry, the deadline is ahead, and buffers stay bounded.

No server stands behind these channels. The machine plays a driver that reports whatever it likes.
"""

import gc
import sys
from functools import cache
from types import FunctionType, ModuleType

import pytest
from hypothesis import given, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from wsproto.frame_protocol import FrameProtocol

from sansmcp_core import REVISIONS, Ended, Exited, HttpHead, Limits, Open, Received, Traced, Writable, requests
from sansmcp_core.testing import faults, steps, strategies
from sansmcp_core.testing.pipes import to_bytes
from tests.properties.support import examples
from tests.properties.trial import BINDINGS, OTHER_REQUESTS, Trial

HEADS = [
    HttpHead(status, headers)
    for status in (200, 202, 307, 400, 404, 500)
    for headers in (
        [("content-type", "application/json"), ("mcp-session-id", "other"), ("location", "/mcp/")],
        [("content-type", "text/event-stream")],
        [],
    )
]
PIECES = [
    b"", b"\n", b"\r\n\r\n", b"{", b"}", b"[", b"\xff", b"data: ", b"id: 1\n", b"retry: 0\n\n", b"0\r\n\r\n",
    b"event: endpoint\ndata: /mcp\n\n", b"HTTP/1.1 100 Continue\r\n\r\n", b"HTTP/1.1 101 Up\r\nupgrade: x\r\n\r\n",
]  # fmt: skip
INDEXES = st.integers(0, 3)


@cache
def server_messages(revision):
    valid = strategies.messages(revision)
    return valid | strategies.near_valid(valid)


def head_bytes(head):
    return "".join([f"HTTP/1.1 {head.status} \r\n", *(f"{k}: {v}\r\n" for k, v in head.headers), "\r\n"]).encode()


def wild_machine(name):
    class AnyInput(RuleBasedStateMachine):
        trial = None

        @initialize(
            revision=st.sampled_from(REVISIONS), strict=st.booleans(), head_start=st.sampled_from([1, 0, 0.003])
        )
        def start(self, revision, strict, head_start):
            """A real exchange goes first, so that there is a state worth upsetting. Then the server falls silent."""
            self.revision = revision
            self.trial = Trial(name, [revision], strict=strict, trace=True, prompt=False)
            self.trial.call_tool([steps.Progress(1), steps.Silence()])
            self.trial.request("listen")
            self.trial.advance(head_start)
            self.trial.inject(faults.Lag(float("inf")))

        def feed(self, index, kind, *arguments):
            opened = [entry.channel for _, entry in self.trial.log if type(entry) is Open]
            self.trial._feed(kind(opened[-1 - index % len(opened)], *arguments))

        @rule(data=st.data(), index=INDEXES, aimed=st.none() | INDEXES, framing=st.integers(0, 3))
        def message(self, data, index, aimed, framing):
            message = data.draw(server_messages(self.revision))
            sent = [
                event.message for event in self.trial.events if isinstance(event, Traced) and event.direction == "sent"
            ]
            ids = [each["id"] for each in sent if "id" in each and "method" in each]
            if aimed is not None and ids and "id" in message:
                message = {**message, "id": ids[-1 - aimed % len(ids)]}
            body = to_bytes(message)
            event = b"data: %s\n\n" % body
            if name in ("messages", "stdio"):
                self.feed(index, Received, message if name == "messages" else body + b"\n")
            elif name == "websocket":
                self.feed(index, Received, bytes(FrameProtocol(client=False, extensions=[]).send_data(body)))
            elif name.startswith("exchanges"):
                self.feed(index, Received, event if framing else body)
            else:
                whole = b"HTTP/1.1 200 \r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)
                self.feed(
                    index, Received, [whole, event][framing] if framing < 2 else b"%x\r\n%s\r\n" % (len(event), event)
                )

        @rule(index=INDEXES, head=st.sampled_from(HEADS))
        def head(self, index, head):
            self.feed(index, Received, head if name.startswith("exchanges") else head_bytes(head))

        @rule(index=INDEXES, data=st.sampled_from(PIECES) | st.binary(max_size=8))
        def junk(self, index, data):
            self.feed(index, Received, data)

        @rule(
            index=INDEXES,
            news=st.sampled_from(
                [(Writable,), (Writable, False), (Ended,), (Ended, "reset"), (Ended, 1, "boom"), (Exited, -9)]
            ),
        )
        def news(self, index, news):
            self.feed(index, *news)

        @rule(seconds=st.sampled_from([0, 0.3, 4, 31, 301]))
        def wait(self, seconds):
            self.trial.advance(seconds)

        @rule(kind=st.sampled_from(["tool", *OTHER_REQUESTS]))
        def submit(self, kind):
            self.trial.call_tool() if kind == "tool" else self.trial.request(kind)

        @rule(index=INDEXES, how=st.sampled_from(["cancel", "well", "badly", "raise"]))
        def cancel_or_answer(self, index, how):
            self.trial.cancel_one(index) if how == "cancel" else self.trial.answer_one(index, how)

        def teardown(self):
            if self.trial is not None and sys.exception() is None:
                self.trial.close_in_time()
                self.trial.check_errors()

    return AnyInput


@pytest.mark.parametrize("name", [name for name in BINDINGS if name != "exchanges"])
def test_any_inputs_in_any_order(name):
    run_state_machine_as_test(wild_machine(name), settings=examples(50, 2000, stateful_step_count=12))


@pytest.mark.parametrize("revision", REVISIONS)
@examples(60, 2000)
@given(data=st.data(), strict=st.booleans())
def test_a_result_that_is_nearly_right_ends_its_call_at_once(revision, data, strict):
    method = data.draw(st.sampled_from(list(VERBS)))
    result = data.draw(strategies.near_valid(strategies.results(method, revision)))
    trial = Trial("stdio", [revision], strict=strict)
    trial.script(method, steps.Raw({"jsonrpc": "2.0", "id": ..., "result": result}))
    trial.calls.append(trial.submit(VERBS[method]()))
    trial.advance(1)
    assert trial.calls[0].done
    trial.check_errors()


@pytest.mark.parametrize("revision", REVISIONS)
@examples(30, 1000)
@given(data=st.data())
def test_a_valid_result_arrives_whole_even_under_strict(revision, data):
    method = data.draw(st.sampled_from(list(VERBS)))
    result = data.draw(strategies.results(method, revision))
    trial = Trial("stdio", [revision], strict=True)
    trial.script(method, steps.Reply(result))
    assert trial.call(VERBS[method]()).to_wire() == result


VERBS = {
    "tools/call": lambda: requests.call_tool("tool0"),
    "tools/list": requests.list_tools,
    "prompts/get": lambda: requests.get_prompt("any"),
    "prompts/list": requests.list_prompts,
    "resources/read": lambda: requests.read_resource("file:///any"),
    "resources/list": requests.list_resources,
    "resources/templates/list": requests.list_resource_templates,
    "completion/complete": lambda: requests.complete({"type": "ref/prompt", "name": "p"}, {"name": "a", "value": ""}),
}


def weight(root):
    """The bytes of all the data that `root` keeps alive."""
    seen, queue, total = {id(root)}, [root], 0
    for each in queue:
        total += sys.getsizeof(each)
        for inner in each.__closure__ or () if isinstance(each, FunctionType) else gc.get_referents(each):
            if id(inner) not in seen and not isinstance(inner, type | ModuleType):
                seen.add(id(inner))
                queue.append(inner)
    return total


def request_from_server(number, method):
    return {"jsonrpc": "2.0", "id": f"flood{number}", "method": method}


FLOODS = {
    "pings that are never read back": lambda number: request_from_server(number, "ping"),
    "questions": lambda number: request_from_server(number, "roots/list"),
    "replies to nothing": lambda number: {"jsonrpc": "2.0", "id": f"stray{number}", "result": {}},
    "notifications": lambda number: {"jsonrpc": "2.0", "method": f"notifications/new{number}"},
    "changes": lambda number: {
        "jsonrpc": "2.0",
        "method": "notifications/resources/updated",
        "params": {"uri": f"x:{number}"},
    },
    "one endless message": None,
}


@pytest.mark.parametrize("flood", FLOODS)
@pytest.mark.parametrize("name", ["stdio", "http-stream", "exchanges-stream", "sse", "websocket"])
def test_a_flood_leaves_the_session_no_heavier(name, flood):
    limits = Limits(max_message_bytes=4096, max_open_questions=8, max_queued_replies=8)
    trial = Trial(name, ["2025-11-25"], limits=limits, prompt=False)
    trial.call_tool()
    trial.advance(10)
    [channel] = trial.channels
    trial.inject(faults.Stall(float("inf")))
    frames = FrameProtocol(client=False, extensions=[])

    def pour(numbers):
        for number in numbers:
            data = to_bytes(FLOODS[flood](number)) + b"\n" if FLOODS[flood] else b"x" * 1000
            if name == "websocket":
                data = bytes(frames.send_data(data, fin=FLOODS[flood] is not None))
            elif name != "stdio":
                data = b"data: %s\n" % data
                data = data if name.startswith("exchanges") else b"%x\r\n%s\r\n" % (len(data), data)
            trial._feed(Received(channel, data))
            trial.advance(0)
        return weight(trial.session)

    before = pour(range(400))  # enough to fill what is kept of a body for an error to quote
    assert pour(range(400, 900)) - before < 5000  # ten bytes for each
