"""What a run is asked to do, and which tools it may call."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from attrs import Factory, frozen

from sansmcp import UsageError

from .faces import MAX_EXAMPLES, MAX_TIME, TIMEOUT
from .player import Property
from .steps import Step
from .values import Supplied

NOT_READ_ONLY = "not marked read-only; all_tools=True calls them"
OPEN_WORLD = "marked open-world; all_tools=True calls them"


@frozen(kw_only=True)
class Options:
    """Those of `check_server`, and some that only the command line and the pytest face have."""

    all_tools: bool = False
    tools: Collection[str] | None = None
    seed: int | None = None
    max_time: float = MAX_TIME
    max_examples: int = MAX_EXAMPLES
    timeout: float = TIMEOUT
    values: Mapping[str, Supplied] = Factory(dict)
    properties: Mapping[str, Property] = Factory(dict)
    replay: str | None = None
    client_options: Mapping[str, Any] = Factory(dict)
    allows: Callable[[str], bool] = lambda tool: True  # a server file's filter
    only_tool: str | None = None  # check this one by itself, and nothing else
    on_progress: Callable[[float, float | None, str | None], None] | None = None
    reword: Callable[[str], str] = str  # a finding's text, as for the command line

    def __attrs_post_init__(self) -> None:
        if isinstance(self.tools, str):
            raise UsageError("`tools` must be a list of names, not one string")
        if not (self.max_time > 0 and self.timeout > 0 and self.max_examples > 0):
            raise UsageError("The time, the timeout and the number of examples must each be more than 0")

    def why_not(self, step: Step, offer: Any) -> str | None:
        """None if it is to be checked. The reason is empty if it is not worth telling."""
        if self.only_tool is not None and step != Step("tool", self.only_tool):
            return ""
        if step.do != "tool":
            return None
        if not self.allows(step.name):
            return "left out by the file's tool filter"
        if self.tools is not None:
            return None if step.name in self.tools else "not among the tools named"
        if self.all_tools:
            return None
        if not (offer.annotations and offer.annotations.read_only_hint):
            return NOT_READ_ONLY
        return OPEN_WORLD if offer.annotations.open_world_hint else None
