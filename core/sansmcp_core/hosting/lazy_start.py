"""A supervision that runs its server only while that is needed. The rest of the time its state is "idle".

    When                                                           Then
    it begins, and a catalogue is stored for the entry and account the server is idle, and offers what is stored
    it begins, and there is none that can be read                  the server starts
    a call needs the server, or `refresh` is asked for             it starts; the wait is not the call's silence
    a list is to be followed that the server declared              it starts, since only tools are stored
    the server has listed its tools                                they are stored, unless a secret is among them
    the account signs out, or its sign-in is replaced              what was stored for it is deleted
    nothing has used it for `idle_seconds`                         it stops, and is idle

What an idle server offers may be out of date. So the gate holds a call to the definition that was on offer, as if the
caller had given `built_for`, until the server has confirmed that definition or a caller has been told of the change.
"""

from __future__ import annotations

from math import inf

from sansmcp_core import models
from sansmcp_core.client.accounts import Accounts, ForAnyAccount
from sansmcp_core.client.runner import Runner
from sansmcp_core.machine.events import Finished, Question, StateLost
from sansmcp_core.protocol.call import Call, Steps
from sansmcp_core.protocol.checks import check_positive
from sansmcp_core.protocol.errors import InputRequiredError, excerpt

from .stored import StoredCatalogue, key_of
from .supervisor import Supervision, Supervisor

LOAD_WAIT = 5.0  # seconds for the store to answer, after which it is quicker to start the server
BUSY_WAIT = 1.0  # seconds until another try at stopping a server that was in the middle of a listing or a ping


class LazySupervisor(Supervisor):
    """A `Supervisor` whose server starts at its first call, and stops after `idle_seconds` without one.

    `entry` is any text that changes whenever the server's settings do; only a digest of it is stored. With None, as it
    must be if the session cannot tell whose its calls are, nothing is stored. Otherwise there are two kinds of
    `Question`. "catalogue-load" has a key, and is answered with the text that was saved under it, or None.
    "catalogue-save" has a key and a text, or None for the text if what is stored must be deleted.
    """

    def __init__(self, entry: str | None = None, *, idle_seconds: float = inf) -> None:
        super().__init__()
        check_positive("idle_seconds", idle_seconds)
        self._entry, self._idle_seconds = entry, idle_seconds

    def _begin(self, run: Runner[None], accounts: Accounts) -> Supervision:
        return LazySupervision(run, accounts, self._entry, self._idle_seconds)


class LazySupervision(Supervision):
    """Supervises a server that starts only when needed. Each attempt first checks whether it can stay stopped."""

    def __init__(self, run: Runner[None], accounts: Accounts, entry: str | None, idle_seconds: float) -> None:
        super().__init__(run, accounts)
        self._entry = entry
        self._idle_seconds = idle_seconds
        self._idle_timer = self.port.timer(self._stop_if_unused)
        self._catalogue: StoredCatalogue | None = None  # the latest, whether loaded or listed
        self._listed_for = run.connection.account  # the account that `_catalogue` belongs to
        self._saved: StoredCatalogue | None = None  # the latest that the store was asked to save
        self._is_saving = False
        self._to_delete: list[str] = []  # the keys of accounts that have signed out
        self._must_start = False
        self._unlisted: set[str] = set()  # the lists that are followed, and have never been fetched
        self._tasks: set[str] = set()  # the tasks that the application holds, which would end with the server
        self._unconfirmed = self._shared.runners.totals.unconfirmed_tools

    def steps(self) -> Steps[None]:
        try:
            yield from super().steps()
        finally:
            self._idle_timer.cancel()
            self._run.connection.on_wake = None

    def follow(self, capability: str) -> None:
        if capability not in self._followers and self._state != "ready":
            self._unlisted.add(capability)
            if self._state == "idle":
                self._schedule(0.0)
        super().follow(capability)

    def wait(self, waiter: Runner[None], *, refresh: bool) -> Steps[None]:
        self._must_start |= refresh
        return super().wait(waiter, refresh=refresh)

    def _forget_lists(self) -> None:
        catalogue = self._catalogue
        if catalogue is not None and self._listed_for.has_ended:
            self._catalogue = None
            self._unconfirmed.clear()
            self._to_delete.append(catalogue.key)
            self._save()
        super()._forget_lists()

    # One attempt

    def _connect_and_list(self) -> Steps[tuple[models.Tool, ...]]:
        connection = self._run.connection
        if connection.is_unused and not self._must_start:
            catalogue = yield from self._recall(self._key())
            if catalogue is not None and self._can_stand_in(catalogue):
                self._catalogue, self._listed_for = catalogue, connection.account
                connection.rest(catalogue.server, self._woken)
                return catalogue.tools
        tools = yield from super()._connect_and_list()
        assert connection.server is not None
        self._catalogue = StoredCatalogue(self._key(), connection.server._replace(steps=()), tools)
        self._listed_for = connection.account
        self._save()
        return tools

    def _can_stand_in(self, catalogue: StoredCatalogue) -> bool:
        """Asked after the store has answered, since a call or another account may have come meanwhile."""
        lacks_a_list = any(getattr(catalogue.server.server_capabilities, each) is not None for each in self._unlisted)
        is_needed = self._must_start or lacks_a_list or not self._run.connection.is_unused
        return not is_needed and catalogue.key == self._key()

    def _listed(self, tools: tuple[models.Tool, ...]) -> None:
        if self._run.connection.is_resting:
            self._become_idle(tools)
            if self._stale:
                self._schedule(0.0)
            return
        self._must_start = False
        self._unlisted.clear()
        if self._unconfirmed:
            changed = {tool.name for tool in tools if not _is_same(self._unconfirmed.get(tool.name, tool), tool)}
            for name in self._unconfirmed.keys() - changed:
                del self._unconfirmed[name]
        if self._idle_timer.when == inf:
            self._count_idle_time()
        super()._listed(tools)

    def _become_idle(self, tools: tuple[models.Tool, ...]) -> None:
        self._unconfirmed.update({tool.name: tool for tool in tools} | self._unconfirmed)
        self._become("idle", None, tools)

    def _woken(self) -> None:
        """A call has started the server. The attempt joins that start, and so shares its failure too."""
        self._asked = True
        self._schedule(0.0)

    # The store

    def _key(self) -> str:
        return key_of(self._entry or "", self._run.connection)

    def _recall(self, key: str) -> Steps[StoredCatalogue | None]:
        if self._catalogue is not None and self._catalogue.key == key:
            return self._catalogue
        if self._entry is None:
            return None
        question = self.port.ask(Question("catalogue-load", key), self._run.resume, pauses_calls=False)
        timer = self.port.after(LOAD_WAIT, lambda: self._run.resume(None))
        try:
            return StoredCatalogue.read(key, (yield))
        finally:
            timer.cancel()
            self.port.withdraw(question)

    def _save(self) -> None:
        """Save the catalogue. Only one save runs at a time, so that an older catalogue cannot overwrite a newer."""
        catalogue = self._catalogue
        if self._entry is None or self._is_saving:
            return
        if self._to_delete:
            self._ask_to_save(self._to_delete.pop(), None)
        elif catalogue is not None and catalogue != self._saved:
            self._saved, text = catalogue, catalogue.write()
            # A catalogue with a secret is not stored. With the secret hidden, the gate would find the tool changed.
            if has_secret := self.port.secrets.hide(text) != text:
                self.port.warn("catalogue", "The server's catalogue holds a secret, so it is not stored")
            self._ask_to_save(catalogue.key, None if has_secret else text)

    def _ask_to_save(self, key: str, text: str | None) -> None:
        self._is_saving = True
        self.port.ask(Question("catalogue-save", (key, text), lasting=True), self._was_saved, pauses_calls=False)

    def _was_saved(self, reply: object) -> None:
        self._is_saving = False
        if isinstance(reply, BaseException):
            self.port.warn("catalogue", f"The server's catalogue could not be stored: {excerpt(str(reply))}")
        self._save()

    # Stopping a server that is not used

    def _observe(self, event: object) -> None:
        super()._observe(event)
        match event:
            case Finished(call) if self._idle_seconds != inf and _uses_server(call):
                self._note_tasks(call)
                self._count_idle_time()
            case StateLost():
                self._tasks.clear()

    def _note_tasks(self, call: Call[object]) -> None:
        if isinstance(call.error, InputRequiredError) and call.error.task_id is not None:
            self._tasks.add(call.error.task_id)
        elif call.error is None:
            if isinstance(task := call.result(), models.Task):
                self._tasks.add(task.task_id)
            elif call.request.method in ("tasks/get", "tasks/cancel"):  # `wait_task` has its result, or none will come
                self._tasks.discard(call.request.params["taskId"])

    def _count_idle_time(self) -> None:
        if self._idle_seconds != inf and not self.port.closing:
            self._idle_timer.set(self.port.now + self._idle_seconds)

    def _stop_if_unused(self) -> None:
        """Stop the server if nothing uses it. Otherwise the timer is set again when the call or the attempt ends."""
        connection, followers = self._run.connection, self._followers.values()
        if self._state != "ready" or not connection.ready or not connection.binding.reopens:
            return
        calls = [run for run in self._accounts.in_progress() if not run.internal and _uses_server(run.call)]
        if calls or self._tasks or self._shared.subscriptions.uris:
            return
        is_listing = any(each.is_listing for each in (self, *followers))
        if (
            is_listing
            or self._shared.server_requests.are_open
            or not all(each.lasting for each in connection.awaited())
        ):
            self._idle_timer.set(self.port.now + BUSY_WAIT)
            return
        for each in self, *followers:
            each.stop_listening()
        assert connection.server is not None
        connection.rest(connection.server, self._woken)
        self._become_idle(self._tools)


def _uses_server(call: Call[object]) -> bool:
    """Whether a call counts as use. The supervisor's own do not, or frequent `catch_up`s would keep the server up."""
    return type(call.request.procedure) is not ForAnyAccount


def _is_same(one: models.Tool, other: models.Tool) -> bool:
    return one is other or one.fingerprint == other.fingerprint
