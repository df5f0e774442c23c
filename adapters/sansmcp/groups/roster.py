"""The servers of an entered group, on one reactor: their routes, who waits for them, and closing."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from math import inf
from typing import Any, Generic

from sansmcp.clients.base import ClientClosedError
from sansmcp.runtime.callbacks import Callbacks, Worker
from sansmcp.runtime.engine import RT
from sansmcp.runtime.reactor import Callback, Cancel
from sansmcp.runtime.reporting import guarded
from sansmcp_core import Limits, Timeouts, UsageError
from sansmcp_core.hosting.reloading import ReloadPlan, plan_reload

from .member import C, Followed, Member, ServerStatus
from .options import settings_of
from .unmatched import FilterNames


class Roster(Generic[C, RT]):
    """Use it on the reactor's thread. Others may look up `members` and `routes`, or copy them."""

    def __init__(self, runtime: RT, on_change: Callable[[ServerStatus], Any] | None, filters: FilterNames) -> None:
        self.runtime = runtime
        self._filters = filters  # those for every server
        self.members: dict[str, Member[C]] = {}
        self.routes: dict[str, tuple[Member[C], str]] = {}  # the group's name for a tool: its server, and its own
        self.followed: dict[Followed, bool] = {}  # each list that was asked for, and whether the first wait is over
        self.closing = False
        self._known: dict[Member[C], tuple[ServerStatus | None, dict[str, str]]] = {}  # until each has closed
        self._when_closed: list[Callback] | None = []  # None once the roster has closed

        def tell(event: Any) -> Any:
            return on_change(event) if on_change and isinstance(event, ServerStatus) else None

        callbacks = Callbacks({}, None, None, None if on_change is None else tell, None)
        self._worker = Worker(runtime, callbacks, Limits().max_queued_notifications)

    def add(self, *members: Member[C]) -> None:
        self.check_open()
        for member in members:
            if member.name in self.members:
                raise UsageError(f"The group already has a server {member.name!r}: remove it first")
            self.members[member.name] = member
        for member in members:
            self._admit(member)

    def plan(self, servers: Mapping[str, Any]) -> ReloadPlan:
        """What it takes for the group to have these servers. Any thread may ask."""
        members = self.members.copy()
        present = {name: member.settings for name, member in members.items()}
        added = {name for name, member in members.items() if member.was_added}
        return plan_reload(present, {name: settings_of(server) for name, server in servers.items()}, added)

    def reload(self, plan: ReloadPlan, new: Mapping[str, Member[C]], seconds: float, then: Callback) -> Cancel | None:
        """Call `then` when the servers that go have closed, and the `new` have settled or had their time."""
        self.check_open()
        before = self.members
        self.members = {name: new.get(name) or before[name] for name in plan.order}
        pending = len(plan.stop) + 1

        def one_ended(*_: object) -> None:
            nonlocal pending
            pending -= 1
            if not pending:
                then()

        for name in plan.stop:
            self._dismiss(before[name], one_ended)
        for member in new.values():
            self._admit(member)
        return self.when_settled(list(new.values()), seconds, one_ended)

    def _admit(self, member: Member[C]) -> None:
        self._known[member] = None, {}
        for capability in self.followed:
            member.follow(capability)
        member.join(self.runtime, self._hear)
        self._start_if_alone(member.name)

    def _start_if_alone(self, name: str) -> None:
        """Start a server once the previous server of that name has ended, which may hold a port or a lock."""
        namesakes = [member for member in self._known if member.name == name]
        if namesakes == [self.members.get(name)] and not self.closing:
            namesakes[0].start()

    def follow(self, capability: Followed, seconds: float, then: Callback) -> Cancel | None:
        """Have every server keep that list current. Only the first listing is waited for, as with the tools."""
        self.check_open()
        if self.followed.setdefault(capability, False):
            then()
            return None

        def listed(in_time: bool) -> None:
            self.followed[capability] = True
            then()

        for member in list(self.members.values()):
            member.follow(capability)
        return self.when_settled(None, seconds, listed)

    def remove(self, name: str, then: Callback) -> None:
        self.check_open()
        member = self.members.pop(self.find(name).name)
        self._dismiss(member, then)

    def find(self, name: str) -> Member[C]:
        if (member := self.members.get(name)) is None:
            raise UsageError(f"The group has no server {name!r}; it has {', '.join(list(self.members)) or 'none'}")
        return member

    def check_open(self) -> None:
        if self.closing:
            raise ClientClosedError("The group is closed")

    def when_settled(self, members: list[Member[C]] | None, seconds: float, then: Callable[[bool], object]) -> Cancel:
        """Call `then(True)` when those servers, or all, have caught up or failed; or `then(False)` after `seconds`.

        Later news does not count, so a server that changes without end holds nobody up.
        """
        awaited = set(self.members.values() if members is None else members)
        cancels: list[Cancel] = []
        waiting = True

        def cancel() -> None:
            nonlocal waiting
            waiting = False
            while cancels:
                cancels.pop()()

        def finish() -> None:
            if waiting:
                in_time = not awaited
                cancel()
                then(in_time)

        def caught_up(each: Member[C]) -> None:
            awaited.remove(each)
            if not awaited:
                finish()

        for each in list(awaited):
            cancels.append(each.when_caught_up(partial(caught_up, each)))
        if not awaited:
            finish()
        elif seconds != inf:
            cancels.append(self.runtime.call_at(self.runtime.now() + seconds, finish))
        return cancel

    def close(self, then: Callback) -> None:
        """Close every server at once, in bounded time, and call `then`."""
        self.closing = True
        if self._when_closed is None:
            then()
            return
        self._when_closed.append(then)
        if len(self._when_closed) == 1:
            if not self._known:
                self._finish()
            for member in self.members.values():
                guarded(partial(self._dismiss, member, lambda: None))  # a fault in one must not keep the rest open

    def kill(self) -> None:
        for member in list(self._known):
            if member.engine is not None:
                member.engine.kill()

    def _dismiss(self, member: Member[C], then: Callback) -> None:
        def gone() -> None:
            del self._known[member]
            self._start_if_alone(member.name)
            then()
            if self._when_closed and not self._known:
                self._finish()

        member.close(gone)

    def _finish(self) -> None:
        def release() -> None:
            waiting, self._when_closed = self._when_closed or [], None
            for then in waiting:
                then()

        self._worker.finish(Timeouts().shutdown, release)

    def _hear(self, member: Member[C]) -> None:
        status, originals = self._known[member]
        self._known[member] = member.status, member.originals
        if member.originals is not originals:
            # In this order, so that another thread never misses a tool that stays.
            self.routes.update({name: (member, own) for name, own in member.originals.items()})
            for name in originals.keys() - member.originals.keys():
                del self.routes[name]
        if member.status is not status and not self.closing:
            self._worker.put(member.status)
            self._check_filters()

    def _check_filters(self) -> None:
        """Not while a server is connecting, which may turn out to have the tool."""
        members = self.members.values()
        if self._filters.unchecked and all(each.status.state != "connecting" for each in members):
            self._filters.check({each.name: each.listed for each in members})
