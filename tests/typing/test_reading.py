"""Reading a model: by wire names, as text, and as an exception."""

import pickle

import attrs
import pytest

from sansmcp import MCPError, ToolError, types
from sansmcp_core.models.codec import fields_of

MODELS = [
    each
    for each in (getattr(types, name) for name in types.__all__)
    if isinstance(each, type) and issubclass(each, types.Model)
]
IMAGE = {"type": "image", "data": "AA==", "mimeType": "image/png"}


def result_of(*texts, **rest):
    return types.CallToolResult.from_wire({"content": [IMAGE, *({"type": "text", "text": t} for t in texts)], **rest})


def test_every_field_of_every_model_is_read_by_its_wire_name():
    for cls in MODELS:
        instance = cls(**{key: object() for key in fields_of(cls)})
        for key, field in fields_of(cls).items():
            assert getattr(instance, key) is getattr(instance, field.name), (cls, key)


def test_a_wire_name_gives_the_default_and_cannot_be_set():
    result = result_of()
    assert (result.isError, result.structuredContent, result.content[0].mimeType) == (False, None, "image/png")
    assert getattr(result_of(isError=True), "isError", False) is True
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        result.isError = True


def test_an_extensions_model_has_wire_names_too():
    @types.model
    class Page(types.Result):
        page_count: int = 0

    assert Page.from_wire({"pageCount": 3}).pageCount == 3


def test_text_joins_the_text_blocks():
    assert (result_of("one", "two").text, result_of().text) == ("one\ntwo", "")


def test_a_success_is_not_raised():
    result = result_of("fine")
    assert result.raise_for_error() is result


def test_a_failure_is_raised_with_all_that_it_said():
    result = result_of("No such book", "Try another", isError=True, structuredContent={"isbn": 1})
    with pytest.raises(ToolError) as caught:
        result.raise_for_error()
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert isinstance(error, MCPError) and (error.code, error.may_have_run) == (types.TOOL_FAILED, True)
        assert (error.message, error.data, error.result) == ("No such book\nTry another", {"isbn": 1}, result)
        assert str(error) == r"No such book\nTry another"


def test_a_failure_without_text_still_has_a_message():
    with pytest.raises(ToolError, match="gave no text"):
        result_of(isError=True).raise_for_error()
