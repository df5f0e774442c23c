"""A bridge as an ASGI app. The core decides every response; this moves the bytes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import anyio

from sansmcp_core import UsageError
from sansmcp_core.server.http.incoming import IncomingRequest, Sendable
from sansmcp_core.server.http.settings import ServingOptions

from .fronts import RunningFront, check_lending, new_responder

if TYPE_CHECKING:
    from .bridge import Bridge

AsgiMessage: TypeAlias = MutableMapping[str, Any]
AsgiReceive: TypeAlias = Callable[[], Awaitable[AsgiMessage]]
AsgiSend: TypeAlias = Callable[[AsgiMessage], Awaitable[None]]


class HttpApp:
    """Serves `bridge` over Streamable HTTP, to clients of either era.

    Its lifespan enters and leaves the bridge. An app that mounts it must do that instead, with `async with`.

    It answers at `ServingOptions.path`, below where it is mounted. A broken stream cannot be resumed, and the HTTP+SSE
    transport of 2024-11-05 is not served.
    """

    def __init__(self, bridge: Bridge, options: ServingOptions | None = None) -> None:
        self._bridge, self._options = bridge, options or ServingOptions()
        check_lending(bridge, self._options)
        self._endpoint: RunningEndpoint | None = None

    async def __aenter__(self) -> Self:
        await self._bridge.__aenter__()
        self._endpoint = RunningEndpoint(self._bridge, self._options)
        return self

    async def __aexit__(self, *_: object) -> None:
        assert self._endpoint is not None
        self._endpoint.close()
        await self._bridge.aclose()

    async def __call__(self, scope: AsgiMessage, receive: AsgiReceive, send: AsgiSend) -> None:
        if scope["type"] == "lifespan":
            await receive()
            async with self:
                await send({"type": "lifespan.startup.complete"})
                await receive()
            await send({"type": "lifespan.shutdown.complete"})
        elif self._endpoint is None:
            raise UsageError("This HttpApp is not running: put `async with app:` in the lifespan of your own app")
        else:
            await self._endpoint(scope, receive, send)


class RunningEndpoint:
    """The ASGI app for a bridge that has been entered. Once closed, it answers every request with 503.

    ASGI has no way to drop a connection but to leave its response unfinished. `drop` is the web server's own way.
    """

    def __init__(
        self, bridge: Bridge, options: ServingOptions, drop: Callable[[AsgiMessage], Awaitable[None]] | None = None
    ) -> None:
        self._drop = drop
        self._responder = new_responder(bridge, options)
        self._front = RunningFront(self._responder, bridge, self._on_event)
        self._wakers: dict[IncomingRequest, anyio.Event] = {}
        self._scopes: dict[IncomingRequest, anyio.CancelScope] = {}

    def close(self) -> None:
        self._front.close()

    async def __call__(self, scope: AsgiMessage, receive: AsgiReceive, send: AsgiSend) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]]
        mount = scope.get("root_path", "")
        path = scope["path"].removeprefix(mount)
        peer = (scope.get("client") or [None])[0]
        request = self._front.command(partial(self._responder.begin, mount=mount), scope["method"], path, headers, peer)
        try:
            async with anyio.create_task_group() as tasks:
                self._scopes[request] = tasks.cancel_scope
                # Reading would send "100 Continue", which invites the body of a request that has been refused.
                if not request.ended:
                    tasks.start_soon(self._read, request, receive)
                with suppress(OSError):  # the client has left
                    await self._write(request, send)
                tasks.cancel_scope.cancel()
            if request.broken and self._drop is not None:
                await self._drop(scope)
        finally:
            self._scopes.pop(request, None)
            self._wakers.pop(request, None)
            self._front.command(self._responder.release, request)

    async def _read(self, request: IncomingRequest, receive: AsgiReceive) -> None:
        while (message := await receive())["type"] == "http.request":
            self._front.command(
                self._responder.receive, request, message.get("body", b""), not message.get("more_body")
            )
        self._scopes[request].cancel()

    async def _write(self, request: IncomingRequest, send: AsgiSend) -> None:
        while request.status is None:
            await self._more(request)
        headers = [(name.encode(), value.encode()) for name, value in request.response_headers.items()]
        await send({"type": "http.response.start", "status": request.status, "headers": headers})
        while not request.broken:
            data, ended = request.take(), request.ended
            if data or ended:
                await send({"type": "http.response.body", "body": data, "more_body": not ended})
            else:
                await self._more(request)
            if ended:
                return

    async def _more(self, request: IncomingRequest) -> None:
        self._wakers[request] = waker = anyio.Event()
        await waker.wait()

    def _on_event(self, event: Any) -> None:
        if type(event) is Sendable:
            if event.request.broken and event.request in self._scopes:
                self._scopes[event.request].cancel()  # a web server drops a connection whose response is unfinished
            elif event.request in self._wakers:
                self._wakers.pop(event.request).set()
