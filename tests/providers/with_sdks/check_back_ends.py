"""Each framework, through its real back end for each provider, against a mock on loopback."""

import json
import os
import threading
from base64 import b64decode, b64encode
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI
from langgraph.graph import StateGraph
from langgraph.prebuilt import ToolNode
from openai import AsyncOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.openai import OpenAIProvider

from sansmcp import Client, MCPServer, types
from sansmcp.frameworks import langchain, openai_agents, pydantic_ai as for_pydantic_ai
from sansmcp.providers import Budget
from sansmcp.server import Context
from sansmcp.server.demo import COVER
from sansmcp.testing import ScriptedServer
from tests.providers import rules
from tests.providers.with_sdks.check_providers import PDF, anthropic_reply, chat_reply, gemini_reply, responses_reply

pytestmark = pytest.mark.anyio

MOST_TOKENS = 500
COMMON = {"id": "r", "model": "m", "created": 1, "usage": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}}


def reply(api, calls, is_cut_off):
    if api == "gemini":
        said = gemini_reply(calls)
        said["candidates"][0]["finishReason"] = "MAX_TOKENS" if is_cut_off else "STOP"
        return said
    if api == "anthropic":
        return COMMON | anthropic_reply(calls) | ({"stop_reason": "max_tokens"} if is_cut_off else {})
    if api == "responses":
        said = COMMON | responses_reply(calls) | {"object": "response", "usage": None}
        cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        return said | cut if is_cut_off else said
    [choice] = chat_reply(calls)["choices"]
    choice |= {"index": 0, "finish_reason": "length" if is_cut_off else "tool_calls" if calls else "stop"}
    choice["message"]["content"] = None if calls else "Done"
    used = MOST_TOKENS if is_cut_off else 1
    usage = {"prompt_tokens": 1, "completion_tokens": used, "total_tokens": used + 1}
    return COMMON | {"object": "chat.completion", "choices": [choice], "usage": usage}


class Provider(BaseHTTPRequestHandler):
    """Asks for the server's `calls` in its first reply. A stream has one chunk, and then breaks off."""

    def do_POST(self):
        mock = self.server
        calls = [] if mock.requests else [(f"c{n}", *call) for n, call in enumerate(mock.calls)]
        mock.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        said = reply(mock.api, calls, mock.is_cut_off and bool(calls))
        body, kind = json.dumps(said), "application/json"
        if mock.requests[-1].get("stream"):
            delta = said["choices"][0]["message"]
            for at, call in enumerate(delta["tool_calls"]):
                call["index"], call["function"]["arguments"] = at, call["function"]["arguments"][:-4]
            chunk = said | {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta}]}
            body, kind = f"data: {json.dumps(chunk)}\n\n", "text/event-stream"
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture
def mock(api):
    with HTTPServer(("127.0.0.1", 0), Provider) as server:
        server.api, server.requests, server.calls, server.is_cut_off = api, [], [], False
        server.access = {"base_url": f"http://127.0.0.1:{server.server_port}", "api_key": "none"}
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        yield server
        server.shutdown()


def chat_model(mock, **options):
    kind = {
        "anthropic": partial(ChatAnthropic, model="claude-sonnet-4-6", max_tokens=MOST_TOKENS),
        "chat": partial(ChatOpenAI, model="gpt-5.5", use_responses_api=False),
        "responses": partial(ChatOpenAI, model="gpt-5.5", use_responses_api=True),
        "gemini": partial(ChatGoogleGenerativeAI, model="gemini-3-pro-preview"),
    }[mock.api]
    return kind(**mock.access, **options)


async def with_middleware(mock, client, **options):
    agent = create_agent(chat_model(mock), middleware=[langchain.ToolsMiddleware(client, **options)])
    await agent.ainvoke({"messages": ["Go"]})


async def with_a_fixed_list(mock, client, **options):
    await create_agent(chat_model(mock), await langchain.aget_tools(client, **options)).ainvoke({"messages": ["Go"]})


async def with_pydantic_ai(mock, client, **options):
    kind, name, provider = {
        "anthropic": (AnthropicModel, "claude-sonnet-4-6", AnthropicProvider),
        "chat": (OpenAIChatModel, "gpt-5.5", OpenAIProvider),
        "responses": (OpenAIResponsesModel, "gpt-5.5", OpenAIProvider),
        "gemini": (GoogleModel, "gemini-3-pro-preview", GoogleProvider),
    }[mock.api]
    model, toolset = kind(name, provider=provider(**mock.access)), for_pydantic_ai.Toolset(client, **options)
    await pydantic_ai.Agent(model, toolsets=[toolset], model_settings={"max_tokens": MOST_TOKENS}).run("Go")


async def with_openai_agents(mock, client, strict=False, **options):
    kind = agents.OpenAIChatCompletionsModel if mock.api == "chat" else agents.OpenAIResponsesModel
    async with AsyncOpenAI(**mock.access) as llm:
        settings, servers = agents.ModelSettings(max_tokens=MOST_TOKENS), [openai_agents.Server(client, **options)]
        agent = agents.Agent(name="test", model=kind("m", llm), model_settings=settings, mcp_servers=servers)
        agent.mcp_config = {"convert_schemas_to_strict": strict}
        await agents.Runner.run(agent, "Go")


APIS = ["anthropic", "chat", "responses", "gemini"]
PAIRS = [(run, api) for run in (with_middleware, with_a_fixed_list, with_pydantic_ai) for api in APIS]
PAIRS += [(with_openai_agents, "chat"), (with_openai_agents, "responses")]
every_back_end = pytest.mark.parametrize(("run", "api"), PAIRS)


def definitions(request):
    """Each tool's name, description, schema, and whether it is strict."""
    for entry in request["tools"]:
        for tool in entry.get("functionDeclarations") or [entry.get("function", entry)]:
            keys = "input_schema", "parameters", "parameters_json_schema", "parametersJsonSchema"
            schema = next((tool[key] for key in keys if key in tool), None)
            yield tool["name"], tool.get("description"), schema, tool.get("strict")


async def offered_by_the_rules(run, mock, server):
    """What the provider is told of the argument `x` of each tool."""
    async with Client(server) as client:
        await run(mock, client)
    offered = {}
    for name, description, schema, is_strict in definitions(mock.requests[0]):
        assert description != ""
        if is_strict:
            rules.check_strict(schema)
        if mock.api == "gemini" and run is not with_pydantic_ai:
            rules.check_plain(schema)
        else:
            rules.check_any(name, schema)
        offered[name] = schema["properties"].get("x")
    assert offered.keys() >= server.definitions.keys()
    return offered


@pytest.mark.parametrize(("run", "api"), [*PAIRS, (partial(with_openai_agents, strict=True), "responses")])
async def test_drawn_schemas_are_offered_by_the_providers_rules(run, api, mock):
    drawn = json.loads(Path(os.environ["DRAWN_SCHEMAS"]).read_text("utf-8"))
    for start in range(0, len(drawn), 25):  # few enough to be offered without a search
        tools = {f"t{n}": {"inputSchema": schema} for n, schema in enumerate(drawn[start : start + 25])}
        server = ScriptedServer(tools=dict.fromkeys(tools, ()))
        server.definitions.update(tools)
        mock.requests.clear()
        await offered_by_the_rules(run, mock, server)


@every_back_end
async def test_awkward_tools_are_offered_by_the_providers_rules(run, api, mock):
    awkward = json.loads(Path(__file__).with_name("awkward_arguments.json").read_text("utf-8"))
    arguments, shared = awkward["properties"], {"type": "object", "$defs": awkward["$defs"]}
    server = ScriptedServer(tools=dict.fromkeys(arguments, ()))
    for name, schema in arguments.items():
        places = {"x": schema, "list": {"type": "array", "items": schema}}
        whole = shared | {"properties": places, "required": list(places)}
        server.definitions[name] = {"description": "", "inputSchema": whole}
    offered = await offered_by_the_rules(run, mock, server)
    assert offered["free"].get("additionalProperties") is not False
    assert "17" in json.dumps(offered["numbers"]) and "integer" in json.dumps(offered["or_null"]).lower()


@pytest.mark.parametrize("api", ["chat"])
async def test_the_agents_sdk_makes_strict_only_what_can_be(mock):
    arguments = {"link": {"type": "string", "format": "uri"}, "anything": {}}
    server = ScriptedServer(tools=dict.fromkeys(arguments, ()))
    for name, schema in arguments.items():
        server.definitions[name] = {"inputSchema": {"type": "object", "properties": {"x": schema}}}
    offered = await offered_by_the_rules(partial(with_openai_agents, strict=True), mock, server)
    assert (offered["link"], offered["anything"]) == ({"type": "string", "description": '(format: "uri")'}, {})
    assert [bool(is_strict) for *_, is_strict in definitions(mock.requests[0])][:2] == [True, False]


@pytest.fixture
def server():
    server = MCPServer("own")
    server.ran = []

    @server.tool(meta={"_fastmcp": {"tags": []}, "example.com/owner": "a"})
    def save(fields: dict[str, str], context: Context) -> str:
        server.ran.append((fields, context.meta))
        return "Saved"

    @server.tool()
    def picture() -> types.ImageContent:
        return types.ImageContent(data=COVER, mime_type="image/png")

    @server.tool()
    def report() -> types.EmbeddedResource:
        contents = types.BlobResourceContents(uri="own://report", mime_type="application/pdf", blob=PDF)
        return types.EmbeddedResource(resource=contents)

    @server.tool()
    def fail() -> types.CallToolResult:
        return types.CallToolResult(content=[types.TextContent(text="No room")], is_error=True)

    return server


@every_back_end
@pytest.mark.filterwarnings("error::UserWarning")
async def test_results_go_where_the_provider_takes_them(run, api, mock, server):
    mock.calls = [("picture", {}), ("report", {}), ("save", {"fields": '{"title": "Dune"}'}), ("fail", {})]
    async with Client(server) as client:
        await run(mock, client)
    [(fields, meta)] = server.ran
    assert fields == {"title": "Dune"} and "example.com/owner" not in meta
    sent = json.dumps(mock.requests[1])
    assert any(mark in sent for mark in ("Error: No room", '"is_error": true', '"error": "No', r"{\"error\":"))
    has_no_place = api == "chat" and run in (with_a_fixed_list, with_openai_agents)
    assert (COVER[:20] in sent) != has_no_place
    assert (PDF in sent) != ("left out" in sent) == (has_no_place or run is with_openai_agents)
    if api == "chat":
        answers = mock.requests[1]["messages"][2:6]
        assert [each["role"] for each in answers] == ["tool"] * 4
        assert all(isinstance(part, str) or part["type"] == "text" for each in answers for part in each["content"])
        assert ("left out" in json.dumps(answers[0])) == has_no_place


@pytest.mark.parametrize(("api", "sent"), [("anthropic", 20), ("responses", 21)])
async def test_langchain_keeps_to_anthropics_limit_on_many_large_images(api, sent, mock):
    data = b64encode(b64decode(COVER)[:16] + (2001).to_bytes(4, "big") + b64decode(COVER)[20:]).decode()
    server = MCPServer("own")
    server.add_tool(lambda: types.ImageContent(data=data, mime_type="image/png"), "wide")
    mock.calls = [("wide", {})] * 21
    async with Client(server) as client:
        await with_middleware(mock, client)
    request = json.dumps(mock.requests[1])
    assert (request.count(data), request.count("Earlier media is left out")) == (sent, 21 - sent)
    assert request.find("Earlier media") < request.find(data)


@pytest.mark.parametrize(("run", "api"), [pair for pair in PAIRS if pair[0] in (with_middleware, with_openai_agents)])
async def test_a_call_through_the_calling_tool(run, api, mock, server):
    async with Client(server) as client:
        await run(mock, client, budget=Budget(definitions=0))
        [name] = [name for name, *_ in definitions(mock.requests.pop()) if name.startswith("call_tool")]
        mock.calls = [(name, {"name": "save", "arguments": {"fields": {}}}), (name, {"name": "picture"})]
        await run(mock, client, budget=Budget(definitions=0))
    sent = json.dumps(mock.requests[1])
    assert len(server.ran) == 1 and "Saved" in sent and '"name": "picture", "response"' not in sent
    assert json.dumps(mock.requests[1] | {"tools": None}).count(name) >= 2  # the model is shown what it wrote


@pytest.mark.parametrize("api", ["responses"])
@pytest.mark.parametrize("run", [with_middleware, with_a_fixed_list, with_pydantic_ai, with_openai_agents])
async def test_the_host_chooses_the_media(run, mock, server):
    mock.calls = [("picture", {})]
    async with Client(server) as client:
        await run(mock, client, media={"image/png": 10})
    assert "at most 10 bytes" in json.dumps(mock.requests[1])


@pytest.mark.parametrize("api", ["chat"])
async def test_the_programs_own_meta_still_reaches_the_server(mock, server):
    mock.calls = [("save", {"fields": {}})]
    async with Client(server) as client:
        await with_openai_agents(mock, client, tool_meta_resolver=lambda context: {"example.com/user": "b"})
    assert server.ran[0][1]["example.com/user"] == "b"


@every_back_end
async def test_a_call_that_was_cut_off_does_not_run(run, api, mock, server):
    mock.calls, mock.is_cut_off = [("save", {"fields": {}})], True
    async with Client(server) as client:
        if (run, api) == (with_openai_agents, "responses"):
            with pytest.raises(agents.ModelBehaviorError, match="incomplete"):
                await run(mock, client)
        else:
            await run(mock, client)
            assert "cut off" in json.dumps(mock.requests[1])
    assert not server.ran


@pytest.mark.parametrize("api", ["chat"])
async def test_nor_does_one_whose_stream_broke_off(mock, server):
    mock.calls = [("save", {"fields": {"title": "Dune"}})]
    async with Client(server) as client:
        agent = create_agent(chat_model(mock, streaming=True), await langchain.aget_tools(client))
        _, asked, answer, _ = (await agent.ainvoke({"messages": ["Go"]}))["messages"]
    assert asked.tool_calls[0]["args"] == {"fields": {"title": "Dun"}}
    assert not server.ran and "cut off" in answer.text


@pytest.mark.parametrize("shape", [list, dict])
async def test_nor_in_a_graph_of_ones_own(server, shape):
    call = {"id": "1", "name": "save", "args": {"fields": {}}}
    asked = [AIMessage("", tool_calls=[call], response_metadata={"finish_reason": "length"})]
    async with Client(server) as client:
        node = ToolNode(await langchain.aget_tools(client), messages_key="chat")
        graph = StateGraph(shape).add_node("tools", node).set_entry_point("tools").compile()
        answered = await graph.ainvoke(asked if shape is list else {"chat": asked})
    assert not server.ran and "cut off" in str(answered)
