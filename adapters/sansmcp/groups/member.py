"""One server of a group: its client, and its lists under the group's names. The core's `Supervisor` keeps it up."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from functools import partial
from math import inf
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from attrs import evolve, field, frozen

from sansmcp.clients.base import BaseClient
from sansmcp.configs.server import ServerConfig
from sansmcp.runtime.callbacks import SharedInbox
from sansmcp.runtime.engine import Engine
from sansmcp.runtime.reactor import Callback, Cancel
from sansmcp.runtime.reporting import logger
from sansmcp.runtime.route import Route
from sansmcp.runtime.runtime import Runtime
from sansmcp.transports.built_in import BuiltInTransport, StdioServerParameters, stdio_client
from sansmcp_core import Call, ConnectError, LimitError, MCPError, Supervised, Supervisor, UsageError, models
from sansmcp_core.machine.account import AccountChangedError
from sansmcp_core.protocol.tool_rules import Verdict

from .names import exposed_name, exposed_uri
from .options import client_arguments, settings_of
from .unmatched import FilterNames

C = TypeVar("C", bound=BaseClient[Any])
MemberState: TypeAlias = Literal["connecting", "idle", "ready", "reconnecting", "failed", "disabled", "closed"]
Followed: TypeAlias = Literal["prompts", "resources"]
M = TypeVar("M", bound="models.Model")
SHORTAGE_RETRY = 1.0  # seconds
# A list other than the tools: the field that names an item, and how the group's name for it is made.
RENAMED = {
    "prompts": ("name", exposed_name),
    "resources": ("uri", exposed_uri),
    "resource_templates": ("uri_template", exposed_uri),
}
LISTS = ("tools", *RENAMED)


def _counted(items: tuple[Any, ...]) -> str:
    return f"<{len(items)}>"


@frozen
class ServerStatus:
    """The state of one of a group's servers at one moment. Its `str` is one line for a user.

    The lists are what it offers through the group, under the group's names. Those other than `tools` are empty until
    the group has been asked for them.

    | `state` | Meaning | Its tools are listed |
    |---|---|---|
    | `connecting` | Started, and not yet listed | no |
    | `idle` | Not running, until a call needs it | yes |
    | `ready` | Running and listed | yes |
    | `reconnecting` | The process died or the session expired. Calls wait for the new one | yes |
    | `failed` | Connecting or listing failed, or the file's entry is bad. See `error` | no |
    | `disabled` | Switched off in the file, and never started | no |
    | `closed` | Removed, or the group is closed | no |

    A failed server is tried again after 0.5 s, and then at doubling intervals of up to a minute. There is no retry for
    a bad entry, a refused sign-in (401, 403, `AuthError`) or a refused redirect, nor with `max_restarts=0`. After
    `max_restarts` failed starts in a row the client refuses new ones for a minute, even to `refresh`; `remove` and
    `add` start afresh.

    An HTTP server of revision 2026-07-28 has no session to lose. If it dies, it stays `ready` until a call to it fails.
    """

    name: str
    state: MemberState
    error: Exception | None = None
    tools: tuple[models.Tool, ...] = field(default=(), hash=False, repr=_counted)
    prompts: tuple[models.Prompt, ...] = field(default=(), hash=False, repr=_counted)
    resources: tuple[models.Resource, ...] = field(default=(), hash=False, repr=_counted)
    resource_templates: tuple[models.ResourceTemplate, ...] = field(default=(), hash=False, repr=_counted)
    instructions: str | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"The server {self.name!r} {'has' if self.state == 'failed' else 'is'} {self.state}" + (
            f": {self.error}" if self.error else ""
        )


class Member(Generic[C]):
    """Made on any thread, and then used on the reactor's. Others may read `status`, which is replaced whole."""

    def __init__(
        self, name: str, server: Any, options: dict[str, Any], make_client: Callable[..., C], *, has_own_log: bool
    ) -> None:
        if not isinstance(name, str):
            raise UsageError(f"A server's name must be a string, not {type(name).__name__}")
        self.name = name
        self.settings = settings_of(server)
        self.was_added = False  # by `add`, and not among the servers that the group was given
        self.own_options: Mapping[str, Any] = {}  # the options that `add` was given, which outlast a reload
        self.status = ServerStatus(name, "connecting")
        self.originals: dict[str, str] = {}  # the group's name: the server's own. It outlasts a failure
        self.prompt_originals: dict[str, str] = {}  # the same for prompts
        self.listed: list[str] | None = None  # the server's own names for all its tools, once it has listed them
        self.own_filters = FilterNames()  # the options for this server alone
        self.engine: Engine | None = None
        self._entry = entry = server if isinstance(server, ServerConfig) else ServerConfig(name=name)
        denied = [tool for tool in entry.exclude_tools if tool != "*"]
        self._entrys_filter = FilterNames({"exclude_tools": denied}, takes_group_names=False)
        self._filter = ServerConfig(
            name=name, include_tools=options.pop("include_tools"), exclude_tools=options.pop("exclude_tools")
        )
        if entry.disabled or entry.error:
            self.status = ServerStatus(name, "disabled" if entry.disabled else "failed", entry.error)
        if self._filter.include_tools is not None or self._filter.exclude_tools:
            options["tool_rules"] = (*options.get("tool_rules", ()), self._verdict)
        lazy, folder = options.pop("lazy", False), options.pop("catalogue_folder", None)
        idle_seconds, errlog = options.pop("idle_seconds", None), options.pop("errlog", None)
        target, options = client_arguments(server, options)
        self._supervisor = Supervisor()
        self._adapt_route: Callable[[Route], Route] | None = None
        if lazy or idle_seconds is not None:
            from sansmcp_core import LazySupervisor

            from .catalogues import CatalogueFolder, entry_text

            text = entry_text(server, target, options) if lazy else None
            self._supervisor = LazySupervisor(text, idle_seconds=idle_seconds or inf)
            self._adapt_route = None if text is None else CatalogueFolder(folder).serving
        if isinstance(target, BuiltInTransport) and target._is_bare_command:
            target = target._address
        if isinstance(target, StdioServerParameters):
            target = stdio_client(target, errlog, label=None if has_own_log else name)
        self.client = make_client(target, **options)
        self.client._name_in_group = name
        self._active = self.status.state == "connecting"
        # The callers who wait for the server to be started; None once it has been.
        self._until_start: list[Callback] | None = []
        self._is_supervised = False
        self._followed: list[Followed] = []
        self._cancel_retry: Cancel = lambda: None

    def _verdict(self, tool: str) -> Verdict:
        """The verdict of the group's filters. `exclude_tools` may use the server's name for a tool, or the group's."""
        return "deny" if exposed_name(self.name, tool) in self._filter.exclude_tools else self._filter.verdict(tool)

    def join(self, runtime: Runtime, on_news: Callable[[Member[C]], None]) -> None:
        self._runtime, self._on_news = runtime, on_news
        on_news(self)

    def start(self) -> None:
        """Start the server. Call this after `join`; a second call does nothing."""
        waiting, self._until_start = self._until_start, None
        if waiting is not None:
            self.refresh()
            for then in waiting:
                self.when_caught_up(then)

    def refresh(self) -> None:
        """List everything anew, and if the server has failed, try it now."""
        if not self._active or self._until_start is not None:
            return
        self._cancel_retry()
        if self.engine is not None and self._is_supervised:
            self.engine.submit(self._supervisor.refresh(), lambda: None)
            return
        try:
            self.engine = self.engine or self.client._start(self._runtime, _MemberLog(self.name), self._adapt_route)
        except Exception as error:  # a bad target fails its own server alone
            self._fail_unsupervised(error)
        else:
            self._supervise(self.engine)

    def _supervise(self, engine: Engine) -> None:
        inbox = engine.new_inbox()
        call: Call[None] | None = None

        def take_news() -> None:
            self._take(inbox)
            if self._is_supervised and call is not None and not engine.is_waiting(call) and not engine.closing:
                self._is_supervised = False
                self._fail_unsupervised(call.error if isinstance(call.error, Exception) else None)

        self._is_supervised = True
        call = engine.submit(self._supervisor.run(), take_news, inbox)
        take_news()  # it may have ended already
        self._ask_to_follow(self._followed)

    def follow(self, capability: Followed) -> None:
        """Keep that list current too, from now on."""
        if capability not in self._followed:
            self._followed.append(capability)
            self._ask_to_follow([capability])

    def _ask_to_follow(self, capabilities: list[Followed]) -> None:
        if self._active and self._is_supervised and self.engine is not None:
            for capability in capabilities:
                self.engine.submit(self._supervisor.follow(capability), lambda: None)

    def _fail_unsupervised(self, error: Exception | None) -> None:
        """The supervision could not begin, or was stopped. A shortage passes, but a mistake or a bug does not."""
        if isinstance(error, ConnectError | LimitError):
            self._cancel_retry = self._runtime.call_at(self._runtime.now() + SHORTAGE_RETRY, self.refresh)
        self._become("failed", error)

    def when_caught_up(self, then: Callback) -> Cancel:
        """Call `then` once `status` accounts for all that has been heard so far, or the wait is cancelled."""
        if self._active and self._until_start is not None:
            self._until_start.append(then)
            return lambda: None
        if not self._active or self.engine is None:
            then()
            return lambda: None
        return partial(self.engine.cancel, self.engine.submit(self._supervisor.catch_up(), then))

    def close(self, then: Callback) -> None:
        self._active, self.originals, self.prompt_originals = False, {}, {}
        self._cancel_retry()
        self._become("closed")
        self.start()  # a closed member starts nothing; this wakes the callers who were waiting for its start
        if self.engine is None:
            then()
        else:
            self.engine.close(then)

    def _take(self, inbox: SharedInbox) -> None:
        while self._active and (event := inbox.get()) is not None:
            if event.state in ("idle", "ready"):
                self._offer(event)
            elif event.state == "reconnecting" and not isinstance(event.error, AccountChangedError):
                lists = {name: getattr(self.status, name) for name in LISTS}
                self._become(event.state, event.error, instructions=self.status.instructions, **lists)
            else:
                self._become(event.state, event.error)

    def _offer(self, event: Supervised) -> None:
        self.listed = [*(tool.name for tool in event.tools), *event.denied]
        for names in self.own_filters, self._entrys_filter:
            names.check({self.name: self.listed})
        allowed = [tool for tool in event.tools if self._entry.allows(tool.name) and self._verdict(tool.name) != "deny"]
        named = {exposed_name(self.name, tool.name): tool for tool in allowed}
        self.originals = {name: tool.name for name, tool in named.items()}
        self.prompt_originals = {exposed_name(self.name, prompt.name): prompt.name for prompt in event.prompts}
        tools = tuple(renamed(tool, name=name) for name, tool in named.items())
        lists = {name: self._exposed(event, name) for name in RENAMED}
        server = self.engine.server if self.engine else None
        self._become(event.state, None, tools=tools, instructions=server and server.instructions, **lists)

    def _exposed(self, event: Supervised, list_name: str) -> tuple[Any, ...]:
        key, expose = RENAMED[list_name]
        named = {expose(self.name, getattr(item, key)): item for item in getattr(event, list_name)}
        return tuple(renamed(item, **{key: name}) for name, item in named.items())

    def _become(self, state: MemberState, error: Exception | None = None, **offered: Any) -> None:
        if isinstance(error, MCPError):
            # A session hides secrets in its own errors, but this one may have been raised before there was a session.
            error = self._entry._redactor().hide_error(error)
        new = ServerStatus(self.name, state, error, **offered)
        if str(error) != str(self.status.error) or evolve(self.status, error=error) != new:
            self.status = new
            if error is not None:
                logger.warning("%s", self.status)
        self._on_news(self)


class _MemberLog(logging.LoggerAdapter[logging.Logger]):
    """Says which of the servers a client's line is about."""

    def __init__(self, server: str) -> None:
        super().__init__(logger)
        self._server = server

    def log(self, level: int, msg: object, *args: object, **options: Any) -> None:
        if logger.isEnabledFor(level):
            logger.log(level, "%r: %s", self._server, str(msg) % args if args else msg, **options)


def renamed(item: M, **names: Any) -> M:
    return item.model_copy(update=names)
