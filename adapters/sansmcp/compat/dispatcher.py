"""Our client as the `Dispatcher` of the SDK's 2.x session, which is its seam for everything below the models."""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import anyio
import mcp
from anyio.abc import TaskStatus

from sansmcp import (
    Client,
    ClientGroup,
    Gap,
    PromptsListChanged,
    RequestContext,
    ResourcesListChanged,
    ResourceUpdated,
    ToolsListChanged,
    types,
)

from . import forwarding
from .forwarding import JsonObject
from .sdk import sdk_errors


class Claimed(Exception):
    """Takes a result that one of the SDK's extensions claims out of our client, unread."""

    def __init__(self, raw: JsonObject) -> None:
        self.raw = raw


class Dispatcher:
    """Requests go to `target`. What the server sends goes to the session, if the client has these as its callbacks."""

    target: Client | ClientGroup

    def __init__(self, *, answer_inputs: bool) -> None:
        self._answer_inputs = answer_inputs
        self._running = anyio.Event()
        self.listed = forwarding.ListedTools()
        self.notify_filter: Any = lambda notification: notification  # the session sets it, from its middleware
        self.on_exception: Any = None

    async def run(
        self,
        on_request: Any,
        on_notify: Any,
        on_notify_intercept: Any = None,
        *,
        task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
    ) -> None:
        """Only takes the session's handlers: our client does the reading."""
        self._on_request, self._on_notify, self._intercept = on_request, on_notify, on_notify_intercept
        self._running.set()
        task_status.started()

    # To the server

    async def send_raw_request(self, method: str, params: Mapping[str, Any] | None, opts: Any = None) -> JsonObject:
        opts, target = opts or {}, self.target
        if isinstance(target, Client):
            with sdk_errors():
                # Our client has negotiated already, and the session is told how that went.
                if method == "initialize":
                    return (await target.session.initialize()).to_wire()
                if method == "server/discover":
                    return _with_defaults(await target.session.discover())
                if method == "subscriptions/listen":
                    return await self._listen(target, (params or {})["notifications"], opts.get("request_id"))
        timeout, on_progress = opts.get("timeout"), opts.get("on_progress")
        try:
            return await self.listed.request(
                target, method, params, timeout, on_progress, answer_inputs=self._answer_inputs
            )
        except Claimed as claimed:
            return claimed.raw

    async def notify(self, method: str, params: Mapping[str, Any] | None, opts: Any = None) -> None:
        await forwarding.notify(self.target, method, params)

    async def _listen(self, client: Client, wanted: JsonObject, id: str | None) -> JsonObject:
        """The session finds its subscription by its own `id`, which stays the same when ours is restored."""

        def tell(method: str, **params: Any) -> None:
            self._intercept(method, params | {"_meta": {types.SUBSCRIPTION_ID_META_KEY: id}})

        asked = types.SubscriptionFilter.from_wire(wanted)
        async with client.listen(
            tools_list_changed=bool(asked.tools_list_changed),
            prompts_list_changed=bool(asked.prompts_list_changed),
            resources_list_changed=bool(asked.resources_list_changed),
            resource_subscriptions=asked.resource_subscriptions or (),
        ) as changes:
            tell("notifications/subscriptions/acknowledged", notifications=changes.honored.to_wire())
            async for change in changes:
                # The SDK has no event for a gap, so all that may have changed is said to have. It drops the unasked.
                is_gap = isinstance(change, Gap)
                for kind, notification in LIST_CHANGES.items():
                    if is_gap or isinstance(change, kind):
                        tell(notification)
                if isinstance(change, ResourceUpdated):
                    tell("notifications/resources/updated", uri=change.uri)
                for uri in (is_gap and changes.honored.resource_subscriptions) or ():
                    tell("notifications/resources/updated", uri=uri)
        return {}

    # From the server

    async def answer(self, method: str, context: RequestContext, params: Any = None) -> Any:
        """Put a server's request to the session's callback."""
        await self._running.wait()
        raw = params.to_wire() if params is not None else context.meta and {"_meta": context.meta}
        try:
            return await self._on_request(SimpleNamespace(request_id=context.request_id), method, raw)
        except mcp.MCPError as error:
            return types.ErrorData(code=error.code, message=error.message, data=error.data)

    async def deliver(self, message: Any) -> None:
        """Give the session a notification, or the application an exception that its transport reported."""
        await self._running.wait()
        if isinstance(message, Exception):
            if self.on_exception is not None:
                await self.on_exception(message)
        elif not isinstance(message, types.SubscriptionsAcknowledgedNotification):
            kept = self.notify_filter(mcp.types.JSONRPCNotification(jsonrpc="2.0", **message.to_wire()))
            if kept is not None:
                await self._on_notify(None, kept.method, kept.params)


LIST_CHANGES = {
    ToolsListChanged: "notifications/tools/list_changed",
    PromptsListChanged: "notifications/prompts/list_changed",
    ResourcesListChanged: "notifications/resources/list_changed",
}


def _with_defaults(discovery: types.DiscoverResult) -> JsonObject:
    """The SDK insists on members that our client lets a server leave out."""
    return discovery.model_dump(by_alias=True, exclude_none=True)
