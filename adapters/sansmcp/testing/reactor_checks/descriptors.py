"""Checks of `watch`, alone and beside timers and posts."""

import os
import socket
import sys
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import count
from math import inf
from time import monotonic, sleep

from sansmcp.runtime.reactor import Cancel

from .probe import MOMENT, TICK, ReactorProbe, require

BUSY_TURNS = 1000  # and `TICK` seconds: what has not had its turn by then never will


def readiness_repeats(probe: ReactorProbe) -> None:
    ours, theirs = probe.sockets()
    probe.on_loop(probe.reactor.watch, ours.fileno(), probe.reading(ours), None)
    theirs.send(b"abc")
    probe.expect("read a", "read b", "read c")
    turns, third = count(1), probe.once(ours.fileno(), "on_writable, a third time")
    probe.on_loop(probe.reactor.watch, ours.fileno(), None, lambda: next(turns) == 3 and third())
    probe.expect("on_writable, a third time")


def idle_is_quiet(probe: ReactorProbe) -> None:
    ours, _ = probe.sockets()
    probe.on_loop(probe.reactor.watch, ours.fileno(), probe.once(ours.fileno(), "on_readable, with no data"), None)
    probe.expect_nothing()


def both_directions(probe: ReactorProbe) -> None:
    ours, theirs = probe.sockets()
    watch, read = partial(probe.reactor.watch, ours.fileno()), probe.reading(ours)

    def writable() -> None:
        watch(read, None)
        probe.note("on_writable")

    probe.on_loop(watch, read, writable)
    probe.expect("on_writable")
    theirs.send(b"a")
    probe.expect("read a")

    def beside_a_busy_one(name: str, is_writer: bool) -> None:
        turns, until = count(), monotonic() + TICK

        def busy() -> None:
            if next(turns) > BUSY_TURNS and monotonic() > until:
                probe.once(ours.fileno(), f"one direction {BUSY_TURNS} times")()

        theirs.send(b"never read")
        ready = probe.once(ours.fileno(), name)
        watch(*((busy, ready) if is_writer else (ready, busy)))

    for name, is_writer in ("on_readable, while writable", False), ("on_writable, while readable", True):
        probe.on_loop(beside_a_busy_one, name, is_writer)
        probe.expect(name)


def watch_replaces(probe: ReactorProbe) -> None:
    ours, theirs = probe.sockets()
    watch = partial(probe.reactor.watch, ours.fileno())
    old = probe.once(ours.fileno(), "a callback that was replaced")
    probe.on_loop(lambda: (watch(None, None), watch(old, old), watch(probe.reading(ours), None)))
    theirs.send(b"a")
    probe.expect("read a")
    probe.on_loop(lambda: (watch(old, None), watch(probe.reading(ours), None), theirs.send(b"b")))
    probe.expect("read b")
    probe.on_loop(lambda: (watch(old, old), watch(None, None), theirs.send(b"c")))
    probe.expect_nothing()

    other, its_peer = probe.sockets()
    its_peer.send(b"a")
    first = iter(["the first of four ready callbacks"])

    def forget_both() -> None:
        for each in ours, other:
            probe.reactor.watch(each.fileno(), None, None)
        probe.note(next(first, "a callback that was forgotten earlier in its turn"))

    def watch_both() -> None:
        for each in ours, other:
            probe.reactor.watch(each.fileno(), forget_both, forget_both)

    probe.on_loop(watch_both)
    probe.expect("the first of four ready callbacks")
    probe.expect_nothing()


def number_is_reused(probe: ReactorProbe) -> None:
    def swap(old: socket.socket) -> None:
        probe.reactor.watch(old.fileno(), None, None)
        old.close()
        ours, theirs = probe.sockets()  # the system gives out the lowest free number
        probe.reactor.watch(ours.fileno(), probe.reading(ours), None)
        theirs.send(b"a")

    first, peer = probe.sockets()
    probe.on_loop(probe.reactor.watch, first.fileno(), probe.reading(first), None)
    peer.send(b"1")
    probe.expect("read 1")  # so the loop has truly waited on it
    probe.on_loop(swap, first)
    probe.expect("read a")
    peer.setblocking(False)
    probe.on_loop(probe.reactor.watch, peer.fileno(), probe.once(peer.fileno(), "the end of a forgotten socket"), None)
    probe.callback(probe.on_loop, probe.reactor.watch, peer.fileno(), None, None)
    probe.expect("the end of a forgotten socket")  # which a copy of its descriptor would keep open


def hang_up_is_ready(probe: ReactorProbe) -> None:
    ours, theirs = probe.sockets()
    probe.on_loop(probe.reactor.watch, ours.fileno(), probe.once(ours.fileno(), "the end of a socket"), None)
    theirs.close()
    probe.expect("the end of a socket")
    if sys.platform != "win32":  # there pipes have threads of their own
        reading, writing = os.pipe()
        _after_the_hang_up(probe, reading, writing, "the end of a pipe", is_writer=False)
        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        with suppress(BlockingIOError):
            while os.write(writing, bytes(65536)):
                pass
        _after_the_hang_up(probe, writing, reading, "the end of a full pipe's reader", is_writer=True)


def _after_the_hang_up(probe: ReactorProbe, ours: int, theirs: int, name: str, is_writer: bool) -> None:
    probe.callback(os.close, ours)
    probe.callback(probe.on_loop, probe.reactor.watch, ours, None, None)
    os.close(theirs)
    ready = probe.once(ours, name)
    probe.on_loop(probe.reactor.watch, ours, *((None, ready) if is_writer else (ready, None)))
    probe.expect(name)


def work_during_a_long_sleep(probe: ReactorProbe) -> None:
    """With no nearer timer, a loop may give the whole wait to the system, which counts milliseconds in 32 bits."""
    reactor = probe.reactor
    ours, theirs = probe.sockets()
    probe.promptly("A callback posted from another thread", reactor.call_soon)  # or nothing could end the sleep
    probe.on_loop(reactor.watch, ours.fileno(), probe.reading(ours), None)
    probe.on_loop(lambda: probe.run.cancel_tick())
    probe.callback(probe.on_loop, probe.run.tick)

    def set_timer(days: int) -> Cancel:
        return reactor.call_at(reactor.now() + days * 86400, probe.noting(f"a timer for {days} days from now"))

    for days in 366, 30:  # cut to 32 bits, the second is negative
        cancel = probe.on_loop(set_timer, days)
        try:
            sleep(MOMENT)
            theirs.send(b"a")
            probe.expect("read a")
            probe.expect_nothing()
        finally:
            probe.on_loop(cancel)


def nothing_starves(busy_with: str, probe: ReactorProbe) -> None:
    reactor = probe.reactor
    (busy, busy_peer), (quiet, quiet_peer) = probe.sockets(), probe.sockets()
    waiting = {"a timer", "a posted callback", "a descriptor"}
    starved: Future[list[str]] = Future()
    due, turns_since = inf, 0

    def turn() -> None:
        nonlocal due, turns_since
        if starved.done():
            return
        if due == inf:  # now that the loop is busy
            reactor.call_at(reactor.now() + MOMENT, lambda: waiting.discard("a timer"))
            reactor.call_soon(lambda: waiting.discard("a posted callback"))
            quiet_peer.send(b"a")
            due = monotonic() + MOMENT
        turns_since += monotonic() > due
        if not waiting or (turns_since > BUSY_TURNS and monotonic() > due + TICK):
            reactor.watch(busy.fileno(), None, None)
            starved.set_result(sorted(waiting))
        elif busy_with == "call_soon":
            reactor.call_soon(turn)

    def read_quiet() -> None:
        reactor.watch(quiet.fileno(), None, None)
        waiting.discard("a descriptor")

    def begin() -> None:
        if busy_with == "call_soon":
            reactor.call_soon(turn)
        else:
            busy_peer.send(b"never read")
            reactor.watch(busy.fileno(), turn, None)
        reactor.watch(quiet.fileno(), read_quiet, None)

    probe.on_loop(begin)
    left = probe.result(starved, f"While {busy_with} was to keep the loop busy, its callbacks did not come")
    require(not left, f"While {busy_with} kept the loop busy, {' and '.join(left)} had no turn in {BUSY_TURNS}")
