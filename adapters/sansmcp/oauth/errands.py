"""Drives a machine that does one thing and then closes, such as the core's `Revocation`."""

from collections.abc import Callable
from typing import Any

from sansmcp.runtime.callbacks import Answerer
from sansmcp.runtime.reactor import Callback
from sansmcp.runtime.running import RunningMachine
from sansmcp.runtime.runtime import Opener
from sansmcp_core import AuthError, ConnectError, Revocation, SignInStep

OAuthErrand = Revocation | SignInStep
Start = Callable[[float], None]  # the machine's first command, given the time


def run(errand: OAuthErrand, start: Start, opener: Opener, answerer: Answerer) -> Any:
    """Blocks, for no longer than the core's timeouts allow."""
    from sansmcp.runtime.loops.on_thread import ThreadReactor

    try:
        runtime = ThreadReactor()
    except ConnectError as error:  # no descriptor or thread is left
        raise AuthError(error.message) from None
    try:
        running = RunningMachine(errand, runtime, opener, answerer=answerer)
        running.when_closed(runtime.stop)
        start(runtime.now())  # in this thread, which is to hear of a wrong argument; the reactor has nothing to do yet
    except BaseException:
        runtime.stop()
        runtime.join()
        raise
    try:
        runtime.post(running.pump)
        runtime.join()
    except BaseException:  # Ctrl-C
        runtime.post(running.close)
        runtime.join()
        raise
    return errand.result()


async def run_async(errand: OAuthErrand, start: Start, opener: Opener, answerer: Answerer) -> Any:
    """On the caller's event loop, to which an async store's connections may belong."""
    from sansmcp.runtime.loops.event_loop import current_reactor

    runtime = current_reactor()
    waker = runtime.waker()
    running = RunningMachine(errand, runtime, opener, answerer=answerer)
    running.when_closed(waker.wake)

    def leave(then: Callback) -> None:
        running.when_closed(lambda: runtime.stop(then))
        running.close()  # if the caller is cancelled, tokens that are on their way are still saved

    try:
        running.command(start)
        while not running.closed:
            await waker.wait()
    finally:
        await runtime.shielded(leave)
    return errand.result()
