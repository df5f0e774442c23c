"""Whether what a server says of itself is true: a tool's hints, its optional arguments, and its lists.

Each function is given what some calls showed, and speaks only if nothing else explains it.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from attrs import evolve

from sansmcp_core.protocol.errors import excerpt
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.revisions import MODERN

from .listings import NAMED_BY, subject_of
from .rules import Violation, broke

_WORD = re.compile(r"[\w+.:-]+")
_DIGIT = re.compile(r"\d")
# A tool or resource with such a name may rightly change after any call, since it records calls.
KEEPS_RECORDS = re.compile(r"(?i)(?<![a-z])(logs?|history|audit|stat(s|istics)|metrics|usage|recent|last)(?![a-z])")
IS_NEEDED = re.compile(r"(?i)required|missing|must (be )?(provide|specif|give|suppl)|KeyError")
DEPENDS = re.compile(r"(?i)\b(when|if|unless|either|or|one of)\b")
LISTED_AS = {
    "tools": "tools/list",
    "prompts": "prompts/list",
    "resources": "resources/list",
    "templates": "resources/templates/list",
}
HINTS = {"read-only": "It is marked read-only, and a call", "idempotent": "It is marked idempotent, and a second call"}


def substance(result: Json) -> list[str]:
    """A result's words, sorted. A word with a digit becomes "0", so that clocks, counters and ids compare equal."""
    text = json.dumps({key: value for key, value in result.items() if key != "_meta"}, ensure_ascii=False)
    return sorted("0" if _DIGIT.search(word) else word for word in _WORD.findall(re.sub(r"\\[nrt]", " ", text)))


def has_changed(before: Sequence[Json | None], after: Sequence[Json | None]) -> bool:
    """Whether the reads before a call all agree, those after it all agree, and the two differ. None is a failure."""
    if None in (*before, *after):
        return False
    (old, *olds), (new, *news) = ([substance(each or {}) for each in results] for results in (before, after))
    return old != new and all(each == old for each in olds) and all(each == new for each in news)


def broken_hint(hint: str, tool: str, reader: str, before: Json, after: Json) -> Violation:
    differing = sorted({*substance(before)} ^ {*substance(after)} - {"0"})
    how = f" ({excerpt(', '.join(differing), 100)})" if differing else ""
    text = f"{HINTS[hint]} changed what {excerpt(reader)} gives{how}"
    return broke(hint, subject_of("tools/call", tool), text, in_doubt=bool(KEEPS_RECORDS.search(reader)))


def weigh_hint(violation: Violation, is_confirmed: bool) -> Violation:
    """Make an unconfirmed change a warning, since another user of the server may have caused it."""
    return evolve(violation, is_warning=True) if violation.rule in HINTS and not is_confirmed else violation


def judge_omission(tool: str, omitted: str, absent: Collection[str], refusal: str) -> Iterator[Violation]:
    """Judge the refusal of a call that had succeeded until the optional argument `omitted` was taken out.

    The refusal does not prove that `omitted` is required if it also names another `absent` argument, or states a
    condition.
    """

    def names(argument: str) -> bool:
        return re.search(rf"(?<![\w-]){re.escape(argument)}(?![\w-])", refusal) is not None

    is_alone = not any(names(each) for each in absent) and not DEPENDS.search(refusal)
    is_needed = IS_NEEDED.search(refusal) or refusal.endswith(f"'{omitted}'")  # the words of Python's KeyError
    if names(omitted) and is_needed and is_alone:
        text = f"Its schema has {excerpt(omitted)!r} as optional, and a call without it got: {excerpt(refusal)}"
        yield broke("not-optional", subject_of("tools/call", tool), text)


def judge_lists(
    walks: Sequence[Mapping[str, Sequence[Any]]], declared: Json, notices: Collection[str], revision: str
) -> Iterator[Violation]:
    """`judge_walks` for each list. A walk has each list's models, under its name in `LISTED_AS`."""
    for name in walks[0]:
        method = LISTED_AS[name]
        names = [[item.to_wire()[NAMED_BY[method]] for item in walk[name]] for walk in walks]
        yield from judge_walks(method, names, declared, notices, revision)


def judge_walks(
    method: str, walks: Sequence[Sequence[str]], declared: Json, notices: Collection[str], revision: str
) -> Iterator[Violation]:
    """Compare three walks through one list: two in a row, and a third after some calls.

    Each walk is the names of the items. `notices` are the methods of the notifications that came meanwhile.
    """
    first, second, last = walks
    kind = method.partition("/")[0]
    if f"notifications/{kind}/list_changed" in notices:
        return
    if substance({"": first}) != substance({"": second}):
        yield broke("paging", method, f"Two walks in a row differ: {_difference(first, second)}")
    elif first != second and sorted(first) == sorted(second) and method == "tools/list" and revision in MODERN:
        yield broke("paging", method, "The tools should come in the same order each time")
    elif {*first} == {*second} != {*last} and announces_changes(declared, kind):
        text = f"It declares {kind}.listChanged, and gave no notice of a change: {_difference(second, last)}"
        yield broke("unannounced", method, text)


def announces_changes(declared: Mapping[str, Json], kind: str) -> bool:
    return bool((declared.get(kind) or {}).get("listChanged"))


def judge_last_output(output: bytes) -> Iterator[Violation]:
    """Judge what a process wrote after its input was closed. Most languages buffer a `print` to a pipe until exit."""
    for line in output.decode(errors="replace").splitlines():
        if line.strip() and not (line.startswith(("{", "[")) and '"jsonrpc"' in line):
            yield broke("noise", "", f"As it exited, the server wrote output that is no message: {excerpt(line)}")
            return


def _difference(old: Sequence[str], new: Sequence[str]) -> str:
    changes = [f"+{each}" for each in new if each not in old][:3] + [f"-{each}" for each in old if each not in new][:3]
    return excerpt(", ".join(changes)) or "one repeats an item"
