"""Calls an official SDK server through `modern_on_request`, as the SDK's own client does. The streams cost more."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import copy_context
from functools import partial
from typing import Any

import anyio
from mcp.server import Server
from mcp.server.connection import Connection
from mcp.server.runner import ServerRunner, aclose_shielded, modern_error_data, modern_on_request
from mcp.shared.exceptions import NoBackChannelError
from mcp.shared.transport_context import TransportContext
from mcp_types.version import LATEST_MODERN_VERSION
from pydantic import TypeAdapter

from sansmcp.links.stream_types import Streams
from sansmcp.links.streams import StreamsLink
from sansmcp.runtime.reactor import Report
from sansmcp.runtime.runtime import Runtime
from sansmcp_core import Received
from sansmcp_core.protocol.jsonrpc import Json

from .messages import as_json, failure

# A handler may give dates or models, which the streams would have made into JSON.
_dump = partial(TypeAdapter(Any).dump_python, mode="json", by_alias=True, exclude_unset=True)


def can_call(server: Any) -> bool:
    """Not if it has a `run` of its own, or a tracer has wrapped the SDK's: direct calls would pass that by."""
    run = getattr(server.run, "__func__", None)
    return run is Server.run and not hasattr(run, "__wrapped__")


class _Dispatch:
    """One message from the client, and its handler's way back: the SDK's protocol `DispatchContext`."""

    transport = TransportContext(kind="direct", can_send_request=False)
    can_send_request = False  # in the modern era a server asks by its result
    message_metadata = None

    def __init__(self, message: Json, reply: Callable[[Json], None]) -> None:
        self.method, self.params, self.request_id = message["method"], message.get("params"), message.get("id")
        self.progress_token = (self.params or {}).get("_meta", {}).get("progressToken")
        self.cancel_requested = anyio.Event()
        self.scope = anyio.CancelScope()  # not the task's own cancel, which on asyncio pierces shields
        self.has_ended = False
        self._reply = reply

    def cancel(self) -> None:
        self.cancel_requested.set()
        self.scope.cancel()

    async def notify(self, method: str, params: Mapping[str, Any] | None, opts: object = None) -> None:
        if not self.has_ended:
            await anyio.lowlevel.checkpoint()  # a handler that only reports must still yield, and be cancelled
            self._reply({"method": method, "params": dict(params or {})})

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        if self.progress_token is not None:
            given = {"progressToken": self.progress_token, "progress": progress, "total": total, "message": message}
            await self.notify("notifications/progress", {name: it for name, it in given.items() if it is not None})

    async def send_raw_request(self, method: str, params: Mapping[str, Any] | None, opts: object = None) -> Json:
        raise NoBackChannelError(method)


class DirectLink(StreamsLink):
    """Its one lasting task holds the lifespan. Each message gets a task of its own, in the lifespan's context."""

    def __init__(self, server: Server[Any], runtime: Runtime, channel: int, target: object, report: Report) -> None:
        self._server, self._runtime = server, runtime
        self._running: dict[object, _Dispatch] = {}  # a request's is under its id
        self._one_ended: anyio.Event | None = None
        self._is_ending = False  # no handler may begin once the lifespan is being left
        super().__init__(runtime, channel, report, self._live)

    def write(self, data: Any) -> None:
        if data is None or self._is_ending:
            super().write(data)
        elif data["method"] != "notifications/cancelled":
            key = data.get("id", object())
            self._running[key] = dispatch = _Dispatch(data, self._reply)
            self._runtime.spawn(partial(self._handle, dispatch), partial(self._handler_ended, key), self._context)
        elif (cancelled := self._running.get(data["params"]["requestId"])) is not None:
            cancelled.cancel()  # the SDK leaves this to each transport

    @asynccontextmanager
    async def _live(self) -> AsyncIterator[Streams]:
        write, read = anyio.create_memory_object_stream[Json]()  # no message goes by these
        with write, read:
            async with self._server.lifespan(self._server) as self._state:
                self._context, self._on_request = copy_context(), modern_on_request(self._server, self._state)
                try:
                    yield read, write
                finally:
                    await self._end_handlers()

    async def _end_handlers(self) -> None:
        self._is_ending = True
        with anyio.CancelScope(shield=True):
            while self._running:
                for dispatch in self._running.values():
                    dispatch.cancel()
                self._one_ended = anyio.Event()
                await self._one_ended.wait()

    async def _handle(self, dispatch: _Dispatch) -> None:
        with dispatch.scope:
            if dispatch.scope.cancel_called:
                return
            if dispatch.request_id is None:
                await self._take_notification(dispatch)
                return
            outcome: Json
            try:
                outcome = {"result": await self._on_request(dispatch, dispatch.method, dispatch.params)}
            except Exception as error:
                outcome = {"error": modern_error_data(error)}
            if not dispatch.scope.cancel_called:
                self._reply({"id": dispatch.request_id, **outcome})

    async def _take_notification(self, dispatch: _Dispatch) -> None:
        connection = Connection.from_envelope(LATEST_MODERN_VERSION, None, None)
        try:
            runner = ServerRunner(self._server, connection, self._state)
            await runner.on_notify(dispatch, dispatch.method, dispatch.params)
        finally:
            await aclose_shielded(connection)

    def _handler_ended(self, key: object, _: object, error: BaseException | None) -> None:
        dispatch = self._running.pop(key)
        dispatch.has_ended = True
        if self._one_ended is not None:
            self._one_ended.set()
        if error is not None and dispatch.request_id is not None:  # it awaited a cancelled task, say
            self._reply(failure(dispatch.request_id, f"The handler ended with {type(error).__name__}: {error}"))

    def _reply(self, message: Json) -> None:
        self._report(Received(self._channel, as_json(_dump, {"jsonrpc": "2.0", **message}, message.get("id"))))
