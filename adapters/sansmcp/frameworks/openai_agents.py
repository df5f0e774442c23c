"""A client or a group as a server of the OpenAI Agents SDK, which speaks in the types of the official `mcp` package."""

import weakref
from contextvars import ContextVar
from functools import partial
from inspect import isawaitable
from typing import Any

from agents import (
    Agent,
    AgentBase,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    ToolOutputGuardrail,
    ToolOutputGuardrailData,
    UserError,
)
from agents.mcp import MCPServer
from agents.models.fake_id import FAKE_RESPONSES_ID
from attrs import evolve
from mcp import types as official

from sansmcp import Client, SyncClient, types
from sansmcp.providers import Budget, ImageLimit, Media, MediaLimits, OpenAIChatTools, Toolbox, ToolCall
from sansmcp_core import map_subschemas

from .run_notes import RunNotes
from .source import (
    CHANGED,
    AnyClient,
    Source,
    fingerprint_in,
    offered_name,
    run_cancellably,
    unless_changed,
    whole_list,
)

__all__ = ["Server"]

# The SDK passes on images, and would give the model any other media as base64 in text. OpenAI takes 20 MB of base64.
_IMAGES = dict.fromkeys(("image/png", "image/jpeg", "image/gif", "image/webp"), ImageLimit(15_000_000, max_side=65_535))
_NO_IMAGE = "[An image is left out: that type cannot be shown here.]"
# The SDK does not tell `call_tool` which run is calling. It tells a guardrail, just before, in that call's own task.
_CALLER: ContextVar[ToolInputGuardrailData | None] = ContextVar("sansmcp_caller", default=None)


class Server(MCPServer):
    """A client or a group as a server of the OpenAI Agents SDK, for `Agent(mcp_servers=[...])`.

    The tools are listed before each turn. The caller enters and closes `client`.

    A failure reaches the model as text that starts with `Error:`. A group is given up to a second to catch up with a
    change, or with a server that is still starting. The methods for prompts and resources need one server's client,
    such as `group.client(name)`.

    The SDK does not say how a Chat Completions reply ended. There, a call does not run if its JSON is broken or
    missing, or if the reply used up the `max_tokens` that you set.

    `require_approval` takes the server's own name for a tool, or the group's. A call is not run if its tool has changed
    since the model saw it. That holds in a run that is saved for approval and resumed, also in another process.

    Past the budget, the model is given our search, and the tools that `require_approval` names. It is given the whole
    list wherever your program may go by tools' names: if there is any other approval setting, a tool guardrail, a
    subclass or a wrapper that lists or calls tools, or an agent that must call or stop at a hidden tool. To keep the
    search, use the client's `approve` and `tool_rules` instead of those.

    It is tested with the Agents SDK 0.28.
    """

    def __init__(
        self,
        client: AnyClient,
        *,
        name: str = "sansmcp",
        budget: Budget | None = None,
        media: MediaLimits | None = None,
        **options: Any,
    ) -> None:
        """`options` are those of the SDK's `MCPServer`, such as `require_approval`.

        Give each `Server` of a run its own `name`, or a tool of one may pass for a change in its namesake of another.

        `media` is as for `model_content`, but only images count. By default they go only to the Responses API.
        """
        self._name = name
        self._media = _IMAGES if media is None else {kind: media[kind] for kind in media if kind.startswith("image/")}
        self._guardrails: list[Any] = [ToolInputGuardrail(_note_caller), ToolInputGuardrail(self._refuse_cut_off)]
        options["tool_input_guardrails"] = [*self._guardrails, *(options.get("tool_input_guardrails") or ())]
        if media is None:
            self._guardrails.append(for_images := ToolOutputGuardrail[Any](_describe_images))
            options["tool_output_guardrails"] = [*(options.get("tool_output_guardrails") or ()), for_images]
        # What each run was last offered. The key is the id of its `usage`, an object that all its contexts share.
        self._shown: dict[int, Toolbox] = {}
        self._approval: Any = options.get("require_approval")
        self._may_ask = self._approval not in (None, False, "never")
        super().__init__(**options)  # which refuses a malformed `require_approval`
        if self._may_ask:
            options["require_approval"] = self._needs_approval
            super().__init__(**options)
        # The SDK's rules go by the name that the model calls, so they would miss a tool that is called through another.
        by_name = _asks_by_name(self._approval) if isinstance(self._approval, dict) else {}
        self._asks = {name for name, asks in by_name.items() if asks}
        budget = budget or Budget()
        self._source = Source(client, evolve(budget, always=[*budget.always, *self._asks]), name)

    @property
    def name(self) -> str:
        return self._name

    async def connect(self) -> None:
        """Checks that the client answers. Entering it is left to its owner."""
        await self._source.atoolbox()

    async def cleanup(self) -> None:
        """Leaves the client open, for its owner to close."""

    async def list_tools(
        self, run_context: RunContextWrapper[Any] | None = None, agent: AgentBase[Any] | None = None
    ) -> list[official.Tool]:
        toolbox = await self._source.atoolbox()
        if run_context is not None:
            if (run := id(run_context.usage)) not in self._shown:
                weakref.finalize(run_context.usage, self._shown.pop, run)
            self._shown[run] = toolbox
            if agent is not None and self._may_ask:
                bare = {each.name: each.original.fingerprint for each in toolbox.tools if _is_bare(each)}
                RunNotes(run_context, agent, self._name).list_bare(bare)
        tools = toolbox.offered if self._may_hide(agent, toolbox) else whole_list(toolbox)
        if agent is not None and agent.mcp_config.get("convert_schemas_to_strict"):
            tools = [*map(_for_strict_conversion, tools)]
        # For a missing description the SDK sends an empty one, which some services refuse.
        return [official.Tool.model_validate({"description": tool.name} | tool.to_wire()) for tool in tools]

    async def call_tool(
        self, tool_name: str, arguments: dict[str, Any] | None, meta: dict[str, Any] | None = None
    ) -> official.CallToolResult:
        caller = _CALLER.get()
        toolbox = await (self._source.alast_toolbox() if caller is None else self._shown_to(caller.context))
        call = toolbox.call(tool_name, arguments)
        if caller is not None:
            call = self._held_to_notes(call, toolbox, caller)
        if call.tool is not None and (name := offered_name(call.tool)) != tool_name:
            if self._asks & {name, call.tool.name, call.tool.original.name}:
                call = evolve(call, problem=f"{name} needs approval, so it has to be called directly.")
        result = await self._source.arun(call, _own_meta(meta, toolbox, tool_name))
        pieces = toolbox.content(result, self._media, conversation=caller and id(caller.context.usage))
        if result.is_error:  # the SDK does not show the model the flag
            pieces = ["Error: " + "\n".join(map(str, pieces))]
        return official.CallToolResult.model_validate(result.to_wire() | {"content": [*map(_block, pieces)]})

    def _may_hide(self, agent: AgentBase[Any] | None, toolbox: Toolbox) -> bool:
        """Whether nothing of the program's goes by tools' names. Such a rule would miss a call through another tool."""
        if agent is None or not any(server is self for server in agent.mcp_servers):
            return False  # the list goes to a wrapper, or to other code that may filter it
        guardrails = [*(self.tool_input_guardrails or ()), *(self.tool_output_guardrails or ())]
        return not (
            (self._may_ask and not isinstance(self._approval, dict))
            or any(each not in self._guardrails for each in guardrails)
            or _overrides(self, Server, "list_tools", "call_tool")
            or _goes_by_names(agent, toolbox)
        )

    async def _needs_approval(
        self, context: RunContextWrapper[Any], agent: AgentBase[Any], tool: official.Tool
    ) -> bool:
        toolbox = await self._shown_to(context)
        if (listed := toolbox.call(tool.name, {}).tool) is None:
            # The toolbox's own tools, for searching and for reading on, need no approval.
            return all(each.name != tool.name for each in toolbox.offered)
        if is_needed := await self._setting_asks(context, agent, tool, listed):
            RunNotes(context, agent, self._name).ask(tool.name, listed.original.fingerprint)
        return is_needed

    async def _setting_asks(
        self, context: RunContextWrapper[Any], agent: AgentBase[Any], tool: official.Tool, listed: types.Tool
    ) -> bool:
        """Whether `require_approval` covers the tool under any of its names: the model's, the group's, the server's."""
        names = list(dict.fromkeys([tool.name, listed.name, listed.original.name]))
        if isinstance(self._approval, dict):
            asks = _asks_by_name(self._approval)
            return next((asks[name] for name in names if name in asks), False)
        if not callable(self._approval):  # "always"
            return True
        for name in names:
            answer = self._approval(context, agent, tool.model_copy(update={"name": name}))
            if await answer if isawaitable(answer) else answer:
                return True
        return False

    async def _shown_to(self, context: RunContextWrapper[Any]) -> Toolbox:
        return self._shown.get(id(context.usage)) or await self._source.alast_toolbox()

    def _held_to_notes(self, call: ToolCall, toolbox: Toolbox, caller: ToolInputGuardrailData) -> ToolCall:
        """The call, with a `problem` if it was built for an earlier listing: before a pause, or from an old search."""
        notes = RunNotes(caller.context, caller.agent, self._name)
        found = notes.found(call.found)
        if call.tool is None:
            return call
        name = offered_name(call.tool)
        settle = notes.settle if caller.context.tool_arguments.strip() else notes.settle_bare
        if not settle(name, call.tool.original.fingerprint):
            return evolve(call, problem=CHANGED)
        return unless_changed(call, fingerprint_in(toolbox, name, found))

    async def _refuse_cut_off(self, data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        """Refuse a call that may have been cut off.

        For Chat Completions the SDK passes on no `finish_reason`, so this looks for other signs.
        """
        if getattr(data.context.tool_call, "status", None) == "incomplete":
            return _cut_off("The call is incomplete")
        settings = data.agent.model_settings.resolve(getattr(data.context.run_config, "model_settings", None))
        if any(last.output_tokens == settings.max_tokens for last in data.context.usage.request_usage_entries[-1:]):
            return _cut_off("The reply used up all its tokens")
        # The SDK reads empty arguments as `{}`. But they are also empty if the reply broke off after the tool's name.
        if not data.context.tool_arguments:
            tools = (await self._source.alast_toolbox()).tools
            if not any(tool.name == data.context.tool_name and _is_bare(tool) for tool in tools):
                return _cut_off("The call has no arguments, not even {}")
        return ToolGuardrailFunctionOutput.allow()

    async def list_prompts(self) -> official.ListPromptsResult:
        return official.ListPromptsResult.model_validate(await self._ask("list_prompts"))

    async def get_prompt(self, name: str, arguments: dict[str, Any] | None = None) -> official.GetPromptResult:
        return official.GetPromptResult.model_validate(await self._ask("get_prompt", name, arguments))

    async def list_resources(self, cursor: str | None = None) -> official.ListResourcesResult:
        return official.ListResourcesResult.model_validate(await self._ask("list_resources", cursor=cursor))

    async def list_resource_templates(self, cursor: str | None = None) -> official.ListResourceTemplatesResult:
        listed = await self._ask("list_resource_templates", cursor=cursor)
        return official.ListResourceTemplatesResult.model_validate(listed)

    async def read_resource(self, uri: str) -> official.ReadResourceResult:
        return official.ReadResourceResult.model_validate(await self._ask("read_resource", uri))

    async def _ask(self, verb: str, *args: Any, **options: Any) -> Any:
        client = self._source.client
        if not isinstance(client, Client | SyncClient):
            raise UserError(f"A group offers only tools. For {verb}, use Server(group.client(name))")
        ask = partial(getattr(client, verb), *args, **options)
        return (await (ask() if isinstance(client, Client) else run_cancellably(ask))).to_wire()


def _note_caller(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
    _CALLER.set(data)
    return ToolGuardrailFunctionOutput.allow()


def _is_bare(tool: types.Tool) -> bool:
    return not tool.input_schema["properties"]


def _goes_by_names(agent: AgentBase[Any], toolbox: Toolbox) -> bool:
    """Whether the agent has a rule about tool names, which would miss a tool that is hidden behind a search."""
    if agent.mcp_config.get("tool_needs_approval") or _overrides(agent, AgentBase, "get_mcp_tools", "get_all_tools"):
        return True
    if not isinstance(agent, Agent):
        return False
    stops_at = agent.tool_use_behavior["stop_at_tool_names"] if isinstance(agent.tool_use_behavior, dict) else []
    return any(tool.name in (agent.model_settings.tool_choice, *stops_at) for tool in toolbox.hidden)


def _overrides(instance: object, base: type, *methods: str) -> bool:
    """Whether a subclass or an assignment replaces any of `methods`, as a program does to filter a server."""
    return any(name in vars(instance) or getattr(type(instance), name) is not getattr(base, name) for name in methods)


def _for_strict_conversion(tool: types.Tool) -> types.Tool:
    """Keep the SDK from making a tool strict if OpenAI would then refuse it.

    The SDK converts every schema except those that allow additional properties at the top level.
    """
    as_the_sdk_would = tool.model_copy(update={"input_schema": _all_required(tool.input_schema)})
    [definition] = OpenAIChatTools(
        [as_the_sdk_would], strict=True, budget=Budget(definitions=None, result=None)
    ).definitions
    function = definition["function"]
    schema = function["parameters"] if function["strict"] else tool.input_schema | {"additionalProperties": True}
    return tool.model_copy(update={"input_schema": schema})


def _all_required(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    required = {"required": [*part.get("required", ()), *part["properties"]]} if "properties" in part else {}
    return map_subschemas(part, _all_required) | required


def _cut_off(sign: str) -> ToolGuardrailFunctionOutput:
    return ToolGuardrailFunctionOutput.reject_content(f"Error: {sign}, so it may be cut off. The tool was not run.")


def _own_meta(meta: dict[str, Any] | None, toolbox: Toolbox, name: str) -> dict[str, Any] | None:
    """The program's part of `meta`. The SDK adds the tool's own `_meta`, which describes the tool and not a call."""
    listed = next((tool.meta for tool in toolbox.tools if tool.name == name), None) or {}
    return {key: value for key, value in (meta or {}).items() if key not in listed or listed[key] != value} or None


def _describe_images(data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
    """Outside the Responses API, the SDK drops a tool's image without a word, or sends it where only text may go."""
    parts = data.output if isinstance(data.output, list) else [data.output]
    has_image = any(isinstance(part, dict) and part.get("type") == "image" for part in parts)
    if has_image and getattr(data.context.tool_call, "id", None) == FAKE_RESPONSES_ID:
        return ToolGuardrailFunctionOutput.reject_content("\n".join(part.get("text", _NO_IMAGE) for part in parts))
    return ToolGuardrailFunctionOutput.allow()


def _asks_by_name(setting: dict[str, Any]) -> dict[str, bool]:
    """The SDK takes a value for each name, or lists of names under "always" and "never"."""
    if any(isinstance(each, dict) for each in setting.values()):
        return {name: when == "always" for when, each in setting.items() for name in each.get("tool_names", ())}
    return {name: when in (True, "always") for name, when in setting.items()}


def _block(piece: str | Media) -> dict[str, str]:
    if isinstance(piece, str):
        return {"type": "text", "text": piece}
    return {"type": "image", "data": piece.base64, "mimeType": piece.mime_type}
