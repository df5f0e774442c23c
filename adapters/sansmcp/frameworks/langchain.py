"""A client's or a group's tools as LangChain's tools, and a middleware that keeps an agent's tools up to date."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, Self, TypeVar

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
from langchain.tools import InjectedState
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException
from pydantic import BaseModel

from sansmcp import SyncClient, SyncClientGroup, types
from sansmcp.providers import Media, Toolbox, ToolCall, model_content

from .source import AnyClient, Source, fingerprint_in, unless_changed, unless_cut_off

__all__ = ["ToolsMiddleware", "aget_tools", "get_tools"]

T = TypeVar("T")
# Where LangChain's integrations put, in `response_metadata`, the provider's word for how a reply ended.
_ENDING_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
# Where we put the fingerprints of the tools that a reply calls. They are saved with it, and so outlast an interrupt.
_OFFERED_KEY = "sansmcp_fingerprints"


def get_tools(client: SyncClient | SyncClientGroup) -> list[BaseTool]:
    """The tools on offer now. The caller enters and closes `client`."""
    source = Source(client)
    return _tools(source, source.toolbox())


async def aget_tools(client: AnyClient) -> list[BaseTool]:
    """As `get_tools`. The tools of an async client can only be awaited."""
    source = Source(client)
    return _tools(source, await source.atoolbox())


class ToolsMiddleware(AgentMiddleware[Any, Any]):
    """For `create_agent(middleware=[...])`. It adds the tools on offer to each request, after the agent's own."""

    def __init__(self, client: AnyClient, *, name: str = "sansmcp") -> None:
        """LangChain wants another `name` for each middleware of one agent."""
        self._source = Source(client)
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], T]) -> T:
        toolbox = self._source.toolbox()
        return _with_fingerprints(handler(self._offering(request, toolbox)), toolbox)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[T]]
    ) -> T:
        toolbox = await self._source.atoolbox()
        return _with_fingerprints(await handler(self._offering(request, toolbox)), toolbox)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], T]) -> T:
        return handler(self._routed(request, self._source.last_toolbox()))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[T]]) -> T:
        return await handler(self._routed(request, await self._source.alast_toolbox()))

    def _offering(self, request: ModelRequest[Any], toolbox: Toolbox) -> ModelRequest[Any]:
        taken = {tool.name for tool in request.tools if isinstance(tool, BaseTool)}
        added = [tool for tool in _tools(self._source, toolbox) if tool.name not in taken]
        return request.override(tools=[*request.tools, *added])

    def _routed(self, request: ToolCallRequest, toolbox: Toolbox) -> ToolCallRequest:
        for tool in toolbox.tools:
            if request.tool is None and tool.name == request.tool_call["name"]:
                return request.override(tool=_ServerTool(self._source, toolbox, tool))
        return request


class _Injected(BaseModel):
    """What LangGraph adds to a call's arguments before it invokes the tool. The model neither sees nor sets it."""

    sansmcp_state: Annotated[Any, InjectedState]


def _with_fingerprints(response: T, toolbox: Toolbox) -> T:
    for reply in getattr(response, "result", ()):
        for call in reply.tool_calls if isinstance(reply, AIMessage) else ():
            if (fingerprint := fingerprint_in(toolbox, call["name"])) is not None:
                reply.response_metadata.setdefault(_OFFERED_KEY, {})[call["name"]] = fingerprint
    return response


def _reply_metadata(state: Any, call_id: str | None) -> dict[str, Any]:
    """That of the reply that asked for the call."""
    messages = state.get("messages", ()) if isinstance(state, dict) else getattr(state, "messages", ())
    for reply in reversed(messages):
        if isinstance(reply, AIMessage) and any(call["id"] == call_id for call in reply.tool_calls):
            return reply.response_metadata
    return {}


class _ServerTool(BaseTool):
    """Not a StructuredTool, which would keep for itself any argument that is called `config` or `run_manager`."""

    reply_metadata: Mapping[str, Any] = {}  # of the reply that asked for the call

    def __init__(self, source: Source, toolbox: Toolbox, tool: types.Tool) -> None:
        super().__init__(
            name=tool.name,
            description=tool.description or "",
            args_schema=tool.input_schema,
            metadata={"meta": tool.meta, "annotations": tool.annotations and tool.annotations.to_wire()},
            response_format="content_and_artifact",
            handle_tool_error=True,
        )
        self._source = source
        self._toolbox = toolbox
        self._offered_name = tool.name  # a program may change `name`

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        """LangGraph looks here for what to inject. The model is shown `args_schema`."""
        return _Injected

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        tool, input = self._for_call(input)
        return BaseTool.invoke(tool, input, config, **options)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        tool, input = self._for_call(input)
        return await BaseTool.ainvoke(tool, input, config, **options)

    def _for_call(self, call: Any) -> tuple[Self, Any]:
        """A copy that knows of the reply, and the call without the state, which no callback or trace needs."""
        if not (isinstance(call, dict) and call.get("type") == "tool_call" and "sansmcp_state" in call["args"]):
            return self, call
        arguments = dict(call["args"])
        metadata = _reply_metadata(arguments.pop("sansmcp_state"), call["id"])
        return self.model_copy(update={"reply_metadata": metadata}), call | {"args": arguments}

    def _call(self, arguments: dict[str, Any]) -> ToolCall:
        name, metadata = self._offered_name, self.reply_metadata
        call = unless_changed(self._toolbox.call(name, arguments), metadata.get(_OFFERED_KEY, {}).get(name))
        # LangChain completes JSON that was cut off, and says nothing.
        return unless_cut_off(call, *map(metadata.get, _ENDING_KEYS))

    def _run(self, /, **arguments: Any) -> Any:
        return _output(self._source.run(self._call(arguments)))

    async def _arun(self, /, **arguments: Any) -> Any:
        return _output(await self._source.arun(self._call(arguments)))


def _tools(source: Source, toolbox: Toolbox) -> list[BaseTool]:
    return [_ServerTool(source, toolbox, tool) for tool in toolbox.tools]


def _output(result: types.CallToolResult) -> tuple[list[dict[str, str]], Any]:
    """A message's content, which the model sees, and its artifact, which is for the program."""
    pieces = model_content(result)
    if result.is_error:
        raise ToolException("\n".join(map(str, pieces)))
    structured = result.structured_content
    return [_block(piece) for piece in pieces], None if structured is None else {"structured_content": structured}


def _block(piece: str | Media) -> dict[str, str]:
    if isinstance(piece, str):
        return {"type": "text", "text": piece}
    kind = "image" if piece.mime_type.startswith("image/") else "file"
    return {"type": kind, "base64": piece.base64, "mime_type": piece.mime_type}
