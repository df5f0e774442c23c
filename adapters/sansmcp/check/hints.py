"""Finds sample values in a server's own words, and says which of them are safe to send back."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from sansmcp_core.testing.strategies.texts import is_harmless, texts_in

LONGEST_READ = 4000  # characters of a description or a refusal
QUOTED = re.compile(r"""(?<!\w)'([^'\n]{1,200})'(?!\w)|"([^"\n]{1,200})"|`([^`\n]{1,200})`""")
# What follows such words is a list of samples, even with no quotes.
INTRODUCED = re.compile(
    r"(?i)\b(?:e\.g\.|for example|such as|examples?:|one of|available(?: \w+)?:|defaults? to|default:)[:,]?\s+"
    r"(.{1,200}?)(?:\.\s|\.?$|[;)])",
    re.MULTILINE,
)
FILE_NAME = re.compile(r"(?:[\w-]+/)*[\w-]+\.[A-Za-z]\w{0,4}")
ENDING = re.compile(r"(?<![\w.])\.[a-z]\w{1,4}\b")  # of a file's name, as in "a .csv file"
# Parts of queries, rules and formulas, which can start no command.
_INERT = re.compile(r"(?<=\w)[;&](?=\w+=)|(?<![\w/.])\*(?![\w.])|(?<=[!:A-Z])\$(?=[A-Z\d])|(?<=\s)[<>]=?(?=\s\d)")


def words_of(text: str) -> frozenset[str]:
    """In lower case and in the singular: "sheetNames" has "sheet" and "name"."""
    words = re.findall(r"[A-Z]{2,}(?![a-z])|[A-Z]?[a-z]+\d*", text[:LONGEST_READ])
    return frozenset(word.lower().removesuffix("s") for word in words)


def examples_in(text: str) -> Iterator[Any]:
    """The JSON in a description or a refusal, what it quotes, and what follows words such as "e.g."."""
    text = text[:LONGEST_READ]
    for start in islice(re.finditer(r"[{\[]", text), 10):
        with suppress(ValueError, RecursionError):
            yield json.JSONDecoder().raw_decode(text, start.start())[0]
    yield from (found[found.lastindex or 0] for found in QUOTED.finditer(text))
    for found in INTRODUCED.finditer(text):
        if not QUOTED.search(found[1]):
            items = (each.strip() for each in re.split(r", (?:or )?| or ", found[1]))
            yield from (each for each in items if each and not re.match(r"[a-z]+ [a-z]", each))  # which is prose


def lines_about(name: str, description: str) -> str:
    """Where a tool's description is a docstring, the lines that describe one argument."""
    return "\n".join(re.findall(rf"(?m)^\W*{re.escape(name)}\W*(?:\(.*?\))?\s*[:-](.*)", description[:LONGEST_READ]))


def is_safe(value: Any, *, names_a_file: bool) -> bool:
    """It has no address, command or option, and no path that leaves the server's folder.

    A file's name looks like a host's, so it passes only for an argument that `names_a_file`.
    """
    return all(
        is_harmless(_INERT.sub("a", text)) or (names_a_file and text[0] != "-" and FILE_NAME.fullmatch(text))
        for text in texts_in(value)
    )
