"""Checks a value against a normalized schema, counting each step, and says where the value fails."""

import json
import operator
from collections.abc import Callable, Iterable
from fractions import Fraction
from math import isfinite
from typing import Any, NamedTuple, TypeAlias

from sansmcp_core.protocol.errors import UsageError, excerpt
from sansmcp_core.protocol.jsonrpc import Json

from .keywords import KEYWORDS
from .meter import Meter
from .patterns import Patterns

KINDS = {
    type(None): "null",
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    tuple: "array",
    dict: "object",
}
# keyword: how a number, or else a length, must compare with it
BOUNDS: dict[str, Callable[[Any, Any], bool]] = {
    **dict.fromkeys(["minimum", "minLength", "minItems", "minProperties"], operator.ge),
    **dict.fromkeys(["maximum", "maxLength", "maxItems", "maxProperties"], operator.le),
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
COMPLAINTS = {
    "false": "{value} is not allowed",
    "type": "{value} is not of type {rule}",
    "enum": "{value} is not one of {rule}",
    "const": "{rule} was expected",
    "minimum": "{value} is less than the minimum of {rule}",
    "maximum": "{value} is greater than the maximum of {rule}",
    "exclusiveMinimum": "{value} is less than or equal to the minimum of {rule}",
    "exclusiveMaximum": "{value} is greater than or equal to the maximum of {rule}",
    "multipleOf": "{value} is not a multiple of {rule}",
    "minLength": "{value} is shorter than {rule} characters",
    "maxLength": "{value} is longer than {rule} characters",
    "pattern": "{value} does not match {rule}",
    "minItems": "{value} has fewer than {rule} items",
    "maxItems": "{value} has more than {rule} items",
    "uniqueItems": "{value} has an item twice",
    "contains": "{value} has {rule} items that fit `contains`",
    "minProperties": "{value} has fewer than {rule} properties",
    "maxProperties": "{value} has more than {rule} properties",
    "required": "{rule} is a required property",
    "additionalProperties": "Additional properties are not allowed ({rule} was unexpected)",
    "anyOf": "{value} fits none of the schemas that it may have",
    "oneOf": "{value} fits more than one of the schemas in `oneOf`",
    "not": "{value} fits the schema in `not`",
}
# The names or indexes of a value that have been checked, where `unevaluated*` will ask. None where it will not.
Seen: TypeAlias = set[str | int] | None


class BrokenRule(NamedTuple):
    """The first rule that a value breaks. It is put into words only if it is the one reported."""

    keyword: str
    rule: Any
    value: Any
    path: tuple[str | int, ...] = ()

    def under(self, step: str | int) -> "BrokenRule":
        return BrokenRule(self.keyword, self.rule, self.value, (step, *self.path))

    def __str__(self) -> str:
        kind = kind_of(self.value)
        value = f"the {kind}" if kind in ("array", "object") else _shown(self.value)
        place = excerpt("at /" + "/".join(str(step)[:100] for step in self.path), 100)
        return f"{place}: {COMPLAINTS[self.keyword].format(value=value, rule=_shown(self.rule))}"


class Check:
    """One check of one value. Each rule is a method that takes the schema, the value and what has been `Seen`."""

    def __init__(self, definitions: dict[str, Json], patterns: Patterns, meter: Meter) -> None:
        self._definitions = definitions
        self._patterns = patterns
        self._meter = meter
        self._verdicts: dict[tuple[str, int], BrokenRule | None] = {}
        self._choices: dict[tuple[int, str], set[str]] = {}

    def visit(self, schema: Json | bool, value: Any, seen: Seen = None) -> BrokenRule | None:
        """The first way in which `value` does not fit. Only if it fits is `seen` added to."""
        if isinstance(schema, bool):
            self._meter.spend(1)
            return None if schema else BrokenRule("false", None, value)
        self._meter.spend(1 + len(schema) // 2)
        kind = kind_of(value)
        if (types := schema.get("type", kind)) != kind and not _has_type(value, kind, types):
            return BrokenRule("type", types, value)
        rest = UNEVALUATED.get(kind)
        own: Seen = set() if seen is not None or rest in schema else None
        rules = RULES_BY_KIND[kind]
        for keyword in schema:
            if keyword in rules and (misfit := rules[keyword](self, keyword, schema, value, own)):
                return misfit
        if own is not None:
            if rest in schema:
                places = value if kind == "object" else range(len(value))
                self._meter.spend(len(value) // 8)
                if misfit := self._each(schema[rest], value, [each for each in places if each not in own], own):
                    return misfit
            if seen is not None:
                self._meter.spend(len(own) // 8)
                seen |= own
        return None

    def _each(self, schema: Any, value: Any, places: Iterable[Any], seen: Seen) -> BrokenRule | None:
        for place in places:
            if schema is False and isinstance(place, str):
                return BrokenRule("additionalProperties", place, value)
            if misfit := self.visit(schema, value[place]):
                return misfit.under(place)
            if seen is not None:
                seen.add(place)
        return None

    # Schemas that apply to the same value

    def _ref(self, keyword: str, schema: Json, value: Any, seen: Seen) -> BrokenRule | None:
        target = self._definitions[schema[keyword]]
        if seen is not None or not isinstance(value, dict | list):
            return self.visit(target, value, seen)
        # The branches of a recursive union each lead to the same children, which would double the work at each level.
        key = schema[keyword], id(value)
        if key not in self._verdicts:
            self._meter.spend(4)
            self._verdicts[key] = self.visit(target, value)
        return self._verdicts[key]

    def _all_of(self, keyword: str, schema: Json, value: Any, seen: Seen) -> BrokenRule | None:
        for inner in schema[keyword]:
            if misfit := self.visit(inner, value, seen):
                return misfit
        return None

    def _choose(self, keyword: str, schema: Json, value: Any, seen: Seen) -> BrokenRule | None:
        fitting, nearest = 0, BrokenRule("anyOf", None, value)
        for inner in schema[keyword]:
            if misfit := self.visit(inner, value, seen):
                self._meter.spend(1)
                nearest = max(nearest, misfit, key=_nearness)
            elif keyword == "anyOf" and seen is None:
                return None
            else:
                fitting += 1
        if keyword == "oneOf" and fitting > 1:
            return BrokenRule(keyword, None, value)
        return None if fitting else nearest

    def _not(self, keyword: str, schema: Json, value: Any, seen: Seen) -> BrokenRule | None:
        return None if self.visit(schema[keyword], value) else BrokenRule(keyword, None, value)

    def _if(self, keyword: str, schema: Json, value: Any, seen: Seen) -> BrokenRule | None:
        branch = "else" if self.visit(schema[keyword], value, seen) else "then"
        return self.visit(schema.get(branch, True), value, seen)

    def _dependents(self, keyword: str, schema: Json, value: Any, seen: Seen) -> BrokenRule | None:
        if not isinstance(value, dict):
            return None
        self._meter.spend(len(schema[keyword]) // 8)
        for name, needs in schema[keyword].items():
            inner = needs if keyword == "dependentSchemas" or name not in value else {"required": needs}
            if name in value and (misfit := self.visit(inner, value, seen)):
                return misfit
        return None

    # Rules on the value itself

    def _one_of_values(self, keyword: str, schema: Json, value: Any, seen: Seen) -> BrokenRule | None:
        rule = schema[keyword]
        if (choices := self._choices.get((id(schema), keyword))) is None:  # linear in the schema, so it is not counted
            choices = self._choices[id(schema), keyword] = {*map(canonical, rule if keyword == "enum" else [rule])}
        return None if canonical(value, self._meter) in choices else BrokenRule(keyword, rule, value)

    def _bound(self, keyword: str, schema: Json, value: Any, seen: Seen) -> BrokenRule | None:
        measure = value if isinstance(value, int | float) else len(value)
        return None if BOUNDS[keyword](measure, schema[keyword]) else BrokenRule(keyword, schema[keyword], value)

    def _costly(self, keyword: str, schema: Json, value: Any, seen: Seen) -> BrokenRule | None:
        rule = schema[keyword]
        return None if COSTLY[keyword](rule, value, self._patterns, self._meter) else BrokenRule(keyword, rule, value)

    # Arrays

    def _prefix_items(self, keyword: str, schema: Json, value: Any, seen: Seen) -> BrokenRule | None:
        for index, inner in enumerate(schema[keyword][: len(value)]):
            if misfit := self._each(inner, value, [index], seen):
                return misfit
        return None

    def _items(self, keyword: str, schema: Json, value: Any, seen: Seen) -> BrokenRule | None:
        return self._each(schema[keyword], value, range(len(schema.get("prefixItems", ())), len(value)), seen)

    def _contains(self, keyword: str, schema: Json, value: Any, seen: Seen) -> BrokenRule | None:
        count = sum(self._each(schema[keyword], value, [index], seen) is None for index in range(len(value)))
        fits = schema.get("minContains", 1) <= count <= schema.get("maxContains", count)
        return None if fits else BrokenRule(keyword, count, value)

    # Objects

    def _required(self, keyword: str, schema: Json, value: Any, seen: Seen) -> BrokenRule | None:
        self._meter.spend(min(len(value), len(schema[keyword])) // 8)
        for name in schema[keyword]:
            if name not in value:
                return BrokenRule("required", name, value)
        return None

    def _properties(self, keyword: str, schema: Json, value: Any, seen: Seen) -> BrokenRule | None:
        named = schema[keyword]
        self._meter.spend(min(len(value), len(named)) // 8)
        for name in named if len(named) <= len(value) else value:
            if name in value and name in named:
                if misfit := self.visit(named[name], value[name]):
                    return misfit.under(name)
                if seen is not None:
                    seen.add(name)
        return None

    def _pattern_properties(self, keyword: str, schema: Json, value: Any, seen: Seen) -> BrokenRule | None:
        for pattern, inner in schema[keyword].items():
            self._meter.spend(1)
            names = [name for name in value if self._patterns.matches(pattern, name, self._meter)]
            if misfit := self._each(inner, value, names, seen):
                return misfit
        return None

    def _additional_properties(self, keyword: str, schema: Json, value: Any, seen: Seen) -> BrokenRule | None:
        self._meter.spend(len(value) // 8)
        named = schema.get("properties", ())
        names = [name for name in value if name not in named]
        for pattern in schema.get("patternProperties", ()):
            self._meter.spend(1)
            names = [name for name in names if not self._patterns.matches(pattern, name, self._meter)]
        return self._each(schema[keyword], value, names, seen)

    def _property_names(self, keyword: str, schema: Json, value: Any, seen: Seen) -> BrokenRule | None:
        for name in value:
            if misfit := self.visit(schema[keyword], name):
                return misfit
        return None


def _is_multiple(factor: float, value: float, patterns: Patterns, meter: Meter) -> bool:
    """By the decimals as written, so that 19.99 is a multiple of 0.01."""
    if isinstance(value, float) and not isfinite(value):
        return False
    top, bottom = (Fraction(repr(each) if isinstance(each, float) else each) for each in (value, factor))
    meter.spend(10 + (top.numerator.bit_length() + bottom.numerator.bit_length()) // 16)
    return top % bottom == 0


def _is_unique(wanted: bool, value: list[Any], patterns: Patterns, meter: Meter) -> bool:
    return not wanted or len({canonical(item, meter) for item in value}) == len(value)


def _matches(pattern: str, value: str, patterns: Patterns, meter: Meter) -> bool:
    return patterns.matches(pattern, value, meter)


# The rules whose cost the schema's shape does not bound. They are counted even when jsonschema-rs does the rest.
COSTLY: dict[str, Callable[[Any, Any, Patterns, Meter], bool]] = {
    "pattern": _matches,
    "multipleOf": _is_multiple,
    "uniqueItems": _is_unique,
}
RULES = {
    "$ref": Check._ref,
    "allOf": Check._all_of,
    "anyOf": Check._choose,
    "oneOf": Check._choose,
    "not": Check._not,
    "if": Check._if,
    "dependentSchemas": Check._dependents,
    "dependentRequired": Check._dependents,
    "enum": Check._one_of_values,
    "const": Check._one_of_values,
    **dict.fromkeys(BOUNDS, Check._bound),
    **dict.fromkeys(COSTLY, Check._costly),
    "prefixItems": Check._prefix_items,
    "items": Check._items,
    "contains": Check._contains,
    "required": Check._required,
    "properties": Check._properties,
    "patternProperties": Check._pattern_properties,
    "additionalProperties": Check._additional_properties,
    "propertyNames": Check._property_names,
}
RULES_BY_KIND = {
    kind: {keyword: rule for keyword, rule in RULES.items() if KEYWORDS[keyword].about in (kind, "any", "itself")}
    for kind in KINDS.values()
}
UNEVALUATED = {"array": "unevaluatedItems", "object": "unevaluatedProperties"}


def kind_of(value: Any) -> str:
    """The JSON type of a value, where an integer is a number."""
    if kind := KINDS.get(type(value)):
        return kind
    for cls, kind in KINDS.items():
        if isinstance(value, cls):
            return kind
    raise UsageError(f"A {type(value).__name__} is not a JSON value")


def _has_type(value: Any, kind: str, types: str | list[str]) -> bool:
    allowed = [types] if isinstance(types, str) else types
    return kind in allowed or (kind == "number" and "integer" in allowed and value % 1 == 0)


def _nearness(misfit: BrokenRule) -> tuple[int, bool]:
    """The branch that was meant is likely the one that got furthest, and was not turned away by a type or a tag."""
    turned_away = misfit.keyword in ("const", "anyOf") or (misfit.keyword == "type" and not misfit.path)
    return len(misfit.path) - turned_away, not turned_away


def canonical(value: Any, meter: Meter | None = None) -> str:
    """Text that is equal just when two JSON values are. Unlike a number's, its hash cannot be made to collide."""
    if isinstance(value, str):
        text = f'"{len(value)}:' + value
    elif isinstance(value, dict):
        text = "{" + ",".join([canonical(name) + canonical(value[name], meter) for name in sorted(value)]) + "}"
    elif isinstance(value, list | tuple):
        text = "[" + ",".join([canonical(item, meter) for item in value]) + "]"
    elif value is None or isinstance(value, bool) or value % 1:
        text = repr(value)
    else:
        text = hex(int(value))
    if meter is not None:
        meter.spend(1 + len(text) // 256)
    return text


def _shown(value: Any) -> str:
    return excerpt(json.dumps(value[:80] if isinstance(value, str | list) else value, ensure_ascii=False), 70)
