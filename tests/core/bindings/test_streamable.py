"""Streamable HTTP: what is posted, and the two kinds of reply."""

import json

import pytest

from sansmcp_core import (
    CallCancelledError,
    Changed,
    ConnectionClosedError,
    Gap,
    LimitError,
    Limits,
    Progressed,
    ProtocolError,
    Question,
    ServerError,
    UsageError,
    __version__,
    requests,
)
from tests.core.bindings.rig import LEGACY, MODERN, SESSION, HttpRig, encode, failure, log, refusal, reply, said, text

both_eras = pytest.mark.parametrize("era", [HttpRig.modern, HttpRig.legacy])
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"


def in_json(request, message):
    request.respond(200, message, {"content-type": "application/json"})


def in_a_stream(request, message):
    request.stream().event(message).end()


both_replies = pytest.mark.parametrize("answer", [in_json, in_a_stream])


@both_eras
def test_each_message_is_one_post(connect_to, era):
    rig = era(connect_to())
    rig.call("a"), rig.call("b")
    assert [request.json["params"]["name"] for request in rig.inbox] == ["a", "b"]
    request = rig.take()
    assert (request.method, request.origin, request.target) == ("POST", ("https", "a.test", 443), "/mcp")
    assert request.headers["accept"] == "application/json, text/event-stream"
    assert request.headers["content-type"] == "application/json"
    assert request.headers["user-agent"] == f"sansmcp/{__version__}"


@both_eras
@both_replies
def test_both_kinds_of_reply(connect_to, era, answer):
    rig = era(connect_to())
    call = rig.call()
    request = rig.take()
    answer(request, reply(request.id, text("é")))
    assert said(call) == "é" and not rig.warnings


@pytest.mark.parametrize("kind", ["Text/Event-Stream; charset=UTF-8", "APPLICATION/JSON;charset=utf-8", "text/plain"])
def test_content_types_as_servers_write_them(connect_to, kind):
    rig = connect_to().modern()
    call = rig.call()
    body = encode(reply(2, text("ok")))
    rig.take().respond(200, b"data: %b\n\n" % body if "Event" in kind else b"\n" + body, {"content-type": kind})
    assert said(call) == "ok"


def test_a_stream_carries_notifications_first_and_the_answer_does_not_wait_for_its_end(connect_to):
    rig = connect_to().modern()
    call = rig.call()
    request = rig.take().stream()
    params = {"progressToken": request.json["params"]["_meta"]["progressToken"], "progress": 1}
    request.event({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
    request.event("beat", event="ping").write(": comment\n\n").event(log("a"), event="message")
    assert (len(rig.seen(Progressed)), rig.logs, call.done) == (1, ["a"], False)
    request.event(reply(request.id, text("ok")))
    assert said(call) == "ok" and not rig.warnings
    request.event(log("after the answer"))
    rig.wait(1)
    assert request.cut and rig.logs == ["a"]


def test_a_request_on_a_calls_stream_belongs_to_that_call_and_is_answered_by_a_post(connect_to):
    rig = connect_to(roots=True).legacy()
    call = rig.call()
    rig.take().stream().event({"jsonrpc": "2.0", "id": "q", "method": "roots/list"})
    assert rig.seen(Question)[0].call is call
    rig.answer({"roots": []})
    answer = rig.take("POST")
    assert (answer.json, answer.headers["mcp-session-id"]) == (reply("q", {"roots": []}), SESSION)


@pytest.mark.parametrize(("status", "body"), [(202, ""), (204, ""), (200, "Accepted"), (200, reply(None, {}))])
def test_any_success_accepts_a_notification(connect_to, status, body):
    rig = connect_to().legacy()
    rig.submit(requests.send_notification("notifications/own"))
    request = rig.take()
    request.head(status) if status == 204 else request.respond(status, body)
    assert not rig.warnings


def test_a_stream_in_answer_to_a_notification_is_not_kept(connect_to):
    rig = connect_to().legacy()
    rig.submit(requests.send_notification("notifications/own"))
    request = rig.take().stream()
    rig.wait(1)
    assert request.cut and not rig.warnings


def test_a_refused_notification_is_a_warning(connect_to):
    rig = connect_to().legacy()
    rig.submit(requests.send_notification("notifications/own"))
    rig.take().respond(500)
    assert rig.warnings == [
        "The server did not accept notifications/own: https://a.test/mcp answered HTTP 500 Internal Server Error"
    ]


@pytest.mark.parametrize(
    ("status", "headers", "body", "what"),
    [
        (202, {}, "", "HTTP 202 and no body"),
        (200, {"content-type": "text/html"}, "<html>\nSign in", "HTTP 200 and text/html: <html>\\nSign in"),
        (200, {}, '{"status": "ok"}', 'HTTP 200 and a body: {"status": "ok"}'),
        (200, {}, '{"jsonrpc": "2.0", "id": 99, "result": {}}', "HTTP 200"),
        (200, {}, '{"jsonrpc": "2.0", "id": true, "result": {}}', "HTTP 200"),
    ],
)
def test_a_success_that_holds_no_answer_fails_the_call_at_once(connect_to, status, headers, body, what):
    rig = connect_to(mode=MODERN)
    call = rig.call()
    rig.take().respond(status, body, headers)
    message = failure(call, ProtocolError, ran=True)
    assert message.startswith(f"https://a.test/mcp answered tools/call with {what}")
    assert message.endswith("check that the URL is an MCP endpoint") and call.error.status == status


@both_replies
def test_a_reply_that_is_not_json_fails_its_call(connect_to, answer):
    rig = connect_to().modern()
    call = rig.call()
    answer(rig.take(), encode(reply(2, text("cut")))[:-5])
    assert "not valid JSON" in failure(call, ProtocolError, ran=True) and not rig.warnings


@both_replies
@pytest.mark.parametrize("id", [None, "2", 2.0])
def test_an_error_with_a_missing_or_odd_id_is_charged_to_its_post(connect_to, answer, id):
    rig = connect_to().modern()
    call, sibling = rig.call(), rig.call()
    answer(rig.take(), refusal(id, -32600, "unreadable"))
    assert failure(call, ServerError, ran=True) == "unreadable" and not sibling.done


@both_replies
@pytest.mark.parametrize(("revision", "warnings"), [("2025-03-26", 0), (LEGACY, 1)])
def test_batches(connect_to, answer, revision, warnings):
    rig = connect_to().legacy(revision)
    call = rig.call()
    request = rig.take()
    answer(request, [log("a"), reply(request.id, text("ok"))])
    assert (said(call), rig.logs, len(rig.warnings)) == ("ok", ["a"], warnings)


def test_junk_in_a_batch_does_not_hide_the_answer(connect_to):
    rig = connect_to().legacy("2025-03-26")
    call = rig.call()
    in_json(rig.take(), [5, reply(3, text("ok"))])
    assert said(call) == "ok" and len(rig.warnings) == 1


def test_under_strict_a_flaw_in_a_response_fails_only_its_own_call(connect_to):
    rig = connect_to(strict=True).legacy()
    call, sibling = rig.call(), rig.call()
    rig.take().stream().event("junk")
    assert "refused by `strict`" in failure(call, ProtocolError, ran=True) and not sibling.done


def test_a_broken_reply_to_another_call_does_not_end_this_one(connect_to):
    rig = connect_to().legacy()
    call, other = rig.call(), rig.call()
    request = rig.take().stream().event(encode(reply(4, text("cut")))[:-5])
    request.event(reply(request.id, text("ok")))
    assert said(call) == "ok" and "not valid JSON" in failure(other, ProtocolError, ran=True)


def test_an_answer_that_comes_by_another_way_ends_the_calls_own_stream(connect_to):
    rig = connect_to().legacy(standing=True)
    call = rig.call()
    request = rig.take().stream().event(id="1")
    rig.standing.event(reply(request.id, text("ok")))
    rig.wait(1)
    assert said(call) == "ok" and request.cut and not rig.inbox


def test_a_message_that_cannot_be_encoded_sends_nothing(connect_to):
    rig = connect_to().modern()
    assert isinstance(rig.call("t", {"a": object()}).error, UsageError) and not rig.inbox


# The version header


def test_each_modern_post_names_the_version_of_its_meta(connect_to):
    rig = connect_to().connect()
    probe = rig.inbox[0]
    rig.modern().call()
    for request in (probe, rig.take()):
        assert request.headers["mcp-protocol-version"] == request.json["params"]["_meta"][VERSION_KEY] == MODERN


def test_the_agreed_version_is_on_everything_after_the_handshake(connect_to):
    rig = connect_to().connect()
    rig.take().respond(400)
    assert not {"mcp-protocol-version", "mcp-method"} & set(rig.inbox[0].headers)
    rig.shake_hands("2025-06-18").call()
    request = rig.take()
    request.reply(text(""))
    rig.close()
    for each in (rig.standing, request, rig.take("DELETE")):
        assert each.headers["mcp-protocol-version"] == "2025-06-18" and "mcp-method" not in each.headers


def test_modern_meta_that_a_gateway_passes_on_does_not_leave_the_session(connect_to):
    rig = connect_to().legacy()
    rig.submit(requests.send_request("own/method", {"_meta": {VERSION_KEY: MODERN}}))
    headers = rig.take().headers
    assert (headers["mcp-session-id"], headers["mcp-protocol-version"]) == (SESSION, LEGACY)


# Cancelling


def test_in_the_handshake_era_a_notice_is_posted(connect_to):
    rig = connect_to().legacy()
    call = rig.call()
    request = rig.take()
    rig.cancel(call)
    notice = rig.take("notifications/cancelled")
    assert (notice.json["params"]["requestId"], notice.headers["mcp-session-id"]) == (request.id, SESSION)
    assert request.cut
    failure(call, CallCancelledError, ran=True)


@pytest.mark.parametrize("end", [HttpRig.cancel, lambda rig, call: rig.wait(300)])
def test_in_the_modern_era_the_stream_is_closed_and_nothing_is_posted(connect_to, end):
    rig = connect_to().modern()
    call = rig.call()
    request = rig.take().stream()
    end(rig, call)
    assert call.done and request.cut and not rig.inbox


def test_the_modern_era_has_no_session_get_or_delete(connect_to):
    rig = connect_to(mode=MODERN)
    first = rig.call()
    rig.take().stream({"mcp-session-id": SESSION}).event(id="1").end()
    assert "ended its response stream before the answer" in failure(first, ConnectionClosedError, ran=True)
    rig.call()
    assert "mcp-session-id" not in rig.take("tools/call").headers
    rig.wait(60)
    rig.close()
    assert rig.closed and not rig.inbox


# Broken streams

BREAKS = [
    lambda request: request.reset(),
    lambda request: request.stream().end(),
    lambda request: request.stream().write("data: {").reset(),
    lambda request: request.head(200, {"content-type": "application/json"}).write("{").reset(),
]


@both_eras
@pytest.mark.parametrize("breaks", BREAKS)
def test_a_broken_tool_call_is_never_sent_again_and_harms_no_other(connect_to, era, breaks):
    rig = era(connect_to())
    call, sibling = rig.call(), rig.call()
    request, other = rig.take(), rig.take()
    breaks(request)
    failure(call, ConnectionClosedError, ran=True)
    rig.wait(60)
    other.reply(text("ok"))
    assert said(sibling) == "ok" and not rig.inbox


@pytest.mark.parametrize("breaks", BREAKS)
@pytest.mark.parametrize("request_", [requests.read_resource("file:///a"), requests.call_tool("t", idempotent=True)])
def test_what_may_be_repeated_is_issued_again_under_new_ids_a_bounded_number_of_times(connect_to, breaks, request_):
    rig = connect_to().modern()
    call, ids = rig.submit(request_), []
    while not call.done:
        _, request = rig.next_after()
        ids.append(request.id)
        breaks(request)
    assert ids == [2, 3, 4]
    failure(call, ConnectionClosedError, ran=True)


def test_a_read_succeeds_on_its_second_try(connect_to):
    rig = connect_to().modern()
    call = rig.submit(requests.list_tools())
    rig.take().reset()
    rig.next_after()[1].reply({"tools": []})
    assert call.result().tools == []


def test_a_listen_stream_outlasts_every_timeout_and_is_opened_again_when_it_breaks(connect_to):
    rig = connect_to().modern()
    call = rig.submit(requests.listen(tools_list_changed=True))
    for _ in range(2):
        _, request = rig.next_after("subscriptions/listen")
        params = {"_meta": {"io.modelcontextprotocol/subscriptionId": request.id}, "notifications": {}}
        request.stream().event(
            {"jsonrpc": "2.0", "method": "notifications/subscriptions/acknowledged", "params": params}
        )
        rig.wait(100_000)
        assert not (request.cut or call.done)
        request.reset()
    assert isinstance(rig.seen(Changed)[-1].change, Gap)


# Limits


@both_replies
def test_the_size_limit_is_exact(connect_to, answer):
    rig = connect_to(limits=Limits(max_message_bytes=1000)).modern()
    fits, too_big = rig.call(), rig.call()
    room = 1000 - len(encode(reply(2, text(""))))
    answer(rig.take(), reply(2, text("x" * room)))
    answer(rig.take(), reply(3, text("x" * (room + 1))))
    assert len(said(fits)) == room
    assert failure(too_big, LimitError, ran=True).endswith("1,000 bytes (Limits.max_message_bytes)")


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
def test_an_endless_message_is_cut_at_the_limit_and_not_resumed(connect_to, kind):
    rig = connect_to(limits=Limits(max_message_bytes=10_000)).legacy()
    call = rig.call()
    request = rig.take().head(200, {"content-type": kind}).write("id: 1\n\ndata: ")
    for _ in range(11):
        request.write("x" * 1000)
    rig.wait(10)
    assert request.cut and not rig.inbox
    failure(call, LimitError, ran=True)


def test_the_limit_is_for_each_event_not_the_stream(connect_to):
    rig = connect_to(limits=Limits(max_message_bytes=1000)).modern()
    call = rig.call()
    rig.take().stream().write(f"data: {json.dumps(log('a'))}\n\n" * 100).event(reply(2, text("ok")))
    assert said(call) == "ok" and len(rig.logs) == 100


@both_replies
def test_the_depth_limit(connect_to, answer):
    rig = connect_to().modern()
    call = rig.call()
    answer(rig.take(), '{"jsonrpc":"2.0","id":2,"result":' + "[" * 100_000)
    assert "Limits.max_depth" in failure(call, LimitError, ran=True)
