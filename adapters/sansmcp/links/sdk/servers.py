"""The official SDK's servers, and FastMCP's, in memory. Neither is imported unless it made the object."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from functools import partial
from math import inf
from typing import Any

import anyio

from sansmcp.links.stream_types import Streams
from sansmcp.links.streams import streams_opener
from sansmcp.runtime.runtime import Opener

from .messages import Translator

PACKAGES = ("mcp", "fastmcp")
INNER_SERVERS = ("_lowlevel_server", "_mcp_server")  # neither has a public name for its low-level `Server`


def opener_for(target: Any, *, own_loop: bool, shakes_hands: bool) -> Opener | None:
    """Each link that it opens runs the server and its lifespan once. None if `target` is no such server."""
    if not any(each.__module__.partition(".")[0] in PACKAGES for each in type(target).__mro__):
        return None
    server = next((getattr(target, name) for name in INNER_SERVERS if hasattr(target, name)), target)
    if not hasattr(server, "create_initialization_options"):
        return None
    # The official server enters its lifespan in `run`. FastMCP's expects to be inside it already.
    lifespan = getattr(target, "_lifespan_manager", nullcontext)
    if not (own_loop or shakes_hands) and lifespan is nullcontext:
        with suppress(ImportError):  # `mcp` 1.x has only the streams
            from .direct import DirectLink, can_call

            if can_call(server):
                return partial(DirectLink, server)
    return streams_opener(partial(_on_streams, server, lifespan), own_loop)


@asynccontextmanager
async def _on_streams(server: Any, lifespan: Callable[[], Any]) -> AsyncIterator[Streams]:
    # The client bounds what it sends, and never stops reading.
    to_server, server_reads = anyio.create_memory_object_stream[Any](inf)
    server_writes, from_server = anyio.create_memory_object_stream[Any](inf)

    async def serve() -> None:
        async with lifespan():
            await server.run(server_reads, server_writes, server.create_initialization_options())
        server_writes.close()  # not on a failure, which must reach the client before the end of the stream does

    with _handlers_kept_apart(server), server_reads, server_writes, from_server:
        async with anyio.create_task_group() as group:
            group.start_soon(serve)
            with to_server:  # at the end of its input the server leaves by itself, through its lifespan
                streams = Translator(from_server, to_server)
                yield streams, streams


@contextmanager
def _handlers_kept_apart(server: Any) -> Iterator[None]:
    """On asyncio, a handler that awaits a cancelled task raises `CancelledError`, which would end all the others."""

    async def contain(context: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
        try:
            return await call_next(context)
        except anyio.get_cancelled_exc_class() as cancelled:
            if anyio.current_effective_deadline() == -inf:  # it is the handler itself that was cancelled
                raise
            raise RuntimeError("The handler awaited something that was cancelled") from cancelled

    if not hasattr(server, "middleware"):  # `mcp` 1.x has none, and catches this by itself
        yield
        return
    # A new list each time, since the server may be going through the old one for a client in another thread.
    server.middleware = [*server.middleware, contain]
    try:
        yield
    finally:
        server.middleware = [each for each in server.middleware if each is not contain]
