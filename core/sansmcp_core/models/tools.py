"""Tools, as a server lists them."""

import json
from collections.abc import Mapping
from typing import Any, Literal, Self

from sansmcp_core.protocol.revisions import MODERN_ERA, ONLY_2025_11, SINCE_2025_03, SINCE_2025_06, SINCE_2025_11

from .base import Model, model, wire
from .common import Icon
from .listings import CacheableResult, PaginatedResult


def _describes_object(schema: dict[str, Any], revision: str) -> bool:
    return schema.get("type") == "object"


def _output_schema_fits(schema: dict[str, Any], revision: str) -> bool:
    return revision in MODERN_ERA or _describes_object(schema, revision)


@model
class ToolAnnotations(Model):
    """A server's own claims about a tool, to be believed only as far as the server is."""

    title: str | None = None
    read_only_hint: bool | None = None
    destructive_hint: bool | None = None
    idempotent_hint: bool | None = None
    open_world_hint: bool | None = None


@model
class ToolExecution(Model):
    """Whether a tool of 2025-11-25 may, or must, be run as a task."""

    task_support: Literal["forbidden", "optional", "required"] | None = None


@model
class Tool(Model):
    """Something that `call_tool` can run. Its arguments must fit `input_schema`."""

    name: str
    title: str | None = wire(default=None, span=SINCE_2025_06)
    description: str | None = None
    input_schema: dict[str, Any] = wire(fits=_describes_object)
    output_schema: dict[str, Any] | None = wire(default=None, span=SINCE_2025_06, fits=_output_schema_fits)
    annotations: ToolAnnotations | None = wire(default=None, span=SINCE_2025_03)
    execution: ToolExecution | None = wire(default=None, span=ONLY_2025_11)
    icons: list[Icon] | None = wire(default=None, span=SINCE_2025_11)
    meta: dict[str, Any] | None = wire(default=None, key="_meta", span=SINCE_2025_06)

    @property
    def fingerprint(self) -> str:
        """A SHA-256 of the name, description, schemas and annotations. Hosts store it, so no release may change it.

        A model is shown the title of a tool that has no description, so the title then counts in its place. A group
        renames its tools, so for one of those, `approve` sees the fingerprint of `original`.
        """
        from hashlib import sha256  # slow to import, and most programs never ask

        wire = self.to_wire()
        annotations = {key: value for key, value in (wire.get("annotations") or {}).items() if value is not None}
        parts = [self.name, self.description or self.title or "", self.input_schema, self.output_schema, annotations]
        return sha256(json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()).hexdigest()

    @property
    def original(self) -> "Tool":
        """The tool as its server listed it, if this is a `model_copy`, as those of a group are. Otherwise itself."""
        return getattr(self, "_original", self)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy with the fields in `update` replaced, and the same `original`."""
        twin = super().model_copy(update=update, deep=deep)
        object.__setattr__(twin, "_original", self.original)
        return twin


@model
class ListToolsResult(PaginatedResult, CacheableResult):
    """The result of `tools/list`."""

    tools: list[Tool]
