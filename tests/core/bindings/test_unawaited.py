"""What a hung or failing HTTP server can make the client hold: notices, replies, and bodies that nobody wants."""

import tracemalloc

import pytest

from sansmcp_core import Http1, LimitError, Limits, Sse, Streamable
from sansmcp_core.bindings.streamable import posts
from tests.core.bindings.rig import MODERN, URL, HttpRig, encode, failure, initialized, log, reply, said, text
from tests.core.bindings.test_sse import connected

CANCELLED = "notifications/cancelled"


@pytest.fixture(params=[Streamable, Sse])
def session(request, connect_to):
    """A rig in a handshake-era session, and the stream on which the server sends unasked."""
    if request.param is Sse:
        return connected(connect_to)
    rig = connect_to().legacy(standing=True)
    return rig, rig.standing


def cancel_calls(rig, count):
    for _ in range(count):
        call = rig.call()
        request = rig.take("tools/call")
        rig.cancel(call)
        if not request.cut:
            request.respond(202)


def ping(stream, id):
    stream.event({"jsonrpc": "2.0", "id": id, "method": "ping"})


def test_cancellations_that_hang_are_few_at_once_and_are_given_up(session):
    rig, _ = session
    cancel_calls(rig, 200)
    rig.wait(29)
    assert rig.waiting == [CANCELLED] * 32 and len(rig.channels) == 1 + 32
    rig.wait(1)
    assert len(rig.channels) == 1
    assert rig.warnings[0] == f"The server did not accept {CANCELLED}: it did not answer within 30 s"


def test_a_server_that_is_only_slow_gets_every_cancellation_in_order(session):
    rig, _ = session
    cancel_calls(rig, 200)
    ids = []
    while rig.inbox:
        ids.append((notice := rig.take(CANCELLED)).json["params"]["requestId"])
        notice.respond(202)
    assert len(ids) == 200 and ids == sorted(ids) and not rig.warnings


def test_their_queue_is_bounded_too(session, monkeypatch):
    monkeypatch.setattr(posts, "MAX_UNAWAITED", 40)
    rig, _ = session
    cancel_calls(rig, 41)
    assert rig.warnings == [f"The server did not accept {CANCELLED}: it has yet to take 40 earlier ones"]


def test_replies_have_bounds_of_their_own(session):
    rig, stream = session
    cancel_calls(rig, 50)
    rig.inbox.clear()
    for id in range(200):
        ping(stream, id)
    assert [request.id for request in rig.inbox] == list(range(64))
    rig.wait(300)
    assert len(rig.channels) == 1


def test_a_reply_that_meets_a_passing_fault_is_posted_again(session):
    rig, stream = session
    ping(stream, "p")
    rig.take().reset()
    rig.next_after()[1].respond(503, headers={"retry-after": "7"})
    waited, again = rig.next_after()
    again.respond(202)
    rig.wait(100)
    assert (waited, again.json) == (7, reply("p", {})) and not (rig.inbox or rig.warnings)


@pytest.mark.parametrize(("status", "tries"), [(503, 6), (400, 1)])
def test_but_not_for_ever_nor_once_refused(session, status, tries):
    rig, stream = session
    ping(stream, "p")
    for _ in range(tries):
        rig.next_after()[1].respond(status)
    rig.wait(100)
    assert not rig.inbox and len(rig.warnings) == 1


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "12"}, 12),
        ({"retry-after": "Mon, 01 Mar 2027 12:01:00 GMT", "date": "Mon, 01 Mar 2027 12:00:00 GMT"}, 60),
        ({"retry-after": "Mon, 01 Mar 2027 11:00:00 GMT", "date": "Mon, 01 Mar 2027 12:00:00 GMT"}, 0),
        ({"retry-after": "Mon, 01 Mar 2027 12:01:00 GMT"}, None),
        ({"retry-after": "soon"}, None),
        ({}, None),
    ],
)
def test_retry_after_is_read_in_both_its_forms(connect_to, headers, seconds):
    rig = connect_to(mode=MODERN)
    call = rig.call()
    rig.take().respond(429, headers=headers)
    assert call.error.retry_after_seconds == seconds


def test_an_earlier_sessions_initialized_notice_stops_trying(connect_to):
    rig = connect_to(mode="legacy").connect()
    handshake = rig.take("initialize")
    handshake.reply(initialized(), {"mcp-session-id": "first"})
    hung = rig.take("notifications/initialized")
    rig.take("GET").respond(405)
    rig.call()
    rig.next_after("tools/call")[1].forgotten(404)
    rig.wait(1)
    rig.shake_hands(session="second")
    assert hung.cut


def test_the_body_of_an_accepted_notice_is_not_kept():
    rig = HttpRig(Streamable(URL, Http1())).legacy()
    cancel_calls(rig, 1)
    notice = rig.take().head(200)
    tracemalloc.start()
    try:
        for _ in range(100):
            notice.write(b"x" * 65536)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def announce(request, length, kind):
    fields = {"content-type": kind, "content-length": str(length)}
    if hasattr(request, "exchange"):
        request.head(200, fields)
    else:
        request.raw(("HTTP/1.1 200 OK\r\n" + "".join(f"{k}: {v}\r\n" for k, v in fields.items()) + "\r\n").encode())


@pytest.mark.parametrize(("length", "refused"), [(1000, False), (1001, True), (10**19, True)])
def test_an_answer_that_announces_too_much_is_refused_unread(connect_to, length, refused):
    rig = connect_to(mode=MODERN, limits=Limits(max_message_bytes=1000))
    call = rig.call()
    announce(request := rig.take(), length, "application/json")
    assert call.done == request.cut == refused
    assert not refused or "max_message_bytes" in failure(call, LimitError, ran=True)


def test_the_length_of_a_stream_is_not_that_of_a_message(connect_to):
    rig = connect_to(mode=MODERN, limits=Limits(max_message_bytes=1000))
    call = rig.call()
    body = b"".join(b"data: %b\n\n" % encode(each) for each in [*[log("x" * 500)] * 5, reply(1, text("ok"))])
    announce(request := rig.take(), len(body), "text/event-stream")
    request.raw(body)
    assert said(call) == "ok"
