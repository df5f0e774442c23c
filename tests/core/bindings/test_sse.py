"""The HTTP+SSE transport of 2024-11-05, and falling back to it."""

import pytest

from sansmcp_core import (
    CallCancelledError,
    ConnectError,
    ConnectionClosedError,
    Fallback,
    Http1,
    HttpError,
    LimitError,
    Limits,
    ProtocolError,
    ServerError,
    Sse,
    StateLost,
    Streamable,
    requests,
)
from tests.core.bindings.rig import (
    DISCOVERED,
    MODERN,
    URL,
    HttpRig,
    failure,
    initialized,
    log,
    refusal,
    reply,
    said,
    text,
)

OLDEST = "2024-11-05"
ENDPOINT = "/messages?session_id=0123456789"


def either(url, http, headers):
    return Fallback(Streamable(url, http, headers=headers), Sse(url, http, headers=headers))


def open_stream(rig, endpoint=ENDPOINT):
    return rig.take("GET").stream().event(endpoint, event="endpoint")


def accept(rig, what=None):
    request = rig.take(what)
    request.respond(202, "Accepted")
    return request


def shake_hands(rig, stream):
    stream.event(reply(accept(rig, "initialize").id, initialized(OLDEST)))
    accept(rig, "notifications/initialized")
    return stream


def connected(connect_to, **config):
    rig = connect_to(binding=Sse, mode="legacy", **config).connect()
    return rig, shake_hands(rig, open_stream(rig))


def test_posts_go_to_the_endpoint_and_everything_comes_back_on_the_stream(connect_to):
    rig = connect_to(binding=Sse, mode="legacy", headers={"x-key": "k"})
    call = rig.call()
    assert rig.waiting == ["GET"]
    stream = shake_hands(rig, open_stream(rig))
    request = accept(rig, "tools/call")
    assert (stream.target, stream.headers["accept"], stream.headers["x-key"]) == ("/mcp", "text/event-stream", "k")
    assert (request.target, request.headers["content-type"], request.headers["x-key"]) == (
        ENDPOINT,
        "application/json",
        "k",
    )
    stream.event(log("a"), event="message").event("beat", event="ping").event().event(reply(request.id, text("ok")))
    rig.wait(100_000)
    stream.event({"jsonrpc": "2.0", "id": 0, "method": "ping"})
    assert (said(call), rig.logs, rig.take().json, rig.warnings) == ("ok", ["a"], reply(0, {}), [])


@pytest.mark.parametrize(
    ("named", "target"),
    [
        ("messages?s=1", "/v1/messages?s=1"),
        ("?s=1", "/v1/sse?s=1"),
        ("HTTPS://A.test:443/m", "/m"),
        ("/a b\x1b", "/a%20b%1B"),
    ],
)
def test_the_first_endpoint_is_resolved_against_the_url(connect_to, named, target):
    rig = connect_to("https://a.test/v1/sse", Sse).connect()
    open_stream(rig, named).event("/second", event="endpoint")
    rig.wait(3)
    assert [request.target for request in rig.inbox] == [target, target]


@pytest.mark.parametrize("origin", ["https://b.test", "https://a.test:444", "http://a.test"])
def test_an_endpoint_on_another_origin_is_never_contacted(connect_to, origin):
    rig = connect_to(binding=Sse)
    call = rig.call()
    open_stream(rig, origin + ENDPOINT)
    assert failure(call, ProtocolError, ran=False) == (
        f"{URL} named an endpoint on another origin, {origin}, which is not contacted; "
        "have the server name a path alone, or use that origin in the URL if you trust it"
    )
    assert len(rig.opened) == 1 and not rig.channels


def test_an_endpoint_that_is_no_url(connect_to):
    rig = connect_to(binding=Sse).connect()
    open_stream(rig, "ws://a.test" + ENDPOINT)
    assert rig.connecting.error.message == f"{URL} named an endpoint that is no valid URL: ws://a.test/messages"


@pytest.mark.parametrize(
    "answer", [lambda get: get.respond(200, "<html>"), lambda get: get.stream().end(), lambda get: get.stream()]
)
def test_no_endpoint(connect_to, answer):
    rig = connect_to(binding=Sse)
    call = rig.call()
    answer(rig.take())
    rig.wait(10)
    assert failure(call, ConnectError, ran=False).startswith(f"{URL} sent no `endpoint` event: check that")


@pytest.mark.parametrize("status", [400, 404, 405, 406])
def test_a_streamable_http_server_is_suspected_when_the_stream_is_refused(connect_to, status):
    rig = connect_to(binding=Sse)
    call = rig.call()
    rig.take().respond(status, refusal("server-error", -32600, "Missing session ID"))
    message = failure(call, HttpError, ran=False)
    assert "if this is a Streamable HTTP server" in message and "Missing session ID" in message


def test_the_transport_does_not_fix_the_revision(connect_to):
    rig = connect_to(binding=Sse).connect()
    open_stream(rig).event(reply(accept(rig, "server/discover").id, DISCOVERED))
    assert rig.connecting.result().protocol_version == MODERN


def test_a_ping_before_the_endpoint_is_answered_once_there_is_one(connect_to):
    rig = connect_to(binding=Sse).connect()
    stream = rig.take().stream().event({"jsonrpc": "2.0", "id": "p", "method": "ping"})
    assert not rig.inbox
    stream.event(ENDPOINT, event="endpoint")
    assert rig.take().json == reply("p", {})


@pytest.mark.parametrize("answered", [True, False])
def test_calls_do_not_overtake_the_initialized_notice_nor_wait_for_ever(connect_to, answered):
    rig = connect_to(binding=Sse, mode="legacy")
    rig.call()
    open_stream(rig).event(reply(accept(rig).id, initialized(OLDEST)))
    notice = rig.take("notifications/initialized")
    assert not rig.inbox
    if answered:
        notice.respond(202)
    assert rig.next_after("tools/call")[0] == (0 if answered else 10)


def test_an_answer_may_come_before_its_post_is_accepted(connect_to):
    rig, stream = connected(connect_to)
    call = rig.call()
    request = rig.take()
    stream.event(reply(request.id, text("ok")))
    request.respond(202)
    assert said(call) == "ok" and not rig.warnings


@pytest.mark.parametrize(("status", "words"), [(405, "check a proxy's path prefix"), (500, "Internal Server Error")])
def test_a_refused_post_fails_its_call_alone_and_shows_no_session_id(connect_to, status, words):
    rig, stream = connected(connect_to)
    call, sibling = rig.call(), rig.call()
    rig.take().respond(status, "Could not find session 0123456789")
    message = failure(call, HttpError, ran=True)
    assert message.startswith("https://a.test/messages answered") and words in message and "0123" not in message
    stream.event(reply(accept(rig).id, text("ok")))
    assert said(sibling) == "ok"


@pytest.mark.parametrize("response", [(404,), (410, "Session expired"), (400, "Invalid session ID")])
def test_a_forgotten_session_gets_a_new_stream_and_the_old_one_lasts_for_its_calls(connect_to, response):
    rig, old = connected(connect_to)
    running, *refused = rig.call(), rig.call(), rig.call()
    taken, first, late = accept(rig), rig.take(), rig.take()
    first.forgotten(*response)
    new = shake_hands(rig, open_stream(rig, "/second"))
    late.forgotten(*response)
    for request in accept(rig), accept(rig):
        new.event(reply(request.id, text(request.target)))
    assert [said(call) for call in refused] == ["/second"] * 2 and not (old.cut or rig.inbox)
    old.event(reply(taken.id, text("ok")))
    assert said(running) == "ok" and old.cut and len(rig.seen(StateLost)) == len(rig.warnings) == 1


@pytest.mark.parametrize("end", [lambda rig, call, old: old.end(), lambda rig, call, old: rig.cancel(call)])
def test_the_end_of_the_old_streams_call_leaves_the_new_session_alone(connect_to, end):
    rig, old = connected(connect_to)
    running, refused = rig.call(), rig.call()
    accept(rig)
    rig.take().forgotten(404)
    new = shake_hands(rig, open_stream(rig))
    end(rig, running, old)
    new.event(reply(accept(rig, "tools/call").id, text("ok")))
    assert running.error.may_have_run and said(refused) == "ok" and old.cut and not rig.inbox


def test_a_refusal_in_a_session_that_lives_is_the_tools_own(connect_to):
    rig, stream = connected(connect_to)
    call = rig.call()
    rig.take().respond(404, "Order 17 not found")
    stream.event(reply(accept(rig, "tools/list").id, {"tools": []}))
    assert "Order 17" in failure(call, HttpError, ran=True) and not (stream.cut or rig.inbox or rig.warnings)


@pytest.mark.parametrize(
    ("status", "strict", "kind", "ran"), [(400, False, HttpError, True), (404, True, ProtocolError, False)]
)
def test_in_doubt_or_under_strict_the_call_fails_and_the_next_has_a_new_session(connect_to, status, strict, kind, ran):
    rig, old = connected(connect_to, strict=strict)
    call = rig.call()
    rig.take().respond(status)
    rig.take("tools/list").respond(404)
    rig.wait(10)
    assert failure(call, kind, ran=ran) and old.cut and not rig.inbox
    rig.call()
    shake_hands(rig, open_stream(rig))
    assert rig.waiting == ["tools/call"]


def test_a_refused_reply_is_a_warning(connect_to):
    rig, stream = connected(connect_to)
    stream.event({"jsonrpc": "2.0", "id": 0, "method": "ping"})
    rig.take().respond(400)
    assert rig.warnings[0].startswith("The server did not accept a reply: ")


@pytest.mark.parametrize("accepted", [True, False])
def test_cancelling_posts_a_notice_and_lets_go_of_the_post(connect_to, accepted):
    rig, _ = connected(connect_to)
    call = rig.call()
    request = accept(rig) if accepted else rig.take()
    rig.cancel(call)
    rig.wait(1)
    assert rig.take("notifications/cancelled").json["params"]["requestId"] == request.id
    assert accepted or request.cut
    failure(call, CallCancelledError, ran=True)


def test_a_post_held_until_the_work_is_done_neither_cuts_progress_short_nor_delays_a_cancellation():
    rig = HttpRig(Sse(URL, Http1(pool_size=1)), mode="legacy").connect()
    stream = shake_hands(rig, open_stream(rig))
    call = rig.call()
    token = rig.take().json["params"]["_meta"]["progressToken"]
    for step in range(3):
        rig.wait(200)
        params = {"progressToken": token, "progress": step}
        stream.event({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
    assert not call.done
    rig.call()
    rig.cancel(call)
    assert "notifications/cancelled" in rig.waiting


@pytest.mark.parametrize(("end", "words"), [("end", "closed its event stream"), ("reset", "was lost: reset by peer")])
def test_losing_the_stream_ends_the_session_and_the_next_call_starts_another(connect_to, end, words):
    rig, stream = connected(connect_to)
    lost = rig.call()
    accept(rig)
    getattr(stream.event(id="1"), end)()
    assert words in failure(lost, ConnectionClosedError, ran=True) and rig.seen(StateLost) and not rig.inbox
    call = rig.call()
    stream = shake_hands(rig, open_stream(rig, "/second"))
    request = accept(rig, "tools/call")
    stream.event(reply(request.id, text("ok")))
    assert (said(call), request.target) == ("ok", "/second") and "last-event-id" not in stream.headers


@pytest.mark.parametrize("order", [1, -1], ids=["id first", "id last"])
def test_an_oversized_event_fails_its_own_call_alone(connect_to, order):
    rig, stream = connected(connect_to, limits=Limits(max_message_bytes=1000))
    call, sibling = rig.call(), rig.call()
    stream.event(log("x" * 9000)).event(dict(list(reply(2, text("x" * 9000)).items())[::order]))
    stream.event(reply(3, text("ok")))
    assert "max_message_bytes" in failure(call, LimitError, ran=True) and said(sibling) == "ok"
    assert len(rig.warnings) == 1


def test_closing_keeps_the_stream_until_the_notices_have_left_but_hears_no_more(connect_to):
    rig, stream = connected(connect_to, limits=Limits(max_message_bytes=1000))
    rig.call()
    accept(rig)
    rig.close()
    stream.event(log("late")).event(reply(2, text("x" * 2000)))
    assert not (stream.cut or rig.logs or rig.warnings)
    accept(rig, "notifications/cancelled")
    assert stream.cut and rig.closed


def test_the_stream_may_end_while_closing(connect_to):
    rig, stream = connected(connect_to)
    rig.submit(requests.send_notification("notifications/own"))
    rig.close()
    stream.end()
    accept(rig)
    assert rig.closed and not rig.seen(StateLost)


# The probe


def test_an_ignored_probe_costs_three_seconds(connect_to):
    rig = connect_to(binding=Sse).connect()
    stream = open_stream(rig)
    accept(rig, "server/discover")
    rig.wait(3)
    stream.event(reply(accept(rig, "initialize").id, initialized(OLDEST)))
    rig.wait(0.25)
    accept(rig, "notifications/initialized")
    assert rig.connecting.result().protocol_version == OLDEST and not rig.inbox


def test_a_probe_whose_post_is_refused_costs_nothing(connect_to):
    rig = connect_to(binding=Sse).connect()
    stream = open_stream(rig)
    rig.take("server/discover").respond(400, "Could not parse message")
    shake_hands(rig, stream)
    assert rig.connecting.result().protocol_version == OLDEST


@pytest.mark.parametrize("binding", [Sse, either])
@pytest.mark.parametrize("again", [False, True])
def test_a_probe_that_kills_the_stream_is_followed_by_one_new_stream_without_it(connect_to, binding, again):
    rig = connect_to(binding=binding).connect()
    while rig.waiting != ["GET"]:
        rig.take().respond(405)
    stream = open_stream(rig)
    accept(rig, "server/discover")
    stream.reset()
    stream = open_stream(rig, "/second")
    assert rig.waiting == ["initialize"] and rig.inbox[0].target == "/second"
    if again:
        stream.end()
        assert isinstance(rig.connecting.error, ConnectionClosedError) and "GET" not in rig.waiting
    else:
        shake_hands(rig, stream)
        assert rig.connecting.result().protocol_version == OLDEST


# Falling back


@pytest.mark.parametrize("status", [400, 404, 405])
def test_the_order_is_probe_then_initialize_then_get(connect_to, status):
    rig = connect_to(binding=either)
    call = rig.call()
    for expected in ("server/discover", "initialize"):
        assert rig.waiting == [expected]
        rig.take().respond(status)
    stream = open_stream(rig)
    stream.event(refusal(accept(rig, "server/discover").id, -32601))
    shake_hands(rig, stream)
    request = accept(rig, "tools/call")
    stream.event(reply(request.id, text("ok")))
    assert said(call) == "ok" and not any(name.startswith("mcp-") for name in request.headers)


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        ((500,), HttpError),
        ((401,), HttpError),
        ((400, refusal(1, -32020)), ServerError),
        ((200, refusal(1, -32602)), ServerError),
    ],
)
def test_other_refusals_of_the_handshake_do_not_fall_back(connect_to, response, kind):
    rig = connect_to(binding=either, mode="legacy").connect()
    rig.take("initialize").respond(*response)
    assert type(rig.connecting.error) is kind and not rig.inbox


@pytest.mark.parametrize(
    "answer", [lambda get: get.respond(405), lambda get: get.respond(200, "<html>"), lambda get: get.stream()]
)
def test_a_wrong_path_is_reported_as_that_and_the_next_try_starts_from_the_top(connect_to, answer):
    rig = connect_to(binding=either)
    call = rig.call()
    rig.take().respond(404)
    rig.take().respond(404)
    answer(rig.take("GET"))
    rig.wait(10)
    message = failure(call, HttpError, ran=False)
    assert message == f"{URL} answered HTTP 404 Not Found: check the path in the URL, which is often /mcp or /sse"
    assert rig.modern().connecting.result().protocol_version == MODERN


def test_streamable_http_alone_has_nothing_to_fall_back_to(connect_to):
    rig = connect_to(mode="legacy").connect()
    rig.take().respond(405)
    assert rig.connecting.error.status == 405 and not rig.inbox


def test_nor_has_sse(connect_to):
    rig = connect_to(binding=Sse, mode="legacy").connect()
    open_stream(rig)
    rig.take().respond(404)
    assert "sticky sessions" in rig.connecting.error.message and not rig.inbox
