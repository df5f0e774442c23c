"""All that is in a result reaches the model, as itself or in words."""

from base64 import b64encode

import pytest

from sansmcp import UsageError
from sansmcp.providers import (
    AnthropicTools,
    GeminiTools,
    Media,
    OpenAIChatTools,
    OpenAIResponsesTools,
    ToolCall,
    model_content,
)
from sansmcp.types import CallToolResult

BYTES = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1" + bytes(range(128, 164))
JPEG = b"\xff\xd8\xff\xc0\0\7\x08\0\1\0\1"
WEBP = b"RIFF\n\0\0\0WEBPVP8X" + bytes(14)
DATA = b64encode(BYTES).decode()
IMAGE = {"type": "image", "data": DATA, "mimeType": "image/png"}
PNG = Media("image/png", BYTES)
CALLS = [ToolCall("1", "a.b", {}, "a_b"), ToolCall("2", "c", {}, "c")]


def text(words):
    return {"type": "text", "text": words}


def resource(**members):
    return {"type": "resource", "resource": {"uri": "x://a", **members}}


def result(*content, **members):
    return CallToolResult.from_wire({"content": list(content), **members})


def left_out(mime_type, reason="that type cannot be shown here"):
    return f"[Content of type {mime_type}, 60 bytes, is left out: {reason}.]"


@pytest.mark.parametrize(
    ("block", "pieces"),
    [
        (text(" \n"), ["[The tool returned nothing.]"]),
        (text("half \ud83d"), ["half ?"]),
        (IMAGE, [PNG]),
        (IMAGE | {"mimeType": "Image/PNG; q=1", "data": f"{DATA[:8]}\r\n{DATA[8:]}"}, [PNG]),
        (IMAGE | {"mimeType": "image/jpg", "data": b64encode(JPEG).decode()}, [Media("image/jpeg", JPEG)]),
        (IMAGE | {"mimeType": "image/jpeg"}, [PNG]),
        (IMAGE | {"data": b64encode(WEBP).decode()}, [Media("image/webp", WEBP)]),
        (IMAGE | {"data": b64encode(b"\x89PNG" * 15).decode()}, [left_out("image/png", "its header is damaged")]),
        (IMAGE | {"mimeType": "application/pdf"}, [left_out("application/pdf", "its data is not a PDF")]),
        (IMAGE | {"data": b64encode(b"GIF89a" * 10).decode()}, [left_out("image/gif")]),
        (IMAGE | {"data": b64encode(b"<html>" * 10).decode()}, [left_out("image/png", "its data is not of that type")]),
        (IMAGE | {"mimeType": "image/tiff"}, [left_out("image/tiff")]),
        (IMAGE | {"data": "é!"}, ["[Content of type image/png is left out: it is not valid base64.]"]),
        (IMAGE | {"data": ""}, ["[Content of type image/png, 0 bytes, is left out: it is empty.]"]),
        (IMAGE | {"type": "audio", "mimeType": "audio/wav"}, [left_out("audio/wav")]),
        (resource(text="words"), ["[Resource x://a]\nwords"]),
        (resource(blob="aGk=", mimeType="text/plain"), ["[Resource x://a]", "hi"]),
        (resource(blob=DATA, mimeType="text/plain"), ["[Resource x://a]", left_out("text/plain")]),
        (resource(blob=DATA, mimeType="image/png"), ["[Resource x://a]", PNG]),
        (resource(blob=DATA), ["[Resource x://a]", left_out("application/octet-stream")]),
        (
            {"type": "resource_link", "uri": "x://a", "name": "A", "size": 0, "description": "The first"},
            ["[Link to the resource x://a: A, 0 bytes, The first]"],
        ),
        ({"type": "video"}, ["[Content of the unknown type 'video' is left out.]"]),
    ],
)
def test_each_kind_of_block(block, pieces):
    assert model_content(result(block)) == pieces


def test_media_is_described_if_too_large_or_in_an_error():
    assert model_content(result(IMAGE), {"image/png": 60}) == [PNG]
    assert model_content(result(IMAGE), {"image/png": 59}) == [left_out("image/png", "at most 59 bytes can be shown")]
    assert model_content(result(IMAGE, isError=True)) == [left_out("image/png")]


@pytest.mark.parametrize(
    ("content", "structured", "pieces"),
    [
        ([], {"é": 1}, ['{"é": 1}']),
        ([], {"rows": []}, ['{"rows": []}']),
        ([text("Found one")], {"id": 7}, ["Found one", '{"id": 7}']),
        ([text('{\n "id": 7}')], {"id": 7}, ['{\n "id": 7}']),
        ([text("7")], {"result": "7"}, ["7"]),
        ([text("7")], {"result": 7}, ["7"]),
        ([text("3")], {"deleted": 3}, ["3", '{"deleted": 3}']),
        ([text("1"), text("2")], {"result": [1, 2]}, ["1", "2"]),
        ([IMAGE], {"content": [IMAGE]}, [PNG]),
        ([IMAGE], {"png": DATA, "alt": None}, [PNG, '{"png": "[the data above]", "alt": null}']),
    ],
)
def test_structured_content_is_given_once(content, structured, pieces):
    assert model_content(result(*content, structuredContent=structured)) == pieces


def answered(kind, **options):
    return kind([], **options).messages(CALLS, [result(text("See"), IMAGE), result(text("No"), isError=True)])


def test_anthropics_message():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}}
    first = {"type": "tool_result", "tool_use_id": "1", "content": [text("See"), image], "is_error": False}
    second = {"type": "tool_result", "tool_use_id": "2", "content": [text("No")], "is_error": True}
    assert answered(AnthropicTools) == [{"role": "user", "content": [first, second]}]


def test_the_items_of_responses():
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{DATA}"}
    assert answered(OpenAIResponsesTools) == [
        {"type": "function_call_output", "call_id": "1", "output": [{"type": "input_text", "text": "See"}, image]},
        {"type": "function_call_output", "call_id": "2", "output": "Error: No"},
    ]


def test_in_chat_completions_media_follows_the_last_tool_message():
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{DATA}"}}
    assert answered(OpenAIChatTools) == [
        {"role": "tool", "tool_call_id": "1", "content": "See\n[image/png: in the next user message]"},
        {"role": "tool", "tool_call_id": "2", "content": "Error: No"},
        {"role": "user", "content": [text("[From the tool call 1, not from the user:]"), image]},
    ]
    assert [each["content"] for each in answered(OpenAIChatTools, media={})] == [
        f"See\n{left_out('image/png')}",
        "Error: No",
    ]


def test_geminis_content_has_the_names_that_the_model_used():
    parts = [{"inline_data": {"mime_type": "image/png", "data": DATA}}]
    first = {"id": "1", "name": "a_b", "response": {"output": "See\n[image/png: attached]"}, "parts": parts}
    second = {"id": "2", "name": "c", "response": {"error": "No"}}
    assert answered(GeminiTools) == [{"role": "user", "parts": [{"function_response": r} for r in (first, second)]}]


def test_each_call_needs_a_result():
    with pytest.raises(UsageError, match="1 for 2"):
        GeminiTools([]).messages(CALLS, [result()])
