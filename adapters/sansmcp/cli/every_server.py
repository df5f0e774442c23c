"""What a command does when it is given a server file and no name."""

import math
from contextlib import ExitStack
from typing import Any

from sansmcp import MCPError, SyncClientGroup, UsageError, load_config, types

from .connecting import ChosenServer, ConnectOptions
from .failures import Failure


def names_in_file(command: str, settings: ConnectOptions) -> list[str]:
    if settings.config is None:
        raise UsageError(f"{command} needs a TARGET, or --config FILE for all of a file's servers")
    if settings.record is not None:
        raise UsageError("--record takes one connection: name a server")
    if settings.headers or settings.env:  # a key is for one server, and must not go to them all
        raise UsageError("--header and --env go to one server: name it")
    if not (names := [*load_config(settings.config, settings.dialect)]):
        raise UsageError(f"{settings.config} lists no servers")
    return names


def tools_of_each(settings: ConnectOptions) -> dict[str, list[types.Tool] | Failure]:
    """In the file's order, without the disabled servers. All are started at once."""
    chosen = {name: ChosenServer(name, settings) for name in names_in_file("tools", settings)}
    found: dict[str, list[types.Tool] | Failure] = {name: [] for name in chosen if not chosen[name].server.disabled}
    targets: dict[str, Any] = {}
    options: dict[str, dict[str, Any]] = {}
    with ExitStack() as stack:
        for name in found:
            try:
                targets[name], options[name] = stack.enter_context(chosen[name].client_arguments())
            except Failure as failure:
                found[name] = failure
        # With no restarts, a server that fails stays failed, and is not started again while a slow one is awaited.
        with SyncClientGroup(targets, options_for=options.__getitem__, wait_seconds=math.inf, max_restarts=0) as group:
            for name, status in group.servers.items():
                if isinstance(status.error, MCPError | UsageError):
                    found[name] = chosen[name].failure(status.error)
                elif status.error is not None:
                    raise status.error
                else:
                    found[name] = [tool.original for tool in status.tools]
    return found
