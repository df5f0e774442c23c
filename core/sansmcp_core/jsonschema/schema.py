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
from .reading import Loss, Reading, definitions_of, parts_of
from .skipping import widen

MOST_EXPLAINING = 300_000  # steps to say where a value fails, once it is known that it does
MOST_DEPARTURES = 10  # told in one error


class Schema:
    """A JSON Schema from a server, which can be used without trusting it. It serves one thread at a time.

    Raises `LimitError` or `ProtocolError`, with a message that begins with `what`, if the schema cannot be used.
    `strict` also refuses the departures from the standard that are otherwise put right.
    With `skip_unusable`, a keyword that cannot be used is not checked, and the rest is. `skipped` says why; a pattern
    gets there when a value first needs it.

    A client checks tools' results in that way, and under its own `strict` makes none of these allowances:

    - An unusable keyword may be invalid, or a reference with no single target. What depends on it, such as a `not`
      around it, is skipped too, so no valid value is refused.
    - The quirks of generated schemas are understood: a `$ref` that is not escaped, `null` for an unset keyword, `[]`
      for `{}`, an older dialect's `items` or `exclusiveMinimum`, and OpenAPI's `nullable`.
    - A string fits a pattern if it does as ECMA-262 reads it, or as pydantic does, where the classes for words and
      digits are Unicode. `sansmcp doctor` lists the schemas that need an allowance, except for this one, which only a
      value can show.

    The dialects are 2020-12 (the default), 2019-09, and drafts 7, 6 and 4. `format` and the `content` keywords are not
    checked. A `$ref` to a dialect's own schema asks only for an object or a boolean. No `$ref` is fetched from the
    network or the disk, and a client refuses a schema that needs one: before the tool runs, if it has been listed. A
    schema in another dialect, or past `Limits`, leaves its tool's results unchecked, with one warning.

    jsonschema-rs gives the verdict where its work is sure to be linear in the value, as it is for most schemas. The
    rest is checked here, in counted steps: patterns (at their worst case), `uniqueItems`, `multipleOf`, and the whole
    of a schema with a recursive union, `patternProperties`, an `unevaluated` keyword or very many references. A value
    may take 50,000 steps and 20 more for each of its bytes, up to `Limits.max_schema_steps`. A schema's patterns may
    compile to 48 MiB in all, and any more are skipped. A browser has no jsonschema-rs, so there patterns are skipped.

    `map_subschemas` and `follow_ref` walk a schema.
    """

    def __init__(
        self,
        source: Any,
        limits: Limits | None = None,
        what: str = "The schema",
        *,
        strict: bool = False,
        skip_unusable: bool = False,
    ) -> None:
        self._limits = limits = limits or Limits()
        self._what = what
        self._patterns = Patterns(strict)
        self._may_skip_patterns = skip_unusable
        if not isinstance(source, dict | bool):
            raise ProtocolError(f"{what} is not a JSON Schema")
        if deeper_than(source, limits.max_schema_depth):
            raise LimitError(f"{what} is nested over {limits.max_schema_depth} deep (Limits.max_schema_depth)")
        if len(text := json.dumps(source)) > limits.max_schema_bytes:
            raise LimitError(f"{what} is over {limits.max_schema_bytes:,} bytes (Limits.max_schema_bytes)")
        try:
            reading = Reading(json.loads(text), strict, skip_unusable)
            if reading.losses:
                widen(reading.normalized, reading.losses)
            self.skipped = [*reading.skipped]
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
        if self._may_skip_patterns and self._skip_patterns():
            return self.flaw(value)
        if fits is False:
            return "at a place too far in to be named"
        raise type(failure)(f"{self._what} cannot be checked: {failure.message}")

    @cached_property
    def _native(self) -> Native:
        return Native(self._definitions, self._patterns, self._limits.max_schema_steps)

    def _skip_patterns(self) -> bool:
        """Take out all the patterns that cannot be used, and say whether there were any. It is done only once."""
        self._may_skip_patterns = False
        flaws: dict[str, None] = {}

        def is_usable(pattern: str) -> bool:
            try:
                self._patterns.matches(pattern, "", Meter("", self._limits.max_schema_steps))
            except (LimitError, ProtocolError) as error:
                flaws[error.message] = None
                return False
            return True

        losses = []
        for part in parts_of(self._definitions["#"]):
            if "pattern" in part and not is_usable(part["pattern"]):
                del part["pattern"]
                losses.append(Loss(part, "pattern"))
            for pattern in [each for each in part.get("patternProperties", ()) if not is_usable(each)]:
                del part["patternProperties"][pattern]
                losses.append(Loss(part, "patternProperties"))
        if losses:
            widen(self._definitions["#"], losses)
            self.skipped += flaws
            vars(self).pop("_native", None)  # it was compiled with them
        return bool(losses)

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
