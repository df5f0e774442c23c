"""Walking a paged list, for any driver to step through."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from sansmcp_core.client import calls
from sansmcp_core.client.runner import Runner
from sansmcp_core.client.shared import Shared
from sansmcp_core.protocol.call import BuiltIn, Request, Steps
from sansmcp_core.protocol.config import Limits
from sansmcp_core.protocol.errors import (
    INVALID_PARAMS,
    ConnectionClosedError,
    MCPError,
    ProtocolError,
    ServerError,
    refused_by_strict,
)

from .cursors import Cursors

T = TypeVar("T")


class _StaleCursorError(ConnectionClosedError):
    """The session that gave a cursor has ended."""


class Pages(Generic[T]):
    """A walk over the pages of a list, which each `iter_` builder of `requests` returns.

    While `next_request` gives one, submit it, and pass its result or `MCPError` to `take`.

    With `allow_partial`, a list that would never end stops with a warning and repeats no item, unless `strict` is set.
    """

    def __init__(self, request: Callable[..., Request[Any]], items: str, allow_partial: bool = False) -> None:
        self._allow_partial = allow_partial
        self._request = request
        self._items = items
        self._cursors = Cursors()
        self._given: set[str] = set()
        self._restarted = self._ended = False
        self._server: object = None  # the negotiation that the cursor comes from
        self._account: object = None  # the account that the cursor was given to

    def next_request(self, limits: Limits) -> Request[Any] | None:
        """The request for the next page, or None after the last. Raises `MCPError` if the pages would never end."""
        if self._ended:
            return None
        request = self._request(cursor=self._cursors.current)
        self._cursors.use(request.method, limits)
        request.procedure = BuiltIn(partial(self._fetch, request.procedure, limits))
        return request

    def _fetch(self, procedure: Any, limits: Limits, run: Runner[Any], shared: Shared) -> Steps[Any]:
        yield from run.connected()
        self._check_session(run)
        page = yield from calls.steps_of(procedure, run, shared)
        self._check_session(run)
        self._server, self._account = run.connection.server, run.connection.account
        if isinstance(page, dict) and not isinstance(page.get(self._items), list):  # a model is checked when read
            raise ProtocolError(f"The result of {run.request.method} has no list of {self._items}", page)
        if run.port.config.strict and self._is_back_at_top(page):
            raise refused_by_strict(f"{run.request.method} ends with an empty cursor, where it should have none")
        if self._allow_partial and not run.port.config.strict and self._has_more(page):
            if (error := self._cursors.objection(_next_cursor(page), run.request.method, limits)) is not None:
                run.port.warn("pages", f"{error.message}; the list may be incomplete")
                self._ended = True
        return page

    def _has_more(self, page: Any) -> bool:
        return _next_cursor(page) is not None and not self._is_back_at_top(page)

    def _is_back_at_top(self, page: Any) -> bool:
        """An empty cursor is a real one, but Go also writes it for none. Such a server then starts from the top."""
        return (
            self._cursors.current == ""
            and self._cursors.was_used(_next_cursor(page))
            and self._given >= set(map(_identity, _member(page, self._items)))
        )

    def _check_session(self, run: Runner[Any]) -> None:
        """A cursor is one account's, and in the handshake era it ends with its session."""
        connection = run.connection
        is_new_session = self._server is not connection.server and not connection.modern
        if self._cursors.current is not None and (is_new_session or self._account is not connection.account):
            raise _StaleCursorError(f"The server's session ended amid the pages of {run.request.method}")

    def take(self, outcome: Any) -> list[T]:
        """The page's items. If the server has dropped its cursor the walk starts over, once, and repeats no item."""
        cursor = self._cursors.current
        if isinstance(outcome, MCPError):
            dropped = isinstance(outcome, ServerError) and outcome.code == INVALID_PARAMS and cursor is not None
            if self._restarted or not (dropped or isinstance(outcome, _StaleCursorError)):
                raise outcome
            self._restarted, self._cursors = True, Cursors()
            return []
        if self._is_back_at_top(outcome):
            self._ended = True
            return []
        items: list[T] = _member(outcome, self._items)
        if not self._cursors.advance(_next_cursor(outcome)):
            self._ended = True
        if self._restarted or self._allow_partial:
            items = [item for item in items if _identity(item) not in self._given]
        self._given.update(map(_identity, items))
        return items


def _member(page: Any, name: str) -> Any:
    """A page is a model or, for a method that has none, a dict."""
    return page.get(name) if isinstance(page, dict) else getattr(page, name)


def _next_cursor(page: Any) -> Any:
    cursor = _member(page, "nextCursor")
    return cursor if isinstance(cursor, str) else None


def _identity(item: Any) -> str:
    """An item with no URI or name, such as one in raw JSON, is known by all that it holds."""
    name = getattr(item, "uri", None) or getattr(item, "uri_template", None) or getattr(item, "name", None)
    return repr(item) if name is None else str(name)
