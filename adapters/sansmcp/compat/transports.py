"""Our transports, with the SDK's signatures and its `SessionMessage` on their streams; and the SDK's, as ours."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from functools import partial
from typing import Any, Self

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.shared.message import ClientMessageMetadata

from sansmcp import (
    HttpOptions,
    StdioServerParameters,
    Transport,
    UsageError,
    sse_client as our_sse_client,
    stdio_client as our_stdio_client,
    streamable_http_client as our_streamable_http_client,
)
from sansmcp_core.bindings.streamable.foreign import ForeignHeaders

from .sdk import FAILURES, plain_message, sdk_errors, session_message


class SdkTransport:
    """Enter it for the SDK's two streams. `compat.Client` takes our transport out of it, and so can restart it."""

    def __init__(self, ours: Callable[[], AbstractAsyncContextManager[Any]], max_bytes: int | None = None) -> None:
        self.ours = ours  # yields our transport, not yet opened, and holds whatever that borrows
        self.max_bytes = max_bytes

    async def __aenter__(self) -> tuple[ObjectReceiveStream[Any], ObjectSendStream[Any]]:
        async with AsyncExitStack() as stack:
            with sdk_errors():
                read, write = await stack.enter_async_context(await stack.enter_async_context(self.ours()))
            self._entered = stack.pop_all()
        return _ReceivingEnd(read), _SendingEnd(write)

    async def __aexit__(self, *exc_info: object) -> None:
        await self._entered.aclose()


def transport(ours: Transport) -> SdkTransport:
    """Any transport of ours, built in or custom, in the SDK's form."""
    return SdkTransport(partial(nullcontext, ours))


def stdio_client(server: Any, errlog: Any = None) -> SdkTransport:
    """A transport in the official SDK's form that starts `server` as a child.

    `server` is a `StdioServerParameters`, the SDK's or ours. Its standard error goes to `errlog`, or to ours.
    """
    if getattr(server, "encoding", "utf-8").lower().replace("-", "").replace("_", "") != "utf8":
        raise UsageError(f"MCP over stdio is UTF-8, so the encoding {server.encoding!r} cannot be used")
    if not isinstance(server, StdioServerParameters):  # one of ours may carry a file's rules and secrets
        server = StdioServerParameters(server.command, server.args, server.env, server.cwd)
    return transport(our_stdio_client(server, errlog))


def streamable_http_client(
    url: str,
    *,
    http_client: Any = None,
    terminate_on_close: bool = True,
    max_sse_event_size: int | None = None,
    keep_open_on_network_error: bool = False,
) -> SdkTransport:
    """A Streamable HTTP transport in the official SDK's form.

    `http_client` is an httpx2 client to borrow, or `HttpOptions`. A network error only ever fails its own call.
    """
    ours = our_streamable_http_client(url, http_client=http_client, terminate_on_close=terminate_on_close)
    return SdkTransport(partial(nullcontext, ours), max_sse_event_size)


def sse_client(
    url: str,
    headers: dict[str, Any] | None = None,
    timeout: float = 5.0,
    sse_read_timeout: float = 300.0,
    httpx_client_factory: Callable[..., Any] | None = None,
    auth: Any = None,
    on_session_created: Callable[[str], None] | None = None,
    *,
    max_sse_event_size: int | None = None,
) -> SdkTransport:
    """An HTTP+SSE transport in the official SDK's form.

    It goes through httpx2 if there is a factory, `auth` or `on_session_created`.
    """
    if httpx_client_factory is None and auth is None and on_session_created is None:
        options = HttpOptions(
            headers=headers,
            connect_timeout=timeout,
            write_timeout=timeout,
            pool_timeout=timeout,
            read_timeout=sse_read_timeout,
        )
        return SdkTransport(partial(nullcontext, our_sse_client(url, http_client=options)), max_sse_event_size)

    @asynccontextmanager
    async def borrowing() -> AsyncIterator[Transport]:
        import httpx2

        make = httpx_client_factory or httpx2.AsyncClient
        async with make(headers=headers, auth=auth, timeout=httpx2.Timeout(timeout, read=sse_read_timeout)) as client:
            if on_session_created is not None:
                client.event_hooks["request"].append(_watch_for_sessions(on_session_created))
            yield our_sse_client(url, http_client=client)

    return SdkTransport(borrowing, max_sse_event_size)


def _watch_for_sessions(on_session_created: Callable[[str], None]) -> Callable[[Any], Any]:
    """A hook for httpx2. Servers put the session's id in the URL that they give for posting."""
    latest = None

    async def watch(request: Any) -> None:
        nonlocal latest
        if (id := request.url.params.get("sessionId") or request.url.params.get("session_id")) and id != latest:
            latest = id
            on_session_created(id)

    return watch


class _ReceivingEnd(ObjectReceiveStream[Any]):
    def __init__(self, read: Any) -> None:
        self._read = aiter(read)

    async def receive(self) -> Any:
        try:
            item = await anext(self._read)
        except StopAsyncIteration:
            raise anyio.EndOfStream from None
        if isinstance(item, Exception):
            return item
        try:
            wrapped = session_message(item)
        except ValueError as flaw:  # the SDK's transports yield this too, and read on
            return flaw
        error = getattr(getattr(wrapped.message, "root", wrapped.message), "error", None)
        if error is not None and getattr(error, "code", None) in FAILURES:
            error.code = FAILURES[error.code][0]
        return wrapped

    async def aclose(self) -> None:
        """Leaving the transport is what closes it."""


class _SendingEnd(ObjectSendStream[Any]):
    def __init__(self, write: Any) -> None:
        self._write = write

    async def send(self, item: Any) -> None:
        await self._write.send(plain_message(item))

    async def aclose(self) -> None:
        """Leaving the transport is what closes it."""


@asynccontextmanager
async def as_ours(transport: Any) -> AsyncIterator[tuple[_SdkStreams, _SdkStreams]]:
    async with transport as (read, write):
        streams = _SdkStreams(read, write)
        yield streams, streams


class _SdkStreams:
    """The SDK's HTTP transport expects its session to supply MCP's headers, so each message is given them."""

    def __init__(self, read: Any, write: Any) -> None:
        self._read, self._write = aiter(read), write
        self._headers = ForeignHeaders()

    async def send(self, message: dict[str, Any]) -> None:
        item = session_message(message)
        item.metadata = ClientMessageMetadata(headers=self._headers.to_send(message))
        await self._write.send(item)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        item = await anext(self._read)
        if isinstance(item, Exception):
            return item
        message = plain_message(item)
        self._headers.received(message)
        return message
