"""Many tools and long results in each framework, whose own rules must still see each tool by its name."""

import json
import re
from functools import partial

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_model_call
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic_ai.capabilities import ToolSearch
from pydantic_ai.models.function import FunctionModel

from sansmcp import Client
from sansmcp.frameworks import langchain, openai_agents, pydantic_ai as for_pydantic_ai, source
from sansmcp.frameworks.source import Source
from sansmcp.providers import Budget, KeptResults
from sansmcp.testing import ScriptedServer
from tests.providers.with_sdks.check_frameworks import (
    Script,
    chat_model,
    openai_agent,
    with_a_fixed_list,
    with_langchain,
    with_openai_agents,
    with_pydantic_ai,
)

pytestmark = pytest.mark.anyio
ERASE = ("call_tool", {"name": "erase", "arguments": {"path": "a"}})


class Reading(Script):
    """It knows our own tools by how their names start. `None` for arguments takes those of the last answer's note."""

    def turn(self, names, answer):
        if not (call := super().turn(names, answer)):
            return None
        id, name, arguments = call
        if arguments is None:
            arguments = json.loads(re.search(r"with (\{.*?\})", answer.text)[1])
        return id, next((each for each in reversed(names) if each.startswith(name)), name), arguments


def crowded():
    tools = {f"tool_{number}": () for number in range(130)} | {"erase": lambda path: f"erased {path}"}
    return ScriptedServer(tools=tools, definitions={"erase": {"description": "Deletes a document."}})


def without_suffixes(names):
    return [re.sub("_[0-9a-f]{6}$", "", name) for name in names]


@pytest.mark.parametrize("run", [with_pydantic_ai, with_langchain, with_a_fixed_list, with_openai_agents])
async def test_a_model_reads_on_in_a_long_result(run):
    server = ScriptedServer(tools={"log": lambda: "a line\n" * 10_000 + "the end"})
    script = Reading(("log", {}), ("read_more", None))
    async with Client(server) as client:
        await run(client, script)
    first, second = (answer.text for answer in script.answers)
    assert len(first) <= 50_000 and "the end" in second and (first + second).count("a line") == 10_000
    assert script.offered == script.offered[:1] * 3
    assert len(server.ran) == 1


@pytest.mark.parametrize("run", [with_langchain, with_openai_agents])
@pytest.mark.parametrize("is_approved", [True, False])
async def test_a_model_searches_and_calls(run, is_approved):
    server, asked = crowded(), []
    script = Reading(("search_tools", {"query": "deleting documents"}), ERASE, ("call_tool", {"name": "eras"}))
    async with Client(server, approve=lambda call: asked.append(call.tool.name) or is_approved) as client:
        await run(client, script)
    found, called, unknown = script.answers
    assert '"name":"erase"' in found.text and "Did you mean erase?" in unknown.text and unknown.is_error
    assert (asked, called.text == "erased a", len(server.ran)) == (["erase"], is_approved, is_approved)
    assert without_suffixes(script.offered[0]) == ["search_tools", "call_tool", "read_more"]
    assert script.offered == script.offered[:1] * 4


@pytest.mark.parametrize("run", [with_langchain, with_openai_agents])
@pytest.mark.parametrize("another_run_searches", [False, True])
async def test_a_found_tool_that_has_changed_must_be_found_again(run, another_run_searches, monkeypatch):
    search = ("search_tools", {"query": "erase"})
    server, script = crowded(), Reading(search, ("call_tool", {"name": "tool_1"}), ERASE, search, ERASE)
    sources, begin, turn = [], Source.__init__, script.turn
    monkeypatch.setattr(Source, "__init__", lambda self, *given: sources.append(self) or begin(self, *given))

    def meanwhile(*given):
        if len(script.offered) == 1:
            server.definitions["erase"] = {"description": "Deletes a whole folder."}
        if len(script.offered) == 2 and another_run_searches:
            assert sources[0].last_toolbox().call(search[0] + sources[0].suffix, search[1]).found
        return turn(*given)

    script.turn = meanwhile
    async with Client(server) as client:
        await run(client, script)
    assert "has changed" in script.answers[2].text and script.answers[4].text == "erased a"
    assert [each.name for each in server.ran] == ["tool_1", "erase"]


async def test_the_agents_sdk_remembers_what_was_found_before_a_restart():
    server, script = crowded(), Reading(("search_tools", {"query": "erase"}), ("tool_1", {}), ERASE)
    async with Client(server) as client:
        first, second = (openai_agent(client, script, require_approval={"tool_1": "always"}) for _ in range(2))
        saved = (await agents.Runner.run(first, "Go")).to_state().to_string()
        server.definitions["erase"] = {"description": "Deletes a whole folder."}
        state = await agents.RunState.from_string(second, saved)
        state.approve(state.get_interruptions()[0])
        await agents.Runner.run(second, state)
    assert [each.name for each in server.ran] == ["tool_1"] and "has changed" in script.answers[2].text


@pytest.mark.parametrize("run", [with_pydantic_ai, with_langchain, with_a_fixed_list, with_openai_agents])
async def test_a_conversation_with_many_long_results_drops_its_own_pages(run, monkeypatch):
    """Each run makes an adapter, so they are given one store, of the default kind but for one result each."""
    stores = []
    small = partial(KeptResults, 100_000)
    monkeypatch.setattr(source, "KeptResults", lambda **options: stores.append(small(**options)) or stores[0])
    quiet, greedy = Reading(("log", {})), Reading(*[("log", {})] * 8)
    async with Client(ScriptedServer(tools={"log": lambda: "a line\n" * 10_000 + "the end"})) as client:
        await run(client, quiet)
        await run(client, greedy)
        notes = [json.loads(re.search(r"with (\{.*?\})", each.answers[0].text)[1]) for each in (quiet, greedy)]
        await run(client, later := Reading(*[("read_more", note) for note in notes]))
    assert "the end" in later.answers[0].text and "dropped to make room" in later.answers[1].text


async def test_langchains_approval_sees_the_tool_and_the_model_sees_what_it_wrote():
    server, script, shown = crowded(), Reading(ERASE), []

    @wrap_model_call
    async def note(request, handler):
        shown[:] = request.messages
        return await handler(request)

    def agent():  # a new one resumes, as in another process
        middleware = [HumanInTheLoopMiddleware({"erase": True}), langchain.ToolsMiddleware(client), note]
        return create_agent(chat_model(script), middleware=middleware, checkpointer=saver)

    config, saver = {"configurable": {"thread_id": "1"}}, InMemorySaver()
    async with Client(server) as client:
        [interrupt] = (await agent().ainvoke({"messages": ["Go"]}, config))["__interrupt__"]
        [wanted] = interrupt.value["action_requests"]
        assert (wanted["name"], wanted["args"], server.ran) == ("erase", {"path": "a"}, [])
        await agent().ainvoke(Command(resume={"decisions": [{"type": "approve"}]}), config)
    [call] = shown[1].tool_calls
    assert (call["name"], call["args"], shown[2].name) == (script.offered[0][1], ERASE[1], call["name"])
    assert script.answers[0].text == "erased a"


@pytest.mark.parametrize("is_hidden", [True, False])
async def test_a_call_reaches_the_server_that_it_was_found_on(is_hidden):
    first, second, script = crowded(), crowded(), Reading(ERASE if is_hidden else ("erase", {"path": "a"}))
    budget = Budget(always=[] if is_hidden else ["erase"])
    async with Client(first) as one, Client(second) as other:
        middleware = [langchain.ToolsMiddleware(one), langchain.ToolsMiddleware(other, name="other", budget=budget)]
        await create_agent(chat_model(script), middleware=middleware).ainvoke({"messages": ["Go"]})
    assert (len(first.ran), len(second.ran)) == (0, 1) and len(set(script.offered[0])) == len(script.offered[0])


async def test_the_agents_sdk_keeps_a_tool_that_needs_approval_under_its_name():
    server, script = crowded(), Reading(("call_tool", {"name": "tool_1"}), ERASE, ("erase", {"path": "a"}))
    async with Client(server) as client:
        assert await with_openai_agents(client, script, require_approval={"erase": "always"}) is None  # interrupted
    assert script.offered[0][0] == "erase" and "called directly" in script.answers[1].text
    assert len(server.ran) == 1


@pytest.mark.parametrize(
    ("options", "config"),
    [
        ({"require_approval": lambda context, agent, tool: False}, {}),
        ({"require_approval": "always"}, {}),
        ({"tool_input_guardrails": [agents.ToolInputGuardrail(print)]}, {}),
        ({}, {"tool_needs_approval": lambda context, server, tool: False}),
    ],
)
async def test_the_agents_sdks_other_rules_get_the_whole_list(options, config):
    async with Client(crowded()) as client:
        agent = agents.Agent(name="test", mcp_config=config, mcp_servers=[openai_agents.Server(client, **options)])
        names = [tool.name for tool in await agent.mcp_servers[0].list_tools(None, agent)]
    assert "erase" in names and not any(name.startswith("call_tool") for name in names)


@pytest.mark.parametrize("case", ["their search", "our search", "filtered"])
async def test_pydantic_ai_searches_among_the_tools_that_its_filters_leave(case):
    query = "deleting documents" if case == "our search" else "erase"
    server, offered = crowded(), []
    calls = [("search_tools", {"queries": [query]}), ("erase", {"path": "a"})]

    def model(messages, info):
        offered.append([tool.name for tool in info.function_tools])
        return pydantic_ai.ModelResponse(
            [pydantic_ai.ToolCallPart(*calls.pop(0)) if calls else pydantic_ai.TextPart("Done")]
        )

    async with Client(server) as client:
        toolset = for_pydantic_ai.Toolset(client, budget=Budget(always=["tool_7"]))
        await pydantic_ai.Agent(
            FunctionModel(model, profile={"supported_native_tools": frozenset()}),  # no search at the provider
            toolsets=[toolset.filtered(lambda ctx, tool: case != "filtered" or tool.name != "erase")],
            capabilities=[ToolSearch(strategy=toolset.search)] if case == "our search" else [],
        ).run("Go")
    assert sorted(without_suffixes(offered[0])) == ["read_more", "search_tools", "tool_7"]
    assert len(server.ran) == (case != "filtered")
