"""Finding tools by words, with SQLite's full-text search: English stemming, and BM25 for the order."""

import re
import threading
import weakref
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from sansmcp import types

TABLE = "CREATE VIRTUAL TABLE tools USING fts5(name, description, arguments, content='', tokenize='porter')"
INSERT = "INSERT INTO tools(rowid, name, description, arguments) VALUES (?, ?, ?, ?)"
SELECT = "SELECT rowid FROM tools(?) ORDER BY bm25(tools, 3, 2, 1), rowid"  # with a weight for each column
MOST_WORDS = 64  # of a query. Each one costs a pass over the tools that have it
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
        if not words:
            return []
        words += [first + second for first, second in pairwise(words)]  # "check out" finds "checkout"
        any_word = " OR ".join(f'"{word}"' for word in words)  # in quotes, none is taken for an operator
        with self._lock:
            return [self._tools[place] for (place,) in self._database.execute(SELECT, [any_word])]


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
