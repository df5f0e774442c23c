"""Warns of a name in a filter that matches no tool, since a mistyped one leaves the tool that was meant on offer.

It is no error, because servers and their tools come and go.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from sansmcp.runtime.reporting import logger
from sansmcp_core.protocol.errors import excerpt

from .names import exposed_name, may_be_of


class FilterNames:
    """The names in some filters, until each has matched a tool or been warned of."""

    def __init__(self, *layers: Mapping[str, Any], takes_group_names: bool = True) -> None:
        self._takes_group_names = takes_group_names
        self.unchecked = {
            (option, name)
            for option in ("include_tools", "exclude_tools")
            for layer in layers
            for name in layer.get(option) or ()
        }

    def check(self, listed: Mapping[str, Sequence[str] | None]) -> None:
        """`listed` has each server's own names for all its tools, or None if it has never listed them."""
        if not self.unchecked or all(tools is None for tools in listed.values()):
            return
        own = {exposed_name(server, tool): tool for server, tools in listed.items() for tool in tools or ()}
        unlisted = [server for server, tools in listed.items() if tools is None]
        for option, name in sorted(self.unchecked):
            takes_group_names = self._takes_group_names and option == "exclude_tools"
            known = {*own.values(), *(own if takes_group_names else ())}
            if name not in known:
                if takes_group_names and any(may_be_of(server, name) for server in unlisted):
                    continue
                servers = ", ".join(repr(server) for server in listed if server not in unlisted)
                logger.warning("%r in %s matches no tool of %s%s", name, option, servers, _hint(name, own, known))
            self.unchecked.remove((option, name))


def _hint(name: str, own: Mapping[str, str], known: set[str]) -> str:
    from difflib import get_close_matches

    nearest = [own[name]] if name in own else get_close_matches(name, known, 1)
    return f"; did you mean {excerpt(nearest[0])!r}?" if nearest else ""
