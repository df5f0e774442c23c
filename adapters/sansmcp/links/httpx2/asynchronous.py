"""An exchange on the user's `httpx2.AsyncClient`, in a task of its own."""

from contextlib import aclosing, suppress
from typing import Any

import anyio

from . import httpcore
from .borrowed import ExchangeLink

CLEAN_UP_WAIT = 1.0  # seconds


class AsyncExchange(ExchangeLink):
    """Runs one exchange on an `AsyncClient`, in a task."""

    _scope: anyio.CancelScope | None = None
    _http2: tuple[Any, Any, int] | None = None  # a connection, a request and its stream

    def start(self) -> None:
        self.runtime.spawn(self._run, lambda _, error: self.end(error), self.context)

    def interrupt(self) -> None:
        # Not by cancelling the task: httpcore2's clean-up is shielded from a scope, but not from asyncio's own cancel.
        if self._scope is not None:
            self._scope.cancel()

    async def _run(self) -> None:
        if self.closed:
            return
        response = None
        with anyio.CancelScope() as self._scope:
            try:
                response = await self.send(self._trace)
                self.receive(self.head_of(response))
                async with aclosing(response.aiter_bytes()) as chunks:
                    async for chunk in chunks:  # each is consumed before the next is read, so nothing queues
                        self.receive(chunk)
                        if self.closed:
                            break
            finally:
                with anyio.move_on_after(CLEAN_UP_WAIT, shield=True):
                    await self._clean_up(response)

    async def _clean_up(self, response: Any) -> None:
        if response is not None:
            await response.aclose()
        if self.closed and self._http2 is not None:
            connection, request, stream_id = self._http2
            with suppress(Exception):  # the stream or the connection has ended already
                httpcore.reset_stream(connection, stream_id)
                await httpcore.flush(connection, request)

    async def _trace(self, event: str, info: dict[str, Any]) -> None:
        self.note(event, info)
        if event == "http2.send_request_headers.started":
            self._http2 = httpcore.connection_of(self.client, info["request"]), info["request"], info["stream_id"]
