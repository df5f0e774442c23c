"""Rules for which of a server's tools may run. A rule goes by the server's own name for a tool."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeAlias

from .checks import check_choice
from .errors import ToolRefusedError, excerpt, foreign_code
from .jsonrpc import Json

Verdict: TypeAlias = Literal["allow", "ask", "deny"]
ToolRule: TypeAlias = Callable[[str], Verdict]
VERDICTS: tuple[Verdict, ...] = ("allow", "ask", "deny")  # the strictest last


def strictest(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=VERDICTS.index, default="allow")


def verdict_on(name: str, rules: Iterable[ToolRule]) -> Verdict:
    """No rule lets in a tool that another keeps out."""
    with foreign_code():
        verdicts = [rule(name) for rule in rules]
    for verdict in verdicts:
        check_choice("A tool rule's verdict", verdict, VERDICTS)
    return strictest(verdicts)


def refusal_of(name: str, verdict: Verdict, *, can_ask: bool) -> ToolRefusedError | None:
    """The error for a call that its verdict alone rules out."""
    if verdict == "deny":
        return ToolRefusedError(f"The tool {excerpt(name)!r} is left out by a filter or a restriction", "denied")
    if verdict == "ask" and not can_ask:
        text = f"The tool {excerpt(name)!r} needs approval, and there is nobody to ask: give the client `approve`"
        return ToolRefusedError(text, "unapproved")
    return None


def without_denied(page: Json, rules: Sequence[ToolRule], unless: Callable[[Json], bool] = lambda tool: False) -> Json:
    """A result of `tools/list` without the tools that a rule denies."""
    if not rules or not isinstance(listed := page.get("tools"), list):
        return page

    def is_denied(tool: Any) -> bool:
        return type(tool) is dict and type(name := tool.get("name")) is str and verdict_on(name, rules) == "deny"

    return {**page, "tools": [tool for tool in listed if not is_denied(tool) or unless(tool)]}
