"""Token stores in Redis, for processes on many machines. They need the extra `redis`."""

from __future__ import annotations

import json
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from copy import copy
from typing import Any, Self
from urllib.parse import quote

from attrs import define

from sansmcp_core import AuthError, UsageError
from sansmcp_core.oauth.step_records import seconds_to_keep

try:
    import redis
    import redis.asyncio
    import redis.asyncio.retry
    import redis.backoff
    import redis.exceptions
    import redis.retry
except ModuleNotFoundError:
    raise ModuleNotFoundError("A Redis store needs the extra `redis`: pip install 'sansmcp[redis]'") from None

__all__ = ["AsyncRedisStore", "RedisStore"]

# All in seconds.
TIMEOUT = 2.0  # to connect, and for each answer
POOL_WAIT = 10.0  # for a free connection
LOCK_LIFE = 5.0  # how long a killed process holds up the others
LOCK_WAIT = 8.0
LOCK_POLL = 0.02
MAX_CONNECTIONS = 32
# A holder that was paused for longer than its lock lives must not overwrite what the next holder has saved. So it
# first looks at its lock, and then saves only if the document is still the one that it loaded. One script cannot do
# both, since a cluster keeps the two keys on different nodes. The new text is there already if this is a second try.
SAVE_IF_UNCHANGED = """
local loaded, text, seconds = ARGV[1], ARGV[2], ARGV[3]
local stored = redis.call('GET', KEYS[1])
if stored and stored ~= loaded and stored ~= text then return 0 end
redis.call('SET', KEYS[1], text)
if seconds ~= '' then redis.call('EXPIRE', KEYS[1], seconds) end
return 1
"""
FAILURES = redis.RedisError, redis.exceptions.RedisClusterException


@define
class _Hold:
    """A lock that this thread or task has taken."""

    lock: Any
    loaded: bytes | str | None = None  # the document as it was last seen under this lock: "" if there was none


_holds: ContextVar[dict[str, _Hold]] = ContextVar("sansmcp_redis_locks")  # by the document's key


class _Store:
    """All that does not depend on whether the client blocks."""

    def __init__(self, server: Any, prefix: str, library: Any, retry: Any) -> None:
        self._owns_client = isinstance(server, str)
        if isinstance(server, str):
            try:
                pool = library.BlockingConnectionPool.from_url(
                    server.strip(),
                    max_connections=MAX_CONNECTIONS,
                    timeout=POOL_WAIT,
                    socket_connect_timeout=TIMEOUT,
                    socket_timeout=TIMEOUT,
                    retry=retry(redis.backoff.NoBackoff(), 1),  # for a connection from before a restart
                )
            except ValueError:  # its words may quote a password
                raise UsageError(
                    "The URL of Redis must be like redis://host:6379/0, rediss://... or unix://..."
                ) from None
            server = library.Redis.from_pool(pool)
        elif not isinstance(server, library.Redis | library.RedisCluster):
            given = f"{type(server).__module__}.{type(server).__name__}"
            wanted = f"a URL or a {library.__name__}.Redis or RedisCluster"
            raise UsageError(f"{type(self).__name__} takes {wanted}, not {given}")
        self._client: Any = server
        self._key = prefix

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._key!r} at {self._address}>"

    def for_user(self, user: str, /) -> Self:
        """The store of one user, with a key and a lock of its own, on the same connections."""
        store = copy(self)
        store._key = f"{self._key}:user:{quote(user, safe='@', errors='surrogatepass')}"
        return store

    @property
    def _address(self) -> str:
        if isinstance(self._client, redis.RedisCluster | redis.asyncio.RedisCluster):
            return ", ".join(node.name for node in self._client.get_nodes()) or "the cluster's nodes"
        settings = self._client.connection_pool.connection_kwargs
        return str(settings.get("path") or f"{settings.get('host', 'localhost')}:{settings.get('port', 6379)}")

    @property
    def _lock_key(self) -> str:
        return f"{self._key}:lock"

    def _new_lock(self) -> Any:
        return self._client.lock(self._lock_key, LOCK_LIFE, LOCK_POLL, blocking_timeout=LOCK_WAIT, thread_local=False)

    @property
    def _hold(self) -> _Hold | None:
        return _holds.get({}).get(self._key)

    @contextmanager
    def _holding(self, lock: Any, acquired: bool) -> Iterator[None]:
        if not acquired:
            raise TimeoutError(f"Redis at {self._address}: {self._lock_key} was not free within {LOCK_WAIT:g} s")
        before = _holds.set({**_holds.get({}), self._key: _Hold(lock)})
        try:
            yield
        finally:
            _holds.reset(before)

    def _send_save(self, document: dict[str, Any]) -> Any:
        text, life = json.dumps(document, separators=(",", ":")), seconds_to_keep(document, time.time())
        seconds, loaded = None if life is None else round(life), None
        if (hold := self._hold) is not None:
            loaded, hold.loaded = hold.loaded, text
        if loaded is None:
            return self._client.set(self._key, text, ex=seconds)
        return self._client.eval(SAVE_IF_UNCHANGED, 1, self._key, loaded, text, seconds or "")

    def _check_held(self, reply: object) -> None:
        if not reply:
            raise TimeoutError(f"Redis at {self._address}: {self._lock_key} ran out before the save")

    def _take_loaded(self, data: bytes | str | None) -> dict[str, Any] | None:
        if (hold := self._hold) is not None:
            hold.loaded = data or ""
        try:
            return None if data is None else json.loads(data)
        except (ValueError, RecursionError):
            raise AuthError(f"its key {self._key} is not JSON") from None

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except redis.exceptions.MovedError:
            advice = f"give {type(self).__name__} a RedisCluster"
            raise ConnectionError(f"Redis at {self._address} is one node of a cluster: {advice}") from None
        except FAILURES as error:
            raise ConnectionError(f"Redis at {self._address}: {error}") from None


class RedisStore(_Store):
    """A token store in Redis. It blocks, and suits any client.

    `server` is a URL or a redis-py client. Keys start with `prefix`.

    It connects on first use. For a cluster of several nodes, give a `RedisCluster`.

    | Key | Holds |
    |---|---|
    | `sansmcp:oauth`, or your `prefix` | The shared document, as JSON that is not encrypted |
    | `sansmcp:oauth:user:NAME` | One user's document. The name is percent-encoded |
    | Either, with `:lock` after it | Its lock. It runs out after 5 s, and a holder that has outlasted it cannot save |

    A document with no tokens or registration expires a minute after its last unfinished sign-in. The others never do.

    With a URL, a store holds up to 32 connections. It waits 10 s for a free one, and 2 s to connect and for each
    answer, and tries twice. A client that you give keeps its own timeouts. While Redis is down, whatever needs it
    raises an `AuthError` with Redis's address. An open client goes on with its access token, and looks again after 30
    s.
    """

    def __init__(self, server: str | redis.Redis | redis.RedisCluster, *, prefix: str = "sansmcp:oauth") -> None:
        super().__init__(server, prefix, redis, redis.retry.Retry)

    def load(self) -> dict[str, Any] | None:
        """What was last saved, or None."""
        with self._named():
            return self._take_loaded(self._client.get(self._key))

    def save(self, document: dict[str, Any], /) -> None:
        """Replace the document. Under `lock`, it raises instead if the lock has run out."""
        with self._named():
            if (hold := self._hold) is not None:
                self._check_held(hold.lock.owned())
            self._check_held(self._send_save(document))

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep others away from this document."""
        lock = self._new_lock()
        with self._named(), self._holding(lock, lock.acquire()):
            try:
                yield
            finally:
                with suppress(*FAILURES):  # what was saved stays saved, and the lock runs out by itself
                    lock.release()

    def close(self) -> None:
        """Close the connections, for all users, unless they are those of a client that you gave."""
        if self._owns_client:
            self._client.close()


class AsyncRedisStore(_Store):
    """`RedisStore` for one asyncio loop. `server` is a URL or a client of `redis.asyncio`."""

    def __init__(
        self, server: str | redis.asyncio.Redis | redis.asyncio.RedisCluster, *, prefix: str = "sansmcp:oauth"
    ) -> None:
        super().__init__(server, prefix, redis.asyncio, redis.asyncio.retry.Retry)

    async def load(self) -> dict[str, Any] | None:
        """What was last saved, or None."""
        with self._named():
            return self._take_loaded(await self._client.get(self._key))

    async def save(self, document: dict[str, Any], /) -> None:
        """Replace the document. Under `lock`, it raises instead if the lock has run out."""
        with self._named():
            if (hold := self._hold) is not None:
                self._check_held(await hold.lock.owned())
            self._check_held(await self._send_save(document))

    @asynccontextmanager
    async def lock(self) -> AsyncIterator[None]:
        """Keep others away from this document."""
        lock = self._new_lock()
        with self._named(), self._holding(lock, await lock.acquire()):
            try:
                yield
            finally:
                with suppress(*FAILURES):
                    await lock.release()

    async def aclose(self) -> None:
        """Close the connections, for all users, unless they are those of a client that you gave."""
        if self._owns_client:
            await self._client.aclose()
