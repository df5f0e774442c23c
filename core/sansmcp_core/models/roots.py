"""The folders that a client invites a server to work in."""

from typing import Any, Literal

from sansmcp_core.protocol.revisions import SINCE_2025_06

from .answers import Answer
from .base import Model, model, tag, wire
from .params import RequestParams


@model
class Root(Model):
    """A folder or file that the server may work in, as a file:// URI."""

    uri: str
    name: str | None = None
    meta: dict[str, Any] | None = wire(default=None, key="_meta", span=SINCE_2025_06)


@model
class ListRootsRequest(Model):
    """A `roots/list` request."""

    method: Literal["roots/list"] = tag(default="roots/list")
    params: RequestParams | None = None


@model
class ListRootsResult(Answer):
    """The result of `roots/list`."""

    roots: list[Root]
