"""Finding tools by words, with SQLite's full-text search: English stemming, and BM25 for the score of each word.

A model has to guess the words of a tool that it has not seen, and a tool has only a sentence or two. So a part of a
word counts for something, and a tool that has several of the words goes before one that has a single rare one.
"""

import re
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import sqrt
from typing import Any

from sansmcp import types

TABLE = "CREATE VIRTUAL TABLE tools USING fts5(name, description, arguments, content='', tokenize='porter')"
INSERT = "INSERT INTO tools(rowid, name, description, arguments) VALUES (?, ?, ?, ?)"
SELECT = "SELECT rowid, -bm25(tools, 3, 2, 1) FROM tools(?)"  # with a weight for each column
MOST_WORDS = 64  # words of a query. Each word costs a pass over the tools that have it
PART_WEIGHT = 0.5  # the weight of a match on part of a word, where a whole word has 1
PART_LENGTHS = range(4, 13)
# Words such as "the" are ignored. They are rare in terse descriptions, so the ranking would overrate them.
STOP_WORD = re.compile(
    "a|an|the|of|to|in|on|at|for|from|by|with|into|as|and|or|is|are|was|be|it|its|this|that|these|there|some"
    "|what|which|who|how|why|when|do|does|did|have|has|can|i|my|me|we|you|your"
)
# Where a word ends though no space or punctuation follows: in camelCase, and after each Chinese or Japanese character.
HIDDEN_BREAK = re.compile(
    r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[\u3040-\u9fff])|(?=[\u3040-\u9fff])"
)
WORD = re.compile(r"[^\W_]+")


class SearchIndex:
    """An index in memory of a fixed list of tools. Any thread may search it."""

    def __init__(self, tools: Sequence[types.Tool]) -> None:
        import sqlite3  # not above, since Pyodide has it only as a package of its own

        self._tools = tools
        self._lock = threading.Lock()
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        with self._database:
            self._database.execute(TABLE)
            self._database.executemany(INSERT, ((place, *_columns(tool)) for place, tool in enumerate(tools)))

    def search(self, query: str) -> list[types.Tool]:
        """The tools that have any word of the query, best first. Equals keep their order."""
        words = list(dict.fromkeys(word.lower() for word in _words(query)))[:MOST_WORDS]
        telling = [word for word in words if not STOP_WORD.fullmatch(word)]
        joined = [first + second for first, second in pairwise(words)]  # "check out" finds "checkout"
        scores: defaultdict[int, list[float]] = defaultdict(list)  # by a tool's place, one for each word that it has
        for word in (telling or words) + joined:
            for place, score in self._scores(word, _parts(word) if word in telling else []).items():
                scores[place].append(score)
        places = sorted(scores, key=lambda place: (-sum(scores[place]) * sqrt(len(scores[place])), place))
        return [self._tools[place] for place in places]

    def _scores(self, word: str, parts: list[str]) -> dict[int, float]:
        """By each tool's place, its best match. A word goes in quotes, so that it is not taken for an operator."""
        best: dict[int, float] = {}
        with self._lock:
            for phrase, weight in [(f'"{word}"', 1.0), *((part, PART_WEIGHT) for part in parts)]:
                for place, score in self._database.execute(SELECT, [phrase]):
                    best[place] = max(best.get(place, 0), weight * score)
        return best


def _parts(word: str) -> list[str]:
    """FTS5's phrases by which "repo" finds "repository", and "worksheet" finds "sheet" or "work"."""
    ends = [end for length in PART_LENGTHS if length < len(word) - 1 for end in (word[:length], word[-length:])]
    return [f'"{end}"' for end in ends] + ([f'"{word}"*'] if len(word) > 2 else [])


def _columns(tool: types.Tool) -> list[str]:
    texts = f"{tool.name} {tool.title or ''}", tool.description or "", " ".join(_texts(tool.input_schema))
    return [" ".join(_words(text)) for text in texts]


def _texts(schema: Any) -> Iterator[str]:
    """The names, descriptions and choices of the arguments, at any depth."""
    waiting = [schema]
    while waiting:
        if isinstance(node := waiting.pop(), list):
            waiting += node
        elif isinstance(node, dict):
            for key, value in node.items():
                if key == "properties" and isinstance(value, dict):
                    yield from value
                    waiting += value.values()
                elif key in ("description", "const") and isinstance(value, str):
                    yield value
                elif key == "enum" and isinstance(value, list):
                    yield from (each for each in value if isinstance(each, str))
                else:
                    waiting.append(value)


def _words(text: str) -> list[str]:
    """A word in camelCase counts whole and in parts, so that both "github" and "hub" find "GitHub"."""
    words = []
    for word in WORD.findall(text):
        words.append(word)
        if not (word.isascii() and word[1:].islower()) and len(parts := HIDDEN_BREAK.split(word)) > 1:
            words += filter(None, parts)
    return words
