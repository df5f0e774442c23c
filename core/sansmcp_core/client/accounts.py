"""Gives each call to the conversation of the account that it is made as, and ends those that are over.

A call keeps its account to its end. What happens to the calls of the account before depends on how it changed:

    The sign-in has gone from the store, or been replaced there    They end at once, and nothing more is sent as it.
    Its token was refused, and a new one had to be found           Each goes on with the old token until that is refused
                                                                   to it too. Subscriptions end.
    A token function gives a later call another token              They go on with the old token.

A call that is refused before it has had any answer, or waited for any retry, has nothing of the old account's. It alone
begins again with the credentials that its refusal has brought.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from sansmcp_core.machine.account import (
    NOBODY,
    Account,
    AccountChange,
    AccountChangedError,
    account_changed,
    credentials_among,
    may_name_the_caller,
)
from sansmcp_core.machine.binding import FullBinding, has_one_user
from sansmcp_core.machine.events import StateLost
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.call import BuiltIn, Steps
from sansmcp_core.protocol.errors import AuthError, ConnectionClosedError, MCPError, UnsupportedError
from sansmcp_core.protocol.extensions import Extension

from .conversation import Conversation
from .features.cache import Cache
from .runner import Runner
from .runners import SessionTotals
from .shared import Shared

R = TypeVar("R")
MAX_IDLE = 16  # conversations that are kept for the next call with the same credentials of its own
MAX_RESTARTS = 3  # of one call


class ForAnyAccount(BuiltIn):
    """Marks a procedure that outlasts a change of account. It is given the `Accounts` in place of one's parts."""


class Accounts:
    """The conversations of one session. `current` is that of the client's own account, as last found."""

    def __init__(self, port: FullPort, binding: FullBinding, extensions: tuple[Extension, ...], cache: Cache) -> None:
        self._port, self._binding, self._extensions, self._cache = port, binding, extensions, cache
        self._tally = SessionTotals(port)
        self._identify = binding.identify
        self._one_user = port.config.one_user or has_one_user(binding)
        self._open: list[Conversation] = []  # least recently used first
        self._closed: list[Conversation] = []  # kept until their last call has ended or moved
        self._undecided: set[Runner[Any]] = set()  # calls whose account is being found
        self.watchers: list[Callable[[], None]] = []  # called when `current` changes
        self.current = self._begin(Account(is_first=True))
        port.account_changed = self._changed

    @property
    def is_one_account(self) -> bool:
        """As `is_fixed` where that can be told without asking the binding, and otherwise False."""
        return self._one_user is True and self._identify is None

    def is_fixed(self) -> bool:
        """Whether every call without credentials of its own is surely made as one and the same account."""
        if not (self._one_user() if callable(self._one_user) else self._one_user):
            self._one_user = False
            self._cache.keep_only_public()
            return False
        return self._identify is None

    def perform(self, run: Runner[Any], procedure: Callable[[Shared], Steps[R]]) -> Steps[R]:
        """Carry out `procedure` in the conversation of the call's account."""
        if run.request.headers and not run.connection.binding.sends_headers:
            raise UnsupportedError("A call's `headers` need sansmcp's Streamable HTTP or HTTP+SSE transport")
        call, headers = run.call, run.request.headers
        own = credentials_among(headers) if self._port.config.one_user else may_name_the_caller(headers)
        run.when_done(self._tidy_soon)
        call._restarts = 0
        while True:
            name = NOBODY if "authorization" in own else (yield from self.find_name(run))
            conversation = self._conversation_of(run, name, own)
            conversation.account.caller = call
            run.move_to(conversation.runners)
            self._tidy_soon()
            try:
                return (yield from procedure(conversation.shared_with(run, has_one_user=bool(self._one_user))))
            except AccountChangedError:
                is_over = conversation.account.has_ended and run.request.method != ""
                if is_over or run.may_have_run or call._restarts is None or call._restarts == MAX_RESTARTS:
                    raise
                call._restarts += 1

    def in_progress(self) -> list[Runner[Any]]:
        """The calls of every account."""
        return [run for each in (*self._closed, *self._open) for run in each.runners.in_progress()]

    def abort_all(self, error: MCPError, reason: str) -> None:
        for conversation in (*self._closed, *self._open):
            conversation.runners.abort_all(error, reason)

    def close(self) -> None:
        error, reason = ConnectionClosedError("The client was closed"), "the client is closing"
        conversations, self._open = self._open, []
        for conversation in conversations:
            conversation.close(error, reason)
        self.abort_all(error, reason)

    # Finding a call's account

    def find_name(self, run: Runner[Any]) -> Steps[str]:
        """The name of the client's account, for a call that begins now."""
        if self._identify is None or (stop := self._identify(self._port, run.call, run.resume)) is None:
            return self.current.account.name
        self._undecided.add(run)
        try:
            name: str | AuthError = yield
        finally:
            self._undecided.remove(run)
            stop()
        if isinstance(name, AuthError):
            raise name
        return name

    def _conversation_of(self, run: Runner[Any], name: str, own: dict[str, str]) -> Conversation:
        current = self.current.account.name
        if name != current and "authorization" not in own and (current == NOBODY or self._port.config.one_user):
            self._rename(current, name)
        conversation = self._find(name, own)
        # A supervisor's call that finds the account which it already had shows nothing about which one is current.
        if not own and not (run.request.method == "" and run.connection is conversation.connection):
            self._make_current(conversation)
        return conversation

    def _find(self, name: str, own: dict[str, str]) -> Conversation:
        for conversation in self._open:
            if conversation.account.name == name and conversation.account.headers == own:
                self._open.remove(conversation)
                self._open.append(conversation)
                return conversation
        conversation = self._begin(Account(name, own))
        conversation.connection.take_after(self.current.connection)
        return conversation

    def _begin(self, account: Account) -> Conversation:
        binding = self._binding if account.is_first else self.current.connection.binding.unopened_twin()
        binding.speak_as(account)
        conversation = Conversation(account, self._port, binding, self._extensions, self._cache, self._tally)
        self._open.append(conversation)
        return conversation

    def _make_current(self, conversation: Conversation) -> None:
        before, self.current = self.current.connection, conversation
        if before is not conversation.connection:
            if before.ready and not before.modern:
                self._port.emit(StateLost(account_changed(may_have_run=None)))
            for watcher in list(self.watchers):
                self._port.soon(watcher)

    # When the account changes

    def _named(self, name: str) -> list[Conversation]:
        return [each for each in self._open if each.account.name == name and not each.account.has_own_token]

    def _rename(self, old: str, new: str) -> None:
        for conversation in self._named(old):
            conversation.account.rename(new)
            conversation.connection.note_success()  # what was refused for want of credentials may now be tried at once

    def _changed(self, old: str, new: str, how: AccountChange) -> None:
        if self._port.closing:
            return
        if old == NOBODY or (how is AccountChange.NEW_TOKEN and self._port.config.one_user):
            self._rename(old, new)  # the same user, or nobody until now, so the session can be kept
            if how is AccountChange.SIGNED_OUT:  # the store has a new sign-in, so a refused supervisor may try again
                for watcher in list(self.watchers):
                    self._port.soon(watcher)
            return
        over = self._named(old)
        if how is AccountChange.SIGNED_OUT:  # it also ends the conversations left from earlier sign-ins
            over = [each for each in self._open if not each.account.has_own_token]
        if self.current in over:
            self._make_current(self._find(new, {}))
        for conversation in over:
            if how is AccountChange.SIGNED_OUT:
                conversation.account.end()
                self._close(conversation)
            else:
                conversation.shared.subscriptions.end_all(account_changed())
        self._tidy_soon()

    def _close(self, conversation: Conversation) -> None:
        self._open.remove(conversation)
        self._closed.append(conversation)
        # Calls that connect or supervise belong to no account. They outlive the change, and begin again.
        lasting = {run for run in conversation.runners.in_progress() if run.request.method == "" and not run.internal}
        error = account_changed(to_nobody=self.current.account.name == NOBODY)
        conversation.close(error, "the account has changed", sparing=self._undecided | lasting)
        self._cache.keep_only_private_to({each.account.stamp for each in self._open})

    def _tidy_soon(self) -> None:
        if len(self._open) > 1 or self._closed:
            self._port.soon(self._tidy)

    def _tidy(self) -> None:
        """Close what no call is using, but for the client's own conversation and the latest of calls' credentials."""
        idle = [each for each in self._open if each is not self.current and each.is_idle]
        name = self.current.account.name
        kept = [each for each in idle if each.account.has_own_token or each.account.name == name][-MAX_IDLE:]
        for conversation in idle:
            if conversation not in kept:
                self._close(conversation)
        self._closed = [each for each in self._closed if not each.is_idle]
