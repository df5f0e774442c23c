"""How far a tool was tested. A call that the tool refuses tests its validation, and none of its work."""

import json
import re
from collections import Counter
from collections.abc import Iterable

from attrs import Factory, define, evolve

from sansmcp_core.protocol.errors import excerpt
from sansmcp_core.protocol.jsonrpc import Json

from .rules import Violation

SMALL = 10  # no tool may take long over a number as small as this
_VARYING = re.compile(r"""(?s)(?<!\w)'.*?'(?!\w)|".*?"|\d+""")


def gist(refusal: str) -> str:
    """Its words, without the values that it quotes. Refusals with one gist are likely to have one cause."""
    return " ".join(_VARYING.sub("", refusal[:400]).split())


@define
class Tally:
    """The calls of one tool."""

    calls: int = 0
    succeeded: int = 0
    _refusals: Counter[str] = Factory(Counter)  # by gist
    _wordings: dict[str, str] = Factory(dict)  # the first with each gist

    def count(self, *, is_valid: bool, has_succeeded: bool, refusal: str | None) -> None:
        """What comes of invalid arguments says nothing of the tool's work."""
        self.calls += 1
        self.succeeded += is_valid and has_succeeded
        if is_valid and refusal is not None:
            self._refusals[key := gist(refusal)] += 1
            self._wordings.setdefault(key, excerpt(" ".join(refusal.split())) or "an error with no text")

    @property
    def commonest_refusal(self) -> str:
        return next((self._wordings[key] for key, _ in self._refusals.most_common(1)), "")


def may_ask_for_long_work(arguments: Json) -> bool:
    numbers: list[str] = []
    json.loads(json.dumps(arguments), parse_int=numbers.append, parse_float=numbers.append)
    return any(abs(float(each)) > SMALL for each in numbers)


def weigh_hang(hang: Violation, calls: Iterable[tuple[Json, Tally]]) -> Violation:
    """A large number excuses a silence, but only in a tool that is known to work. `calls` are those of the case."""
    if any(tally.succeeded and may_ask_for_long_work(arguments) for arguments, tally in calls):
        return evolve(hang, rule="slow", is_warning=True)
    return hang
