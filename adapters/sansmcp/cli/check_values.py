"""`check --value` and `--values`: from NAME=VALUE to the values of `check_server`, typed by each tool's schema."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sansmcp import UsageError
from sansmcp.forms.properties import properties_of

from .arguments import read_file
from .failures import unknown

Pair = tuple[str, str]
QUOTED = re.compile(r"""(["'])((?:(?!\1).)*)\1""")


def read_pairs(words: Sequence[str], file: Path | None) -> list[Pair]:
    """The file's, one on each line, and then the command line's, which replace any of the same name."""
    lines = re.split(r"\r\n?|\n", read_file(str(file))) if file else []
    kept = [(number, line) for number, line in enumerate(lines, 1) if line.strip()[:1] not in ("", "#")]
    filed = [_split(line, f"Line {number} of {file}") for number, line in kept]
    typed = [_split(word, "--value") for word in words]
    return [(name, _unquoted(text.strip())) for name, text in filed if name not in dict(typed)] + typed


def _unquoted(text: str) -> str:
    """A line that is copied from a shell or a `.env` file has quotes that are no part of the value."""
    return found[2] if (found := QUOTED.fullmatch(text)) else text


def _split(line: str, what: str) -> Pair:
    name, equals, text = line.partition("=")
    if not (equals and name.strip()):  # the line is not quoted: it may be a secret
        raise UsageError(f"{what} must be NAME=VALUE or TOOL.NAME=VALUE")
    return name.strip(), text


def typed_values(pairs: Sequence[Pair], schemas: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, list[Any]]]:
    """`schemas` are those of the tools, prompts and templates, by name. A value for one outranks one for all."""
    fields = {(owner, name): each for owner, schema in schemas.items() for name, each in properties_of(schema).items()}
    for_all: dict[Pair, list[Any]] = {}
    for_one: dict[Pair, list[Any]] = {}
    for key, text in pairs:
        named = [place for place in fields if ".".join(place) == key]
        places = named or [place for place in fields if place[1] == key]
        if not places:
            known = [".".join(place) if "." in key else place[1] for place in fields]
            raise unknown("The server has no argument", key, dict.fromkeys(known))
        misfits = []
        for place in places:
            try:
                value = fields[place].read(text)
            except UsageError as error:  # another tool's argument of that name may be of the right type
                misfits.append(error)
            else:
                (for_one if named else for_all).setdefault(place, []).append(value)
        if len(misfits) == len(places):
            raise misfits[0]
    values: dict[str, dict[str, list[Any]]] = {}
    for (owner, name), given in (for_all | for_one).items():
        values.setdefault(owner, {})[name] = given
    return values
