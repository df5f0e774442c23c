"""`check_reactor` passes our reactors and the examples, and catches what is planted in a sound one."""

import ast
import asyncio
import heapq
import math
import os
import select
import selectors
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from functools import partial
from queue import SimpleQueue
from unittest.mock import Mock

import pytest
import trio

import sansmcp
import sansmcp_core
from sansmcp.runtime.loops.event_loop import current_reactor
from sansmcp.runtime.loops.on_thread import ThreadReactor
from sansmcp.testing import REACTOR_CHECKS, check_reactor
from tests.adapters.loops import EXAMPLES

# PySide6 6.12.0 gives up a reference to True or None in many calls. Before Python 3.12 they can run out, which crashes.
SPARE = "import ctypes\nctypes.pythonapi.Py_IncRef(ctypes.py_object([True, None] * 500_000))"
# The library that each needs, and how it is checked. Each runs in a process of its own, as these loops like to.
PROGRAMS = {
    "twisted": (
        "twisted",
        "from twisted.internet import reactor as loop\ncheck_reactor(TwistedReactor(loop), loop.run, loop.stop)",
    ),
    "qt": ("PySide6", f"{SPARE}\napp = QCoreApplication()\ncheck_reactor(QtReactor(), app.exec, app.quit)"),
    "tk": ("tkinter", "root = tkinter.Tcl()\ncheck_reactor(TkReactor(root), lambda: root.mainloop(-1), root.quit)"),
}


def run(name, *arguments):
    pytest.importorskip(PROGRAMS[name][0])
    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen", "PYTHONPATH": str(EXAMPLES)}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_example_passes(name):
    run(name, "-c", f"from {name}_reactor import *\nfrom sansmcp.testing import check_reactor\n{PROGRAMS[name][1]}")


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_example_is_a_whole_program(name):
    arguments = "search_books", '{"query": "dune"}', sys.executable, "-m", "sansmcp", "demo"
    assert "Frank Herbert" in run(name, EXAMPLES / f"{name}_reactor.py", *arguments)


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_example_is_short_and_uses_only_public_names(name):
    source = (EXAMPLES / f"{name}_reactor.py").read_text()
    assert len(source.splitlines()) <= 60
    nodes = list(ast.walk(ast.parse(source)))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert [module for module in modules if module.startswith("sansmcp")] == ["sansmcp"]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    used = {node.attr for node in attributes if getattr(node.value, "id", "") == "sansmcp"}
    assert {"Reactor"} < used <= set(sansmcp.__all__)
    assert [node.attr for node in attributes if node.attr.startswith("_") and node.attr != "__init__"] == []


def test_our_thread_passes():
    reactor = ThreadReactor()
    check_reactor(reactor, reactor.join, reactor.stop)


def test_our_asyncio_passes():
    async def make():
        return current_reactor()

    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        check_reactor(runner.run(make()), loop.run_forever, loop.stop, close=runner.close)


def test_our_trio_passes():
    made = SimpleQueue()

    async def main():
        stopped = trio.Event()
        made.put((current_reactor(), stopped.set))
        await stopped.wait()

    thread = threading.Thread(target=trio.run, args=[main], daemon=True)
    thread.start()
    reactor, stop = made.get()
    check_reactor(reactor, thread.join, stop)


class Sound(sansmcp.Reactor):
    def __init__(self, loop):
        self.loop, self.thread, self.last = loop, threading.get_ident(), None
        self.copies = ExitStack()

    def call_soon(self, callback):
        with suppress(RuntimeError):  # the loop is closed
            self.loop.call_soon_threadsafe(callback)

    def call_at(self, when, callback):
        return self.loop.call_at(when, callback).cancel

    def watch(self, fd, on_readable, on_writable):
        self.loop.add_reader(fd, on_readable) if on_readable else self.loop.remove_reader(fd)
        self.loop.add_writer(fd, on_writable) if on_writable else self.loop.remove_writer(fd)


PLANTED = []


def planted(method, check, complaint):
    """The function takes the place of a method of `Sound`."""

    def plant(function):
        kind = type(function.__name__, (Sound,), {method: function})
        PLANTED.append(pytest.param(kind, check, complaint, id=function.__name__))

    return plant


@planted("call_soon", "call_soon_keeps_order", "'callback 0' came where 'the return of call_soon'")
def calls_at_once(self, callback):
    callback() if self.loop.is_running() and threading.get_ident() == self.thread else Sound.call_soon(self, callback)


@planted("call_soon", "call_soon_keeps_order", "came where 'callback 0'")
def last_in_first_out(self, callback):
    vars(self).setdefault("stack", []).append(callback)
    Sound.call_soon(self, lambda: self.stack.pop()())


@planted("call_soon", "call_soon_wakes_the_loop", "from another thread did not come within")
def does_not_wake(self, callback):
    self.loop.call_soon(callback)


@planted("call_at", "timers_fire_once_and_on_time", "did not come")
def takes_a_time_for_a_delay(self, when, callback):
    return self.loop.call_later(when + 60, callback).cancel


@planted("call_at", "timers_fire_once_and_on_time", "too early")
def takes_seconds_for_milliseconds(self, when, callback):
    return self.loop.call_later((when - self.now()) / 1000, callback).cancel


@planted("call_at", "timers_fire_once_and_on_time", "came where 'the return of call_at'")
def fires_the_past_at_once(self, when, callback):
    return Sound.call_at(self, when, callback) if when > self.now() else callback()


@planted("call_at", "timers_fire_once_and_on_time", "on another thread")
def fires_in_a_thread(self, when, callback):
    return Sound.call_at(self, when, threading.Thread(target=callback).start)


@planted("call_at", "timers_are_cancelled_one_by_one", "'a cancelled timer' came")
def cannot_cancel(self, when, callback):
    Sound.call_at(self, when, callback)
    return lambda: None


@planted("call_at", "timers_are_cancelled_one_by_one", "did not come")
def has_one_timer(self, when, callback):
    if self.last:
        self.last()
    self.last = Sound.call_at(self, when, callback)
    return self.last


@planted("call_at", "timers_are_cancelled_one_by_one", "IndexError")
def cancels_only_once(self, when, callback):
    cancels = [Sound.call_at(self, when, callback)]
    return lambda: cancels.pop()()


@planted("watch", "watch_repeats_while_ready", "'read b' did not come")
def calls_back_once(self, fd, on_readable, on_writable):
    Sound.watch(self, fd, on_readable and (lambda: (self.loop.remove_reader(fd), on_readable())), on_writable)


@planted("watch", "watch_is_quiet_until_ready", "with no data")
def swaps_directions(self, fd, on_readable, on_writable):
    Sound.watch(self, fd, on_writable, on_readable)


@planted("watch", "watch_serves_both_directions", "'on_writable' did not come")
def watches_one_direction(self, fd, on_readable, on_writable):
    Sound.watch(self, fd, on_readable, None if on_readable else on_writable)


@planted("watch", "watch_replaces_and_forgets", "a callback that was replaced")
def keeps_the_old_writer(self, fd, on_readable, on_writable):
    self.last = on_writable or (self.last if on_readable else None)
    Sound.watch(self, fd, on_readable, self.last)


@planted("watch", "a_descriptor_can_be_reused", "'read a' did not come")
def forgets_too_late(self, fd, on_readable, on_writable):
    if on_readable or on_writable:
        Sound.watch(self, fd, on_readable, on_writable)
    else:
        self.loop.call_soon(Sound.watch, self, fd, None, None)


@planted("watch", "a_hang_up_counts_as_ready", "'the end of a pipe' did not come")
def hides_a_hang_up(self, fd, on_readable, on_writable):
    def only_data():
        poll = select.poll()
        poll.register(fd)
        on_readable() if poll.poll(0)[0][1] & select.POLLIN else self.loop.remove_reader(fd)

    Sound.watch(self, fd, on_readable and only_data, on_writable)


@planted("call_soon", "call_soon_is_harmless_after_the_end", "Event loop is closed")
def raises_after_the_end(self, callback):
    self.loop.call_soon_threadsafe(callback)


@planted("call_soon", "call_soon_is_harmless_after_the_end", "called back itself")
def calls_back_after_the_end(self, callback):
    callback() if self.loop.is_closed() else Sound.call_soon(self, callback)


@planted("call_soon", "call_soon_keeps_order", "given twice. did not come")
def merges_equal_callbacks(self, callback):
    if callback is not self.last:
        Sound.call_soon(self, callback)
    self.last = callback


@planted("call_soon", "call_soon_works_from_many_threads", "BlockingIOError")
def overflows_its_wake_up_socket(self, callback):
    waiting = vars(self).setdefault("waiting", [])
    if len(waiting) > 278:
        raise BlockingIOError
    waiting.append(callback)
    Sound.call_soon(self, lambda: (waiting.pop(), callback()))


@planted("call_soon", "call_soon_works_from_many_threads", "blocked until the loop was free")
def blocks_on_its_wake_up_socket(self, callback):
    room = vars(self).setdefault("room", threading.Semaphore(278))
    room.acquire()
    Sound.call_soon(self, lambda: (room.release(), callback()))


@planted("call_soon", "a_chain_of_callbacks_starves_nothing", "a descriptor and a timer had no turn")
def drains_until_empty(self, callback):
    def drain():
        while queue:
            queue.pop(0)()

    (queue := vars(self).setdefault("queue", [])).append(callback)
    Sound.call_soon(self, drain)


@planted("now", "now_is_a_steady_clock", "the time of day")
def tells_the_time_of_day(self):
    return time.time()


@planted("now", "now_is_a_steady_clock", "went on by")
def counts_milliseconds(self):
    return time.monotonic() * 1000


@planted("call_at", "timers_fire_once_and_on_time", "A short timer did not come within")
def has_a_coarse_timer(self, when, callback):
    return self.loop.call_later(math.ceil((when - self.now()) * 2) / 2, callback).cancel


@planted("call_at", "timers_are_cancelled_one_by_one", "'a cancelled timer' came")
def posts_the_past_for_good(self, when, callback):
    return Sound.call_at(self, when, callback) if when > self.now() else self.call_soon(callback) or (lambda: None)


@planted("call_at", "timers_are_cancelled_one_by_one", "cancel each other. came where 'nothing'")
def fires_all_that_were_due(self, when, callback):
    return Sound.call_at(self, when, lambda: self.call_soon(callback))


@planted("call_at", "a_timer_may_be_a_year_ahead", "OverflowError")
def refuses_a_long_timer(self, when, callback):
    int(max(0, when - self.now()) * 1000).to_bytes(4, signed=True)
    return Sound.call_at(self, when, callback)


@planted("call_at", "a_timer_may_be_a_year_ahead", "days from now' came")
def wraps_a_long_timer(self, when, callback):
    milliseconds = (int((when - self.now()) * 1000) + 2**31) % 2**32 - 2**31
    return self.loop.call_later(milliseconds / 1000, callback).cancel


@planted("watch", "a_busy_descriptor_starves_nothing", "a timer had no turn")
def reads_until_drained(self, fd, on_readable, on_writable):
    def drain():
        while watched[fd] and select.select([fd], [], [], 0)[0]:
            on_readable()

    (watched := vars(self).setdefault("watched", {}))[fd] = on_readable
    Sound.watch(self, fd, on_readable and drain, on_writable)


@planted("watch", "watch_replaces_and_forgets", "forgotten earlier in its turn")
def calls_all_that_were_ready(self, fd, on_readable, on_writable):
    def both():
        on_readable(), on_writable()

    Sound.watch(self, fd, both if on_readable and on_writable else on_readable, on_writable)


@planted("watch", "a_descriptor_can_be_reused", "the end of a forgotten socket")
def keeps_a_copy_open(self, fd, on_readable, on_writable):
    if on_readable:
        self.copies.enter_context(socket.fromfd(fd, socket.AF_UNIX, socket.SOCK_STREAM))
    Sound.watch(self, fd, on_readable, on_writable)


@planted("call_soon", "call_soon_works_at_any_moment", "each must, once and in order")
def copies_and_then_clears(self, callback):
    def run_all():
        batch = list(queue)
        queue.clear()
        for each in batch:
            each()

    queue = vars(self).setdefault("queue", [])
    if not isinstance(callback, partial):  # the check's own callbacks must not be lost, or it would wait long
        return Sound.call_soon(self, callback)
    queue.append(callback)
    return Sound.call_soon(self, run_all)


@planted("call_soon", "call_soon_wakes_the_loop", "from another callback did not come within")
def loses_a_wake_up(self, callback):
    """What is posted on the loop's own thread waits for the next timer."""
    if not self.loop.is_running() or threading.get_ident() != self.thread:
        return Sound.call_soon(self, callback)
    return self.loop.call_at(min(timer.when() for timer in self.loop._scheduled), callback)


@planted("call_at", "many_timers_keep_apart", "TypeError: '<' not supported")
def compares_callbacks_in_a_tie(self, when, callback):
    heapq.heappush(vars(self).setdefault("heap", []), (when, callback))
    return Sound.call_at(self, when, callback)


@planted("call_at", "many_timers_keep_apart", "'one of many timers' did not come")
def cancels_out_of_the_middle_of_a_heap(self, when, callback):
    def fire():
        while heap and heap[0][0] <= self.now() + 0.001:
            heapq.heappop(heap)[2]()

    heap, entry = vars(self).setdefault("heap", []), (when, time.perf_counter_ns(), callback)
    heapq.heappush(heap, entry)
    Sound.call_at(self, when, fire)
    return lambda: entry in heap and heap.remove(entry)


@planted("open_link", "a_client_works_over_http", "ConnectError")
def refuses_every_link(self, channel, target, report):
    report(sansmcp_core.Ended(channel, "no"))
    return Mock()


def check(kind, *names):
    with closing(asyncio.new_event_loop()) as loop, (reactor := kind(loop)).copies:
        check_reactor(reactor, loop.run_forever, loop.stop, *names, close=loop.close)


def test_the_reactor_that_bugs_are_planted_in_is_sound():
    check(Sound)


@pytest.mark.parametrize(("kind", "name", "complaint"), PLANTED)
def test_a_planted_bug_is_caught(kind, name, complaint):
    assert name in REACTOR_CHECKS
    with pytest.raises(AssertionError, match=f"{name}: .*{complaint}"):
        check(kind, name)


def test_no_client_is_left_to_wait_for_a_duty_that_has_failed():
    class Backward(Sound):
        def now(self):
            return time.time()

    with pytest.raises(AssertionError, match=r"which can go back\nNo client was tried"):
        check(Backward, "now_is_a_steady_clock", "a_client_works_over_stdio")


def test_an_unknown_check_is_refused():
    with pytest.raises(sansmcp.UsageError, match="call_soon_keeps_order"):
        check(Sound, "nothing")


def test_a_loop_that_ends_by_itself_does_not_pass():
    with closing(asyncio.new_event_loop()) as loop, pytest.raises(AssertionError, match="returned before stop"):
        check_reactor(Sound(loop), lambda: None, loop.stop)


def test_a_loop_that_sleeps_for_the_whole_year_does_not_pass():
    class Overflowing(selectors.DefaultSelector):
        def select(self, timeout=None):
            if timeout and timeout > 3600:  # asyncio itself asks for no more than a day
                raise OverflowError("timeout is too large")
            return super().select(timeout)

    loop = asyncio.SelectorEventLoop(Overflowing())
    with pytest.raises(AssertionError, match=r"a_year_ahead: run\(\) raised OverflowError"):
        check_reactor(Sound(loop), loop.run_forever, loop.stop, "a_timer_may_be_a_year_ahead", close=loop.close)


def test_a_loop_that_is_left_open_is_pointed_out():
    with closing(asyncio.new_event_loop()) as loop, pytest.warns(UserWarning, match="close=loop.close"):
        check_reactor(Sound(loop), loop.run_forever, loop.stop, "call_soon_is_harmless_after_the_end")
