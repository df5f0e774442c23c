"""A model's calls are read from each provider's reply, and every failure comes back in words."""

from decimal import Decimal

import anyio
import pytest

from sansmcp import Client, MCPError, MCPServer, SyncClient, UsageError
from sansmcp.providers import (
    AnthropicTools,
    GeminiTools,
    OpenAIChatTools,
    OpenAIResponsesTools,
    Toolbox,
    ToolCall,
    model_content,
)
from sansmcp.server import Context
from sansmcp.types import CallToolResult, Tool
from sansmcp_core import read_exactly

ADD = Tool(name="maths__add", input_schema={"type": "object", "properties": {"a": {"type": "integer"}}})
USE = {"type": "tool_use", "id": "1", "name": ADD.name, "input": {"a": 1}}
FUNCTION = {"name": ADD.name, "arguments": '{"a": 1}'}
MESSAGE = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": FUNCTION}]}
CALL = {"id": "1", "name": ADD.name, "args": {"a": 1}}
ITEM = {"type": "function_call", "call_id": "1", **FUNCTION}
PARTS = [{"text": "So"}, {"functionCall": CALL}]
BLOCKS = [{"type": "text", "text": "So"}, USE | {"type": "server_tool_use"}, USE]
ENDED = {
    AnthropicTools: lambda ending: {"content": BLOCKS, "stop_reason": ending},
    OpenAIResponsesTools: lambda ending: {"output": [{"type": "reasoning"}, ITEM], "status": ending},
    OpenAIChatTools: lambda ending: {"choices": [{"message": MESSAGE, "finish_reason": ending}]},
    GeminiTools: lambda ending: {"candidates": [{"content": {"parts": PARTS}, "finishReason": ending}]},
}
USUAL = {AnthropicTools: "tool_use", OpenAIResponsesTools: "completed", OpenAIChatTools: "stop", GeminiTools: "STOP"}
REPLIES = {kind: ENDED[kind](ending) for kind, ending in USUAL.items()}


@pytest.mark.parametrize("kind", REPLIES)
def test_a_format_reads_its_own_replies_and_refuses_the_others(kind):
    assert kind([ADD]).calls(REPLIES[kind]) == [ToolCall("1", ADD.name, {"a": 1}, ADD.name)]
    for other in REPLIES.keys() - {kind}:
        with pytest.raises(UsageError, match=kind.__name__):
            kind([ADD]).calls(REPLIES[other])


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        (AnthropicTools, {"content": []}),
        (OpenAIChatTools, {"role": "assistant", "content": "Done", "tool_calls": None}),
        (GeminiTools, {"candidates": [{"finishReason": "SAFETY"}]}),
        (GeminiTools, {"promptFeedback": {"blockReason": "SAFETY"}}),
    ],
)
def test_a_reply_may_have_no_calls(kind, reply):
    assert kind([ADD]).calls(reply) == kind([ADD]).messages([], []) == []


@pytest.mark.parametrize("kind", ENDED)
@pytest.mark.parametrize("ending", [None, "max_tokens", "length", "incomplete", "SAFETY", "refusal", "a_new_one"])
def test_no_call_is_made_unless_its_reply_ended_as_complete(kind, ending):
    [call] = kind([ADD]).calls(ENDED[kind](ending))
    assert "cut off" in call.problem and (ending or "no ending") in call.problem


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        (AnthropicTools, {"content": [USE, USE, {"type": "text", "text": "And"}], "stop_reason": "max_tokens"}),
        (OpenAIResponsesTools, {"output": [ITEM | {"status": "in_progress"}], "status": "completed"}),
        (OpenAIChatTools, MESSAGE | {"tool_calls": [{"id": "1", "function": FUNCTION | {"arguments": ""}}]}),
        (
            GeminiTools,
            {
                "candidates": [
                    {"content": {"parts": [{"functionCall": CALL | {"willContinue": True}}]}, "finishReason": "STOP"}
                ]
            },
        ),
    ],
)
def test_other_signs_of_a_call_that_was_cut_off(kind, reply):
    assert {"cut off" in call.problem for call in kind([ADD]).calls(reply)} == {True}


@pytest.mark.parametrize(
    ("kind", "piece"), [(AnthropicTools, BLOCKS), (OpenAIResponsesTools, [ITEM]), (GeminiTools, {"parts": PARTS})]
)
def test_a_piece_of_a_reply_does_not_say_how_it_ended(kind, piece):
    with pytest.raises(UsageError, match="takes a whole"):
        kind([ADD]).calls(piece)


@pytest.mark.parametrize(
    ("name", "arguments", "problem"),
    [
        ("add", {}, "There is no tool 'add'. Did you mean maths__add?"),
        (None, {}, "There is no tool ''."),
        ("maths_add", {}, "Did you mean maths__add?"),
        (ADD.name, '{"a": ', "cannot be read as JSON"),
        pytest.param(ADD.name, "[" * 100_000, "cannot be read as JSON", id="deep"),
        (ADD.name, "[1]", "must be a JSON object"),
        (ADD.name, '{"a": 1, "a": 2}', '"a" is given two values'),
        (ADD.name, {"a": "one"}, "integer"),
    ],
)
def test_a_models_mistake_is_named(name, arguments, problem):
    assert problem in Toolbox([ADD]).call(name, arguments).problem


@pytest.mark.parametrize("nothing", [None, "", " ", "null", "{}"])
def test_no_arguments_in_any_spelling(nothing):
    assert Toolbox([ADD]).call(ADD.name, nothing) == ToolCall(None, ADD.name, {}, ADD.name)


@pytest.fixture
def server():
    server = MCPServer("test")
    server.doubled = []

    @server.tool("maths.double")
    def double(n: float = 2) -> float:
        server.doubled.append(n)
        return 2 * n

    @server.tool()
    def refuse() -> None:
        raise MCPError(-32000, "The shop is shut")

    @server.tool()
    async def hang() -> None:
        await anyio.sleep_forever()

    return server


def test_a_blocking_call(server):
    with SyncClient(server) as client:
        toolbox = Toolbox(client.iter_tools())
        name = toolbox.tools[0].name
        assert toolbox.call(name, "{}").run(client).structured_content == {"result": 4}
        for arguments in '{"n": "two"}', '{"n": null}', '{"n": NaN}':
            result = toolbox.call(name, arguments).run(client)
            assert result.is_error and result.text.endswith("The tool was not run.")
        refused = toolbox.call("refuse", {}).run(client)
        assert refused.is_error and "The shop is shut" in refused.text
        with pytest.raises(UsageError, match=r"call\.run"):
            anyio.run(toolbox.call(name, {}).arun, client)
    assert server.doubled == [2]
    with pytest.raises(RuntimeError, match="closed"):
        toolbox.call(name, {}).run(client)


@pytest.mark.anyio
async def test_an_async_call(server):
    async with Client(server) as client:
        toolbox = Toolbox((await client.list_tools()).tools)
        late = await toolbox.call("hang", {}).arun(client, read_timeout_seconds=0.05)
        assert late.is_error and "read_timeout_seconds" in late.text and "may have run" in late.text
        assert (await toolbox.call("nothing", {}).arun(client)).text.endswith("The tool was not run.")
        with anyio.move_on_after(0.01) as scope:
            await toolbox.call("hang", {}).arun(client)
        assert scope.cancelled_caught
        with pytest.raises(UsageError, match="arun"):
            toolbox.call("hang", {}).run(client)


def test_a_long_number_passes_between_a_model_and_a_tool_with_its_digits():
    server, amount = MCPServer("bank"), "12345678901234567.89"

    @server.tool()
    def pay(amount: Decimal) -> str:
        return str(amount)

    with SyncClient(server) as client:
        assert Toolbox(client.iter_tools()).call("pay", f'{{"amount": {amount}}}').run(client).text == amount
    paid = CallToolResult(content=[], structured_content=read_exactly(f'{{"paid": {amount}}}'))
    assert model_content(paid) == [f'{{"paid": {amount}}}']


def test_a_call_keeps_the_arguments_that_it_was_made_from():
    arguments = {"order": {"id": 1}}
    call = Toolbox([ADD]).call(ADD.name, arguments)
    arguments["order"]["id"] = 2
    assert call.arguments == {"order": {"id": 1}}


@pytest.mark.anyio
async def test_calls_that_are_awaited_later_send_what_arun_was_given():
    server, meta, runs = MCPServer("shop"), {}, []

    @server.tool()
    def ship(order: int, context: Context) -> str:
        return f"{order} for {context.meta['com.example/user']}"

    async with Client(server) as client:
        call = Toolbox((await client.list_tools()).tools).call("ship", {"order": 0})
        for call.arguments["order"], meta["com.example/user"] in (1, "ann"), (2, "bob"):
            runs.append(call.arun(client, meta=meta))
        assert [(await run).text for run in runs] == ["1 for ann", "2 for bob"]
