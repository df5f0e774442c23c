"""The handshake era's session: its id, its beginning, its expiry and its end."""

from functools import partial

import pytest

from sansmcp_core import (
    CallCancelledError,
    ProtocolError,
    ServerError,
    SessionNotFoundError,
    StateLost,
    Streamable,
    requests,
)
from tests.core.bindings.rig import SESSION, failure, initialized, refusal, reply, said, text

# Any of these may come from a server that has forgotten the session, or from a tool that has run. 3 is the call's id.
REFUSALS = [
    (404,),
    (400,),
    (410,),
    (404, "Sitzung unbekannt"),
    (404, {"detail": "Order 17 not found"}),
    (404, refusal(None, -32001, "Session not found")),
    (400, refusal(3, -32000, "Bad Request: No valid session ID provided")),
    (400, refusal("server-error", -32600, "Bad Request: Invalid session ID")),
    (400, reply(3, text("Session expired") | {"isError": True})),
    (404, {"error": {"code": 1, "message": "no such order", "data": "x" * 60_000}, "id": 3, "jsonrpc": "2.0"}),
]


def session_of(request):
    return request.headers.get("mcp-session-id")


def after_initialize(connect_to):
    """With a call waiting, and neither `notifications/initialized` nor the standing GET answered."""
    rig = connect_to(mode="legacy")
    call = rig.call()
    rig.take("initialize").reply(initialized(), {"mcp-session-id": SESSION})
    return rig, call, rig.take("notifications/initialized"), rig.take("GET")


@pytest.mark.parametrize("id", [SESSION, "caf\xe9", None])
def test_the_id_of_the_handshake_goes_on_every_later_request(connect_to, id):
    rig = connect_to().legacy(session=id)
    rig.call()
    first = rig.take()
    first.reply(text(""), {"mcp-session-id": "not from a handshake"})
    rig.call()
    assert [session_of(request) for request in (rig.standing, first, rig.take())] == [id] * 3


def test_the_id_is_taken_from_a_streamed_handshake(connect_to):
    rig = connect_to(mode="legacy").connect()
    rig.take().stream({"mcp-session-id": SESSION}).event({**reply(1, initialized()), "method": None})
    assert session_of(rig.take("notifications/initialized")) == SESSION


def test_an_id_on_a_refusal_is_not_taken(connect_to):
    rig = connect_to().connect()
    rig.take().respond(400, headers={"mcp-session-id": "stillborn"})
    handshake = rig.take("initialize")
    handshake.respond(200, refusal(handshake.id, -32602), {"mcp-session-id": "stillborn"})
    assert session_of(handshake) is None and rig.connecting.error and not rig.inbox


@pytest.mark.parametrize("order", [1, -1])
def test_calls_wait_until_the_session_has_begun(connect_to, order):
    rig, _, notice, standing = after_initialize(connect_to)
    for step in [partial(notice.respond, 202), standing.stream][::order]:
        assert not rig.inbox
        step()
    assert rig.waiting == ["tools/call"]


def test_neither_wait_is_for_ever(connect_to):
    rig, _, notice, _ = after_initialize(connect_to)
    notice.respond(202)
    assert rig.next_after("tools/call")[0] == 0.25
    rig, *_ = after_initialize(connect_to)
    assert rig.next_after("tools/call")[0] == 10


def test_the_initialized_notice_is_repeated_until_taken_but_calls_wait_for_three_tries_only(connect_to):
    rig, _, notice, standing = after_initialize(connect_to)
    standing.respond(405)
    notice.reset()
    for status in (503, 429):
        assert not rig.inbox
        rig.next_after("notifications/initialized")[1].respond(status)
    rig.take("tools/call").reply(text(""))
    for status in (500, 202):
        rig.next_after("notifications/initialized")[1].respond(status)
    rig.wait(1000)
    assert not rig.inbox and len(rig.warnings) == 1


def test_it_is_not_repeated_once_refused_nor_waited_for_when_closing(connect_to):
    rig, _, notice, _ = after_initialize(connect_to)
    notice.respond(400)
    rig.wait(100)
    assert rig.waiting == ["tools/call"]
    rig, _, notice, _ = after_initialize(connect_to)
    notice.respond(503)
    rig.close()
    assert rig.waiting == ["DELETE"]


def test_a_call_cancelled_while_it_waits_leaves_no_trace(connect_to):
    rig, call, _, _ = after_initialize(connect_to)
    rig.cancel(call)
    rig.wait(20)
    failure(call, CallCancelledError, ran=False)
    assert not rig.inbox


# Expiry


@pytest.mark.parametrize("response", REFUSALS)
def test_an_expired_session_gets_one_handshake_for_all_its_calls(connect_to, response):
    rig = connect_to().legacy(standing=True)
    old_stream = rig.standing
    calls = [rig.call(name) for name in "abc"]
    first, second, late = rig.take(), rig.take(), rig.take()
    first.forgotten(*response)
    second.forgotten(*response)
    calls.append(rig.call("d"))
    assert rig.waiting == ["initialize"] and session_of(rig.inbox[0]) is None and old_stream.cut
    rig.shake_hands(session="second")
    late.forgotten(*response)
    rig.wait(0)
    assert [session_of(request) for request in rig.inbox] == ["second"] * 4
    for request in list(rig.inbox):
        request.reply(text(request.json["params"]["name"]))
    assert [said(call) for call in calls] == list("abcd") and len(rig.seen(StateLost)) == 1


def refused(rig, *response):
    """A call that has met this refusal, and the check of the session that follows."""
    call = rig.call()
    rig.take().respond(*response)
    assert not call.done
    return call, rig.take("tools/list")


@pytest.mark.parametrize("response", REFUSALS)
@pytest.mark.parametrize("answer", [lambda check: check.reply({"tools": []}), lambda check: check.refuse(404, -32601)])
def test_a_refusal_in_a_session_that_lives_is_the_tools_own(connect_to, response, answer):
    rig = connect_to().legacy()
    call, check = refused(rig, *response)
    assert session_of(check) == SESSION
    answer(check)
    rig.wait(10)
    assert (call.error.status, call.error.may_have_run) == (response[0], True) and "check the path" not in str(
        call.error
    )
    assert not (rig.inbox or rig.warnings or rig.seen(StateLost))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((404, "Order 17 not found"), (404, "Session 17 not found")),
        ((404, "订单17未找到"), (404, "会话17未找到")),
        ((400, "no"), (404, "no")),
        ((404, refusal(3, -32603)), (404, refusal(None, -32001))),
    ],
)
def test_a_tool_that_ran_just_before_its_session_ended_is_not_run_again(connect_to, first, second):
    rig = connect_to().legacy()
    call, check = refused(rig, *first)
    check.respond(*second)
    rig.wait(10)
    assert (call.error.status, call.error.may_have_run) == (first[0], True) and not rig.inbox
    rig.call()
    assert session_of(rig.shake_hands(session="second").take("tools/call")) == "second"


def test_refusals_are_alike_whatever_their_ids_and_times(connect_to):
    rig = connect_to().legacy()
    call, check = refused(rig, 404, {"id": 3, "at": "09:59:59", "trace": "a1f-3e", "error": "gone"})
    check.respond(404, {"id": check.id, "at": "10:00:00", "trace": "7c-bb2", "error": "gone"})
    rig.shake_hands().take("tools/call").reply(text("ok"))
    assert said(call) == "ok"


@pytest.mark.parametrize("status", [400, 404])
@pytest.mark.parametrize("fail", [lambda check: check.reset(), lambda check: check.respond(503), lambda check: None])
def test_a_check_that_fails_shows_nothing_and_leaves_the_session_to_the_status(connect_to, status, fail):
    rig = connect_to().legacy()
    call, check = refused(rig, status)
    fail(check)
    rig.wait(5)
    assert (call.error.status, call.error.may_have_run) == (status, True) and not rig.inbox
    assert bool(rig.seen(StateLost)) == (status == 404)


def test_the_check_ends_with_its_call(connect_to):
    rig = connect_to().legacy()
    call, check = refused(rig, 404)
    rig.cancel(call)
    rig.wait(10)
    assert failure(call, CallCancelledError, ran=True) and check.cut and not rig.seen(StateLost)


def test_a_400_to_what_follows_each_handshake_does_not_start_another(connect_to):
    rig = connect_to(log_level="info").legacy()
    rig.take("logging/setLevel").respond(400)
    rig.take("tools/list").reply({"tools": []})
    rig.call()
    assert rig.waiting == ["tools/call"]


def test_a_refused_listing_is_checked_with_a_ping(connect_to):
    rig = connect_to().legacy()
    call = rig.submit(requests.list_tools())
    rig.take().refuse(400, -32603)
    rig.take("ping").reply({})
    assert failure(call, ServerError, ran=True) and not rig.inbox


@pytest.mark.parametrize(("status", "departs"), [(400, True), (404, False), (410, True)])
def test_any_status_but_404_is_a_departure(connect_to, status, departs):
    rig, strict = connect_to().legacy(), connect_to(strict=True).legacy()
    _, call = rig.call(), strict.call()
    for each in (rig, strict):
        each.take().forgotten(status, "No active session")
    assert rig.warnings == [f"The server refused a session that it has forgotten with HTTP {status}, not 404"] * departs
    if departs:
        assert "not 404 (refused by `strict`)" in failure(call, ProtocolError, ran=False)
        strict.call()
    assert strict.waiting == ["initialize"]


@pytest.mark.parametrize("status", [400, 410])
def test_the_standing_stream_finds_out_too(connect_to, status):
    rig = connect_to().legacy(standing=True)
    rig.standing.end()
    rig.next_after("GET")[1].respond(status)
    assert len(rig.seen(StateLost)) == 1


def test_a_call_that_the_old_session_did_take_gets_its_answer(connect_to):
    rig = connect_to().legacy()
    running, _ = rig.call(), rig.call()
    request = rig.take().stream()
    rig.take().forgotten(404)
    rig.shake_hands(session="second")
    request.event(reply(request.id, text("ok")))
    assert said(running) == "ok"


def test_the_new_session_is_not_told_to_cancel_the_old_ones_call(connect_to):
    rig = connect_to().legacy()
    running, _ = rig.call(), rig.call()
    rig.take()
    rig.take().forgotten(404)
    rig.shake_hands(session="second").cancel(running)
    assert rig.waiting == ["tools/call"]


def test_the_log_level_and_subscriptions_are_restored_before_the_call_is_sent_again(connect_to):
    rig = connect_to(log_level="info").legacy()
    rig.take("logging/setLevel").reply({})
    rig.submit(requests.subscribe_resource("file:///a"))
    rig.take().reply({})
    rig.call()
    rig.take().forgotten(404)
    rig.shake_hands(session="second")
    restored = []
    while "tools/call" not in rig.waiting:
        restored += rig.waiting
        rig.take().reply({})
    assert sorted(restored) == ["logging/setLevel", "resources/subscribe"]


def test_a_server_that_forgets_every_session_fails_the_call_in_the_end(connect_to):
    rig = connect_to().legacy()
    call = rig.call()
    for _ in range(2):
        rig.take("tools/call").forgotten(404)
        rig.wait(2)
        rig.shake_hands()
    rig.take("tools/call").forgotten(404)
    assert failure(call, SessionNotFoundError, ran=False).endswith("HTTP 404 Not Found: the session has expired")


def test_a_session_that_is_unknown_from_its_first_notice_is_replaced(connect_to):
    rig, call, notice, _ = after_initialize(connect_to)
    notice.respond(404)
    rig.take("tools/call").forgotten(404)
    rig.wait(1)
    rig.shake_hands(session="second").take("tools/call").reply(text("ok"))
    assert said(call) == "ok"


@pytest.mark.parametrize(("session", "status"), [(None, 400), (None, 404), (SESSION, 422), (SESSION, 500)])
def test_other_refusals_are_not_an_expiry(connect_to, session, status):
    rig = connect_to().legacy(session=session)
    call = rig.call()
    rig.take().respond(status, "no")
    assert call.error.status == status and not (rig.seen(StateLost) or rig.inbox)


# Ending the session


@pytest.mark.parametrize(
    "answer",
    [
        lambda request: request.respond(200),
        lambda request: request.respond(405),
        lambda request: request.reset(),
        lambda request: request.stream().event("bye").end(),
    ],
)
def test_closing_deletes_the_session_whatever_comes_of_it(connect_to, answer):
    rig = connect_to().legacy(standing=True)
    rig.close()
    delete = rig.take("DELETE")
    assert (session_of(delete), rig.standing.cut, rig.closed) == (SESSION, True, False)
    answer(delete)
    assert rig.closed and not rig.warnings


def test_running_calls_are_cancelled_before_the_delete(connect_to):
    rig = connect_to().legacy()
    rig.call()
    rig.take()
    rig.close()
    assert rig.waiting == ["notifications/cancelled"]
    rig.take().respond(500)
    assert rig.waiting == ["DELETE"] and not rig.warnings


def test_closing_is_bounded_when_nothing_is_answered(connect_to):
    rig = connect_to().legacy()
    rig.call()
    rig.close()
    rig.wait(3.9)
    assert rig.waiting == ["tools/call", "notifications/cancelled", "DELETE"] and not rig.closed
    rig.wait(0.1)
    assert rig.closed


@pytest.mark.parametrize(("session", "terminate"), [(None, True), (SESSION, False)])
def test_no_delete_without_a_session_or_when_it_is_to_be_kept(connect_to, session, terminate):
    rig = connect_to(binding=partial(Streamable, terminate_on_close=terminate)).legacy(session=session)
    rig.close()
    assert rig.closed and not rig.inbox


def test_a_session_in_a_revision_that_we_lack_is_deleted(connect_to):
    rig = connect_to(mode="legacy").connect()
    rig.take().reply({**initialized(), "protocolVersion": None}, {"mcp-session-id": SESSION})
    assert rig.connecting.error and session_of(rig.take("DELETE")) == SESSION
