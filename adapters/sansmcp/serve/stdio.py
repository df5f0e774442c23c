"""The stdio front: one client, on this process's standard input and output."""

from typing import Any

from sansmcp.runtime.reporting import logger
from sansmcp.runtime.running import RunningMachine
from sansmcp.server.stdio import standard_streams
from sansmcp_core import Peer, Stdio, Warned
from sansmcp_core.bridge.front import Arrived, OneClientFront

from .bridge import Bridge


async def serve_stdio(bridge: Bridge) -> None:
    """Serve until the input ends. Meanwhile, whatever else is printed goes to standard error."""
    front, waker = OneClientFront(Stdio(Peer())), bridge.runtime.waker()

    def take(event: Any) -> None:
        if type(event) is Arrived:
            caller.receive(event.message)
        elif type(event) is Warned:
            logger.warning("%s", event.text)

    caller = bridge.open(lambda message, _: running.command(front.send, message), lambda: running.close())
    with standard_streams(caller.finish) as opener:
        running = RunningMachine(front, bridge.runtime, opener, take)
        running.when_closed(waker.wake)
        try:
            running.command(front.connect)
            while not running.closed:
                await waker.wait()
        finally:
            caller.close()
