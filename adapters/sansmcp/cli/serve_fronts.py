"""The options of `serve` that say how clients reach it: on stdio or over HTTP, and with faults or without."""

import os
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial, wraps
from importlib.util import find_spec
from pathlib import Path
from socket import socket
from typing import Any

import click
from attrs import fields_dict, frozen

from sansmcp import UsageError
from sansmcp.serve import Bridge
from sansmcp.serve.stdio import serve_stdio

from . import screen
from .app import SIGNALLED
from .failures import REPORTED
from .options import FILE, CommandFunction

Front = Callable[[Bridge], Awaitable[int | None]]  # it may return an exit status
TOKEN_VARIABLE = "SANSMCP_SERVE_TOKEN"
# fmt: off
OPTIONS = [
    click.option("--http", metavar="[HOST:]PORT", help="Serve Streamable HTTP at /mcp, by default on loopback."),
    click.option("--token", metavar="TOKEN",
                 help=f"The bearer token that clients must send. Better: set {TOKEN_VARIABLE}."),
    click.option("--allow-host", "hosts", multiple=True, metavar="NAME",
                 help="A name by which clients reach this machine. May be repeated."),
    click.option("--allow-origin", "origins", multiple=True, metavar="ORIGIN",
                 help="A site whose pages may connect. May be repeated."),
    click.option("--faults", metavar="SEED|SCHEDULE|FILE",
                 help="Make things go wrong for the client, and report any tool call that arrives twice."),
    click.option("--journal", type=FILE, help="Where --faults on stdio keeps its place from one start to the next."),
]
# fmt: on


@frozen(kw_only=True, repr=False)
class FrontOptions:
    http: str | None
    token: str | None
    hosts: tuple[str, ...]
    origins: tuple[str, ...]
    faults: str | None
    journal: Path | None


def front_options(command: CommandFunction) -> CommandFunction:
    """Adds the options, which arrive as `front`."""

    @wraps(command)
    def with_front(**given: Any) -> Any:
        front = FrontOptions(**{name: given.pop(name) for name in fields_dict(FrontOptions)})
        return command(front=front, **given)

    decorated: CommandFunction = with_front
    for option in reversed(OPTIONS):
        decorated = option(decorated)
    return decorated


def choose_front(given: FrontOptions, bridge: Bridge, stack: ExitStack) -> Front:
    """Whatever is wrong with the options is raised here, before anything is served."""
    if given.http is None and (given.token is not None or given.hosts or given.origins):
        raise UsageError("--token, --allow-host and --allow-origin go with --http")
    if given.journal is not None and (given.faults is None or given.http is not None):
        raise UsageError("--journal goes with --faults on stdio")
    if given.faults is not None:
        return _with_faults(given, given.faults, bridge, stack)
    if given.http is not None:
        from sansmcp.serve.listening import serve_http

        if not find_spec("uvicorn"):
            raise UsageError("--http needs an extra: pip install 'sansmcp[serve]'")
        listener, options = _open_port(given, given.http, bridge, stack)
        return partial(serve_http, listener=listener, options=options)
    if screen.is_interactive():
        screen.say("The bridge is reading JSON-RPC here; Ctrl-D stops it. A host should start it as its server.")
    return serve_stdio


def _open_port(given: FrontOptions, where: str, bridge: Bridge, stack: ExitStack) -> tuple[socket, Any]:
    from sansmcp.serve import ServingOptions
    from sansmcp.serve.fronts import check_lending
    from sansmcp.serve.listening import Address, check_exposure, listen

    address = Address.parse(where)
    token = os.environ.get(TOKEN_VARIABLE) if given.token is None else given.token
    try:
        options = ServingOptions(token=token, allowed_hosts=given.hosts, allowed_origins=given.origins)
        check_exposure(address, options)
        check_lending(bridge, options)
    except UsageError as error:
        advice = f". Set {TOKEN_VARIABLE}, or pass --token" if str(error).startswith("A token is required") else ""
        raise UsageError(f"{error}{advice}") from None
    listener = stack.enter_context(listen(address))
    _say(f"serving at http://{address._replace(port=listener.getsockname()[1])}{options.path}")
    return listener, options


def _with_faults(given: FrontOptions, text: str, bridge: Bridge, stack: ExitStack) -> Front:
    from anyio import get_cancelled_exc_class
    from platformdirs import user_cache_path

    from sansmcp.serve.faults import play_on_port, play_on_stdio
    from sansmcp.serve.journal import Journal, usual_path
    from sansmcp.serve.schedules import read_schedule

    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(user_cache_path("sansmcp") / "hypothesis"))
    schedule = read_schedule(text, "stdio" if given.http is None else "http")
    journal = Journal(schedule, (given.journal or usual_path()) if given.http is None else None)
    port = None if given.http is None else _open_port(given, given.http, bridge, stack)
    _say(f"{'going on with' if journal.elapsed else 'playing'} {schedule}")

    async def play(bridge: Bridge) -> int | None:
        status = None
        try:
            if port is not None:
                await play_on_port(bridge, *port, schedule, journal, _say)
            else:
                ended = await play_on_stdio(bridge, schedule, journal, _say)
                if last_words := ended.reason if isinstance(ended.reason, str) else ended.stderr:
                    screen.say(last_words)
                status = _status_for(ended.reason)
        except get_cancelled_exc_class():  # by a signal, which is the usual way to end a port
            pass
        for line in (repeats := [*journal.repeats()]):
            _say(line)
        _say(journal.summary())
        return status or (REPORTED if repeats else 0)

    return play


def _status_for(reason: int | str | None) -> int:
    """The exit status of a process that a fault has ended. A negative `reason` stands for a signal."""
    if isinstance(reason, int):
        return reason if reason >= 0 else SIGNALLED - reason
    return REPORTED


def _say(text: str) -> None:
    screen.say(f"sansmcp: {screen.one_line(text)}")
