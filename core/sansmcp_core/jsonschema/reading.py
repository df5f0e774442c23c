"""From a schema as a server wrote it, in any dialect, to the one form that the rest of this package works on.

That form is JSON Schema 2020-12 with nothing but the table's keywords, each holding what it should. Whatever is
referred to lies under the root's `$defs`, so each `$ref` is "#" or "#/$defs/NAME".
"""

import re
from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter
from math import inf
from typing import Any, NamedTuple
from urllib.parse import urljoin

from sansmcp_core.protocol.errors import excerpt
from sansmcp_core.protocol.jsonrpc import Json, quote

from .keywords import KEYWORDS, follow_ref, map_subschemas, subschemas

DIALECTS = {
    f"{scheme}://json-schema.org/{path}schema": dialect
    for path, dialect in [
        ("draft-04/", 4),
        ("draft-06/", 6),
        ("draft-07/", 7),
        ("draft/2019-09/", 2019),
        ("draft/2020-12/", 2020),
        ("", 2020),
    ]
    for scheme in ("http", "https")
}
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
LONGEST_ID = 2048  # each reference is joined to one
URI = re.compile(r"(?:[\w.~:/?#\[\]@!$&'()*+,;=-]|%[0-9A-Fa-f]{2})*", re.ASCII)


def _are_names(value: Any) -> bool:
    return type(value) is list and all(type(name) is str for name in value)


HOLDS: dict[str, Callable[[Any], bool]] = {
    "schema": lambda value: type(value) in (dict, bool),
    "schemas": lambda value: type(value) is list and bool(value),
    "map": lambda value: type(value) is dict,
    "anything": lambda value: True,
    "text": lambda value: type(value) is str,
    "flag": lambda value: type(value) is bool,
    "list": lambda value: type(value) is list,
    "types": lambda value: value in TYPES or (_are_names(value) and bool(value) and set(value) <= set(TYPES)),
    "number": lambda value: type(value) in (int, float),
    "positive number": lambda value: type(value) in (int, float) and 0 < value < inf,
    "count": lambda value: type(value) in (int, float) and value >= 0 and value % 1 == 0,
    "names": _are_names,
    "map of names": lambda value: type(value) is dict and all(map(_are_names, value.values())),
}


class ExternalReferenceError(ValueError):
    """A schema refers to another document, which is never fetched (spec: JSON Schema usage)."""


class Loss(NamedTuple):
    """A part of a normalized schema, and a keyword that it has lost. With None, it stands for what was no schema."""

    part: Json
    keyword: str | None


class Reading:
    """Reads one schema into `normalized`, and lists in `departures` what it had to put right.

    Raises `ValueError` if the schema has no clear meaning. With `strict`, definitions that nothing uses are read too.
    With `skip_unusable`, a keyword that has no meaning is left out instead: `losses` has each, and `skipped` says why.
    No object may occur twice in `root`, since a part is known by its identity.
    """

    def __init__(self, root: Json | bool, strict: bool, skip_unusable: bool = False) -> None:
        self.departures: dict[str, None] = {}
        self.skipped: dict[str, None] = {}
        self.losses: list[Loss] = []
        self._skip_unusable = skip_unusable
        self._strict = strict
        declared = root.get("$schema") if isinstance(root, dict) else None
        dialect = 2020 if declared is None else DIALECTS.get(str(declared).removesuffix("#"))
        self._dialect = dialect or 2020
        self._root = root
        self._bases: dict[int, str] = {}  # of each part: the address that its references start from
        self._named: dict[tuple[str, str], Any] = {("", ""): root}  # by address and anchor
        self._dynamic: dict[str, int] = {}  # how many parts have each dynamic anchor
        self._references: list[tuple[Json, str]] = []
        self._targets: dict[tuple[int, str], Any] = {}  # by referring part and keyword
        self._names: dict[int, str] = {}  # under `$defs`, of each part that is referred to
        self._index(root, "")
        for part, keyword in self._references:  # the list grows if a reference leads under an unknown keyword
            self._resolve(part, keyword)
        if dialect is None:
            raise ValueError(f"its dialect {quote(declared)!r} is not supported")
        self._wanted: list[Any] = []
        self._queued = {id(root)}
        self.normalized = _as_object(self._read(root))
        definitions = {self._names[id(part)]: _as_object(self._read(part)) for part in self._wanted}
        if definitions:
            self.normalized["$defs"] = definitions
        for part in _in_circles(self.normalized):
            self._skip("its references go round in a circle")
            del part["$ref"]
            self.losses.append(Loss(part, "$ref"))

    def _skip(self, flaw: str) -> None:
        if not self._skip_unusable:
            raise ValueError(flaw)
        self.skipped[flaw] = None

    def _index(self, part: Any, base: str) -> None:
        if not isinstance(part, dict) or id(part) in self._bases:
            return
        # After draft 4 `id` has no meaning, and zod writes one on each named schema.
        own = part.get("id" if self._dialect == 4 else "$id")
        if isinstance(own, str) and (self._dialect > 7 or "$ref" not in part or part is self._root):
            address, _, anchor = own.partition("#")
            if len(base := urljoin(base, address)) > LONGEST_ID:
                raise ValueError(f"an $id is over {LONGEST_ID:,} characters")
            self._named.setdefault((base, anchor), part)
        self._bases[id(part)] = base
        for keyword in "$anchor", "$dynamicAnchor":
            if isinstance(part.get(keyword), str):
                self._named.setdefault((base, part[keyword]), part)
        dynamic = "" if part.get("$recursiveAnchor") is True else part.get("$dynamicAnchor")
        if isinstance(dynamic, str):
            self._dynamic[dynamic] = self._dynamic.get(dynamic, 0) + 1
        self._references += [(part, key) for key in REFERENCES if isinstance(part.get(key), str) and self._has(key)]
        for _, _, inner in subschemas(part):
            self._index(inner, base)

    def _has(self, keyword: str) -> bool:
        return keyword in KEYWORDS and KEYWORDS[keyword].since <= self._dialect

    def _resolve(self, part: Json, keyword: str) -> None:
        reference = part[keyword]
        address, _, fragment = reference.partition("#")
        base = urljoin(self._bases[id(part)], address)
        if (base, "") in self._named:
            target = self._named.get((base, fragment))
            if target is None:
                target = follow_ref(self._named[base, ""], f"#{fragment}")
        elif base in DIALECTS:  # a value that is itself a schema
            target = {} if fragment else {"type": ["object", "boolean"]}
        else:
            raise ExternalReferenceError(f"its reference {excerpt(reference)!r} is to another document")
        if not URI.fullmatch(reference):
            self.departures[f"its reference {excerpt(reference, 60)!r} is not escaped as a URI"] = None
        self._targets[id(part), keyword] = target
        if target is not None and id(target) not in self._names:
            label = re.sub(r"[^A-Za-z0-9]", "", fragment.rpartition("/")[2][:40])
            self._names[id(target)] = f"{label}_{len(self._names)}"
            self._index(target, base)

    def _refer_to(self, target: Any) -> str:
        if id(target) not in self._queued:
            self._queued.add(id(target))
            self._wanted.append(target)
        return "#" if target is self._root else f"#/$defs/{self._names[id(target)]}"

    def _read_inner(self, part: Any) -> Any:
        if isinstance(part, dict) and id(part) in self._names:
            return {"$ref": self._refer_to(part)}
        return self._read(part)

    def _read(self, part: Any) -> Any:
        if isinstance(part, bool):
            return part
        if part == [] or part is None:
            self.departures[f"it has {quote(part)} for a schema"] = None
            return {}
        if not isinstance(part, dict):
            self._skip(f"it has {quote(part)!r} for a schema")
            self.losses.append(Loss({}, None))
            return self.losses[-1].part
        lost: list[str] = []
        kept = dict(self._keywords(self._modernized(part), lost))
        references = [self._follow(part, keyword) for keyword in REFERENCES if kept.pop(keyword, None) is not None]
        if references and self._dialect <= 7:  # these dialects ignore what stands beside a reference
            kept = {keyword: value for keyword, value in kept.items() if KEYWORDS[keyword].about is None}
        for _, _, unused in subschemas({key: kept.pop(key, {}) for key in ("$defs", "definitions")}):
            if self._strict:
                self._read_inner(unused)
        kept.pop("contentSchema", None)
        read = map_subschemas(kept, self._read_inner)
        if None in references:
            lost.append("$ref")
            references = [each for each in references if each is not None]
        self.losses += [Loss(read, keyword) for keyword in lost]
        if references:
            read["$ref"] = references.pop()
        if references:
            read["allOf"] = [*read.get("allOf", ()), *({"$ref": each} for each in references)]
        return read

    def _follow(self, part: Json, keyword: str) -> str | None:
        """None if the reference is skipped."""
        reference = part[keyword]
        if (target := self._targets.get((id(part), keyword))) is None:
            self._skip(f"its reference {excerpt(reference)!r} leads nowhere")
        elif keyword != "$ref" and self._dynamic.get(reference.partition("#")[2], 0) > 1:
            self._skip(f"its {keyword} {excerpt(reference)!r} has several targets, which is not supported")
        else:
            return self._refer_to(target)
        return None

    def _modernized(self, written: Json) -> Json:
        """The keywords of this dialect, with the older ways of saying a thing put as 2020-12 puts them."""
        part = {keyword: value for keyword, value in written.items() if self._has(keyword)}
        rest = part.pop("additionalItems", None)
        if type(items := part.get("items")) is list and items:
            if self._dialect == 2020:
                self.departures["its `items` is a list, which 2020-12 calls `prefixItems`"] = None
            part["prefixItems"] = part.pop("items")
            if rest is not None:
                part["items"] = rest
        elif items == [] and self._dialect < 2020:
            del part["items"]
        for exclusive, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
            if type(part.get(exclusive)) is bool:
                if self._dialect > 4:
                    self.departures[f"its `{exclusive}` is a boolean, as in draft 4"] = None
                if part.pop(exclusive) and bound in part:
                    part[exclusive] = part.pop(bound)
        if type(part.get("dependencies")) is dict:
            for name, needs in part.pop("dependencies").items():
                keyword = "dependentRequired" if type(needs) is list else "dependentSchemas"
                if part.get(keyword) is written.get(keyword):  # what was written is not ours to change
                    part[keyword] = dict(part[keyword]) if type(part.get(keyword)) is dict else {}
                part.setdefault(keyword, {})[name] = needs
        if written.get("nullable") is True and "type" in part:  # OpenAPI's, which Ajv honours
            types = part["type"] if type(part["type"]) is list else [part["type"]]
            if "null" not in types:
                self.departures['it has OpenAPI\'s `nullable`, where `type` should list "null"'] = None
                part["type"] = [*types, "null"]
        return part

    def _keywords(self, part: Json, lost: list[str]) -> Iterator[tuple[str, Any]]:
        """Those that hold what they should. The ones that are skipped are added to `lost`."""
        for keyword, value in part.items():
            holds, about, _ = KEYWORDS[keyword]
            if HOLDS[holds](value):
                yield keyword, [*dict.fromkeys(value)] if holds in ("names", "types") and type(value) is list else value
                continue
            flaw = f"its `{keyword}` cannot be {quote(value)}"
            # Go writes null for a keyword that was never set, and PHP writes [] for {}.
            if not (value is None or value == [] or about is None):
                self._skip(flaw)
                lost.append(keyword)
                continue
            self.departures[flaw] = None
            if value == [] and holds == "schema":
                yield keyword, {}


def _as_object(schema: Json | bool) -> Json:
    return schema if isinstance(schema, dict) else {} if schema else {"not": {}}


def definitions_of(normalized: Json) -> dict[str, Json]:
    """Each part of a normalized schema that can be referred to, by its `$ref`."""
    return {"#": normalized} | {f"#/$defs/{name}": part for name, part in normalized.get("$defs", {}).items()}


def parts_of(normalized: Json) -> list[Json]:
    """A schema and all that lie inside it, except for `true` and `false`."""
    parts = [normalized]
    for part in parts:
        parts += [inner for _, _, inner in subschemas(part) if isinstance(inner, dict)]
    return parts


def in_place(part: Json, definitions: dict[str, Json]) -> list[Json]:
    """The schemas that `part` applies to the same value as it is applied to itself."""
    found = [inner for key, _, inner in subschemas(part) if KEYWORDS[key].about == "itself" and type(inner) is dict]
    return [*found, definitions[part["$ref"]]] if "$ref" in part else found


def _in_circles(normalized: Json) -> list[Json]:
    """The parts whose `$ref` leads round a circle without ever going into the value."""
    definitions, parts = definitions_of(normalized), parts_of(normalized)
    graph = {id(part): inner for part in parts if (inner := [*map(id, in_place(part, definitions))])}
    sorter = TopologicalSorter(graph)
    try:
        sorter.prepare()
    except CycleError:
        stuck = set(graph)
        while ready := sorter.get_ready():  # it still gives all that lead to no circle
            stuck.difference_update(ready)
            sorter.done(*ready)
        return [part for part in parts if "$ref" in part and id(definitions[part["$ref"]]) in stuck]
    return []
