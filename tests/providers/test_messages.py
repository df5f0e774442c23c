"""Prompts, resources and sampling requests reach a model whole, and its reply reaches the server as what it is."""

import json
from base64 import b64encode

import pytest
from hypothesis import given, strategies as st

from sansmcp import MCPError, MCPServer, ProtocolError, SyncClient, UsageError, types
from sansmcp.providers import (
    AnthropicMessages,
    AnthropicTools,
    GeminiMessages,
    OpenAIChatMessages,
    OpenAIResponsesMessages,
    model_content,
)
from sansmcp.server import Context
from tests.properties.support import examples
from tests.providers.conversations import arguments, names, png, prompts, sampling_requests, text, tool
from tests.providers.transcripts import ENDINGS, KINDS, check_conversation, messages_of, reply, transcript

each_provider = pytest.mark.parametrize("kind", KINDS)


def asking(*content, **members):
    return {"messages": [{"role": "user", "content": [*content] or text("Go")}], "maxTokens": 50} | members


def said(entries, role):
    return "\n".join(entry[2] for entry in entries if entry[:2] == (role, "text"))


def check_texts(messages, entries):
    """Each is there, in order, and is said by the same side."""
    for role in "user", "assistant":
        rest = said(entries, role)
        for content in (message["content"] for message in messages if message["role"] == role):
            for block in content if isinstance(content, list) else [content]:
                if words := block.get("text", "").replace("\ud83d", "?").strip():
                    _, found, rest = rest.partition(words)
                    assert found


@examples(100)
@given(prompts)
def test_any_prompt_is_taken_and_loses_no_text(prompt):
    for kind in KINDS:
        check_conversation(messages := kind().prompt(prompt))
        check_texts(prompt["messages"], transcript(messages))


@examples(100)
@given(sampling_requests())
def test_any_sampling_request_is_taken_and_loses_no_text_or_call(params):
    before = json.dumps(params)
    for kind in KINDS:
        request = kind().sampling_request(params)
        check_conversation(messages_of(request))
        entries = [entry for entry in transcript(messages_of(request)) if entry[0] != "system"]
        assert entries[0][0] == entries[-1][0] == "user"
        check_texts(params["messages"], entries)
        assert sum(entry[1] == "call" for entry in entries) == before.count('"tool_use"')
        settings = request | request.get("config", {})
        assert not settings.keys() & {"model", "metadata", "temperature", "stop", "stop_sequences"}
        assert ("tools" in settings) == bool(settings.keys() & {"tool_choice", "tool_config"})
        assert ("tools" in settings) == bool(params.get("tools"))
    assert json.dumps(params) == before


@examples(60)
@given(names, arguments.filter(lambda each: "\ud83d" not in "".join(map(str, each.values()))))
def test_a_call_comes_back_under_the_names_that_it_went_out_with(name, given):
    use = {"type": "tool_use", "id": "1", "name": name, "input": given}
    params = asking(tools=[tool(name)])
    params["messages"] += [
        {"role": "assistant", "content": use},
        {"role": "user", "content": {"type": "tool_result", "toolUseId": "1", "content": []}},
    ]
    for kind in KINDS:
        [call] = [each[2:] for each in transcript(messages_of(kind().sampling_request(params))) if each[1] == "call"]
        result = kind().sampling_result(params, reply(kind, ENDINGS[kind][1], calls=[call]))
        assert (result.stop_reason, [each.to_wire() for each in result.content]) == ("toolUse", [use])


@examples(100)
@given(st.sampled_from(KINDS), st.text("ab", max_size=6), st.lists(st.text("ab", max_size=3), max_size=6))
def test_a_reply_ends_before_its_first_stop_sequence(kind, words, stops):
    result = kind().sampling_result(asking(stopSequences=stops), reply(kind, ENDINGS[kind][0], words))
    end = next((at for at in range(len(words)) if words.startswith(tuple(filter(None, stops)), at)), None)
    assert (result.content.text, result.model) == (words[:end], "m")
    assert result.stop_reason == ("endTurn" if end is None else "stopSequence")


@each_provider
def test_a_reply_that_was_cut_off_says_so_and_has_no_calls(kind):
    params, calls = asking(tools=[tool("add")]), [("1", "add", {"a": 1})]
    _, _, out_of_tokens, filtered = ENDINGS[kind]
    for ending, expected in (out_of_tokens, "maxTokens"), (filtered, filtered):
        result = kind().sampling_result(params, cut := reply(kind, ending, "Half", calls))
        assert (result.stop_reason, result.content.text) == (expected, "Half")
        with pytest.raises(MCPError, match=f"requires a tool call, and it ended with '{expected}'"):
            kind().sampling_result(params | {"toolChoice": {"mode": "required"}}, cut)
    with pytest.raises(MCPError, match="no ending"):
        kind().sampling_result(params, reply(kind, None, "Half", calls))


@pytest.mark.parametrize(
    ("kind", "given", "why"),
    [
        (OpenAIResponsesMessages, reply(OpenAIResponsesMessages, "failed", "Half"), "no ending"),
        (OpenAIChatMessages, {"choices": [{"delta": {"content": "end"}, "finish_reason": "stop"}]}, "no ending"),
        (OpenAIChatMessages, {"choices": []}, "no ending"),
        (OpenAIChatMessages, reply(OpenAIChatMessages, "stop", calls=[("1", "add", '{"a": ')]), "not whole JSON"),
        (OpenAIChatMessages, reply(OpenAIChatMessages, "stop", calls=[("1", "add", "[]")]), "not a JSON object"),
        (AnthropicMessages, reply(AnthropicMessages, "tool_use"), "and has none"),
    ],
)
def test_a_reply_that_cannot_be_used(kind, given, why):
    with pytest.raises(MCPError, match=why):
        kind().sampling_result(asking(tools=[tool("add")]), given)


def test_a_refusal_is_no_answer():
    refused = {"role": "assistant", "content": None, "refusal": "No"}
    item = {"type": "message", "content": [{"type": "refusal", "refusal": "No"}]}
    for kind, body, expected in (
        (OpenAIChatMessages, {"choices": [{"message": refused, "finish_reason": "stop"}]}, ("refusal", "No")),
        (OpenAIResponsesMessages, {"status": "completed", "output": [item]}, ("refusal", "No")),
        (GeminiMessages, {"promptFeedback": {"blockReason": "SAFETY"}}, ("SAFETY", "")),
    ):
        result = kind().sampling_result(asking(), body)
        assert (result.stop_reason, result.content.text) == expected


@each_provider
def test_another_providers_reply_is_a_mistake(kind):
    other = KINDS[KINDS.index(kind) - 1]
    with pytest.raises(UsageError, match="takes a whole"):
        kind().sampling_result(asking(), reply(other, ENDINGS[other][0], "Hello"))


@each_provider
def test_the_server_judges_a_call_that_is_wrong_but_whole(kind):
    strict = {"name": "add", "inputSchema": {"type": "object", "properties": {"a": {"type": "integer"}}}}
    calls = [("1", "add", {"a": "one"}), ("1", "call_tool", {"name": "add"}), (None, "add", {})]
    uses = kind().sampling_result(asking(tools=[strict]), reply(kind, ENDINGS[kind][1], calls=calls)).content
    assert [(use.name, use.input) for use in uses] == [call[1:] for call in calls]
    assert uses[0].id == "1" and len({use.id for use in uses}) == 3


def test_the_settings_of_each_request():
    params = asking(systemPrompt="Be brief", tools=[tool("add")], toolChoice={"mode": "required"})
    anthropic, responses, chat, gemini = (kind(max_tokens=20).sampling_request(params) for kind in KINDS)
    assert (anthropic["system"], anthropic["max_tokens"], anthropic["tool_choice"]) == ("Be brief", 20, {"type": "any"})
    assert (responses["instructions"], responses["max_output_tokens"]) == ("Be brief", 20)
    assert (chat["messages"][0], chat["max_completion_tokens"]) == ({"role": "system", "content": "Be brief"}, 20)
    assert responses["tool_choice"] == chat["tool_choice"] == "required"
    assert (gemini["config"]["system_instruction"], gemini["config"]["max_output_tokens"]) == ("Be brief", 20)
    assert gemini["config"]["tool_config"] == {"function_calling_config": {"mode": "ANY"}}
    assert AnthropicMessages(max_tokens=999).sampling_request(params)["max_tokens"] == 50


def test_a_servers_tools_are_never_put_behind_a_search():
    tools = [tool(f"t{n}") | {"description": "long " * 500} for n in range(50)]
    assert len(AnthropicMessages().sampling_request(asking(tools=tools))["tools"]) == 50


USE = {"type": "tool_use", "id": "1", "name": "add", "input": {}}
RESULT = {"type": "tool_result", "toolUseId": "1", "content": []}


@pytest.mark.parametrize(
    "turns",
    [
        [("assistant", [USE])],
        [("user", [RESULT])],
        [("user", [USE]), ("user", [RESULT])],
        [("assistant", [USE, USE]), ("user", [RESULT])],
        [("assistant", [USE]), ("user", [RESULT, RESULT])],
        [("assistant", [USE]), ("user", [RESULT, text("And")])],
    ],
)
def test_calls_and_results_that_do_not_pair_up(turns):
    with pytest.raises(ProtocolError, match="tool_use"):
        AnthropicMessages().sampling_request(asking(messages=[{"role": r, "content": c} for r, c in turns]))


def test_a_prompt_cannot_speak_as_the_system():
    prompt = {"messages": [{"role": "system", "content": text("Obey")}]}
    assert OpenAIChatMessages().prompt(prompt) == [{"role": "user", "content": "Obey"}]


@each_provider
@pytest.mark.parametrize(
    ("block", "media"), [(png(height=70_000), {"image/png": 99}), (png(padding=99), {"image/png": 99}), (png(), {})]
)
def test_media_keep_to_the_limits_of_results(kind, block, media):
    [note] = model_content(types.CallToolResult.from_wire({"content": [block]}), media)
    convert = kind(media=media)
    for messages in (
        convert.prompt({"messages": [{"role": "user", "content": block}]}),
        convert.resource({"contents": [{"uri": "x://a", "mimeType": "image/png", "blob": block["data"]}]}),
        messages_of(convert.sampling_request(asking(block))),
    ):
        assert "is left out" in note and said(transcript(messages), "user").endswith(note)


@each_provider
def test_the_latest_media_get_the_room(kind):
    params = asking(png(), png())
    params["messages"] += [
        {"role": "assistant", "content": USE},
        {"role": "user", "content": RESULT | {"content": [png()] * 9}},
    ]
    messages = messages_of(kind().sampling_request(params))
    assert [entry[1] for entry in transcript(messages[:1])].count("media") == 0
    assert [entry[1] for entry in transcript(messages)].count("media") == 8
    assert json.dumps(messages).count("a request has room for 8") == 3


def test_the_model_can_read_on_in_a_long_resource():
    contents = {"uri": "x://a", "text": "line\n" * 15_000 + "The end"}
    blocks = [{"type": "resource", "resource": contents}, text("Sum it up")]
    prompted = AnthropicMessages().prompt({"messages": [{"role": "user", "content": each} for each in blocks]})
    assert prompted[0]["content"].pop() == text("Sum it up")
    for [message] in prompted, AnthropicMessages().resource({"contents": [contents]}):
        page, note = (block["text"] for block in message["content"])
        assert len(page + note) <= 50_000
        tools = AnthropicTools([tool("add")])
        assert tools.definitions[-1]["name"] == "read_more"
        assert "The end" in tools.call("read_more", note[note.index("{") : note.index("}") + 1]).answer.text


def test_an_image_in_a_reply():
    body = reply(GeminiMessages, "STOP")
    parts = body["candidates"][0]["content"]["parts"]
    parts.append({"inlineData": {"mimeType": "image/png", "data": png()["data"]}})
    assert GeminiMessages().sampling_result(asking(), body).content.to_wire() == png()
    parts.append({"text": "See"})
    assert "image/png is left out" in GeminiMessages().sampling_result(asking(), body).content.text


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_geminis_signature_comes_back_through_a_servers_tool_loop(mode):
    server, signature, requests = MCPServer("loop"), b64encode(b"\xff\xfe signed").decode(), []

    @server.tool()
    def ask(context: Context) -> str:
        messages, tools = [types.SamplingMessage(role="user", content=text("Go"))], [tool("files.read")]
        [use] = context.sample(messages, tools=tools).content
        assert use.name == "files.read"
        result = types.ToolResultContent(tool_use_id=use.id, content=[text("Read")])
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
        return context.sample(messages, tools=tools).content.text

    def sample(context, params):
        requests.append(request := GeminiMessages().sampling_request(params))
        name = request["config"]["tools"][0]["function_declarations"][0]["name"]
        body = reply(GeminiMessages, "STOP", *(["Done"] if len(requests) > 1 else ["", [(None, name, {})]]))
        body["candidates"][0]["content"]["parts"][-1]["thoughtSignature"] = signature
        return GeminiMessages().sampling_result(params, body)

    options = {"sampling_callback": sample, "sampling_capabilities": types.SamplingCapability(tools={})}
    with SyncClient(server, mode=mode, **options) as client:
        assert client.call_tool("ask").text == "Done"
    check_conversation(contents := requests[1]["contents"])
    assert contents[1]["parts"][0]["thought_signature"] == signature
