"""A client's or a group's tools as a toolset of pydantic-ai."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic_ai import BinaryContent, ModelResponse, RunContext, ToolDefinition
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import SchemaValidator, core_schema

from sansmcp import types
from sansmcp.providers import Budget, MediaLimits, Toolbox

from .source import AnyClient, Source, fingerprint_in, unless_changed, unless_cut_off, whole_list

__all__ = ["Toolset"]

_ANY_OBJECT = SchemaValidator(core_schema.dict_schema())  # `Toolbox.call` does the checking
# The key, in a reply's `metadata`, of each called tool's fingerprint. The metadata is saved with the conversation.
_OFFERED_KEY = "sansmcp_fingerprints"


@dataclass(kw_only=True)
class _OfferedTool(ToolsetTool[Any]):
    toolbox: Toolbox  # as listed for this step of the run; another run may have listed other definitions since


class Toolset(AbstractToolset[Any]):
    """The tools of a client or a group as a Pydantic AI toolset, for `Agent(toolsets=[...])`.

    The tools are listed before each step. The caller enters and closes `client`.

    A failure reaches the model as a failed tool return, which uses none of the retries. A call does not run if
    pydantic-ai shows that its reply was cut off, or if its tool has changed since the model saw it, even in a run that
    was saved for approval and resumed. On Chat Completions, media goes in a user message. A group is given up to a
    second to catch up with a change, or with a server that is still starting.

    Past the budget, tools are deferred to pydantic-ai's own search, which adds what it finds to the definitions unless
    the provider searches. A tool of ours that called the others would take them past the program's filters and
    approvals, which go by each tool's name. For our ranking, give the agent the capability
    `ToolSearch(strategy=toolset.search)`.

    It is tested with pydantic-ai 2.82.
    """

    def __init__(
        self,
        client: AnyClient,
        *,
        id: str | None = None,
        budget: Budget | None = None,
        media: MediaLimits | None = None,
    ) -> None:
        """`media` is as for `model_content`."""
        self._source = Source(client, budget, id)
        self._searched = Budget(rank=budget.rank if budget else None)
        self._id = id
        self._media = media

    @property
    def id(self) -> str | None:
        return self._id

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools: dict[str, ToolsetTool[Any]] = {}
        toolbox = await self._source.atoolbox()
        # pydantic-ai's own search tool is named "search_tools", and it refuses to search if a server uses that name.
        can_defer = all(tool.name != "search_tools" for tool in toolbox.tools)
        deferred = {tool.name for tool in toolbox.hidden if can_defer}
        for tool in whole_list(toolbox):
            definition = ToolDefinition(
                name=tool.name,
                # Otherwise pydantic-ai sends an empty description, which some services refuse.
                description=tool.description or tool.name,
                defer_loading=tool.name in deferred,
                parameters_json_schema=tool.input_schema,
                # If left to choose, pydantic-ai closes free-form objects, and makes tools strict that OpenAI then
                # refuses.
                strict=False,
                metadata={"meta": tool.meta, "annotations": tool.annotations and tool.annotations.to_wire()},
            )
            tools[tool.name] = _OfferedTool(
                toolset=self,
                tool_def=definition,
                max_retries=ctx.max_retries,
                args_validator=_ANY_OBJECT,
                args_validator_func=partial(_note_fingerprint, toolbox, tool.name),
                toolbox=toolbox,
            )
        return tools

    def search(self, ctx: RunContext[Any], queries: Sequence[str], tools: Sequence[ToolDefinition]) -> list[str]:
        """For `ToolSearch(strategy=...)`, to have all of an agent's deferred tools ranked as `Toolbox.search` does."""
        listed = (
            types.Tool(name=each.name, description=each.description, input_schema=each.parameters_json_schema)
            for each in tools
        )
        toolbox = Toolbox(listed, budget=self._searched)
        return list(dict.fromkeys(tool.original.name for query in queries for tool in toolbox.search(query)))

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        toolbox = tool.toolbox if isinstance(tool, _OfferedTool) else await self._source.alast_toolbox()
        call = toolbox.call(name, tool_args)
        if (reply := _reply_for(ctx)) is not None:
            call = unless_changed(call, (reply.metadata or {}).get(_OFFERED_KEY, {}).get(ctx.tool_call_id))
            # If pydantic-ai has no `finish_reason` for this ending, use the provider's own.
            ending = reply.finish_reason or (reply.provider_details or {}).get("finish_reason")
            call = unless_cut_off(call, reply.state, ending)
        result = await self._source.arun(call)
        content = [
            piece if isinstance(piece, str) else BinaryContent(piece.data, media_type=piece.mime_type)
            for piece in toolbox.content(result, self._media, conversation=ctx.conversation_id)
        ]
        if result.is_error:
            # ModelRetry would tell the model to try again, even where the tool may have run.
            raise ToolFailed("\n".join(map(str, content)))
        return content[0] if len(content) == 1 else content


def _note_fingerprint(toolbox: Toolbox, name: str, ctx: RunContext[Any], /, **arguments: Any) -> None:
    """Save the tool's fingerprint with the reply, before the call can be deferred for approval.

    The run that resumes the call lists the tools anew, and needs to know which definition the model saw.
    """
    if (reply := _reply_for(ctx)) is not None:
        reply.metadata = reply.metadata or {}
        reply.metadata.setdefault(_OFFERED_KEY, {}).setdefault(ctx.tool_call_id, fingerprint_in(toolbox, name))


def _reply_for(ctx: RunContext[Any]) -> ModelResponse | None:
    """The reply that asked for the call."""
    for reply in reversed(ctx.messages):
        if isinstance(reply, ModelResponse) and any(call.tool_call_id == ctx.tool_call_id for call in reply.tool_calls):
            return reply
    return None
