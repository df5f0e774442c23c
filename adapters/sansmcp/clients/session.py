"""`Client` in the shape of the official SDK's `ClientSession`, in both its 1.x and 2.x spellings."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self, TypeVar

from sansmcp.runtime.callbacks import RequestContext
from sansmcp_core import Extension, InputRequiredError, Span, UnsupportedError, UsageError, models

from .asynchronous import Client
from .eager import copying_arguments

if TYPE_CHECKING:
    from sansmcp.links.stream_types import ReadStream, WriteStream
    from sansmcp_core import requests

R = TypeVar("R")
Seconds = float | timedelta | None  # 1.x takes a timedelta
OptionalCallback = Callable[..., Any] | None
ClientRequestContext = RequestContext
IncomingMessage = models.Notification | Exception  # what a `message_handler` is given


class ClientSession:
    """A client over two streams that are open already. Enter it, and call `initialize()` before any verb.

    `options` are those of `Client`. A verb that is not defined here, such as `send_ping` or `listen`, is the client's.

    `Client.session` offers the same methods. Beside what docs/guides/migrating.md lists, these things differ from the
    SDK:

    - In place of `session.adopt(result)`, pass `mode="2026-07-28"` and `prior_discover=result`.
    - When the server requires input, a verb asks the callbacks, unless it has `allow_input_required=True`.
    - The streams of a built-in transport carry plain JSON-RPC dicts, and there is no model of an envelope. Streams of
      `SessionMessage` are taken too, and `sansmcp.compat` has transports that give them.
    """

    def __init__(
        self,
        read_stream: ReadStream,
        write_stream: WriteStream,
        read_timeout_seconds: Seconds = None,
        sampling_callback: OptionalCallback = None,
        elicitation_callback: OptionalCallback = None,
        list_roots_callback: OptionalCallback = None,
        logging_callback: OptionalCallback = None,
        message_handler: OptionalCallback = None,
        client_info: models.Implementation | None = None,
        **options: Any,
    ) -> None:
        if not (hasattr(read_stream, "__aiter__") and hasattr(write_stream, "send")):
            raise UsageError("ClientSession takes the two streams of `async with transport as (read, write)`")
        self._transport = nullcontext((read_stream, write_stream))
        self._options: dict[str, Any] = options | {
            "read_timeout_seconds": _seconds(read_timeout_seconds),
            "sampling_callback": sampling_callback,
            "elicitation_callback": elicitation_callback,
            "list_roots_callback": list_roots_callback,
            "logging_callback": logging_callback,
            "message_handler": message_handler,
            "client_info": client_info,
        }
        Client(self._transport, **self._options)  # so that a mistake in them is raised here
        self._client: Client | None = None
        self._owns_client = True

    @classmethod
    def _over(cls, client: Client) -> Self:
        session = cls.__new__(cls)
        session._client, session._owns_client = client, False
        return session

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if self._client is not None and self._owns_client:
            await self._client.aclose()

    async def initialize(self) -> models.InitializeResult:
        """Connect by the handshake, unless `mode` says otherwise. Once connected, it only describes the server."""
        client = await self._connect("legacy")
        return self.initialize_result or models.InitializeResult(
            protocol_version=client.protocol_version,
            capabilities=client.server_capabilities,
            server_info=client.server_info or models.Implementation(name="", version=""),
            instructions=client.instructions,
        )

    async def discover(self) -> models.DiscoverResult:
        """Connect by `server/discover`. An older server raises `UnsupportedError`, and `initialize()` then succeeds."""
        client = await self._connect("auto")
        if (result := self.discover_result) is None:
            raise UnsupportedError(f"Method not found: a server of revision {client.protocol_version} has no discovery")
        return result

    async def _connect(self, mode: str) -> Client:
        if self._client is None:
            options: dict[str, Any] = {"mode": mode, **self._options}
            self._client = Client(self._transport, **options)
            try:
                await self._client.__aenter__()
            except BaseException:
                self._client = None  # the streams are not ours to close, so another attempt may use them
                raise
        return self._client

    def _connected(self) -> Client:
        if self._client is None:
            raise RuntimeError("Call `await session.initialize()` first")
        return self._client

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Client, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if self._client is None and isinstance(getattr(Client, name), property):
            return None  # nothing is known of the server yet
        return getattr(self._connected(), name)

    @property
    def initialize_result(self) -> models.InitializeResult | None:
        """The server's answer to the handshake, if there was one."""
        return self._description(models.InitializeResult)

    @property
    def discover_result(self) -> models.DiscoverResult | None:
        """What a server of the modern era says of itself. It may be given to a later client as `prior_discover`."""
        return self._description(models.DiscoverResult)

    def _description(self, kind: type[R]) -> R | None:
        engine = self._client and self._client._engine
        found = engine and engine.session.description
        return found if isinstance(found, kind) else None

    def get_server_capabilities(self) -> models.ServerCapabilities | None:
        """`server_capabilities`, as 1.x spells it."""
        return None if self._client is None else self._client.server_capabilities

    @copying_arguments
    async def list_tools(
        self, cursor: str | None = None, *, params: models.PaginatedRequestParams | None = None, **options: Any
    ) -> models.ListToolsResult:
        """One page of the server's tools."""
        return await self._connected().list_tools(**_page(cursor, params) | options)

    @copying_arguments
    async def list_prompts(
        self, cursor: str | None = None, *, params: models.PaginatedRequestParams | None = None, **options: Any
    ) -> models.ListPromptsResult:
        """One page of the server's prompts."""
        return await self._connected().list_prompts(**_page(cursor, params) | options)

    @copying_arguments
    async def list_resources(
        self, cursor: str | None = None, *, params: models.PaginatedRequestParams | None = None, **options: Any
    ) -> models.ListResourcesResult:
        """One page of the server's resources."""
        return await self._connected().list_resources(**_page(cursor, params) | options)

    @copying_arguments
    async def list_resource_templates(
        self, cursor: str | None = None, *, params: models.PaginatedRequestParams | None = None, **options: Any
    ) -> models.ListResourceTemplatesResult:
        """One page of the server's resource templates."""
        return await self._connected().list_resource_templates(**_page(cursor, params) | options)

    @copying_arguments
    async def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        read_timeout_seconds: Seconds = None,
        progress_callback: requests.ProgressCallback | None = None,
        **options: Any,
    ) -> Any:
        """As `Client.call_tool`. With `allow_input_required=True`, it may return an `InputRequiredResult`."""
        seconds = _seconds(read_timeout_seconds)
        return await _taking_input(self._connected().call_tool, name, arguments, seconds, progress_callback, **options)

    @copying_arguments
    async def get_prompt(self, name: str, arguments: Mapping[str, str] | None = None, **options: Any) -> Any:
        """As `Client.get_prompt`, with `allow_input_required`."""
        return await _taking_input(self._connected().get_prompt, name, arguments, **options)

    @copying_arguments
    async def read_resource(self, uri: object, **options: Any) -> Any:
        """As `Client.read_resource`, with `allow_input_required`. `uri` may be a URL object, such as pydantic's."""
        return await _taking_input(self._connected().read_resource, str(uri), **options)

    @copying_arguments
    async def subscribe_resource(self, uri: object, **options: Any) -> models.EmptyResult:
        """As `Client.subscribe_resource`."""
        return await self._connected().subscribe_resource(str(uri), **options)

    @copying_arguments
    async def unsubscribe_resource(self, uri: object, **options: Any) -> models.EmptyResult:
        """As `Client.unsubscribe_resource`."""
        return await self._connected().unsubscribe_resource(str(uri), **options)

    @copying_arguments
    async def send_request(
        self, request: Any, result_type: Any = None, request_read_timeout_seconds: Seconds = None, **options: Any
    ) -> Any:
        """Send a request model, and read the answer as `result_type`."""
        options.setdefault("read_timeout_seconds", _seconds(request_read_timeout_seconds))
        return await self._connected().send_request(request, result_type, **options)


def advertise(identifier: str, settings: Mapping[str, Any] | None = None) -> Extension:
    """An extension that is only declared to the server, in every revision."""
    return Extension(identifier, settings or {}, span=Span())


def get_display_name(named: Any) -> str:
    """What to show people for a tool, prompt, resource or server: its title, if it has one, or else its name."""
    return str(named.title or getattr(getattr(named, "annotations", None), "title", None) or named.name)


def _seconds(timeout: Seconds) -> float | None:
    return timeout.total_seconds() if isinstance(timeout, timedelta) else timeout


def _page(cursor: str | None, params: models.PaginatedRequestParams | None) -> dict[str, Any]:
    if params is None:
        return {"cursor": cursor}
    if cursor is not None:
        raise UsageError("Give the cursor by itself or in `params`, not both")
    return {"cursor": params.cursor, "meta": params.meta}


async def _taking_input(
    verb: Callable[..., Awaitable[Any]], *args: Any, allow_input_required: bool = False, **options: Any
) -> Any:
    if not allow_input_required:
        return await verb(*args, **options)
    try:
        return await verb(*args, answer_inputs=False, **options)
    except InputRequiredError as asked:
        if asked.task_id is not None:  # its answers go to the task, not into a new call
            raise
        return asked.result
