"""Every call ends by a deadline, and the server is told in the way of its era."""

from functools import partial
from math import inf

import pytest

from sansmcp_core import (
    CallCancelledError,
    Finished,
    Method,
    Notified,
    Progressed,
    RequestTimeoutError,
    Timeouts,
    UsageError,
    Withdrawn,
    Writable,
    requests,
)
from tests.core.wire import ACCEPT, ELICIT, FORM, SAID, D, E, Wire, both_eras, connected, failure, needs_input


def progress(wire, request, value=1, **more):
    wire.notify("progress", {"progressToken": request["params"]["_meta"]["progressToken"], "progress": value, **more})


@both_eras
def test_silence_ends_a_call_and_the_server_is_told(revision):
    wire = connected(revision)
    call = wire.call()
    request = wire.take("tools/call")
    assert wire.until_done(call) == 300
    failure(call, RequestTimeoutError, "tools/call timed out after 300 s of silence (read_timeout_seconds) (may have")
    assert wire.take("notifications/cancelled")["params"] == {"requestId": request["id"], "reason": "timed out"}
    assert wire.session.deadline is None


@pytest.mark.parametrize(("client", "own", "seconds"), [(5, None, 5), (5, 9, 9), (inf, 2, 2), (5, 7200, 7200)])
def test_the_call_s_own_timeout_comes_before_the_client_s(client, own, seconds):
    wire = connected(read_timeout_seconds=client)
    assert wire.until_done(wire.call(read_timeout_seconds=own)) == seconds


@pytest.mark.parametrize(("silence", "left"), [(3, 0), (5, 5), (9, 6), (inf, 6)])
def test_a_finished_call_tells_how_long_it_had_left(silence, left):
    wire = connected(timeouts=Timeouts(call=10))
    wire.call(read_timeout_seconds=silence)
    request = wire.take("tools/call")
    wire.wait(4)
    wire.reply(request, SAID)
    assert [event.seconds_left for event in wire.events if isinstance(event, Finished)] == [left]


def test_each_of_overlapping_calls_ends_at_its_own_time():
    wire = connected()
    first, long = (wire.call(read_timeout_seconds=seconds) for seconds in (5, 20))
    wire.wait(1)
    short, middle, endless = (wire.call(read_timeout_seconds=seconds) for seconds in (2, 9, inf))
    wire.cancel(first)
    wire.wait(3)
    late = wire.call(read_timeout_seconds=2)
    assert short.done and not any(call.done for call in (long, middle, endless, late))
    assert [wire.until_done(call) for call in (late, middle, long)] == [2, 4, 10]
    wire.cancel(endless)
    assert wire.session.deadline is None


def test_a_call_can_time_out_while_it_waits_for_negotiation():
    wire = Wire()
    call = wire.call(read_timeout_seconds=1)
    wire.wait(2)
    assert failure(call, RequestTimeoutError, "(not sent)").may_have_run is False
    wire.greet()
    assert not wire.unread


def test_progress_renews_only_its_own_call():
    wire = connected()
    busy, idle = wire.call(), wire.call()
    request = wire.take("tools/call")
    wire.wait(200)
    progress(wire, request, 0.5, total=2, message="half")
    assert wire.heard(Progressed) == [Progressed(busy, 0.5, 2, "half")]
    assert wire.until_done(idle) == 100
    assert wire.until_done(busy) == 200


@pytest.mark.parametrize("spelling", [str, float])
def test_a_token_may_come_back_in_another_type(spelling):
    wire = connected()
    call = wire.call()
    token = wire.take("tools/call")["params"]["_meta"]["progressToken"]
    wire.notify("progress", {"progressToken": spelling(token), "progress": 1})
    assert wire.heard(Progressed) == [Progressed(call, 1, None, None)]


def test_progress_after_the_end_is_not_reported():
    wire = connected()
    wire.call()
    request = wire.take("tools/call")
    wire.reply(request, SAID)
    progress(wire, request)
    assert not wire.heard(Progressed)


def test_a_token_goes_with_long_work_or_a_callback_and_is_never_shared():
    wire = connected(D)
    wire.submit(requests.list_tools())
    assert "params" not in wire.take("tools/list")
    wire.submit(requests.list_tools(progress_callback=print, meta={"progressToken": "mine"}))
    wire.call()
    wire.call(meta={"progressToken": "mine"})
    first, second, third = (message["params"]["_meta"]["progressToken"] for message in wire.unread)
    assert (type(first), type(second), third) == (int, int, "mine")
    assert first != second


@pytest.mark.parametrize("kind", [int, str])
@pytest.mark.parametrize("verb", [partial(requests.call_tool, "t"), requests.list_prompts])
def test_a_caller_s_token_cannot_collide_with_another_call_s(kind, verb):
    wire = connected()
    wire.call()
    taken = kind(wire.take("tools/call")["params"]["_meta"]["progressToken"])
    call = wire.submit(verb(meta={"progressToken": taken}))
    progress(wire, wire.unread.pop())
    assert wire.heard(Progressed) == [Progressed(call, 1, None, None)]
    assert wire.heard(Notified)[0].notification.params.progress_token == taken


def test_no_progress_outlasts_the_hard_cap():
    wire = connected(timeouts=Timeouts(call=1000))
    call = wire.call()
    request = wire.take("tools/call")
    for step in range(9):
        wire.wait(100)
        progress(wire, request, step)
    assert wire.until_done(call) == 100
    failure(call, RequestTimeoutError, "hard cap of 1000 s (Timeouts.call)")


def test_with_no_silence_limit_the_cap_still_holds_and_both_can_be_off():
    wire = connected(read_timeout_seconds=inf)
    assert wire.until_done(wire.call()) == 3600
    wire = connected(read_timeout_seconds=inf, timeouts=Timeouts(call=inf))
    wire.call()
    assert wire.session.deadline is None


def test_a_question_stops_its_own_call_s_clock():
    wire = connected(elicitation=True)
    asking, other = wire.call(), wire.call()
    wire.serve("tools/call", needs_input(who=ELICIT))
    wire.wait(1000)
    assert other.done
    wire.answer(wire.question(), ACCEPT)
    assert wire.until_done(asking) == 300


def test_a_question_that_names_no_call_stops_all_clocks():
    wire = connected(D, elicitation=True)
    call = wire.call()
    wire.ask("elicitation/create", FORM)
    wire.wait(1000)
    wire.answer(wire.question(), ACCEPT)
    assert wire.until_done(call) == 300


def test_but_not_that_of_a_later_call_such_as_the_callback_s_own():
    wire = connected(D, elicitation=True)
    asking = wire.call()
    wire.ask("elicitation/create", FORM)
    inner = wire.submit(requests.list_prompts(read_timeout_seconds=5))  # the server is stuck on its question
    assert wire.until_done(inner) == 5
    later = wire.call()
    wire.ask("elicitation/create", FORM, id="next")
    wire.wait(1000)
    assert not (asking.done or later.done)


def test_progress_is_for_calls_that_sent_a_token():
    wire = connected(D)
    listening, listing = wire.submit(requests.listen(tools_list_changed=True)), wire.submit(requests.list_tools())
    wire.wait(200)
    for call in (listening, listing):
        wire.notify("progress", {"progressToken": wire.session._accounts.current.runners.of(call).token, "progress": 1})
    assert not wire.heard(Progressed)
    assert wire.until_done(listing) == 100


@pytest.mark.parametrize(
    "request_",
    [requests.list_tools(progress_callback=print), requests.send_request(Method("x/y", takes_input=True))],
)
def test_whichever_way_it_came_to_be_sent(request_):
    wire = connected()
    call = wire.submit(request_)
    progress(wire, wire.take(request_.method))
    assert wire.heard(Progressed) == [Progressed(call, 1, None, None)]


def test_the_cap_withdraws_a_question_that_nobody_answers():
    wire = connected(elicitation=True)
    call = wire.call()
    wire.serve("tools/call", needs_input(who=ELICIT))
    assert wire.until_done(call) == 3600
    assert wire.heard(Withdrawn) == [Withdrawn(wire.question())]
    assert not wire.unread


@both_eras
def test_cancelling_tells_the_server_once_and_a_crossing_reply_is_ignored(revision):
    wire = connected(revision, "stdio")
    call = wire.call()
    request = wire.take("tools/call")
    wire.cancel(call)
    wire.cancel(call)
    wire.reply(request, SAID)
    assert failure(call, CallCancelledError).may_have_run is True
    assert wire.take("notifications/cancelled")["params"]["requestId"] == request["id"]
    assert (wire.unread, wire.events) == ([], [Finished(call)])


@pytest.mark.parametrize(("revision", "notices"), [(D, 1), (E, 0)])
def test_over_http_the_modern_way_is_to_close_the_stream(revision, notices):
    wire = connected(revision, "http")
    call = wire.call()
    channel = wire.posts[wire.take("tools/call")["id"]][0]
    wire.cancel(call)
    assert channel in dict(wire.closes)
    assert len(wire.unread) == notices


def test_a_call_cancelled_before_it_is_written_leaves_no_trace():
    wire = connected()
    wire.handle(Writable(wire.channel, ready=False))
    call = wire.call()
    wire.cancel(call)
    wire.handle(Writable(wire.channel))
    assert failure(call, CallCancelledError, "(not sent)").may_have_run is False
    assert not wire.unread


def test_cancelling_the_only_caller_never_cancels_the_handshake():
    wire = Wire(mode="legacy")
    wire.cancel(wire.connect())
    wire.greet(D)
    assert not wire.unread


def test_only_a_session_s_own_calls_can_be_cancelled():
    with pytest.raises(UsageError, match="not this session's"):
        connected().cancel(connected().call())
