"""The parts that the results of every feature are made of."""

from typing import Any, Literal

from sansmcp_core.protocol.revisions import ALWAYS, MODERN_ERA, SINCE_2025_06, SINCE_2025_11

from .base import Model, model, wire

Role = Literal["user", "assistant"]
RequestId = str | int
ProgressToken = str | int
IconTheme = Literal["light", "dark"]


@model
class Icon(Model):
    """An image that stands for a tool, prompt, resource or program. `src` is a URL or a data URI."""

    src: str
    mime_type: str | None = None
    sizes: list[str] | None = None
    theme: IconTheme | None = None


@model
class Implementation(Model):
    """A client's or a server's account of itself."""

    name: str
    version: str = wire(default="", required=ALWAYS)
    title: str | None = wire(default=None, span=SINCE_2025_06)
    description: str | None = wire(default=None, span=SINCE_2025_11)
    website_url: str | None = wire(default=None, span=SINCE_2025_11)
    icons: list[Icon] | None = wire(default=None, span=SINCE_2025_11)


@model
class Result(Model):
    """Any result. Used by itself, it has the members in `extra`."""

    meta: dict[str, Any] | None = wire(default=None, key="_meta")
    result_type: str = wire(default="complete", span=MODERN_ERA, required=MODERN_ERA)


class EmptyResult(Result):
    """Success, with nothing to tell."""
