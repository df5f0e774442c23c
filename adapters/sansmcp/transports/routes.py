"""Picks the transport by the type of a client's target."""

from typing import Any

from sansmcp.runtime.route import Route
from sansmcp.runtime.runtime import Runtime, Simulation, simulation_among
from sansmcp_core import UsageError

from .built_in import BuiltInTransport, StdioServerParameters, binding_client, http_client, is_binding, stdio_client


def route_to(target: Any, runtime: Runtime, *, blocking: bool, shakes_hands: bool) -> Route:
    if isinstance(runtime.given, Simulation):
        virtual: Route = runtime.given.route_to(target, runtime)
        return virtual
    return route_of(target, blocking=blocking, shakes_hands=shakes_hands)


def route_of(target: Any, *, blocking: bool, shakes_hands: bool) -> Route:
    """The same, outside a simulation."""
    if isinstance(target, str):
        target = http_client(target)
    elif isinstance(target, StdioServerParameters):
        target = stdio_client(target)
    elif is_binding(target):
        target = binding_client(target)
    if isinstance(target, BuiltInTransport):
        return target._route(blocking)

    from sansmcp_core import Messages

    maker = getattr(target, "func", type(target))  # `asynccontextmanager` keeps its function there
    if str(getattr(maker, "__module__", "")).startswith("mcp.client."):
        raise UsageError(
            f"This {maker.__name__} is the official SDK's: import it from sansmcp too, or use compat.Client"
        )
    if all(hasattr(target, name) for name in ("encode", "decode", "outgoing")):
        raise UsageError("A framing needs a place to connect to: give Framed(target, framing), with its class")
    if simulation_among([target]) is not None:
        raise UsageError("A World runs on its own reactor: give no `reactor`, or give a group reactor=world.reactor")
    if type(target).__module__ == "sansmcp_core.testing.world":
        raise UsageError("A client takes the World of sansmcp.testing, not that of sansmcp_core.testing")
    if any(each.__name__ == "Starlette" for each in type(target).__mro__):  # it would pass for a transport's function
        raise UsageError("This is an ASGI app: give the client asgi_client(app)")
    if hasattr(target, "open_peer"):  # a server in memory
        return Route(Messages(reopens=True, one_user=True), target.open_peer)

    from sansmcp.links.sdk.messages import either_form
    from sansmcp.links.sdk.servers import opener_for
    from sansmcp.links.streams import streams_opener

    if (opener := opener_for(target, own_loop=blocking, shakes_hands=shakes_hands)) is not None:
        return Route(Messages(reopens=True, one_user=True), opener)
    if hasattr(target, "__aenter__"):
        return Route(Messages(), streams_opener(lambda: either_form(target), blocking))
    if callable(target):  # it makes a new transport each time, so a lost connection can be opened again
        return Route(Messages(reopens=True), streams_opener(lambda: either_form(target()), blocking))
    raise UsageError(
        f"{'SyncClient' if blocking else 'Client'} takes a URL, StdioServerParameters, a server object, a binding, "
        "or a transport: an async context manager "
        f"that yields (read, write), or a function that returns one. It was given {type(target).__name__}"
    )
