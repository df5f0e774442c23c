"""The one table of JSON Schema's keywords, and the one way to walk a schema and to follow a pointer in it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

from sansmcp_core.protocol.jsonrpc import Json

MOST_SLASHES = 8  # in a name that a pointer holds unescaped


class Keyword(NamedTuple):
    """What a keyword's value is, and what it has a say about."""

    holds: str  # "schema", "schemas" (a list), "map" (of names to schemas), or a kind of data that `reading` knows
    about: str | None  # "itself" (its schemas apply to the same value), "any", one JSON type, or None for no check
    since: int = 4  # the first dialect that has it


KEYWORDS = {
    name: keyword
    for names, keyword in {
        "$defs definitions": Keyword("map", None),
        "contentSchema": Keyword("schema", None),
        "default examples": Keyword("anything", None),
        "title description format contentEncoding contentMediaType": Keyword("text", None),
        "deprecated readOnly writeOnly": Keyword("flag", None),
        "$ref": Keyword("text", "itself"),
        "$recursiveRef": Keyword("text", "itself", 2019),
        "$dynamicRef": Keyword("text", "itself", 2020),
        "allOf anyOf oneOf": Keyword("schemas", "itself"),
        "not": Keyword("schema", "itself"),
        "if then else": Keyword("schema", "itself", 7),
        "dependencies": Keyword("map", "itself"),
        "dependentSchemas": Keyword("map", "itself", 2019),
        "type": Keyword("types", "any"),
        "enum": Keyword("list", "any"),
        "const": Keyword("anything", "any", 6),
        "minimum maximum exclusiveMinimum exclusiveMaximum": Keyword("number", "number"),
        "multipleOf": Keyword("positive number", "number"),
        "minLength maxLength": Keyword("count", "string"),
        "pattern": Keyword("text", "string"),
        "items additionalItems": Keyword("schema", "array"),
        "prefixItems": Keyword("schemas", "array", 2020),
        "contains": Keyword("schema", "array", 6),
        "unevaluatedItems": Keyword("schema", "array", 2019),
        "minItems maxItems": Keyword("count", "array"),
        "minContains maxContains": Keyword("count", "array", 2019),
        "uniqueItems": Keyword("flag", "array"),
        "properties patternProperties": Keyword("map", "object"),
        "additionalProperties": Keyword("schema", "object"),
        "propertyNames": Keyword("schema", "object", 6),
        "unevaluatedProperties": Keyword("schema", "object", 2019),
        "minProperties maxProperties": Keyword("count", "object"),
        "required": Keyword("names", "object"),
        "dependentRequired": Keyword("map of names", "object", 2019),
    }.items()
    for name in names.split()
}
_HOLD_DATA = frozenset(name for name, each in KEYWORDS.items() if each.holds not in ("schema", "schemas", "map"))


def subschemas(schema: Mapping[str, Any], *, unknown: bool = False) -> Iterator[tuple[str, str | int | None, Any]]:
    """Each schema directly inside this one, after its keyword and its name or index there, if it has one.

    With `unknown`, whatever lies under a keyword that the table lacks is taken for a schema too.
    """
    for keyword, value in schema.items():
        if keyword in _HOLD_DATA or not ((known := KEYWORDS.get(keyword)) or unknown):
            continue
        if isinstance(value, list):
            yield from ((keyword, index, inner) for index, inner in enumerate(value))
        elif known and known.holds == "map" and isinstance(value, dict):
            yield from ((keyword, name, inner) for name, inner in value.items())
        else:
            yield keyword, None, value


def map_subschemas(schema: Mapping[str, Any], change: Callable[[Any], Any]) -> Json:
    """A copy of a JSON Schema in which `change(inner)` stands for each schema directly inside it.

    Data, such as a `default` or the names of properties, is never taken for a schema. No `$ref` is followed.
    """
    copied = dict(schema)
    for keyword, place, inner in subschemas(schema):
        if place is None:
            copied[keyword] = change(inner)
            continue
        if copied[keyword] is schema[keyword]:
            copied[keyword] = schema[keyword].copy()
        copied[keyword][place] = change(inner)
    return copied


def follow_ref(root: Any, reference: str) -> Any:
    """What a `$ref` such as "#/$defs/Row" points to in the schema `root`, or None. It need not be escaped."""
    if reference != "#" and not reference.startswith("#/"):
        return None
    found = _descend(root, unquote(reference).split("/")[1:])
    return _descend(root, reference.split("/")[1:]) if found is None else found


def _descend(node: Any, steps: list[str]) -> Any:
    at = 0
    while at < len(steps):
        if isinstance(node, list) and steps[at].isdecimal() and len(steps[at]) < 10 and int(steps[at]) < len(node):
            node, at = node[int(steps[at])], at + 1
            continue
        if not isinstance(node, dict):
            return None
        for end in range(at + 1, at + 2 + MOST_SLASHES):  # zod leaves the "/" and "~" of a name as they are
            written = "/".join(steps[at:end])
            name = written.replace("~1", "/").replace("~0", "~")
            if name in node or (name := written) in node:
                node, at = node[name], end
                break
        else:
            return None
    return node
