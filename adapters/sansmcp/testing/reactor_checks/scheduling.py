"""Checks of `call_soon`, `call_at` and `now`. None needs `watch`."""

import sys
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from random import Random
from threading import Event, Thread, get_ident
from time import monotonic, sleep, time
from types import FrameType

from sansmcp.runtime.reactor import Cancel, Reactor

from .probe import MOMENT, TURN_EVERY, TURNS, ReactorProbe, require

EARLY = 0.02  # seconds by which a timer may be, as on Windows' coarse clock
POSTS = 1000  # more than a socket holds, if each sends a byte to wake the loop
THREADS = 4
TIMERS = 1000
ROUNDS = 3  # of pausing the loop at each of its steps
PAUSE = 0.01  # seconds at most, since the loop may hold a lock that the post needs
HELD_UP = 3.0  # seconds at most, for posts that take a few thousandths


def soon_keeps_order(probe: ReactorProbe) -> None:
    names = [f"callback {number}" for number in range(200)]
    twice = probe.noting("a callback that was given twice")

    def ask() -> None:
        for callback in *map(probe.noting, names), twice, twice:
            probe.reactor.call_soon(callback)
        probe.note("the return of call_soon")

    probe.on_loop(ask)
    probe.expect("the return of call_soon", *names, *["a callback that was given twice"] * 2)
    probe.expect_nothing()


def soon_wakes_the_loop(probe: ReactorProbe) -> None:
    soon = probe.reactor.call_soon

    def from_a_timer(callback: Callable[[], object]) -> None:
        probe.reactor.call_at(probe.reactor.now(), partial(soon, callback))

    probe.promptly("A callback posted from another thread", soon)
    probe.promptly("A callback posted from another callback", lambda callback: soon(partial(soon, callback)))
    probe.promptly("A callback posted from a timer", lambda callback: soon(partial(from_a_timer, callback)))


def soon_from_threads(probe: ReactorProbe) -> None:
    """The loop is held up at first, so that posts pile up. If they wait for it, it could end up waiting for itself."""
    ran: list[list[int]] = [[] for _ in range(THREADS)]
    piled_up = Event()

    def post(numbers: list[int]) -> None:
        try:
            for number in range(POSTS):
                probe.reactor.call_soon(partial(numbers.append, number))
                if number == POSTS // 2:
                    piled_up.set()
        finally:
            piled_up.set()

    in_time: list[bool] = []
    probe.reactor.call_soon(lambda: in_time.append(piled_up.wait(HELD_UP)))
    threads = ThreadPoolExecutor(THREADS)
    probe.callback(threads.shutdown, wait=False)
    for posting in [threads.submit(post, numbers) for numbers in ran]:
        probe.result(posting, "call_soon did not return")
    probe.on_loop(lambda: None)
    require(all(in_time), f"call_soon blocked until the loop was free, before {POSTS // 2} posts had piled up")
    in_order = all(numbers == list(range(POSTS)) for numbers in ran)
    require(in_order, f"Of {THREADS * POSTS} callbacks, {sum(map(len, ran))} ran; each must, once and in order")


def soon_at_any_step(probe: ReactorProbe) -> None:
    """Threads seldom switch just where a race is. So a profile hook pauses the loop at each call, for one post."""
    if probe.on_loop(sys.getprofile) is not None:
        warnings.warn("Races in call_soon are not looked for under a profiler", stacklevel=1)
        return
    posted: list[int] = []
    ran: list[int] = []
    pauses, places = SimpleQueue[Event](), set[object]()

    def pause(frame: FrameType, event: str, argument: object) -> None:
        place = frame.f_code, frame.f_lasti  # once at each, since a loop may drain its wake-ups until there are none
        if event in ("call", "c_call") and get_ident() == probe.run.thread and place not in places:
            places.add(place)
            pauses.put(go_on := Event())
            go_on.wait(PAUSE)

    def post() -> None:
        posted.append(len(posted))
        probe.reactor.call_soon(partial(ran.append, posted[-1]))

    probe.on_loop(sys.setprofile, pause)
    probe.callback(probe.on_loop, sys.setprofile, None)
    for _ in range(ROUNDS):
        places.clear()
        post()
        for _ in range(TURNS):  # until the loop has caught up
            with suppress(Empty):
                while go_on := pauses.get(timeout=TURN_EVERY):
                    post()
                    go_on.set()
            if posted[-1] in ran:
                break
    probe.on_loop(lambda: None)
    require(ran == posted, f"Of {len(posted)} callbacks, {len(ran)} ran; each must, once and in order")


def soon_after_the_end(reactor: Reactor, timeout: float) -> None:
    """A thread of a client's, such as one that waits for a child to exit, may outlive the loop."""
    outcome: Future[None] = Future()

    def post() -> None:
        threads: list[int] = []
        try:
            for _ in range(POSTS):
                reactor.call_soon(lambda: threads.append(get_ident()))
            require(get_ident() not in threads, "call_soon called back itself, where it should do nothing")
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    Thread(target=post, name="sansmcp-check", daemon=True).start()
    require(wait([outcome], timeout).done, f"call_soon did not return in {timeout:g} s")
    outcome.result()


def clock_is_steady(probe: ReactorProbe) -> None:
    now = probe.reactor.now
    require(abs(now() - time()) > 1, "now() is the time of day, which can go back")
    start, first = monotonic(), now()
    sleep(4 * MOMENT)
    passed, at_most = probe.on_loop(now) - first, monotonic() - start
    require(2 * MOMENT < passed < at_most + 2 * MOMENT, f"now() went on by {passed:g} in {at_most:.2f} s")


def timers_fire(probe: ReactorProbe) -> None:
    reactor = probe.reactor

    def set_one(name: str, when: float) -> None:
        reactor.call_at(when, lambda: probe.note(name if reactor.now() >= when - EARLY else f"{name}, too early"))

    def set_past() -> None:
        set_one("a timer in the past", reactor.now() - 5)
        probe.note("the return of call_at")

    def set_short(callback: Callable[[], object]) -> None:
        reactor.call_at(reactor.now() + EARLY, callback)

    probe.on_loop(set_past)
    probe.expect("the return of call_at", "a timer in the past")
    for seconds in MOMENT, 3 * MOMENT:
        probe.on_loop(lambda wait: set_one(f"a timer of {wait:g} s", reactor.now() + wait), seconds)
        probe.expect(f"a timer of {seconds:g} s")
    probe.expect_nothing()
    probe.promptly("A short timer", partial(probe.on_loop, set_short), EARLY)


def many_timers(probe: ReactorProbe) -> None:
    """Near and far ones are mixed, and some cancelled. Many share a time, and their callbacks cannot be compared."""
    reactor, random = probe.reactor, Random(0)

    def set_all() -> int:
        now = reactor.now()
        waits = random.choices([MOMENT, 2 * MOMENT, 3600], weights=[1, 1, 18], k=TIMERS)
        timers = [(seconds, reactor.call_at(now + seconds, probe.noting("one of many timers"))) for seconds in waits]
        random.shuffle(timers)
        kept, cancelled = timers[::2], timers[1::2]
        for _, cancel in cancelled:
            cancel()
        probe.callback(probe.on_loop, lambda: [cancel() for _, cancel in kept])
        return sum(seconds < 1 for seconds, _ in kept)

    probe.expect(*["one of many timers"] * probe.on_loop(set_all))
    probe.expect_nothing()


def timers_are_independent(probe: ReactorProbe) -> None:
    reactor = probe.reactor
    cancels: list[Cancel] = []

    def cancel_all() -> None:
        for cancel in cancels:  # whether it is waiting, is firing, has fired or was cancelled
            cancel()

    def set_all() -> None:
        now, twice = reactor.now(), probe.noting("one of two timers")
        cancels.append(reactor.call_at(now + 3600, probe.noting("a timer for the next hour")))
        cancels.extend(reactor.call_at(now + MOMENT, twice) for _ in range(2))
        reactor.call_at(now + MOMENT, twice)()
        for when in now - 1, now + MOMENT / 2:
            cancels.append(reactor.call_at(when, probe.noting("a cancelled timer")))
            cancels[-1]()

    def first_of_rivals() -> None:
        try:
            cancel_all()
            probe.note("one of two timers that cancel each other")
        except Exception as error:
            probe.note(f"{error!r} from cancelling a timer inside its own callback")

    def set_rivals() -> None:
        when = reactor.now() + EARLY
        cancels.extend(reactor.call_at(when, first_of_rivals) for _ in range(2))
        sleep(2 * EARLY)  # so both are due in one turn

    probe.on_loop(set_all)
    probe.expect("one of two timers", "one of two timers")
    probe.expect_nothing()
    probe.on_loop(cancel_all)
    probe.on_loop(set_rivals)
    probe.expect("one of two timers that cancel each other")
    probe.expect_nothing()
