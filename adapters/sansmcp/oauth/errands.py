"""Drives a machine that does one thing and then closes, such as the core's `Revocation`."""

from collections.abc import Callable
from typing import Any

from sansmcp.runtime.callbacks import Answerer
from sansmcp.runtime.reactor import Callback, Opener
from sansmcp.runtime.running import RunningMachine
from sansmcp_core import AuthError, ConnectError, Revocation, SignInStep

Errand = Revocation | SignInStep
Start = Callable[[float], None]  # the machine's first command, given the time


def run(errand: Errand, start: Start, opener: Opener, answerer: Answerer) -> Any:
    """Blocks, for no longer than the core's timeouts allow."""
    from sansmcp.runtime.loops.on_thread import ThreadReactor

    try:
        reactor = ThreadReactor()
    except ConnectError as error:  # no descriptor or thread is left
        raise AuthError(error.message) from None
    try:
        running = RunningMachine(errand, reactor, opener, answerer=answerer)
        running.when_closed(reactor.stop)
        start(reactor.now())  # in this thread, which is to hear of a wrong argument; the reactor has nothing to do yet
    except BaseException:
        reactor.stop()
        reactor.join()
        raise
    try:
        reactor.post(running.pump)
        reactor.join()
    except BaseException:  # Ctrl-C
        reactor.post(running.close)
        reactor.join()
        raise
    return errand.result()


async def run_async(errand: Errand, start: Start, opener: Opener, answerer: Answerer) -> Any:
    """On the caller's event loop, to which an async store's connections may belong."""
    from sansmcp.runtime.loops.event_loop import current_reactor

    reactor = current_reactor()
    waker = reactor.waker()
    running = RunningMachine(errand, reactor, opener, answerer=answerer)
    running.when_closed(waker.wake)

    def leave(then: Callback) -> None:
        running.when_closed(lambda: reactor.stop(then))
        running.close()  # if the caller is cancelled, tokens that are on their way are still saved

    try:
        running.command(start)
        while not running.closed:
            await waker.wait()
    finally:
        await reactor.shielded(leave)
    return errand.result()
