"""A client's or a group's tools as LangChain's tools, and a middleware that keeps an agent's tools up to date."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, Self, TypeVar

from attrs import evolve
from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
from langchain.tools import InjectedState
from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException
from pydantic import BaseModel

from sansmcp import SyncClient, SyncClientGroup, types
from sansmcp.providers import Budget, KeptResults, MediaLimits, Toolbox, ToolCall, plain_schema

from .langchain_messages import content_block, endings, reply_metadata, wants_only_text, with_media_placed
from .source import AnyClient, Source, fingerprint_in, offered_name, unless_changed, unless_cut_off, whole_list

__all__ = ["ToolsMiddleware", "aget_tools", "get_tools"]

T = TypeVar("T")
# Where we put the fingerprints of the tools that a reply calls. They are saved with it, and so outlast an interrupt.
_OFFERED_KEY = "sansmcp_fingerprints"
# Where we put, by a call's id, the name of the calling tool that the model made it through.
_THROUGH_KEY = "sansmcp_called_through"
# Where we put the fingerprints of the tools that a reply's searches find.
_FOUND_KEY = "sansmcp_found"


def get_tools(
    client: SyncClient | SyncClientGroup, *, budget: Budget | None = None, media: MediaLimits | None = None
) -> list[BaseTool]:
    """All the tools on offer now, then one for reading on in long results. The caller enters and closes `client`.

    `media` is as for `model_content`. By default, media is described to a model that takes only text from a tool.
    """
    source = _fixed_source(client, budget)
    toolbox = source.toolbox()
    return [_ServerTool(source, toolbox, tool, media) for tool in whole_list(toolbox)]


async def aget_tools(
    client: AnyClient, *, budget: Budget | None = None, media: MediaLimits | None = None
) -> list[BaseTool]:
    """As `get_tools`. The tools of an async client can only be awaited."""
    source = _fixed_source(client, budget)
    toolbox = await source.atoolbox()
    return [_ServerTool(source, toolbox, tool, media) for tool in whole_list(toolbox)]


def _fixed_source(client: AnyClient, budget: Budget | None) -> Source:
    """The tool for reading on cannot join a fixed list later."""
    budget = budget or Budget()
    return Source(client).within(evolve(budget, kept=budget.kept or KeptResults()))


class ToolsMiddleware(AgentMiddleware[Any, Any]):
    """For `create_agent(middleware=[...])`. It adds the tools on offer to each request, after the agent's own.

    A call that the model makes through the calling tool is put in the agent's state as a call of the tool itself, so
    that other middleware, such as `HumanInTheLoopMiddleware`, knows it by name. The model is shown what it wrote.
    """

    def __init__(
        self,
        client: AnyClient,
        *,
        name: str = "sansmcp",
        budget: Budget | None = None,
        media: MediaLimits | None = None,
    ) -> None:
        """LangChain wants another `name` for each middleware of one agent. `media` is as for `model_content`."""
        self._source = Source(client).within(budget, name)
        self._name = name
        self._media = media

    @property
    def name(self) -> str:
        return self._name

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], T]) -> T:
        toolbox = self._source.toolbox()
        return _noted(handler(self._offering(request, toolbox)), request, toolbox)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[T]]
    ) -> T:
        toolbox = await self._source.atoolbox()
        return _noted(await handler(self._offering(request, toolbox)), request, toolbox)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], T]) -> T:
        return handler(self._routed(request, self._source.last_toolbox()))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[T]]) -> T:
        return await handler(self._routed(request, await self._source.alast_toolbox()))

    def _offering(self, request: ModelRequest[Any], toolbox: Toolbox) -> ModelRequest[Any]:
        taken = _names_in(request)
        added = [self._tool(toolbox, tool) for tool in toolbox.offered if tool.name not in taken]
        messages = with_media_placed(_as_written(request.messages, {tool.name for tool in added}), request.model)
        return request.override(tools=[*request.tools, *added], messages=messages)

    def _tool(self, toolbox: Toolbox, tool: types.Tool) -> BaseTool:
        return _ServerTool(self._source, toolbox, tool, self._media, in_middleware=True)

    def _routed(self, request: ToolCallRequest, toolbox: Toolbox) -> ToolCallRequest:
        id, offered = request.tool_call["id"], toolbox.offered
        through = reply_metadata(request.state, id).get(_THROUGH_KEY, {}).get(id)
        if through is not None and through != f"call_tool{self._source.suffix}":
            return request  # another middleware's, which may have a tool of the same name
        for tool in offered if through is None else toolbox.tools:
            if request.tool is None and tool.name == request.tool_call["name"]:
                return request.override(tool=self._tool(toolbox, tool))
        return request


class _Injected(BaseModel):
    """What LangGraph adds to a call's arguments before it invokes the tool. The model neither sees nor sets it."""

    sansmcp_state: Annotated[Any, InjectedState]


def _names_in(request: ModelRequest[Any]) -> set[str]:
    return {tool.name for tool in request.tools if isinstance(tool, BaseTool)}


def _noted(response: T, request: ModelRequest[Any], toolbox: Toolbox) -> T:
    """With each call under its tool's own name, and the fingerprint of that tool."""
    found: dict[str, str] = {}
    for message in request.messages if toolbox.hidden else ():
        found |= message.response_metadata.get(_FOUND_KEY, {})
    for reply in getattr(response, "result", ()):
        for call in reply.tool_calls if isinstance(reply, AIMessage) else ():
            if toolbox.hidden:
                meant = toolbox.call(call["name"], call["args"])
                if meant.found:
                    reply.response_metadata.setdefault(_FOUND_KEY, {}).update(meant.found)
                name = call["name"] if meant.tool is None or meant.problem else offered_name(meant.tool)
                if name != call["name"] and name not in _names_in(request):
                    reply.response_metadata.setdefault(_THROUGH_KEY, {})[call["id"]] = call["name"]
                    call.update({"name": name, "args": meant.arguments})
            if (fingerprint := fingerprint_in(toolbox, call["name"], found)) is not None:
                reply.response_metadata.setdefault(_OFFERED_KEY, {})[call["name"]] = fingerprint
    return response


def _as_written(messages: list[AnyMessage], offered: set[str]) -> list[AnyMessage]:
    """With the calls that `_noted` has renamed put back, if the tool that they went through is on offer."""
    written: list[AnyMessage] = []
    through: dict[str | None, str] = {}  # of the latest reply
    for message in messages:
        if isinstance(message, AIMessage):
            through = {id: n for id, n in message.response_metadata.get(_THROUGH_KEY, {}).items() if n in offered}
            calls = [
                {**call, "name": through[call["id"]], "args": {"name": call["name"], "arguments": call["args"]}}
                if call["id"] in through
                else call
                for call in message.tool_calls
            ]
            message = message.model_copy(update={"tool_calls": calls}) if through else message
        elif isinstance(message, ToolMessage) and message.tool_call_id in through:
            message = message.model_copy(update={"name": through[message.tool_call_id]})
        written.append(message)
    return written


class _ServerTool(BaseTool):
    """Not a StructuredTool, which would keep for itself any argument that is called `config` or `run_manager`."""

    reply_metadata: Mapping[str, Any] = {}  # of the reply that asked for the call

    def __init__(
        self, source: Source, toolbox: Toolbox, tool: types.Tool, media: MediaLimits | None, in_middleware: bool = False
    ) -> None:
        """`in_middleware` says that the middleware will put the media where the model takes it."""
        super().__init__(
            name=tool.name,
            description=tool.description or tool.name,  # LangChain would send an empty one, which some services refuse
            args_schema=plain_schema(tool.input_schema),  # any model may be given it, Gemini too
            metadata={"meta": tool.meta, "annotations": tool.annotations and tool.annotations.to_wire()},
            response_format="content_and_artifact",
            handle_tool_error=True,
        )
        self._source = source
        self._toolbox = toolbox
        self._media = media
        self._in_middleware = in_middleware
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
        metadata = reply_metadata(arguments.pop("sansmcp_state"), call["id"])
        return self.model_copy(update={"reply_metadata": metadata}), call | {"args": arguments}

    def _call(self, arguments: dict[str, Any]) -> ToolCall:
        name, metadata = self._offered_name, self.reply_metadata
        call = unless_changed(self._toolbox.call(name, arguments), metadata.get(_OFFERED_KEY, {}).get(name))
        if call.problem is None and call.tool is not None and (meant := offered_name(call.tool)) != name:
            call = evolve(call, problem=f"{meant} cannot be called now.")  # no middleware has seen it under that name
        return unless_cut_off(call, *endings(metadata))

    def _run(self, /, **arguments: Any) -> Any:
        return self._output(self._source.run(self._call(arguments)))

    async def _arun(self, /, **arguments: Any) -> Any:
        return self._output(await self._source.arun(self._call(arguments)))

    def _output(self, result: types.CallToolResult) -> tuple[list[dict[str, Any]], Any]:
        """A message's content, which the model sees, and its artifact, which is for the program."""
        has_no_place = self._media is None and not self._in_middleware and wants_only_text(self.reply_metadata)
        pieces = self._toolbox.content(result, {} if has_no_place else self._media)
        if result.is_error:  # the message's `status` reaches neither OpenAI nor Gemini
            raise ToolException("Error: " + "\n".join(map(str, pieces)))
        structured = result.structured_content
        return [*map(content_block, pieces)], None if structured is None else {"structured_content": structured}
