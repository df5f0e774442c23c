"""Change notices. Whatever a caller asks to hear of is one `listen` on the session, which serves both eras."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from math import inf
from typing import Any

from sansmcp_core.client.features.listening import listen
from sansmcp_core.machine.events import Changed, Listening
from sansmcp_core.protocol.call import Call, Request
from sansmcp_core.protocol.changes import LISTS, URIS, Change, Gap, ResourceUpdated
from sansmcp_core.protocol.errors import INVALID_PARAMS, MCPError, ServerError
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.revisions import SUBSCRIPTION_ID_KEY
from sansmcp_core.server.invocation import OpenRequest

from .calls import Requester
from .translation import error_for, without_meta
from .upstream import Submission, Upstream

# Seconds between restarts of a subscription. Each restart makes the caller list again, which causes the next restart.
# So with no pause, a server that ends every subscription would cause an endless loop.
REVIVAL_PAUSE = 60.0
ALL_LISTS = {key: True for key, _, _ in LISTS.values()}


class _Watch(Submission):
    def __init__(self, upstream: Upstream, client: Requester, wanted: Json) -> None:
        self._upstream, self._client = upstream, client
        self._sent: Request[None] = Request("subscriptions/listen", wanted, listen)
        self._honored: Json | None = None  # what the server has agreed to report; None until it has agreed

    def start(self) -> None:
        self._upstream.submit(self._sent, self)

    def cancel(self) -> None:
        self._upstream.cancel(self._sent)

    def _notices(self, change: Change, params: Json | None) -> Iterator[tuple[str, Json]]:
        """The notifications for a change.

        The protocol cannot express a `Gap`, so that becomes a change of everything.
        """
        honored, params = self._honored or {}, without_meta(params or {}, SUBSCRIPTION_ID_KEY)
        for name, (key, _, news) in LISTS.items():
            if change == news or (isinstance(change, Gap) and honored.get(key)):
                yield name, params
        missed = honored.get(URIS, ()) if isinstance(change, Gap) else ()
        for uri in [change.uri] if isinstance(change, ResourceUpdated) else missed:
            yield "notifications/resources/updated", params | {"uri": uri}


class ListenRequest(_Watch):
    """A modern caller's `subscriptions/listen`."""

    def __init__(self, upstream: Upstream, client: Requester, request: OpenRequest) -> None:
        asked = request.raw["notifications"]
        super().__init__(upstream, client, {key: asked[key] for key in (*ALL_LISTS, URIS) if asked.get(key)})
        self._request = request
        self._named = {"_meta": {SUBSCRIPTION_ID_KEY: request.id}}

    def changed(self, event: Changed) -> None:
        if isinstance(change := event.change, Listening):
            was_standing, self._honored = self._honored is not None, change.honored.to_wire()
            if not was_standing:
                params = {"notifications": self._honored, **self._named}
                self._client.tell("notifications/subscriptions/acknowledged", params, self._request)
                return
            change = Gap("the subscription has moved to a new session")
        for name, params in self._notices(change, event.params):
            meta = (params.get("_meta") or {}) | self._named["_meta"]
            self._client.tell(name, params | {"_meta": meta}, self._request)

    def finished(self, call: Call[Any]) -> None:
        request = self._request
        if call.error is None:
            self._client.end(request, {"resultType": "complete", **self._named})
        else:
            self._client.end(request, error_for(request, call.error))


class StandingWatch(_Watch):
    """A subscription for a caller of the handshake era: to the lists, or to one resource.

    Such a caller hears of list changes without asking. It cannot be told that a subscription has ended, so `revive`
    starts the subscription again.
    """

    def __init__(self, upstream: Upstream, client: Requester, request: OpenRequest | None) -> None:
        super().__init__(upstream, client, ALL_LISTS if request is None else {URIS: [request.raw["uri"]]})
        self.request = request  # the `resources/subscribe`, until it has been answered
        self._has_lapsed = False
        self._revived_at = -inf

    def changed(self, event: Changed) -> None:
        if isinstance(change := event.change, Listening):
            was_standing, self._honored = self._honored is not None, change.honored.to_wire()
            if self.request is not None:
                refusal = MCPError(INVALID_PARAMS, "The server did not accept a subscription to this resource")
                self._answer({} if self._honored.get(URIS) else refusal)
            if not was_standing:
                return
            change = Gap("the subscription had ended")
        for name, params in self._notices(change, event.params):
            self._client.tell(name, params, None)

    def finished(self, call: Call[Any]) -> None:
        if (request := self.request) is not None and call.error is not None:
            self._answer(error_for(request, call.error))
        else:
            self._has_lapsed = self._honored is not None or not isinstance(call.error, ServerError)

    def revive(self, now: float) -> None:
        """Restart a subscription that has lapsed. Called after a call succeeds, which shows that the server is up."""
        if self._has_lapsed and now >= self._revived_at + REVIVAL_PAUSE:
            self._revived_at = now
            with suppress(MCPError):  # there is no room now, but there may be after the next call
                self.start()
                self._has_lapsed = False

    def _answer(self, outcome: Json | MCPError) -> None:
        assert self.request is not None
        request, self.request = self.request, None
        if isinstance(outcome, MCPError):
            self.cancel()
        self._client.end(request, outcome)
