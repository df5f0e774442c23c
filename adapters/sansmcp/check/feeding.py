"""Finds ids in one call's result, and puts them into the arguments of a later one."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .values import Json, Values

# What names something on the server. An address does not, and might lead anywhere.
IDENTIFIER = re.compile(
    r"(?!.*(host|domain|server|proxy|addr|ur[il]|href|link|endpoint|email)).*(id|key|name|title|slug|handle|token|cursor|ref)$"
)
IN_PROSE = re.compile(r"(?i)\bid\b\W{1,3}([\w-]+)|\b([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\b")
LONGEST_READ = 100_000  # characters of text that are searched


def _plain(name: str) -> str:
    """So that "note_ids" is "noteId"."""
    return re.sub(r"[\W_]", "", name).lower().removesuffix("s")


def find_ids(value: Any) -> Json:
    """The last that each name has, in structured content, in JSON that is given as text, or in prose."""
    return dict(_ids(value, ""))


def _ids(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _ids(inner, key) if key != "_meta" else ()
    elif isinstance(value, list):
        for inner in value:
            yield from _ids(inner, name)
    elif name in ("text", "result") and isinstance(value, str) and len(value) <= LONGEST_READ:
        yield from (("id", found[1] or found[2]) for found in IN_PROSE.finditer(value))
        with suppress(ValueError, RecursionError):
            yield from _ids(json.loads(value), "")
    elif type(value) in (str, int) and IDENTIFIER.match(_plain(name)) and not re.search(r"://|^[/~]", str(value)):
        yield _plain(name), value


def feed(values: Values, arguments: Json, ids: Json) -> Json:
    """`arguments` with each id that has an argument's name and fits it. Any "id" will do for a "note_id"."""
    for name in values.names:
        plain = _plain(name)
        alike = [key for key in ids if key.endswith(plain) or plain.endswith(key)]
        if alike and IDENTIFIER.match(plain):
            id = ids[plain if plain in ids else alike[-1]]
            forms = [id, str(id), [id], *([int(id)] if str(id).isdecimal() and len(str(id)) < 19 else [])]
            fed = ({**arguments, name: form} for form in forms)
            arguments = next((each for each in fed if values.fits(each)), arguments)
    return arguments
