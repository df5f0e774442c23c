"""A client's or a group's tools as LangChain's tools, and a middleware that keeps an agent's tools up to date."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Annotated, Any, Self, TypeVar

from attrs import evolve
from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
from langchain.tools import InjectedState
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException
from pydantic import BaseModel

from sansmcp import SyncClient, SyncClientGroup, types
from sansmcp.providers import Budget, MediaLimits, Toolbox, ToolCall, plain_schema

from .langchain_messages import (
    content_block,
    conversation_id,
    endings,
    reply_metadata,
    wants_only_text,
    with_media_placed,
)
from .source import AnyClient, Source, fingerprint_in, offered_name, unless_changed, unless_cut_off, whole_list

__all__ = ["ToolsMiddleware", "aget_tools", "get_tools"]

T = TypeVar("T")
# These keys name the notes that we add to a reply's `response_metadata`. LangChain saves them with the reply, so they
# outlast an interrupt. The first has the fingerprint of each tool that the reply calls.
_OFFERED_KEY = "sansmcp_fingerprints"
# For each call that the model made through `call_tool...`: the call's id, and that calling tool's name.
_THROUGH_KEY = "sansmcp_called_through"
# The fingerprints of the tools that the reply's searches find.
_FOUND_KEY = "sansmcp_found"
# For each name that the reply calls: the middlewares that have such a tool, and whether each showed it to the model.
_OWNERS_KEY = "sansmcp_owners"
# For each middleware that offered a search: the names of the tools that the search covered, or None for all.
_SEARCHED_KEY = "sansmcp_searched"


def get_tools(
    client: SyncClient | SyncClientGroup, *, budget: Budget | None = None, media: MediaLimits | None = None
) -> list[BaseTool]:
    """All the tools on offer now, then one for reading on in long results. The caller enters and closes `client`.

    `media` is as for `model_content`. By default, media is described to a model that takes only text from a tool.

    The list is fixed, and whole whatever the budget. A call is not run if its tool has changed since: get a new list
    then. Results are as for `ToolsMiddleware`. A tool that you invoke yourself cannot see whether the model's reply was
    cut off.
    """
    source = Source(client, budget)
    toolbox = source.toolbox()
    return [_ServerTool(source, toolbox, tool, media) for tool in whole_list(toolbox)]


async def aget_tools(
    client: AnyClient, *, budget: Budget | None = None, media: MediaLimits | None = None
) -> list[BaseTool]:
    """As `get_tools`. The tools of an async client can only be awaited."""
    source = Source(client, budget)
    toolbox = await source.atoolbox()
    return [_ServerTool(source, toolbox, tool, media) for tool in whole_list(toolbox)]


class ToolsMiddleware(AgentMiddleware[Any, Any]):
    """Gives a LangChain agent the tools of a client or a group, as in `create_agent(middleware=[...])`.

    It adds the tools on offer to each request, after the agent's own.

    Later middleware sees each of them, and may remove any. The budget applies to those that reach the model.
    The search and the calling tool cannot reach a removed tool. As with any tool in LangChain, the model may still call
    it by name, so forbid a tool with the client's `tool_rules`.

    A call that the model makes through the calling tool is put in the agent's state as a call of the tool itself, so
    that other middleware, such as `HumanInTheLoopMiddleware`, knows it by name. The model is shown what it wrote.

    A model that later middleware chooses, or a configurable one, gets the whole list. A group is given up to a second
    to catch up with a change, or with a server that is still starting.

    A failure reaches the model as a `ToolMessage` with the status `error`, and text that starts with `Error:`.
    Structured content is also in the message's `artifact`. On Chat Completions, media goes in a user message. For
    Anthropic, older media is left out as by `AnthropicTools.fitted`. A call does not run if LangGraph shows that its
    reply was cut off, or if its tool has changed since the model saw it, even in a run that was saved for approval and
    resumed. LangChain's `invoke` needs a blocking client.

    It is tested with LangChain 1.7.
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
        self._source = Source(client, budget, name)
        self._name = name
        self._media = media

    @property
    def name(self) -> str:
        return self._name

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], T]) -> T:
        offer = _Offer(self._name, self._source, self._source.toolbox(), self._tool, request)
        return offer.noted(handler(offer.request()))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[T]]
    ) -> T:
        offer = _Offer(self._name, self._source, await self._source.atoolbox(), self._tool, request)
        return offer.noted(await handler(offer.request()))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], T]) -> T:
        return handler(self._routed(request, self._source.last_toolbox()))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[T]]) -> T:
        return await handler(self._routed(request, await self._source.alast_toolbox()))

    def _tool(self, toolbox: Toolbox, tool: types.Tool) -> "_ServerTool":
        return _ServerTool(self._source, toolbox, tool, self._media, self._name)

    def _routed(self, request: ToolCallRequest, toolbox: Toolbox) -> ToolCallRequest:
        """The request with our tool attached, if the call is for a tool of this middleware.

        Another middleware may have a tool of the same name, so the reply's notes decide whose call it is.
        """
        id, name = request.tool_call["id"], request.tool_call["name"]
        metadata = reply_metadata(request.state, id)
        if request.tool is not None:
            return request
        if (through := metadata.get(_THROUGH_KEY, {}).get(id)) is not None:
            tools = toolbox.tools if through == f"call_tool{self._source.suffix}" else []
        elif (owners := metadata.get(_OWNERS_KEY, {}).get(name)) is not None:
            tools = toolbox.tools if owners.get(self._name) or list(owners) == [self._name] else []
        elif self._name in metadata.get(_SEARCHED_KEY, {}):
            if (covered := metadata[_SEARCHED_KEY][self._name]) is not None:
                toolbox = self._source.only(toolbox, set(covered))
            tools = toolbox.offered
        else:
            tools = whole_list(toolbox) if any(tool.name == name for tool in toolbox.offered) else []
        tool = next((tool for tool in tools if tool.name == name), None)
        return request if tool is None else request.override(tool=self._tool(toolbox, tool))


class _Offer:
    """The tools that one middleware adds to one request to the model.

    Later middleware may remove tools, and LangChain does not tell us. Only the model's `bind_tools` sees the final
    list, so that is where a search replaces a list that is too long. If later middleware chooses another model, that
    model gets the whole list.
    """

    def __init__(
        self,
        name: str,
        source: Source,
        toolbox: Toolbox,
        make_tool: Callable[[Toolbox, types.Tool], "_ServerTool"],
        request: ModelRequest[Any],
    ) -> None:
        self._name, self._source, self._make_tool, self._given = name, source, make_tool, request
        self._whole = self._toolbox = toolbox  # `_bind_tools` narrows `_toolbox` to the tools that reach the model
        self._taken = {_name_of(tool) for tool in request.tools if not getattr(tool, "is_past_budget", False)}
        self._added = {tool.name: tool for tool in whole_list(toolbox) if tool.name not in self._taken}
        self._listed = set(self._added)
        self._has_search = False

    def request(self) -> ModelRequest[Any]:
        given, toolbox = self._given, self._whole
        added = [self._make_tool(toolbox, tool) for tool in self._added.values()]
        hidden = {tool.name for tool in toolbox.hidden}
        for tool in added:
            tool.is_past_budget = tool.name in hidden
        messages = _as_written(given.messages, {tool.name for tool in toolbox.offered})
        model = given.model
        if hidden and isinstance(model, BaseChatModel):
            # Later middleware may make another model from this one, which must not bind its tools through us.
            as_before = {"model_copy": model.model_copy, "with_structured_output": model.with_structured_output}
            model = model.model_copy(update={"bind_tools": self._bind_tools, **as_before})
        return given.override(model=model, tools=[*given.tools, *added], messages=with_media_placed(messages, model))

    def _bind_tools(self, tools: Sequence[Any], **options: Any) -> Any:
        ours = {_name_of(tool): tool for tool in tools if self._is_ours(tool)}
        self._toolbox = toolbox = self._source.only(self._whole, ours)
        self._has_search = bool(toolbox.hidden)
        own = {tool.name: tool for tool in _own_tools(toolbox) if toolbox.hidden}
        hidden = {tool.name for tool in toolbox.hidden} - {_name_of(options.get("tool_choice"))}
        # Later middleware has settled its list already. If both of us have a tool of one name, its tool wins.
        last = {_name_of(tool): tool for tool in tools}
        self._listed = {name for name in ours if name not in hidden and name not in own and self._is_ours(last[name])}
        bound = []
        for tool in tools:
            if not self._is_ours(tool) or _name_of(tool) in self._listed:
                bound.append(tool)
            if ours and tool is ours[next(reversed(ours))]:
                bound += [ours.get(name) or self._make_tool(toolbox, each) for name, each in own.items()]
        return self._given.model.bind_tools(bound, **options)

    def _is_ours(self, tool: Any) -> bool:
        return _name_of(tool) in self._added and getattr(tool, "middleware", self._name) == self._name

    def noted(self, response: T) -> T:
        """Give each call in `response` its tool's real name, and add the notes needed to run it in any process."""
        found: dict[str, str] = {}
        for message in self._given.messages if self._has_search else ():
            found |= message.response_metadata.get(_FOUND_KEY, {})
        for reply in getattr(response, "result", ()):
            for call in reply.tool_calls if isinstance(reply, AIMessage) else ():
                notes = reply.response_metadata
                if self._has_search:
                    self._note_search(call, notes)
                if (fingerprint := fingerprint_in(self._toolbox, call["name"], found)) is not None:
                    notes.setdefault(_OFFERED_KEY, {})[call["name"]] = fingerprint
                if fingerprint_in(self._whole, call["name"]) is not None:
                    owners = notes.setdefault(_OWNERS_KEY, {}).setdefault(call["name"], {})
                    if fingerprint is not None:  # otherwise later middleware removed the tool
                        owners[self._name] = call["name"] in self._listed
        return response

    def _note_search(self, call: Any, notes: dict[str, Any]) -> None:
        toolbox = self._toolbox
        meant = toolbox.call(call["name"], call["args"])
        if meant.found:
            notes.setdefault(_FOUND_KEY, {}).update(meant.found)
        name = call["name"] if meant.tool is None or meant.problem else offered_name(meant.tool)
        if name != call["name"] and name not in self._taken:
            notes.setdefault(_THROUGH_KEY, {})[call["id"]] = call["name"]
            call.update({"name": name, "args": meant.arguments})
        elif any(tool.name == call["name"] for tool in _own_tools(toolbox)):
            covered = None if toolbox is self._whole else [tool.name for tool in toolbox.tools]
            notes.setdefault(_SEARCHED_KEY, {})[self._name] = covered


class _Injected(BaseModel):
    """What LangGraph adds to a call's arguments before it invokes the tool. The model neither sees nor sets it."""

    sansmcp_state: Annotated[Any, InjectedState]


def _own_tools(toolbox: Toolbox) -> list[types.Tool]:
    """The tools that the toolbox itself adds: for searching, for calling a hidden tool, and for reading on."""
    names = {tool.name for tool in toolbox.tools}
    return [tool for tool in toolbox.offered if tool.name not in names]


def _name_of(tool: Any) -> str:
    """The name of a tool or a `tool_choice`, in any of the forms that LangChain takes."""
    if isinstance(tool, dict):
        return str(tool.get("function", tool).get("name"))
    return str(getattr(tool, "name", tool))


def _as_written(messages: list[AnyMessage], offered: set[str]) -> list[AnyMessage]:
    """The messages as the model wrote them.

    `_Offer.noted` renames calls that were made through the calling tool. This undoes that, if the calling tool is still
    on offer.
    """
    written: list[AnyMessage] = []
    through: dict[str | None, str] = {}  # for the latest reply: each call's id, and its calling tool's name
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
    conversation: str | None = None  # whose room a long result takes
    middleware: str | None = None  # the name of the middleware that added this tool, and will place its media
    is_past_budget: bool = False  # if so, a search may yet replace this tool in the request

    def __init__(
        self,
        source: Source,
        toolbox: Toolbox,
        tool: types.Tool,
        media: MediaLimits | None,
        middleware: str | None = None,
    ) -> None:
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
        self.middleware = middleware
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
        """A copy of this tool that knows the reply and its conversation, and the call without the graph's state.

        The state is removed so that callbacks and traces do not record it.
        """
        if not (isinstance(call, dict) and call.get("type") == "tool_call" and "sansmcp_state" in call["args"]):
            return self, call
        arguments = dict(call["args"])
        state = arguments.pop("sansmcp_state")
        known = {"reply_metadata": reply_metadata(state, call["id"]), "conversation": conversation_id(state)}
        return self.model_copy(update=known), call | {"args": arguments}

    def _call(self, arguments: dict[str, Any]) -> ToolCall:
        name, metadata = self._offered_name, self.reply_metadata
        call = unless_changed(self._toolbox.call(name, arguments), metadata.get(_OFFERED_KEY, {}).get(name))
        if call.problem is None and call.tool is not None and (meant := offered_name(call.tool)) != name:
            # The call came through the calling tool, so other middleware has had no chance to judge the real tool.
            call = evolve(call, problem=f"{meant} cannot be called now.")
        return unless_cut_off(call, *endings(metadata))

    def _run(self, /, **arguments: Any) -> Any:
        return self._output(self._source.run(self._call(arguments)))

    async def _arun(self, /, **arguments: Any) -> Any:
        return self._output(await self._source.arun(self._call(arguments)))

    def _output(self, result: types.CallToolResult) -> tuple[list[dict[str, Any]], Any]:
        """A message's content, which the model sees, and its artifact, which is for the program."""
        has_no_place = self._media is None and self.middleware is None and wants_only_text(self.reply_metadata)
        pieces = self._toolbox.content(result, {} if has_no_place else self._media, conversation=self.conversation)
        if result.is_error:  # the message's `status` reaches neither OpenAI nor Gemini
            raise ToolException("Error: " + "\n".join(map(str, pieces)))
        structured = result.structured_content
        return [*map(content_block, pieces)], None if structured is None else {"structured_content": structured}
