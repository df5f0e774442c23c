"""How much a model is given at once, and the three tools with which it gets the rest.

Searching and calling through one tool follow the protocol's guide "Client best practices". None of these definitions
says anything of the other tools, so they stay the same when those change, and a provider's cached prompt stays good.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from attrs import Attribute, field, frozen

from sansmcp import types
from sansmcp_core import UsageError

from .content import Media
from .pages import KeptResults, Page

DEFINED = 5  # matches of a search that the model is given in full
NAMED = 20  # further matches, of which the model is given only the names


def _at_least(least: int) -> Callable[[Any, "Attribute[Any]", Any], None]:
    def check(budget: Any, attribute: "Attribute[Any]", value: Any) -> None:
        if value is not None and not (type(value) is int and value >= least):
            raise UsageError(f"`{attribute.name}` must be None or a whole number from {least:,} up, not {value!r}")

    return check


def _names(names: Iterable[str]) -> tuple[str, ...]:
    if isinstance(names, str):
        raise UsageError(f"`always` takes a list of names, such as [{names!r}]")
    return tuple(names)


@frozen(kw_only=True)
class Budget:
    """How much a model is given at once. `None` lifts a limit.

    **Many tools.** Past `definitions` characters of JSON, or `tools` tools, the model is given `search_tools` and
    `call_tool` in place of the list. Lower `tools` by the number that you add to a request yourself. The tools that
    `always` names stay in the list. A name may have `*`, and be the model's, the group's or the server's own. If a tool
    has changed since the model found it, the call is not run, and the model is told to search again. `read_more`
    counts as one of the `tools`, unless `result` is None.

    The search goes by the English stems and parts of the words in names, descriptions and arguments, and knows no
    synonyms. `rank(query, tools)` replaces it: it returns those of `tools` that match, best first.

    **Long results.** A result of more than `result` characters comes in pages, which the model gets with `read_more`. A
    page also has at most 8 images or documents, and 20 MB of base64. The pages are held in `kept`. Without that, they
    belong to the thread or async task that makes the result's message, and `read_more` joins a short list only after
    the first long result.

    In a framework, `read_more` is on offer from the first turn, and each conversation has its own room for pages. In
    the Agents SDK, each run has. Past four full rooms in one adapter, the pages that were read longest ago are dropped.
    """

    definitions: int | None = field(default=40_000, validator=_at_least(0))  # about 5% of 200,000 tokens
    tools: int | None = field(default=128, validator=_at_least(3))  # the most that Chat Completions takes
    always: tuple[str, ...] = field(default=(), converter=_names)
    rank: Callable[[str, Sequence[types.Tool]], Iterable[types.Tool]] | None = None
    result: int | None = field(default=50_000, validator=_at_least(1000))
    kept: KeptResults | None = None


class OwnTools(NamedTuple):
    """The tools that a toolbox answers itself."""

    search: types.Tool
    call: types.Tool
    read: types.Tool


def own_tools(suffix: str) -> OwnTools:
    """Stored conversations hold these names: never change them."""
    search, call, read = (name + suffix for name in ("search_tools", "call_tool", "read_more"))
    query = "A few English words for what the tool does, or its exact name. Leave it empty for the names of all tools."
    arguments = {"type": "object", "additionalProperties": True, "description": "As the tool's input_schema asks."}
    return OwnTools(
        _tool(
            search,
            "You have many more tools than are listed here. Search them before you decide that you cannot do "
            f"something. This gives the definitions of the best matches, which you can then run with {call}.",
            query={"type": "string", "description": query},
        ),
        _tool(call, f"Run a tool that {search} has found.", name={"type": "string"}, arguments=arguments),
        _tool(
            read,
            "Read another page of a long result, without running its tool again.",
            id={"type": "string", "description": "From the note at the end of the result."},
            page={"type": "integer", "description": "The first is 1."},
        ),
    )


def _tool(name: str, description: str, /, **properties: Any) -> types.Tool:
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    return types.Tool(name=name, description=description, input_schema=schema)


def is_exceeded(budget: Budget, tools: Sequence[types.Tool]) -> bool:
    """Whether the tools exceed the budget, which must also have room for the tool for reading on."""
    if budget.tools is not None and len(tools) + (budget.result is not None) > budget.tools:
        return True
    return budget.definitions is not None and sum(len(_definition(tool)) for tool in tools) > budget.definitions


def is_always_offered(budget: Budget, *names: str) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for name in names for pattern in budget.always)


def search_answer(matches: Sequence[types.Tool], own: OwnTools) -> Page:
    if not matches:
        return ["No tool has any of those words. Try others, or an empty query for the names of all tools."]
    lines = [f"The best matches, to run with {own.call.name}:", *map(_definition, matches[:DEFINED])]
    if others := matches[DEFINED : DEFINED + NAMED]:
        lines.append("Other matches; search for a name to see its definition: " + ", ".join(t.name for t in others))
    return ["\n".join(lines)]


def _definition(tool: types.Tool) -> str:
    definition = {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
    return json.dumps(definition, ensure_ascii=False, separators=(",", ":"))


def as_result(page: Page) -> types.CallToolResult:
    return types.CallToolResult(content=[_block(piece) for piece in page])


def _block(piece: str | Media) -> types.ContentBlock:
    if isinstance(piece, str):
        return types.TextContent(text=piece)
    if piece.mime_type.startswith("image/"):
        return types.ImageContent(data=piece.base64, mime_type=piece.mime_type)
    contents = types.BlobResourceContents(uri="page:attachment", blob=piece.base64, mime_type=piece.mime_type)
    return types.EmbeddedResource(resource=contents)
