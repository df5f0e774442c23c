"""The values that a server has shown or accepted, and how well each suits an argument, by its name and its kind."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from attrs import frozen

from sansmcp_core import Redactor

from .feeding import IN_PROSE, LONGEST_READ
from .hints import FILE_NAME, words_of
from .steps import Step, variables_of

MOST_KEPT = 2000
MOST_TAKEN = 100  # from one result
LONGEST = 100  # characters of a value, unless it is a file's content
FILE_WORDS = words_of("path file filename filepath dir directory folder")
# What a value looks like: the words by which an argument asks for one of that kind.
KINDS = {
    FILE_NAME: FILE_WORDS,
    re.compile(r"[0-9a-f]{7,64}|[0-9a-f]{8}-[0-9a-f-]{27}"): words_of("id uuid hash sha commit revision ref"),
    re.compile(r"\d{4}-\d\d-\d\d.*"): words_of("date time timestamp since until"),
    re.compile(r"[A-Za-z0-9+/]{40,}={0,2}"): words_of("base64 blob"),
}
VAGUE = words_of("name id key title value item result text")  # the enclosing member says what it is of
FILLERS = words_of("a an the of to in on or and for from with by is it its as if be get list read set add create")
PAIR = re.compile(r"""(?<!\w)(\w{1,30})["']?[:=] ?["']?([^\s"',{}\[\]()]+)""")  # as in "Commit: 1f0c"
ENVELOPE = ("_meta", "type", "mimeType", "resultType", "role", "annotations", "cacheScope", "ttlMs")


@frozen
class Sighting:
    """`name` has the words that it went by, and `context` those around it."""

    value: str | int
    name: frozenset[str]
    context: frozenset[str]
    was_accepted: bool = False


class Known:
    def __init__(self) -> None:
        self._sightings: dict[tuple[str | int, frozenset[str]], Sighting] = {}  # the latest last
        self._givers: dict[str, Step | None] = {}  # by value: whose result first had it, unless we sent it first
        self.uris: list[str] = []  # of the listed resources that may be read

    def add(self, sighting: Sighting) -> None:
        text, name = str(sighting.value), "_".join(sorted(sighting.name))
        is_short = len(text) <= LONGEST or "blob" in sighting.name
        # A credential stays out of cases, since reports show them.
        if text.strip() and is_short and Redactor().hide_message({name: text}) == {name: text}:
            old = self._sightings.pop(key := (sighting.value, sighting.name), sighting)
            context, was_accepted = old.context | sighting.context, old.was_accepted or sighting.was_accepted
            self._sightings[key] = Sighting(sighting.value, sighting.name, context, was_accepted)
            if len(self._sightings) > MOST_KEPT:
                del self._sightings[next(iter(self._sightings))]

    def forget(self, value: Any, name: frozenset[str]) -> None:
        """The server says that there is no such thing."""
        self._sightings = {
            key: each for key, each in self._sightings.items() if each.value != value or not name & each.name
        }

    def take_listings(self, listed: Mapping[str, list[Any]]) -> None:
        """The resources' names, and what their URIs have in the places of a template's variables."""
        for resource in listed.get("resources", [])[:MOST_TAKEN]:
            context = words_of(f"resource {resource.uri}")
            self.add(Sighting(resource.name, words_of("name"), context))
            for template in listed.get("templates", [])[:MOST_TAKEN]:
                parts = zip(template.uri_template.split("/"), resource.uri.split("/"), strict=False)
                for pattern, part in parts:
                    if [f"{{{name}}}" for name in variables_of(pattern)] == [pattern]:
                        self.add(Sighting(part, words_of(pattern), context))
                    elif pattern != part:
                        break

    def take_result(self, step: Step, result: Any) -> None:
        """Of a step that succeeded."""
        for value, _, _ in _values(step.arguments, "", ""):
            self._givers.setdefault(str(value), None)
        if step.do.startswith("complete-"):
            result = {step.arguments.get("name", ""): result.get("completion", {}).get("values")}
        for value, key, outer in islice(_values(result, "", ""), MOST_TAKEN):
            name = words_of(key) | (words_of(outer) if words_of(key) <= VAGUE else frozenset())
            self.add(Sighting(value, name, words_of(f"{step.name} {outer}")))
            self._givers.setdefault(str(value), step if value != "" else None)

    def givers(self, step: Step) -> list[Step]:
        """The steps whose results had the values of its arguments."""
        texts = [value for value, _, _ in _values(step.arguments, "", "") if isinstance(value, str)]
        return [giver for text in texts if (giver := self._givers.get(text)) and giver.label != step.label]

    def ranked(self, name: frozenset[str], description: frozenset[str], owner: frozenset[str]) -> list[tuple[int, Any]]:
        """Each value with a score, the best and then the latest first. `owner` has the words of the tool's name."""
        name, description, owner = name - FILLERS or name, description - FILLERS - VAGUE, owner - FILLERS

        def score(each: Sighting) -> int:
            is_named = name <= each.name or (bool(each.name) and each.name <= name and each.name <= VAGUE)
            is_of_kind = any(name & words and kind.fullmatch(str(each.value)) for kind, words in KINDS.items())
            is_related = (name - VAGUE) & (each.name | each.context)
            is_described = description & each.name
            is_about_the_same = name <= VAGUE and owner & (each.name | each.context)
            hints = 2 * bool(is_about_the_same or is_described) + bool(is_related)
            return 4 * is_named + 3 * is_of_kind + hints + each.was_accepted

        scored = [(score(each), each.value) for each in reversed(self._sightings.values())]
        return sorted(scored, key=lambda pair: -pair[0])


def _values(value: Any, key: str, outer: str) -> Iterator[tuple[str | int, str, str]]:
    """Each text and whole number, with its member's name and that of the member around it. Also those inside text."""
    if isinstance(value, dict):
        for name, inner in value.items():
            if FILE_NAME.fullmatch(name):
                yield name, "path", key
            if name not in ENVELOPE:
                yield from _values(inner, name, "" if key in ("content", "structuredContent") else key)
    elif isinstance(value, list):
        for inner in value:
            yield from _values(inner, key, outer)
    elif isinstance(value, str) and key in ("text", "result", "content"):
        with suppress(ValueError, RecursionError):
            yield from _values(json.loads(value[:LONGEST_READ]), "", "")
            return
        text = value[:LONGEST_READ]
        yield from ((found[1] or found[2], "id", "") for found in IN_PROSE.finditer(text))
        yield from ((found[2], found[1], "") for found in PAIR.finditer(text))
        yield from ((word, "", "") for word in text.split() if FILE_NAME.fullmatch(word))
        yield from ((line.strip("-* \t"), "", "") for line in text.splitlines())
    elif type(value) in (str, int):
        yield value, key, outer
