"""Streams that break in the handshake era: a call's own, and the standing GET."""

import pytest

from sansmcp_core import Changed, ConnectionClosedError, Gap, Limits, RequestTimeoutError, StateLost, requests
from tests.core.bindings.rig import LEGACY, SESSION, failure, initialized, log, reply, said, text


def cut_call(connect_to, **fields):
    rig = connect_to().legacy()
    call = rig.call()
    rig.take().stream().event(**fields).end()
    return rig, call


@pytest.mark.parametrize("end", ["end", "reset"])
def test_a_cut_stream_is_resumed_by_get_from_its_own_last_whole_event(connect_to, end):
    rig = connect_to().legacy(standing=True)
    call, _ = rig.call(), rig.call()
    request, other = rig.take().stream(), rig.take().stream()
    request.event(id="a1").event(log("x"), id="a2").event(log("y")).write('id: a3\ndata: {"half')
    other.event(id="b1")
    rig.standing.event(id="s1")
    getattr(request, end)()
    resumed = rig.take("GET")
    expected = {"last-event-id": "a2", "mcp-session-id": SESSION, "mcp-protocol-version": LEGACY}
    assert (expected | {"accept": "text/event-stream"}).items() <= resumed.headers.items()
    resumed.stream().event(reply(request.id, text("ok")))
    rig.wait(10)
    assert (said(call), rig.logs, rig.warnings, rig.inbox, resumed.cut) == ("ok", ["x", "y"], [], [], True)


def test_retry_is_waited_each_time_until_it_is_changed(connect_to):
    rig, _ = cut_call(connect_to, id="1", retry="5000")
    waits = []
    for fields in ({}, {"retry": "soon"}, {"retry": "7000"}, {}):
        wait, request = rig.next_after("GET")
        waits.append(wait)
        request.stream().event(**fields).end()
    assert waits == [5, 5, 5, 7]


@pytest.mark.parametrize(("data", "expected"), [(b"", [0, 0.25, 0.5, 1, 2, 2]), (log("again"), [0] + [0.25] * 5)])
def test_a_stream_that_keeps_ending_is_polled_at_a_modest_rate_until_the_deadline(connect_to, data, expected):
    rig, call = cut_call(connect_to, id="1")
    waits = []
    while (step := rig.next_after())[1].method == "GET":
        waits.append(step[0])
        step[1].stream().event(data).end()
        if len(waits) == 6:
            rig.wait(300)
            rig.inbox[:] = rig.inbox[-1:]
    assert waits == expected and step[1].name == "notifications/cancelled"
    failure(call, RequestTimeoutError, ran=True)


@pytest.mark.parametrize("id", ["é😀".encode(), b"\xff", b"a b\tc", b"1" * 4096])
def test_an_id_goes_back_byte_for_byte(connect_to, id):
    rig, _ = cut_call(connect_to, id=id)
    assert rig.take("GET").headers["last-event-id"].encode("latin-1") == id


@pytest.mark.parametrize("id", [b"", b" ", b"a\x0bb", b"a\x1bb", b"a\x7f", b"1" * 4097])
def test_with_no_id_that_a_header_can_carry_the_call_fails_at_once(connect_to, id):
    rig = connect_to().legacy()
    call = rig.call()
    rig.take().stream().event(id="earlier").event(id=id).end()
    message = failure(call, ConnectionClosedError, ran=True)
    assert message == "https://a.test/mcp ended its response stream before the answer" and not rig.inbox


@pytest.mark.parametrize(
    ("status", "why"), [(400, "400"), (401, "401"), (404, "expired"), (200, "not an event stream")]
)
def test_a_refused_resumption_leaves_the_outcome_unknown_and_nothing_is_posted_again(connect_to, status, why):
    rig, call = cut_call(connect_to, id="1")
    rig.take("GET").respond(status)
    rig.wait(60)
    message = failure(call, ConnectionClosedError, ran=True)
    assert message.startswith("The response stream was lost and could not be resumed: ") and why in message
    assert not rig.inbox and bool(rig.seen(StateLost)) == (status == 404)


@pytest.mark.parametrize("status", [409, 429, 503, None])
def test_a_passing_failure_is_tried_three_times_in_a_row(connect_to, status):
    rig, call = cut_call(connect_to, id="1")
    for works in (False, False, True, False, False, False):
        assert not call.done
        _, request = rig.next_after("GET")
        request.stream().end() if works else request.respond(status) if status else request.reset()
    assert "could not be resumed" in failure(call, ConnectionClosedError, ran=True)


def test_cancelling_ends_the_wait_to_resume(connect_to):
    rig, call = cut_call(connect_to, id="1", retry="1000")
    rig.cancel(call)
    rig.wait(10)
    assert rig.waiting == ["notifications/cancelled"]


def test_a_cut_handshake_is_resumed_in_the_session_that_its_head_named(connect_to):
    rig = connect_to(mode="legacy").connect()
    rig.take().stream({"mcp-session-id": SESSION}).event(id="1").end()
    resumed = rig.take("GET")
    resumed.stream().event(reply(1, initialized()))
    for request in (resumed, rig.take("notifications/initialized")):
        assert request.headers["mcp-session-id"] == SESSION


# The standing stream


def test_it_carries_notifications_and_requests_and_never_times_out(connect_to):
    rig = connect_to().legacy(standing=True)
    assert rig.standing.headers["accept"] == "text/event-stream" and "last-event-id" not in rig.standing.headers
    rig.wait(100_000)
    rig.standing.event(log("a")).event("beat", event="ping").event({"jsonrpc": "2.0", "id": 7, "method": "ping"})
    assert (rig.logs, rig.take().json, rig.warnings) == (["a"], reply(7, {}), [])


@pytest.mark.parametrize("status", [405, 404, 400, 200, 501])
def test_a_server_without_one_is_not_asked_again(connect_to, status):
    rig = connect_to().legacy(standing=None)
    rig.standing.respond(status)
    rig.wait(1000)
    assert not (rig.inbox or rig.warnings or rig.seen(StateLost))


def test_nor_is_one_that_redirects_it_elsewhere(connect_to):
    rig = connect_to().legacy(standing=None)
    rig.standing.redirect("https://b.test/")
    rig.wait(1000)
    assert not rig.inbox


@pytest.mark.parametrize("status", [429, 503])
def test_one_that_opens_only_after_an_outage_is_warned_of_once_and_leaves_a_gap(connect_to, status):
    rig = connect_to().legacy(standing=None)
    rig.standing.respond(status)
    rig.submit(requests.listen(tools_list_changed=True))
    for _ in range(10):
        rig.next_after("GET")[1].respond(status)
    rig.next_after("GET")[1].stream()
    [warning] = rig.warnings
    assert "does not open" in warning and isinstance(rig.seen(Changed)[-1].change, Gap)


def test_one_that_keeps_closing_is_opened_with_back_off_which_a_steady_spell_resets(connect_to):
    rig = connect_to().legacy(standing=True)
    request, waits = rig.standing, []
    for life in [0] * 9 + [30, 29]:
        rig.wait(life)
        request.end()
        wait, request = rig.next_after("GET")
        request.stream()
        waits.append(wait)
    assert waits == [0.25, 0.5, 1, 2, 4, 8, 16, 30, 30, 0.25, 0.5] and not rig.warnings


@pytest.mark.parametrize(("retry", "wait"), [("1", 0.25), ("90000", 90), ("9" * 18, 86_400)])
def test_its_retry_is_honoured(connect_to, retry, wait):
    rig = connect_to().legacy(standing=True)
    rig.standing.event(retry=retry).end()
    assert rig.next_after("GET")[0] == wait


@pytest.mark.parametrize(("id", "gaps"), [("s1", 0), ("", 1)])
def test_a_break_is_a_gap_unless_the_stream_is_resumed(connect_to, id, gaps):
    rig = connect_to().legacy(standing=True)
    rig.submit(requests.listen(tools_list_changed=True))
    rig.standing.event(id=id).reset()
    _, again = rig.next_after("GET")
    again.stream()
    assert again.headers.get("last-event-id", "") == id and "will be opened again" in rig.warnings[0]
    assert sum(isinstance(event.change, Gap) for event in rig.seen(Changed)) == gaps


@pytest.mark.parametrize(("status", "kept"), [(400, False), (409, True), (503, True)])
def test_a_resume_point_is_dropped_only_when_it_is_refused(connect_to, status, kept):
    rig = connect_to().legacy(standing=True)
    rig.standing.event(id="s1").end()
    rig.next_after("GET")[1].respond(status)
    assert ("last-event-id" in rig.next_after("GET")[1].headers) == kept


def test_an_oversized_event_is_not_asked_for_again(connect_to):
    rig = connect_to(limits=Limits(max_message_bytes=1000)).legacy(standing=True)
    rig.standing.event(id="s1").event(log("x" * 2000))
    assert "max_message_bytes" in rig.warnings[0] and "last-event-id" not in rig.next_after("GET")[1].headers


def test_a_404_on_reopening_means_that_the_session_has_expired(connect_to):
    rig = connect_to().legacy(standing=True)
    rig.standing.end()
    rig.next_after("GET")[1].respond(404)
    rig.wait(100)
    assert len(rig.seen(StateLost)) == 1 and not rig.inbox
    rig.call()
    assert rig.waiting == ["initialize"]


def test_closing_ends_the_back_off(connect_to):
    rig = connect_to().legacy(standing=True)
    rig.standing.end()
    rig.close()
    rig.wait(1)
    assert rig.waiting == ["DELETE"]
