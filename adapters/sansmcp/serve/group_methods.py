"""The protocol's methods, carried out by a group under its own names and URIs."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from typing import Any, TypeVar

from attrs import evolve

from sansmcp.clients.asynchronous import perform
from sansmcp.groups.asynchronous import ClientGroup
from sansmcp.groups.base import with_group_uris
from sansmcp.groups.member import ServerStatus
from sansmcp.runtime.loops.tasks import TaskRuntime, Waker
from sansmcp_core import (
    Change,
    Gap,
    Listening,
    MCPError,
    PromptsListChanged,
    Request,
    ResourcesListChanged,
    ResourceUpdated,
    ServerError,
    ToolRefusedError,
    ToolsListChanged,
    models,
    requests,
)
from sansmcp_core.bridge import grouping
from sansmcp_core.bridge.translation import without
from sansmcp_core.protocol.changes import URIS
from sansmcp_core.protocol.jsonrpc import Json

R = TypeVar("R")
# For each list in a `ServerStatus`, the change to announce when it differs.
NEWS: dict[str, Change] = {
    "tools": ToolsListChanged(),
    "prompts": PromptsListChanged(),
    "resources": ResourcesListChanged(),
    "resource_templates": ResourcesListChanged(),
}
Tell = Callable[[Listening | Change, Json | None], None]  # with the params of the server's notification, if any
AskingServer = Callable[[str], AbstractContextManager[None]]  # given a server's name, and entered around a request


class GroupMethods:
    """Answers each request from the group's lists, or passes it to one server. Requests wait for `started`."""

    def __init__(self, group: ClientGroup, runtime: TaskRuntime) -> None:
        self._group, self._runtime = group, runtime
        self._start: list[BaseException | None] = []  # how entering the group has ended
        self._waiting: dict[Waker, None] = {}  # in the order of their requests
        self._statuses: dict[str, ServerStatus] = {}
        self._listeners: dict[Tell, list[Change]] = {}  # each listener, with the list changes that it wants

    def started(self, error: BaseException | None) -> None:
        self._start.append(error)
        self._statuses = {} if error else self._group.servers
        for waker in self._waiting:
            waker.wake()

    def changed(self, status: ServerStatus) -> None:
        if not self._start:
            return
        status = self._group.servers.get(status.name, status)  # the latest, since `status` may have waited in a queue
        before, self._statuses[status.name] = self._statuses.get(status.name, status), status
        for news in dict.fromkeys(NEWS[name] for name in NEWS if getattr(before, name) != getattr(status, name)):
            self._tell_listeners(news, None)

    def notified(self, notification: models.Notification) -> None:
        """Pass on a server's notice of a changed list, if the notice has members of its own.

        A bare notice is left to `changed`, which sends one when the group has fetched the new list.
        """
        if notice := grouping.notice_with_members(notification):
            self._tell_listeners(*notice)

    def _tell_listeners(self, news: Change, params: Json | None) -> None:
        for tell in [tell for tell, wanted in self._listeners.items() if news in wanted]:
            tell(news, params)

    async def perform(self, request: Request[Any], on_progress: Callable[..., None], asking: AskingServer) -> Json:
        """The result for the wire."""
        await self._until_started()
        group, method, params = self._group, request.method, request.params or {}
        options: Json = {"meta": params.get("_meta")} | ({"progress_callback": on_progress} if request.meta else {})
        match method:
            case "":
                return grouping.introduction({name: status.instructions for name, status in group.servers.items()})
            case "tools/list":
                return grouping.only_page("tools", group.tools, params)
            case "prompts/list":
                return grouping.only_page("prompts", await group.list_prompts(), params)
            case "resources/list":
                return grouping.only_page("resources", await group.list_resources(), params)
            case "resources/templates/list":
                return grouping.only_page("resourceTemplates", await group.list_resource_templates(), params)
            case "tools/call":
                server, params = grouping.by_name(params, "tool", group.resolve)
                call = requests.call_tool(params["name"], params.get("arguments"), **options)
                result = (await self._send(server, call, params, asking)).to_wire()
                return result | {"content": [self._linked(server, block) for block in result.get("content") or ()]}
            case "prompts/get":
                await group.list_prompts()
                server, params = grouping.by_name(params, "prompt", group.resolve)
                get = requests.get_prompt(params["name"], params.get("arguments"), **options)
                result = (await self._send(server, get, params, asking)).to_wire()
                messages = [each | {"content": self._linked(server, each["content"])} for each in result["messages"]]
                return result | {"messages": messages}
            case "resources/read":
                server, params = grouping.by_name(params, "resource", group.resolve)
                read = requests.read_resource(params["uri"], **options)
                return with_group_uris(server, await self._send(server, read, params, asking)).to_wire()
            case "completion/complete":
                return await self._complete(params, options, asking)
            case "logging/setLevel":  # the servers are asked for everything, and the bridge leaves out the rest
                return {}
            case "notifications/roots/list_changed":
                for name in group.servers:
                    with suppress(MCPError):  # the server is not connected, or asks for roots whenever it needs them
                        await group.client(name).send_notification(method, request.params)
                return {}
        server, params = grouping.by_default(method, params, group.resolve, group.servers)
        if method.startswith("notifications/"):
            await group.client(server).send_notification(method, params)
            return {}
        with asking(server):
            answer: Json = await group.client(server).send_request(method, without(params, "_meta"), **options)
        return answer

    async def _send(self, server: str, request: Request[R], given: Json, asking: AskingServer) -> R:
        """Send `request` to one server, with any other members of the params that the caller has `given`."""
        others = without(given, "_meta", "inputResponses", "requestState")  # input rounds are the bridge's business
        request = evolve(request, params=others | request.params)
        client = self._group._open().find(server).client  # `group.client` would refuse a server that has not started
        try:
            with asking(server):
                return await perform(client._open_engine(), request)
        except ToolRefusedError as error:
            if error.reason == "changed":  # so that the caller finds the new definition when it lists the tools
                await self._group.refresh(server)
            raise

    async def listen(self, wanted: Json, tell: Tell) -> None:
        """Tell of changes until it is cancelled."""
        await self._until_started()
        with ExitStack() as stack:
            uris = [uri for uri in wanted.get(URIS, ()) if await self._watch(uri, tell, stack)]
            self._listeners[tell] = grouping.wanted_changes(wanted)
            stack.callback(self._listeners.pop, tell)
            tell(Listening(grouping.honored(wanted, uris)), None)
            await self._runtime.waker().wait()

    async def _watch(self, uri: str, tell: Tell, stack: ExitStack) -> bool:
        """Follow one resource until `stack` is closed. False if its server refuses the subscription."""
        waker, outcome = self._runtime.waker(), list[bool]()

        def settle(stands: bool) -> None:
            outcome.append(stands)
            waker.wake()

        async def follow() -> None:
            server, own = self._group.resolve(uri, "resource")
            async with self._group.client(server).listen(resource_subscriptions=[own]) as changes:
                settle(bool(changes.honored.resource_subscriptions))
                while (event := await changes._next_event()) is not None:
                    if isinstance(change := event.change, ResourceUpdated):
                        tell(ResourceUpdated(self._group.resource_uri(server, change.uri)), event.params)
                    elif isinstance(change, Gap):
                        tell(ResourceUpdated(uri), None)

        stack.callback(self._runtime.call_back(follow, lambda *_: settle(False)))
        await waker.wait()
        return outcome[0]

    async def _until_started(self) -> None:
        if not self._start:
            self._waiting[waker := self._runtime.waker()] = None
            try:
                await waker.wait()
            finally:
                del self._waiting[waker]
        if self._start[0] is not None:
            raise self._start[0]

    def _linked(self, server: str, block: Json) -> Json:
        return grouping.linked(block, partial(self._group.resource_uri, server))

    async def _complete(self, params: Json, options: Json, asking: AskingServer) -> Json:
        if grouping.completed_kind(params) == "prompt":
            await self._group.list_prompts()
        server, params = grouping.by_reference(without(params, "_meta"), self._group.resolve)
        client = self._group.client(server)
        try:
            with asking(server):
                result: models.CompleteResult = await client.send_request("completion/complete", params, **options)
            return result.to_wire()
        except ServerError as error:
            return grouping.no_completions(error)
