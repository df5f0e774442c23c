"""The transport under test. A framing, two streams and a binding all look the same to a check."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

import anyio
from attrs import frozen

from sansmcp.links.stream_types import ReadStream, Transport, WriteStream
from sansmcp.testing.checklist import waiting_for
from sansmcp.transports.built_in import binding_client, is_binding
from sansmcp_core import Owner, Port, Received
from sansmcp_core.machine.io import Message

T = TypeVar("T")
Serve = Callable[[ReadStream, WriteStream], Awaitable[None]]
# Cuts what one read would bring into the reads that the client gets. An empty one ends the stream.
Chunking = Callable[[bytes], Iterable[bytes]]
ENVELOPE = 128  # bytes of a check's message beside its text, however its JSON is spaced
END = "its end"  # what `ClientEnd.receive` gives once `read` has ended


def same(who: str, got: Any, expected: Any) -> None:
    if got != expected:
        if isinstance(got, list) and isinstance(expected, list):  # show where they part
            for pair in zip([*got, "no more"], [*expected, "no more"], strict=False):
                same(who, *pair)
        raise AssertionError(f"{who} {got!r:.300}, where {expected!r:.300} was due")


def _brief(message: Message) -> str:
    name = message.get("method", "reply")
    return f"{name} (id {message['id']!r})" if "id" in message else name


@asynccontextmanager
async def entered(manager: AbstractAsyncContextManager[T], name: str) -> AsyncIterator[T]:
    """As `async with manager`, but it names the waits at both ends."""
    async with AsyncExitStack() as leaving, AsyncExitStack() as stack:
        with waiting_for(f"{name} to be entered"):
            value = await stack.enter_async_context(manager)
        yield value
        leaving.enter_context(waiting_for(f"{name} to be left"))


@frozen
class ClientEnd:
    """The client's end."""

    read: AsyncIterator[Any]
    write: WriteStream

    async def send(self, *messages: Message) -> None:
        for message in messages:
            with waiting_for(f"send to return from {_brief(message)}"):
                await self.write.send(message)

    async def receive(self, what: str) -> Any:
        with waiting_for(f"read to {what}"):
            return await anext(self.read, END)

    async def expect(self, *messages: Message) -> None:
        for message in messages:
            same("read yielded", await self.receive(f"yield {_brief(message)}"), message)


class AuthorsListener:
    """What the author's `listen` has yielded."""

    def __init__(self, yielded: Any, is_framing: bool) -> None:
        self.is_function = callable(yielded) and not hasattr(yielded, "__aenter__") and not is_binding(yielded)
        self._is_framing = is_framing
        self._make: Callable[..., Any] = yielded if self.is_function else lambda: yielded
        self._target = self._make()
        self._is_binding = is_binding(self._target)
        self._is_used = False
        self.reopens: bool = getattr(self._target, "reopens", False) if self._is_binding else self.is_function
        self._kept: list[object] = []

    def for_client(self) -> Any:
        """A target, which a client can open again if `reopens`."""
        return self._make if self.is_function and not self._is_binding else self._target

    @asynccontextmanager
    async def connect(self, split: Chunking | None = None, *, beside: bool = False) -> AsyncIterator[ClientEnd]:
        """A binding is used again, unless this is `beside` its connection. Two streams read alone, with no `split`."""
        if self._is_framing:
            transport: Transport = self._make(split)
        elif self._is_binding:
            binding: Any = self._make() if beside else self._target
            split_binding: Any = split and _SplitBinding(binding, split)
            transport = binding_client(split_binding or binding)
        else:
            transport = self._make() if self._is_used else self._target
        self._is_used = True
        async with entered(transport, "the transport") as (read, write):
            self._kept += transport, read, write  # or the garbage collector would close what the transport did not
            yield ClientEnd(aiter(read), write)


@frozen
class Subject:
    _listen: Callable[[Serve], AbstractAsyncContextManager[Any]]
    largest: int  # bytes in a message
    idle: float
    is_framing: bool = False

    @asynccontextmanager
    async def listen(self, serve: Serve) -> AsyncIterator[AuthorsListener]:
        async with entered(self._listen(serve), "listen") as yielded:
            yield AuthorsListener(yielded, self.is_framing)

    @asynccontextmanager
    async def connect(self, serve: Serve, split: Chunking | None = None) -> AsyncIterator[ClientEnd]:
        async with self.listen(serve) as listening, listening.connect(split) as connection:
            yield connection

    def text(self, length: int, character: str = "x") -> str:
        """That many, or as many as fit in a message, where JSON may take six bytes for one that is not ASCII."""
        return character * min(length, (self.largest - ENVELOPE) // (1 if character.isascii() else 6))

    async def pause(self) -> None:
        """Long enough for messages to pile up. A framing cannot tell that they do."""
        await anyio.sleep(0 if self.is_framing else 0.2)


class _Delegating:
    """It is `inner`, but for the methods of a subclass."""

    _inner: Any
    _split: Chunking

    def __init__(self, inner: object, split: Chunking) -> None:
        vars(self).update(_inner=inner, _split=split)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._inner, name, value)


class _SplitBinding(_Delegating):
    def open(self, port: Port, owner: Owner) -> None:
        self._inner.open(_SplitPort(port, self._split), owner)


class _SplitPort(_Delegating):
    def open(self, target: Any, handler: Callable[[Any], None]) -> Any:
        def handle(input: Any) -> None:
            if isinstance(input, Received) and isinstance(input.data, bytes) and input.data:
                for piece in self._split(input.data):
                    handler(Received(input.channel, piece))
            else:
                handler(input)

        return self._inner.open(target, handle)
