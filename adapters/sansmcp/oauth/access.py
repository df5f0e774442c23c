"""Applies the core's functions to a store's document, whatever the store."""

import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import AsyncExitStack, contextmanager, nullcontext
from copy import deepcopy
from inspect import iscoroutinefunction
from threading import Event, Lock
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

from sansmcp_core import AuthError, UsageError

from .browser import POLL
from .stores import LOCK_WAIT, Document, FileStore

STILL_WRITING = f"an earlier write has not ended within {LOCK_WAIT:g} s"


class _InProcess:
    """What all in this process who use one document have in common."""

    def __init__(self) -> None:
        self.writing = Lock()
        self.sign_in_locks: dict[Any, Any] = {}  # the core's record of who is signing in
        self.changes = 0  # sign-ins and sign-outs that no client has made


_in_process: WeakValueDictionary[Hashable, _InProcess] = WeakValueDictionary()
_mutex = Lock()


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

    def wait_for_sign_in_lock(self, try_acquire: Callable[[dict[Any, Any]], bool], withdrawn: Event) -> bool:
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
        if sys.platform == "win32":  # there, a file that is being read cannot be replaced
            return self.update(function)
        with self._explained():
            return function(_copy(self.store.load()))

    def update(self, function: Callable[[Document], Any]) -> Any:
        if self.is_async:
            return self._apply_async(function, locked=True)
        with self._explained(), self._alone(), self._store_lock():
            result = function(document := _copy(before := self.store.load()))
            if document != (before or {}):
                self.store.save(document)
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
            result = function(document := _copy(before := await self.store.load()))
            if document != (before or {}):
                await self.store.save(document)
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


def _copy(document: Document | None) -> Document:
    return {} if document is None else deepcopy(document)
