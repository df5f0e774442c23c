"""Whatever is wrong with a message of either side's, the bridge meets no bug of its own, and goes on serving."""

import asyncio

from hypothesis import given, settings, strategies as st

from sansmcp.serve import Bridge
from sansmcp.testing import ScriptedServer, World, steps
from sansmcp_core import REVISIONS
from sansmcp_core.protocol.revisions import CLIENT_CAPABILITIES_KEY, LATEST, LOG_LEVEL_KEY, PROTOCOL_VERSION_KEY
from sansmcp_core.testing.strategies import near_valid
from tests.serve.support import ANSWERS, EVERYTHING, Wire

META = {PROTOCOL_VERSION_KEY: LATEST, CLIENT_CAPABILITIES_KEY: EVERYTHING, LOG_LEVEL_KEY: "info", "progressToken": 1}
REQUESTS = [
    ("tools/call", {"name": "ask", "arguments": {}}),
    ("tools/call", {"name": "ask", "requestState": "x", "inputResponses": {"a": {"action": "accept"}}}),
    ("tools/list", {"cursor": "a"}),
    ("subscriptions/listen", {"notifications": {"toolsListChanged": True, "resourceSubscriptions": ["a://b"]}}),
    ("resources/subscribe", {"uri": "a://b"}),
    ("resources/unsubscribe", {"uri": "a://b"}),
    ("logging/setLevel", {"level": "info"}),
    ("initialize", {"protocolVersion": "2025-11-25", "capabilities": EVERYTHING, "clientInfo": {"name": "a"}}),
    ("x/ray", {"a": 1}),
]
NOTICE = {"requestId": 1, "progressToken": 1, "progress": 1}
MESSAGES = [
    *(
        {"id": 1, "method": name, "params": params | meta}
        for name, params in REQUESTS
        for meta in ({}, {"_meta": META})
    ),
    *({"id": 1, "result": answer} for answer in ANSWERS.values()),
    {"id": 1, "error": {"code": 1, "message": "No"}},
    *({"method": f"notifications/{name}", "params": NOTICE} for name in ("cancelled", "progress", "initialized", "x")),
]
RESULT = {
    "content": [{"type": "text", "text": "1"}, {"type": "resource_link", "uri": "a://b", "name": "b"}],
    "structuredContent": {"a": 1},
    "tools": [{"name": "a", "inputSchema": {"type": "object"}, "execution": {}}],
    "_meta": {"a": 1},
}
FIELDS = {"a": {"type": "array", "items": {"anyOf": [{"const": "a", "title": "A"}]}}, "b": {"oneOf": [{"const": "a"}]}}
QUESTIONS = {
    "elicitation/create": {"message": "?", "requestedSchema": {"type": "object", "properties": FIELDS}},
    "sampling/createMessage": {"maxTokens": 1, "messages": [{"role": "user", "content": RESULT["content"][:1]}]},
}


def perhaps_flawed(*values):
    return st.sampled_from(values) | near_valid(st.sampled_from(values))


@settings(max_examples=settings().max_examples // 2)
@given(
    ours=st.sampled_from(REVISIONS),
    theirs=st.sampled_from(REVISIONS),
    messages=st.lists(perhaps_flawed(*({"jsonrpc": "2.0", **each} for each in MESSAGES)), min_size=2, max_size=8),
    result=perhaps_flawed(RESULT),
    question=st.one_of(st.tuples(st.just(name), perhaps_flawed(params)) for name, params in QUESTIONS.items()),
)
def test_no_message_is_a_bug(ours, theirs, messages, result, question):
    tools = {"ask": [steps.Ask({"method": question[0], "params": question[1]}), steps.Reply(result)]}
    world = World(ScriptedServer(theirs, tools=tools, script={"tools/list": [steps.Reply(result)]}, prompts={"p": ""}))
    bugs = []

    async def play():
        asyncio.get_running_loop().set_exception_handler(lambda _, context: bugs.append(context["exception"]))
        async with Bridge(world) as bridge:
            await (wire := Wire(world, bridge, ours)).start()
            for number, message in enumerate(messages):
                wire.caller.receive(message)
                await world.sleep(number % 2)
            assert "messages" in await wire.ask("prompts/get", name="p")

    asyncio.run(play())
    assert bugs == []
