"""A client or a group as a server of the OpenAI Agents SDK, which speaks in the types of the official `mcp` package."""

from functools import partial
from typing import Any

from agents import (
    AgentBase,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    UserError,
)
from agents.mcp import MCPServer
from mcp import types as official

from sansmcp import Client, SyncClient
from sansmcp.providers import Media, model_content

from .source import AnyClient, Source, in_thread

__all__ = ["Server"]

# The SDK passes on images, and would give the model any other media as base64 in text. OpenAI takes 20 MB of base64.
_IMAGES = dict.fromkeys(("image/png", "image/jpeg", "image/gif", "image/webp"), 15_000_000)
_CUT_OFF = "Error: The call has no arguments, not even {}, so it may be cut off. The tool was not run."


class Server(MCPServer):
    """For `Agent(mcp_servers=[...])`. The tools are listed before each turn. The caller enters and closes `client`."""

    def __init__(self, client: AnyClient, *, name: str = "sansmcp", **options: Any) -> None:
        """`options` are those of the SDK's `MCPServer`, such as `require_approval`."""
        self._source = Source(client)
        self._name = name
        own = options.pop("tool_input_guardrails", None) or ()
        super().__init__(tool_input_guardrails=[ToolInputGuardrail(self._refuse_cut_off), *own], **options)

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
        return [official.Tool.model_validate(tool.to_wire()) for tool in (await self._source.atoolbox()).tools]

    async def call_tool(
        self, tool_name: str, arguments: dict[str, Any] | None, meta: dict[str, Any] | None = None
    ) -> official.CallToolResult:
        toolbox = await self._source.alast_toolbox()
        result = await self._source.arun(toolbox.call(tool_name, arguments), meta)
        pieces = model_content(result, _IMAGES)
        if result.is_error:  # the SDK does not show the model the flag
            pieces = ["Error: " + "\n".join(map(str, pieces))]
        return official.CallToolResult.model_validate(result.to_wire() | {"content": [*map(_block, pieces)]})

    async def _refuse_cut_off(self, data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        """The SDK reads no text at all as `{}`, but that is also what a reply leaves that ends after a tool's name."""
        if not data.context.tool_arguments:
            tools = (await self._source.alast_toolbox()).tools
            if not any(tool.name == data.context.tool_name and not tool.input_schema["properties"] for tool in tools):
                return ToolGuardrailFunctionOutput.reject_content(_CUT_OFF)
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
        return (await (ask() if isinstance(client, Client) else in_thread(ask))).to_wire()


def _block(piece: str | Media) -> dict[str, str]:
    if isinstance(piece, str):
        return {"type": "text", "text": piece}
    return {"type": "image", "data": piece.base64, "mimeType": piece.mime_type}
