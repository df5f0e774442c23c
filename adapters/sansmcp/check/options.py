"""What a run is asked to do, and which tools it may call."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from attrs import Factory, frozen
from hypothesis.strategies import SearchStrategy

from sansmcp import UsageError

from .defaults import MAX_EXAMPLES, MAX_TIME, TIMEOUT
from .player import ResultCheck
from .steps import Step
from .values import Given, Json, Supplied

NOT_READ_ONLY = "not marked read-only; all_tools=True calls them"
OPEN_WORLD = "marked open-world; all_tools=True calls them"


@frozen(kw_only=True)
class Options:
    """Those of `check_server`, and some that only the command line and the pytest face have."""

    all_tools: bool = False
    malformed: bool = False
    tools: Collection[str] | None = None
    seed: int | None = None
    max_time: float = MAX_TIME
    max_examples: int = MAX_EXAMPLES
    timeout: float = TIMEOUT
    values: Mapping[str, Supplied | Given] = Factory(dict)
    typed_values: Callable[[dict[str, Json]], Mapping[str, Supplied]] | None = None  # in their place, from the schemas
    properties: Mapping[str, ResultCheck] = Factory(dict)
    replay: str | None = None
    client_options: Mapping[str, Any] = Factory(dict)
    # A server file's rules, which are needed here because probes bypass the client's gate.
    allows: Callable[[str], bool] = lambda tool: True
    only_tool: str | None = None  # check only this one; others are called only if it needs what they give
    on_progress: Callable[[float, float | None, str | None], None] | None = None
    reword: Callable[[str], str] = str  # a finding's text, as for the command line

    def __attrs_post_init__(self) -> None:
        if isinstance(self.tools, str):
            raise UsageError("`tools` must be a list of names, not one string")
        if not (self.max_time > 0 and self.timeout > 0 and self.max_examples > 0):
            raise UsageError("The time, the timeout and the number of examples must each be more than 0")

    def supply(self, schemas: dict[str, Json]) -> dict[str, Supplied]:
        """The user's values for each tool, prompt and template. One for it alone outranks one for all."""
        values = self.values if self.typed_values is None else self.typed_values(schemas)
        supplied: dict[str, Supplied] = {}
        for name, given in values.items():
            if isinstance(given, Mapping):
                if name not in schemas:
                    raise UsageError(f"`values` names {name!r}, which is no tool, prompt or template of the server")
                supplied[name] = {**supplied.get(name, {}), **given}
            elif owners := [owner for owner, schema in schemas.items() if name in (schema.get("properties") or ())]:
                supplied |= {owner: {name: given, **supplied.get(owner, {})} for owner in owners}
            else:
                raise UsageError(f"`values` names {name!r}, which is no argument of a tool, prompt or template")
            for each in given.values() if isinstance(given, Mapping) else [given]:
                if not (isinstance(each, SearchStrategy) or (isinstance(each, list | tuple) and each)):
                    raise UsageError(f"Each of the `values` for {name!r} must be a list or a Hypothesis strategy")
        return supplied

    def why_not(self, step: Step, offer: Any) -> str | None:
        """None if it is to be checked. The reason is empty if it is not worth telling."""
        if self.only_tool is not None and step.do != "tool":
            return ""
        if step.do != "tool":
            return None
        if not self.allows(step.name):  # a denied tool never comes here, since the client does not list it
            return "its server file wants approval for it; name it with `tools`"
        if self.tools is not None:
            return None if step.name in self.tools else "not among the tools named"
        if self.all_tools:
            return None
        if not (offer.annotations and offer.annotations.read_only_hint):
            return NOT_READ_ONLY
        return OPEN_WORLD if offer.annotations.open_world_hint else None
