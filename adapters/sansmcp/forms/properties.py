"""What a schema says of each of its properties, and from typed text to a value of that type."""

import json
import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from sansmcp_core import UsageError, follow_ref
from sansmcp_core.protocol.numbers import RoundedFloat, read_float, unique_members, write_exactly

MOST_BRANCHES = 100  # of one property that are looked at; it also ends a cycle of references
LARGEST_SAFE = 2**53 - 1  # past it, a server in JavaScript rounds an integer
WORDS = {"true": True, "yes": True, "y": True, "1": True, "false": False, "no": False, "n": False, "0": False}
PYTHON_TYPES = {
    "integer": int,
    "number": int | float,
    "boolean": bool,
    "null": type(None),
    "array": list,
    "object": dict,
}
JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


class Property(NamedTuple):
    """One property of a schema, as a person is asked for it or types it on the command line."""

    name: str
    branches: list[dict[str, Any]]  # its schema, and those that it refers to or chooses among
    root: dict[str, Any]
    required: bool = False

    def get(self, keyword: str, default: Any = None) -> Any:
        return next((branch[keyword] for branch in self.branches if keyword in branch), default)

    @property
    def choices(self) -> list[Any]:
        return [
            choice
            for branch in self.branches
            for choice in ([branch["const"]] if "const" in branch else _listed(branch.get("enum")))
        ]

    @property
    def types(self) -> list[str]:
        named = [each for branch in self.branches for each in _listed(branch.get("type")) if isinstance(each, str)]
        return [*dict.fromkeys(named or [JSON_TYPES.get(type(choice), "null") for choice in self.choices])]

    @property
    def item(self) -> "Property":
        return Property(self.name, [*_branches(self.get("items"), self.root)], self.root)

    @property
    def is_closed(self) -> bool:
        """Whether it can only be one of its choices."""
        return bool(self.choices) and all(
            each.get("type", "null") == "null" or "enum" in each or "const" in each for each in self.branches[1:]
        )

    @property
    def kind(self) -> str:
        """For a person."""
        return " | ".join(map(shown, self.choices) if self.is_closed else self.types) or "any"

    def read(self, text: str) -> Any:
        """Where the schema allows a string too, the text becomes another type only if nothing is lost by that."""
        types = self.types
        if types == ["string"]:
            return text
        if "boolean" in types and not {"string", "integer", "number"} & {*types} and text.lower() in WORDS:
            return WORDS[text.lower()]
        if "string" in types or not types:
            return self._read_or_keep(text)
        number = partial(read_number, self.name)
        for parse in partial(json.loads, parse_float=number, object_pairs_hook=unique_members), int, number:
            try:
                value = parse(text)
            except UsageError:
                if "number" in types or text.lstrip().startswith(("[", "{")):
                    raise
            except (ValueError, RecursionError):
                continue
            else:
                if _fits(value, types):
                    return value
        if "array" in types and not text.lstrip().startswith("[") and "array" not in self.item.types:
            return [self.item.read(text)]
        as_json = ", written as JSON" if {"array", "object"} & {*types} else ""
        raise UsageError(f"{self.name} must be of type {' or '.join(types)}{as_json}")

    def _read_or_keep(self, text: str) -> Any:
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            return text
        if not _fits(value, self.types):
            return text
        if isinstance(value, list | dict):
            return json.loads(text, parse_float=partial(read_number, self.name), object_pairs_hook=unique_members)
        is_unchanged = json.dumps(value) == text and not (isinstance(value, int) and abs(value) > LARGEST_SAFE)
        return value if is_unchanged else text


def read_number(what: str, digits: str) -> float:
    """Raises `UsageError` if another number would be sent. It is not quoted: it may be a secret."""
    if isinstance(number := read_float(digits), RoundedFloat):
        raise UsageError(f"{what} has a number that would be rounded: give at most 15 digits, or send it as a string")
    return number


def properties_of(schema: dict[str, Any]) -> dict[str, Property]:
    """The properties of an object's schema. Only what every instance needs counts as required."""
    required = _listed(schema.get("required"))
    return {
        name: Property(name, [*_branches(each, schema)], schema, name in required)
        for branch in _branches(schema, schema)
        if isinstance(branch.get("properties"), dict)
        for name, each in branch["properties"].items()
    }


def other_property(schema: dict[str, Any]) -> Property:
    """What holds for a property that the schema does not name."""
    rule = None if schema.get("patternProperties") else schema.get("additionalProperties")
    return Property("", [*_branches(rule, schema)], schema)


def shown(value: Any) -> str:
    return value if isinstance(value, str) else write_exactly(value, ensure_ascii=False)


def _fits(value: Any, types: list[str]) -> bool:
    if isinstance(value, float) and not math.isfinite(value):
        return False
    if not types:
        return not isinstance(value, str)
    if isinstance(value, bool):
        return "boolean" in types
    return any(isinstance(value, PYTHON_TYPES[each]) for each in types if each in PYTHON_TYPES)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _branches(schema: Any, root: dict[str, Any]) -> Iterator[dict[str, Any]]:
    queue = [schema]
    for count, node in enumerate(queue):
        if count < MOST_BRANCHES and isinstance(node, dict):
            yield node
            if isinstance(reference := node.get("$ref"), str):
                queue.append(follow_ref(root, reference))
            for keyword in "allOf", "anyOf", "oneOf":
                queue += _listed(node.get(keyword))[:MOST_BRANCHES]
