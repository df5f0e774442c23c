"""The caller's own types: as arguments, and as what a result is read as."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from pathlib import Path, PurePosixPath
from types import MappingProxyType
from typing import Annotated, Any, Generic, Literal, NotRequired, TypedDict, TypeVar
from uuid import UUID

import anyio
import attrs
import jsonschema_rs
import pytest
from hypothesis import given, strategies as st

from sansmcp import Client, ToolError, UsageError, types
from sansmcp_core import REVISIONS, requests
from sansmcp_core.models.codec.values import to_json
from sansmcp_core.testing import ScriptedServer, World
from tests.properties.support import examples

pydantic = pytest.importorskip("pydantic")
T = TypeVar("T")
KEY = UUID(int=7)
DAY = date(2026, 1, 31)


class Colour(Enum):
    RED = "red"


class Size(StrEnum):
    BIG = "big"


class Rank(IntEnum):
    FIRST = 1


@dataclass
class Book:
    title: str
    out: date | None = None


@attrs.frozen
class Shelf:
    books: list[Book]


@dataclass
class Tree:
    children: "list[Tree]" = field(default_factory=list)


@dataclass
class Page(Generic[T]):
    items: list[T]


@dataclass
class Outcome:
    result: int


class Row(TypedDict):
    key: UUID
    note: NotRequired[str]


class Loan(pydantic.BaseModel, strict=True):
    due_on: date = pydantic.Field(alias="dueOn")


# A type, a value of it, and its JSON
PAIRS = [
    (date, DAY, "2026-01-31"),
    (datetime, datetime(2026, 1, 31, 9, 30, tzinfo=UTC), "2026-01-31T09:30:00+00:00"),
    (time, time(9, 30), "09:30:00"),
    (timedelta, timedelta(days=2, hours=1, seconds=1.5), "P2DT1H0M1.5S"),
    (timedelta, timedelta(seconds=-90), "-PT1M30S"),
    (timedelta, timedelta(), "PT0S"),
    (UUID, KEY, str(KEY)),
    (Decimal, Decimal("1.10"), "1.10"),
    (Colour, Colour.RED, "red"),
    (Size, Size.BIG, "big"),
    (Rank, Rank.FIRST, 1),
    (Literal[Colour.RED, 2], Colour.RED, "red"),
    (Path, Path("notes.txt"), "notes.txt"),
    (PurePosixPath, PurePosixPath("/a/b"), "/a/b"),
    (Shelf, Shelf([Book("Emma", DAY)]), {"books": [{"title": "Emma", "out": "2026-01-31"}]}),
    (Tree, Tree([Tree()]), {"children": [{"children": []}]}),
    (Page[date], Page([DAY]), {"items": ["2026-01-31"]}),
    (Row, {"key": KEY}, {"key": str(KEY)}),
    (list[Loan], [Loan(dueOn=DAY)], [{"dueOn": "2026-01-31"}]),
    (types.Icon, types.Icon(src="x", mime_type="a/b"), {"src": "x", "mimeType": "a/b"}),
    (set[Colour], {Colour.RED}, ["red"]),
    (frozenset[int], frozenset([1]), [1]),
    (Sequence[date], [DAY], ["2026-01-31"]),
    (tuple[date, int], (DAY, 1), ["2026-01-31", 1]),
    (tuple[date, ...], (DAY,), ["2026-01-31"]),
    (Mapping[UUID, date], MappingProxyType({KEY: DAY}), {str(KEY): "2026-01-31"}),
    (dict[int, bool], {1: True}, {"1": True}),
    (dict, {"a": 1}, {"a": 1}),
    (list, [1], [1]),
    (int | date | None, DAY, "2026-01-31"),
    (float | int, 1, 1),
    (Book | Shelf, Shelf([]), {"books": []}),
    (Annotated[date, "when"], DAY, "2026-01-31"),
    (Book | None, None, None),
]


def holding(raw):
    return types.CallToolResult.from_wire({"content": [], "structuredContent": raw})


def saying(text, **rest):
    return types.CallToolResult(content=[types.TextContent(text=text)], **rest)


@pytest.mark.parametrize("transport", World.TRANSPORTS)
def test_every_transport_carries_the_converted_values(transport):
    world = World(ScriptedServer(), transport)
    arguments = {str(index): value for index, (_, value, _) in enumerate(PAIRS)}
    before = dict(arguments)
    echoed = world.call(requests.call_tool("echo", arguments)).read_as(dict)
    assert list(echoed.values()) == [raw for _, _, raw in PAIRS]
    assert len(world.server.ran) == 1 and arguments == before


@pytest.mark.parametrize("revision", [REVISIONS[0], REVISIONS[-1]])
@pytest.mark.parametrize("whole", [Book("Emma", DAY), Shelf([]), Loan(dueOn=DAY)], ids=lambda each: type(each).__name__)
def test_one_object_may_stand_for_all_the_arguments(whole, revision):
    world = World(ScriptedServer(revision))
    assert world.call(requests.call_tool("echo", whole)).read_as(type(whole)) == whole


def test_headers_mirror_the_converted_values():
    def marked(name):
        return {"type": "string", "x-mcp-header": name}

    properties = {"key": marked("Key"), "book": {"type": "object", "properties": {"out": marked("Out")}}}
    tool = {"inputSchema": {"type": "object", "properties": properties}}
    world = World(ScriptedServer(definitions={"echo": tool}), "http")
    world.call(requests.list_tools())
    world.call(requests.call_tool("echo", {"key": KEY, "book": Book("Emma", DAY)}))
    headers = dict(world.requests[-1].headers)
    assert (headers["mcp-param-key"], headers["mcp-param-out"]) == (str(KEY), "2026-01-31")


def test_what_has_no_json_form_is_refused_and_not_sent():
    circle = Tree()
    circle.children += [circle, circle]
    world = World(ScriptedServer())
    for value, cause in (b"x", "bytes"), (Book, "type"), (circle, "recursion"), ([DAY, float("nan")], "float"):
        with pytest.raises(UsageError, match=f"cannot be sent as JSON.*{cause}"):
            world.call(requests.call_tool("echo", {"a": value}))
    with pytest.raises(UsageError, match="arguments must be a mapping, not date"):
        requests.call_tool("echo", DAY)
    assert not world.server.ran


@pytest.mark.parametrize("mapping", [dict, MappingProxyType])
@pytest.mark.parametrize(("key", "text"), [(1, "1"), (None, "null"), (DAY, "2026-01-31"), (Colour.RED, "red")])
def test_two_keys_that_json_writes_alike_are_refused(mapping, key, text):
    with pytest.raises(UsageError, match=f"two keys are both written '{text}'"):
        requests.call_tool("echo", {"counts": mapping({text: 1, key: 2})})


def test_plain_arguments_never_load_the_conversion():
    script = """
import sys
from sansmcp_core import requests
from sansmcp_core.testing import ScriptedServer, World
World(ScriptedServer()).call(requests.call_tool("echo", {"a": [1, {"b": None}]})).text
print({"sansmcp_core.models.codec.values", "pydantic"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize(("kind", "value", "raw"), PAIRS, ids=[str(pair[0]) for pair in PAIRS])
def test_a_result_is_read_as_the_type_asked_for(kind, value, raw):
    for result in (
        holding(raw),
        *[holding({"result": raw})] * (kind not in (dict, dict[int, bool], Mapping[UUID, date])),
    ):
        read = result.read_as(kind)
        assert read == value and (type(read) is type(value) or isinstance(value, Mapping))


@examples(50)
@given(st.timedeltas(timedelta(days=-9999), timedelta(days=9999)))
def test_durations_agree_with_pydantic_and_json_schema(duration):
    theirs = pydantic.TypeAdapter(timedelta)
    assert theirs.validate_python(to_json(duration)) == duration
    assert holding(theirs.dump_python(duration, mode="json")).read_as(timedelta) == duration
    whole = timedelta(seconds=int(abs(duration).total_seconds()))
    assert jsonschema_rs.is_valid({"format": "duration"}, to_json(whole), validate_formats=True)


def test_a_member_called_result_is_kept_for_a_type_that_has_one():
    result = holding({"result": 1})
    assert [result.read_as(kind) for kind in (Outcome, dict[str, int], Any, int)] == [
        Outcome(1),
        {"result": 1},
        {"result": 1},
        1,
    ]


def test_without_structured_content_the_text_is_read():
    assert saying('{"title": "Emma", "more": 1}').read_as(Book) == Book("Emma")
    assert saying("Hello").read_as(str) == "Hello"
    with pytest.raises(ValueError, match='no structured content, and its text is not JSON: "Hello"'):
        saying("Hello").read_as(Book)


def test_a_failure_is_not_read_as_a_value():
    with pytest.raises(ToolError, match="No such book"):
        saying("No such book", is_error=True).read_as(str)


@pytest.mark.parametrize(
    ("kind", "raw", "said"),
    [
        (Shelf, {"books": [{"title": 5}]}, "does not fit Shelf: expected a string, got 5 @ $.books[0].title"),
        (Book, {}, "missing @ $.title"),
        (Book, [], "expected an object, got an array @ $"),
        (Book, {"title": "", "out": "soon"}, 'expected a date, as in 2026-01-31, got "soon" @ $.out'),
        (Row, {"key": 1}, "expected a UUID, got 1 @ $.key"),
        (bool, "false", 'expected true or false, got "false"'),
        (int, 1.5, "expected an integer, got 1.5"),
        (list[str], "abc", 'expected an array, got "abc"'),
        (tuple[str, str], "ab", 'expected an array, got "ab"'),
        (tuple[int, int], [1], "expected 2 items, got 1"),
        (dict[str, int], [], "expected an object, got an array"),
        (Size, "small", 'expected "big", got "small"'),
        (Literal[1], True, "expected 1, got true"),
        (Rank, True, "expected 1, got true"),
        (datetime, "2026-01-31", "expected a date and time"),
        (dict[int, str], {"1": "a", "01": "b"}, "two of its keys would be read as one"),
        (timedelta, "P1M", "expected a duration"),
        (int | str, [], "expected int | str, got an array"),
        (list[Loan], [{}], "dueOn: Field required @ $[0]"),
        (types.Icon, {}, "src: missing"),
        (list[int], ["a"] * 500, "@ $[2]; and 497 more"),
    ],
)
def test_a_misfit_names_its_place(kind, raw, said):
    with pytest.raises(ValueError) as caught:
        holding(raw).read_as(kind)
    assert said in str(caught.value)


def test_a_type_that_json_cannot_fill_is_named():
    with pytest.raises(ValueError, match="complex"):
        holding(1).read_as(complex)


def test_the_official_server_takes_and_gives_the_same_values():
    server = pytest.importorskip("mcp.server.mcpserver").MCPServer("Loans")

    @server.tool()
    def lend(book: Book, key: UUID, colour: Colour, span: timedelta, path: Path) -> list[Book]:
        return [Book(f"{book.title} {key.int} {colour.name} {path.suffix}", book.out + span)]

    async def main():
        arguments = {"book": Book("Emma", DAY), "key": KEY, "colour": Colour.RED, "span": timedelta(1)}
        async with Client(server) as client:
            return await client.call_tool("lend", arguments | {"path": Path("a.txt")})

    assert anyio.run(main).read_as(list[Book]) == [Book("Emma 7 RED .txt", date(2026, 2, 1))]
