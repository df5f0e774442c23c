"""Results kept for their `ttlMs` (spec: Utilities, Caching). One cache serves one server.

Never stored: a result that needed input, one for a call with `meta` other than trace context, and a fetch that a change
notification overtook. Dropped early: on a change notification, a restart, a new `listen`, a `Gap` or a rejected cursor,
and if it is private, on a new account or a changed cookie. A result is private unless its `cacheScope` is "public".
"""

from __future__ import annotations

import json
from collections import OrderedDict
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from sansmcp_core.machine.account import Account
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.call import Request
from sansmcp_core.protocol.changes import covers
from sansmcp_core.protocol.encoding import dump
from sansmcp_core.protocol.numbers import read_exactly, write_exactly
from sansmcp_core.protocol.revisions import NEUTRAL_META, digest, without_neutral

LONGEST_TTL = 24 * 3600.0
ENTRY_OVERHEAD = 256  # bytes, so that many tiny entries are bounded too
MAX_TABLES = 8  # of known tools, held once for all users
CacheKey = tuple[str, bytes]  # a method and its params


class Scope(NamedTuple):
    """Digests of a call's own headers and `meta`, either of which may change any answer."""

    headers: str = ""
    meta: str = ""


NO_SCOPE = Scope()


def scope_of(request: Request[Any]) -> Scope:
    return Scope(digest(request.headers), digest(meta_that_matters(request)))


def meta_that_matters(request: Request[Any]) -> dict[str, Any] | None:
    """What a call adds to `_meta` that a server may choose its tools by."""
    params = request.params
    inside = params.get("_meta") if type(params) is dict else getattr(params, "meta", None)
    if not (inside or request.meta):
        return None
    return without_neutral({**(inside if isinstance(inside, Mapping) else {}), **(request.meta or {})})


class CacheSlot(NamedTuple):
    """Where a result will go, and what held when it was asked for."""

    method: str
    params: bytes
    changes: tuple[int, ...]
    stamp: object  # of the account


class _Stored(NamedTuple):
    text: str  # as JSON, so that what one caller does to a result cannot reach the next
    expires: float
    stamp: object  # the `Account.stamp` that it was fetched under, or None if it is public
    uris: frozenset[str]  # the resources whose change makes it stale; "" for a list


class Cache:
    """Bounded by `Limits.max_cache_bytes`. Take a `slot` before asking the server, and `put` the answer there.

    Given `public`, the cache of all users, it keeps there what any of them may be given.
    """

    def __init__(self, port: FullPort, public: Cache | None = None) -> None:
        self._public = public
        self._port = port
        self._keeps_private = True
        self._entries: OrderedDict[CacheKey, _Stored] = OrderedDict()  # least recently used first
        # By method and length of URI, so that a change finds the URIs above its own without a look at the rest.
        self._index: dict[tuple[str, int], dict[str, set[CacheKey]]] = {}
        self._tables: tuple[dict[str, Any], ...] = ()
        self._bytes = 0
        self._clearings = 0
        self._changes: dict[str, int] = {}

    @property
    def is_shared(self) -> bool:
        return self._public is not None

    def one_copy_of(self, table: dict[str, Any]) -> dict[str, Any]:
        """An equal table, which nobody may change. Most users are listed the same tools, and need no copy each."""
        assert self._public is not None
        tables = self._public._tables
        if table in tables:
            return tables[tables.index(table)]
        self._public._tables = (table, *tables)[:MAX_TABLES]
        return table

    def slot(
        self, method: str, params: dict[str, Any] | None, account: Account, scope: Scope = NO_SCOPE
    ) -> CacheSlot | None:
        """None if the result of this request must not be kept."""
        params = params or {}
        if not self._port.config.cache or "inputResponses" in params or "requestState" in params:
            return None
        if not NEUTRAL_META.issuperset(params.get("_meta") or ()):
            return None
        key = dump(
            {**params, "_meta": scope.headers}
            if scope.headers
            else {name: value for name, value in params.items() if name != "_meta"}
        )
        return CacheSlot(method, key, self._changes_to(method), account.stamp)

    def _changes_to(self, method: str) -> tuple[int, ...]:
        own = self._clearings, self._changes.get(method, 0)
        return own if self._public is None else own + self._public._changes_to(method)

    def get(self, slot: CacheSlot) -> dict[str, Any] | None:
        key = slot.method, slot.params
        holder = self if self._public is None or key in self._entries else self._public
        entry = holder._entries.get(key)
        if entry is None or self._port.now >= entry.expires or entry.stamp not in (None, slot.stamp):
            return None
        holder._entries.move_to_end(key)
        result: dict[str, Any] = read_exactly(entry.text)
        return result

    def put(self, slot: CacheSlot, result: dict[str, Any]) -> None:
        key = slot.method, slot.params
        self._remove(key)
        if self._public is not None and is_public(result):
            self._public._remove(key)
        ttl = result.get("ttlMs")
        changed = slot.changes != self._changes_to(slot.method)
        if isinstance(ttl, bool) or not isinstance(ttl, int | float) or not ttl > 0 or changed:
            return
        if not (self._keeps_private or is_public(result)):
            return
        contents = result.get("contents")
        parts = [part for part in contents if isinstance(part, dict)] if isinstance(contents, list) else []
        uris = (json.loads(slot.params).get("uri", ""), *(part.get("uri") for part in parts))
        entry = _Stored(
            write_exactly(result, separators=(",", ":")),
            self._port.now + min(ttl, LONGEST_TTL * 1000) / 1000,
            None if is_public(result) else slot.stamp,
            frozenset(uri for uri in uris if isinstance(uri, str)),
        )
        (self._public if self._public is not None and is_public(result) else self)._store(key, entry)

    def _store(self, key: CacheKey, entry: _Stored) -> None:
        limit = self._port.limits.max_cache_bytes
        if _size(key, entry) <= limit:
            self._entries[key] = entry
            self._bytes += _size(key, entry)
            for uri in entry.uris:
                self._index.setdefault((key[0], len(uri)), {}).setdefault(uri, set()).add(key)
            while self._bytes > limit:
                self._remove(next(iter(self._entries)))

    def invalidate(self, method: str, uri: str | None = None) -> None:
        """Void the method's results, and those on their way. With `uri`, only the stored ones that concern it."""
        self._changes[method] = self._changes.get(method, 0) + 1
        if self._public is not None:
            self._public.invalidate(method, uri)
        void: set[CacheKey] = set()
        for (indexed, length), keys in self._index.items():
            if indexed == method and uri is None:
                void.update(*keys.values())
            elif indexed == method and uri is not None and covers(uri[:length], uri):
                void.update(keys.get(uri[:length], ()))
        for key in void:
            self._remove(key)

    def keep_only_public(self) -> None:
        """From now on a request may be any user's."""
        if self._keeps_private:
            self._keeps_private = False
            self.clear()

    def keep_only_private_to(self, stamps: Container[object]) -> None:
        """Free what other accounts were given."""
        for key, entry in list(self._entries.items()):
            if entry.stamp is not None and entry.stamp not in stamps:
                self._remove(key)

    def clear(self) -> None:
        if self._public is not None:  # a notification that this user missed may concern public results too
            self._public.clear()
        self._entries.clear()
        self._index.clear()
        self._bytes = 0
        self._clearings += 1

    def _remove(self, key: CacheKey) -> None:
        if (entry := self._entries.pop(key, None)) is None:
            return
        self._bytes -= _size(key, entry)
        for uri in entry.uris:
            keys = self._index[key[0], len(uri)]
            keys[uri].remove(key)
            if not keys[uri]:
                del keys[uri]
            if not keys:
                del self._index[key[0], len(uri)]


def is_public(result: dict[str, Any]) -> bool:
    """Whether the server says that any user may be given this result. Silence means no."""
    return result.get("cacheScope") == "public"


def _size(key: CacheKey, entry: _Stored) -> int:
    return len(key[1]) + len(entry.text) + ENTRY_OVERHEAD
