"""A server's JSON Schema, read and checked within bounds and without fetching anything."""

import json
from functools import cached_property
from typing import Any

from sansmcp_core.protocol.config import Limits
from sansmcp_core.protocol.errors import LimitError, ProtocolError, excerpt, refused_by_strict
from sansmcp_core.protocol.jsonrpc import Json, deeper_than

from .checking import Check
from .meter import Meter
from .native import Native
from .patterns import Patterns
from .reading import Reading, definitions_of, parts_of

MOST_EXPLAINING = 300_000  # steps to say where a value fails, once it is known that it does
MOST_DEPARTURES = 10  # told in one error


class Schema:
    """A JSON Schema from a server, which can be used without trusting it. It serves one thread at a time.

    Raises `LimitError` or `ProtocolError`, with a message that begins with `what`, if the schema cannot be used.
    `strict` also refuses the departures from the standard that are otherwise put right.
    """

    def __init__(
        self, source: Any, limits: Limits | None = None, what: str = "The schema", *, strict: bool = False
    ) -> None:
        self._limits = limits = limits or Limits()
        self._what = what
        self._patterns = Patterns(strict)
        if not isinstance(source, dict | bool):
            raise ProtocolError(f"{what} is not a JSON Schema")
        if deeper_than(source, limits.max_schema_depth):
            raise LimitError(f"{what} is nested over {limits.max_schema_depth} deep (Limits.max_schema_depth)")
        if len(text := json.dumps(source)) > limits.max_schema_bytes:
            raise LimitError(f"{what} is over {limits.max_schema_bytes:,} bytes (Limits.max_schema_bytes)")
        try:
            reading = Reading(json.loads(text), strict)
            self._definitions = definitions_of(reading.normalized)
            departures = [*reading.departures, *self._invalid_patterns()] if strict else []
        except RecursionError:
            raise LimitError(f"{what} is nested deeper than Python can follow (Limits.max_schema_depth)") from None
        except LimitError as error:
            raise LimitError(f"{what} cannot be used: {error.message}") from None
        except ValueError as error:
            raise ProtocolError(f"{what} cannot be used: {excerpt(str(error), 300)}") from error
        if departures:
            told, rest = departures[:MOST_DEPARTURES], departures[MOST_DEPARTURES:]
            more = f"; and {len(rest):,} more" if rest else ""
            raise refused_by_strict(f"{what} departs from JSON Schema: {'; '.join(told)}{more}")

    def normalized(self) -> Json:
        """A copy in plain JSON Schema 2020-12, whatever the dialect and quirks of the source.

        It has only standard keywords, and each `$ref` is "#" or points to a member of the root's `$defs`.
        """
        copied: Json = json.loads(json.dumps(self._definitions["#"]))
        return copied

    def flaw(self, value: Any) -> str | None:
        """Where and how a JSON value does not fit, or None if it fits.

        Raises `LimitError` if finding out costs too much, and `ProtocolError` if it needs a pattern that is invalid.
        """
        most = self._limits.max_schema_steps
        fits = None
        try:
            if fits := self._native.verdict(value, Meter(value, most)):
                return None
            meter = Meter(value, most if fits is None else min(most, MOST_EXPLAINING))
            misfit = Check(self._definitions, self._patterns, meter).visit(self._definitions["#"], value)
            return None if misfit is None else str(misfit)
        except RecursionError:
            failure: LimitError | ProtocolError = LimitError("checking goes deeper than Python can follow")
        except (LimitError, ProtocolError) as error:
            failure = error
        if fits is False:
            return "at a place too far in to be named"
        raise type(failure)(f"{self._what} cannot be checked: {failure.message}")

    @cached_property
    def _native(self) -> Native:
        return Native(self._definitions, self._patterns, self._limits.max_schema_steps)

    def _invalid_patterns(self) -> list[str]:
        flaws = []
        for part in parts_of(self._definitions["#"]):
            for pattern in part.get("pattern"), *part.get("patternProperties", ()):
                try:
                    if pattern is not None:
                        self._patterns.verify(pattern)
                except ProtocolError as error:
                    flaws.append(error.message)
        return flaws
