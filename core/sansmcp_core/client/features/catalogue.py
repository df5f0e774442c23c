"""What the client knows of the server's tools: their output schemas, and their support for tasks."""

from __future__ import annotations

import json
from math import inf
from typing import Any, NamedTuple

from sansmcp_core import models
from sansmcp_core.client.connection import Connection
from sansmcp_core.client.exchange import exchange
from sansmcp_core.client.runner import Runner
from sansmcp_core.client.runners import Runners
from sansmcp_core.machine.account import AccountChangedError
from sansmcp_core.protocol.call import Call, Steps
from sansmcp_core.protocol.errors import TransportError, excerpt, refused_by_strict
from sansmcp_core.protocol.headers import Mirror
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.numbers import read_exactly, write_exactly
from sansmcp_core.protocol.tool_rules import verdict_on

from .cache import NO_SCOPE, Cache, Scope, is_public, meta_that_matters
from .cursors import Cursors
from .outputs import Outputs

LOOKUP_WAIT = 10.0  # seconds that a call waits for a listing which it did not ask for
LOOKUP_PAUSE = 60.0  # seconds before the client lists the tools again after a listing has failed
MAX_LISTINGS = 3  # for one call, of a server that announces a change during each
MAX_SCOPES = 16  # sets of a call's own headers and `meta` whose tools are remembered


class KnownTool(NamedTuple):
    """All that is kept of a tool. Keeping the rest alive would make the garbage collector walk it."""

    output_schema: str | None = None  # as JSON text, since the caller may edit the listed one
    execution: Any = None
    definition: str | None = None  # the whole, as JSON text, once something has needed one


PLAIN = KnownTool()


class Catalogue:
    """Learns from every listing that passes, and lists the tools itself when a call needs one that it lacks."""

    def __init__(self, connection: Connection, runners: Runners, cache: Cache) -> None:
        self._connection = connection
        self._runners = runners
        self._cache = cache
        self._tools: dict[str, KnownTool] = {}
        self._stamp = connection.account.stamp  # the tools are forgotten when the account's stamp changes
        self._outputs = Outputs(connection)
        self._listing: Runner[Any] | None = None
        self._paused_until = -inf
        self._mirror = connection.mirror
        self._public: Catalogue | None = None  # set on a single call's catalogue: the session's `_public_tools`
        self._public_tools: Catalogue | None = None  # listed as public, so calls by unknown users may share them
        self._server_marks_headers = False
        self._first = self  # the session's own catalogue
        self._has_listed = False  # read on `_first` only: some listing has passed through the transport
        self._keeps_definitions = connection.config.keep_tools or connection.config.approval  # on `_first` only
        self._changes = 0  # likewise
        self._is_relearning = False
        self._scope = NO_SCOPE
        self._meta: Json | None = None  # sent with the listings that this catalogue asks for
        self._scoped: dict[Scope, Catalogue] = {}  # least recently used first

    def for_scope(self, run: Runner[Any], scope: Scope) -> Catalogue:
        """The catalogue of the calls with these headers and this `meta`."""
        scoped = self._scoped.pop(scope, None)
        if scoped is None:
            scoped = self._empty(None)
            scoped._scope, scoped._meta = scope, meta_that_matters(run.request)
        self._scoped[scope] = scoped
        if len(self._scoped) > MAX_SCOPES:
            del self._scoped[next(iter(self._scoped))]
        run.use_mirror(scoped._mirror)
        return scoped

    def for_one_call(self, run: Runner[Any]) -> Catalogue:
        """A catalogue for a call whose user is unknown. It shares with other calls only what is listed as public."""
        self._public_tools = self._public_tools or self._empty(None)
        run.use_mirror(self._public_tools._mirror)
        return self._empty(self._public_tools)

    def _empty(self, public: Catalogue | None) -> Catalogue:
        empty = Catalogue(self._connection, self._runners, self._cache)
        empty._public, empty._mirror = public, Mirror(self._connection.port.limits.max_known_tools)
        empty._first = self._first
        empty._scope, empty._meta = self._scope, self._meta
        empty._outputs = self._outputs  # safe to share: a compiled schema is found by its whole text
        return empty

    def get(self, name: str) -> KnownTool | None:
        if self._stamp is not self._connection.account.stamp:  # another person may be offered other tools
            self.forget()
        known = self._tools.get(name)
        if known is None and self._cache.is_shared and self._connection.modern:
            self._take_cached()
            known = self._tools.get(name)
        return self._public.get(name) if known is None and self._public else known

    def definition(self, name: str) -> str | None:
        """The tool as it was last listed, for `read_tool`."""
        return (self.get(name) or PLAIN).definition

    def peek(self, name: str) -> str | None:
        """As `definition`, but it changes nothing, so any thread may ask."""
        return self._tools.get(name, PLAIN).definition if self._stamp is self._connection.account.stamp else None

    def _take_cached(self) -> None:
        """Learn from a public listing that another user has fetched."""
        cursors = Cursors()
        while not cursors.was_used(cursors.current):
            cursors.use("tools/list", self._connection.port.limits)
            slot = self._cache.slot("tools/list", self._params_of(cursors), self._connection.account, self._scope)
            if slot is None or (page := self._cache.get(slot)) is None:
                return
            if not cursors.advance(self.take(page).get("nextCursor")):
                return

    def lacks_marks(self, name: str) -> bool:
        """Whether the tool may have header marks that this call can only learn from a listing of its own."""
        return self._public is not None and self._public._server_marks_headers and self.get(name) is None

    def forget_definitions(self) -> None:
        """Changes may have been missed. What results are checked by can stay, since a misfit has it listed again."""
        if self._first._keeps_definitions:
            self.forget()

    def forget(self) -> None:
        self._first._changes += 1
        self._tools = {}
        self._stamp = self._connection.account.stamp
        self._paused_until = -inf
        if self._public_tools is not None:
            self._public_tools.forget()
        for scoped in self._scoped.values():
            scoped.forget()

    @property
    def changes(self) -> int:
        """A count that rises whenever the tools may have changed."""
        return self._first._changes

    def take(self, page: Json, changes: int | None = None) -> Json:
        """Note the tools of one page, and return it with their schemas put right and no invalid header marks.

        `changes` is that count when the page was asked for. A page that a change has overtaken vouches for nothing.
        """
        keeps_definitions = self._first._keeps_definitions and changes in (None, self.changes)
        if self._public is not None and self._connection.modern and is_public(page):
            page = self._public.take(page, changes)
        listed = page.get("tools")
        if not isinstance(listed, list):
            return page
        connection = self._connection
        if self._stamp is not connection.account.stamp:
            self.forget()
        if len(self._tools) > connection.port.limits.max_known_tools:
            self._tools = {}
        self._first._has_listed = True
        needs_marks = connection.binding.mirrors_headers or self._is_relearning
        if connection.modern and needs_marks and (flaws := self._mirror.learn(listed)):
            for index, flaw in flaws.items():
                if verdict_on(listed[index]["name"], connection.config.tool_rules) == "deny":
                    continue
                text = f"The tool {excerpt(listed[index]['name'])!r} is left out: {flaw}"
                if connection.config.strict:
                    raise refused_by_strict(text)
                connection.port.warn("list", text)
            listed = [tool for index, tool in enumerate(listed) if index not in flaws]
            page = {**page, "tools": listed}
        if self._public is not None and self._mirror.has_marks:
            self._public._server_marks_headers = True
        known, has_odd_schemas = dict(self._tools) if self._cache.is_shared else self._tools, False
        for tool in listed:
            if type(tool) is dict and type(name := tool.get("name")) is str:
                schema, execution = tool.get("outputSchema"), tool.get("execution")
                if schema is None and execution is None and not keeps_definitions:
                    known[name] = PLAIN
                else:
                    whole = write_exactly(_with_readable_schemas(tool)) if keeps_definitions else None
                    known[name] = KnownTool(None if schema in (None, []) else json.dumps(schema), execution, whole)
                    has_odd_schemas |= schema is not None and type(schema) is not dict
                if type(tool.get("inputSchema")) is not dict:
                    has_odd_schemas = True
        if self._cache.is_shared:
            self._tools = self._cache.one_copy_of(known)
        if has_odd_schemas and not connection.config.strict:
            return {**page, "tools": [_with_readable_schemas(tool) for tool in listed]}
        return page

    def refresh(self, run: Runner[Any]) -> Steps[Call[Any]]:
        """List the tools anew. Calls that want this at once share one listing, and go on without if it fails."""
        if self._listing is None or self._listing.call.done:
            self._cache.invalidate("tools/list")  # or a stale page would undo what is learned now
            # It has a parent because a driver may take credentials from the caller's context.
            self._listing = self._runners.spawn(self._list_all, "tools/list", LOOKUP_WAIT, parent=run)
        listing = self._listing.call
        run.use_mirror(self._mirror)
        yield from run.sleep(min(LOOKUP_WAIT, run.deadline.seconds), unless=self._listing)
        if isinstance(listing.error, AccountChangedError):  # the call's own request would end likewise
            raise listing.error.copy()
        if listing.error is not None or not listing.done:
            why = listing.error or "it is slow"
            run.port.warn("lookup", f"The tools could not be listed, so a call goes on without its schemas: {why}")
        return listing

    def relearn_marks(self, run: Runner[Any]) -> Steps[bool]:
        """List the tools after a header mismatch. False if there is no knowing which headers the call had.

        Behind a custom transport a `Relay` may set them, from the listings that pass. Before the first it sets none.
        """
        is_known = self._connection.binding.mirrors_headers or not self._first._has_listed
        self._is_relearning = True
        try:
            yield from self.refresh(run)
        finally:
            self._is_relearning = False
        return is_known

    def learn(self, run: Runner[Any], name: str) -> Steps[None]:
        """Look for one tool, unless the server has lately failed to list them."""
        if run.port.now < self._paused_until:
            return
        listing = yield from self.refresh(run)
        if listing.done and listing.error is None:
            if name not in self._tools:  # or each call of an unlisted tool would list them all again
                self._tools = {**self._tools, name: PLAIN}
        elif not isinstance(listing.error, TransportError):
            self._paused_until = run.port.now + LOOKUP_PAUSE

    def list_named(self, run: Runner[Any], name: str) -> Steps[list[models.Tool]]:
        """The tools of this name that the server lists now. The listing is part of the call, and so is its failure."""
        self._first._keeps_definitions = True
        for _ in range(MAX_LISTINGS):
            changes = self.changes
            self._cache.invalidate("tools/list")
            listed = yield from self._list_all(run, name)
            if changes == self.changes:  # or the answer may be older than a change
                break
        return [tool for each in listed if (tool := read_tool(write_exactly(each))) is not None]

    def _list_all(self, run: Runner[Any], name: str | None = None) -> Steps[list[Json]]:
        """Learn from every page, and return the tools that have this name."""
        found: list[Json] = []
        cursors = Cursors()
        while not cursors.was_used(cursors.current):
            cursors.use("tools/list", run.port.limits)
            params = self._params_of(cursors)
            may_share = self._cache.is_shared and run.connection.modern
            slot = self._cache.slot("tools/list", params, run.connection.account, self._scope) if may_share else None
            changes = self.changes
            page = yield from exchange(run, "tools/list", params)
            if slot is not None and is_public(page):
                self._cache.put(slot, page)
            page = self.take(page, changes)
            if name is not None and isinstance(listed := page.get("tools"), list):
                found += [tool for tool in listed if type(tool) is dict and tool.get("name") == name]
            if not cursors.advance(page.get("nextCursor")):
                break
        return found

    def _params_of(self, cursors: Cursors) -> Json | None:
        cursor = {} if cursors.current is None else {"cursor": cursors.current}
        return {**cursor, "_meta": self._meta} if self._meta else cursor or None

    def refuse_unusable(self, name: str) -> None:
        """Raise, before the tool runs, if its output schema is one that is refused."""
        if (text := (self.get(name) or PLAIN).output_schema) is not None:
            self._outputs.prepare(name, text)

    def flaw(self, name: str, result: Json) -> str | None:
        """How a result departs from what is known of the tool's output schema, if it does."""
        text = (self.get(name) or PLAIN).output_schema
        return None if text is None else self._outputs.flaw(name, text, result)


def read_tool(definition: str | None) -> models.Tool | None:
    """None for a malformed tool too, which no listing gives the application."""
    try:
        return None if definition is None else models.Tool.from_wire(read_exactly(definition))
    except ValueError:
        return None


def _with_readable_schemas(tool: Any) -> Any:
    """A tool that takes no arguments may come with no input schema, or with the [] that PHP writes for {}."""
    if type(tool) is not dict:
        return tool
    readable = {key: value for key, value in tool.items() if key != "outputSchema" or type(value) is dict}
    if tool.get("inputSchema") in (None, []):
        readable["inputSchema"] = {"type": "object"}
    return readable
