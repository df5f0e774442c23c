"""Mends a normalized schema that has lost keywords, so that it allows every value that it may have allowed with them.

Mostly a schema with a keyword less allows more. But under `not`, `oneOf` or `if`, allowing more can refuse more, and
so can a keyword such as `additionalProperties`, which applies to whatever its neighbours left. Those go too.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

from sansmcp_core.protocol.jsonrpc import Json

from .keywords import KEYWORDS, subschemas
from .reading import Loss, definitions_of, in_place, parts_of

# A keyword, and the one beside it that applies to the names or items that it leaves.
TAKES_THE_REST = {
    "properties": "additionalProperties",
    "patternProperties": "additionalProperties",
    "prefixItems": "items",
}


def widen(normalized: Json, losses: list[Loss]) -> None:
    """Change the schema in place, given each keyword that is gone and the part that had it."""
    definitions, parts = definitions_of(normalized), parts_of(normalized)

    def applied_by(part: Json) -> list[Json]:
        inside = [inner for keyword, _, inner in subschemas(part) if keyword != "$defs" and isinstance(inner, dict)]
        return [*inside, definitions[part["$ref"]]] if "$ref" in part else inside

    inexact = _leading_to((part for part, _ in losses), parts, applied_by)
    # The parts that no longer say which names and items they have checked, as `unevaluated*` needs to know.
    silent = [part for part, keyword in losses if keyword is None or _has_schemas(keyword)]
    for part, keyword in losses:
        if keyword in TAKES_THE_REST:
            part.pop(TAKES_THE_REST[keyword], None)
        elif keyword == "minContains":
            part[keyword] = 0  # without it, it would be 1
    for part in parts:
        if id(part.get("not")) in inexact:
            del part["not"]
        if id(part.get("contains")) in inexact:
            part.pop("maxContains", None)
        if id(part.get("if")) in inexact:
            for keyword in "if", "then", "else":
                part.pop(keyword, None)
            silent.append(part)
        if any(id(inner) in inexact for inner in part.get("oneOf", ())):
            part["allOf"] = [*part.get("allOf", ()), {"anyOf": part.pop("oneOf")}]
    parts = parts_of(normalized)
    unsure = _leading_to(silent, parts, lambda part: in_place(part, definitions))
    for part in parts:
        if id(part) in unsure:
            part.pop("unevaluatedItems", None)
            part.pop("unevaluatedProperties", None)


def _has_schemas(keyword: str) -> bool:
    return KEYWORDS[keyword].about == "itself" or KEYWORDS[keyword].holds in ("schema", "schemas", "map")


def _leading_to(ends: Iterable[Json], parts: list[Json], following: Callable[[Json], list[Json]]) -> set[int]:
    """The identities of `ends`, and of the parts from which one of them can be reached."""
    before = defaultdict(list)
    for part in parts:
        for inner in following(part):
            before[id(inner)].append(id(part))
    found, waiting = set(), [*map(id, ends)]
    while waiting:
        if (each := waiting.pop()) not in found:
            found.add(each)
            waiting += before[each]
    return found
