"""Each provider's SDK sends our prompts, resources and sampling requests to a mock, and its types accept them."""

import json
import os
import re
from contextlib import closing
from pathlib import Path
from typing import get_args

import anthropic
import openai
import pytest
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from google import genai
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

from sansmcp import MCPError, SyncClient
from sansmcp.providers import AnthropicMessages, GeminiMessages, OpenAIChatMessages, OpenAIResponsesMessages
from tests.providers.transcripts import KINDS, check_conversation, messages_of, reply
from tests.providers.with_sdks.check_providers import MANUAL, fits, mock as mock

REQUEST_TYPES = {
    AnthropicMessages: MessageCreateParamsNonStreaming,
    OpenAIResponsesMessages: ResponseCreateParamsNonStreaming,
    OpenAIChatMessages: CompletionCreateParamsNonStreaming,
}
WITH_A_TOOL = {
    "messages": [{"role": "user", "content": {"type": "text", "text": "Go"}}],
    "maxTokens": 50,
    "tools": [{"name": "add", "inputSchema": {"type": "object"}}],
}


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def send(kind, mock):
    if kind is GeminiMessages:  # its types refuse unknown keys
        sdk = genai.Client(api_key="none", http_options={"base_url": mock.url})
        create = sdk.models.generate_content
    elif kind is AnthropicMessages:
        create = (sdk := anthropic.Anthropic(base_url=mock.url)).messages.create
    else:
        sdk = openai.OpenAI(base_url=mock.url)
        create = sdk.responses.create if kind is OpenAIResponsesMessages else sdk.chat.completions.create

    def send(request):
        response = create(model="m", **request)
        assert kind is GeminiMessages or fits(mock.requests[-1], REQUEST_TYPES[kind]), request
        return response

    with closing(sdk):
        yield send


def test_drawn_requests(kind, send, mock):
    drawn = json.loads(Path(os.environ["DRAWN_SAMPLING"]).read_text("utf-8"))
    for params in drawn:
        send(kind().sampling_request(params))
    assert len(mock.requests) == len(drawn) > 20


def test_a_call_comes_back(kind, send, mock):
    mock.calls = [("add", {"a": 1})]
    result = kind().sampling_result(WITH_A_TOOL, send(kind().sampling_request(WITH_A_TOOL)))
    assert result.stop_reason == "toolUse"
    assert [use.to_wire() for use in result.content] == [
        {"type": "tool_use", "id": "c0", "name": "add", "input": {"a": 1}}
    ]


def test_a_real_servers_prompt_resources_and_sampling(kind, send, mock, real_servers):
    convert = kind()

    def sample(context, params):
        send(convert.sampling_request(params))
        return convert.sampling_result(params, as_the_sdks(kind, "Written"))

    with SyncClient(real_servers["everything"], sampling_callback=sample) as client:
        answer = client.call_tool("trigger-sampling-request", {"prompt": "Who wrote Dune?"})
        messages = convert.prompt(client.get_prompt("resource-prompt", {"resourceType": "Text", "resourceId": "1"}))
        messages += convert.resource(client.read_resource("demo://resource/dynamic/blob/2"))
    assert "Who wrote Dune?" in json.dumps(mock.requests[0]) and "Written" in answer.text and "endTurn" in answer.text
    check_conversation(messages)
    messages_of(request := convert.sampling_request(WITH_A_TOOL))[:] = messages
    send(request)
    assert all(f"Resource {number}: This is a" in json.dumps(mock.requests[1]) for number in (1, 2))


def as_the_sdks(kind, words, ending=None, calls=()):
    """`construct` is how the SDKs make their objects."""
    make, complete = {
        AnthropicMessages: (anthropic.types.Message.construct, "end_turn"),
        OpenAIResponsesMessages: (openai.types.responses.Response.construct, "completed"),
        OpenAIChatMessages: (openai.types.chat.ChatCompletion.construct, "stop"),
        GeminiMessages: (genai.types.GenerateContentResponse, "STOP"),
    }[kind]
    return make(**reply(kind, ending or complete, words, calls))


def test_each_ending_that_an_sdk_knows(kind):
    endings, expected = {
        AnthropicMessages: (get_args(anthropic.types.StopReason), {"tool_use", "end_turn"}),
        OpenAIResponsesMessages: (get_args(openai.types.responses.ResponseStatus), {"completed"}),
        OpenAIChatMessages: (
            get_args(openai.types.chat.chat_completion.Choice.model_fields["finish_reason"].annotation),
            {"tool_calls", "stop", "function_call"},
        ),
        GeminiMessages: (list(genai.types.FinishReason), {"STOP"}),
    }[kind]
    complete = set()
    for ending in endings:
        try:
            result = kind().sampling_result(WITH_A_TOOL, as_the_sdks(kind, "Half", ending, [("1", "add", {})]))
        except MCPError as error:
            assert "no ending" in error.message
            continue
        assert type(result.stop_reason) is str and result.content_as_list[0].text == "Half"
        if len(result.content_as_list) > 1 or result.stop_reason in ("endTurn", "toolUse"):
            complete.add(ending)
    assert len(endings) > 4 and complete == expected


def test_geminis_signature_is_the_same_bytes_on_the_way_back():
    response = as_the_sdks(GeminiMessages, "", calls=[(None, "add", {})])
    response.candidates[0].content.parts[-1].thought_signature = signature = bytes(range(256))
    [use] = GeminiMessages().sampling_result(WITH_A_TOOL, response).content
    answer = {"type": "tool_result", "toolUseId": use.id, "content": []}
    messages = [{"role": "assistant", "content": use.to_wire()}, {"role": "user", "content": answer}]
    contents = GeminiMessages().sampling_request(WITH_A_TOOL | {"messages": messages})["contents"]
    assert genai.types.Content.model_validate(contents[1]).parts[0].thought_signature == signature


def test_the_manuals_sampling(mock, capsys):
    [program] = [each for each in re.findall(r"^```py\n(.*?)^```$", MANUAL, re.S | re.M) if "sampling_request" in each]
    mock.calls = []
    exec(program, {})
    assert capsys.readouterr().out == "Done\n"
