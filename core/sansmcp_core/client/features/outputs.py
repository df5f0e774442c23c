"""Checks tools' results against their output schemas. A schema that cannot be used does not cost the tool."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from attrs import define

from sansmcp_core.client.connection import Connection
from sansmcp_core.protocol.errors import LimitError, ProtocolError, excerpt, refused_by_strict
from sansmcp_core.protocol.jsonrpc import Json

if TYPE_CHECKING:
    from sansmcp_core.jsonschema.schema import Schema

SKIPPING = "validate_tool_results=False skips the check"


@define(eq=False, repr=False)
class _PreparedSchema:
    text: str
    schema: Schema | None = None  # None if it cannot be used
    warned: bool = False  # the application has been told that results go unchecked
    skips_told: int = 0


class Outputs:
    """The output schemas of the tools that have been called, each read once for as long as its text stays the same."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._prepared: dict[str, _PreparedSchema] = {}
        self._warned_of_no_engine = False

    def prepare(self, name: str, text: str, result: Json | None = None) -> _PreparedSchema:
        """If the schema is refused, the error has the `result` that it was wanted for as its data."""
        if (prepared := self._prepared.get(name)) is not None and prepared.text == text:
            return prepared
        # Imported here, since many programs never call a tool that has an output schema.
        from sansmcp_core.jsonschema.reading import ExternalReferenceError
        from sansmcp_core.jsonschema.schema import Schema

        config, what = self._connection.config, f"The output schema of {excerpt(name)!r}"
        prepared = _PreparedSchema(text)
        try:
            prepared.schema = Schema(
                json.loads(text), config.limits, what, strict=config.strict, skip_unusable=not config.strict
            )
        except (LimitError, ProtocolError) as error:
            if isinstance(error.__cause__, ExternalReferenceError):
                raise ProtocolError(f"{error.message}; {SKIPPING}", result) from None
            self._go_unchecked(prepared, error, result)
        if len(self._prepared) > config.limits.max_known_tools:
            self._prepared.clear()
        self._prepared[name] = prepared
        return prepared

    def flaw(self, name: str, text: str, result: Json) -> str | None:
        """How a result departs from the schema whose JSON is `text`, if it is found to."""
        prepared = self.prepare(name, text, result)
        if prepared.schema is None:
            return None
        if "structuredContent" not in result:
            return "it has no structured content"
        try:
            return prepared.schema.flaw(result["structuredContent"])
        except (LimitError, ProtocolError) as error:
            self._go_unchecked(prepared, error, result)
            return None
        finally:
            if len(skipped := prepared.schema.skipped) > prepared.skips_told:
                self._tell_of_skips(name, skipped[prepared.skips_told :])
                prepared.skips_told = len(skipped)

    def _tell_of_skips(self, name: str, reasons: list[str]) -> None:
        from sansmcp_core.jsonschema.patterns import NO_ENGINE

        if NO_ENGINE in reasons and not self._warned_of_no_engine:
            self._warned_of_no_engine = True
            self._connection.port.warn("schema", "jsonschema-rs is not installed, so no pattern in a schema is checked")
        if own := [reason for reason in reasons if reason != NO_ENGINE]:
            text = f"Part of the output schema of {excerpt(name)!r} is not checked: {excerpt('; '.join(own), 300)}"
            self._connection.port.warn("schema", text)

    def _go_unchecked(self, prepared: _PreparedSchema, error: LimitError | ProtocolError, result: Json | None) -> None:
        if self._connection.config.strict:
            if isinstance(error, LimitError):
                raise LimitError(f"{error.message}; {SKIPPING}", result) from None
            if error.strict:
                error.data = result
                raise error
            raise refused_by_strict(error.message, result) from None
        if not prepared.warned:
            prepared.warned = True
            self._connection.port.warn("schema", f"{error.message}. Such results go unchecked")
