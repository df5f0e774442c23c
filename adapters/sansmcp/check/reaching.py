"""Looks for arguments that get past a tool's own validation, much as a person would.

It starts from the examples and from what the server has shown. After a refusal it changes one value, by preference one
that the refusal names. A refusal in new words means that the call got further, so the search goes on from there too.
"""

import json
import re
from collections.abc import Generator, Iterable, Iterator
from itertools import chain, islice, zip_longest
from typing import Any

from attrs import define, evolve, frozen

from sansmcp_core.inspection.verdicts import gist
from sansmcp_core.testing.strategies.texts import address_format

from .hints import ENDING, QUOTED, examples_in, is_safe, lines_about, words_of
from .known import FILE_WORDS, LONGEST, Known, Sighting
from .player import Played
from .steps import Step
from .values import ABSENT, LARGEST_BOUND, Json, Path, Values, replaced, schema_at

TRIES = 25  # in one search
PATIENCE = 8  # changes that are tried after one refusal
MOST_CHOICES = 12  # for one place
DEEPEST = 4  # of the places that are filled
LIKELY = 3  # the score from which a known value goes before a plain one
COMMAND_WORDS = words_of("command cmd shell script exec")  # an example of one would be run
NO_SUCH_THING = re.compile(r"(?i)not found|no such|not exist|unknown")


@frozen
class Slot:
    """A place in the arguments, which may be empty. `parts` are the schemas that may apply there."""

    path: Path
    name: str
    parts: list[Json]
    description: str
    value: Any

    def get(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self.parts if keyword in part]

    @property
    def types(self) -> set[str]:
        return {each for given in self.get("type") for each in ([given] if isinstance(given, str) else given)}


@define
class _Attempt:
    """Arguments that were refused in new words, and the changes to them that are still to be tried."""

    arguments: Json
    refusal: str
    blamed: list[Slot]
    changes: Iterator[tuple[Slot, Any]]
    tries: int = 0

    @property
    def key(self) -> tuple[str, list[Path]]:
        return gist(self.refusal), [each.path for each in self.blamed]

    def blames(self, slot: Slot) -> bool:
        return slot.path in self.key[1]


class Search:
    """For one tool, prompt or template, whose step without arguments is `bare`."""

    def __init__(self, bare: Step, description: str, values: Values, known: Known) -> None:
        self._bare, self._description, self._values, self._known = bare, description, values, known
        self._in_vain: set[str] = set()  # changes that led nowhere, which a later search need not repeat
        self._searches = 0

    def first_guess(self, simplest: Json) -> Json:
        """`simplest`, with the likeliest value in each of its places."""
        guess = simplest
        for slot in self._slots(simplest):
            if slot.value is not ABSENT or slot.path[-1] == 0:
                changed = (replaced(guess, slot.path, each) for each in self._choices(slot))
                guess = next(filter(self._values.fits, changed), guess) if self._is_leaf(slot) else guess
        return guess

    def examples(self, base: Json) -> Iterator[Json]:
        """Whole arguments that the server gives as examples, and then `base` with each example of each place."""
        wholes = [*self._values.examples, *examples_in(self._description)]
        changed = (self._with_example(base, each) for each in wholes if isinstance(each, dict))
        singly = (replaced(base, slot.path, each) for slot in self._slots(base) for each in self._examples(slot))
        return filter(self._values.fits, chain(changed, singly))

    def cases(self, simplest: Json, likely: Json) -> Generator[list[Step], Played, None]:
        """Until one succeeds. It begins with the `likely` values, by name, where it needs them.

        Search again once other tools have changed the server, or shown more of it.
        """
        self._searches += 1
        guess = self.first_guess(simplest)
        better = self._with_example(guess, {name: likely[name] for name in guess if name in likely})
        tried = [better if self._values.fits(better) else guess]
        if (refusal := (yield [evolve(self._bare, arguments=tried[0])]).refusal) is None:
            return
        attempts = [self._refused(tried[0], refusal)]
        if NO_SUCH_THING.search(refusal) and any(self._has_no_other(each) for each in attempts[0].blamed):
            return  # nothing else matters until another tool has made it
        while len(tried) < TRIES and (left := [each for each in reversed(attempts) if each.tries < PATIENCE]):
            parent = min(left, key=lambda each: each.tries)
            if (found := next(parent.changes, None)) is None:
                parent.tries = PATIENCE
                continue
            slot, value = found
            arguments, change = replaced(parent.arguments, slot.path, value), repr((parent.key, slot.path, value))
            if arguments in tried or change in self._in_vain or not self._values.fits(arguments):
                continue
            parent.tries += 1
            tried.append(arguments)
            if (refusal := (yield [evolve(self._bare, arguments=arguments)]).refusal) is None:
                return
            child = self._refused(arguments, refusal)
            is_worse = child.blames(slot) and not parent.blames(slot) and slot.value is not ABSENT
            if is_worse or child.key in [each.key for each in attempts]:
                if not NO_SUCH_THING.search(refusal) or is_worse:  # or another tool may yet make it
                    self._in_vain.add(change)
                continue
            attempts.append(child)
            if parent.blames(slot) and not child.blames(slot):  # that place is mended
                parent.tries += PATIENCE // 2

    def _refused(self, arguments: Json, refusal: str) -> _Attempt:
        blamed = [each for each in self._slots(arguments) if _quoted_part(refusal, each.value) is not None]
        blamed = [each for each in blamed if _names(refusal, each)] or blamed
        if len(blamed) == 1 and NO_SUCH_THING.search(refusal):
            self._known.forget(blamed[0].value, words_of(blamed[0].name))
        return _Attempt(arguments, refusal, blamed, self._changes(arguments, refusal, blamed))

    def _has_no_other(self, slot: Slot) -> bool:
        return slot.path[0] in self._values.fixed and len(self._choices(slot)) < 2

    def learn(self, arguments: Json) -> None:
        """They were accepted, so they may suit other tools."""
        for slot in self._slots(arguments):
            if type(slot.value) is str:
                context = words_of(f"{self._bare.name} {slot.description}")
                self._known.add(Sighting(slot.value, words_of(slot.name), context, was_accepted=True))

    def _changes(self, arguments: Json, refusal: str, blamed: list[Slot]) -> Iterator[tuple[Slot, Any]]:
        """For the places whose values the refusal quotes, then for those that it names, then for the others."""

        def by_turns(slots: Iterable[Slot], advice: str, most: int) -> Iterator[tuple[Slot, Any]]:
            choices = [[(slot, each) for each in self._choices(slot, advice)[:most]] for slot in slots]
            return (each for turn in zip_longest(*choices) for each in turn if each is not None)

        for slot in blamed:  # where it quotes only a part of the value, it may tell what to put there
            if (part := _quoted_part(refusal, slot.value)) not in (None, slot.value):
                mended = (slot.value.replace(part, each) for each in self._advice(slot, refusal) if each != part)
                yield from ((slot, each) for each in islice(mended, 3) if self._may_send(slot, each))
        leaves = [*filter(self._is_leaf, self._slots(arguments))]
        yield from by_turns(blamed, refusal, MOST_CHOICES)
        if blamed and NO_SUCH_THING.search(refusal):
            return  # no other place can mend that
        named = [each for each in leaves if _names(refusal, each)]
        yield from by_turns(sorted(named, key=lambda each: each.value is not ABSENT), refusal, MOST_CHOICES // 2)
        yield from by_turns(leaves, "", MOST_CHOICES)

    def _advice(self, slot: Slot, text: str) -> list[str]:
        """The samples in a text, less the names of arguments."""
        names = {slot.name, slot.value if isinstance(slot.value, str) else "", *self._values.names}
        return [each for each in examples_in(text) if isinstance(each, str) and each not in names]

    def _choices(self, slot: Slot, refusal: str = "") -> list[Any]:
        """Values for a place, the likeliest first. Not all need fit it."""
        choices = self._examples(slot)
        if slot.path[0] in self._values.fixed or len(slot.path) > DEEPEST:
            return choices
        if listed := [*slot.get("const"), *chain.from_iterable(slot.get("enum"))]:
            choices += listed
        elif "array" in slot.types:
            items = self._choices(self._inner(slot, 0, ABSENT), refusal)
            choices += [[each] * max([1, *slot.get("minItems")][:2]) for each in items if _is_short(slot)]
        elif "object" in slot.types:
            inner = {name: self._choices(self._inner(slot, name, ABSENT)) for name in chain(*slot.get("required"))}
            choices += [{name: each[0] for name, each in inner.items()}] if all(inner.values()) else []
        elif "boolean" in slot.types and "string" not in slot.types:
            choices += [True, False]
        else:
            choices += [each for each in self._scalars(slot, refusal) if self._may_send(slot, each)]
        return list({repr(each): each for each in choices}.values())[:MOST_CHOICES]

    def _scalars(self, slot: Slot, refusal: str) -> Iterator[Any]:
        name = words_of(slot.name)
        ranked = self._known.ranked(name, words_of(slot.description), words_of(self._bare.name))[: 4 * MOST_CHOICES]
        advised = self._advice(slot, refusal)
        likely = [value for score, value in ranked if score >= LIKELY]
        if slot.types and "string" not in slot.types:
            yield from (*(int(each) for each in likely if re.fullmatch(r"\d{1,18}", str(each)) and "id" in name), 1, 2)
            return
        yield from self._known.uris if "uri" in name else ()
        if slot.get("format"):  # which is not checked, so only a value of the same name is likely to be valid
            yield from map(str, likely)
            return
        endings = ENDING.findall(f"{refusal} {slot.description}") if name & FILE_WORDS else []
        yield from (value for _, value in ranked if str(value).endswith(tuple(endings)))
        yield from (f"a{ending}" for ending in endings[:2])
        yield from map(str, (*advised[:4], *likely[:4], "a", f"new_{self._bare.name[:8]}_{self._searches}", "", "A"))
        others = [value for _, value in ranked if isinstance(value, str) and len(value) <= LONGEST]
        yield from (*others[:6], *self._advice(slot, self._description), *others)

    def _examples(self, slot: Slot) -> list[Any]:
        """The user's values if there are any, or else the schema's and those in its description."""
        if (given := self._values.fixed.get(str(slot.path[0]))) is not None:
            return [*given] if isinstance(given, list | tuple) else []
        listed = [each for given in slot.get("examples") if isinstance(given, list) for each in given]
        found = [*listed, *slot.get("example"), *slot.get("default")]
        for each in examples_in(slot.description):
            if each in self._values.names:  # it only refers to another argument
                continue
            is_number = isinstance(each, str) and re.fullmatch(r"-?(0|[1-9]\d{0,6})(\.\d{1,9})?", each)
            found.append(json.loads(each) if is_number and "string" not in slot.types else each)
        return [each for each in found if each is not None and self._may_send(slot, each)][:MOST_CHOICES]

    def _may_send(self, slot: Slot, value: Any) -> bool:
        if isinstance(value, dict | list):
            members = value.items() if isinstance(value, dict) else enumerate(value)
            return all(self._may_send(self._inner(slot, key, inner), inner) for key, inner in members)
        name = words_of(slot.name)
        if value in self._known.uris:
            return "uri" in name
        if name & COMMAND_WORDS or any(address_format(each, slot.name) for each in [*slot.parts, _described(slot)]):
            return False
        if isinstance(value, int | float):
            return abs(value) <= LARGEST_BOUND or "id" in name
        return is_safe(value, names_a_file=bool(name & FILE_WORDS))

    def _with_example(self, base: Json, example: Json) -> Json:
        root = Slot((), "", self._values.parts(), "", base)
        usable = [name for name in self._values.names if name in example]
        return base | {
            name: example[name] for name in usable if self._may_send(self._inner(root, name, ABSENT), example[name])
        }

    def _is_leaf(self, slot: Slot) -> bool:
        """Its value is changed as a whole."""
        return slot.path[0] in self._values.fixed or not isinstance(slot.value, dict | list)

    def _slots(self, arguments: Json, outer: Slot | None = None) -> Iterator[Slot]:
        """Each member that the schema names, present or not, and the first item of each array."""
        outer = outer or Slot((), "", self._values.parts(), "", arguments)
        inside: dict[Any, Any] = {}
        if isinstance(outer.value, dict):
            inside = {name: outer.value.get(name, ABSENT) for each in outer.get("properties") for name in each}
        elif isinstance(outer.value, list):
            inside = {0: outer.value[0] if outer.value else ABSENT}
        for key, value in inside.items():
            yield (slot := self._inner(outer, key, value))
            if not self._is_leaf(slot):
                yield from self._slots(arguments, slot)

    def _inner(self, outer: Slot, key: str | int, value: Any) -> Slot:
        parts = [each for part in outer.parts for each in self._values.parts(schema_at(part, key) or {})]
        texts = [str(part["description"]) for part in parts if "description" in part]
        texts.append(outer.description if isinstance(key, int) else lines_about(key, self._description))
        return Slot((*outer.path, key), outer.name if isinstance(key, int) else key, parts, "\n".join(texts), value)


def _described(slot: Slot) -> Json:
    return {"description": slot.description} if not slot.get("pattern") and not slot.get("format") else {"pattern": ""}


def _is_short(slot: Slot) -> bool:
    return all(isinstance(each, int) and each <= MOST_CHOICES for each in slot.get("minItems"))


def _names(refusal: str, slot: Slot) -> bool:
    return re.search(rf"(?i)(?<![\w-]){re.escape(slot.name)}(?![\w-])", _complaint(refusal)) is not None


def _quoted_part(refusal: str, value: Any) -> str | None:
    """The first thing that a refusal quotes, if that is `value` or a word in it. A longer value needs no quotes."""
    if not isinstance(value, str):
        return None
    if re.search(rf"""['"`]{re.escape(value)}['"`]|: {re.escape(value)}$""", _complaint(refusal)):
        return value
    first = QUOTED.search(refusal)
    if first and (part := first[first.lastindex or 0]) in re.findall(r"\w{3,}", value):
        return part
    return value if len(value) > 3 and value in _complaint(refusal) else None


def _complaint(refusal: str) -> str:
    """Without the advice at its end, which quotes good values."""
    return re.split(r"(?i)\. (?:use|available|valid|try)\b|, such as", refusal)[0]
