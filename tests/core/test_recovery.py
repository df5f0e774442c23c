"""Losing the server and finding it again, without running anything twice; and closing."""

import pytest

from sansmcp_core import (
    KILL,
    Closed,
    ConnectionClosedError,
    Exited,
    Finished,
    HttpError,
    Messages,
    Method,
    ProcessError,
    Question,
    Ready,
    ServerError,
    SessionNotFoundError,
    Span,
    StateLost,
    Tick,
    Timeouts,
    UnsupportedError,
    Withdrawn,
    Writable,
    requests,
)
from tests.core.wire import ELICIT, SAID, B, D, E, Wire, both_eras, connected, failure, needs_input

COMPLETE = requests.complete({"type": "ref/prompt", "name": "p"}, {"name": "a", "value": ""}, {"b": "c"})


# A process


@both_eras
def test_a_crash_fails_what_is_pending_and_says_what_may_have_run(revision):
    wire = connected(revision, "stdio")
    sent, safe = wire.call(idempotent=True), wire.submit(requests.list_tools())
    wire.handle(Writable(wire.channel, ready=False))
    unsent = wire.call()
    wire.handle(Exited(wire.channel, -9, "out of memory"))
    errors = [failure(call, ProcessError, "out of memory") for call in (sent, safe, unsent)]
    assert [error.may_have_run for error in errors] == [True, True, False]
    [lost] = wire.heard(StateLost)
    assert (lost.error.exit_code, lost.error.may_have_run) == (-9, None)
    wire.wait(1000)
    assert len(wire.starts) == 1


@pytest.mark.parametrize(("revision", "opening"), [(D, "initialize"), (E, "server/discover")])
def test_the_next_call_starts_it_again_in_the_era_it_had(revision, opening):
    wire = connected(revision, "stdio")
    wire.die()
    call = wire.call()
    assert wire.unread[0]["method"] == opening
    wire.greet(revision)
    wire.serve("tools/call", SAID)
    assert call.result().content
    assert [type(event) for event in wire.events] == [StateLost, Ready, Finished]


def test_a_remembered_era_that_fails_is_forgotten():
    wire = connected(D, "stdio")
    wire.die()
    wire.connect()
    wire.refuse("initialize")
    wire.connect()
    wire.until_sent()
    wire.take("server/discover")


def crash(wire):
    """Make a call that kills the server, and return how long its start was put off."""
    wire.call()
    pause = wire.until_sent()
    wire.greet()
    wire.take("tools/call")
    wire.die()
    return pause


def test_restarts_back_off_and_are_bounded_until_a_pause_has_passed():
    wire = Wire("stdio")
    assert [crash(wire) for _ in range(6)] == [0, 0, 0.25, 0.5, 1, 2]
    wire.wait(59)
    error = failure(wire.call(), ProcessError, "5 new starts in a row have failed (max_restarts)")
    assert error.may_have_run is False
    wire.wait(1)
    assert crash(wire) == 0


@pytest.mark.parametrize("health", ["a call succeeded", "it stayed up"])
def test_a_healthy_spell_clears_the_count(health):
    wire = connected(E, "stdio", max_restarts=1)
    for _ in range(4):
        wire.die()
        wire.call()
        wire.greet()
        wire.serve("tools/call", SAID) if health == "a call succeeded" else (wire.refuse("tools/call"), wire.wait(30))
    assert len(wire.starts) == 5


@pytest.mark.parametrize(
    ("over", "config", "words"),
    [("stdio", {"max_restarts": 0}, "max_restarts is 0"), (Messages(), {}, "cannot be opened again")],
)
def test_restarts_can_be_off(over, config, words):
    wire = connected(E, over, **config)
    wire.die()
    failure(wire.call(), ConnectionClosedError, words)
    assert len(wire.starts) == 1


# Sending again


@pytest.mark.parametrize(
    ("request_", "times"),
    [
        (requests.call_tool("t"), 1),
        (requests.send_request("x/y"), 1),
        (requests.call_tool("t", idempotent=True), 3),
        (requests.send_request("x/y", idempotent=True), 3),
        (requests.read_resource("a:b"), 3),
    ],
)
def test_after_a_break_only_what_is_safe_is_sent_again(request_, times):
    wire = connected(E, "http")
    call, ids = wire.submit(request_), set()
    while not call.done:
        wire.until_sent()
        ids.add((request := wire.take(request_.method))["id"])
        wire.cut(request)
    assert len(ids) == times
    assert failure(call, ConnectionClosedError, "(may have run)").may_have_run is True


def test_what_was_never_written_goes_on_the_next_connection():
    wire = connected()
    wire.handle(Writable(wire.channel, ready=False))
    call = wire.call()
    wire.die("gone")
    wire.greet()
    wire.serve("tools/call", SAID)
    assert call.result().content


def test_with_no_next_connection_the_break_itself_is_the_error():
    wire = connected(E, Messages())
    call = wire.submit(requests.list_tools())
    wire.die("gone")
    assert failure(call, ConnectionClosedError).message == "The transport closed: gone"


@pytest.mark.parametrize("status", [401, 500])
def test_one_failed_call_leaves_its_siblings_alone(status):
    wire = connected(D, "http")
    failed, sibling = wire.call(), wire.call()
    wire.http(wire.take("tools/call"), status)
    wire.serve("tools/call", SAID)
    assert failure(failed, HttpError).status == status
    assert sibling.result().content


# An HTTP session


def test_an_expired_session_gets_one_handshake_and_its_state_back():
    wire = connected(D, "http")
    for request in (requests.set_logging_level("error"), requests.subscribe_resource("a:b")):
        wire.submit(request)
        wire.serve(request.method)
    calls = [wire.call(name) for name in "abc"]
    first, second, late = (wire.take("tools/call") for _ in calls)
    wire.forget_session(first)
    wire.forget_session(second)
    wire.greet(D)
    assert wire.serve("logging/setLevel") == {"level": "error"}
    assert wire.refuse("resources/subscribe") == {"uri": "a:b"}
    wire.forget_session(late)
    assert [wire.serve("tools/call", SAID)["name"] for _ in calls] == ["a", "b", "c"]
    assert all(call.result() for call in calls)
    assert (len(wire.heard(StateLost)), wire.unread) == (1, [])
    assert "resources/subscribe failed after the handshake" in wire.warnings()


def test_a_session_that_always_expires_is_given_up():
    wire = connected(D, "http")
    call = wire.call()
    for _ in range(2):
        wire.forget_session(wire.take("tools/call"))
        wire.until_sent()
        wire.greet(D)
    wire.forget_session(wire.take("tools/call"))
    assert failure(call, SessionNotFoundError, "(not run)").may_have_run is False


def test_if_the_new_handshake_fails_so_does_what_was_in_flight():
    wire = connected(D, "http")
    refused, running = wire.call(), wire.call()
    wire.forget_session(wire.take("tools/call"))
    wire.take("tools/call")
    wire.refuse("initialize", -32603)
    assert failure(refused, ServerError).may_have_run is False
    assert failure(running, ConnectionClosedError).may_have_run is True


def restoring():
    wire = Wire("stdio", mode="legacy", log_level="error")
    call = wire.call()
    wire.greet(D)
    wire.take("logging/setLevel")
    return wire, call


def test_restoring_holds_calls_up_for_a_bounded_time():
    wire, _ = restoring()
    assert wire.until_sent() == 10
    assert [message["method"] for message in wire.unread] == ["notifications/cancelled", "tools/call"]
    assert "were not all set" in wire.warnings()


def test_a_crash_while_restoring_fails_the_calls_that_wait():
    wire, call = restoring()
    wire.die()
    assert failure(call, ProcessError).may_have_run is False
    assert not wire.heard(Ready | StateLost)


# A server that changes its revision


def test_a_refused_version_that_is_still_on_offer_is_tried_once_more():
    wire = connected()
    call = wire.call()
    for method in ("tools/call", "tools/list"):
        wire.refuse(method, -32022, {"supported": [E]})
    wire.serve("tools/call", SAID)
    assert call.result().content


@pytest.mark.parametrize("supported", [[E], [D]])
def test_a_tool_that_passes_on_another_servers_refusal_is_not_run_again(supported):
    wire = connected()
    call = wire.call()
    wire.refuse("tools/call", -32022, {"supported": supported})
    wire.serve("tools/list", {"tools": []})
    assert failure(call, ServerError).may_have_run is True and not (wire.unread or wire.heard(StateLost))


def test_calls_follow_a_server_back_to_the_handshake_era_and_are_written_anew():
    wire = connected(E, "http")
    calls = [wire.call(), wire.submit(COMPLETE), wire.submit(requests.send_request("server/discover"))]
    first, second, third = (wire.unread.pop(0) for _ in calls)
    assert "context" in second["params"]
    for request in (first, third):
        wire.error(request, -32022, {"supported": [B]}, 400)
    check = wire.take("tools/list")
    wire.greet(B)
    wire.error(check, -32022, {"supported": [B]}, 400)
    wire.error(second, -32022, {"supported": [B]}, 400)
    assert list(wire.serve("tools/call", SAID)["_meta"]) == ["progressToken"]
    assert list(wire.take("completion/complete")["params"]) == ["ref", "argument"]
    failure(calls[2], UnsupportedError, f"revision {B} has no server/discover")
    assert len(wire.heard(StateLost)) == 1


def test_and_forward_to_the_modern_era():
    wire = connected(D, "http")
    call, own = wire.call(), wire.submit(requests.send_request(Method("x/y", Span(last=D))))
    wire.refuse("tools/call", -32022, {"supported": [E]}, 400)
    for method in ("x/y", "tools/list", "tools/list"):
        wire.refuse(method, -32022, {"supported": [E]}, 400)
    wire.greet(E)
    assert "io.modelcontextprotocol/protocolVersion" in wire.serve("tools/call", SAID)["_meta"]
    assert call.result().content
    failure(own, UnsupportedError, f"revision {E} has no x/y")


@pytest.mark.parametrize(
    ("code", "status", "probes"), [(-32600, 400, True), (-32602, 400, False), (-32600, 200, False)]
)
def test_an_old_server_s_refusal_fails_the_call_and_the_next_one_probes(code, status, probes):
    wire = connected(E, "http")
    call = wire.call()
    wire.refuse("tools/call", code, status=status)
    failure(call, ServerError)
    wire.call()
    wire.take("server/discover" if probes else "tools/call")


@pytest.mark.parametrize(("mode", "supported"), [(E, [D]), ("auto", ["2099-01-01"])])
def test_a_pinned_or_unshared_revision_is_reported(mode, supported):
    wire = Wire(mode=mode)
    call = wire.call()
    if mode == "auto":
        wire.greet()
    for method in ("tools/call", "tools/list"):
        wire.refuse(method, -32022, {"supported": supported})
    assert (failure(call, ServerError).code, call.error.may_have_run, wire.unread) == (-32022, False, [])


# Keep-alive


def test_pings_go_only_when_asked_for_idle_and_in_the_handshake_era():
    every_minute = Timeouts(ping_interval=60)
    assert connected(D).session.deadline is connected(E, timeouts=every_minute).session.deadline is None
    wire = connected(D, timeouts=every_minute)
    wire.call()
    wire.wait(100)
    wire.serve("tools/call", SAID)
    assert wire.until_sent() == 20
    wire.refuse("ping")  # any answer is a sign of life
    assert wire.until_sent() == 60
    wire.serve("ping", "junk")
    assert "A ping failed" in wire.warnings()
    assert not wire.heard(StateLost)


def test_an_unanswered_ping_is_a_lost_connection():
    wire = connected(D, timeouts=Timeouts(ping_interval=60))
    wire.wait(90)
    [lost] = wire.heard(StateLost)
    assert "did not answer a ping in 30 s" in str(lost.error)


# Closing


def test_closing_ends_every_call_and_question_and_then_all_is_quiet():
    wire = connected(E, "stdio", elicitation=True, validate_tool_results=True)
    asking, checking, pending = wire.call(), wire.call(), wire.call()
    wire.serve("tools/call", needs_input(who=ELICIT))
    wire.serve("tools/call", SAID)
    question = wire.question()
    wire.close()
    for call in (asking, checking, pending):
        assert failure(call, ConnectionClosedError, "The client was closed").may_have_run is True
    assert [message["method"] for message in wire.unread][2:] == ["notifications/cancelled"] * 2
    assert wire.heard(Withdrawn) == [Withdrawn(question)]
    assert [type(event) for event in wire.events] == [Finished] * 3 + [Closed]
    wire.events.clear()
    wire.close()
    wire.handle(Tick())
    assert (wire.events, wire.session.deadline) == ([], None)
    with pytest.raises(ConnectionClosedError, match=r"The client is closed \(not sent\)"):
        wire.call()


@pytest.mark.parametrize("stage", ["unused", "negotiating", "restoring", "backing off"])
def test_closing_works_at_any_stage(stage):
    wire = restoring()[0] if stage == "restoring" else Wire("stdio")
    if stage == "backing off":
        crash(wire), crash(wire)
    call = None if stage == "unused" else wire.call()
    wire.close()
    assert call is None or failure(call, ConnectionClosedError).may_have_run is False
    assert (wire.events[-1], wire.session.deadline) == (Closed(), None)


@pytest.mark.parametrize("answered", [True, False])
def test_closing_waits_a_bounded_time_for_a_question_that_saves_something(answered):
    wire, saved = connected(), []
    question = wire.session._port.ask(Question("save", None, lasting=True), saved.append)
    wire.close()
    if answered:
        wire.answer(question, "done")
    assert wire.until(lambda: Closed() in wire.events) == (0 if answered else 8)
    assert len(saved) + len(wire.heard(Withdrawn)) == 1


def test_a_binding_that_never_finishes_closing_is_cut_off():
    class Stubborn(Messages):
        def open(self, port, owner):
            super().open(port, owner)
            self.port = port

        def close(self):
            self.port.ask(Question("sign-in", None), print)

    wire = connected(E, Stubborn())
    wire.close()
    assert wire.heard(Withdrawn) == [Withdrawn(wire.question())]
    assert wire.until(lambda: wire.heard(Closed)) == 8
    assert wire.closes == [(wire.channel, KILL)]


@pytest.mark.parametrize(
    ("request_", "params"), [(requests.list_prompts(), None), (requests.send_request("x/y", {"a": 1}), {"a": 1})]
)
def test_a_call_with_no_params_or_no_model_for_them_changes_era_as_it_is(request_, params):
    wire = connected(E)
    wire.submit(request_)
    while wire.unread[0]["method"] in (request_.method, "tools/list"):
        wire.refuse(wire.unread[0]["method"], -32022, {"supported": [D]})
    wire.greet(D)
    assert wire.take(request_.method).get("params") == params
