"""An HTTP failure is one line that says what to fix, whether the call may have run, and no secret."""

import pytest

from sansmcp_core import ConnectionClosedError, HttpError, ProtocolError, ServerError, SessionNotFoundError
from tests.core.bindings.rig import SESSION, STREAM, encode, failure, initialized, refusal, reply, said, text


def answered(rig, *response):
    call = rig.call()
    rig.take().respond(*response)
    assert not rig.inbox
    return call


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (304, "Not Modified"),
        (400, "Bad Request"),
        (401, "Unauthorized: sign in or supply credentials"),
        (403, "Forbidden: the credentials do not allow this"),
        (404, "Not Found: check the path in the URL, which is often /mcp or /sse"),
        (405, "Method Not Allowed: check the path in the URL, which is often /mcp or /sse"),
        (406, "Not Acceptable"),
        (407, "Proxy Authentication Required: supply the proxy's credentials"),
        (429, "Too Many Requests"),
        (500, "Internal Server Error"),
        (502, "Bad Gateway"),
        (503, "Service Unavailable"),
        (599, ""),
    ],
)
def test_a_status_alone_may_come_from_a_tool_that_ran(connect_to, status, words):
    rig = connect_to().modern()
    call = rig.call()
    request = rig.take().head(status)
    request.end()
    assert failure(call, HttpError, ran=True) == f"https://a.test/mcp answered HTTP {status} {words}".strip()
    assert call.error.status == status and not rig.inbox


@pytest.mark.parametrize(
    ("status", "headers", "ran"),
    [
        (401, {"www-authenticate": "Bearer"}, False),
        (403, {"www-authenticate": 'Bearer error="insufficient_scope"'}, False),
        (405, {"allow": "GET"}, False),
        (407, {"proxy-authenticate": "Basic"}, False),
        (429, {"retry-after": "1"}, True),
        (307, {"location": "https://b.test/mcp"}, False),
        (307, {}, True),
        (303, {"location": "/done"}, True),
        (403, {"www-authenticate": "Bearer"}, True),
        (503, {"retry-after": "1"}, True),
    ],
)
def test_with_the_header_that_asks_for_it_anew_the_call_did_not_run(connect_to, status, headers, ran):
    assert answered(connect_to().modern(), status, "", headers).error.may_have_run is ran


def test_retry_after_and_the_start_of_the_body_are_kept(connect_to):
    page = "<h1>Down</h1>\r\n\x1b[2J  for now " + "x" * 5000
    call = answered(connect_to().modern(), 503, page, {"retry-after": "120"})
    message = failure(call, HttpError, ran=True)
    assert "Service Unavailable; Retry-After is 120; it said: <h1>Down</h1> \\x1b[2J for now xx" in message
    assert (call.error.retry_after, call.error.body, len(message) < 350) == ("120", page[:1000], True)


@pytest.mark.parametrize("status", [400, 404, 500])
@pytest.mark.parametrize("id", [2, None, "server-error"])
def test_a_json_rpc_error_in_the_body_is_the_servers_own(connect_to, status, id):
    call = answered(connect_to().modern(), status, refusal(id, -32601, "unknown\nforged line", {"a": 1}))
    assert failure(call, ServerError, ran=True) == "unknown\nforged line"
    assert (call.error.code, call.error.data, call.error.status) == (-32601, {"a": 1}, status)


@pytest.mark.parametrize("status", [401, 429, 502])
def test_a_status_that_the_caller_acts_on_outranks_the_body(connect_to, status):
    call = answered(connect_to().modern(), status, refusal(2, -32000, "slow down"))
    assert type(call.error) is HttpError and "slow down" in call.error.message


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"code": 400, "message": "a gateway's own"}},
        {"jsonrpc": "2.0", "error": "words"},
        {"jsonrpc": "2.0", "error": {"code": "E1"}},
        [1],
        b"\xff\xfe",
        "[" * 50_000,
        '{"jsonrpc":"2.0","error":{"code":1,"data":' + "[" * 300 + "]" * 300 + "}}",
    ],
    ids=range(7),
)
def test_any_other_body_is_only_quoted(connect_to, body):
    assert "; it said: " in failure(answered(connect_to().modern(), 400, body), HttpError, ran=True)


def test_the_status_outranks_a_break_in_the_body(connect_to):
    rig = connect_to().modern()
    call = rig.call()
    rig.take().head(502).write("Bad").reset()
    assert failure(call, HttpError, ran=True).endswith("502 Bad Gateway; it said: Bad")


def test_an_endless_error_body_is_cut(connect_to):
    rig = connect_to().modern()
    call = rig.call()
    request = rig.take().head(500).write("x" * 70_000)
    assert request.cut and call.error.status == 500


def test_an_error_body_that_stalls_is_not_waited_for(connect_to):
    rig = connect_to().modern()
    call = rig.call()
    request = rig.take().head(401, {"content-type": "text/event-stream"}).write("who")
    rig.wait(2)
    assert request.cut and failure(call, HttpError, ran=True).endswith("it said: who")


@pytest.mark.parametrize(("status", "kind"), [(200, ProtocolError), (500, HttpError), (404, SessionNotFoundError)])
def test_a_page_that_repeats_the_request_shows_no_secret(connect_to, status, kind):
    headers = {"Authorization": "Bearer secret-token", "X-Key": "secret-key"}
    rig = connect_to("https://me:secret@a.test/mcp?v=1&key=secret%2Fquery", headers=headers)
    page = f"key=secret%2Fquery secret/query Bearer secret-token secret-key {SESSION} v=1"
    call = rig.call()
    rig.take().respond(400)
    while not call.done:
        rig.shake_hands()
        while rig.inbox and rig.waiting != ["initialize"]:
            rig.take().respond(status, page)
        if not call.done:
            rig.wait(2)
    assert type(call.error) is kind
    assert "key=<hidden> <hidden> Bearer <hidden> <hidden> <hidden> v=1" in call.error.message
    everything = repr((call.error, vars(call.error), rig.events, rig.opened))
    assert "secret" not in everything and SESSION not in everything


def test_the_servers_own_error_does_not_repeat_the_session_id(connect_to):
    call = answered(connect_to().legacy(), 500, refusal(None, -32603, f"{SESSION} is broken"))
    assert call.error.message == "<hidden> is broken"


@pytest.mark.parametrize("body", ['{"error":"bad secret-key"}', '{"why":"secret-key secret-crumb"}'])
@pytest.mark.parametrize("headers", [{}, STREAM])
def test_nor_does_a_gateway_that_says_200_show_a_secret(connect_to, body, headers):
    rig = connect_to(headers={"X-Key": "secret-key", "Cookie": "a=secret-crumb; b=2"}).modern()
    call = answered(rig, 200, body, headers)
    assert "<hidden>" in call.error.message and "secret" not in repr((call.error, rig.warnings))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("id: 1\n\n: beat\n\n", "before the answer"),
        (": beat\n\nevent: error\r\ndata: over quota\r\n\r\n", "; it last sent: event: error\\ndata: over quota"),
        ("data: {'id': 2}\n\n", "; it last sent: data: {'id': 2}"),
        ('data: {"id":2}\n', '; it last sent, without the blank line that ends an event: data: {"id":2}'),
    ],
)
def test_a_stream_that_ends_with_no_answer_is_quoted(connect_to, body, words):
    assert failure(answered(connect_to().modern(), 200, body, STREAM), ConnectionClosedError, ran=True).endswith(words)


@pytest.mark.parametrize("strict", [False, True])
def test_a_reply_in_an_event_of_another_type_ends_its_call(connect_to, strict):
    rig = connect_to(strict=strict).legacy(standing=True)
    calls = rig.call(), rig.call()
    first, second = rig.take().stream(), rig.take().stream()
    first.event(reply(first.id, text("ok")), event="response")
    rig.standing.event(refusal(second.id, 1, "over quota"), event="error")
    if strict:
        assert all("as an event of type" in failure(call, ProtocolError, ran=True) for call in calls)
    else:
        assert (said(calls[0]), calls[1].error.message, len(rig.warnings)) == ("ok", "over quota", 2)


@pytest.mark.parametrize("trace", [False, True])
def test_harmless_departures_in_http_are_warnings_while_tracing(connect_to, trace):
    rig = connect_to(trace=trace, mode="legacy")
    call = rig.call()
    rig.take().reply(initialized())
    rig.take("notifications/initialized").respond(200)
    rig.take("GET").respond(405)
    request = rig.take("tools/call")
    request.respond(200, encode(reply(request.id, text(""))), {"content-type": "text/plain"})
    assert call.result() and len(rig.warnings) == 2 * trace


def test_strict_refuses_the_wrong_content_type(connect_to):
    call = answered(connect_to(strict=True).legacy(), 200, encode(reply(3, text(""))), {"content-type": "text/plain"})
    assert "Content-Type other than application/json" in failure(call, ProtocolError, ran=True)


@pytest.mark.parametrize("status", [200, 204])
def test_strict_refuses_the_wrong_status_for_a_notification(connect_to, status):
    rig = connect_to(strict=True, mode="legacy")
    call = rig.call()
    rig.take().reply(initialized())
    rig.take("notifications/initialized").head(status)
    assert f"notifications/initialized with HTTP {status}, not 202" in failure(call, ProtocolError, ran=False)
