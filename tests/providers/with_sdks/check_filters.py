"""A tool that a program takes out of a request, in its framework's own way, cannot be found or called by search."""

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, wrap_model_call
from pydantic_ai.capabilities import PrepareTools, ToolSearch
from pydantic_ai.models.function import FunctionModel

from sansmcp import Client
from sansmcp.frameworks import langchain, openai_agents, pydantic_ai as for_pydantic_ai
from sansmcp.providers import Budget
from sansmcp.testing import ScriptedServer
from tests.providers.with_sdks.check_budget import ERASE, Reading, crowded, without_suffixes
from tests.providers.with_sdks.check_frameworks import chat_model, openai_agent

pytestmark = pytest.mark.anyio


async def run_langchain(script, change):
    """`change` is what a later middleware overrides in each request. This gives the number of tools that ran."""

    @wrap_model_call
    async def later(request, handler):
        return await handler(request.override(**change(request)))

    server = crowded()
    async with Client(server) as client:
        agent = create_agent(chat_model(script), middleware=[langchain.ToolsMiddleware(client), later])
        await agent.ainvoke({"messages": ["Go"]})
    return len(server.ran)


def without_erase(request):
    return {"tools": [tool for tool in request.tools if tool.name != "erase"]}


async def test_langchain_searches_among_the_tools_that_later_middleware_leaves():
    searches = [("search_tools", {"query": query}) for query in ("deleting documents", "erase", "")]
    searches += [("call_tool", {"name": "search_tools", "arguments": {"query": "erase"}})]
    calls = [("call_tool", {"name": "eras"}), ERASE, ("erase", {"path": "a"}), ("call_tool", {"name": "tool_1"})]
    script = Reading(*searches, *calls)
    assert await run_langchain(script, without_erase) == 1
    assert not any("erase" in answer.text for answer in script.answers[:5]) and "tool_1" in script.answers[2].text
    assert "There is no tool 'erase'" in script.answers[5].text
    assert [answer.is_error for answer in script.answers[5:]] == [True, True, False]
    assert without_suffixes(script.offered[0]) == ["search_tools", "call_tool", "read_more"]


async def test_langchain_lists_the_few_tools_that_are_left():
    script = Reading(("erase", {"path": "a"}), ("tool_1", {}))
    assert await run_langchain(script, lambda request: {"tools": [t for t in request.tools if t.name == "erase"]}) == 1
    assert script.offered[0] == ["erase"] and script.answers[0].text == "erased a"


async def test_a_model_that_later_middleware_chooses_gets_the_whole_list():
    script = Reading(("tool_1", {}))
    assert await run_langchain(script, lambda request: without_erase(request) | {"model": chat_model(script)}) == 1
    assert without_suffixes(script.offered[0]) == [*(f"tool_{number}" for number in range(130)), "read_more"]


@pytest.mark.parametrize("change", [lambda script: {"tools": []}, lambda script: {"model": chat_model(script)}])
async def test_langchains_calling_tool_works_only_where_it_was_offered(change):
    script = Reading(("search_tools", {"query": "erase"}))
    requests = []

    def after_the_first(request):
        requests.append(request)
        if len(requests) == 2:
            search, call, _ = script.offered[0]
            script.calls += [(search, {"query": "erase"}), (call, ERASE[1])]
        return change(script) if len(requests) > 1 else {}

    assert await run_langchain(script, after_the_first) == 0
    assert [answer.is_error for answer in script.answers] == [False, True, True]


async def test_a_fallback_model_can_call_what_it_was_listed():
    failing, script, server = Reading(), Reading(("erase", {"path": "a"})), crowded()
    failing.turn = None
    async with Client(server) as client:
        middleware = [langchain.ToolsMiddleware(client), ModelFallbackMiddleware(chat_model(script))]
        await create_agent(chat_model(failing), middleware=middleware).ainvoke({"messages": ["Go"]})
    assert "erase" in script.offered[0] and script.answers[0].text == "erased a"


async def test_a_tool_that_langchains_model_must_call_is_listed():
    script = Reading(("erase", {"path": "a"}))
    assert await run_langchain(script, lambda request: {"tool_choice": "erase"}) == 1
    assert script.offered[0][0] == "erase"


@pytest.mark.parametrize("is_crowded", [False, True])
@pytest.mark.parametrize("case", ["one removed", "all removed", "another model"])
async def test_langchains_calling_tool_cannot_reach_a_removed_tool(case, is_crowded):
    """LangChain runs a plain tool that was removed from the request. Our calling tool must add no way to it."""
    ran = []

    def erase(path: str) -> None:
        """Deletes a document."""
        ran.append(path)

    async def run(call, **options):
        @wrap_model_call
        async def later(request, handler):
            change = {"tools": []} if case == "all removed" else without_erase(request)
            return await handler(request.override(**change, **({"model": model} if case == "another model" else {})))

        model = chat_model(Reading(call))
        middleware = [*options.pop("middleware", ()), later]
        await create_agent(model, middleware=middleware, **options).ainvoke({"messages": ["Go"]})

    await run(("erase", {"path": "plain"}), tools=[erase])
    async with Client(ScriptedServer(tools={"erase": erase, "other": ()})) as client:
        ours = langchain.ToolsMiddleware(client, budget=Budget(definitions=0) if is_crowded else None)
        await create_agent(chat_model(first := Reading()), middleware=[ours]).ainvoke({"messages": ["Go"]})
        suffix = first.offered[0][-1].removeprefix("read_more")
        await run(("call_tool" + suffix, ERASE[1]), middleware=[ours])
    assert ran == ["plain"]


class Wrapper:
    """Filters and guards a server that it knows nothing of."""

    def __init__(self, inner, passes_agent=True):
        self.inner, self.passes_agent, self.called = inner, passes_agent, []
        self.list_inner, self.call_inner = inner.list_tools, inner.call_tool

    def __getattr__(self, name):
        return getattr(self.inner, name)

    async def list_tools(self, *given):
        tools = await self.list_inner(*given if self.passes_agent else ())
        return [tool for tool in tools if tool.name != "erase"]

    async def call_tool(self, name, arguments):
        self.called.append(name)
        return await self.call_inner(name, arguments)


@pytest.mark.parametrize("case", ["wrapped", "wrapped, and told of no agent", "patched"])
async def test_an_object_around_the_agents_sdks_server_sees_each_tool_by_its_name(case):
    script = Reading(("tool_99", {}))
    async with Client(crowded()) as client:
        agent = openai_agent(client, script)
        wrapper = Wrapper(inner := agent.mcp_servers[0], passes_agent="no agent" not in case)
        if case == "patched":
            inner.list_tools, inner.call_tool = wrapper.list_tools, wrapper.call_tool
        else:
            agent.mcp_servers = [wrapper]
        await agents.Runner.run(agent, "Go")
    assert without_suffixes(script.offered[0]) == [*(f"tool_{number}" for number in range(130)), "read_more"]
    assert wrapper.called == ["tool_99"]


async def test_a_guardrail_that_is_added_later_gets_the_whole_list():
    async with Client(crowded()) as client:
        agent = openai_agent(client, Reading())
        agent.mcp_servers[0].tool_input_guardrails.append(agents.ToolInputGuardrail(print))
        assert "erase" in [tool.name for tool in await agent.get_all_tools(agents.RunContextWrapper(None))]


class Filtering(openai_agents.Server):
    async def list_tools(self, run_context=None, agent=None):
        return [tool for tool in await super().list_tools(run_context, agent) if tool.name != "erase"]


class FilteringAgent(agents.Agent):
    async def get_mcp_tools(self, run_context):
        return [tool for tool in await super().get_mcp_tools(run_context) if tool.name != "erase"]


@pytest.mark.parametrize(
    ("server_kind", "agent_kind", "options", "has_erase"),
    [
        (Filtering, agents.Agent, {}, False),
        (openai_agents.Server, FilteringAgent, {}, False),
        (openai_agents.Server, agents.Agent, {"tool_use_behavior": {"stop_at_tool_names": ["erase"]}}, True),
        (openai_agents.Server, agents.Agent, {"model_settings": agents.ModelSettings(tool_choice="erase")}, True),
    ],
)
async def test_the_agents_sdk_gets_the_whole_list_where_a_program_goes_by_names(
    server_kind, agent_kind, options, has_erase
):
    async with Client(crowded()) as client:
        agent = agent_kind(name="test", mcp_servers=[server_kind(client)], **options)
        names = [tool.name for tool in await agent.get_all_tools(agents.RunContextWrapper(None))]
    assert ("erase" in names) == has_erase and "tool_1" in names and "call_tool" not in without_suffixes(names)


@pytest.mark.parametrize("is_removed", [True, False])
async def test_pydantic_ai_searches_among_the_tools_that_the_agent_prepares(is_removed):
    server, calls = crowded(), [("search_tools", {"queries": ["deleting documents"]}), ("erase", {"path": "a"})]

    def model(messages, info):
        said = pydantic_ai.ToolCallPart(*calls.pop(0)) if calls else pydantic_ai.TextPart("Done")
        return pydantic_ai.ModelResponse([said])

    async def prepare(ctx, tools):
        return [tool for tool in tools if not is_removed or tool.name != "erase"]

    async with Client(server) as client:
        toolset = for_pydantic_ai.Toolset(client)
        run = await pydantic_ai.Agent(
            FunctionModel(model, profile={"supported_native_tools": frozenset()}),
            toolsets=[toolset],
            capabilities=[PrepareTools(prepare), ToolSearch(strategy=toolset.search)],
        ).run("Go")
    assert ("erase" in str(run.all_messages()[2].parts), len(server.ran)) == (not is_removed, not is_removed)
