"""The arguments of one tool, prompt or template: drawn ones, edges, invalid ones, and simpler ones for shrinking."""

import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, TypeAlias, TypeVar

import hypothesis
from hypothesis import strategies as st

from sansmcp_core import MCPError, Schema, follow_ref
from sansmcp_core.testing import strategies

T = TypeVar("T")
Json: TypeAlias = dict[str, Any]
Path: TypeAlias = tuple[str | int, ...]
Given: TypeAlias = Sequence[Any] | st.SearchStrategy[Any]
Supplied: TypeAlias = Mapping[str, Given]  # by the argument's name

TEXTS = ("a", "", " ", "0", "é中😀", "a\nb", "a'\"%", "a" * 1000)
NUMBERS = (0, 1, -1, 0.5, 1000)
OTHER_TYPES: tuple[Any, ...] = (None, "a.invalid", 0.5, [], {})  # the text may land where an address belongs
LARGEST_BOUND = 1_000_000  # past it, a bound is only the range of a type, and reaching it might exhaust the server
LONGEST = 10_000  # text or array that is made to reach a bound
SAMPLES = 6  # drawn to find the places that have edges
# An argument that tells a tool how long to take. It is kept short, or the tool would seem to hang.
DURATION = re.compile(r"(?i:(^|_)(seconds|secs|ms|duration|delay|sleep|wait|interval)(_|$))|[a-z](Seconds|Ms|Millis)")
ABSENT: Any = object()


class CannotDrawError(Exception):
    """No valid arguments can be drawn, for the reason given."""


def draw(strategy: st.SearchStrategy[T], seed: int, count: int) -> list[T]:
    """Up to `count` examples, the simplest first. Hypothesis only draws: a server is too slow and changeable for it."""
    drawn: list[T] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def keep(example: T) -> None:
        drawn.append(example)

    with warnings.catch_warnings(action="ignore"):
        keep()
    return drawn


@cache
def warm_up() -> None:
    """Hypothesis builds its tables at the first draw, which can take seconds."""
    Values({"properties": {"a": {"type": "string", "pattern": "a"}}}).draw(0, 2, full=True)


def size(value: Any) -> tuple[int, str]:
    """Of two values, the one with the lower size is the simpler."""
    text = json.dumps(value)
    return len(text), text


class Values:
    """What may be passed where the schema is `source`. A `supplied` argument gets only the author's values."""

    def __init__(self, source: Json, supplied: Supplied | None = None) -> None:
        self._source = source
        self._supplied = dict(supplied or {})

    @cached_property
    def _schema(self) -> Schema:
        return Schema({"type": "object", **self._source}, what="The input schema")

    @cached_property
    def _root(self) -> Json:
        return self._schema.normalized()

    @property
    def names(self) -> list[str]:
        """Those of the arguments that may be varied."""
        return [name for name in self._root.get("properties", ()) if name not in self.fixed]

    @property
    def examples(self) -> list[Any]:
        """Of all the arguments together."""
        return given if isinstance(given := self._source.get("examples"), list) else []

    @cached_property
    def fixed(self) -> Supplied:
        """The arguments that get only certain values."""
        fixed = {}
        for name, inner in self._root.get("properties", {}).items():
            if DURATION.search(name):
                alone = Schema({"$defs": self._root.get("$defs", {}), "allOf": [inner]})
                lows = [part["minimum"] for part in self.parts(inner) if "minimum" in part]
                if short := [each for each in (0.01, 0, 1, *lows) if alone.flaw(each) is None]:
                    fixed[name] = short[:1]
        return {**fixed, **self._supplied}

    def count_required(self) -> int:
        return len(required) if isinstance(required := self._source.get("required"), list) else 0

    def fits(self, arguments: Json) -> bool | None:
        """None if that cannot be told."""
        with suppress(MCPError):
            return self._schema.flaw(arguments) is None
        return None

    def draw(self, seed: int, count: int, *, full: bool = False) -> list[Json]:
        """Valid arguments. With `full`, none that is optional is left out."""
        try:
            schema = {**self._root, "properties": {**self._root.get("properties", {})}}
            schema["properties"] |= {name: {"const": None} for name in self.fixed}
            if full:
                schema["required"] = [*dict.fromkeys([*schema.get("required", ()), *schema["properties"]])]
            fixed = {
                name: given if isinstance(given, st.SearchStrategy) else st.sampled_from(given)
                for name, given in self.fixed.items()
            }
            both = st.builds(dict.__or__, strategies.arguments(schema, harmless=True), st.fixed_dictionaries(fixed))
            return draw(both, seed, count)
        except hypothesis.errors.Unsatisfiable:
            raise CannotDrawError("No harmless arguments were found that fit the input schema") from None
        except Exception as error:  # the library has errors of many kinds for schemas that it cannot draw for
            raise CannotDrawError(str(error) or type(error).__name__) from error

    def simplest(self) -> Json:
        """Drawn from the required arguments alone, which is much quicker."""
        with suppress(CannotDrawError, MCPError):
            needed = {*self._root.get("required", ()), *self.fixed}
            properties = {name: each for name, each in self._root.get("properties", {}).items() if name in needed}
            lean = Values({**self._root, "properties": properties, "additionalProperties": False}, self._supplied)
            if self.fits(arguments := lean.draw(0, 1)[0]):
                return arguments
        return self.draw(0, 1)[0]

    def samples(self, seed: int) -> list[Json]:
        """A few valid arguments, the simplest first, among which each optional one is likely to occur."""
        samples = self.draw(seed, SAMPLES)
        if set(self.names) - set(samples[0]):
            with suppress(CannotDrawError):  # some arguments may exclude others
                samples += self.draw(seed, SAMPLES, full=True)
        return samples

    def edges(self, samples: list[Json]) -> tuple[list[Json], list[Json]]:
        """Valid arguments and invalid ones. Each differs in one argument from the first of `samples`."""
        simplest, seen = samples[0], set()
        valid = [simplest]
        invalid: list[Json] = []
        for sample in samples:
            for path, parts, value in self._places(sample):
                if not self._is_described(str(path[0])):  # the sample itself shows what an unknown argument does
                    continue
                if (place := (*(step for step in path if isinstance(step, str)), len(path), type(value))) in seen:
                    continue
                seen.add(place)
                base = {**simplest, str(path[0]): sample[str(path[0])]}
                base = base if self.fits(base) else sample
                for edge in _edges(parts, value):
                    changed = replaced(base, path, edge)
                    if (fits := self.fits(changed)) is not None:
                        (valid if fits else invalid).append(changed)
                misfits = (replaced(base, path, other) for other in OTHER_TYPES if type(other) is not type(value))
                invalid += [each for each in misfits if self.fits(each) is False][:2]
        return _distinct([*valid, *samples]), _distinct(invalid)

    def simpler(self, arguments: Json) -> Iterator[Json]:
        """Each with one part left out or made smaller. Valid arguments stay valid, and invalid ones invalid."""
        fits = self.fits(arguments)
        for path, parts, value in self._places(arguments):
            smaller = [ABSENT]
            if _is_plain_text(parts, value):
                half = len(value) // 2
                smaller += ["", "a", value[:half], value[half:], value[1:], value[:-1]]
            elif type(value) in (int, float):
                smaller += [0, 1, -1, 0.5, int(value), int(value / 2), int(value) - (1 if value > 0 else -1)]
            elif isinstance(value, list):
                smaller += [[], value[:1], value[len(value) // 2 :]]
            for each in smaller:
                changed = replaced(arguments, path, each)
                if size(changed) < size(arguments) and self.fits(changed) == fits:
                    yield changed

    def _is_described(self, name: str) -> bool:
        return any(
            name in (*part.get("properties", ()), *part.get("required", ()))
            or part.get("additionalProperties")
            or part.get("patternProperties")
            for part in self.parts()
        )

    def _places(self, arguments: Json) -> Iterator[tuple[Path, list[Json], Any]]:
        """Each value inside `arguments`, with the schemas that may apply to it."""
        return (place for place in self._inside((), self.parts(), arguments) if place[0][0] not in self.fixed)

    def _inside(self, path: Path, parts: list[Json], value: Any) -> Iterator[tuple[Path, list[Json], Any]]:
        for step, inner in (
            value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        ):
            inner_parts = [each for part in parts for each in self.parts(schema_at(part, step) or {})]
            yield (*path, step), inner_parts, inner
            yield from self._inside((*path, step), inner_parts, inner)

    def parts(self, schema: Any = None) -> list[Json]:
        """It, by default the whole schema, and those that it refers to or is a combination of."""
        schema = self._root if schema is None else schema
        parts = [schema] if isinstance(schema, dict) else []
        for part in parts:
            inner = [each for keyword in ("allOf", "anyOf", "oneOf") for each in part.get(keyword, ())]
            inner += [follow_ref(self._root, part["$ref"])] if "$ref" in part else []
            parts += [each for each in inner if isinstance(each, dict) and each not in parts]
        return parts


def schema_at(schema: Json, step: str | int) -> Any:
    if isinstance(step, str):
        return schema.get("properties", {}).get(step, schema.get("additionalProperties"))
    first = schema.get("prefixItems", ())
    return first[step] if step < len(first) else schema.get("items")


def _is_plain_text(parts: list[Json], value: Any) -> bool:
    """No format is checked, so other text might be invalid unnoticed. And a part of an address might lead somewhere."""
    is_address = isinstance(value, str) and (".invalid" in value or value.startswith(("192.0.2.", "2001:db8:")))
    return isinstance(value, str) and not is_address and not any("format" in part for part in parts)


def _edges(parts: list[Json], value: Any) -> Iterator[Any]:
    """Values to try in the place of `value`: at each bound, and on each side of it."""

    def around(*keywords: str, most: int) -> list[Any]:
        bounds = [part[keyword] for part in parts for keyword in keywords if keyword in part]
        return [bound + step for bound in bounds if abs(bound) <= most for step in (0, -1, 1)]

    yield from (value, ABSENT)
    for part in parts:
        yield from part.get("enum", ())
        yield from [part["const"]] if "const" in part else ()
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, int | float):
        yield from NUMBERS
        yield from around("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", most=LARGEST_BOUND)
    elif _is_plain_text(parts, value):
        yield from TEXTS[:2] if any("enum" in part for part in parts) else TEXTS
        yield from ("a" * int(length) for length in around("minLength", "maxLength", most=LONGEST))
    elif isinstance(value, list):
        yield from (value[:1] * int(length) for length in (0, 1, 2, *around("minItems", "maxItems", most=LONGEST)))


def replaced(whole: Any, path: Path, value: Any) -> Any:
    copied = whole.copy()
    if len(path) > 1:
        copied[path[0]] = replaced(whole[path[0]], path[1:], value)
    elif value is ABSENT:
        del copied[path[0]]
    elif path[0] == 0:  # an array may be empty
        copied[:1] = [value]
    else:
        copied[path[0]] = value
    return copied


def _distinct(values: list[Json]) -> list[Json]:
    return list({json.dumps(each, sort_keys=True): each for each in values}.values())
