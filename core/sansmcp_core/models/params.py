"""What the params of requests have in common. The client writes its own as plain dicts, and so seldom loads this."""

from typing import Any

from .base import Model, model, wire

RequestParamsMeta = dict[str, Any]


@model
class RequestParams(Model):
    """What the params of every request may have."""

    meta: RequestParamsMeta | None = wire(default=None, key="_meta")


@model
class PaginatedRequestParams(RequestParams):
    """The params of a list request. With no `cursor` it asks for the first page."""

    cursor: str | None = None
