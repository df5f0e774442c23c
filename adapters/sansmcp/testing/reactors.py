"""What a client relies on in a `Reactor`, as checks that an author can point at their own.

The checks run in a thread and only post to the loop, so a reactor that loses a callback fails and does not hang.
"""

import warnings
from collections.abc import Callable
from functools import partial
from threading import Event, Thread, get_ident

from sansmcp.runtime.reactor import Reactor

from .checklist import NOT_RUN, StuckError, chosen, describe
from .reactor_checks import clients, descriptors, scheduling
from .reactor_checks.probe import LoopRun, ReactorProbe

AFTER_THE_END = "call_soon_is_harmless_after_the_end"


def check_reactor(
    reactor: Reactor,
    run: Callable[[], object],
    stop: Callable[[], object],
    *names: str,
    timeout: float = 30.0,
    close: Callable[[], object] | None = None,
) -> None:
    """Test a `Reactor` of your own, with the named checks or all.

    Raises `AssertionError` with each one that failed.

    `run()` runs the loop until `stop()` is called on it. `close()` then ends it for good, if that is a step of its own.
    Each is called once. A check that has waited `timeout` seconds for anything fails, and is the last to run.

    It tries each duty of a `Reactor`, and then runs a client over a real process and a real port. With `close`, it also
    tries `call_soon` after the end. A reactor fails if it is over 0.25 s late again and again. `REACTOR_CHECKS` holds
    the names.
    """
    wanted = chosen(names, REACTOR_CHECKS)
    remaining = [name for name in wanted if name != AFTER_THE_END]
    this_run, finished = LoopRun(reactor, stop, timeout), Event()
    failures: list[str] = []

    def check_all() -> None:
        while remaining and not this_run.has_ended:
            name = remaining[0]
            if failures and all(each.startswith("a_client_works") for each in remaining):
                failures.append("No client was tried, since it could only wait for what has failed.")
                break
            try:
                with ReactorProbe(this_run) as probe:
                    _CHECKS[name](probe)
            except Exception as error:
                failures.append(describe(name, error))
                if isinstance(error, StuckError) and remaining[1:]:
                    failures.append(NOT_RUN)
                    break
            remaining.pop(0)
        finished.set()
        this_run.end()

    def begin() -> None:
        this_run.thread = get_ident()
        this_run.tick()
        checker.start()

    checker = Thread(target=check_all, name="sansmcp-check", daemon=True)
    reactor.call_soon(begin)
    cause = None
    try:
        run()
    except Exception as error:
        cause = error
    finally:
        during = None if finished.is_set() else next(iter(remaining), "run")
        this_run.has_ended = True
    if during is None:
        checker.join()
    report = failures.copy()  # a check that the end has cut short may yet add its own
    if cause is not None:
        report.append(f"{during or 'run'}: run() raised {type(cause).__name__}: {cause}")
    elif during is not None:
        report.append(f"{during}: run() returned before stop() was called")
    if close is not None:
        close()
    if AFTER_THE_END in wanted:
        if hasattr(loop := getattr(run, "__self__", None), "is_closed") and not loop.is_closed():  # type: ignore[union-attr]
            warnings.warn("call_soon was not tried on a closed loop: give check_reactor close=loop.close", stacklevel=2)
        try:
            scheduling.soon_after_the_end(reactor, timeout)
        except Exception as error:
            report.append(describe(AFTER_THE_END, error))
    if report:
        raise AssertionError("\n".join(["The reactor breaks its contract.", *report])) from cause


_CHECKS: dict[str, Callable[[ReactorProbe], None]] = {
    "call_soon_wakes_the_loop": scheduling.soon_wakes_the_loop,
    "call_soon_keeps_order": scheduling.soon_keeps_order,
    "call_soon_works_from_many_threads": scheduling.soon_from_threads,
    "call_soon_works_at_any_moment": scheduling.soon_at_any_step,
    "now_is_a_steady_clock": scheduling.clock_is_steady,
    "timers_fire_once_and_on_time": scheduling.timers_fire,
    "timers_are_cancelled_one_by_one": scheduling.timers_are_independent,
    "many_timers_keep_apart": scheduling.many_timers,
    "watch_repeats_while_ready": descriptors.readiness_repeats,
    "watch_is_quiet_until_ready": descriptors.idle_is_quiet,
    "watch_serves_both_directions": descriptors.both_directions,
    "watch_replaces_and_forgets": descriptors.watch_replaces,
    "a_descriptor_can_be_reused": descriptors.number_is_reused,
    "a_hang_up_counts_as_ready": descriptors.hang_up_is_ready,
    "a_timer_may_be_a_year_ahead": descriptors.work_during_a_long_sleep,
    "a_busy_descriptor_starves_nothing": partial(descriptors.nothing_starves, "a descriptor"),
    "a_chain_of_callbacks_starves_nothing": partial(descriptors.nothing_starves, "call_soon"),
    "a_client_works_over_stdio": partial(clients.serves_a_client, False),
    "a_client_works_over_http": partial(clients.serves_a_client, True),
}
REACTOR_CHECKS = (*_CHECKS, AFTER_THE_END)
