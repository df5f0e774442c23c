"""Many servers as one, for asyncio and trio. The blocking and callback groups run these same methods."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

from sansmcp.clients.asynchronous import Client, shut_down
from sansmcp.clients.calling import awaited
from sansmcp.clients.eager import copying_arguments
from sansmcp.runtime.loops.event_loop import current_reactor
from sansmcp.runtime.loops.tasks import TaskRuntime, outcome_of
from sansmcp_core import ToolRefusedError, UsageError, requests

from .base import BORROWED, BaseGroup, Operation, with_group_uris
from .member import Member, ServerStatus

if TYPE_CHECKING:
    from sansmcp.clients.signatures import GroupOptions
    from sansmcp_core import models


class _MemberClient(Client):
    async def __aenter__(self) -> Self:
        raise UsageError(BORROWED)

    async def aclose(self) -> None:
        raise UsageError(BORROWED)


class ClientGroup(BaseGroup[Client, TaskRuntime]):
    """Connects many servers at once and offers their tools as one list. Use it in `async with`.

    **Names.** A tool or a prompt is named `SERVER__NAME`. Every name matches `[A-Za-z0-9_-]{1,64}` and depends only on
    the server's name and the tool's, so it can be stored. If that form would be too long or invalid, or the server's
    name has `__` in it or `_` at either end, the name ends in a 60-bit digest of both instead: `fs.read` on `my files`
    is `my_files_fs_read_ujpcc3hctl3n`. A resource's URI is `group://SERVER/URI`, with the server's name percent-encoded
    and its own URI unchanged. A template has the same prefix.

    **Lists.** Servers come in the order given, and their tools in the server's order. A list is fetched again after a
    change notice, a gap in notices or a restart, at most ten times a second. `Limits.max_known_tools` bounds each. A
    server whose list of tools never ends offers those that were seen, with a warning; with `strict=True` it fails.

    Prompts and resources are listed from the first time that you ask, and only by servers that declare them. Tool
    filters do not apply to them. If such a listing fails, the server stays `ready` with its last list, a warning is
    logged, and the listing is tried again with a back-off. One that kills the server three times in a row is not tried
    again until `refresh`.

    **Lazy starts.** With `lazy=True`, each server's tools and instructions are stored in a catalogue. While there is
    one, the server starts only at its first call. That call's timeout counts from when the server is up, and
    `Timeouts.startup` bounds the start. If the tool has changed since it was stored, the call raises `ToolRefusedError`
    without being sent, and `tools` has the new definition. Listing prompts or resources starts each server that
    declares any.

    The catalogues are in `catalogue_folder`, by default `sansmcp/catalogues` in your cache folder, readable by you
    alone. Each serves one entry and one account, for a week from when its server last listed its tools, or until the
    group sees a sign-out. If it is missing or damaged, or the entry has changed, the server simply starts. These have
    no catalogue, and so always start: a server that repeats one of your secrets in its tools or instructions, a server
    object, a custom transport, and a URL with a borrowed httpx2 client or an `SSLContext`. A model follows what a
    catalogue says, so except on Windows, one that another user could have written is not used.

    All of a group's connections share one event loop or one thread, so a server that floods its output slows the
    others.
    """

    _OUTSIDE = "ClientGroup must be used within an async context manager"
    _HOW_TO_ENTER = "ClientGroup takes `async with`. For a plain `with`, use SyncClientGroup"
    _client_class = _MemberClient

    async def __aenter__(self) -> Self:
        start = self._entering(current_reactor)
        try:
            await self._run(start)
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close every server at once, in bounded time, from any task.

        Inside a callback, it starts the closing and does not wait for it.
        """
        if self._roster is not None:
            await shut_down(self._roster, self._roster.runtime)

    @copying_arguments
    async def call_tool(
        self,
        name: str,
        arguments: requests.Arguments | None = None,
        read_timeout_seconds: float | None = None,
        progress_callback: requests.ProgressCallback | None = None,
        **options: Unpack[requests.ToolOptions],
    ) -> models.CallToolResult:
        """As `Client.call_tool`, given a name from `tools`. Any other raises `UnsupportedError`.

        It starts a server that is idle, and waits for one that is still connecting.
        """
        if (wait := self._awaiting(name, "tool")) is not None:
            await self._run(wait)
        member, own = self._route(name)
        try:
            return await awaited(
                member.client.call_tool(own, arguments, read_timeout_seconds, progress_callback, **options)
            )
        except ToolRefusedError as error:
            if error.reason == "changed":  # so that `tools` has the new definition when the caller looks for it
                await self._run(self._settling(member, Member.refresh))
            raise

    async def list_prompts(self) -> list[models.Prompt]:
        """The prompts on offer now. The first call waits for them as entering does; then they are kept current."""
        await self._run(self._following("prompts"))
        return self._listed("prompts")

    async def list_resources(self) -> list[models.Resource]:
        """The resources on offer now, under the group's URIs. It waits as `list_prompts` does."""
        await self._run(self._following("resources"))
        return self._listed("resources")

    async def list_resource_templates(self) -> list[models.ResourceTemplate]:
        """The templates on offer now, each of which expands to a URI of the group. It waits as `list_prompts` does."""
        await self._run(self._following("resources"))
        return self._listed("resource_templates")

    @copying_arguments
    async def get_prompt(
        self, name: str, arguments: Mapping[str, str] | None = None, **options: Unpack[requests.InputOptions]
    ) -> models.GetPromptResult:
        """As `Client.get_prompt`, given a name from `list_prompts`. Any other raises `UnsupportedError`."""
        await self._run(self._following("prompts"))
        if (wait := self._awaiting(name, "prompt")) is not None:
            await self._run(wait)
        member, own = self._route(name, "prompt")
        return await awaited(member.client.get_prompt(own, arguments, **options))

    @copying_arguments
    async def read_resource(self, uri: str, **options: Unpack[requests.ReadOptions]) -> models.ReadResourceResult:
        """As `Client.read_resource`, given one of the group's URIs. The contents bear the group's URIs too."""
        if (wait := self._awaiting(uri, "resource")) is not None:
            await self._run(wait)
        member, own = self._route(uri, "resource")
        return with_group_uris(member.name, await awaited(member.client.read_resource(own, **options)))

    async def add(self, name: str, server: Any, **options: Unpack[GroupOptions]) -> ServerStatus:
        """Start one more server, and wait for it as entering does. Its failure is in the status, not raised."""
        return cast(ServerStatus, await self._run(self._adding(name, server, options)))

    async def remove(self, name: str) -> None:
        """Withdraw a server's tools, fail its pending calls and close it. In a callback it does not wait for that."""
        await self._run_shielded(self._removing(name))

    async def reload(self, servers: Mapping[str, Any]) -> dict[str, ServerStatus]:
        """Replace the group's servers with these, in this order. Those whose settings are the same keep running.

        The others are removed and added, and waited for as by `remove` and `add`. Servers that `add` brought stay.

        Returns each server's status.
        """
        while not await self._run(self._reloading(servers)):
            pass
        return self.servers

    async def refresh(self, name: str) -> ServerStatus:
        """Fetch a server's lists again or, if it has failed or is idle, start it now. It waits as `add` does."""
        return cast(ServerStatus, await self._run(self._refreshing(name)))

    async def wait(self, seconds: float | None = None) -> bool:
        """Wait for the servers that are connecting, have announced a change, or have another account now.

        Returns False if the time ran out first. `seconds` is by default the group's `wait_seconds`.
        """
        return bool(await self._run(self._waiting(seconds)))

    async def _run(self, start: Operation) -> Any:
        return await outcome_of(start, self._entered().runtime)

    async def _run_shielded(self, start: Operation) -> None:
        await self._entered().runtime.shielded(start)
