"""The two subsets of JSON Schema that providers hold a tool to: OpenAI's strict mode, and Gemini's.

Each starts from a schema that `portable` has made.
"""

from graphlib import CycleError, TopologicalSorter
from typing import Any

from sansmcp_core import map_subschemas

from .refusals import NEEDS_ESCAPING
from .schemas import (
    TYPE_NAMES,
    Json,
    allows_null,
    as_object,
    in_words,
    only_declared_required,
    references,
    simplified,
    types_of,
)

IN_BOTH = {"$defs", "$ref", "type", "title", "description", "format", "enum", "anyOf", "minimum", "maximum"}
IN_BOTH |= {"items", "minItems", "maxItems", "properties", "required", "additionalProperties"}

# From OpenAI's guide to Structured Outputs, "Supported schemas".
STRICT_KEYWORDS = IN_BOTH | {"pattern", "multipleOf", "exclusiveMinimum", "exclusiveMaximum"}
STRICT_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
MOST_LEVELS = 10
MOST_PROPERTIES = 5000
MOST_ENUM_VALUES = 1000
MOST_CHARACTERS = 120_000  # in the names of properties and definitions, and in the values of enums
LONG_ENUM, MOST_CHARACTERS_IN_LONG_ENUM = 250, 15_000
# These may add to the shapes that a value can take. Without them, strict mode would keep the model from valid calls.
SHAPING = {"allOf", "oneOf", "if", "dependentSchemas", "patternProperties", "prefixItems"}

# From the reference of Gemini's `responseJsonSchema`, the one place where Google lists the keywords that it reads.
GEMINI_KEYWORDS = IN_BOTH | {"prefixItems"}


class _NotStrictError(Exception):
    """Strict mode cannot say what the schema says."""


def for_strict_mode(schema: Json) -> Json | None:
    """The schema for OpenAI's strict mode, where null stands for an argument left out. None if it cannot be had."""
    try:
        return _Strict(schema).convert(schema, 0)
    except _NotStrictError:
        return None


def _need(condition: object) -> None:
    if not condition:
        raise _NotStrictError


class _Strict:
    """Converts one schema, and counts what OpenAI sets limits to."""

    def __init__(self, document: Json) -> None:
        self._document = document
        self._properties = self._enum_values = 0
        self._characters = sum(map(len, document.get("$defs", ())))

    def convert(self, given: Any, level: int) -> Json:
        part = simplified(as_object(given))
        _need(SHAPING.isdisjoint(part))
        if "enum" in part:
            self._count_enum(part["enum"])
        if "anyOf" in part:
            _need(part.keys().isdisjoint(("type", "properties", "items", "$ref")))
        else:
            _need("type" in part or "$ref" in part)
        types = types_of(part)
        if "object" in types:
            # An object with no names is a free map, except at the top, where it is a tool that takes no arguments.
            is_closed = part.get("properties") or level == 0 or "additionalProperties" in part
            _need(is_closed and part.get("additionalProperties", part.get("unevaluatedProperties", False)) is False)
            _need(part.setdefault("properties", {}).keys() >= set(part.get("required", ())))
            _need(not any(map(NEEDS_ESCAPING.search, part["properties"])))
        level += "object" in types or "array" in types
        _need(level <= MOST_LEVELS)
        part.pop("additionalProperties", None)
        strict = map_subschemas(in_words(part, _unknown_to_strict_mode(part)), lambda each: self.convert(each, level))
        if "object" in types:
            self._require_all(strict, part["properties"])
        _need(self._properties <= MOST_PROPERTIES and self._enum_values <= MOST_ENUM_VALUES)
        _need(self._characters <= MOST_CHARACTERS)
        return strict

    def _count_enum(self, values: list[Any]) -> None:
        _need(values and all(type(value) in TYPE_NAMES for value in values))
        characters = sum(len(str(value)) for value in values)
        _need(len(values) <= LONG_ENUM or characters <= MOST_CHARACTERS_IN_LONG_ENUM)
        self._enum_values += len(values)
        self._characters += characters

    def _require_all(self, strict: Json, originals: Json) -> None:
        required = set(strict.get("required", ()))
        for name, original in originals.items():
            if name in required:
                continue
            if allows_null(original, self._document):
                # Null may mean "clear this" where silence means "keep it". Only a default lets the model say both.
                _need("default" in original)
            else:
                strict["properties"][name] = _or_null(strict["properties"][name])
        strict.update(required=list(originals), additionalProperties=False)
        self._properties += len(originals)
        self._characters += sum(map(len, originals))


def _unknown_to_strict_mode(part: Json) -> set[str]:
    unknown = part.keys() - STRICT_KEYWORDS
    if part.get("format") not in STRICT_FORMATS or "string" not in types_of(part):
        unknown.add("format")
    return unknown


def _or_null(part: Json) -> Json:
    words = {key: part.pop(key) for key in ("title", "description") if key in part}
    return words | {"anyOf": [*(part["anyOf"] if part.keys() == {"anyOf"} else [part]), {"type": "null"}]}


def for_gemini(schema: Json) -> Json:
    """The schema in the keywords that Gemini reads."""
    graph = {f"#/$defs/{name}": references(part) for name, part in schema.get("$defs", {}).items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        schema = schema | {"$defs": {name: _references_optional(part) for name, part in schema["$defs"].items()}}
    converted: Json = _in_gemini_keywords(schema)
    return converted


def _in_gemini_keywords(part: Any) -> Any:
    if isinstance(part, bool):
        return part
    part = simplified(part)
    if "$ref" in part and "anyOf" in part:  # a reference must stand alone, and takes that keyword to do so
        part = simplified(in_words(part, ["anyOf"]))
    unknown = part.keys() - GEMINI_KEYWORDS
    if part.get("enum") == [] or any(type(v) not in (str, int, float) or v == "" for v in part.get("enum", ())):
        unknown.add("enum")
    if "patternProperties" in part:  # on its own, it would forbid the names that the patterns allow
        part.pop("additionalProperties", None)
    return map_subschemas(only_declared_required(in_words(part, unknown)), _in_gemini_keywords)


def _references_optional(part: Any) -> Any:
    """Gemini follows a circle of references only through properties that are not required."""
    if isinstance(part, bool):
        return part
    part = map_subschemas(part, _references_optional)
    properties = part.get("properties", {})
    if eased := {name for name in part.get("required", ()) if references(properties.get(name, {}))}:
        part = in_words(part, ["required"]) | {"required": [name for name in part["required"] if name not in eased]}
    return part
