"""Many servers as one, blocking. They share one reactor."""

from __future__ import annotations

import atexit
from collections.abc import Mapping
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

from sansmcp.clients.base import ClientClosedError
from sansmcp.clients.blocking import SyncClient, shut_down
from sansmcp.runtime.loops.on_thread import BlockingRuntime, blocking_runtime
from sansmcp_core import UsageError, requests

from .base import BORROWED, BaseGroup, Operation, with_group_uris
from .member import ServerStatus

if TYPE_CHECKING:
    from sansmcp.clients.signatures import GroupOptions
    from sansmcp_core import models


class _Borrowed(SyncClient):
    def __enter__(self) -> Self:
        raise UsageError(BORROWED)

    def close(self) -> None:
        raise UsageError(BORROWED)


class SyncClientGroup(BaseGroup[SyncClient, BlockingRuntime]):
    """Connects many servers at once and offers their tools as one list. Use it in `with`, from any threads."""

    _OUTSIDE = "SyncClientGroup must be used within a context manager"
    _client_class = _Borrowed

    def __enter__(self) -> Self:
        start = self._entering(blocking_runtime)
        try:
            atexit.register(self.close)  # the children would outlive a careless program
            self._run(start)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Close every server at once, in bounded time. From inside a callback it only starts that."""
        if self._roster is not None:
            shut_down(self._roster, self._roster.reactor, self.close)

    def call_tool(
        self,
        name: str,
        arguments: requests.Arguments | None = None,
        read_timeout_seconds: float | None = None,
        progress_callback: requests.ProgressCallback | None = None,
        **options: Unpack[requests.ToolOptions],
    ) -> models.CallToolResult:
        """As `SyncClient.call_tool`, given a name from `tools`. Any other raises `UnsupportedError`."""
        member, own = self._route(name)
        return member.client.call_tool(own, arguments, read_timeout_seconds, progress_callback, **options)

    def list_prompts(self) -> list[models.Prompt]:
        """The prompts on offer now. The first call waits for them as entering does; then they are kept current."""
        self._run(self._following("prompts"))
        return self._listed("prompts")

    def list_resources(self) -> list[models.Resource]:
        """The resources on offer now, under the group's URIs. It waits as `list_prompts` does."""
        self._run(self._following("resources"))
        return self._listed("resources")

    def list_resource_templates(self) -> list[models.ResourceTemplate]:
        """The templates on offer now, each of which expands to a URI of the group. It waits as `list_prompts` does."""
        self._run(self._following("resources"))
        return self._listed("resource_templates")

    def get_prompt(
        self, name: str, arguments: Mapping[str, str] | None = None, **options: Unpack[requests.InputOptions]
    ) -> models.GetPromptResult:
        """As `SyncClient.get_prompt`, given a name from `list_prompts`. Any other raises `UnsupportedError`."""
        self._run(self._following("prompts"))
        member, own = self._route(name, "prompt")
        return member.client.get_prompt(own, arguments, **options)

    def read_resource(self, uri: str, **options: Unpack[requests.ReadOptions]) -> models.ReadResourceResult:
        """As `SyncClient.read_resource`, given one of the group's URIs. The contents bear the group's URIs too."""
        member, own = self._route(uri, "resource")
        return with_group_uris(member.name, member.client.read_resource(own, **options))

    def add(self, name: str, server: Any, **options: Unpack[GroupOptions]) -> ServerStatus:
        """Start one more server, and wait for it as entering does. Its failure is in the status, not raised."""
        return cast(ServerStatus, self._run(self._adding(name, server, options)))

    def remove(self, name: str) -> None:
        """Withdraw a server's tools, fail its pending calls and close it. A callback does not wait for the last."""
        self._run(self._removing(name))

    def refresh(self, name: str) -> ServerStatus:
        """List a server's offers anew or, if it has failed, try it now. It waits as `add` does."""
        return cast(ServerStatus, self._run(self._refreshing(name)))

    def wait(self, seconds: float | None = None) -> bool:
        """Wait for the servers that are connecting, or whose lists have changed. False if the time ran out first."""
        return bool(self._run(self._waiting(seconds)))

    def _run(self, start: Operation) -> Any:
        """Call `start(then)` on the reactor's thread, and wait for `then`."""
        reactor = self._entered().reactor
        outcomes: SimpleQueue[Any] = SimpleQueue()

        def begin() -> None:
            try:
                start(lambda outcome=None: outcomes.put(outcome))
            except Exception as error:
                outcomes.put(error)

        if reactor.is_current():
            raise RuntimeError("A trace hook or a logging handler cannot use the group: it would wait for itself")
        if not reactor.post(begin):
            if reactor.is_forked():
                raise RuntimeError("A group works in the process that entered it; enter a new one after a fork")
            raise ClientClosedError("The group is closed")
        if isinstance(outcome := reactor.take(outcomes), Exception):
            raise outcome
        return outcome
