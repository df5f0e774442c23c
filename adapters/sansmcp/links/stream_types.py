"""The shape of a custom transport: an async context manager that yields `(read, write)`."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeAlias


class ReadStream(Protocol):
    def __aiter__(self) -> AsyncIterator[dict[str, Any] | Exception]: ...


class WriteStream(Protocol):
    async def send(self, message: dict[str, Any], /) -> None: ...


Streams: TypeAlias = tuple[ReadStream, WriteStream]
Transport: TypeAlias = AbstractAsyncContextManager[Streams]
"""Two streams: any async context manager that yields `(read, write)`.

- Entering connects, or raises the reason why not.
- `await write.send(message)` sends one JSON-RPC dict, without changing it. One task sends while another reads. Never
  send a message again yourself, since the server may have run it.
- If `send` raises `NotSentError`, that call fails as not sent, and no other is harmed. A refused answer to the server
  is replaced by an error. Any other exception ends the connection.
- `async for message in read` yields each JSON-RPC dict in order. It ends, or raises, when the connection does.
- If `read` yields an `Exception`, the client reports it, and the connection lives on.
- Leaving closes the connection, on an exception or a cancellation too. Once cancelled, it must take less than a second,
  even if the server is not reading.

A transport serves one connection. Give the client a function that returns one, and it can connect again after a loss.
`Client` runs a transport on your loop. `SyncClient` runs it on an asyncio loop in a thread, so there it must not use
objects that belong to another loop.

`stdio_client`, `streamable_http_client`, `sse_client` and `websocket_client` can be entered as two streams too, so a
transport of yours can wrap one. The wrapper runs in one task, with the context variables of the code that entered the
client. It hides what is inside it, so give a function if a child is to be restarted, or if the server exits when it is
asked for `server/discover`.
"""
