"""What all kinds of `Identities` do. Each adds only its reactor and its way of waiting."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Mapping
from contextvars import copy_context
from threading import RLock
from typing import Any, Generic, TypeAlias, TypeVar, cast
from weakref import WeakValueDictionary

from attrs import evolve

from sansmcp.clients.base import BaseClient, ClientClosedError
from sansmcp.links.options import Credentials, HttpOptions
from sansmcp.runtime.engine import RT, Engine
from sansmcp.runtime.reactor import Reactor
from sansmcp.transports.schemes import is_http
from sansmcp_core import Ready, UsageError
from sansmcp_core.hosting.users import check_user_limits

from .credentials import session_key
from .hub import Hub
from .turn import Turn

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
        return cast("Engine[RT]", Turn(self._owner._hub(), self))

    def _engine_for_entering(self) -> Engine[RT]:
        """As with any client, one that was closed can be entered again."""
        self._visit = self._owner._visit_of(self.name)
        return self._open_engine()

    def _hub_for_closing(self) -> Hub[RT] | None:
        """From here on, no call that has begun and no client that exists can connect this user."""
        self._owner._end_visit(self.name)
        return self._owner._running()

    def _ready(self) -> Ready:
        if (engine := self._engine) is None or (ready := engine.server) is None:
            raise RuntimeError("This user is not connected: make a call first, or enter the client")
        return ready


class BaseIdentities(Generic[U, RT]):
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
        """`options` are those of `Client`. An `OAuth` as `auth` signs in each user apart. Nothing is opened yet.

        `options_for(name)` gives one user's own callbacks and handlers, and is asked whenever they connect. A plain
        function runs in a thread.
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
        if (hub := self._hubs.get(process := os.getpid())) is not None and not self._is_closed:
            return hub
        with self._lock():
            if self._is_closed:
                raise ClientClosedError(f"This {type(self).__name__} is closed")
            if process not in self._hubs:
                runtime = self._context.copy().run(self._new_runtime, self._template._given_reactor)
                config = self._template._config
                self._hubs[process] = Hub(
                    self._url, self._settings, config, self._limits, self._options_for, self._template_with, runtime
                )
            return self._hubs[process]

    def _reopen(self) -> None:
        if self._is_closed:
            self._hubs.pop(os.getpid(), None)
            self._is_closed = False

    def _to_close(self) -> Hub[RT] | None:
        with self._lock():
            self._is_closed = True
            return self._hubs.get(os.getpid())

    def _running(self) -> Hub[RT] | None:
        return None if self._is_closed else self._hubs.get(os.getpid())

    def _template_with(self, own: OwnOptions) -> BaseClient[RT]:
        if not own:
            return self._template
        if others := [option for option in own if not option.endswith(("_callback", "_handler"))]:
            raise UsageError(f"options_for may give only callbacks and handlers, not {', '.join(others)}")
        return BaseClient(self._url, **{**self._options, **own})
