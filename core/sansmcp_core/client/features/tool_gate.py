"""The gate that every tool call passes. `exchange` asks it each time that it is about to send one.

So it judges what middleware has made of a call, and judges again after a restart, a retry or an input round.

    The call                                                            Is refused as
    names a tool that a rule denies                                     "denied"
    names one that a rule marks "ask", and nobody can be asked          "unapproved"
    was built for, or approved as, a definition that is no longer       "changed"
        the one that the server lists
    is put to the application, which does not answer True               "unapproved"

A call without `built_for` counts as built for what a `LazySupervisor` had on offer when it began, unless the server had
confirmed that. A call with none of these, no rules and no approval is given no gate at all.
"""

from __future__ import annotations

from typing import Any

from sansmcp_core import models
from sansmcp_core.client.runner import Runner
from sansmcp_core.client.shared import Shared
from sansmcp_core.machine.events import Approval, Question
from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.copying import snapshot
from sansmcp_core.protocol.errors import ToolRefusedError, UsageError, excerpt
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.tool_rules import refusal_of, verdict_on

from .catalogue import read_tool


class ToolGate:
    """The gate of one call. It remembers what has been approved for that call."""

    def __init__(self, run: Runner[Any], shared: Shared) -> None:
        self._call_run = run
        self._shared = shared
        self._unconfirmed = dict(shared.runners.totals.unconfirmed_tools)
        # By name and arguments, since an extension's procedure may call several tools.
        self._approved: dict[tuple[str, str], models.Tool] = {}

    def admit(self, run: Runner[Any], params: Json | None) -> Steps[None]:
        """Return if these params may be sent now, and otherwise raise. `run` is the call's own, or its child."""
        config, params = run.port.config, params or {}
        if not isinstance(name := params.get("name"), str):
            raise UsageError("A tool call needs the tool's name")
        verdict = verdict_on(name, config.tool_rules)
        if (refusal := refusal_of(name, verdict, can_ask=config.approval)) is not None:
            raise refusal
        expected: models.Tool | None = None
        if (built_for := self._call_run.request.built_for or self._unconfirmed.get(name)) is not None:
            expected = built_for.original.model_copy(update={"name": name})
        if config.approval:
            arguments = params.get("arguments") or {}
            key = name, repr(arguments)
            if key not in self._approved:
                self._approved[key] = yield from self._approve(run, name, expected, arguments, verdict == "ask")
                return
            expected = self._approved[key]
        if expected is not None:
            yield from self._current(run, name, expected)

    def _approve(
        self, run: Runner[Any], name: str, expected: models.Tool | None, arguments: Json, must_ask: bool
    ) -> Steps[models.Tool]:
        """The definition that the application has agreed to, and that the server still lists.

        That is checked after the question, which a person may have left open for an hour. So the question can be about
        the definition that was last listed, and a call costs one listing and not two.
        """

        def ask(tool: models.Tool) -> Steps[bool]:
            # Copies, so that nothing which the application does to them changes what is sent or compared.
            return self._ask(run, Approval(snapshot(tool), snapshot(arguments), must_ask))

        yield from run.connected()
        known = self._known(name, expected)
        agrees = known is not None and (yield from ask(known))
        tool = yield from self._current(run, name, expected)
        if known is None or known.fingerprint != tool.fingerprint:
            if agrees := (yield from ask(tool)):
                yield from self._current(run, name, tool)
        if not agrees:
            raise ToolRefusedError(f"The call of {excerpt(name)!r} was not approved", "unapproved")
        return tool

    def _known(self, name: str, expected: models.Tool | None) -> models.Tool | None:
        known = read_tool(self._shared.catalogue.definition(name))
        return known if known is not None and _fits(known, expected) else None

    def _current(self, run: Runner[Any], name: str, expected: models.Tool | None) -> Steps[models.Tool]:
        """The server's definition of the tool, which must be `expected` if that is given."""
        yield from run.connected()
        if self._hears_of_changes(run) and (known := self._known(name, expected)) is not None:
            return known
        listed = yield from self._shared.catalogue.list_named(run, name)
        # The server has now listed the tool, so the stored definition is either confirmed or refused below.
        self._shared.runners.totals.unconfirmed_tools.pop(name, None)
        for tool in reversed(listed):  # of two with one name, the last is the one that is remembered
            if _fits(tool, expected):
                return tool
        if listed:
            raise ToolRefusedError(
                f"The tool {excerpt(name)!r} has changed since this call was prepared: read its new definition",
                "changed",
            )
        text = f"The server does not list a tool {excerpt(name)!r}"
        raise ToolRefusedError(text, "unapproved" if expected is None else "changed")

    def _hears_of_changes(self, run: Runner[Any]) -> bool:
        """Whether the last listing holds until the server says otherwise.

        Over HTTP it never does: the next request may reach a newer deployment than the one that would have told us.
        Nor does `ttlMs` help, which is "a freshness hint, not a guarantee" (spec: Utilities, Caching).
        """
        connection = run.connection
        if connection.binding.sends_headers or not connection.offers("tools.listChanged"):
            return False
        return not connection.modern or self._shared.subscriptions.follows_tools

    def _ask(self, run: Runner[Any], approval: Approval) -> Steps[bool]:
        question = Question("approval", approval, self._call_run.call)

        def on_reply(reply: Any) -> None:
            if isinstance(reply, BaseException):  # not raised inside the generator, which would mangle some kinds
                self._call_run.abort(reply, None)
            else:
                run.resume(reply)

        self._call_run.ask(question, on_reply)
        try:
            reply = yield
        finally:
            self._call_run.withdraw(question)
        if not isinstance(reply, bool | None):  # "no" is truthy
            raise UsageError(f"`approve` must return True or False, not {type(reply).__name__}")
        return bool(reply)


def _fits(tool: models.Tool, expected: models.Tool | None) -> bool:
    return expected is None or tool.fingerprint == expected.fingerprint
