"""What a server has listed, the rules of a list, and what the lists say of a request."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal

from attrs import define, field

from sansmcp_core.jsonschema.schema import Schema
from sansmcp_core.protocol.config import Limits
from sansmcp_core.protocol.errors import MCPError, excerpt
from sansmcp_core.protocol.jsonrpc import Json, quote

from .rules import Violation, broke
from .shapes import members, objects

ADVISED_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")  # spec: Tools, tool names
# method: the member that names each of its items
NAMED_BY = {
    "tools/list": "name",
    "prompts/list": "name",
    "resources/list": "uri",
    "resources/templates/list": "uriTemplate",
}
# method: the list of what it can be asked for
LISTED_BY = {"tools/call": "tools/list", "prompts/get": "prompts/list", "resources/read": "resources/list"}
# "unlisted" is a name that a whole list lacks, and "unknown" a request of which the lists tell nothing.
Standing = Literal["valid", "invalid", "unlisted", "unknown"]


@define
class _Listing:
    """One walk through a list, from its first page."""

    items: dict[str, Json] = field(factory=dict)
    counts: Counter[str] = field(factory=Counter)
    cursors: set[str] = field(factory=set)  # that the server gave
    followed: set[str] = field(factory=set)
    is_whole: bool = False


class Listings:
    """The latest walk through each list."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._lists = {method: _Listing() for method in NAMED_BY}
        self._schemas: dict[tuple[str, str], tuple[Json, Schema | None]] = {}  # by the tool's name and the schema's key

    def forget(self, kind: str) -> None:
        """The "tools", "prompts" or "resources" have changed."""
        self._lists |= {method: _Listing() for method in NAMED_BY if method.startswith(f"{kind}/")}

    def take(self, method: str, cursor: Any, items: list[Json], next_cursor: Any) -> Iterator[Violation]:
        """One page."""
        if cursor is None:
            self._lists[method] = _Listing()
        listing = self._lists[method]
        if cursor is not None:
            if not isinstance(cursor, str) or cursor not in listing.cursors - listing.followed:
                return
            listing.followed.add(cursor)
        named = [(name, item) for item in items if isinstance(name := item.get(NAMED_BY[method]), str)]
        if isinstance(next_cursor, str) and next_cursor in listing.cursors:
            yield broke(
                "endless-list", method, f"{method} never ends: it gives the cursor {quote(next_cursor)!r} again"
            )
            return
        if method != "tools/list" and (again := [name for name, _ in named if name in listing.items]):
            yield broke("paging", method, f"{method} has {excerpt(again[0])!r} on two pages")
        listing.items.update(named)
        listing.counts.update(name for name, _ in named)
        if isinstance(next_cursor, str):
            listing.cursors.add(next_cursor)
        else:
            listing.is_whole = True
        if method == "tools/list":
            yield from self._judge_tools(named, listing.counts)

    def _judge_tools(self, page: list[tuple[str, Json]], counts: Counter[str]) -> Iterator[Violation]:
        for name in dict(page):
            if counts[name] > 1:
                yield broke(
                    "names", subject_of("tools/call", name), f"{counts[name]} tools are named {excerpt(name)!r}"
                )
            if not ADVISED_NAME.fullmatch(name):
                text = f"The tool name {excerpt(name)!r} should be 1 to 128 of A-Z, a-z, 0-9, '_', '.' and '-'"
                yield broke("names", subject_of("tools/call", name), text)
        for name, tool in page:
            for key in "inputSchema", "outputSchema":
                if isinstance(source := tool.get(key), dict) and self._schemas.get((name, key), [None])[0] != source:
                    yield from self._read_schema(name, key, source)

    def _read_schema(self, name: str, key: str, source: Json) -> Iterator[Violation]:
        what = f"The {key} of {excerpt(name)!r}"
        self._schemas[name, key] = source, None
        for strict in True, False:
            try:
                self._schemas[name, key] = source, Schema(source, self._limits, what, strict=strict)
                return
            except MCPError as error:
                if strict:
                    yield broke("schema", subject_of("tools/call", name), str(error))

    def item(self, method: str, name: Any) -> Json | None:
        """The listed tool, prompt or resource that a request names."""
        return self._lists[LISTED_BY[method]].items.get(name) if method in LISTED_BY and isinstance(name, str) else None

    def schema(self, tool: Any, key: str) -> Schema | None:
        """A listed tool's "inputSchema" or "outputSchema", if it has one that can be used."""
        is_given = isinstance((self.item("tools/call", tool) or {}).get(key), dict)
        return self._schemas[tool, key][1] if is_given else None

    def standing(self, method: str, name: Any, params: Json) -> tuple[Standing, str]:
        """Whether a request is valid by what is listed and, if it is invalid, why."""
        if method in NAMED_BY:
            cursor, cursors = params.get("cursor"), self._lists[method].cursors
            if cursor is None or (isinstance(cursor, str) and cursor in cursors):
                return "valid", ""
            return "invalid" if cursors else "unknown", "the server never gave that cursor"
        if method not in LISTED_BY:
            return "unknown", ""
        if (item := self.item(method, name)) is None:
            is_whole = self._lists[LISTED_BY[method]].is_whole
            return "unlisted" if is_whole and method != "resources/read" else "unknown", "it is not listed"
        arguments, flaw = members(params, "arguments"), None
        if method == "prompts/get":
            needed = [str(each.get("name")) for each in objects(item.get("arguments")) if each.get("required")]
            flaw = next((f"it lacks {excerpt(each)!r}" for each in needed if each not in arguments), None)
        elif method == "tools/call":
            if (schema := self.schema(name, "inputSchema")) is None:
                return "unknown", ""
            try:
                flaw = schema.flaw(arguments)
            except MCPError:
                return "unknown", ""
        return ("valid", "") if flaw is None else ("invalid", flaw)


def subject_of(method: str, name: str) -> str:
    return f"{method} {excerpt(name)}"
