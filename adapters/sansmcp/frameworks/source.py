"""One face for the four things that a framework may be given: a client or a group, async or blocking."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from hashlib import sha256
from typing import Any, TypeAlias, TypeVar

from anyio import get_cancelled_exc_class, to_thread
from attrs import evolve

from sansmcp import Canceller, Client, ClientGroup, SyncClient, SyncClientGroup, UsageError, types
from sansmcp.providers import Budget, KeptResults, Toolbox, ToolCall

AnyClient: TypeAlias = Client | ClientGroup | SyncClient | SyncClientGroup
T = TypeVar("T")
# A group's `wait` covers a change that a server has just announced, but also a server that is slow to start.
CATCH_UP_SECONDS = 1.0
FULL_CONVERSATIONS = 4  # how many can fill their room for long results before any loses pages to another
# The endings of a reply that providers document as complete, since a framework passes on the word of whichever it
# uses. Where several chunks of a stream have the word, LangChain joins them.
COMPLETE = re.compile("(?:stop|end_turn|tool_use|tool_calls?|function_call|completed?|eos|eos_token)+", re.IGNORECASE)
CHANGED = "The tool has changed since this call was prepared: read its new definition."


class Source:
    """Lists and calls the tools of a client that its owner has entered, and will close."""

    def __init__(self, client: AnyClient, budget: Budget | None = None, name: str | None = None) -> None:
        """`name` distinguishes this source from the agent's other sources."""
        if not isinstance(client, AnyClient):
            raise UsageError(f"Expected a client or a group, as in Client(server), not a {type(client).__name__}")
        self.client = client
        budget = budget or Budget()
        # Long results are usually kept per task. A framework runs each call in a new task, so the source keeps them.
        self._budget = evolve(budget, kept=budget.kept or KeptResults(conversations=FULL_CONVERSATIONS))
        self._name = name
        self.suffix = ""
        self._listed: list[types.Tool] | None = None
        self._toolbox = Toolbox([])

    def only(self, toolbox: Toolbox, names: Collection[str]) -> Toolbox:
        """A toolbox of the tools that a model knows by these names. No other can be found or called through it."""
        if all(tool.name in names for tool in toolbox.tools):
            return toolbox
        given = (toolbox.call(tool.name, {}).tool for tool in toolbox.tools if tool.name in names)
        return Toolbox(filter(None, given), budget=self._budget, suffix=self.suffix)

    def toolbox(self) -> Toolbox:
        """The tools on offer now. A lone client may not be listening for changes, so its cache is passed over."""
        if isinstance(client := self._blocking(), SyncClient):
            return self._keep(list(client.iter_tools(cache_mode="refresh")))
        client.wait(CATCH_UP_SECONDS)
        return self._keep(client.tools)

    async def atoolbox(self) -> Toolbox:
        if isinstance(self.client, Client):
            return self._keep([tool async for tool in self.client.iter_tools(cache_mode="refresh")])
        if isinstance(self.client, ClientGroup):
            await self.client.wait(CATCH_UP_SECONDS)
            return self._keep(self.client.tools)
        return await run_cancellably(self.toolbox)

    def last_toolbox(self) -> Toolbox:
        """The tools that the model was last offered. A run that was resumed may not have listed any yet."""
        return self.toolbox() if self._listed is None else self._toolbox

    async def alast_toolbox(self) -> Toolbox:
        return await self.atoolbox() if self._listed is None else self._toolbox

    def run(self, call: ToolCall) -> types.CallToolResult:
        return call.run(self._blocking())

    async def arun(self, call: ToolCall, meta: dict[str, Any] | None = None) -> types.CallToolResult:
        if isinstance(self.client, Client | ClientGroup):
            return await call.arun(self.client, meta=meta)
        return await run_cancellably(partial(call.run, self.client, meta=meta))

    def _keep(self, tools: list[types.Tool]) -> Toolbox:
        if tools != self._listed:
            if tools and not self.suffix:
                self.suffix = self._suffix_for(tools)
            self._toolbox, self._listed = Toolbox(tools, budget=self._budget, suffix=self.suffix), tools
        return self._toolbox

    def _suffix_for(self, tools: list[types.Tool]) -> str:
        """A suffix for the names of the toolbox's own tools.

        It differs between sources, since an agent refuses two tools of one name. It is not random, since a resumed run
        needs the same names.
        """
        client = self.client
        names = client.servers if isinstance(client, ClientGroup | SyncClientGroup) else [tool.name for tool in tools]
        return "_" + sha256(json.dumps([self._name, sorted(names)]).encode()).hexdigest()[:6]

    def _blocking(self) -> SyncClient | SyncClientGroup:
        if isinstance(self.client, Client | ClientGroup):
            kind = type(self.client).__name__
            raise UsageError(
                f"A {kind} serves only async code: use the async method, or a SyncClient or SyncClientGroup"
            )
        return self.client


def whole_list(toolbox: Toolbox) -> list[types.Tool]:
    """Every tool, with none hidden behind a search, and the tool for reading on in long results."""
    return [*toolbox.tools, *filter(None, [toolbox.reader])]


def unless_cut_off(call: ToolCall, *endings: object) -> ToolCall:
    """The call, with a `problem` unless all that the framework says of its reply's ending is that it was complete."""
    for ending in endings:
        if ending and not COMPLETE.fullmatch(word := str(getattr(ending, "value", ending))):
            return evolve(call, problem=f"The reply ended with {word!r}, so its calls may be cut off.")
    return call


def unless_changed(call: ToolCall, offered: str | None) -> ToolCall:
    """The call, with a `problem` if its tool no longer has the fingerprint that was `offered` to the model."""
    if offered is None or call.tool is None or call.tool.original.fingerprint == offered:
        return call
    return evolve(call, problem=CHANGED)


def offered_name(tool: types.Tool) -> str:
    """The name by which a model knows a call's `tool`. The call's `model_name` may be that of the calling tool."""
    return Toolbox([tool]).tools[0].name


def fingerprint_in(toolbox: Toolbox, name: str, found: Mapping[str, str] | None = None) -> str | None:
    """The fingerprint of the tool that a model knows by this name.

    For a hidden tool, that is the fingerprint which the model's searches have `found`.
    """
    if found and name in found and any(tool.name == name for tool in toolbox.hidden):
        return found[name]
    return next((tool.original.fingerprint for tool in toolbox.tools if tool.name == name), None)


async def run_cancellably(function: Callable[[], T]) -> T:
    """Run `function` in a thread. If the task is cancelled, stop waiting and cancel the function's MCP calls."""
    canceller = Canceller()
    try:
        return await to_thread.run_sync(canceller.run, function, abandon_on_cancel=True)
    except get_cancelled_exc_class():
        canceller.cancel()
        raise
