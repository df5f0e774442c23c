"""What a server has: its identity, and its tools, prompts and resources with their handlers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from attrs import define, field

from sansmcp_core import models
from sansmcp_core.jsonschema.schema import Schema
from sansmcp_core.models import codec
from sansmcp_core.protocol.changes import Change, PromptsListChanged, ResourcesListChanged, ToolsListChanged
from sansmcp_core.protocol.checks import check_choice, check_positive
from sansmcp_core.protocol.config import Limits
from sansmcp_core.protocol.errors import INVALID_PARAMS, MCPError, UnsupportedError, UsageError, excerpt
from sansmcp_core.protocol.jsonrpc import Json, plain
from sansmcp_core.protocol.numbers import read_exactly
from sansmcp_core.protocol.revisions import MODERN, REVISIONS

RESOURCE_NOT_FOUND = -32002  # before 2026-07-28

# model: the key of its list on the wire, the field that names it, and the news when that list changes
SHELVES: dict[str, tuple[str, str, Change]] = {
    "Tool": ("tools", "name", ToolsListChanged()),
    "Prompt": ("prompts", "name", PromptsListChanged()),
    "Resource": ("resources", "uri", ResourcesListChanged()),
    "ResourceTemplate": ("resourceTemplates", "uri_template", ResourcesListChanged()),
}


@define(slots=False, eq=False)
class Offered:
    """`item` is a `Tool`, `Prompt`, `Resource` or `ResourceTemplate`. `handler` comes back in each `Invoke`.

    The arguments of all but a tool arrive as text. `takes` is the schema of the values that they stand for.
    """

    item: Any
    handler: Any
    takes: Json | None = None

    @cached_property
    def input_schema(self) -> Schema:
        return Schema(self.takes or self.item.input_schema, Limits(), f"The input schema of {self.item.name}")

    def values(self, texts: Json) -> Json:
        if not (self.takes and texts):
            return texts
        values = {name: _value(text, self.takes["properties"].get(name, {})) for name, text in texts.items()}
        if flaw := self.input_schema.flaw(values):
            raise MCPError(INVALID_PARAMS, f"Invalid arguments for {self.item.name} {flaw}")
        return values

    @cached_property
    def output_schema(self) -> Schema:
        return Schema(self.item.output_schema, Limits(), f"The output schema of {self.item.name}")

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """`{name}` stands for part of one segment, and a final `{+name}` for all the rest."""
        template = self.item.uri_template
        parts = re.split(r"\{(\+?[A-Za-z_]\w*)\}", template)
        texts, names = parts[::2], [name.lstrip("+") for name in parts[1::2]]
        if re.search(r"\}\{|\{\+\w+\}.", template) or re.search("[{}]", "".join(texts)) or len(set(names)) < len(names):
            raise UsageError(
                f"The template {template!r} may hold each {{name}} once, with text between, or end in {{+name}}"
            )
        pattern = re.escape(texts[0])
        for name, after in zip(names, texts[1:], strict=True):
            variable = f"(?P<{name}>{'.' if f'{{+{name}}}' in template else '[^/]'}+?){re.escape(after)}"
            pattern += variable if name == names[-1] else f"(?>{variable})"  # never tried again, so matching is linear
        return re.compile(pattern)


def _value(text: str, schema: Json) -> Any:
    """Text is read as JSON where it cannot stand for itself. If it is none, the schema will say so."""
    if not any(each.get("type", "string") == "string" for each in schema.get("anyOf", [schema])):
        with suppress(ValueError, RecursionError):
            return plain(read_exactly(text), Limits().max_depth)
    return text


@define(eq=False)
class Offer:
    """What a server has: `add` an `Offered` for each tool, prompt, resource or template.

    Any number of `Responder`s may share one. After `add` or `remove`, pass the change to each one's `changed`.
    """

    info: models.Implementation
    instructions: str | None = None
    revisions: Sequence[str] = REVISIONS
    page_size: int | None = None
    ttl_ms: int = 0  # how long a client may cache a list or a resource
    shelves: dict[str, dict[str, Offered]] = field(
        init=False, factory=lambda: {key: {} for key, *_ in SHELVES.values()}
    )

    def __attrs_post_init__(self) -> None:
        for revision in self.revisions or [""]:
            check_choice("Each of revisions", revision, REVISIONS)
        self.revisions = sorted(self.revisions)
        if self.page_size is not None:
            check_positive("page_size", self.page_size)

    def add(self, entry: Offered) -> Change:
        """An entry of the same name is replaced."""
        shelf, named_by, change = SHELVES[type(entry.item).__name__]
        try:  # refuse now what could not be listed later
            plain(codec.unstructure(entry.item, REVISIONS[-1]), Limits().max_depth)
        except UnsupportedError as flaw:
            raise UsageError(flaw.message) from None
        if named_by == "uri_template":
            _ = entry.pattern
        self.shelves[shelf][getattr(entry.item, named_by)] = entry
        return change

    def remove(self, kind: type, name: str) -> Change:
        """Withdraw the one of this model class and name."""
        shelf, _, change = SHELVES[kind.__name__]
        if self.shelves[shelf].pop(name, None) is None:
            raise UsageError(f"There is no {kind.__name__} named {name!r}")
        return change

    def page(self, key: str, cursor: str | None) -> Json:
        items = [entry.item for entry in list(self.shelves[key].values())]
        if cursor is not None and not re.fullmatch("[0-9]{1,9}", cursor):
            raise MCPError(INVALID_PARAMS, f"Invalid cursor: {excerpt(cursor)}")
        start = int(cursor or 0)
        end = start + (self.page_size or len(items))
        return {key: items[start:end], "ttlMs": self.ttl_ms} | ({"nextCursor": str(end)} if end < len(items) else {})

    def prompt(self, name: str, arguments: Json) -> tuple[Offered, Json]:
        if (entry := self.shelves["prompts"].get(name)) is None:
            raise MCPError(INVALID_PARAMS, f"Unknown prompt: {excerpt(name)}")
        if missing := [
            each.name for each in entry.item.arguments or () if each.required and each.name not in arguments
        ]:
            raise MCPError(INVALID_PARAMS, f"The prompt {name} needs the arguments: {', '.join(missing)}")
        return entry, entry.values(arguments)

    def resource(self, uri: str, revision: str) -> tuple[Offered, Json]:
        """The entry that serves `uri`, and the values of its template's variables."""
        if (entry := self.shelves["resources"].get(uri)) is not None:
            return entry, {}
        for entry in list(self.shelves["resourceTemplates"].values()):
            if found := entry.pattern.fullmatch(uri):
                return entry, entry.values({name: unquote(value) for name, value in found.groupdict().items()})
        code = INVALID_PARAMS if revision in MODERN else RESOURCE_NOT_FOUND
        raise MCPError(code, f"Unknown resource: {excerpt(uri)}", {"uri": uri})
