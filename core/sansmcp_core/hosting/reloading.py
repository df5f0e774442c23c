"""What a group does to its servers when it is given a new list of them."""

from collections.abc import Container, Mapping
from typing import NamedTuple


class ReloadPlan(NamedTuple):
    """Names of servers. One that has changed is in both `stop` and `start`; one in neither is left as it is."""

    stop: list[str]
    start: list[str]
    order: list[str]  # all the servers that the group has afterwards


def plan_reload(present: Mapping[str, object], wanted: Mapping[str, object], added: Container[str]) -> ReloadPlan:
    """Compare the `present` servers with the `wanted` ones. Both map names to settings, in order.

    Servers that were `added` one by one were never in a list, so their absence from `wanted` means nothing. They stay,
    after the others.
    """
    untouched = {name for name in wanted if name in present and present[name] == wanted[name]}
    beside = [name for name in present if name in added and name not in wanted]
    stays = {*untouched, *beside}
    return ReloadPlan(
        stop=[name for name in present if name not in stays],
        start=[name for name in wanted if name not in untouched],
        order=[*wanted, *beside],
    )
