"""A schema for what reads only OpenAPI's part of JSON Schema, as LangChain does on its way to Gemini."""

import json
from contextlib import suppress
from typing import Any

from sansmcp_core import follow_ref

from .schemas import Json, any_of, as_object, in_words, is_of_type, only_declared_required, simplified, types_of

OF_ONE_TYPE = {
    "string": ("format", "pattern", "minLength", "maxLength"),
    "array": ("items", "prefixItems", "minItems", "maxItems", "uniqueItems"),
    "object": ("properties", "patternProperties", "additionalProperties", "required"),
    "number": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
OF_ONE_TYPE["integer"] = OF_ONE_TYPE["number"]
TYPED_KEYWORDS = {keyword for keywords in OF_ONE_TYPE.values() for keyword in keywords}
KEYWORDS = TYPED_KEYWORDS - {"prefixItems", "patternProperties"} | {"type", "title", "description", "enum", "default"}
# Copying what each reference points to can double the schema at every level. If the copies grow too large, references
# are followed only to the next of these depths.
LEVELS = (32, 16, 8, 4, 2)
MOST_COPIED = 200_000  # characters


class _TooLargeError(Exception):
    pass


def plain_schema(schema: Json) -> Json:
    """The `input_schema` of one of a `Toolbox`'s `tools`, in the fewest keywords. It allows all that it did.

    It has no references, one type or an `anyOf` in each place, and only strings in an `enum`. The rest is in words.
    """
    top = {key: value for key, value in schema.items() if key != "$defs"}
    for deepest in LEVELS:
        with suppress(_TooLargeError):
            return _Plain(schema, deepest).convert(top, 0, ())
    return _Plain(schema, 0).convert(top, 0, ())


class _Plain:
    """Converts one schema, and counts what it copies. `inside` has the references that led to a part."""

    def __init__(self, document: Json, deepest: int) -> None:
        self._document = document
        self._deepest = deepest
        self._copied = 0

    def convert(self, given: Any, level: int, inside: tuple[str, ...]) -> Json:
        part, inside = self._merged(given, level, inside)
        part = simplified(part)
        if "anyOf" in part and "type" not in part and "properties" not in part:
            choices = [self.convert(each, level + 1, inside) for each in part.pop("anyOf")]
            return _choice(part, choices)
        if len(kinds := types_of(part)) > 1:
            choices = [self.convert(_as_type(part, kind), level, inside) for kind in kinds]
            return _choice({key: part[key] for key in part if key not in (*TYPED_KEYWORDS, "type", "enum")}, choices)
        if kinds or "properties" in part:
            part["type"] = kinds[0] if kinds else "object"
        part = _in_plain_keywords(part)
        if "properties" in part:
            part["properties"] = {name: self.convert(p, level + 1, inside) for name, p in part["properties"].items()}
        for keyword in "items", "additionalProperties":
            if isinstance(part.get(keyword), dict):
                part[keyword] = self.convert(part[keyword], level + 1, inside)
        return part

    def _merged(self, given: Any, level: int, inside: tuple[str, ...]) -> tuple[Json, tuple[str, ...]]:
        """One schema with the keywords of all that it refers to or has in `allOf`. Of two, the first counts."""
        merged: Json = {}
        waiting = [given]
        for each in waiting:
            part = dict(as_object(each))
            waiting += part.pop("allOf", ())
            if reference := part.pop("$ref", None):
                waiting.append(self._target(reference, level, inside))
                inside += (reference,)
            # Each of these means something only beside the others of its own schema.
            for group in ("prefixItems", "items"), ("patternProperties", "additionalProperties"):
                if not merged.keys().isdisjoint(group):
                    part = {key: value for key, value in part.items() if key not in group}
            if "properties" in merged:
                merged["properties"] = part.get("properties", {}) | merged["properties"]
            if "required" in merged:
                merged["required"] = list(dict.fromkeys(merged["required"] + part.get("required", [])))
            merged |= {key: value for key, value in part.items() if key not in merged}
        return merged, inside

    def _target(self, reference: str, level: int, inside: tuple[str, ...]) -> Json:
        target: Json = follow_ref(self._document, reference)
        if reference in inside or level >= self._deepest:
            typed = {"type": target["type"]} if "type" in target else {}
            return typed | ({"description": "Nested, in the same form as above."} if reference in inside else {})
        self._copied += len(json.dumps(target))
        if self._copied > MOST_COPIED:
            raise _TooLargeError
        return target


def _as_type(part: Json, kind: str) -> Json:
    one = {"type": kind} | {key: part[key] for key in OF_ONE_TYPE.get(kind, ()) if key in part}
    if "enum" in part and kind != "null":
        one["enum"] = [value for value in part["enum"] if is_of_type(value, one)]
    return one


def _choice(shared: Json, choices: list[Json]) -> Json:
    """An `anyOf` that has no other directly inside it."""
    flat = [inner for each in choices for inner in _members(each)]
    choice = in_words(shared, _unknown(shared) | TYPED_KEYWORDS | {"enum"}) | {"anyOf": flat}
    if any(each.get("type") == "array" for each in flat):
        choice["items"] = {}  # inside a list, LangChain keeps one member's type and none of its other keywords
    return choice


def _members(part: Json) -> list[Json]:
    words = {"description": part["description"]} if "description" in part else {}
    return [words | each for each in part["anyOf"]] if "anyOf" in part else [part]


def _in_plain_keywords(part: Json) -> Json:
    unknown = _unknown(part) | TYPED_KEYWORDS.difference(OF_ONE_TYPE.get(part.get("type", ""), ()))
    values = part.get("enum", ["any"])
    if part.get("type") != "string" or not (values and all(value and isinstance(value, str) for value in values)):
        unknown.add("enum")
    plain = in_words(part, unknown)
    if part.get("type") == "array":
        rest = [] if part.get("items") is False else [as_object(part.get("items", True))]
        plain["items"] = any_of([*map(as_object, part.get("prefixItems", ())), *rest] or [{}])
    if "patternProperties" in part or "$ref" in plain.get("properties", ()):
        plain.pop("additionalProperties", None)  # on its own, it would forbid the names that are now in words
    if "$ref" in plain.get("properties", ()):  # LangChain takes this name for a reference, wherever it stands
        others = {name: each for name, each in plain["properties"].items() if name != "$ref"}
        told = plain | {"properties": {"$ref": plain["properties"]["$ref"]}}
        plain = in_words(told, ["properties"]) | {"properties": others}
    return only_declared_required(plain)


def _unknown(part: Json) -> set[str]:
    return part.keys() - KEYWORDS | ({"default"} if '"$ref"' in json.dumps(part.get("default")) else set())
