"""What `OAuth` relies on in a token store, as checks that an author can point at their own."""

from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from copy import deepcopy
from functools import partial
from inspect import iscoroutinefunction
from secrets import token_hex
from typing import Any

import anyio
from anyio import from_thread, to_thread

from .checklist import chosen, run_checks

DOCUMENT = {
    "version": 1,
    "https://Auth.example/a.b$c": {"text": 'line\nfeed \0 "quotes" \\ é 日本語 🦀', "time": 1800000000.1234567},
    "empty": [None, "", [], {}, False],
}
# Each differs from another only in what a careless key would lose, or looks like a part of another's key.
USERS = ("ada", "Ada", "ada ", "ada:lock", "ada.lock", "ada/b", "ada_b", "ada%2Fb", "adá", "adé", "x" * 200, "x" * 201)
HOLD = 0.3  # seconds for which a second holder has the chance to get in


async def check_store(
    open_store: Callable[[], Any], *names: str, one_process: bool = False, timeout: float = 30.0
) -> None:
    """Test a `TokenStore` of your own, with the named checks or all.

    Raises `AssertionError` with each one that failed or took over `timeout` seconds.

    Each `open_store()` gives a store on the same scratch data, as another process would open it. The checks overwrite
    that data. With `one_process`, the store needs no lock.

    The names are in `STORE_CHECKS`. The checks run in one process and kill nothing, so they cannot show that a lock
    holds between machines, or that it ends with its holder.
    """
    wanted = [name for name in chosen(names, _CHECKS) if not (one_process and name in _LOCK_CHECKS)]
    await run_checks(
        "store", [(name, partial(_CHECKS[name], lambda: _Handle(open_store())), timeout) for name in wanted]
    )


async def _off_the_loop(function: Callable[..., Any], *arguments: Any) -> Any:
    return await to_thread.run_sync(function, *arguments, abandon_on_cancel=True)


class _Handle:
    """A store of either kind, used as `OAuth` uses it: a blocking one in threads."""

    def __init__(self, store: Any) -> None:
        self._store = store
        self._is_async = iscoroutinefunction(store.load)

    def for_user(self, user: str) -> "_Handle":
        return _Handle(self._store.for_user(user))

    async def load(self) -> Any:
        return await (self._store.load() if self._is_async else _off_the_loop(self._store.load))

    async def save(self, document: Any) -> None:
        await (self._store.save(document) if self._is_async else _off_the_loop(self._store.save, document))

    async def count(self, meanwhile: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Under the lock: load, await `meanwhile`, and save a count that is one higher."""
        store = self._store

        def blocking() -> None:  # in one thread, to which a lock may belong
            with store.lock():
                before = store.load() or {}
                from_thread.run(meanwhile)
                store.save({"count": before.get("count", 0) + 1})

        if not self._is_async:
            return await _off_the_loop(blocking)  # type: ignore[no-any-return]
        async with store.lock():
            before = await store.load() or {}
            await meanwhile()
            await store.save({"count": before.get("count", 0) + 1})


OpenStore = Callable[[], _Handle]


def _same(what: str, got: Any, expected: Any) -> None:
    if got != expected:
        raise AssertionError(f"{what} {got!r:.300}, where {expected!r:.300} was due")


async def _unchanged(open_store: OpenStore) -> None:
    for document in DOCUMENT, {"large": "x" * 200_000}:
        await open_store().save(given := deepcopy(document))
        _same("load gave", await open_store().load(), document)
        _same("After save, the caller's document was", given, document)


async def _replaces(open_store: OpenStore) -> None:
    writer, reader = open_store(), open_store()
    for document in {"first": {"a": 1}, "second": 2}, {"first": {"b": 3}}:
        await writer.save(document)
        _same("Another store's load gave", await reader.load(), document)


async def _starts_empty(open_store: OpenStore) -> None:
    await open_store().save(DOCUMENT)
    _same("For a new user, load gave", await open_store().for_user(token_hex(8)).load() or None, None)


async def _users_apart(open_store: OpenStore) -> None:
    writer, reader = open_store(), open_store()
    await writer.save({"user": None})
    for user in USERS:
        await writer.for_user(user).save({"user": user})
    for user in USERS:
        _same(f"For the user {user!r:.40}, load gave", await reader.for_user(user).load(), {"user": user})
    _same("After its users had saved, the store's own load gave", await reader.load(), {"user": None})


async def _excludes(open_store: OpenStore) -> None:
    for view in (open_store, lambda: open_store().for_user("ada")):
        await view().save({"count": 0})
        await _count_twice(view)
        _same("After two stores had each counted one under the lock, load gave", await view().load(), {"count": 2})


async def _count_twice(open_store: OpenStore) -> None:
    second_is_in = anyio.Event()

    async def note() -> None:
        second_is_in.set()

    async def let_second_try() -> None:
        group.start_soon(open_store().count, note)
        with anyio.move_on_after(HOLD):
            await second_is_in.wait()

    async with anyio.create_task_group() as group:
        await open_store().count(let_second_try)


class _HolderError(Exception):
    """An exception of the lock's holder."""


async def _released_after_error(open_store: OpenStore) -> None:
    async def fail() -> None:
        raise _HolderError

    with suppress(_HolderError):
        await open_store().count(fail)
        raise AssertionError("The lock swallowed an exception from inside it")
    await open_store().count(anyio.lowlevel.checkpoint)


async def _own_locks(open_store: OpenStore) -> None:
    store = open_store()
    ada, bob = store.for_user("ada"), store.for_user("bob")
    await store.count(lambda: ada.count(lambda: bob.count(anyio.lowlevel.checkpoint)))


_LOCK_CHECKS: dict[str, Callable[[OpenStore], Awaitable[None]]] = {
    "the_lock_keeps_others_out": _excludes,
    "an_exception_passes_and_unlocks": _released_after_error,
    "each_user_has_a_lock": _own_locks,
}
_CHECKS = {
    "a_document_comes_back_unchanged": _unchanged,
    "a_save_replaces_all_for_everyone": _replaces,
    "a_new_user_has_nothing": _starts_empty,
    "users_are_kept_apart": _users_apart,
    **_LOCK_CHECKS,
}
STORE_CHECKS = tuple(_CHECKS)
