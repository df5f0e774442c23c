"""One thing that a check does to a server. A case is a list of steps, and is plain data so that it can be replayed."""

import json
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from attrs import asdict, evolve, field, frozen, validators

from sansmcp import UsageError

VERBS = (
    "tool",
    "prompt",
    "resource",
    "template",
    "complete-prompt",
    "complete-template",
    "list",
    "listen",
    "log",
    "ping",
    "changes",  # of the lists, across the steps that it is `using`
    "exit",
    "probe",
)
CLAIMS = ("", "read-only", "idempotent")
# How the server's questions are met: with the least that a form needs, with all its fields, with either refusal, or
# on a connection that declares no capability at all.
ANSWERS = ("least", "all", "decline", "cancel", "undeclared")
_EXPRESSION = re.compile(r"\{([+#./;?&]?)([^{}]*)\}")


@frozen
class Step:
    """`name` is that of a tool, a prompt, a list, a log level or a probe, or else a URI or its template."""

    do: str = field(validator=validators.in_(VERBS))
    name: str = field(default="", validator=validators.instance_of(str))
    arguments: dict[str, Any] = field(factory=dict, validator=validators.instance_of(dict))
    feed: bool = False  # ids from the case's earlier results replace its arguments
    overlap: bool = False  # the next step does not wait for it
    cancel_after: float | None = field(default=None, validator=validators.optional(validators.instance_of(int | float)))
    answer: str = field(default=ANSWERS[0], validator=validators.in_(ANSWERS))
    claim: str = field(default="", validator=validators.in_(CLAIMS))  # the tool's hint that this step tests
    using: tuple["Step", ...] = ()  # the other steps that are played for that test
    # The argument left out, which every success so far has had.
    omits: str = field(default="", validator=validators.instance_of(str))

    @property
    def label(self) -> str:
        return f"{self.do} {self.name}".strip()

    def to_json(self) -> dict[str, Any]:
        usual = asdict(Step(self.do))
        given = {key: value for key, value in asdict(self).items() if key == "do" or value != usual[key]}
        return given | ({"using": [each.to_json() for each in self.using]} if self.using else {})

    @classmethod
    def from_json(cls, given: dict[str, Any]) -> "Step":
        step = cls(**given)
        return evolve(step, using=tuple(map(cls.from_json, given.get("using", ()))))

    def tools(self) -> list[str]:
        """The names of the tools that this step may call."""
        own = [self.name] if self.do == "tool" else [*self.arguments.values()] if self.do == "probe" else []
        return own + [name for each in self.using for name in each.tools()]

    def __str__(self) -> str:
        notes = {
            "with ids from earlier results": self.feed,
            "not waiting for it": self.overlap,
            f"cancelled after {self.cancel_after} s": self.cancel_after is not None,
            f"answering questions with: {self.answer}": self.answer != ANSWERS[0],
            f"to see whether it is {self.claim}": self.claim,
            f"using: {'; '.join(map(str, self.using))}": self.using,
            f"without {self.omits}": self.omits,
        }
        arguments = f" {json.dumps(self.arguments, ensure_ascii=False)}" if self.arguments else ""
        return ", ".join([self.label + arguments, *(note for note, applies in notes.items() if applies)])


def write_case(steps: Sequence[Step]) -> str:
    return json.dumps([step.to_json() for step in steps], separators=(",", ":"))


def read_case(text: str) -> list[Step]:
    try:
        return [Step.from_json(each) for each in json.loads(text)]
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"A case to replay is a JSON list of steps, as a finding gives it: {error.args[0]}") from None


def variables_of(template: str) -> list[str]:
    return [*dict.fromkeys(name for _, names in _EXPRESSION.findall(template) for name in _names(names))]


def expand(template: str, values: dict[str, Any]) -> str:
    """As RFC 6570 has it for strings, but that reserved characters are always escaped."""

    def one(expression: re.Match[str]) -> str:
        operator = expression[1].strip("+")
        is_named = operator in (";", "?", "&")
        parts = [
            f"{name}=" * is_named + quote(str(values[name]), safe="")
            for name in _names(expression[2])
            if name in values
        ]
        return operator + {"": ",", "#": ",", "?": "&"}.get(operator, operator).join(parts) if parts else ""

    return _EXPRESSION.sub(one, template)


def _names(expression: str) -> list[str]:
    return [name.partition(":")[0].rstrip("*") for name in expression.split(",")]
