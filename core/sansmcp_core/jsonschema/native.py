"""Lets jsonschema-rs give the verdict, for the schemas on which its work is sure to be linear and its stack shallow.

That is nearly every real schema. The measure is a schema's width: the most work that it can ask for on any one part of
a value. A recursive union has no such bound, since each of its branches may lead to the same child.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from sansmcp_core.protocol.jsonrpc import Json

from .checking import BOUNDS, COSTLY, canonical, kind_of
from .keywords import KEYWORDS, map_subschemas, subschemas
from .meter import Meter
from .patterns import Patterns
from .reading import in_place

NARROW = 16  # a width at which a value of any size takes a small multiple of the time to parse it
WIDEST = 1000
SPEED = 50  # how much width the library covers in one of our steps
LONGEST_CHAIN = 8  # of schemas applied in place. The library recurses through them at each level of the value.
DEEPEST_COMPILING = 256  # it also recurses into each definition as it first meets it
MOST_MEASURING = 50_000  # schemas looked at to find the width
LARGEST_BOUND = 2**63  # past which the library compares numbers far more slowly
# It takes up to 40 microseconds to find two numbers unequal, so choices that may hold one get keywords of our own.
OUR_CHOICES = {"enum": "ourEnum", "const": "ourConst"}
# The keywords whose members the library goes through on each visit.
GONE_THROUGH = [
    name for name, each in KEYWORDS.items() if each.about and each.holds in ("schemas", "map", "names", "map of names")
]
# The library would match these patterns uncounted, and goes over the schemas beside `unevaluated*` again.
UNBOUNDED = frozenset({"patternProperties", "unevaluatedItems", "unevaluatedProperties"})


class Width(NamedTuple):
    """The most that a schema can ask for on one part of a value."""

    work: int
    calls: int  # of our costly rules


class Native:
    """One schema as the library compiled it, if it is installed and the schema is fit for it."""

    def __init__(self, definitions: dict[str, Json], patterns: Patterns, most_steps: int) -> None:
        self._most_steps = most_steps
        self._validator: Any = None
        self._counted = _CostlyRules(patterns)
        self._width = _width(definitions)
        if self._width is None:
            return
        try:
            import jsonschema_rs

            # Merely naming a keyword of ours makes the library slower on every value.
            ours = [*COSTLY, *OUR_CHOICES.values()] if self._width.calls else []
            keywords = {keyword: self._counted.keyword(keyword) for keyword in ours} or None
            self._validator = jsonschema_rs.Draft202012Validator(
                _only_rules(definitions["#"]), offline=True, keywords=keywords
            )
        except (ImportError, ValueError):  # the schema may hold what Rust cannot, such as a lone surrogate
            pass

    def verdict(self, value: Any, meter: Meter) -> bool | None:
        """Whether the value fits, or None if this is not the way to find out."""
        if self._validator is None or (width := self._width) is None:
            return None
        if width.work > NARROW and width.work * meter.size > SPEED * self._most_steps:
            return None
        # The library goes on calling our rules after the steps have run out, so the calls need a bound of their own.
        if width.calls and meter.has_more_parts_than(self._most_steps // width.calls):
            return None
        counted = self._counted
        counted.meter = meter
        try:
            fits: bool | None = self._validator.is_valid(value)
        except ValueError:  # so may the value
            fits = None
        finally:
            failure, counted.failure, counted.meter = counted.failure, None, None
        if failure is not None:
            raise failure
        return fits


class _CostlyRules:
    """Gives the library our own costly rules. It takes any exception in one for a misfit, so that is kept here."""

    def __init__(self, patterns: Patterns) -> None:
        self.patterns = patterns
        self.meter: Meter | None = None
        self.failure: BaseException | None = None

    def keyword(self, name: str) -> Any:
        counted = self

        class Rule:
            def __init__(self, schema: Json, rule: Any, path: Any) -> None:
                self._rule = rule if name in COSTLY else set(rule)

            def _holds(self, value: Any, meter: Meter) -> bool:
                if name not in COSTLY:
                    return canonical(value, meter) in self._rule
                about_it = kind_of(value) == KEYWORDS[name].about
                return not about_it or COSTLY[name](self._rule, value, counted.patterns, meter)

            def validate(self, value: Any) -> None:
                if counted.failure is None and (meter := counted.meter) is not None:
                    try:
                        meter.spend(1)
                        if self._holds(value, meter):
                            return
                    except BaseException as failure:
                        counted.failure = failure
                raise ValueError

        return Rule


def _only_rules(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    rules = {keyword: value for keyword, value in schema.items() if KEYWORDS[keyword].about or keyword == "$defs"}
    for keyword, choices in _our_choices(schema).items():
        del rules[keyword]
        rules[OUR_CHOICES[keyword]] = [canonical(choice) for choice in choices]
    return map_subschemas(rules, _only_rules)


def _our_choices(schema: Json) -> dict[str, list[Any]]:
    """Its `enum` and `const`, except for those that the library is quick with: one plain value, or strings alone."""
    found = {}
    if not all(type(choice) is str for choice in schema.get("enum", ())):
        found["enum"] = schema["enum"]
    if not isinstance(schema.get("const"), str | bool | None):
        found["const"] = [schema["const"]]
    return found


def _width(definitions: dict[str, Json]) -> Width | None:
    """Found by following every set of schemas that can apply to one part of a value. None if there is no bound."""
    if sum(map(_height, definitions.values())) > DEEPEST_COMPILING:
        return None
    widest, calls, looked_at = 0, 0, 0
    weights: dict[int, Width] = {}
    pending, known = [[definitions["#"]]], set[tuple[int, ...]]()
    for entered in pending:
        applied = [(schema, 1) for schema in entered]
        width = 0
        for schema, chain in applied:
            if id(schema) not in weights:
                weights[id(schema)] = _weight(schema)
            width += weights[id(schema)].work
            if width > WIDEST or chain > LONGEST_CHAIN or not UNBOUNDED.isdisjoint(schema):
                return None
            applied += [(inner, chain + 1) for inner in in_place(schema, definitions)]
        widest = max(widest, width)
        calls = max(calls, sum(weights[id(schema)].calls for schema, _ in applied))
        looked_at += width
        for following in _following([schema for schema, _ in applied]):
            if (looked_at := looked_at + 1 + len(following)) > MOST_MEASURING:
                return None
            if (key := tuple(sorted(map(id, following)))) not in known:
                known.add(key)
                pending.append(following)
    return Width(widest, calls)


def _following(applied: list[Json]) -> Iterator[list[Json]]:
    """For each kind of child that a value can have, no fewer than the schemas that apply to it."""
    places: defaultdict[str | int | None, list[Json]] = defaultdict(list)
    others: defaultdict[str, list[Json]] = defaultdict(list)
    for schema in applied:
        for keyword, place, inner in subschemas(schema):
            if isinstance(inner, dict) and inner and (about := KEYWORDS[keyword].about) in ("array", "object"):
                if place is not None:
                    places[place].append(inner)
                else:
                    others["name" if keyword == "propertyNames" else about].append(inner)
    yield from others.values()
    for place, named in places.items():
        yield named + others.get("object" if isinstance(place, str) else "array", [])


def _weight(schema: Json) -> Width:
    """Of one visit, apart from the schemas inside."""
    if any(abs(schema.get(bound, 0)) > LARGEST_BOUND and type(schema[bound]) is int for bound in BOUNDS):
        return Width(WIDEST + 1, 0)
    needs = schema.get("dependentRequired", {})
    lists = [*(schema.get(key, ()) for key in GONE_THROUGH), *needs.values()]
    return Width(1 + sum(map(len, lists)) // 8, len(COSTLY.keys() & schema) + len(_our_choices(schema)))


def _height(schema: Any) -> int:
    if not isinstance(schema, dict):
        return 0
    return 1 + max((_height(inner) for keyword, _, inner in subschemas(schema) if keyword != "$defs"), default=0)
