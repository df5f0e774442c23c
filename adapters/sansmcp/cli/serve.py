"""`serve`: offer a server, or a file's whole group, to clients of any revision."""

import asyncio
import logging
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import Any

import click

from sansmcp import MCPError, UsageError, load_config
from sansmcp.serve import Bridge
from sansmcp.server.stdio_links import interrupt_write

from . import options, screen
from .app import SIGNALLED
from .connecting import ChosenServer, ConnectOptions
from .failures import name_options
from .serve_fronts import Front, FrontOptions, choose_front, front_options

LAST_WRITE = 2.0  # seconds after a signal at which a write to standard output is given up


@click.command()
@options.target(required=False)
@front_options
def serve(target: str | None, settings: ConnectOptions, front: FrontOptions) -> int:
    """Offer a server to a client of any revision.

    It serves on stdio, or with --http on a port. With --config and no TARGET, it offers all the servers of the file as
    one. On stdio without --faults, the extra cli is enough; otherwise it needs the extra serve.

    --faults takes a schedule, a file that holds one, or a number from which to draw one (with the extra testing). Keep
    a drawn schedule as it is printed, since another release may draw another. Faults inside the host, such as Cancel,
    and Kill(orphan=True) are refused.

    On stdio, Kill ends this process. If the same host process starts the same command again within 15 minutes, the
    schedule and the count of calls go on. That holds behind a launcher such as uv run, but not behind a script that has
    the arguments written in it: give --journal there. In that file, a call that arrived again has a line with "repeat":
    true. A launcher keeps the pipe open, so behind one Cut looks like Hang.
    """
    with ExitStack() as stack:
        bridge = _group(settings, stack) if target is None else _one_server(target, settings, stack)
        return asyncio.run(_run(bridge, choose_front(front, bridge, stack)))


def _one_server(target: str, settings: ConnectOptions, stack: ExitStack) -> Bridge:
    chosen = ChosenServer(target, settings)
    bridge = Bridge(chosen.signed_in(), **_options(chosen, stack))
    bridge._describe = lambda error: str(chosen.failure(error)) if isinstance(error, MCPError) else str(error)
    stack.enter_context(_showing_warnings([chosen]))
    return bridge


def _group(settings: ConnectOptions, stack: ExitStack) -> Bridge:
    if settings.config is None:
        raise UsageError("serve needs a TARGET, or --config FILE for all of a file's servers")
    if settings.record is not None:
        raise UsageError("--record takes one connection: name a server")
    if settings.headers or settings.env:  # a key is for one server, and must not go to them all
        raise UsageError("--header and --env go to one server: name it")
    if not (listed := load_config(settings.config, settings.dialect)):
        raise UsageError(f"{settings.config} lists no servers")
    chosen = {name: ChosenServer(name, settings) for name in listed}
    usable = {name: each for name, each in chosen.items() if not (each.server.disabled or each.server.error)}
    for each in chosen.values():
        if each.server.error:
            screen.say(f"sansmcp: warning: {each.hide(str(each.server.error))}")
    own = {name: _options(each, stack) for name, each in usable.items()}
    for given in own.values():
        given.pop("logging_callback", None)  # the servers' logs go to the client
        given.pop("log_level", None)
    stack.enter_context(_showing_warnings([*chosen.values()]))
    return Bridge.of_group({name: each.signed_in() for name, each in usable.items()}, options_for=own.get)


def _options(chosen: ChosenServer, stack: ExitStack) -> dict[str, Any]:
    """The usual client options, except that questions go to the bridge's client, and standard error is shown."""
    _, given = stack.enter_context(chosen.parts())
    for name in "elicitation_callback", "elicitation_capabilities", "event_handler", "errlog", "tool_rules":
        given.pop(name, None)  # `tool_rules` come with the server's entry instead
    return given


@contextmanager
def _showing_warnings(servers: list[ChosenServer]) -> Iterator[None]:
    class Shown(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            text = name_options(record.getMessage())
            for server in servers:
                text = server.hide(text)
            screen.say(f"sansmcp: warning: {screen.one_line(text)}")

    logger, handler = logging.getLogger("sansmcp"), Shown(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


async def _run(bridge: Bridge, front: Front) -> int:
    """Run the front until it ends or a signal comes, and then end every server. Returns the exit status."""
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    with _on_signal(lambda: loop.call_soon_threadsafe(stopping.set)) as signals:
        async with bridge:
            serving = asyncio.ensure_future(front(bridge))
            serving.add_done_callback(lambda _: stopping.set())
            await stopping.wait()
            await bridge.aclose()  # first, so that the front can still tell its clients why their calls have ended
            serving.cancel()
            with suppress(asyncio.CancelledError):
                if (status := await serving) is not None:
                    return status
    return SIGNALLED + signals[0] if signals else 0


@contextmanager
def _on_signal(stop: Callable[[], object]) -> Iterator[list[int]]:
    """Gives the numbers of the signals that have come."""
    signals: list[int] = []

    def handle(number: int, _: FrameType | None) -> None:
        if not signals and sys.platform != "win32":  # the loop stands still while a client that does not read is served
            signal.signal(signal.SIGALRM, lambda _, frame: interrupt_write(frame))
            signal.setitimer(signal.ITIMER_REAL, LAST_WRITE, LAST_WRITE)
        signals.append(number)
        stop()

    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    before = {each: signal.signal(each, handle) for each in numbers if signal.getsignal(each) != signal.SIG_IGN}
    try:
        yield signals
    finally:
        if signals and sys.platform != "win32":
            signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in before.items():
            signal.signal(number, handler)
