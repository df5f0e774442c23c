import copy
import enum
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from threading import Barrier

import attrs
import cattrs.strategies
import pytest

from sansmcp import types
from sansmcp_core import models
from sansmcp_core.models import CallToolResult, Model, TextContent, Tool, codec, model
from sansmcp_core.protocol import errors
from sansmcp_core.protocol.errors import UsageError

SCHEMA = {"type": "object"}


def test_either_name_builds_the_same_model():
    assert Tool(name="a", input_schema=SCHEMA) == Tool(name="a", inputSchema=SCHEMA)
    assert TextContent(text="", _meta={"k": 1}).meta == {"k": 1}
    with pytest.raises(UsageError, match="both input_schema and inputSchema"):
        Tool(name="a", input_schema=SCHEMA, inputSchema=SCHEMA)
    with pytest.raises(UsageError, match="Tool needs input_schema"):
        Tool(name="a")


def test_models_are_frozen_attrs_classes():
    block = TextContent(text="a", vendor=1)
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        block.text = "b"
    assert attrs.evolve(block, text="b").to_wire() == {"type": "text", "text": "b", "vendor": 1}
    assert repr(block) == "TextContent(annotations=None, meta=None, type='text', text='a', extra={'vendor': 1})"
    assert block != TextContent(text="a")
    assert len({TextContent(text="a"), TextContent(text="a")}) == 1


def test_a_users_own_converter_takes_models_by_their_methods():
    converter, raw = cattrs.Converter(), [{"content": [{"type": "text", "text": "a", "vendor": 1}], "isError": True}]
    cattrs.strategies.use_class_methods(converter, "from_wire", "to_wire")
    results = converter.structure(raw, list[CallToolResult])
    assert results[0].is_error and converter.unstructure(results) == raw


@pytest.mark.parametrize(
    "rest", [{}, {"isError": False}, {"isError": None}, {"structuredContent": None}, {"extra": 1, "is_error": 2}]
)
def test_absent_null_default_and_unknown_all_survive(rest):
    raw = {"content": [], **rest}
    result = CallToolResult.from_wire(raw)
    assert result.is_error is False
    assert result.structured_content is None
    assert result.has("structured_content") == ("structuredContent" in raw)
    for twin in (result, pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert twin == result
        assert twin.to_wire() == raw


def test_none_in_a_constructor_leaves_the_field_out():
    assert CallToolResult(content=[], structured_content=None).to_wire() == {"content": []}
    assert models.LoggingMessageNotificationParams(level="info", data=None).to_wire() == {"level": "info", "data": None}


def test_mutable_defaults_are_not_shared():
    TextContent(text="a").extra["k"] = 1
    assert TextContent(text="a").extra == {}


def test_the_spellings_of_pydantic():
    tool = Tool(name="a", input_schema=SCHEMA, annotations=models.ToolAnnotations(read_only_hint=True))
    wire = {"name": "a", "inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}}
    assert tool.model_dump(by_alias=True, exclude_none=True, mode="json") == wire
    assert json.loads(tool.model_dump_json(by_alias=True, exclude_none=True)) == wire
    assert tool.model_dump()["output_schema"] is None
    assert Tool.model_validate(wire) == Tool.model_validate(tool.model_dump()) == tool
    with pytest.raises(ValueError, match="inputSchema: missing"):
        Tool.model_validate({"name": "a"})


class Order(enum.Enum):
    NEWEST = "newest"


@model
class SearchResult(models.Result):
    top_hits: list[models.Resource]
    order: Order | None = None
    parent: "SearchResult | None" = None


def test_an_extension_declares_its_own_models():
    raw = {"topHits": [{"uri": "a:b", "name": "b"}], "order": "newest", "parent": {"topHits": []}}
    found = SearchResult.from_wire(raw)
    assert (found.top_hits[0].name, found.order, found.parent.top_hits) == ("b", Order.NEWEST, [])
    assert found.to_wire() == raw
    assert codec.unstructure(found, "2026-07-28")["resultType"] == "complete"
    with pytest.raises(codec.ShapeError, match='order: expected Order, got "oldest"'):
        SearchResult.from_wire(raw | {"order": "oldest"})
    for _ in range(sys.getrecursionlimit()):
        raw = {"topHits": [], "parent": raw}
    with pytest.raises(codec.ShapeError, match="nested too deeply"):
        SearchResult.from_wire(raw)


class Deck(enum.StrEnum):
    UPPER = "upper"


@model
class Seat(models.Result):
    seat_number: int = attrs.field(validator=attrs.validators.ge(1))
    holder: str = attrs.field(default="", converter=str.title)
    booked_on: date | None = attrs.field(default=None, converter=attrs.converters.optional(date.fromisoformat))
    deck: Deck = Deck.UPPER
    label: str = attrs.Factory(lambda seat: f"Seat {seat.seat_number}", takes_self=True)


@model
class Booking(Model):
    seats: list[Seat]


def test_a_validator_runs_however_a_model_is_made():
    seat = Seat(seatNumber=1)
    for make in (
        lambda: Seat(seat_number=0),
        lambda: attrs.evolve(seat, seat_number=0),
        lambda: seat.model_copy(update={"seatNumber": 0}),
    ):
        with pytest.raises(ValueError, match="must be >= 1"):
            make()
    with pytest.raises(codec.ShapeError, match=r"^seats\[1\]: 'seat_number' must be >= 1: 0$"):
        Booking.from_wire({"seats": [{"seatNumber": 1}, {"seatNumber": 0}]})


def test_converters_and_factories_run_on_what_is_read():
    seat = Seat.from_wire({"seatNumber": 2, "holder": "ann", "bookedOn": "2027-01-31", "deck": "upper", "label": None})
    assert (seat.holder, seat.booked_on, seat.label) == ("Ann", date(2027, 1, 31), "Seat 2")
    assert seat.deck is Deck.UPPER


def test_a_default_is_written_only_if_it_was_given():
    assert CallToolResult(is_error=False).to_wire() == {"content": [], "isError": False}
    assert CallToolResult(is_error=None).to_wire() == {"content": []}
    assert (CallToolResult(is_error=False).has("isError"), CallToolResult().has("is_error")) == (True, False)


def test_attrs_sees_the_fields_and_nothing_else():
    root = models.Root.from_wire({"uri": "a:b", "name": None, "new": 1})
    assert attrs.asdict(root) == {"uri": "a:b", "name": None, "meta": None, "extra": {"new": 1}}
    assert root == models.Root(uri="a:b", new=1)


def test_what_came_is_not_given_back_in_place_of_a_change():
    raw = {"content": None, "isError": None, "structuredContent": {"a": 1}}
    result = CallToolResult.from_wire(raw)
    changed = attrs.evolve(result, is_error=True, structured_content=None).to_wire()
    assert (changed["isError"], "structuredContent" in changed) == (True, False)
    raw.clear()
    result.content.append(TextContent(text="a"))
    assert result.has("structured_content")
    assert result.to_wire()["content"] == [{"type": "text", "text": "a"}]


def test_threads_may_be_the_first_to_use_a_model_together():
    @model
    class Shelf(Model):
        top_hits: list[models.Resource]
        count: int = 0

    raw, start = {"topHits": [{"uri": "a:b", "name": "b"}], "count": 1}, Barrier(4)

    def there_and_back(_):
        start.wait()
        return Shelf.from_wire(raw).to_wire()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(there_and_back, range(4))) == [raw] * 4


def test_every_model_is_exported():
    exported = {name: getattr(types, name) for name in types.__all__}
    assert exported["METHOD_NOT_FOUND"] == errors.METHOD_NOT_FOUND
    assert {name for name, value in vars(errors).items() if isinstance(value, int)} <= exported.keys()

    def family(cls):
        return {cls}.union(*map(family, cls.__subclasses__()))

    ours = {cls.__name__ for cls in family(Model) if cls.__module__.startswith(models.__name__)}
    assert {name for name in ours - exported.keys() if name[0] != "_"} == {"Answer"}
    assert not hasattr(types, "Nonesuch")


def test_calling_a_tool_loads_no_other_feature():
    program = """
import sys
from sansmcp_core import models
from sansmcp_core.models import codec
from sansmcp_core.protocol import methods
models.ServerCapabilities.from_wire({"tools": {}})
models.ListToolsResult.from_wire({"tools": [{"name": "a", "inputSchema": {}}]})
codec.unstructure(methods.CLIENT_REQUESTS["tools/call"].result_type.from_wire({"content": []}), "2026-07-28")
print(*(name.rpartition(".")[2] for name in sys.modules if "_core.models." in name and "codec" not in name))
"""
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert set(loaded.split()) == {"base", "capabilities", "common", "content", "listings", "tool_results", "tools"}


def test_content_can_always_be_read_as_a_list():
    text = models.TextContent(text="hi")
    assert models.SamplingMessage(role="user", content=text).content_as_list == [text]
    assert models.CreateMessageResult(role="user", model="m", content=[text]).content_as_list == [text]
    assert text != "hi"


def test_types_has_what_programs_for_the_official_sdk_import():
    import mcp.types as official
    from mcp.shared import subscriptions
    from mcp.types import version

    # Transports here carry plain dicts, and the other names are that SDK's own machinery.
    absent = {name for name in set(official.__all__) - set(dir(types)) if not name.endswith("_adapter")}
    assert {name for name in absent if not name.startswith("JSONRPC")} == {
        *("BaseMetadata", "CORE_RESULT_TYPES", "DEFAULT_NEGOTIATED_VERSION", "PaginatedRequest", "ResultType"),
        *("MissingRequiredClientCapabilityErrorData", "UnsupportedProtocolVersionErrorData"),
    }
    constants = vars(official) | vars(version) | vars(subscriptions)
    for name in dir(types):
        if name.endswith(("_KEY", "_VERSION", "_VERSIONS")):
            assert getattr(types, name) == constants[name]
        elif name.endswith("Request") and name != "Request" and isinstance(cls := getattr(types, name), type):
            assert attrs.fields(cls).method.default == getattr(official, name).model_fields["method"].default
    assert isinstance(models.ToolListChangedNotification(), types.ServerNotification)


def test_a_copy_changes_only_what_it_is_told_to():
    raw = {"name": "a", "inputSchema": {"type": "object"}, "title": None, "description": "d", "new": 1}
    tool = models.Tool.model_validate_json(json.dumps(raw))
    twin = tool.model_copy(update={"name": "b", "title": "B", "description": None, "newer": 2})
    assert twin.to_wire() == {"name": "b", "inputSchema": {"type": "object"}, "title": "B", "new": 1, "newer": 2}
    assert tool.to_wire() == tool.model_copy().to_wire() == raw
    assert twin.input_schema is tool.input_schema is not tool.model_copy(deep=True).input_schema
