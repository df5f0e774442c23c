"""What the results of listings share: pages, and leave to cache them."""

from typing import Literal

from sansmcp_core.protocol.revisions import MODERN_ERA

from .base import model, wire
from .common import Result


@model
class PaginatedResult(Result):
    """One page of a list. `next_cursor` is None on the last."""

    next_cursor: str | None = None


@model
class CacheableResult(Result):
    """A result that says how long it may be kept, and whether other users may be given it."""

    ttl_ms: int = wire(default=0, span=MODERN_ERA, required=MODERN_ERA)
    cache_scope: Literal["public", "private"] = wire(default="private", span=MODERN_ERA, required=MODERN_ERA)
