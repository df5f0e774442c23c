"""Applies the core's functions to a store's document, whatever the store."""

import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager, nullcontext, suppress
from copy import deepcopy
from inspect import iscoroutinefunction
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

from sansmcp.runtime.runtime import last_at_exit
from sansmcp_core import AuthError, UsageError
from sansmcp_core.oauth.records import Document, KeptChange

from .browser import POLL
from .stores import LOCK_WAIT, FileStore

STILL_WRITING = f"an earlier write has not ended within {LOCK_WAIT:g} s"
EXIT_WAIT = 2.0  # seconds for which a program that ends waits for its unsaved tokens to be stored
Unsaved = dict[Hashable, KeptChange]  # by their names, in the order of their coming


class _InProcess:
    """What all in this process who use one document have in common."""

    def __init__(self) -> None:
        self._writing: threading.Lock | None = None
        self.sign_in_locks: dict[Any, Any] = {}  # the core's record of who is signing in
        self.changes = 0  # sign-ins and sign-outs that no client has made
        self.unsaved: Unsaved = {}  # tokens that the store has yet to take. It is replaced, never changed

    @property
    def writing(self) -> "threading.Lock":
        """Made at first use: a store may be made before gevent patches a worker, whose lock must let others run."""
        with _mutex:
            self._writing = self._writing or threading.Lock()
            return self._writing


_in_process: WeakValueDictionary[Hashable, _InProcess] = WeakValueDictionary()
_with_unsaved: dict[Hashable, "StoreAccess"] = {}  # so that those tokens outlive the clients that got them
_mutex = threading.Lock()


class StoreAccess:
    """With an async store, its methods return awaitables. `identity` is equal for all accesses to one document."""

    def __init__(self, store: Any, identity: Hashable = None) -> None:
        if not all(callable(getattr(store, name, None)) for name in ("load", "save")):
            raise UsageError("store must be a path, or an object with the methods load and save")
        self.is_async = iscoroutinefunction(store.load)
        if self.is_async != iscoroutinefunction(store.save):
            raise UsageError("The store's load and save must both be async, or neither")
        self.store = store
        self._store_lock = getattr(store, "lock", nullcontext)
        self.identity = identity or (store.path if isinstance(store, FileStore) else id(store))
        with _mutex:
            self._common = _in_process.setdefault(self.identity, _InProcess())

    def for_user(self, user: str) -> "StoreAccess":
        if not callable(getattr(self.store, "for_user", None)):
            raise UsageError(f"To serve many users, {type(self.store).__name__} needs a method for_user(user)")
        return StoreAccess(self.store.for_user(user), (self.identity, user))

    def changes(self) -> int:
        return self._common.changes

    def note_change(self) -> None:
        with _mutex:
            self._common.changes += 1

    @property
    def has_unsaved(self) -> bool:
        return bool(self._common.unsaved)

    def save_unsaved(self) -> Any:
        return self.update(lambda document: None)

    def _keep(self, change: KeptChange) -> None:
        """From here on, all in this process see the document with this change, and the next write stores it."""
        with _mutex:
            self._common.unsaved = {**self._common.unsaved, change.name: change}
            _with_unsaved[self.identity] = self

    def _note_saved(self, saved: Unsaved) -> None:
        if saved:
            with _mutex:
                common = self._common
                common.unsaved = {name: each for name, each in common.unsaved.items() if saved.get(name) is not each}
                if not common.unsaved:
                    _with_unsaved.pop(self.identity, None)

    def wait_for_sign_in_lock(self, try_acquire: Callable[[dict[Any, Any]], bool], withdrawn: threading.Event) -> bool:
        """False if the question was withdrawn first."""
        while True:
            with _mutex:
                if try_acquire(self._common.sign_in_locks):
                    return True
            if withdrawn.wait(POLL):
                return False

    def read(self, function: Callable[[Document], Any]) -> Any:
        if self.is_async:
            return self._apply_async(function, locked=False)
        with self._explained(), ExitStack() as locks:
            if sys.platform == "win32":  # there, a file that is being read cannot be replaced
                locks.enter_context(self._alone())
                locks.enter_context(self._store_lock())
            unsaved = self._common.unsaved  # first, as they may be saved and dropped while we load
            return function(_copy(self.store.load(), unsaved))

    def update(self, function: Callable[[Document], Any]) -> Any:
        if isinstance(function, KeptChange):
            self._keep(function)
        if self.is_async:
            return self._apply_async(function, locked=True)
        with self._explained(), self._alone(), self._store_lock():
            unsaved = self._common.unsaved
            result = function(document := _copy(before := self.store.load(), unsaved))
            if document != (before or {}):
                self.store.save(document)
            self._note_saved(unsaved)
            return result

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """The wait has an end, or a store that hangs would gather a thread for each try."""
        if not self._common.writing.acquire(timeout=LOCK_WAIT):
            raise TimeoutError(STILL_WRITING)
        try:
            yield
        finally:
            self._common.writing.release()

    async def _apply_async(self, function: Callable[[Document], Any], locked: bool) -> Any:
        import anyio

        async with AsyncExitStack() as stack:
            stack.enter_context(self._explained())
            if locked:
                give_up = monotonic() + LOCK_WAIT
                while not self._common.writing.acquire(blocking=False):  # clients on other loops may share it
                    if monotonic() >= give_up:
                        raise TimeoutError(STILL_WRITING)
                    await anyio.sleep(0.01)
                stack.callback(self._common.writing.release)
                await stack.enter_async_context(self._store_lock())
            unsaved = self._common.unsaved
            result = function(document := _copy(before := await self.store.load(), unsaved))
            if locked:
                if document != (before or {}):
                    await self.store.save(document)
                self._note_saved(unsaved)
            return result

    @contextmanager
    def _explained(self) -> Iterator[None]:
        name = self.store.path if isinstance(self.store, FileStore) else type(self.store).__name__
        try:
            yield
        except AuthError as flaw:
            raise AuthError(
                f"The token store {name} cannot be read: {flaw.message}. It is left as it is; repair it, or remove it "
                "and sign in again"
            ) from None
        except (OSError, ImportError) as error:  # with no descriptor left, even the lock's library cannot be loaded
            reason = str(error).replace("\\\\", "\\")  # an OSError shows the repr of its path
            raise AuthError(f"The token store {name} cannot be used: {reason}") from None


def _copy(stored: Document | None, unsaved: Unsaved) -> Document:
    document = {} if stored is None else deepcopy(stored)
    for change in unsaved.values():
        change(document)
    return document


def _save_at_exit() -> None:
    """In threads, since a store may hang. An async one has lost its loop by now."""

    def save(access: StoreAccess) -> None:
        with suppress(Exception):  # each client has warned of it
            access.save_unsaved()

    blocking = [each for each in list(_with_unsaved.values()) if not each.is_async]
    threads = [threading.Thread(target=save, args=[each], name="sansmcp-job", daemon=True) for each in blocking]
    give_up = monotonic() + EXIT_WAIT
    with suppress(RuntimeError):  # some versions of Python start no thread this late
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0.0, give_up - monotonic()))


last_at_exit.append(_save_at_exit)
