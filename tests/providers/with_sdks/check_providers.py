"""Each provider's SDK sends our definitions and results to a mock on loopback, and its request types accept them."""

import asyncio
import json
import re
import sys
import threading
from collections.abc import Iterable, Mapping
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Required, Union, get_args, get_origin

import anthropic
import openai
import pytest
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from google import genai
from langchain_core.language_models import FakeListChatModel
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
from typing_extensions import get_type_hints, is_typeddict

from sansmcp import MCPServer, SyncClientGroup, types
from sansmcp.providers import AnthropicTools, GeminiTools, OpenAIChatTools, OpenAIResponsesTools
from sansmcp.server.demo import COVER
from tests.providers import rules

MANUAL = (Path(__file__).parents[3] / "docs" / "guides" / "models.md").read_text("utf-8")
PDF = "JVBERi0xLjQK"
# Each call that the mock asks for, and part of what must come back.
CALLS = [
    ("everything__get-sum", {"a": 19, "b": 23}, "42"),
    ("everything__get-tiny-image", {}, "iVBORw0KGgo"),
    ("everything__get-structured-content", {"location": "Chicago"}, "humidity"),
    ("everything__get-resource-links", {"count": 2}, "[Link to the resource demo://"),
    ("everything__get-resource-reference", {"resourceType": "Blob", "resourceId": None}, "Resource 1: This is a"),
    ("files__read_text_file", {"path": "note.txt", "head": 1, "tail": None}, "first"),
    ("files__read_text_file", {"path": "missing.txt"}, "ENOENT"),
    ("files__read_media_file", {"path": "cover.png"}, COVER[:20]),
    ("memory__search_nodes", {"query": "Dune"}, "entities"),
    ("memory__search_nodes", {"query": 7}, "do not fit"),
    ("search_nodes", {}, "Did you mean memory__search_nodes?"),
    ("own__report", {}, PDF),
]


def anthropic_reply(calls):
    uses = [{"type": "tool_use", "id": id, "name": name, "input": arguments} for id, name, arguments in calls]
    ending = {"stop_reason": "tool_use" if uses else "end_turn"}
    return {"type": "message", "role": "assistant", "content": uses or [{"type": "text", "text": "Done"}]} | ending


def responses_reply(calls):
    uses = [{"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(a)} for id, name, a in calls]
    done = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
    done["content"] = [{"type": "output_text", "text": "Done", "annotations": []}]
    return {"id": "r", "model": "m", "created_at": 0, "output": uses or [done], "status": "completed"}


def chat_reply(calls):
    uses = [{"type": "function", "id": id, "function": {"name": n, "arguments": json.dumps(a)}} for id, n, a in calls]
    return {"choices": [{"message": {"role": "assistant", "tool_calls": uses}, "finish_reason": "tool_calls"}]}


def gemini_reply(calls):
    parts = [{"functionCall": {"id": id, "name": name, "args": arguments}} for id, name, arguments in calls]
    return {
        "candidates": [{"content": {"role": "model", "parts": parts or [{"text": "Done"}]}, "finishReason": "STOP"}]
    }


REPLIES = {
    "messages": anthropic_reply,
    "responses": responses_reply,
    "completions": chat_reply,
    "m:generateContent": gemini_reply,
}


class Provider(BaseHTTPRequestHandler):
    """Asks for the server's `calls` in its first reply, and for none after that."""

    def do_POST(self):
        calls = [] if self.server.requests else [(f"c{n}", *call[:2]) for n, call in enumerate(self.server.calls)]
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        body = json.dumps(REPLIES[self.path.rpartition("/")[2]](calls)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def mock(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Provider) as server:
        server.requests, server.calls, server.url = [], CALLS, f"http://127.0.0.1:{server.server_port}"
        for provider in "ANTHROPIC", "OPENAI":
            monkeypatch.setenv(f"{provider}_BASE_URL", server.url)
            monkeypatch.setenv(f"{provider}_API_KEY", "none")
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def group(real_servers):
    own = MCPServer("own")  # none of the real ones gives a document

    @own.tool()
    def report() -> types.EmbeddedResource:
        contents = types.BlobResourceContents(uri="own://report", mime_type="application/pdf", blob=PDF)
        return types.EmbeddedResource(resource=contents)

    with SyncClientGroup(real_servers | {"own": own}, wait_seconds=100) as group:
        assert {status.state for status in group.servers.values()} == {"ready"}
        yield group


def fits(value, hint):
    """Whether JSON is of a type that an SDK declares. Pydantic would pass unknown keys, and not look in an Iterable."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint in (Any, object):
        return True
    if is_typeddict(hint):
        members = get_type_hints(hint)
        marked = get_type_hints(hint, include_extras=True)
        required = {name for name, each in marked.items() if get_origin(each) is Required}
        has_keys = isinstance(value, dict) and required <= value.keys() <= members.keys()
        return has_keys and all(fits(each, members[name]) for name, each in value.items())
    if origin in (Union, UnionType):
        return any(fits(value, each) for each in arguments)
    if origin is Literal:
        return value in arguments
    if origin is not None and issubclass(origin, Mapping):
        return isinstance(value, dict) and all(fits(each, arguments[1]) for each in value.values())
    if origin is not None and issubclass(origin, Iterable):
        return isinstance(value, list) and all(fits(each, arguments[0]) for each in value)
    return type(value) is hint


def test_a_wrong_request_would_be_noticed():
    def request(block):
        result = {"type": "tool_result", "tool_use_id": "1", "content": [block]}
        return {"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": [result]}]}

    assert fits(request({"type": "text", "text": "a"}), MessageCreateParamsNonStreaming)
    for block in {"type": "text"}, {"type": "text", "text": "a", "_meta": {}}, {"type": "image", "data": ""}:
        assert not fits(request(block), MessageCreateParamsNonStreaming)


def test_each_ending_that_an_sdk_knows():
    """`construct` is how the SDKs make their objects. An ending that one adds counts as cut off until it is listed."""
    wanted, tools = [("1", "t", {})], [types.Tool(name="t", input_schema={"type": "object"})]

    def complete(kind, endings, make):
        assert len(endings) > 4
        return {each for each in (*endings, None) if kind(tools).calls(make(each))[0].problem is None}

    def message(ending):
        return anthropic.types.Message.construct(**anthropic_reply(wanted) | {"stop_reason": ending})

    def response(ending):
        return openai.types.responses.Response.construct(**responses_reply(wanted) | {"status": ending})

    def completion(ending):
        choice = chat_reply(wanted)["choices"][0] | {"finish_reason": ending}
        return openai.types.chat.ChatCompletion.construct(choices=[choice])

    def generated(ending):
        candidate = gemini_reply(wanted)["candidates"][0] | {"finishReason": ending}
        return genai.types.GenerateContentResponse(candidates=[candidate])

    reasons = get_args(openai.types.chat.chat_completion.Choice.model_fields["finish_reason"].annotation)
    assert complete(AnthropicTools, get_args(anthropic.types.StopReason), message) == {"tool_use", "end_turn"}
    assert complete(OpenAIResponsesTools, get_args(openai.types.responses.ResponseStatus), response) == {"completed"}
    assert complete(OpenAIChatTools, reasons, completion) == {"tool_calls", "stop", "function_call"}
    assert complete(GeminiTools, list(genai.types.FinishReason), generated) == {"STOP"}


def converse(tools, group, send, own_turn, history):
    reply = send(history)
    calls = tools.calls(reply)
    assert len(calls) == len(CALLS)
    answers = tools.messages(calls, [call.run(group) for call in calls])
    assert tools.calls(send([*history, *own_turn(reply), *answers])) == []


def check_answers(answers):
    assert len(answers) == len(CALLS)
    for (name, _, expected), answer in zip(CALLS, answers, strict=True):
        assert expected in json.dumps(answer), name


def check_functions(functions, group, strict):
    assert [each["name"] for each in functions] == [tool.name for tool in group.tools]
    for each in functions:
        rules.check_any(each["name"], each["parameters"])
        assert each["strict"] is strict, each["name"]
        if strict:
            rules.check_strict(each["parameters"])
    assert f"all {len(functions) - 1} tools" in MANUAL


def test_anthropic(mock, group):
    tools = AnthropicTools(group.tools)
    with anthropic.Anthropic(base_url=mock.url) as sdk:
        converse(
            tools,
            group,
            lambda messages: sdk.messages.create(model="m", max_tokens=9, messages=messages, tools=tools.definitions),
            lambda reply: [{"role": "assistant", "content": reply.content}],
            [{"role": "user", "content": "Go"}],
        )
    sent = mock.requests[-1]
    assert fits(sent, MessageCreateParamsNonStreaming)
    assert len(sent["tools"]) == len(group.tools)
    for each in sent["tools"]:
        rules.check_any(each["name"], each["input_schema"])
    check_answers(sent["messages"][-1]["content"])


@pytest.mark.parametrize("strict", [False, True])
def test_openai_responses(mock, group, strict):
    tools = OpenAIResponsesTools(group.tools, strict=strict)
    with openai.OpenAI(base_url=mock.url) as sdk:
        converse(
            tools,
            group,
            lambda items: sdk.responses.create(model="m", input=items, tools=tools.definitions),
            lambda reply: reply.output,
            [{"role": "user", "content": "Go"}],
        )
    sent = mock.requests[-1]
    assert fits(sent, ResponseCreateParamsNonStreaming)
    check_functions(sent["tools"], group, strict)
    check_answers([item for item in sent["input"] if item.get("type") == "function_call_output"])


@pytest.mark.parametrize("strict", [False, True])
def test_openai_chat_completions(mock, group, strict):
    tools = OpenAIChatTools(group.tools, strict=strict)
    with openai.OpenAI(base_url=mock.url) as sdk:
        converse(
            tools,
            group,
            lambda messages: sdk.chat.completions.create(model="m", messages=messages, tools=tools.definitions),
            lambda reply: [reply.choices[0].message],
            [{"role": "user", "content": "Go"}],
        )
    sent = mock.requests[-1]
    assert fits(sent, CompletionCreateParamsNonStreaming)
    check_functions([each["function"] for each in sent["tools"]], group, strict)
    *answers, media = sent["messages"][2:]
    labels, parts = media["content"][::2], media["content"][1::2]
    following = {re.search(r"c\d+", label["text"])[0]: part for label, part in zip(labels, parts, strict=True)}
    check_answers([[answer, following.get(answer["tool_call_id"])] for answer in answers])


def test_gemini(mock, group):
    tools = GeminiTools(group.tools)
    config = genai.types.GenerateContentConfig(tools=tools.definitions)  # its types refuse unknown keys
    with genai.Client(api_key="none", http_options={"base_url": mock.url}) as sdk:
        converse(
            tools,
            group,
            lambda contents: sdk.models.generate_content(model="m", contents=contents, config=config),
            lambda reply: [reply.candidates[0].content],
            [{"role": "user", "parts": [{"text": "Go"}]}],
        )
    sent = mock.requests[-1]
    declarations = genai.types.Tool.model_validate(sent["tools"][0]).function_declarations
    assert len(declarations) == len(group.tools)
    for each in declarations:
        rules.check_any(each.name, each.parameters_json_schema)
        rules.check_gemini(each.parameters_json_schema)
    genai.types.Content.model_validate(sent["contents"][-1])
    check_answers(sent["contents"][-1]["parts"])


@pytest.fixture
def programs(mock, tmp_path, monkeypatch):
    """Those of the manual, in a folder with the server file that they read."""
    shop = {
        "command": sys.executable,
        "args": ["-m", "sansmcp.server.demo"],
        "env": {"PYTHONPATH": "${env:PYTHONPATH}"},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"shop": shop}}))
    monkeypatch.chdir(tmp_path)
    mock.calls = [("shop__search_books", {"query": "dune"})]
    return re.findall(r"^```py\n(.*?)^```$", MANUAL, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("number", [0, 1], ids=["async", "blocking"])
def test_the_manuals_loop(number, programs, mock, capsys):
    exec(programs[number], {})
    assert capsys.readouterr().out == "Done\n"
    assert "Frank Herbert" in json.dumps(mock.requests[1])


def test_the_manuals_frameworks(programs, mock, monkeypatch, capsys):
    bound = []

    class Model(FakeListChatModel):  # LangChain reaches OpenAI through a package that is not installed here
        def bind_tools(self, tools, **options):
            bound.extend(tool.name for tool in tools)
            return self

    monkeypatch.setattr("langchain.agents.factory.init_chat_model", lambda *_, **__: Model(responses=["Done"]))
    exec(programs[2], names := {})
    asyncio.run(names["ask_all"]("Who wrote Dune?"))
    assert capsys.readouterr().out == "Done\n" * 3
    assert "Frank Herbert" in json.dumps(mock.requests[1])
    assert "shop__search_books" in bound and [tool["name"] for tool in mock.requests[2]["tools"]] == bound
