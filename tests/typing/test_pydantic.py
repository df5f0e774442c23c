"""Our models inside the real pydantic and FastAPI."""

import subprocess
import sys

import jsonschema
import pytest
from hypothesis import given

from sansmcp import types
from sansmcp_core import REVISIONS
from sansmcp_core.models.codec import fields_of
from sansmcp_core.testing import strategies
from tests.properties.support import examples
from tests.typing.test_reading import MODELS

pydantic = pytest.importorskip("pydantic")
TOOL = {"name": "echo", "inputSchema": {"type": "object"}, "_meta": {"a": 1}, "new": True}
BLOCKS = [{"type": "text", "text": "hi"}, {"type": "image", "data": "", "mimeType": "a/b"}, {"type": "video", "at": 1}]


class Turn(pydantic.BaseModel):
    tool: types.Tool
    other: types.Tool | str | None = None
    blocks: list[types.ContentBlock] = pydantic.Field(default_factory=list)


@pytest.mark.filterwarnings("error")
def test_a_field_takes_a_model_or_its_json_and_writes_the_wire_form():
    raw = {"tool": TOOL, "other": "none", "blocks": BLOCKS}
    turn = Turn.model_validate(raw)
    assert [type(block) for block in turn.blocks] == [types.TextContent, types.ImageContent, types.UnknownContent]
    assert turn.model_dump() == raw and Turn.model_validate_json(turn.model_dump_json()) == turn
    again = Turn(tool=turn.tool, other="none", blocks=turn.blocks)
    assert again == turn and again.tool is turn.tool
    assert Turn(tool={"name": "echo", "input_schema": {}}).tool.input_schema == {}


def test_a_misfit_is_pydantics_own_error():
    with pytest.raises(pydantic.ValidationError, match=r"tool\n.*inputSchema: missing"):
        Turn(tool={"name": "echo"})


def test_every_model_has_a_valid_schema_in_wire_names():
    for cls in MODELS:
        schema = pydantic.TypeAdapter(cls).json_schema(mode="serialization")
        jsonschema.Draft202012Validator.check_schema(schema)
        assert set(schema["properties"]) == set(fields_of(cls))


@examples(30)
@given(strategies.results("tools/call", REVISIONS[0]) | strategies.results("tools/call", REVISIONS[-1]))
def test_what_is_written_fits_the_schema(raw):
    adapter = pydantic.TypeAdapter(types.CallToolResult)
    assert adapter.dump_python(adapter.validate_python(raw), mode="json") == raw
    jsonschema.Draft202012Validator(adapter.json_schema()).validate(raw)


def test_fastapi_returns_takes_and_describes_them():
    fastapi = pytest.importorskip("fastapi")
    app = fastapi.FastAPI()

    @app.get("/tools")
    def tools() -> list[types.Tool]:
        return [types.Tool.from_wire(TOOL)]

    @app.post("/call")
    def call(turn: Turn) -> types.CallToolResult:
        return types.CallToolResult(content=turn.blocks, is_error=True)

    web = pytest.importorskip("fastapi.testclient").TestClient(app)
    assert web.get("/tools").json() == [TOOL]
    assert web.post("/call", json={"tool": TOOL, "blocks": BLOCKS}).json() == {"content": BLOCKS, "isError": True}
    assert web.post("/call", json={"tool": {}}).status_code == 422
    document = web.get("/openapi.json").json()
    returned = document["paths"]["/call"]["post"]["responses"]["200"]["content"]["application/json"]["schema"]
    assert returned == {"$ref": "#/components/schemas/CallToolResult"}
    schemas = document["components"]["schemas"]
    assert schemas["CallToolResult"]["properties"]["isError"] == {"type": "boolean"}
    assert schemas["Tool"]["required"] == ["name", "inputSchema"]


def test_pydantic_is_never_imported():
    script = """
import sys
from sansmcp import types
types.Tool.__get_pydantic_json_schema__(types.Tool.__get_pydantic_core_schema__(None, None), None)
types.CallToolResult(structured_content=[1]).read_as(list[int])
print([name for name in sys.modules if "pydantic" in name])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
