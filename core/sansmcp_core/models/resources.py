"""Listing and reading resources. `Resource` and its contents are in `content`, since blocks hold them."""

from typing import Any

from sansmcp_core.protocol.revisions import SINCE_2025_06, SINCE_2025_11

from .base import Model, model, wire
from .common import Icon
from .content import Annotations, BlobResourceContents, Resource, TextResourceContents
from .input_params import InputResponseRequestParams
from .listings import CacheableResult, PaginatedResult


@model
class ResourceTemplate(Model):
    """A family of resources, whose URIs fit an RFC 6570 template."""

    uri_template: str
    name: str
    title: str | None = wire(default=None, span=SINCE_2025_06)
    description: str | None = None
    mime_type: str | None = None
    icons: list[Icon] | None = wire(default=None, span=SINCE_2025_11)
    annotations: Annotations | None = None
    meta: dict[str, Any] | None = wire(default=None, key="_meta", span=SINCE_2025_06)


@model
class ListResourcesResult(PaginatedResult, CacheableResult):
    """The result of `resources/list`."""

    resources: list[Resource]


@model
class ListResourceTemplatesResult(PaginatedResult, CacheableResult):
    """The result of `resources/templates/list`."""

    resource_templates: list[ResourceTemplate]


@model
class ReadResourceRequestParams(InputResponseRequestParams):
    """The params of `resources/read`."""

    uri: str


@model
class ReadResourceResult(CacheableResult):
    """The result of `resources/read`."""

    contents: list[TextResourceContents | BlobResourceContents]
