"""The cursors of one walk through a paged list (spec: Utilities, Pagination)."""

from __future__ import annotations

from sansmcp_core.protocol.config import Limits
from sansmcp_core.protocol.errors import LimitError, MCPError, ProtocolError


class Cursors:
    """Tells a list that ends from one that never will. `current` is the next page's cursor, and None for the first."""

    def __init__(self) -> None:
        self.current: str | None = None
        self._used: set[str] = set()

    def use(self, method: str, limits: Limits) -> None:
        """Call it before asking for each page. Raises if the walk must stop."""
        if self.current is not None:
            if (error := self.objection(self.current, method, limits)) is not None:
                raise error
            self._used.add(self.current)

    def objection(self, cursor: str, method: str, limits: Limits) -> MCPError | None:
        """Why the walk must not go on to this cursor, if it must not."""
        if self.was_used(cursor):
            return ProtocolError(f"{method} gave the same cursor twice, so its pages would never end")
        if len(self._used) + 1 >= limits.max_pages:
            return LimitError(f"{method} has over {limits.max_pages} pages (Limits.max_pages)")
        return None

    def was_used(self, cursor: str | None) -> bool:
        return cursor in self._used

    def advance(self, next_cursor: object) -> bool:
        """Take a page's `nextCursor`, and say whether there is another page."""
        self.current = next_cursor if isinstance(next_cursor, str) else None
        return self.current is not None
