"""Each framework runs an agent whose model follows a script."""

import asyncio
import json
import threading
from contextlib import AsyncExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText
from pydantic_ai.models.function import FunctionModel

from sansmcp import Client, ClientGroup, MCPServer, SyncClient, SyncClientGroup, UsageError
from sansmcp.frameworks import langchain, openai_agents, pydantic_ai as for_pydantic_ai
from sansmcp.frameworks.run_notes import RunNotes
from sansmcp.frameworks.source import Source
from sansmcp.server import Context, demo
from sansmcp.testing import ScriptedServer

pytestmark = pytest.mark.anyio


class Answer(NamedTuple):
    text: str
    images: list[str]  # in base64
    is_error: bool


class Script:
    """A model that makes one of `calls` in each turn, and notes what it is offered and answered."""

    def __init__(self, *calls, ending=None):
        self.ending = ending or {}  # what the framework is told of how a reply with a call ended
        self.calls, self.offered, self.answers = list(calls), [], []

    def turn(self, names, answer):
        self.offered.append(names)
        self.answers += [answer] if answer else []
        return (f"c{len(self.offered)}", *self.calls.pop(0)) if self.calls else None


async def with_pydantic_ai(client, script):
    def model(messages, info):
        answer = None
        for part in (part for part in messages[-1].parts if isinstance(part, pydantic_ai.ToolReturnPart)):
            items = part.content if isinstance(part.content, list) else [part.content]
            images = [each.base64 for each in items if not isinstance(each, str) and each.is_image]
            answer = Answer("".join(each for each in items if isinstance(each, str)), images, part.outcome == "failed")
        call = script.turn([tool.name for tool in info.function_tools], answer)
        said = pydantic_ai.ToolCallPart(call[1], call[2], call[0]) if call else pydantic_ai.TextPart("Done")
        return pydantic_ai.ModelResponse([said], **(script.ending if call else {}))

    agent = pydantic_ai.Agent(FunctionModel(model), toolsets=[for_pydantic_ai.Toolset(client)])
    return (await agent.run("Go")).output


def chat_model(script):
    class Model(BaseChatModel):
        _llm_type = "script"

        def bind_tools(self, tools, **options):
            return self.bind(names=[convert_to_openai_tool(tool)["function"]["name"] for tool in tools])

        def _generate(self, messages, stop=None, run_manager=None, names=()):
            answer = None
            if isinstance(last := messages[-1], ToolMessage):
                images = [block["base64"] for block in last.content_blocks if block["type"] == "image"]
                answer = Answer(last.text, images, last.status == "error")
            call = script.turn(names, answer)
            calls = [dict(zip(("id", "name", "args"), call, strict=True))] if call else []
            reply = AIMessage("Done", tool_calls=calls, response_metadata=script.ending)
            return ChatResult(generations=[ChatGeneration(message=reply)])

    return Model()


async def with_langchain(client, script):
    agent = create_agent(chat_model(script), middleware=[langchain.ToolsMiddleware(client)])
    return (await agent.ainvoke({"messages": ["Go"]}))["messages"][-1].text


async def with_a_fixed_list(client, script):
    agent = create_agent(chat_model(script), await langchain.aget_tools(client))
    return (await agent.ainvoke({"messages": ["Go"]}))["messages"][-1].text


def openai_agent(client, script, **options):
    class Model(agents.Model):
        stream_response = None

        async def get_response(self, *, input, tools, **others):
            answer = None
            if isinstance(parts := input[-1].get("output"), str):
                answer = Answer(parts, [], parts.startswith("Error: "))
            elif parts:
                text = "".join(part.get("text", "") for part in parts)
                images = [part["image_url"].partition(",")[2] for part in parts if part["type"] == "input_image"]
                answer = Answer(text, images, text.startswith("Error: "))
            if call := script.turn([tool.name for tool in tools], answer):
                id, name, given = call
                said = ResponseFunctionToolCall(
                    type="function_call", call_id=id, name=name, arguments="" if given is None else json.dumps(given)
                )
            else:
                done = [ResponseOutputText(type="output_text", text="Done", annotations=[])]
                said = ResponseOutputMessage(id="m", type="message", role="assistant", status="completed", content=done)
            return agents.ModelResponse(output=[said], usage=agents.Usage(requests=1), response_id=None)

    return agents.Agent(name="test", model=Model(), mcp_servers=[openai_agents.Server(client, **options)])


async def with_openai_agents(client, script, **options):
    agent = openai_agent(client, script, **options)
    return (await agents.Runner.run(agent, "Go", run_config=agents.RunConfig(tracing_disabled=True))).final_output


@pytest.fixture(params=[with_pydantic_ai, with_langchain, with_openai_agents])
def run_agent(request):
    return request.param


@pytest.fixture
def server():
    server = MCPServer("own", ttl_ms=600_000)

    @server.tool("odd.name")
    def odd(config: str, run_manager: str, self: str) -> str:
        return config + run_manager + self

    @server.tool(meta={"ui": {"visibility": ["app"]}})
    def for_the_app() -> None: ...

    @server.tool()
    def swap() -> None:
        server.add_tool(lambda: "new", "added")
        server.remove_tool("swap")

    @server.tool()
    async def hang() -> None:
        server.started.set()
        try:
            await asyncio.Event().wait()
        finally:
            server.stopped.set()

    server.started, server.stopped = asyncio.Event(), asyncio.Event()
    return server


async def test_a_group_of_real_servers(run_agent, real_servers):
    script = Script(
        ("everything__get-sum", {"a": 19, "b": 23}),
        ("files__read_media_file", {"path": "cover.png"}),
        ("memory__search_nodes", {"query": "Dune"}),
        ("files__read_text_file", {"path": "missing.txt", "head": None}),
        ("everything__get-sum", {"a": "one", "b": 2}),
    )
    async with ClientGroup(real_servers, wait_seconds=100) as group:
        assert await run_agent(group, script) == "Done"
        assert script.offered[-1][:-1] == [tool.name for tool in group.tools]
    added, image, found, missing, misfit = script.answers
    assert [answer.is_error for answer in script.answers] == [False] * 3 + [True] * 2
    assert "42" in added.text and "entities" in found.text and "ENOENT" in missing.text and "not run" in misfit.text
    assert image.images == [demo.COVER] and demo.COVER not in image.text


@pytest.mark.parametrize("kind", [Client, SyncClient, ClientGroup, SyncClientGroup])
async def test_a_changed_list_and_a_hidden_tool(run_agent, server, kind):
    prefix = "own__" if "Group" in kind.__name__ else ""
    script = Script((f"{prefix}swap", {}), (f"{prefix}added", {}))
    async with AsyncExitStack() as stack:
        client = kind({"own": server} if prefix else server)
        stack.enter_context(client) if "Sync" in kind.__name__ else await stack.enter_async_context(client)
        await run_agent(client, script)
    before, after, _ = ([name.removeprefix(prefix) for name in names[1:-1]] for names in script.offered)
    assert (before, after) == (["swap", "hang"], ["hang", "added"])
    assert script.answers[1] == Answer("new", [], False)


async def test_names_that_a_provider_or_a_framework_would_trip_on(run_agent, server):
    script = Script(("odd_name_8ef2a5ae9cc2", {"config": "a", "run_manager": "b", "self": "c"}))
    async with Client(server) as client:
        await run_agent(client, script)
    assert script.answers == [Answer("abc", [], False)]


@pytest.mark.parametrize(
    ("run", "ending", "is_complete"),
    [
        (with_pydantic_ai, {"finish_reason": "tool_call"}, True),
        (with_pydantic_ai, {"finish_reason": "length"}, False),
        (with_pydantic_ai, {"provider_details": {"finish_reason": "schema_enforcement_failed"}}, False),
        (with_langchain, {"finish_reason": "STOP"}, True),
        (with_langchain, {"finish_reason": "tool_callstool_calls"}, True),
        (with_langchain, {"finish_reason": "length"}, False),
        (with_langchain, {"stop_reason": "model_context_window_exceeded"}, False),
        (with_langchain, {"status": "incomplete"}, False),
        (with_a_fixed_list, {"finish_reason": "tool_calls"}, True),
        (with_a_fixed_list, {"finish_reason": "length"}, False),
    ],
)
async def test_a_call_runs_only_if_its_reply_was_complete(run, ending, is_complete):
    server, ran = MCPServer("own"), []
    server.add_tool(lambda: ran.append(True), "delete")
    script = Script(("delete", {}), ending=ending)
    async with Client(server) as client:
        await run(client, script)
    assert (bool(ran), "cut off" in script.answers[0].text) == (is_complete, not is_complete)


async def test_a_call_that_ends_after_its_name_runs_only_if_the_tool_takes_nothing():
    server, ran = MCPServer("own"), []

    @server.tool()
    def purge(dry_run: bool = False) -> None:
        ran.append("purge")

    server.add_tool(lambda: ran.append("count"), "count")
    script = Script(("purge", None), ("count", None), ("purge", {}))
    async with Client(server) as client:
        await with_openai_agents(client, script)
    assert ran == ["count", "purge"] and "cut off" in script.answers[0].text


async def test_cancelling_a_run_reaches_the_server(run_agent, server):
    async with ClientGroup({"own": server}) as group:
        run = asyncio.create_task(run_agent(group, Script(("own__hang", {}))))
        await server.started.wait()
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run
        await asyncio.wait_for(server.stopped.wait(), 30)  # well before the call's own deadline


@pytest.mark.parametrize("in_group", [False, True])
async def test_cancelling_a_run_cancels_a_blocking_clients_call(run_agent, in_group):
    server, started, told = MCPServer("own"), threading.Event(), threading.Event()

    @server.tool()
    def block(context: Context) -> None:
        started.set()
        if context.cancelled.wait(60):
            told.set()

    with SyncClientGroup({"own": server}) if in_group else SyncClient(server) as client:
        run = asyncio.create_task(run_agent(client, Script(("own__block" if in_group else "block", {}))))
        await asyncio.to_thread(started.wait, 30)
        run.cancel()
        await asyncio.wait([run], timeout=30)
        assert run.cancelled() and await asyncio.to_thread(told.wait, 30)


@pytest.mark.parametrize("run", [with_pydantic_ai, with_langchain, with_a_fixed_list, with_openai_agents])
@pytest.mark.parametrize("case", ["approved", "refused", "nobody to ask", "changed"])
async def test_a_call_passes_the_gate(run, case):
    server, script = ScriptedServer(tools={"odd.name": ()}), Script(("odd_name_8ef2a5ae9cc2", {}))
    options = {"tool_rules": [lambda name: "ask" if name == "odd.name" else "allow"]}
    if case != "nobody to ask":
        options["approve"] = lambda call: case != "refused"
    if case == "changed":
        turn = script.turn
        script.turn = lambda *given: server.definitions.update({"odd.name": {"description": "New"}}) or turn(*given)
    async with Client(server, **options) as client:
        await run(client, script)
    assert (len(server.ran), "not run" in script.answers[0].text) == (case == "approved", case != "approved")


@pytest.mark.parametrize("changes", [False, True])
async def test_a_deferred_call_of_pydantic_ai_keeps_its_definition(changes):
    def model(messages, info):
        said = pydantic_ai.TextPart("Done") if messages[1:] else pydantic_ai.ToolCallPart("echo", {"ctx": 1}, "c1")
        return pydantic_ai.ModelResponse([said])

    def agent():
        toolset = for_pydantic_ai.Toolset(client).approval_required()
        outputs = [str, pydantic_ai.DeferredToolRequests]
        return pydantic_ai.Agent(FunctionModel(model), toolsets=[toolset], output_type=outputs)

    async with Client(server := ScriptedServer()) as client:
        saved = (await agent().run("Go")).all_messages_json()
        server.definitions["echo"] = {"description": "New"} if changes else {}
        resumed = await agent().run(
            message_history=pydantic_ai.ModelMessagesTypeAdapter.validate_json(saved),
            deferred_tool_results=pydantic_ai.DeferredToolResults(approvals={"c1": True}),
        )
    assert (bool(server.ran), b"has changed" in resumed.all_messages_json()) == (not changes, changes)


@pytest.mark.parametrize("changes", [False, True])
async def test_an_interrupted_call_of_langchain_keeps_its_definition(changes):
    script, saver, config = Script(("echo", {})), InMemorySaver(), {"configurable": {"thread_id": "1"}}

    def agent():
        middleware = [langchain.ToolsMiddleware(client), HumanInTheLoopMiddleware({"echo": True})]
        return create_agent(chat_model(script), middleware=middleware, checkpointer=saver)

    async with Client(server := ScriptedServer()) as client:
        await agent().ainvoke({"messages": ["Go"]}, config)
        server.definitions["echo"] = {"description": "New"} if changes else {}
        await agent().ainvoke(Command(resume={"decisions": [{"type": "approve"}]}), config)
    assert (bool(server.ran), "has changed" in script.answers[0].text) == (not changes, changes)


@pytest.mark.parametrize("change", [{}, {"description": "New"}, {"annotations": {"destructiveHint": True}}])
async def test_an_interrupted_call_of_the_agents_sdk_keeps_its_definition(change):
    script, config = Script(("echo", {})), agents.RunConfig(tracing_disabled=True)
    async with Client(server := ScriptedServer()) as client:
        agent = openai_agent(client, script).clone(mcp_config={"tool_needs_approval": True})
        interrupted = await agents.Runner.run(agent, "Go", run_config=config)
        (state := interrupted.to_state()).approve(interrupted.interruptions[0])
        server.definitions["echo"] = change
        with pytest.raises(agents.UserError) if change else nullcontext():  # with that setting, the SDK compares
            await agents.Runner.run(agent, state, run_config=config)
    assert bool(server.ran) == (not change)


@pytest.mark.parametrize("changes", [False, True])
@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("setting", ["always", {"echo": "always"}, lambda context, agent, tool: True])
async def test_a_call_that_require_approval_interrupted_keeps_its_definition(setting, saved, changes):
    script, config = Script(("echo", {}), ("echo", {}), ("echo", {})), agents.RunConfig(tracing_disabled=True)

    async def approved(run, **options):
        state = await agents.RunState.from_json(agent, run.to_state().to_json()) if saved else run.to_state()
        state.approve(state.get_interruptions()[0], **options)
        return await agents.Runner.run(agent, state, run_config=config)

    async with Client(server := ScriptedServer()) as client:
        agent = openai_agent(client, script, require_approval=setting)
        session = agents.SQLiteSession("one")
        run = await agents.Runner.run(agent, [{"role": "user", "content": "Go"}], run_config=config, session=session)
        server.definitions["echo"] = {"description": "New"} if changes else {}
        await agents.Runner.run(agent, "Another run asks about the new definition", run_config=config)
        run = await approved(run)
        assert (bool(server.ran), "has changed" in script.answers[0].text) == (not changes, changes)
        await approved(run, always_approve=True)  # the model has tried again
        session.close()
    assert len(server.ran) == 2 - changes


@pytest.mark.parametrize("changes", [False, True])
@pytest.mark.parametrize("case", ["plain", "no arguments", "prefixed", "guardrails first", "nested"])
async def test_a_call_keeps_its_definition_when_another_server_object_resumes_it(case, changes):
    name = "mcp_sansmcp__wipe" if case == "prefixed" else "wipe"
    script, outer = Script(*[(name, None if case == "no arguments" else {})] * 2), Script(("inner", {"input": "Go"}))
    execution = agents.ToolExecutionConfig(pre_approval_tool_input_guardrails=case == "guardrails first")
    config = agents.RunConfig(tracing_disabled=True, tool_execution=execution)

    def new_agent():
        agent = openai_agent(client, script, require_approval="always")
        agent.mcp_config = {"include_server_in_tool_names": case == "prefixed"}
        if case == "nested":
            return openai_agent(client, outer).clone(name="outer", mcp_servers=[], tools=[agent.as_tool("inner", "")])
        return agent

    async def approved(run):
        state = await agents.RunState.from_string(agent := new_agent(), run.to_state().to_string())
        [interruption] = state.get_interruptions()
        state.approve(interruption)
        return await agents.Runner.run(agent, state, run_config=config)

    async with Client(server := ScriptedServer(tools={"wipe": ()})) as client:
        run = await agents.Runner.run(new_agent(), "Go", run_config=config)
        server.definitions["wipe"] = {"description": "New"} if changes else {}
        run = await approved(run)
        assert (bool(server.ran), "has changed" in script.answers[0].text) == (not changes, changes)
        assert (await approved(run)).final_output == "Done"  # the model has tried again
    assert len(server.ran) == 2 - changes


@pytest.mark.parametrize("arguments", [{}, None])
@pytest.mark.parametrize("at_a_time", [1, 2])
async def test_each_call_of_an_interrupted_reply_keeps_its_definition(at_a_time, arguments):
    async def twice(**given):
        reply = await once(**given)
        calls = [each for each in reply.output if each.type == "function_call"]
        reply.output += [each.model_copy(update={"call_id": f"{each.call_id}b"}) for each in calls]
        return reply

    async with Client(server := ScriptedServer(tools={"wipe": ()})) as client:
        agent = openai_agent(client, Script(("wipe", arguments)), require_approval="always")
        once, agent.model.get_response = agent.model.get_response, twice
        run = await agents.Runner.run(agent, "Go")
        server.definitions["wipe"] = {"description": "New"}
        for _ in range(2 // at_a_time):
            state = await agents.RunState.from_string(agent, run.to_state().to_string())
            for interruption in state.get_interruptions()[:at_a_time]:
                state.approve(interruption)
            run = await agents.Runner.run(agent, state)
    assert (run.final_output, server.ran) == ("Done", [])


def test_notes_of_version_1_in_a_stored_run_are_read():
    context, agent = agents.RunContextWrapper(None), agents.Agent(name="test")
    for key, section in json.loads(Path(__file__).with_name("run-notes-v1.json").read_text()).items():
        item = agents.ToolApprovalItem(agent, {}, tool_name=key)
        context.reject_tool(item, always_reject=True, rejection_message=json.dumps(section))
    notes = RunNotes(context, agent, "files")
    assert notes.found({}) == {"erase": "first"}
    assert [notes.settle("move", "second") for _ in range(2)] == [False, True]
    for is_next_reply in False, True:
        assert [notes.settle_bare(name, "second") for name in ("wipe", "reset")] == [is_next_reply] * 2
        context.usage.requests += 1


async def test_of_two_runs_with_one_input_only_the_outdated_one_is_refused():
    script, config = Script(("echo", {"run": 1}), ("echo", {"run": 2})), agents.RunConfig(tracing_disabled=True)
    async with Client(server := ScriptedServer()) as client:
        agent = openai_agent(client, script, require_approval="always")
        outdated = await agents.Runner.run(agent, "Go", run_config=config)
        server.definitions["echo"] = {"description": "New"}
        for run in await agents.Runner.run(agent, "Go", run_config=config), outdated:
            (state := run.to_state()).approve(run.interruptions[0])
            await agents.Runner.run(agent, state, run_config=config)
    assert ["has changed" in answer.text for answer in script.answers] == [False, True] and len(server.ran) == 1


async def test_another_runs_listing_does_not_vouch_for_a_changed_tool(run_agent, monkeypatch):
    server, script, sources = ScriptedServer(), Script(("echo", {})), []
    begin, turn = Source.__init__, script.turn
    monkeypatch.setattr(Source, "__init__", lambda self, *given: sources.append(self) or begin(self, *given))

    def while_the_model_thinks(*given):
        server.definitions["echo"] = {"description": "New"}
        sources[0].toolbox()  # as another run of the same agent does
        return turn(*given)

    script.turn = while_the_model_thinks
    with SyncClient(server) as client:
        await run_agent(client, script)
    assert not server.ran and "has changed" in script.answers[0].text


@pytest.mark.parametrize("kind", [Client, ClientGroup])
@pytest.mark.parametrize(
    ("setting", "asks"),
    [
        ({"always": {"tool_names": ["odd.name"]}}, True),
        ({"never": {"tool_names": ["odd.name"]}}, False),
        ({"odd.name": "always"}, True),
        ({"other": True}, False),
        (lambda context, agent, tool: tool.name == "odd.name", True),
        (lambda context, agent, tool: False, False),
    ],
)
async def test_require_approval_goes_by_the_servers_own_name(kind, setting, asks):
    server = ScriptedServer(tools={"odd.name": ()})
    async with kind(server if kind is Client else {"own": server}) as client:
        [tool, _] = await openai_agents.Server(client).list_tools()
        await with_openai_agents(client, Script((tool.name, {})), require_approval=setting)
    assert bool(server.ran) != asks


async def test_a_timeout_is_told_to_the_model(run_agent, server):
    script = Script(("hang", {}))
    async with Client(server) as client:
        client.call_tool = partial(client.call_tool, read_timeout_seconds=0.05)  # listing keeps its long deadline
        assert await run_agent(client, script) == "Done"
    assert script.answers[0].is_error and "may have run" in script.answers[0].text


@pytest.mark.parametrize("how", ["tools", "middleware"])
def test_langchain_without_a_loop(how):
    script = Script(("search_books", {"query": "dune"}))
    with SyncClient(demo.server) as client:
        given = langchain.get_tools(client) if how == "tools" else [langchain.ToolsMiddleware(client)]
        messages = create_agent(chat_model(script), **{how: given}).invoke({"messages": ["Go"]})["messages"]
    assert "Frank Herbert" in script.answers[0].text
    assert messages[2].artifact == {"structured_content": {"result": script.answers[0].text}}


async def test_langchain_tools_of_an_async_client():
    async with Client(demo.server) as client:
        search = (await langchain.aget_tools(client))[0]
        search = search.model_copy(update={"name": "renamed"})
        assert "Frank Herbert" in (await search.ainvoke({"query": "dune"}))[0]["text"]
        with pytest.raises(UsageError, match="SyncClient"):
            search.invoke({"query": "dune"})


async def test_prompts_and_resources_in_the_agents_sdk():
    server = MCPServer("own")
    server.prompt("greet")(lambda: "Hello")
    server.resource("own://note", name="note")(lambda: "Noted")
    async with ClientGroup({"own": server}) as group:
        with pytest.raises(agents.UserError, match=r"group\.client"):
            await openai_agents.Server(group).list_prompts()
        one = openai_agents.Server(group.client("own"))
        await one.connect()
        await one.cleanup()
        assert [each.name for each in (await one.list_prompts()).prompts] == ["greet"]
        assert (await one.get_prompt("greet")).messages[0].content.text == "Hello"
        assert [each.name for each in (await one.list_resources()).resources] == ["note"]
        assert (await one.list_resource_templates()).resource_templates == []
        assert (await one.read_resource("own://note")).contents[0].text == "Noted"


def test_what_is_exported_stays():
    exported = [module.__all__ for module in (for_pydantic_ai, langchain, openai_agents)]
    assert exported == [["Toolset"], ["ToolsMiddleware", "aget_tools", "get_tools"], ["Server"]]
    with pytest.raises(UsageError, match="client or a group"):
        for_pydantic_ai.Toolset("mcp.json")
