"""What all providers have in common: which tools a model sees and by what names, and what becomes of its calls."""

from __future__ import annotations

import json
import re
from collections.abc import Coroutine, Hashable, Iterable
from contextvars import ContextVar
from copy import deepcopy
from difflib import get_close_matches
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from attrs import evolve, field, frozen

from sansmcp import types
from sansmcp_core import LimitError, MCPError, ProtocolError, Schema, UsageError, read_exactly, requests

from .budget import DEFINED, Budget, as_result, is_always_offered, is_exceeded, own_tools, search_answer
from .content import Media, MediaLimits, encodable, model_content
from .json_text import with_json_text_read
from .pages import KeptResults, fits, paged
from .schemas import Json, portable, usable, without_added_nulls
from .search import SearchIndex

if TYPE_CHECKING:
    from sansmcp import Client, ClientGroup, SyncClient, SyncClientGroup

TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # Gemini's first character; OpenAI's others, and its length
ARGUMENT_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")  # Anthropic's rule
NOT_RUN = "The tool was not run."
MAY_HAVE_RUN = "The tool may have run: check its effects before you call it again."
# A loop makes a new toolbox for each turn. What lasts for its conversation, and no longer, is the task that runs it.
_KEPT_BY_TASK: ContextVar[KeptResults | None] = ContextVar("sansmcp_kept_results", default=None)


class RunOptions(requests.ToolOptions, total=False):
    """What `call_tool` takes by keyword."""

    read_timeout_seconds: float | None
    progress_callback: requests.ProgressCallback | None


@frozen
class ToolCall:
    """A call that a model wants made. `name` and `arguments` are what `call_tool` takes.

    If it must not be made, `problem` says why, in words for the model. `model_name` is the name that the model used.
    `tool` is the definition that the call was built for: it is not run against another. A search, or a request for
    another page, is for no server: it has its `answer` already, which `run` returns. `found` has the fingerprint
    of each definition that a search shows, by the model's name for the tool.
    """

    id: str | None
    name: str
    arguments: dict[str, Any] = field(repr=False)
    model_name: str
    problem: str | None = None
    tool: types.Tool | None = field(default=None, eq=False, repr=False)
    answer: types.CallToolResult | None = field(default=None, eq=False, repr=False)
    found: dict[str, str] = field(factory=dict, eq=False, repr=False)

    def run(self, client: SyncClient | SyncClientGroup, **options: Unpack[RunOptions]) -> types.CallToolResult:
        """Make the call on a client or a group, with any options of `call_tool`, and return the whole result.

        A failure comes back as a result with `is_error`, in words that the model can act on, which say whether the tool
        may have run. That covers a `problem` (an unknown tool, with similar names; or arguments that are cut off, are
        not JSON or do not fit the schema), a refusal, a changed tool, a server's error, a timeout and a lost
        connection. Cancellation, and use of a client that you have closed, still raise.
        """
        if hasattr(client, "__aenter__"):
            raise UsageError(f"A {type(client).__name__} needs `await call.arun(...)`")
        if self.problem is not None:
            return _failed(f"{self.problem} {NOT_RUN}")
        if self.answer is not None:
            return self.answer
        try:
            options.setdefault("built_for", self.tool)
            return client.call_tool(self.name, self.arguments, **options)
        except (MCPError, UsageError) as error:
            return self._explained(error)

    def arun(
        self, client: Client | ClientGroup, **options: Unpack[RunOptions]
    ) -> Coroutine[Any, Any, types.CallToolResult]:
        """As `run`, on an async client. Cancelling it cancels the call. What it sends is fixed before it is awaited."""
        if meta := options.get("meta"):
            options["meta"] = deepcopy(dict(meta))
        if headers := options.get("headers"):
            options["headers"] = dict(headers)
        options.setdefault("built_for", self.tool)
        return self._arun(client, deepcopy(self.arguments), options)

    async def _arun(self, client: Client | ClientGroup, arguments: Json, options: RunOptions) -> types.CallToolResult:
        if hasattr(client, "__enter__"):
            raise UsageError(f"A {type(client).__name__} needs `call.run(...)`")
        if self.problem is not None:
            return _failed(f"{self.problem} {NOT_RUN}")
        if self.answer is not None:
            return self.answer
        try:
            return await client.call_tool(self.name, arguments, **options)
        except (MCPError, UsageError) as error:
            return self._explained(error)

    def _explained(self, error: MCPError | UsageError) -> types.CallToolResult:
        if isinstance(error, RuntimeError):  # the host has closed the client, which no model can mend
            raise error
        name = accepted_name(self.name, TOOL_NAME)  # `model_name` may be that of the tool for calling others
        if isinstance(error, UsageError):
            return _failed(f"The call of {name} is invalid: {error}\n{NOT_RUN}")
        outcome = NOT_RUN if error.may_have_run is False else MAY_HAVE_RUN
        return _failed(f"The call of {name} failed: {error.message}\n{outcome}")


def _failed(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


class _Original(NamedTuple):
    """A tool as its server knows it."""

    name: str
    schema: Json  # normalized
    argument_names: dict[str, str]  # by the model's name for each
    offered: types.Tool  # as the model knows it
    given: types.Tool


class Toolbox:
    """A snapshot of some tools as a model sees them, whichever its provider. It does no I/O.

    `tools` has those that are meant for a model, with names and input schemas that every provider accepts. Past the
    `budget`, the model has to search for those that are also in `hidden`. `suffix` ends the names of the toolbox's own
    tools, and keeps them apart where one request has several toolboxes.

    A provider refuses a whole request for one tool that it dislikes, so each is put in a form that all of them take:

    - A tool whose `_meta.ui.visibility` lacks `"model"` (the Apps extension) is left out, and counts as unknown.
    - A name outside `[A-Za-z_][A-Za-z0-9_-]{0,63}`, or an argument outside `[A-Za-z0-9_.-]{1,64}`, becomes its words
      and a digest, the same in every run. Calls are mapped back.
    - Of two tools with one name, the earlier is offered. A group keeps its servers' names apart.
    - An older dialect of JSON Schema becomes 2020-12.
    - `anyOf`, `oneOf`, `allOf` or `$ref` at the top becomes one object with all their properties.
    - A keyword with no meaning, such as `required: false` or a dangling `$ref`, is dropped.
    - A schema past the default `Limits` of size or depth is cut down to its arguments' names, types and descriptions,
      and which are required.
    - These go into the description: a pattern that not every engine reads, such as one that looks ahead; an enum value
      with a quote, backslash or line end; and a number that is past 2**53 or not finite.
    - A tool with no description is given its title, if it has one. In a framework it is otherwise given its name.

    The model's arguments are still checked against the server's own schema. An object or a list that it wrote as JSON
    text is read, where the schema allows no string. Outside OpenAI's strict mode, a null that the schema forbids is
    removed only for a tool with `readOnlyHint`. For any other the model is told, since `"owner": null` may have been
    meant as a filter.
    """

    def __init__(self, tools: Iterable[types.Tool], *, budget: Budget | None = None, suffix: str = "") -> None:
        self.tools: list[types.Tool] = []
        self._originals: dict[str, _Original] = {}
        if not isinstance(tools, Iterable):
            raise UsageError(f"Expected a list of tools, such as `group.tools`, not a {type(tools).__name__}")
        for tool in map(types.Tool.model_validate, tools):
            name = accepted_name(tool.name, TOOL_NAME)
            if name in self._originals or not _is_for_model(tool):
                continue
            normalized = usable(tool.input_schema)
            schema = portable(normalized)
            shown = {own: accepted_name(own, ARGUMENT_NAME) for own in schema["properties"]}
            schema["properties"] = {shown[own]: each for own, each in schema["properties"].items()}
            if "required" in schema:
                schema["required"] = [shown.get(own, own) for own in schema["required"]]
            schema = json.loads(encodable(json.dumps(schema, ensure_ascii=False)))
            description = next(
                (encodable(each) for each in (tool.description, tool.title) if each and each.strip()), None
            )
            offered = tool.model_copy(update={"name": name, "description": description, "input_schema": schema})
            self._originals[name] = _Original(
                tool.name, normalized, {new: own for own, new in shown.items()}, offered, tool
            )
            self.tools.append(offered)
        self._budget = budget = budget or Budget()
        while any(tool.name in self._originals for tool in own_tools(suffix)):  # a server may have such tools itself
            suffix += "_"
        self._own = own_tools(suffix)
        self._shown, self.hidden = self.tools, list[types.Tool]()
        if is_exceeded(budget, self.tools):
            names = [name for name, each in self._originals.items() if self._is_always_offered(each)]
            shown_names = set(names if budget.tools is None else names[: budget.tools - len(self._own)])
            self._shown = [tool for tool in self.tools if tool.name in shown_names]
            self.hidden = [tool for tool in self.tools if tool.name not in shown_names]

    @property
    def offered(self) -> list[types.Tool]:
        """What to put in a request: the tools that are not hidden, then those of the toolbox's own that are needed."""
        searching = [self._own.search, self._own.call] if self.hidden else []
        return [*self._shown, *searching, *filter(None, [self.reader])]

    @property
    def reader(self) -> types.Tool | None:
        """The tool for reading on in a long result, if it is on offer."""
        kept = self._kept()
        is_needed = self.hidden or (self.tools and kept is not None and kept.offered)
        return self._own.read if is_needed and self._budget.result is not None else None

    def search(self, query: str, limit: int = 5) -> list[types.Tool]:
        """The best of `tools` for some words, by their names, descriptions and arguments. An exact name comes first."""
        if not isinstance(query, str) or not isinstance(limit, int) or limit < 0:
            raise UsageError("`search` takes a text, and a limit of 0 or more")
        rank = self._budget.rank
        ranked = self._index.search(query) if rank is None else rank(query, tuple(self.tools))
        names = dict.fromkeys([query.strip(), *(tool.name for tool in ranked)])
        return [self._originals[name].offered for name in names if name in self._originals][:limit]

    def content(
        self, result: types.CallToolResult, media: MediaLimits | None = None, *, conversation: Hashable = None
    ) -> list[str | Media]:
        """As `model_content`, but of a long result only the first page, with a note of how to read on.

        `conversation` says whose room the other pages take, where several share one `KeptResults`.
        """
        pieces = model_content(result, media)
        if self._budget.result is None or fits(pieces, self._budget.result):
            return pieces
        page = self._keeping().keep(paged(pieces, self._budget.result), self._own.read.name, conversation)
        return [piece for piece in page if isinstance(piece, Media) or piece.strip()]

    def call(self, name: str, arguments: dict[str, Any] | str | None, id: str | None = None) -> ToolCall:
        """Turn the name and arguments that a model gave into a `ToolCall`.

        `arguments` may be JSON text. No mistake of the model's raises.

        Use it only for a reply that you know to be complete: what is left of a call that was cut off may fit the
        schema.
        """
        name = str(name or "")  # a reply may lack it
        if name == self._own.call.name:
            return self._call_through(arguments, id)
        if name in (self._own.search.name, self._own.read.name):
            return self._answered(name, arguments, id)
        return self._for_server(name, arguments, id)

    def _for_server(self, name: str, arguments: Json | str | None, id: str | None) -> ToolCall:
        """A model knows a hidden tool only from a search, which may have been many turns ago."""
        call = self._checked(name, self._originals.get(name), arguments, id)
        if call.tool is not None and (kept := self._kept()) is not None and name in kept.found:
            is_hidden = any(tool.name == name for tool in self.hidden)
            if is_hidden and kept.found[name] != call.tool.original.fingerprint:
                advice = f"give {self._own.search.name} its name, and read the new definition"
                return evolve(call, problem=f"{name} has changed since you found it: {advice}.")
        return call

    def _call_through(self, arguments: Json | str | None, id: str | None) -> ToolCall:
        """The call of the tool that is named inside, checked as if the model had made it directly."""
        own = self._own.call
        # The inner arguments may be absent, or JSON text. An argument beside them is a mistake that must not be lost.
        lenient = own.input_schema | {"required": ["name"], "properties": {"name": {"type": "string"}, "arguments": {}}}
        outer = self._checked(own.name, _Original(own.name, lenient, {}, own, own), arguments, id)
        if outer.problem is not None:
            return evolve(outer, tool=None)
        name, inner = outer.arguments["name"], outer.arguments.get("arguments")
        if name in (self._own.search.name, self._own.read.name):
            return evolve(self._answered(name, inner, id), model_name=own.name)
        return evolve(self._for_server(name, inner, id), model_name=own.name)

    def _answered(self, name: str, arguments: Json | str | None, id: str | None) -> ToolCall:
        own = self._own.read if name == self._own.read.name else self._own.search
        call = evolve(self._checked(name, _Original(name, own.input_schema, {}, own, own), arguments, id), tool=None)
        if call.problem is not None:
            return call
        if own is self._own.read:
            try:
                page = (self._kept() or KeptResults()).read(call.arguments["id"], int(call.arguments["page"]), name)
            except LookupError as error:
                return evolve(call, answer=_failed(str(error)))
        elif (query := call.arguments["query"]).strip():
            matches = self.search(query, len(self.tools))
            call = evolve(call, found={tool.name: tool.original.fingerprint for tool in matches[:DEFINED]})
            self._keeping().found.update(call.found)
            page = search_answer(matches, self._own)
        else:
            page = ["\n".join(tool.name for tool in self.tools)]
        return evolve(call, answer=as_result(page))

    def _checked(self, name: str, original: _Original | None, arguments: Json | str | None, id: str | None) -> ToolCall:
        own_name, tool = (name, None) if original is None else (original.name, original.given)
        try:
            if isinstance(arguments, str):
                given = read_exactly(arguments, unique_names=True) if arguments.strip() else None
            else:
                given = deepcopy(arguments)  # the call may run long after the caller has changed its own
            given = with_json_text_read(given, {"type": "object"})
            if not isinstance(given := {} if given is None else given, dict):
                return ToolCall(id, own_name, {}, name, "The arguments must be a JSON object.", tool)
            if original is None:
                return ToolCall(id, name, given, name, self._unknown(name))
            given = {original.argument_names.get(key, key): value for key, value in given.items()}
            given = with_json_text_read(given, original.schema)
            without_nulls = without_added_nulls(given, [original.schema], original.schema)
            has_stray_nulls = without_nulls != given
        except (ValueError, RecursionError) as error:
            return ToolCall(id, own_name, {}, name, f"The arguments cannot be read as JSON: {error}.", tool)
        # A null that the schema forbids may mean "left out", or "where this is empty". Dropped from a filter, the
        # second would widen what the tool changes.
        if has_stray_nulls and (_is_read_only(original.offered) or self._told_to_write_null(original.offered)):
            given, has_stray_nulls = without_nulls, False
        if (problem := _misfit(given, original.schema)) and has_stray_nulls:
            problem += ' A null is not taken for "left out".'
        return ToolCall(id, own_name, given, name, problem, tool)

    @cached_property
    def _index(self) -> SearchIndex:
        return SearchIndex(self.tools)

    def _kept(self) -> KeptResults | None:
        return self._budget.kept or _KEPT_BY_TASK.get()

    def _keeping(self) -> KeptResults:
        if (kept := self._kept()) is None:
            _KEPT_BY_TASK.set(kept := KeptResults(offered=False))
        return kept

    def _is_always_offered(self, tool: _Original) -> bool:
        return is_always_offered(self._budget, tool.offered.name, tool.name, tool.given.original.name)

    def _told_to_write_null(self, tool: types.Tool) -> bool:
        """A search shows each schema as it is."""
        return any(each is tool for each in self._shown) and self._offers_null(tool)

    def _offers_null(self, tool: types.Tool) -> bool:
        """Whether the tool's definition told the model to write null for an argument that it leaves out."""
        return False

    def _unknown(self, name: str) -> str:
        name = name[:100]
        similar = [each for each in self._originals if each.endswith(f"__{name}")]
        similar = similar or get_close_matches(name, self._originals)
        advice = f" Did you mean {' or '.join(similar[:3])}?" if similar else ""
        return f"There is no tool {name!r}.{advice}" + (f" Use {self._own.search.name}." if self.hidden else "")


def _misfit(arguments: Json, schema: Json) -> str | None:
    try:
        flaw = Schema(schema, skip_unusable=True).flaw(arguments)
    except (LimitError, ProtocolError):
        return None  # the server will judge
    return None if flaw is None else f"The arguments do not fit the tool's schema: {flaw}."


def _is_read_only(tool: types.Tool) -> bool:
    return (tool.to_wire().get("annotations") or {}).get("readOnlyHint") is True


def _is_for_model(tool: types.Tool) -> bool:
    """A host must keep from the model a tool whose visibility lacks "model" (MCP Apps, Visibility)."""
    ui = (tool.meta or {}).get("ui")
    visibility = ui.get("visibility") if isinstance(ui, dict) else None
    return visibility is None or "model" in (visibility if isinstance(visibility, list) else [visibility])


def accepted_name(name: str, rule: re.Pattern[str]) -> str:
    """The name, or one made from it that follows the rule. Stored conversations hold these: never change how."""
    if rule.fullmatch(name):
        return name
    words = "_".join(re.findall("[A-Za-z0-9]+", name))
    digest = sha256(json.dumps(name).encode()).hexdigest()[:12]
    return (words if words[:1].isalpha() else f"_{words}")[:51] + f"_{digest}"
