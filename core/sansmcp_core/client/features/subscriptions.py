"""One `listen` for both eras, restored after every break (spec: Subscriptions; Resources, subscriptions)."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container
from typing import Any

from sansmcp_core import models
from sansmcp_core.client.connection import Connection
from sansmcp_core.client.exchange import exchange, recover
from sansmcp_core.client.runner import Runner
from sansmcp_core.client.runners import Runners
from sansmcp_core.machine.binding import Envelope
from sansmcp_core.machine.events import Changed, Listening
from sansmcp_core.machine.timers import STEADY_SECONDS, back_off
from sansmcp_core.models import codec
from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.changes import LISTS, URIS, Change, Gap, ResourceUpdated, covers
from sansmcp_core.protocol.errors import (
    ConnectionClosedError,
    HttpError,
    MCPError,
    ProtocolError,
    RequestTimeoutError,
    ServerError,
    SessionNotFoundError,
    TransportError,
)
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.retry import is_final
from sansmcp_core.protocol.revisions import SUBSCRIPTION_ID_KEY

from .cache import Cache
from .catalogue import Catalogue

UNSUBSCRIBE = "resources/unsubscribe"
OnSubscriptionNews = Callable[[Listening | Change], None]


class _ListenState:
    """The state of one `listen` call."""

    def __init__(self, run: Runner[None], tell: OnSubscriptionNews | None) -> None:
        self.run = run
        self._tell = tell
        self.wanted: Json = run.request.params
        self.established = False  # it has been accepted at least once
        self.follows_tools = False  # the server has agreed to tell of changes to them
        self.broken: str | None = None  # why it is interrupted, if it is
        self.parked = False  # it is active with no open request of its own, as in the handshake era
        self.since = run.port.now

    def tell(self, change: Listening | Change, params: Json | None = None) -> None:
        if self._tell is not None:
            self._tell(change)
        else:
            self.run.port.emit(Changed(self.run.call, change, params))


class Subscriptions:
    """Every `listen` call, and in the handshake era the `resources/subscribe` that its callers share."""

    def __init__(self, connection: Connection, runners: Runners, cache: Cache, catalogue: Catalogue) -> None:
        self._connection = connection
        self._runners = runners
        self._cache = cache
        self._catalogue = catalogue
        self._listeners: dict[Runner[Any], _ListenState] = {}
        self._holders: dict[str, set[object]] = {}  # handshake era: who wants each URI; None is `subscribe_resource`
        self._joining: dict[Runner[Any], str] = {}  # each subscription that has yet to be answered
        self._leaving: dict[str, Runner[Any]] = {}  # each URI whose unsubscription has yet to be answered

    @property
    def uris(self) -> Collection[str]:
        """Those that a session of the handshake era must be subscribed to."""
        return self._holders.keys()

    @property
    def follows_tools(self) -> bool:
        """Whether a subscription to changes of the tools stands now."""
        return any(each.follows_tools and each.broken is None for each in self._listeners.values())

    def _named(self, params: Json, via: Envelope | None) -> _ListenState | None:
        """The listener whose id a notification bears or, on HTTP, whose stream carried it."""
        envelope = self._connection.router.find((params.get("_meta") or {}).get(SUBSCRIPTION_ID_KEY)) or via
        return self._listeners.get(envelope.waiter) if envelope and envelope.lasting else None

    def acknowledged(self, params: Json, honored: Any, via: Envelope | None) -> None:
        if listener := self._named(params, via):
            self._stands(listener, honored)

    def cancelled(self, id: Any) -> None:
        """On stdio a server ends a subscription by cancelling its request."""
        router = self._connection.router
        if (envelope := router.find(id)) and envelope.lasting:
            router.abandon(envelope, None)
            envelope.waiter.resume({})

    def changed(self, name: str, params: Json, via: Envelope | None) -> None:
        if self._connection.modern:
            named = self._named(params, via)
            listeners = [named] if named else []
        else:
            listeners = list(self._listeners.values())
        # A server may call anything a sub-resource, so an update that fits no watched URI goes to every watcher.
        unclaimed = name not in LISTS and not any(covers(uri, params["uri"]) for uri in self._holders)
        for listener in listeners:
            if not listener.established:
                continue
            if name in LISTS:
                key, _, change = LISTS[name]
                wanted = listener.wanted.get(key)
            else:
                change = ResourceUpdated(params["uri"])
                wanted = any(unclaimed or covers(uri, params["uri"]) for uri in listener.wanted.get(URIS, ()))
            if wanted:
                listener.tell(change, params)

    def report_gap(self, reason: str) -> None:
        for listener in self._listeners.values():
            if listener.parked:
                listener.tell(Gap(reason))

    def interrupt(self, error: MCPError) -> None:
        """The connection is lost. Only those with no request of their own have yet to hear of it."""
        for run, listener in list(self._listeners.items()):
            if listener.parked:
                run.fail(error)

    def end_all(self, error: MCPError) -> None:
        for run in list(self._listeners):
            run.abort(error, "no longer wanted")

    def give_up(self, uris: Container[Any]) -> None:
        """End the listeners to these URIs, which could not be restored: they would hear nothing more."""
        for run, listener in list(self._listeners.items()):
            if any(uri in uris for uri in listener.wanted.get(URIS, ())):
                run.abort(ConnectionClosedError("The subscription could not be restored in the new session"), None)

    def let_go(self, uri: str, holder: object) -> bool:
        """Take one holder off a URI. True if nobody wants it any more."""
        holders = self._holders.get(uri, set())
        holders.discard(holder)
        if not holders:
            self._holders.pop(uri, None)
        return not holders and uri not in self._joining.values()

    def _join(self, run: Runner[Any], uri: str, subscribing: Steps[Any]) -> Steps[Any]:
        """Run `subscribing`, and keep other listeners from unsubscribing from `uri` meanwhile."""
        self._joining[run] = uri
        try:
            return (yield from subscribing)
        finally:
            del self._joining[run]

    def _leave(self, run: Runner[Any], uri: str) -> None:
        """Unsubscribe for a listener that has ended."""

        def unsubscribe(child: Runner[Any]) -> Steps[None]:
            connection.router.send(envelope := child.envelope(connection.method(UNSUBSCRIBE), {"uri": uri}))
            self._leaving[uri] = child
            try:
                yield
            finally:
                self._leaving.pop(uri, None)
                connection.router.abandon(envelope, None)  # never cancelled: it is still wanted

        connection = run.connection
        if connection.ready and not connection.modern:
            self._runners.spawn(unsubscribe, UNSUBSCRIBE)
        else:
            run.post(UNSUBSCRIBE, {"uri": uri})

    def _wait_until_left(self, run: Runner[Any], uri: str) -> Steps[None]:
        """Over HTTP a new subscription could overtake an unsubscription, and be undone by it."""
        if (leaving := self._leaving.get(uri)) is not None:
            yield from run.join(leaving)

    def listen(self, run: Runner[None], tell: OnSubscriptionNews | None = None) -> Steps[None]:
        """The procedure of `listen`, which begins again after each break. `tell` takes the place of its events."""
        connection = run.connection
        listener = self._listeners[run] = _ListenState(run, tell)
        breaks = 0
        recovered = False
        try:
            while True:
                revision = None
                try:
                    yield from run.connected()
                    revision = connection.revision
                    run.deadline.start()
                    yield from (self._stream if connection.modern else self._park)(listener)
                    return  # the server ended it on purpose
                except ServerError as error:  # with no connection it is the handshake that was refused
                    if recovered or not (revision and recover(connection, error, revision)):
                        raise
                    recovered, listener.broken = True, listener.broken or error.message
                except (TransportError, RequestTimeoutError) as error:
                    recovered = False
                    if not listener.established or _is_final(error) or connection.refusal() is not None:
                        raise
                    steady = listener.broken is None and run.port.now - listener.since >= STEADY_SECONDS
                    breaks = 0 if steady else breaks + 1
                    listener.broken = listener.broken or error.message
                run.deadline.stop()
                yield from run.sleep(back_off(breaks))
        finally:
            del self._listeners[run]
            for uri in listener.wanted.get(URIS, ()):
                if run in self._holders.get(uri, ()) and self.let_go(uri, run):
                    self._leave(run, uri)

    def _stands(self, listener: _ListenState, honored: Any) -> None:
        run = listener.run
        run.deadline.stop()
        listener.since = run.port.now
        if not listener.established:
            self._cache.clear()  # what changed before now will never be announced
            self._catalogue.forget_definitions()
            listener.tell(Listening(honored))
        elif listener.broken is not None:
            self._cache.clear()
            self._catalogue.forget()
            listener.tell(Gap(listener.broken))
        listener.follows_tools = bool(honored.tools_list_changed)
        listener.established, listener.broken = True, None

    def _stream(self, listener: _ListenState) -> Steps[None]:
        run = listener.run
        envelope = run.envelope(run.connection.method("subscriptions/listen"), {"notifications": listener.wanted})
        envelope.lasting = True
        yield from run.send_once(envelope)
        if not listener.established:
            raise ProtocolError("The server ended the subscription without having acknowledged it")

    def _park(self, listener: _ListenState) -> Steps[None]:
        """List changes come unasked in this era, and each URI needs one subscription however many want it."""
        run, connection = listener.run, self._connection
        honored: Json = {
            key: True for key, needs, _ in LISTS.values() if listener.wanted.get(key) and connection.offers(needs)
        }
        for uri in listener.wanted.get(URIS, ()) if connection.offers("resources.subscribe") else ():
            yield from self._wait_until_left(run, uri)
            if uri not in self._holders:  # what was held before a break has been restored
                try:
                    yield from self._join(run, uri, exchange(run, "resources/subscribe", {"uri": uri}))
                except ServerError:
                    continue
            self._holders.setdefault(uri, set()).add(run)
            honored.setdefault(URIS, []).append(uri)
        self._stands(listener, codec.structure(honored, models.SubscriptionFilter))
        listener.parked = True
        try:
            yield
        finally:
            listener.parked = False

    def subscribe(self, run: Runner[Any], request: Steps[Any]) -> Steps[Any]:
        """Run the `request` of `subscribe_resource`, and remember that the application wants the URI."""
        uri = run.request.params["uri"]
        yield from self._wait_until_left(run, uri)
        result = yield from self._join(run, uri, request)
        self._holders.setdefault(uri, set()).add(None)
        return result


def _is_final(error: MCPError) -> bool:
    """Whether trying again would only be refused again."""
    if isinstance(error, SessionNotFoundError):
        return False  # a new session cures it, whatever the status
    return is_final(error) or (isinstance(error, HttpError) and error.status in (400, 405))
