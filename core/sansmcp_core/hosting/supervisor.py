"""When to connect, listen and list again.

The work is one attempt after another. An attempt connects, sees that changes will be announced, and lists the tools.
The next is due when there is news (a change, a lost connection, a failed call), or after a back-off if this one failed.
"""

from __future__ import annotations

from functools import partial
from typing import Literal

from sansmcp_core import models, requests
from sansmcp_core.client.accounts import Accounts, ForAnyAccount
from sansmcp_core.client.runner import Runner
from sansmcp_core.client.shared import Shared
from sansmcp_core.machine.account import AccountChangedError, account_changed
from sansmcp_core.machine.events import Finished, Notified, Ready, StateLost, Supervised
from sansmcp_core.protocol.call import Call, Request, Steps
from sansmcp_core.protocol.checks import check_choice
from sansmcp_core.protocol.errors import (
    AuthError,
    CallCancelledError,
    MCPError,
    TransportError,
    UnsupportedError,
    UsageError,
)
from sansmcp_core.protocol.retry import is_final
from sansmcp_core.protocol.tool_rules import verdict_on

from .attempts import FIRST_RETRY, Attempts, AttemptState
from .follower import FOLLOWED, Follower
from .watch import ListWatch


class Supervisor:
    """Keeps a session's server connected and its tools current. Each method builds a `Request` to submit.

    It does for one session what a group does for each member: it connects, listens for changes, lists the tools, and
    tries again with a back-off. Submit `run()` once. A `Supervised` event follows each listing and each failure, with
    the state ("ready", "reconnecting" or "failed") and the tools. After `follow("prompts")` or `follow("resources")`,
    the events also hold the current `prompts`, or `resources` and `resource_templates`. `LazySupervisor` adds the state
    "idle".
    """

    def __init__(self) -> None:
        self._supervision: Supervision | None = None

    def run(self) -> Request[None]:
        """A call that brings `Supervised` events until it is cancelled or the session closes."""
        return Request("", procedure=ForAnyAccount(self._run))

    def catch_up(self) -> Request[None]:
        """Ends when the events account for all that has been heard so far, or the server has failed.

        A change of account counts as heard. Later news does not, so a server that changes without end holds nobody up.
        """
        return Request("", procedure=ForAnyAccount(partial(self._wait, refresh=False)))

    def refresh(self) -> Request[None]:
        """List everything anew, and if the server has failed, try it now. Ends when that attempt has."""
        return Request("", procedure=ForAnyAccount(partial(self._wait, refresh=True)))

    def follow(self, capability: Literal["prompts", "resources"]) -> Request[None]:
        """Keep the prompts, or the resources and their templates, current too. Ends as `catch_up` does."""
        check_choice("capability", capability, tuple(FOLLOWED))
        return Request("", procedure=ForAnyAccount(partial(self._wait, refresh=False, follow=capability)))

    def _run(self, run: Runner[None], accounts: Accounts) -> Steps[None]:
        if self._supervision is not None:
            raise UsageError("This Supervisor is already running")
        self._supervision = self._begin(run, accounts)
        try:
            yield from self._supervision.steps()
        finally:
            self._supervision = None

    def _begin(self, run: Runner[None], accounts: Accounts) -> Supervision:
        return Supervision(run, accounts)

    def _wait(self, run: Runner[None], accounts: Accounts, *, refresh: bool, follow: str | None = None) -> Steps[None]:
        if self._supervision is None or self._supervision.port is not run.port:
            raise UsageError("This Supervisor is not running on this session: submit its run() first")
        supervision = self._supervision
        if follow is not None:
            supervision.follow(follow)
        if not refresh:  # which makes an attempt anyway
            yield from supervision.check_account(run)
        yield from supervision.wait(run, refresh=refresh)


class Supervision(Attempts):
    """The state of one `Supervisor.run` call."""

    def __init__(self, run: Runner[None], accounts: Accounts) -> None:
        super().__init__(run, accounts.current.shared, "tools")
        self._accounts = accounts
        self._tools: tuple[models.Tool, ...] = ()
        self._denied: tuple[str, ...] = ()
        self._followers: dict[str, Follower] = {}

    def steps(self) -> Steps[None]:
        self._accounts.watchers.append(self._account_changed)
        try:
            yield from super().steps()
        finally:
            self._accounts.watchers.remove(self._account_changed)
            for follower in self._followers.values():
                follower.stop()

    def follow(self, capability: str) -> None:
        if capability not in self._followers:
            follower = Follower(self._run, self._shared, capability, lambda: self._state == "ready", self._report_lists)
            self._followers[capability] = follower
            follower.start()

    def check_account(self, waiter: Runner[None]) -> Steps[None]:
        """Only a call shows that the account has changed, and a host lists the tools before it makes one."""
        if self._state is None or self._attempting:
            return
        account = self._run.connection.account
        listed_for = account.name  # which a first sign-in changes
        try:
            name = yield from self._accounts.find_name(waiter)
        except AuthError:  # such as a store that is down: the next call will say so
            name = listed_for
        if self._run.call.done:
            raise CallCancelledError("The supervision was cancelled")
        if account.has_ended or name != listed_for:
            self._asked = True
            self._account_changed()

    def wait(self, waiter: Runner[None], *, refresh: bool) -> Steps[None]:
        yield from super().wait(waiter, refresh=refresh)
        for follower in list(self._followers.values()):
            if refresh:
                follower.list_soon(even_after_crashes=True)
            yield from follower.wait(waiter, refresh=False)

    # When to make an attempt

    def _observe(self, event: object) -> None:
        match event:
            case StateLost(error) if not isinstance(error, AccountChangedError):  # `_account_changed` hears of that
                self._stale = True
                if self._state == "ready":
                    self._schedule(self._next_delay())
                    self._become("reconnecting", error, self._tools)
            case Ready():
                self._watch.reset()
                if not self._attempting:  # a call or the subscription has brought it back
                    self._schedule(0.0)
            case Notified(models.ToolListChangedNotification()):
                self._outdated()  # many servers announce changes without having declared that they would
            case Finished(Call(error=TransportError() as error)) if not is_final(error):
                self._outdated()  # over HTTP, a failed call may be the only sign of a dead server

    def _account_changed(self) -> None:
        """The next attempt finds out whether its own has. What was listed to one who has signed out goes at once."""
        if self._run.call.done or self.port.closing:
            return
        if self._run.connection.account.has_ended and self._state is not None:
            self._forget_lists()
        if self._state == "ready":
            self._outdated()
        else:
            self._schedule(0.0)

    def _forget_lists(self) -> None:
        for follower in self._followers.values():
            follower.lists = dict.fromkeys(follower.lists, ())
        self._become("reconnecting", account_changed(may_have_run=None), ())

    def _move_to(self, shared: Shared) -> None:
        """Listen and list as another account from here on."""
        followed, self._followers = self._followers, {}
        self._watch.stop()
        self._shared, self._watch = shared, ListWatch(self._run, shared, "tools", self._outdated)
        for capability, follower in followed.items():
            follower.hand_over()
            self.follow(capability)
        if self._state == "ready" or self._tools:
            self._forget_lists()

    # One attempt

    def _attempt(self) -> Steps[None]:
        self._attempting, self._stale = True, False
        try:
            tools = yield from self._accounts.perform(self._run, self._allowed_tools)
        except (MCPError, UsageError) as error:
            self._end_attempt()
            if isinstance(error, MCPError) and not is_final(error) and self.port.config.max_restarts > 0:
                self._schedule(max(self._next_delay(), FIRST_RETRY))
            self._become("failed", error, ())
        else:
            self._end_attempt()
            self._listed(tools)

    def _listed(self, tools: tuple[models.Tool, ...]) -> None:
        self._listed_at = self.port.now
        if self._state != "ready":
            self._ready_at = self.port.now
            for follower in self._followers.values():
                follower.list_soon()
        self._become("ready", None, tools)
        if self._stale:
            self._outdated()

    def _allowed_tools(self, shared: Shared) -> Steps[tuple[models.Tool, ...]]:
        if shared.runners is not self._shared.runners:
            self._move_to(shared)
        tools = yield from self._connect_and_list()
        verdicts = {tool.name: verdict_on(tool.name, self.port.config.tool_rules) for tool in tools}
        self._denied = tuple(name for name, verdict in verdicts.items() if verdict == "deny")
        return tuple(tool for tool in tools if verdicts[tool.name] != "deny")

    def _connect_and_list(self) -> Steps[tuple[models.Tool, ...]]:
        yield from self._run.connected()
        declares_tools = self._run.connection.offers("tools")
        yield from self._listen()
        try:
            return (yield from self._list(requests.iter_tools))
        except MCPError as error:
            # Many servers declare less than they serve, so even one that declares no tools is asked.
            if not declares_tools and error.code == UnsupportedError.CODE:
                return ()
            raise

    def _become(self, state: AttemptState, error: Exception | None, tools: tuple[models.Tool, ...]) -> None:
        self._state, self._tools = state, tools
        followers = () if state == "failed" else self._followers.values()
        lists = {name: items for follower in followers for name, items in follower.lists.items()}
        denied = self._denied if state in ("idle", "ready") else ()
        self.port.emit(Supervised(self._run.call, state, error, tools, denied=denied, **lists))

    def _report_lists(self) -> None:
        if self._state == "ready":  # or else they go with the event that says so
            self._become("ready", None, self._tools)
