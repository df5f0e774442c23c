"""`FrameReactor`: the contract of every reactor, and a bounded share of each frame."""

import selectors
import socket
import threading

import pytest

from sansmcp import FrameReactor, UsageError
from sansmcp.runtime.loops import on_frames
from sansmcp.testing import check_reactor


@pytest.fixture(params=["poll", "select"] if hasattr(selectors, "PollSelector") else ["select"])
def reactor(request, monkeypatch):
    with monkeypatch.context() as patch:
        if request.param == "select":  # as on Windows
            patch.delattr(selectors, "PollSelector", raising=False)
        return FrameReactor()


def test_it_keeps_the_contract():
    reactor, over = FrameReactor(), threading.Event()

    def play():
        while not over.wait(1 / 120):
            reactor.pump()

    check_reactor(reactor, play, over.set)


def test_it_waits_for_nothing(reactor):
    reactor.pump(3600)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        reactor.watch(ours.fileno(), pytest.fail, None)
        reactor.call_at(reactor.now() + 3600, pytest.fail)
        reactor.pump(3600)


def test_endless_work_gets_its_share_of_each_frame_and_takes_turns(reactor, monkeypatch):
    ran = []
    monkeypatch.setattr(on_frames, "perf_counter", lambda: len(ran))  # each callback takes a second

    def posted():
        ran.append("posted")
        reactor.call_soon(posted)

    def timer():
        ran.append("timer")
        reactor.call_at(0, timer)

    ours, theirs = socket.socketpair()
    with ours, theirs:
        reactor.watch(ours.fileno(), None, lambda: ran.append("socket"))
        reactor.call_soon(posted)
        reactor.call_at(0, timer)
        for seconds, total in (0, 1), (4, 5), (1, 6):
            reactor.pump(seconds)
            assert len(ran) == total
    assert ran == ["socket", "posted", "timer"] * 2


def test_what_is_taken_back_between_two_frames_does_not_run(reactor):
    ran = []
    ours, theirs = socket.socketpair()
    with ours, theirs:
        for end in ours, theirs:
            reactor.watch(end.fileno(), None, lambda: ran.append("socket"))
        reactor.pump(0)
        for end in ours, theirs:
            reactor.watch(end.fileno(), None, None)
    cancels = [reactor.call_at(0, lambda: ran.append("timer")) for _ in range(2)]
    reactor.pump(0)
    cancels[1]()
    reactor.pump(3600)
    assert ran == ["socket", "timer"]


def test_a_callback_that_raises_is_reported_and_ctrl_c_passes(reactor, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    seen = []
    monkeypatch.setattr(threading, "excepthook", lambda details: seen.append(details.exc_type))
    for callback in reactor.pump, interrupt, lambda: seen.append("next"):
        reactor.call_soon(callback)
    with pytest.raises(KeyboardInterrupt):
        reactor.pump(3600)
    reactor.pump(3600)
    assert seen == [UsageError, "next"]
