"""What the core does when its host stands still, runs short, or meets a bug of ours."""

import errno
import json

import pytest

from sansmcp_core import (
    CallCancelledError,
    Closed,
    Finished,
    LimitError,
    Limits,
    Received,
    RequestTimeoutError,
    Tick,
    Writable,
    requests,
)
from sansmcp_core.bindings.lines import Lines
from sansmcp_core.client.deadline import Deadline
from tests.core.wire import SAID, connected, failure

FIRST_NEWS = {
    "a tick": lambda wire: wire.handle(Tick(unread=True)),
    "another call": lambda wire: wire.call(read_timeout_seconds=100),
    "other input": lambda wire: wire.notify("tools/list_changed"),
}


@pytest.mark.parametrize("news", FIRST_NEWS)
def test_after_a_stall_what_has_arrived_is_read_before_any_timer_fires(news):
    wire = connected(read_timeout_seconds=1)
    answered, ignored = wire.call(), wire.call()
    wire.now = 30
    FIRST_NEWS[news](wire)
    assert wire.session.deadline > wire.now
    wire.serve("tools/call", SAID)
    assert (answered.done, answered.error, ignored.done) == (True, None, False)
    assert wire.until_done(ignored) <= 0.1
    failure(ignored, RequestTimeoutError)


@pytest.mark.parametrize(("now", "tick"), [(1.001, Tick(unread=True)), (30, Tick())])
def test_a_timer_fires_at_once_if_it_is_on_time_or_the_driver_has_looked(now, tick):
    wire = connected(read_timeout_seconds=1)
    call = wire.call()
    wire.now = now
    wire.handle(tick)
    failure(call, RequestTimeoutError)


@pytest.mark.parametrize(("step", "most"), [(0.01, 0.6), (3, 18)], ids=["a flood", "stall upon stall"])
def test_catching_up_goes_on_while_there_is_cause_but_not_for_ever(step, most):
    wire = connected(read_timeout_seconds=1)
    call = wire.call()
    wire.now = 30
    while not call.done:
        wire.now += step
        wire.notify("tools/list_changed")
    assert 30 + most / 2 < wire.now <= 30 + most


def test_each_stall_has_its_own_time_to_catch_up():
    wire = connected(read_timeout_seconds=1)
    for _ in range(20):
        call = wire.call()
        wire.now += 30
        wire.handle(Tick(unread=True))
        wire.serve("tools/call", SAID)
        assert call.result()


def test_a_stall_at_the_end_of_catching_up_gives_later_timers_their_own_time():
    wire = connected(read_timeout_seconds=1)
    first, second = wire.call(), wire.call(read_timeout_seconds=100)
    for wire.now in (10, 20, 30, 40, 50, 200):
        wire.handle(Tick(unread=True))
    assert (first.done, second.done) == (True, False)


@pytest.mark.parametrize("over", ["stdio", "messages"])
def test_notifications_do_not_pile_up_for_a_server_that_does_not_read(over):
    wire, notice = connected(over=over, limits=Limits(max_queued_notifications=3)), requests.send_notification("x/y")
    wire.handle(Writable(wire.channel, ready=False))
    *taken, refused = [wire.submit(notice) for _ in range(4)]
    assert [call.result() for call in taken] == [None] * 3
    failure(refused, LimitError, "max_queued_notifications) (not sent)")
    wire.handle(Writable(wire.channel))
    assert (wire.submit(notice).error, len(wire.unread)) == (None, 4)


def outputs_and_bugs(session):
    found = []
    while True:
        try:
            if (output := session.poll()) is None:
                return found
        except ZeroDivisionError as bug:
            output = bug
        found.append(output)


def plant(monkeypatch, place, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(*place, fail)


PLACES = {"a call's steps": (Deadline, "renew"), "a binding": (Lines, "feed"), "a timer": (Deadline, "check")}


def provoke(wire, place):
    if place == "a timer":
        wire.session.handle(Tick(), 300)
    else:
        reply = {"jsonrpc": "2.0", "id": wire.take("tools/call")["id"], "result": SAID}
        wire.session.handle(Received(wire.channel, json.dumps(reply).encode() + b"\n"), 0)


@pytest.mark.parametrize("place", PLACES)
def test_a_bug_is_raised_by_poll_after_the_outputs_and_leaves_no_call_waiting(monkeypatch, place):
    wire, bug = connected(over="stdio"), ZeroDivisionError()
    call = wire.call()
    plant(monkeypatch, PLACES[place], bug)
    provoke(wire, place)
    assert outputs_and_bugs(wire.session)[-2:] == [Finished(call), bug]
    failure(call, CallCancelledError, "A bug in sansmcp stopped the call: ZeroDivisionError (may have run)")
    monkeypatch.undo()
    call = wire.call()
    wire.reply(wire.unread.pop(), SAID)
    assert call.result()


def test_a_bug_in_closing_still_lets_it_end(monkeypatch):
    wire, bug = connected(over="stdio"), ZeroDivisionError()
    plant(monkeypatch, (type(wire.session), "_shut_down"), bug)
    wire.session.close(0)
    wire.session.handle(Tick(), wire.session.deadline)
    assert outputs_and_bugs(wire.session)[-2:] == [Closed(), bug]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "error", [OSError(errno.EMFILE, ""), ImportError("x.so: cannot open shared object file: Too many open files")]
)
def test_a_module_that_cannot_be_loaded_for_want_of_descriptors_is_no_bug(monkeypatch, place, error):
    wire = connected(over="stdio")
    call = wire.call()
    plant(monkeypatch, PLACES[place], error)
    provoke(wire, place)
    assert outputs_and_bugs(wire.session)[-1] == Finished(call)
    failure(call, LimitError, "too many open files")


def test_an_integer_that_python_will_not_read_is_not_called_invalid_json():
    wire = connected(over="stdio")
    call = wire.call()
    wire.write(b'{"jsonrpc":"2.0","id":%d,"result":{"n":%s}}\n' % (wire.take("tools/call")["id"], b"7" * 5000))
    failure(call, LimitError, "set_int_max_str_digits")


def test_a_call_shows_its_four_members_and_no_more():
    call = connected().submit(requests.list_tools())
    assert [name for name in dir(call) if not name.startswith("_")] == ["done", "error", "request", "result"]
