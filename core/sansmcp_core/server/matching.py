"""Whether a message is the one that was recorded, though the recording lacks its secrets.

A recording has `<redacted-1>`, `<redacted-2>` and so on in their place: the same number for the same text. A replay
is rarely given the real secret, so any text may stand in for one. But it stands for that one alone from then on, or a
call made with Bob's key would get the answer to Ann's. Version 1 has `<redacted>` for all, which matches any text.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from attrs import Factory, define

from sansmcp_core.protocol.errors import excerpt
from sansmcp_core.protocol.jsonrpc import quote
from sansmcp_core.protocol.numbers import digits_of
from sansmcp_core.protocol.redaction import PLACEHOLDER

REDACTED = "<redacted>"  # the placeholder for every secret in a recording of version 1, which matches any text


@define
class Comparison:
    differences: list[str] = Factory(list)
    # Each text that matches only if it stands in for a placeholder: where it is, the placeholder, and the text.
    assumed: list[tuple[str, str, str]] = Factory(list)


class Matcher:
    """Compares values, and remembers which text stands in for which placeholder."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}  # by placeholder
        self._placeholders: dict[tuple[str, str], str] = {}  # by path and text; one dummy may serve under two names

    def compare(self, recorded: Any, sent: Any, path: str = "params") -> Comparison:
        comparison = Comparison()
        comparison.differences += self._differences(recorded, sent, path, comparison.assumed)
        return comparison

    def accept(self, comparison: Comparison) -> None:
        """What it assumed holds from now on."""
        for path, placeholder, text in comparison.assumed:
            if placeholder != REDACTED:
                self._texts[placeholder], self._placeholders[path, text] = text, placeholder

    def _differences(self, recorded: Any, sent: Any, path: str, assumed: list[tuple[str, str, str]]) -> Iterator[str]:
        if isinstance(recorded, dict) and isinstance(sent, dict):
            for key in recorded | sent:
                if key in recorded and key in sent:
                    yield from self._differences(recorded[key], sent[key], f"{path}.{key}", assumed)
                else:
                    yield f"{path}.{key}: {'recorded, but not sent' if key in recorded else 'sent, but not recorded'}"
        elif isinstance(recorded, list) and isinstance(sent, list) and len(recorded) == len(sent):
            for index, (one, other) in enumerate(zip(recorded, sent, strict=True)):
                yield from self._differences(one, other, f"{path}[{index}]", assumed)
        elif isinstance(recorded, str) and isinstance(sent, str) and re.search(PLACEHOLDER, recorded):
            pairs = _stand_ins(recorded, sent)
            if pairs is None or not all(self._may_stand_in(path, *pair, assumed) for pair in pairs):
                yield f"{path}: recorded {_shown(recorded)}, sent other text"
        elif isinstance(recorded, float) and isinstance(sent, float) and recorded == sent != 0:
            if digits_of(recorded) != digits_of(sent):
                yield f"{path}: recorded {excerpt(digits_of(recorded))}, sent {excerpt(digits_of(sent))}"
        elif recorded != sent or isinstance(recorded, bool) != isinstance(sent, bool):
            yield f"{path}: recorded {_shown(recorded)}, sent {_shown(sent)}"

    def _may_stand_in(self, path: str, placeholder: str, text: str, assumed: list[tuple[str, str, str]]) -> bool:
        if placeholder != REDACTED:
            if re.fullmatch(PLACEHOLDER, text):  # as a replayed result gave it, or as a test names one
                return text == placeholder
            if placeholder in self._texts:
                return text == self._texts[placeholder]
            if (path, text) in self._placeholders or any(
                each[1] == placeholder and each[2] != text for each in assumed
            ):
                return False
        assumed.append((path, placeholder, text))
        return True


def _stand_ins(recorded: str, sent: str) -> list[tuple[str, str]] | None:
    """Each placeholder with the text that `sent` has in its place, or None if the rest differs."""
    placeholders, (first, *between, last) = re.findall(PLACEHOLDER, recorded), re.split(PLACEHOLDER, recorded)
    if recorded == sent:
        return [(each, each) for each in placeholders]
    if not (sent.startswith(first) and sent[len(first) :].endswith(last)):
        return None
    texts, at, end = [], len(first), len(sent) - len(last)
    for part in between:
        if (found := sent.find(part, at, end)) < 0:
            return None
        texts.append(sent[at:found])
        at = found + len(part)
    return list(zip(placeholders, [*texts, sent[at:end]], strict=True))


def _shown(value: Any) -> str:
    """Not what a container holds, which may be a credential."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else f"a list of {len(value)}"
    return f'"{quote(value)}"' if isinstance(value, str) else quote(value)
