"""HTTP/1.1 on TCP channels: framing, the pool, and each timeout."""

import gzip
import json
from unittest.mock import Mock

import pytest

from sansmcp_core import (
    KILL,
    CallCancelledError,
    Close,
    ConnectError,
    ConnectionClosedError,
    Ended,
    Http1,
    HttpError,
    HttpExchange,
    ProtocolError,
    Received,
    RequestTimeoutError,
    Streamable,
    Tcp,
    UsageError,
    Writable,
    Write,
    parse_url,
    requests,
)
from sansmcp_core.http.exchanges import MAX_DRAINING
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.config import Config
from tests.core.bindings.rig import MODERN, URL, HttpRig, encode, failure, log, reply, said, text

BODY = encode(reply(1, text("ok")))
SIZED = b"content-length: %d\r\n\r\n%b" % (len(BODY), BODY)
OK = b"HTTP/1.1 200 OK\r\n"


def pooled(url=URL, mode=MODERN, **settings):
    """With the revision pinned, the first call has the id 1 and opens the first connection."""
    return HttpRig(Streamable(url, Http1(**settings)), mode=mode, roots=True)


def calling(url=URL, **settings):
    rig = pooled(url, **settings)
    return rig, rig.call(), rig.take()


def test_it_is_the_default():
    assert HttpRig(Streamable(URL)).connect().opened == [Tcp("a.test", 443, tls=True)]


@pytest.mark.parametrize(
    ("url", "tcp", "host"),
    [
        ("http://a.test/", Tcp("a.test", 80), "a.test"),
        ("https://a.test:80/", Tcp("a.test", 80, True), "a.test:80"),
        ("http://[::1]:8000/", Tcp("::1", 8000), "[::1]:8000"),
    ],
)
def test_the_address_and_the_framing_headers(url, tcp, host):
    rig, _, request = calling(url)
    assert (rig.opened, request.headers["host"]) == ([tcp], host)
    assert (request.headers["content-length"], request.headers["accept-encoding"]) == (
        str(len(request.body)),
        "identity",
    )


@pytest.mark.parametrize(
    ("headers", "target"), [(None, "/mcp"), ([], "http://a.test/mcp"), ([("via", "me")], "http://a.test/mcp")]
)
def test_a_plain_proxy_is_given_the_full_url_and_its_headers(headers, target):
    _, _, request = calling("http://a.test/mcp", proxy_headers=lambda url: headers)
    assert (request.target, request.headers["host"], "via" in request.headers) == (target, "a.test", bool(headers))


@pytest.mark.parametrize(
    "header",
    [
        ("authorization", "secret\r\nx-forged: 1"),
        ("authorization", "secret\u2603"),
        ("Content-Length", "0"),
        ("transfer-encoding", "chunked"),
    ],
)
def test_a_header_that_http_cannot_carry_is_not_sent_or_quoted(header):
    port, listener = FullPort(Config()), Mock()
    Http1().start(port, HttpExchange("GET", parse_url(URL), [header]), listener)
    port.channels[1](Writable(1))
    assert listener.on_end.call_args.args[0].message == f"A header for {URL} has a name or value that HTTP cannot carry"
    assert not any(isinstance(output, Write) for output in port.outputs)


def test_an_exchange_stopped_in_the_step_that_started_it_writes_nothing():
    port, pool, exchange = FullPort(Config()), Http1(), HttpExchange("GET", parse_url(URL), [])
    pool.start(port, exchange, Mock())
    for input in (Writable(1), Received(1, OK + SIZED)):
        port.channels[1](input)
    port.outputs.clear()
    running = pool.start(port, exchange, listener := Mock())
    running.stop()
    running.stop()
    port.deferred.popleft()()
    assert list(port.outputs) == [Close(1, KILL)] and not listener.mock_calls


@pytest.mark.parametrize("setting", ["pool_size", "connect_timeout", "write_timeout", "read_timeout", "pool_timeout"])
def test_a_setting_must_be_positive(setting):
    with pytest.raises(UsageError, match=setting):
        Http1(**{setting: 0})


@pytest.mark.parametrize("size", [1, 10_000])
@pytest.mark.parametrize(
    ("response", "reused"),
    [
        (OK + SIZED, True),
        (b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK + SIZED, True),
        (OK + b"Content-Encoding: UTF-8\r\nX-Name: caf\xe9\r\n" + SIZED, True),
        (OK + b"transfer-encoding: chunked\r\n\r\n%x;x=1\r\n%b\r\n0\r\ntrailer: 1\r\n\r\n" % (len(BODY), BODY), True),
        (OK + b"connection: close\r\n" + SIZED, False),
        (b"HTTP/1.0 200 OK\r\n" + SIZED, False),
        (OK + SIZED + b"surplus", False),
    ],
    ids=range(7),
)
def test_responses_however_framed_and_cut(response, reused, size):
    rig, call, request = calling()
    for start in range(0, len(response), size):
        request.raw(response[start : start + size])
    rig.call()
    assert said(call) == "ok" and (rig.take().channel == request.channel) == reused != request.cut


@pytest.mark.parametrize("end", [Received(1, b""), Ended(1)])
def test_a_body_that_ends_with_its_connection(end):
    rig, call, request = calling()
    request.raw(OK + b"\r\n" + BODY)
    rig.feed(end)
    assert said(call) == "ok" and not rig.channels


@pytest.mark.parametrize("start", [b"", b"HTTP/1.1 2", OK + SIZED[:-1]])
def test_a_response_that_is_cut_short(start):
    rig, call, request = calling()
    request.raw(start)
    request.raw(b"")
    message = failure(call, ConnectionClosedError, ran=True)
    assert message == f"{URL} closed the connection before its response was complete" and not rig.inbox


@pytest.mark.parametrize(
    "junk",
    [
        b"SSH-2.0-OpenSSH\r\n\r\n",
        b"\x15\x03\x01\x00\x02",
        OK + b"mcp-session-id : secret\r\n\r\n",
        OK + b"x: " + b"y" * 200_000,
    ],
    ids=["ssh", "tls", "bad header", "endless head"],
)
def test_what_is_not_http_is_named_and_not_quoted(junk):
    _, call, request = calling()
    request.raw(junk)
    message = failure(call, ConnectionClosedError, ran=True)
    assert message.startswith(f"{URL} sent invalid HTTP (") and message.endswith("; check the URL's scheme and port")
    assert "secret" not in message and request.cut


@pytest.mark.parametrize("end", [Received(1, b""), Ended(1, "reset")])
@pytest.mark.parametrize("spoke", [False, True])
def test_a_plain_port_that_hangs_up_without_a_word_may_speak_tls(end, spoke):
    rig, call, request = calling("http://a.test:443/")
    if spoke:
        request.stream()
    rig.feed(end)
    assert call.error.message.endswith("use https:// in the URL") != spoke


def test_a_port_that_has_answered_on_another_connection_is_not_suspected_of_tls():
    rig, _, request = calling("http://a.test/")
    request.stream()
    call = rig.call()
    rig.take().reset()
    assert call.error.message.endswith("was lost: reset by peer")


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
def test_a_compressed_body_that_was_not_asked_for(kind):
    _, call, request = calling()
    request.head(200, {"content-type": kind, "content-encoding": "GZIP"}).write(gzip.compress(BODY))
    assert failure(call, ProtocolError, ran=True) == (
        f"{URL} compressed its response (GZIP) although asked not to; "
        "turn that off, or give an httpx2 client as `http_client`"
    )


def test_a_compressed_error_page_leaves_its_status():
    _, call, request = calling()
    request.respond(502, gzip.compress(b"page"), {"content-encoding": "gzip"})
    assert failure(call, HttpError, ran=True) == f"{URL} answered HTTP 502 Bad Gateway"


@pytest.mark.parametrize("news", [Ended(1), Received(1, OK + SIZED)])
def test_a_channel_that_never_connected_has_sent_nothing(news):
    rig = pooled()
    rig.accepting = False
    call = rig.call()
    rig.feed(news)
    assert failure(call, ConnectError, ran=False) == f"Cannot connect to {URL}: the connection closed at once"


# The pool


def test_calls_one_after_another_share_one_connection():
    rig = pooled()
    for number in range(6):
        call = rig.call()
        request = rig.take()
        request.reply(text("")) if number % 2 else request.stream().event(reply(request.id, text(""))).end()
        rig.feed(Writable(1))
        rig.wait(3.9)
        assert said(call) == ""
    assert len(rig.opened) == 1


def test_requests_that_share_a_head_each_have_their_own_length():
    rig = pooled()
    for size in (5, 0, 5, 500):
        rig.call("t", {"a": "%b" * size})
        assert json.loads(rig.take().body)["params"]["arguments"] == {"a": "%b" * size}


def test_an_idle_connection_is_closed_before_the_usual_five_seconds():
    rig, _, request = calling()
    request.reply(text(""))
    rig.wait(4)
    assert not rig.channels


def test_a_connection_that_expired_while_nobody_ticked_is_not_used():
    rig, _, request = calling()
    request.reply(text(""))
    rig.now += 5
    rig.call()
    assert request.cut and rig.take().channel == 2


@pytest.mark.parametrize("news", [Received(1, b""), Ended(1, "reset"), Received(1, b"HTTP/1.1 408 Timeout\r\n\r\n")])
def test_an_idle_connection_that_the_server_ends_is_not_used(news):
    rig, _, request = calling()
    request.reply(text(""))
    rig.feed(news)
    call = rig.call()
    rig.take().reply(text("ok"))
    assert said(call) == "ok" and list(rig.channels) == [2]


@pytest.mark.parametrize(("request_", "again"), [(requests.call_tool("t"), False), (requests.list_tools(), True)])
def test_when_the_servers_close_crosses_our_write_only_a_read_is_repeated(request_, again):
    rig, _, first = calling()
    first.reply(text(""))
    call = rig.submit(request_)
    rig.take().raw(b"")
    assert bool(rig.inbox) == again and (again or call.error.may_have_run)


def test_a_request_that_never_left_a_closed_connection_goes_on_another_and_keeps_its_place():
    rig, _, first = calling(pool_size=1)
    first.reply(text(""))
    call, _ = rig.call(), rig.call()
    lost = rig.take()
    rig.feed(Ended(1, unsent=True))
    [again] = rig.inbox
    again.reply(text("ok"))
    assert (again.channel, again.body, said(call)) == (2, lost.body, "ok")


def test_but_a_new_connection_that_closes_at_once_is_not_tried_for_ever():
    rig, call, _ = calling()
    rig.feed(Ended(1, unsent=True))
    assert isinstance(call.error, ConnectionClosedError) and not rig.inbox


def test_the_pool_is_capped_and_serves_in_order_on_the_same_connections():
    rig = pooled(pool_size=2)
    calls = [rig.call(str(number)) for number in range(6)]
    served = []
    while rig.inbox:
        assert len(rig.inbox) <= 2
        request = rig.take()
        served.append(request.json["params"]["name"])
        request.reply(text(served[-1]))
    assert served == [said(call) for call in calls] == list("012345") and len(rig.opened) == 2


@pytest.mark.parametrize(
    "end",
    [
        lambda rig, call, request: rig.cancel(call),
        lambda rig, call, request: request.reset(),
        lambda rig, call, request: request.raw(b"junk\r\n\r\n"),
    ],
)
def test_however_a_call_ends_its_place_is_freed_once(end):
    rig, call, request = calling(pool_size=1)
    rig.call(), rig.call()
    end(rig, call, request)
    assert len(rig.inbox) == len(rig.channels) == 1


def test_a_call_cancelled_in_the_queue_or_while_connecting_was_not_sent():
    rig = pooled(pool_size=1)
    rig.accepting = False
    connecting, queued = rig.call(), rig.call()
    for call in (queued, connecting):
        rig.cancel(call)
        failure(call, CallCancelledError, ran=False)
    assert len(rig.opened) == 1 and not rig.channels and rig.session.deadline is None


def test_a_full_pool_holds_up_no_reply_cancellation_or_standing_stream():
    rig = pooled(mode="auto", pool_size=1).legacy(standing=True)
    running, _, _ = rig.call(), rig.call(), rig.call()
    rig.take("tools/call").stream().event({"jsonrpc": "2.0", "id": "p", "method": "ping"})
    assert rig.take().json == reply("p", {}) and not rig.inbox
    rig.cancel(running)
    assert sorted(rig.waiting) == ["notifications/cancelled", "tools/call"]


def test_listen_streams_take_no_place_in_the_pool():
    rig = pooled(pool_size=1)
    rig.submit(requests.listen(tools_list_changed=True))
    rig.call()
    rig.submit(requests.listen(prompts_list_changed=True))
    assert len(rig.inbox) == 3


def test_a_server_that_never_ends_its_streams_cannot_use_up_the_sockets(connect_to):
    rig = connect_to(mode=MODERN)
    for _ in range(150):
        rig.call()
        request = rig.take()
        request.stream().event(reply(request.id, text("")))
    assert MAX_DRAINING <= len(rig.channels) <= 100
    rig.feed(Writable(1))
    rig.wait(1)
    assert not rig.channels


def test_an_answer_that_overtakes_its_request_spoils_the_connection():
    rig, call, request = calling()
    rig.feed(Writable(1, ready=False))
    request.respond(413)
    assert request.cut and "413" in failure(call, HttpError, ran=True)


def test_closing_ends_idle_busy_draining_and_queued_alike_at_once():
    rig = pooled(pool_size=3)
    calls = [rig.call() for _ in range(3)]
    rig.take().reply(text(""))
    rig.take().stream().event(reply(2, text("")))
    rig.close()
    assert rig.closed and not rig.channels and all(call.done for call in calls)
    rig, _, _ = calling(pool_size=1)
    queued = rig.call()
    rig.close()
    failure(queued, ConnectionClosedError, ran=False)
    assert rig.closed and not rig.inbox and len(rig.opened) == 1


# Timeouts


def times_out(rig, call, seconds):
    rig.wait(seconds - 0.5)
    assert not call.done
    rig.wait(0.5)
    return call


def test_the_connect_timeout():
    rig = pooled()
    rig.accepting = False
    message = failure(times_out(rig, rig.call(), 30), ConnectError, ran=False)
    assert message.startswith(f"Timed out after 30 s connecting to {URL} (HttpOptions.connect_timeout)")
    assert not rig.channels


def test_the_pool_timeout():
    rig, running, _ = calling(pool_size=1)
    message = failure(times_out(rig, rig.call(), 30), RequestTimeoutError, ran=False)
    assert message == f"Timed out after 30 s waiting for a connection to {URL} (HttpOptions.pool_timeout and pool_size)"
    assert not running.done


def test_the_write_timeout_measures_a_stall_not_the_upload():
    rig, call, request = calling()
    for _ in range(3):
        rig.wait(20)
        rig.feed(Writable(1, ready=False))
    message = failure(times_out(rig, call, 30), RequestTimeoutError, ran=True)
    assert message == f"Timed out after 30 s writing to {URL} (HttpOptions.write_timeout)" and request.cut


def test_the_read_timeout_measures_silence_from_the_end_of_the_upload():
    rig, call, request = calling(read_timeout=10)
    rig.feed(Writable(1, ready=False))
    rig.wait(20)
    rig.feed(Writable(1))
    request.stream()
    for _ in range(3):
        rig.wait(9)
        request.write(": still here\n")
    message = failure(times_out(rig, call, 10), RequestTimeoutError, ran=True)
    assert message == f"Timed out after 10 s reading from {URL} (HttpOptions.read_timeout)"
    assert request.cut and not rig.inbox


def test_a_read_timeout_tells_a_handshake_era_server():
    rig = pooled(mode="auto", read_timeout=10).legacy()
    call = rig.call()
    request = rig.take().stream().event(log("a"), id="1")
    times_out(rig, call, 10)
    [notice] = rig.inbox
    assert notice.json["params"] == {"requestId": request.id, "reason": "timed out"}


def test_a_handshake_that_times_out_is_not_cancelled():
    rig = pooled(mode="legacy", read_timeout=10).connect()
    assert times_out(rig, rig.connecting, 10).error and rig.waiting == ["initialize"]


def test_a_caller_who_chose_a_long_timeout_outlasts_the_read_timeout():
    rig = pooled()
    call = times_out(rig, rig.call(read_timeout_seconds=1000), 1000)
    assert "read_timeout_seconds" in call.error.message


def test_the_read_timeout_pauses_while_a_question_is_open():
    rig = pooled(mode="auto", read_timeout=10).legacy()
    call = rig.call()
    rig.take().stream().event({"jsonrpc": "2.0", "id": "q", "method": "roots/list"})
    rig.wait(105)
    rig.answer({"roots": []})
    assert "read_timeout" in times_out(rig, call, 10).error.message
