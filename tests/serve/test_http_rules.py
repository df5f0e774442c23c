"""The server's side of Streamable HTTP, rule by rule, with no I/O."""

import pytest

from sansmcp_core import UsageError
from sansmcp_core.server.http.settings import ServingOptions
from tests.serve.http_support import USUAL, Endpoint, modern, rpc

PAGE = "https://app.example.com"
GUARDED = {"token": "sesame", "allowed_hosts": ["MCP.example.com:443"], "allowed_origins": [PAGE + ":443/"]}
BEARER = {"authorization": "Bearer sesame"}
NOTICE = rpc("notifications/tools/list_changed")
QUESTION = rpc("elicitation/create", 1)


def outcome(endpoint, request):
    """The status and the error's code of a refusal, or None for a request that got through."""
    if endpoint.delivered:
        assert request.status is None
        return None
    return request.status, endpoint.heard(request)[0]["error"]["code"]


@pytest.mark.parametrize(
    ("options", "headers", "peer", "status"),
    [
        *(({}, {"host": host}, "127.0.0.1", None) for host in ("localhost", "LOCALHOST:1", "[::1]:80", "127.0.0.2:9")),
        *(({}, {"host": host}, "127.0.0.1", 403)
          for host in (None, "a.test", "localhost.a.test", "192.0.2.1", "a@localhost")),
        *(({}, {"origin": page}, "::1", None) for page in ("http://127.0.0.1:8000", "http://localhost:8000")),
        *(({}, {"origin": page}, "::1", 403) for page in ("null", "http://a.test:8000", "http://localhost:3000", PAGE)),
        *(({}, {}, peer, None) for peer in (None, "::ffff:127.0.0.1")),
        *(({}, {}, peer, 403) for peer in ("192.0.2.1", "unknown")),
        *((GUARDED, BEARER | {"host": host}, "192.0.2.1", None) for host in ("mcp.example.com", "192.0.2.7:8000")),
        (GUARDED, BEARER | {"host": "a.test"}, "127.0.0.1", 403),
        (GUARDED, BEARER | {"origin": PAGE}, "127.0.0.1", None),
        (GUARDED, BEARER | {"origin": PAGE + ".a.test"}, "127.0.0.1", 403),
        (GUARDED, {"authorization": "bearer  sesame"}, "127.0.0.1", None),
        *((GUARDED, {"authorization": each}, "127.0.0.1", 401)
          for each in (None, "sesame", "Basic sesame", "Bearer", "Bearer sesam", "Bearer sésame")),
    ],
)  # fmt: skip
def test_who_is_let_in(options, headers, peer, status):
    endpoint = Endpoint(**options)
    request = endpoint.post(rpc("initialize", 0), headers, peer=peer)
    assert (request.status, bool(endpoint.delivered)) == (status, status is None)
    assert request.response_headers.get("www-authenticate", "").startswith("Bearer") == (status == 401)


def test_a_repeated_header_is_taken_for_neither_value():
    assert Endpoint().post(rpc("initialize", 0), [*USUAL.items(), ("Host", "a.test")]).status == 403


def test_only_an_allowed_page_gets_what_a_browser_needs():
    endpoint = Endpoint(**GUARDED)
    asked = endpoint.request("OPTIONS", headers={"origin": PAGE})
    assert (asked.status, asked.response_headers["access-control-allow-origin"]) == (204, PAGE)
    posted = endpoint.post(rpc("initialize", 0), BEARER | {"origin": PAGE})
    assert "mcp-session-id" in posted.response_headers["access-control-expose-headers"]
    other = endpoint.request("OPTIONS", headers={"origin": "https://a.test"})
    assert other.status == 403 and "access-control-allow-origin" not in other.response_headers


@pytest.mark.parametrize(
    "options",
    [{"token": ""}, {"token": "two words"}, {"allowed_hosts": ["a.test"]}, {"allowed_origins": ["*"]},
     {"allowed_origins": "a.test"}, {"token": "t", "allowed_hosts": ["https://a.test"]}, {"max_sessions": 0}],
)  # fmt: skip
def test_options_that_are_refused(options):
    with pytest.raises(UsageError):
        ServingOptions(**options)


def test_the_token_is_not_in_the_repr():
    assert "sesame" not in repr(ServingOptions(**GUARDED))


@pytest.mark.parametrize(
    ("method", "body", "headers", "expected"),
    [
        ("POST", b'\xef\xbb\xbf{"jsonrpc":"2.0","id":0,"method":"initialize"}\r\n', {}, None),
        ("POST", rpc("initialize", 0), {"content-type": "Application/JSON; charset=utf-8", "accept": None}, None),
        ("POST", rpc("initialize", 0), {"content-type": "text/plain"}, (415, -32600)),
        ("POST", rpc("initialize", 0), {"content-encoding": "gzip"}, (415, -32600)),
        ("POST", rpc("initialize", 0), {"accept": "text/html, application/json;q=0"}, (406, -32600)),
        *(("POST", body, {}, (400, -32700)) for body in (b"", b"{", b'"\xff"', b"NaN", b"1" * 5000)),
        *(("POST", b"[" * depth + b"]" * depth, {}, (400, -32600)) for depth in (1, 300, 100_000)),
        *(("POST", body, {}, (400, -32600)) for body in (7, {"method": "ping", "id": 1}, rpc(id=1), rpc(7, 1))),
        *(("POST", rpc("initialize") | {"id": id}, {}, (400, -32600)) for id in (None, True, 1.5, [])),
        ("POST", rpc("tools/list", 1), {}, (400, -32600)),
        ("POST", rpc("tools/list", 1), {"mcp-session-id": "old"}, (404, -32600)),
        ("POST", rpc("tools/list", 1), modern()[1], (400, -32602)),
        ("POST", rpc(id=1, result={}), modern()[1], (400, -32600)),
        ("POST", [modern()[0]], modern()[1], (400, -32600)),
        ("POST", modern()[0], modern()[1] | {"mcp-session-id": "old"}, None),
        ("POST", *modern(version="2099-01-01"), None),  # the server says which revisions it has
        *((method, b"", {}, (405, -32600)) for method in ("GET", "DELETE", "PUT", "OPTIONS")),
        *((method, b"", {"mcp-session-id": "old"}, (404, -32600)) for method in ("GET", "DELETE")),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_what_a_request_must_be(method, body, headers, expected):
    endpoint = Endpoint()
    assert outcome(endpoint, endpoint.request(method, body, headers)) == expected


def test_only_its_own_path_is_served():
    assert [Endpoint().post(*modern(), path=path).status for path in ("/mcp/", "/", "/mcp/x")] == [None, 404, 404]


@pytest.mark.parametrize(
    ("arguments", "headers", "passes"),
    [
        *(({}, {name: value}, False) for name in modern()[1] for value in (None, "other")),
        ({}, {"mcp-name": " =?base64?cm91dGU=?="}, True),
        ({}, {"mcp-name": "=?base64?cm91dGU?="}, False),
        ({"region": "é"}, {"mcp-param-region": "=?base64?w6k=?="}, True),
        ({"region": "é"}, {"mcp-param-region": "é"}, False),
        ({"region": "eu"}, {"mcp-param-region": "EU"}, False),
        ({"region": "eu"}, {}, False),
        ({"region": None}, {"mcp-param-unknown": "x"}, True),
        ({}, {"mcp-param-region": "eu"}, False),
        ({"shard": 42, "dry": True}, {"mcp-param-shard": "42.0", "mcp-param-dry": "true"}, True),
        ({"region": "42"}, {"mcp-param-region": "42.0"}, False),
        ({"shard": 2**53}, {"mcp-param-shard": str(2**53)}, False),
    ],
)
def test_headers_must_agree_with_the_body(arguments, headers, passes):
    endpoint, (body, usual) = Endpoint(), modern("tools/call", 9, name="route", arguments=arguments)
    request = endpoint.post(body, usual | headers)
    assert outcome(endpoint, request) == (None if passes else (400, -32020))
    assert passes or endpoint.heard(request)[0]["id"] == 9


@pytest.mark.parametrize(
    ("code", "status"), [(-32601, 404), (-32602, 400), (-32021, 400), (-32022, 400), (-32603, 200)]
)
def test_an_error_has_a_status_only_outside_a_session(code, status):
    endpoint = Endpoint()
    requests = endpoint.post(rpc("tools/list", 1), endpoint.session()[1]), endpoint.post(*modern())
    for each in endpoint.delivered[-2:]:
        endpoint.do("send", each.caller, rpc(id=1, error={"code": code, "message": ""}), 1)
    assert [each.status for each in requests] == [200, status]


@pytest.mark.parametrize(
    ("accept", "before", "kind", "count"),
    [
        ("*/*", [], "application/json", 1),
        ("*/*", [NOTICE], "text/event-stream", 2),
        ("application/json", [NOTICE], "application/json", 1),
        ("text/event-stream", [], "text/event-stream", 1),
    ],
)
def test_a_response_is_a_stream_when_it_must_be(accept, before, kind, count):
    endpoint, (body, headers) = Endpoint(), modern()
    request = endpoint.post(body, headers | {"accept": accept})
    for message in *before, rpc(id=1, result={}):
        endpoint.do("send", endpoint.delivered[0].caller, message, 1)
    assert (request.response_headers["content-type"], len(endpoint.heard(request))) == (kind, count)
    assert not endpoint.open and endpoint.hung_up == [endpoint.delivered[0].caller]


def test_a_quiet_response_is_kept_alive():
    endpoint = Endpoint()
    request = endpoint.post(*modern())
    endpoint.wait(100)
    assert (request.status, endpoint.bodies[request], endpoint.open) == (200, b":\n\n" * 6, [request])


def test_an_answer_that_json_cannot_carry_still_ends_its_request():
    endpoint = Endpoint()
    request = endpoint.post(*modern())
    endpoint.reply(endpoint.delivered[0].caller, 1, {"mean": float("nan")})
    assert "answer was lost" in endpoint.heard(request)[0]["error"]["message"]


def test_leaving_cancels_only_outside_a_session():
    endpoint = Endpoint()
    endpoint.leave(endpoint.post(rpc("tools/list", 1), endpoint.session()[1]))
    assert endpoint.hung_up == []
    endpoint.leave(endpoint.post(*modern()))
    assert endpoint.hung_up == [endpoint.delivered[-1].caller]


def test_a_cancelled_request_has_its_response_ended():
    endpoint = Endpoint()
    _, headers = endpoint.session()
    request = endpoint.post(rpc("tools/list", 1), headers)
    assert endpoint.post(rpc("notifications/cancelled", params={"requestId": 1}), headers).status == 202
    assert (endpoint.heard(request), endpoint.open) == ([], [])


def test_a_failed_handshake_leaves_no_session():
    endpoint = Endpoint()
    request = endpoint.post(rpc("initialize", 0))
    endpoint.do("send", endpoint.delivered[0].caller, rpc(id=0, error={"code": -32603, "message": "No server"}), 0)
    assert "mcp-session-id" not in request.response_headers and len(endpoint.hung_up) == 1


@pytest.mark.parametrize("version", ["2026-07-28", "1999-01-01"])
def test_a_session_takes_only_revisions_of_its_era(version):
    endpoint = Endpoint()
    assert endpoint.post(rpc("ping", 1), endpoint.session()[1] | {"mcp-protocol-version": version}).status == 400


def test_a_message_of_no_request_takes_the_best_way_that_there_is():
    endpoint = Endpoint()
    caller, headers = endpoint.session()
    endpoint.do("send", caller, NOTICE, None)
    post = endpoint.post(rpc("tools/call", 5), headers)
    endpoint.do("send", caller, NOTICE, None)
    get = endpoint.request("GET", headers=headers)
    endpoint.do("send", caller, NOTICE, None)
    endpoint.leave(post)
    endpoint.do("send", caller, rpc("notifications/progress"), 5)
    endpoint.do("send", caller, QUESTION, 5)
    endpoint.reply(caller, 5)
    assert (endpoint.heard(post), endpoint.heard(get)) == ([NOTICE] * 2, [NOTICE, QUESTION])


def test_what_waits_for_a_stream_is_bounded():
    endpoint = Endpoint()
    caller, headers = endpoint.session()
    for number in range(30):
        endpoint.do("send", caller, rpc("notifications/message", params=[number, "x" * 100_000]), None)
    assert [each["params"][0] for each in endpoint.heard(endpoint.request("GET", headers=headers))] == [*range(20, 30)]


@pytest.mark.parametrize(("revision", "status"), [("2025-03-26", 200), ("2025-06-18", 400)])
def test_batches(revision, status):
    endpoint = Endpoint()
    caller, headers = endpoint.session(revision)
    request = endpoint.post([rpc("ping", 1), rpc("notifications/initialized"), rpc("ping", "1")], headers)
    endpoint.reply(caller, "1")
    endpoint.reply(caller, 1)
    assert (request.status, endpoint.bodies[request].startswith(b"[")) == (status, status == 200)
    assert [each.get("id") for each in endpoint.heard(request)] == (["1", 1] if status == 200 else [None])


def test_a_call_that_its_session_takes_down_is_not_said_never_to_have_run():
    endpoint = Endpoint()
    caller, headers = endpoint.session()
    request = endpoint.post(rpc("tools/call", 1), headers)
    assert endpoint.request("DELETE", headers=headers).status == 200
    assert request.status == 200 and "may have run" in endpoint.heard(request)[0]["error"]["message"]
    assert (endpoint.hung_up, endpoint.post(rpc("ping", 2), headers).status) == ([caller], 404)


def test_a_session_expires_only_while_nothing_is_open():
    endpoint = Endpoint(idle_seconds=100)
    (idle, _), (listening, headers) = endpoint.session(), endpoint.session()
    stream = endpoint.request("GET", headers=headers)
    endpoint.wait(500)
    endpoint.leave(stream)
    endpoint.wait(99)
    assert endpoint.hung_up == [idle]
    endpoint.wait(1)
    assert endpoint.hung_up == [idle, listening]


def test_the_session_that_has_been_idle_longest_makes_room():
    endpoint = Endpoint(max_sessions=2)
    (_, first), (second, _) = endpoint.session(), endpoint.session()
    endpoint.wait(1)
    endpoint.post(rpc("notifications/initialized"), first)
    _, third = endpoint.session()
    assert endpoint.hung_up == [second]
    endpoint.request("GET", headers=first)
    endpoint.leave(endpoint.post(rpc("tools/call", 1), third))
    assert (endpoint.post(rpc("initialize", 0)).status, endpoint.hung_up) == (503, [second])


def test_bodies_are_bounded_each_and_together():
    endpoint = Endpoint(max_body_bytes=100)
    assert endpoint.begin(headers={"content-length": "101"}).status == 413
    requests = [endpoint.begin() for _ in range(5)]
    for request in requests:
        endpoint.do("receive", request, b" " * 90, False)
    endpoint.do("receive", requests[0], b" " * 11, False)
    assert [each.status for each in requests] == [413, None, None, None, 503]
    endpoint.wait(60)
    assert [each.status for each in requests[1:4]] == [408] * 3


def test_open_requests_are_bounded():
    endpoint = Endpoint(max_requests=2)
    requests = [endpoint.post(*modern()) for _ in range(3)]
    endpoint.leave(requests[0])
    assert (requests[2].status, endpoint.post(*modern()).status) == (503, None)


@pytest.mark.parametrize(("size", "seconds"), [(1, 75), (9 << 20, 0)])
def test_a_client_that_stops_reading_is_dropped(size, seconds):
    endpoint = Endpoint()
    endpoint.stalled.add(endpoint.post(*modern()))
    for _ in range(3):
        assert endpoint.open
        endpoint.do("send", endpoint.delivered[0].caller, rpc("notifications/message", params=["x" * size]), 1)
    endpoint.wait(seconds)
    assert not endpoint.open and len(endpoint.hung_up) == 1
