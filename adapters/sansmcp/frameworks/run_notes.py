"""The definitions that a run of the Agents SDK has shown its model, noted in the run so that they outlast a restart.

The SDK gives a server no place of its own in a `RunState`. The one saved thing that a server can both write and read is
the run's decisions about tools, so the notes are the message of a standing rejection, of a tool that does not exist.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from agents import Agent, AgentBase, RunContextWrapper, ToolApprovalItem


class RunNotes:
    """One server's notes on one run. Each `name` is the name under which the server lists a tool."""

    def __init__(self, context: RunContextWrapper[Any], agent: AgentBase[Any], server_name: str) -> None:
        self._context, self._agent = context, agent
        self._key = f"sansmcp fingerprints v1: {server_name}:"  # no tool has such a name

    def found(self, now: Mapping[str, str]) -> dict[str, str]:
        """Add what a search has found `now`. As `ToolCall.found`, for all the searches of the run."""
        with self._section("found") as found:
            found |= now
        return found

    def ask(self, name: str, fingerprint: str) -> None:
        """Note that the run stops for approval of a call. The SDK does not say which call, so they are counted."""
        with self._section("asked") as asked:
            asked.setdefault(name, []).append(fingerprint)

    def settle(self, name: str, fingerprint: str) -> bool:
        """Note that a call is about to be made. False if the user was asked about another definition of the tool."""
        with self._section("asked") as asked:
            outdated = [each for each in asked.get(name, ()) if each != fingerprint]
            if asked.get(name):  # only one is removed, since a reply may have several calls of the tool
                asked[name].remove((outdated or asked[name])[0])
        return not outdated

    def list_bare(self, fingerprints: Mapping[str, str]) -> None:
        """Note the tools that take no arguments. The SDK stops for a call without even `{}`, and does not tell us."""
        with self._section("bare") as bare:
            bare |= {name: each for name, each in fingerprints.items() if name not in bare}

    def settle_bare(self, name: str, fingerprint: str) -> bool:
        """As `settle`, for such a call. After a change of the tool, False for all its calls in one reply."""
        reply = self._context.usage.requests  # the same until the model is asked again
        with self._section("bare") as bare, self._section("outdated reply") as outdated:
            if bare.get(name, fingerprint) != fingerprint:
                bare[name], outdated[name] = fingerprint, reply
        return outdated.get(name) != reply

    @contextmanager
    def _section(self, title: str) -> Iterator[dict[str, Any]]:
        """Some of the notes, which are saved if they change. Stored runs hold them, so the key has a version."""
        key = f"{self._key} {title}"
        before = self._context.get_rejection_message(key, "") or "{}"
        yield (section := json.loads(before))
        if (after := json.dumps(section)) != before and isinstance(self._agent, Agent):  # no other agent's run is saved
            item = ToolApprovalItem(self._agent, {}, tool_name=key)
            self._context.reject_tool(item, always_reject=True, rejection_message=after)
