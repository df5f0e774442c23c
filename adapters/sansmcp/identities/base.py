"""What all kinds of `Identities` do. Each adds only its reactor and its way of waiting."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from contextvars import copy_context
from copy import copy
from functools import partial
from threading import RLock
from typing import Any, Generic, TypeAlias, TypeVar, cast
from weakref import WeakValueDictionary, ref

from attrs import evolve

from sansmcp.clients.base import BaseClient, ClientClosedError
from sansmcp.clients.statements import ExplainsStatement
from sansmcp.links.options import Credentials, HttpOptions
from sansmcp.runtime.engine import RT, Engine
from sansmcp.runtime.reactor import Reactor
from sansmcp.transports.schemes import is_http
from sansmcp_core import Ready, UsageError
from sansmcp_core.hosting.users import check_user_limits

from .credentials import session_key
from .hub import Hub
from .turn import EngineForOneCall

U = TypeVar("U", bound="User[Any]")
OwnOptions: TypeAlias = Mapping[str, Any] | None


class Visit:
    """What the clients and calls of one name have in common, until one of those clients is closed."""

    is_over = False

    def check(self) -> None:
        if self.is_over:
            raise ClientClosedError("This user has been closed: to connect them again, call for_user again")


class User(BaseClient[RT]):
    """One user's client. It is only a name and credentials: the session is the hub's, and comes and goes."""

    def __init__(
        self, owner: BaseIdentities[Any, RT], name: str, headers: Mapping[str, str] | None, auth: Credentials
    ) -> None:
        if not isinstance(name, str) or not name:
            raise UsageError("A user is named by a string that is not empty, such as str(account.id)")
        try:
            fixed = frozenset(headers.items()) if headers else frozenset()  # checked in full when the user connects
        except (AttributeError, TypeError):
            raise UsageError("`headers` must be a mapping of names to strings") from None
        self.name = self._user = name
        self._owner, self._auth = owner, auth
        self._headers = fixed
        self._config, self._callbacks = owner._template._config, owner._template._callbacks
        self._key = name, fixed, session_key(auth)  # other credentials get another session
        self._visit = owner._visit_of(name)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    @property
    def _engine(self) -> Engine[RT] | None:  # type: ignore[override]
        hub = self._owner._running()
        return hub.engine_of(self) if hub else None

    def _open_engine(self) -> Engine[RT]:
        self._visit.check()
        return cast("Engine[RT]", EngineForOneCall(self._owner._hub(), self))

    def _engine_for_entering(self) -> Engine[RT]:
        """As with any client, one that was closed can be entered again."""
        self._visit = self._owner._visit_of(self.name)
        return self._open_engine()

    def _hub_for_closing(self) -> Hub[RT] | None:
        """From here on, no call that has begun and no client that exists can connect this user."""
        self._owner._end_visit(self.name)
        return self._owner._running()

    def _weak_copy(self, auth: Credentials) -> Callable[[], User[RT] | None]:
        """Gives a client like this one, with `auth`, without keeping its `Identities` alive."""
        owner, ownerless = ref(self._owner), copy(self)
        ownerless._auth = auth
        del ownerless._owner

        def client() -> User[RT] | None:
            if (identities := owner()) is None:
                return None
            user = copy(ownerless)
            user._owner = identities
            return user

        return client

    def _ready(self) -> Ready:
        if (engine := self._engine) is None or (ready := engine.server) is None:
            raise RuntimeError("This user is not connected: make a call first, or enter the client")
        return ready


class BaseIdentities(ExplainsStatement, Generic[U, RT]):
    _user_class: Callable[..., U]

    def __init__(
        self,
        url: str,
        *,
        auth: Credentials = None,
        http_client: HttpOptions | None = None,
        max_users: int = 1000,
        idle_seconds: float = 300.0,
        options_for: Callable[[str], OwnOptions | Awaitable[OwnOptions]] | None = None,
        **options: Any,
    ) -> None:
        """`options` are those of `Client`, for every user. Nothing is opened yet, and each process connects for itself.

        - `auth`: an `OAuth` signs in each user apart. Any other kind serves the users whose `for_user` gives none.
        - `http_client`: its `pool_size` is for all users together, and a user's own headers override its headers.
        - `max_users`: one more closes the user who has been idle longest. If all have a call in progress, the new call
          raises `LimitError`.
        - `idle_seconds`: a user with no call or `listen` for this long is closed, which ends what they asked for with
          `subscribe_resource`. Their next call connects again.
        - `options_for(name)` gives one user's own callbacks and handlers. It is asked whenever they connect: in a
          thread or, if it is async, in a task. A call waits up to `read_timeout_seconds` for it, before its own
          deadline starts.

        Each user has their own `Limits`. In a callback, `context.session.name` is the user. A user's first call also
        negotiates and lists the tools, unless the answers are public; after that a call is one HTTP request. Event
        streams that stay open do not count towards `pool_size`: each `listen` holds a connection and, up to 2025-11-25,
        so does each user's session if the server offers a stream.

        Sessions are ended `pool_size` at a time, apart from the calls. Closing waits for that as long as the server
        answers, and gives up after `Timeouts.shutdown` of silence.
        """
        if not isinstance(url, str) or not is_http(url):
            raise UsageError(f"{type(self).__name__} takes the http or https URL of a server")
        if not isinstance(http_client, HttpOptions | None):
            raise UsageError(f"With {type(self).__name__}, http_client must be an HttpOptions")
        settings = http_client or HttpOptions()
        if auth is not None and settings.auth is not None:
            raise UsageError("Give `auth` here or on HttpOptions, not both")
        self._url, self._options, self._options_for = url, options, options_for
        self._settings = settings if auth is None else evolve(settings, auth=auth)
        self._limits: dict[str, Any] = {"max_users": max_users, "idle_seconds": idle_seconds}
        check_user_limits(max_users, idle_seconds)
        self._template = BaseClient[RT](url, **options)
        self._context = copy_context()  # for the handlers, which must not see that of whoever happened to call first
        self._is_closed = False
        # By process: after a fork the parent's connections, thread and lock are left alone.
        self._hubs: dict[int, Hub[RT]] = {}
        self._locks: dict[int, RLock] = {}
        self._visits: WeakValueDictionary[str, Visit] = WeakValueDictionary()

    def for_user(self, name: str, *, headers: Mapping[str, str] | None = None, auth: Credentials = None) -> U:
        """A client for one of your users, which connects on its first call. It is cheap: make one for each request.

        `auth` is a function that returns their token, their `OAuth`, or a (user, password) pair.

        The same name with other `headers` or another `auth` gets another session. So pass a header that changes often
        to the call, or use a token function. Two `OAuth` objects count as one if their settings are equal and they have
        one store object or path.

        Give an `OAuth` that is from `OAuth.for_user`, or has a store of its own. Any other belongs to the first user
        who calls with it, until `OAuth.forget`: a second user with the same store and `account` gets an `AuthError`.

        Closing this client closes every client that the user has so far, and fails their calls, including those that
        wait in middleware. Call this again for a new one.
        """
        return self._user_class(self, name, headers, auth)

    def _new_runtime(self, reactor: Reactor | None) -> RT:
        raise NotImplementedError

    def _lock(self) -> RLock:
        return self._locks.setdefault(os.getpid(), RLock())

    def _visit_of(self, name: str) -> Visit:
        if (visit := self._visits.get(name)) is not None:
            return visit
        with self._lock():
            return self._visits.setdefault(name, Visit())

    def _end_visit(self, name: str) -> None:
        with self._lock():
            if (visit := self._visits.pop(name, None)) is not None:
                visit.is_over = True

    def _hub(self) -> Hub[RT]:
        if (hub := self._running()) is not None:
            return hub
        with self._lock():
            if self._is_closed:
                raise ClientClosedError(f"This {type(self).__name__} is closed")
            if (hub := self._present_hub()) is None:
                hub = self._hubs[os.getpid()] = self._new_hub()
            return hub

    def _new_hub(self) -> Hub[RT]:
        runtime = self._context.copy().run(self._new_runtime, self._template._given_reactor)
        config, template_with = self._template._config, partial(_template_with, self._template, self._options)
        hub = Hub(self._url, self._settings, config, self._limits, self._options_for, template_with, runtime)
        runtime.look_after(self, hub)
        return hub

    def _present_hub(self) -> Hub[RT] | None:
        """This process's, unless its loop has ended. The next loop then gets a new one."""
        if (hub := self._hubs.get(process := os.getpid())) is None or not hub.runtime.has_ended():
            return hub
        with self._lock():
            if self._hubs.get(process) is hub:
                del self._hubs[process]
                if not hub.closing:  # the loop was closed by hand, with no notice
                    with suppress(RuntimeError):
                        hub.kill()
            return self._hubs.get(process)

    def _reopen(self) -> None:
        if self._is_closed:
            self._hubs.pop(os.getpid(), None)
            self._is_closed = False

    def _to_close(self) -> Hub[RT] | None:
        with self._lock():
            self._is_closed = True
            return self._present_hub()

    def _running(self) -> Hub[RT] | None:
        return None if self._is_closed else self._present_hub()


def _template_with(template: BaseClient[RT], options: Mapping[str, Any], own: OwnOptions) -> BaseClient[RT]:
    """`template` was made with `options`. A user's `own` are added."""
    if not own:
        return template
    if others := [option for option in own if not option.endswith(("_callback", "_handler", "approve"))]:
        raise UsageError(f"options_for may give only callbacks and handlers, not {', '.join(others)}")
    return BaseClient(template._server, **{**options, **own})
