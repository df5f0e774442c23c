"""Every client sends what a verb was given, whatever becomes of it before the call is awaited or written."""

import asyncio
import inspect
from concurrent.futures import Future
from unittest.mock import create_autospec

import pytest

from sansmcp import CallbackClient, Client, ClientGroup, MCPServer, UsageError
from sansmcp.testing import ScriptedServer, steps
from tests.adapters.loops import StepByStep

server = MCPServer("orders")


@server.tool()
def refund(orders: list[int]) -> str:
    return str(orders[0])


@server.prompt()
def letter(to: str) -> str:
    return to


async def passing_on(call, call_next):
    await asyncio.sleep(0)
    return await call_next(call)


@pytest.mark.parametrize("kind", ["client", "middleware", "session", "group"])
def test_calls_that_are_gathered_from_one_dict(kind):
    async def main():
        options = {"middleware": [passing_on]} if kind == "middleware" else {}
        async with ClientGroup({"shop": server}) if kind == "group" else Client(server, **options) as entered:
            caller, tool, prompt = entered.session if kind == "session" else entered, "refund", "letter"
            if kind == "group":
                tool, prompt = entered.tools[0].name, (await entered.list_prompts())[0].name
            arguments, texts, calls, prompts = {"orders": [0]}, {}, [], []
            for order in 1, 2, 3:
                arguments["orders"][0], texts["to"] = order, str(order)
                calls.append(caller.call_tool(tool, arguments))
                prompts.append(caller.get_prompt(prompt, arguments=texts))
            assert [each.text for each in await asyncio.gather(*calls)] == ["1", "2", "3"]
            assert [each.messages[0].content.text for each in await asyncio.gather(*prompts)] == ["1", "2", "3"]

    asyncio.run(main())


@pytest.mark.parametrize("kind", [Client, ClientGroup])
def test_a_verb_is_still_an_async_method(kind):
    assert inspect.iscoroutinefunction(kind.call_tool)
    mock = create_autospec(kind, instance=True)
    asyncio.run(mock.call_tool("refund", {}))
    mock.call_tool.assert_awaited_once_with("refund", {})


def test_a_mistake_is_raised_by_the_await():
    call = Client(server).call_tool("refund", 7)
    with pytest.raises(UsageError, match="must be a mapping"):
        asyncio.run(call)


def test_an_answer_is_what_its_future_was_given():
    loop, answer, asked, sent = StepByStep(), Future(), Future(), []
    client = CallbackClient(
        ScriptedServer(tools={"ask": steps.Ask("roots")}),
        reactor=loop,
        list_roots_callback=lambda _: asked.set_result(None) or answer,
        trace=lambda _, message: sent.append(str(message)),
    )
    loop.finish(client.connect())
    call = client.call_tool("ask")
    loop.finish(asked)
    answer.set_result(reply := {"roots": [{"uri": "file:///first"}]})
    reply["roots"][0]["uri"] = "file:///second"
    loop.finish(call)
    loop.finish(client.close())
    assert "file:///first" in str(sent) and "file:///second" not in str(sent)
