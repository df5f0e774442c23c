"""What all groups do. Each adds only its way of waiting for an `Operation`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeAlias, Unpack

from sansmcp.clients.statements import ExplainsStatement
from sansmcp.runtime.callbacks import inside_callback
from sansmcp.runtime.engine import RT
from sansmcp.runtime.reactor import Cancel, Reactor, check_reactor_type
from sansmcp.runtime.runtime import simulation_among
from sansmcp_core import ConnectError, UnsupportedError, UsageError

from .member import C, Followed, Member, ServerStatus, renamed
from .names import SCHEME, exposed_uri, may_be_of
from .options import check_options, combine
from .roster import Roster
from .unmatched import FilterNames

if TYPE_CHECKING:
    from sansmcp.clients.signatures import GroupOptions
    from sansmcp_core import models

Then: TypeAlias = Callable[..., object]
# Called on the reactor's thread, with a function to call once with its outcome, if it has one.
Operation: TypeAlias = Callable[[Then], Cancel | None]
BORROWED = "This client belongs to its group: close the group, or remove the server from it"


class BaseGroup(ExplainsStatement, Generic[C, RT]):
    """What every kind of group does. A subclass adds its own way of waiting."""

    _OUTSIDE: ClassVar[str]  # the message for use before entering
    _client_class: Callable[..., C]

    def __init__(
        self,
        servers: Mapping[str, Any] | None = None,
        *,
        wait_seconds: float = 10.0,
        on_change: Callable[[ServerStatus], Any] | None = None,
        options_for: Callable[[str], Mapping[str, Any] | None] | None = None,
        reactor: Reactor | None = None,
        **options: Unpack[GroupOptions],
    ) -> None:
        """`servers` is what `load_config` returns, or maps names to any targets of a client. Nothing is opened yet.

        - `wait_seconds` is how long to wait for servers on entering, and in `add`, `reload`, `refresh` and `wait`. A
          slower server joins when it is ready. `0` and `math.inf` are allowed.
        - `on_change` is given a `ServerStatus` whenever a server's state, error or lists change, in order. It may use
          the group. Closing the group is not reported.
        - `include_tools` and `exclude_tools` filter by a tool's name on its server; `exclude_tools` also takes its name
          in the group. A tool must pass every filter: the file's, the group's and its server's.
        - `lazy=True` starts a server at its first call, if its tools are stored in `catalogue_folder`.
        - `idle_seconds` stops a server that has had no call for so long, unless you hold one of its subscriptions or
          tasks.
        - `errlog` is an open file, a descriptor or `subprocess.DEVNULL` for the servers' standard error. Each line
          comes after its server's name, unless that server has an `errlog` of its own.
        - Any option of `Client` goes to every server's client, though a file's timeouts and headers take precedence.
          `auth` and `http_client` go to every URL and to no command. With an `OAuth`, each entry has its own sign-in.
        - `options_for(name)` gives the options for one server alone, or None.
        """
        self._servers = _check_servers({} if servers is None else servers)
        self._wait_seconds = _check_seconds("wait_seconds", wait_seconds)
        self._on_change = on_change
        self._given_reactor = check_reactor_type(reactor) or simulation_among(self._servers.values())
        self._options_for = options_for
        self._options = check_options(options)
        self._roster: Roster[C, RT] | None = None

    @property
    def tools(self) -> list[models.Tool]:
        """The tools on offer now, under the names that `call_tool` takes."""
        return self._listed("tools")

    @property
    def servers(self) -> dict[str, ServerStatus]:
        """Each server's state now, in the order in which they were given."""
        return {name: member.status for name, member in self._entered().members.copy().items()}

    def resolve(self, name: str, kind: Literal["tool", "prompt", "resource"] = "tool") -> tuple[str, str]:
        """The server behind one of the group's tools, prompts or URIs, and its own name for that."""
        member, own = self._route(name, kind)
        return member.name, own

    def resource_uri(self, server: str, uri: str) -> str:
        """The group's URI for one of a server's own, such as a link in a tool's result."""
        return exposed_uri(self._open().find(server).name, uri)

    def client(self, name: str) -> C:
        """One server's client, for its completions, subscriptions and the like.

        Its tools keep their filters, and only the group closes it. It does not keep the group open, so hold the group
        for as long as you use it.
        """
        member = self._open().find(name)
        if member.engine is None or member.engine.session.server is None:
            raise ConnectError(str(member.status))
        return member.client

    def _entering(self, make_runtime: Callable[[Reactor | None], RT]) -> Operation:
        """A mistake in the options is raised here, before anything has started."""
        if self._roster is not None and not self._roster.closing:
            raise RuntimeError(f"This {type(self).__name__} is already entered")
        members = [self._member(name, server, {}) for name, server in self._servers.items()]
        filters = FilterNames(self._options)
        self._roster = roster = Roster[C, RT](make_runtime(self._given_reactor), self._on_change, filters)
        roster.runtime.look_after(self, roster)

        def start(then: Then) -> Cancel:
            roster.add(*members)
            return roster.when_settled(None, self._wait_seconds, then)

        return start

    def _adding(self, name: str, server: Any, options: Mapping[str, Any]) -> Operation:
        member = self._member(name, server, options)
        member.was_added = True
        return self._settling(member, self._open().add)

    def _reloading(self, servers: Mapping[str, Any]) -> Operation:
        """A mistake is raised here, before anything has changed. The outcome is False if it must be tried again."""
        roster, servers = self._open(), _check_servers(servers)
        own_options = {name: member.own_options for name, member in roster.members.copy().items()}
        plan = roster.plan(servers)
        new = {name: self._member(name, servers[name], own_options.get(name, {})) for name in plan.start}
        hasty = inside_callback(roster.runtime)  # closing waits for the callback

        def start(then: Then) -> Cancel | None:
            if roster.plan(servers) != plan:  # another thread has changed the group meanwhile
                then(False)
                return None
            self._servers = servers
            for name in servers.keys() & roster.members.keys():
                roster.members[name].was_added = False
            cancel = roster.reload(plan, new, self._wait_seconds, lambda: None if hasty else then(True))
            if hasty:
                then(True)
            return cancel

        return start

    def _awaiting(self, name: str, kind: str) -> Operation | None:
        """The wait for the servers that are still connecting and may turn out to have `name`, if there are any."""
        roster = self._open()
        if not isinstance(name, str) or (kind == "tool" and name in roster.routes):
            return None
        members = [
            member
            for server, member in roster.members.copy().items()
            if member.status.state == "connecting"
            and (name.startswith(exposed_uri(server, "")) if kind == "resource" else may_be_of(server, name))
        ]
        return partial(roster.when_settled, members, inf) if members else None  # starting has its own timeouts

    def _refreshing(self, name: str) -> Operation:
        return self._settling(self._open().find(name), Member.refresh)

    def _settling(self, member: Member[C], stir: Callable[[Member[C]], None]) -> Operation:
        roster = self._open()

        def start(then: Then) -> Cancel:
            stir(member)
            return roster.when_settled([member], self._wait_seconds, lambda _: then(member.status))

        return start

    def _removing(self, name: str) -> Operation:
        roster = self._open()
        hasty = inside_callback(roster.runtime)  # closing waits for the callback

        def start(then: Then) -> None:
            roster.remove(name, (lambda: None) if hasty else then)
            if hasty:
                then()

        return start

    def _waiting(self, seconds: float | None) -> Operation:
        patience = self._wait_seconds if seconds is None else _check_seconds("seconds", seconds)
        return partial(self._open().when_settled, None, patience)

    def _following(self, capability: Followed) -> Operation:
        return partial(self._open().follow, capability, self._wait_seconds)

    def _listed(self, name: str) -> list[Any]:
        return [item for status in self.servers.values() for item in getattr(status, name)]

    def _member(self, name: str, server: Any, options: Mapping[str, Any]) -> Member[C]:
        own = check_options((self._options_for(name) if self._options_for else None) or {})
        options = check_options(options)
        given = combine(self._options, own, options)
        if "reactor" in given:
            raise UsageError("A group's servers share one reactor: give `reactor` to the group itself")
        has_own_log = given.get("errlog") is not None and ("errlog" in own or "errlog" in options)
        member = Member(name, server, given, self._client_class, has_own_log=has_own_log)
        member.own_options, member.own_filters = options, FilterNames(own, options)
        return member

    def _entered(self) -> Roster[C, RT]:
        if self._roster is None:
            raise RuntimeError(self._OUTSIDE)
        return self._roster

    def _open(self) -> Roster[C, RT]:
        (roster := self._entered()).check_open()
        return roster

    def _route(self, name: str, kind: str = "tool") -> tuple[Member[C], str]:
        roster = self._open()
        if not isinstance(name, str):
            raise UsageError(f"{'uri' if kind == 'resource' else 'name'} must be a string, not {type(name).__name__}")
        if kind not in _FINDERS:
            raise UsageError(f"kind must be one of {', '.join(_FINDERS)}, not {kind!r}")
        if (route := _FINDERS[kind](roster, name)) is not None:
            return route
        error = UnsupportedError(f"The group has no {kind} {name[:100]!r}{_hint(roster, name[:100], kind)}")
        error.may_have_run = False
        raise error


def with_group_uris(server: str, result: models.ReadResourceResult) -> models.ReadResourceResult:
    return renamed(result, contents=[renamed(each, uri=exposed_uri(server, each.uri)) for each in result.contents])


def _find_prompt(roster: Roster[C, Any], name: str) -> tuple[Member[C], str] | None:
    for member in roster.members.copy().values():
        if (own := member.prompt_originals.get(name)) is not None:
            return member, own
    return None


def _find_resource(roster: Roster[C, Any], uri: str) -> tuple[Member[C], str] | None:
    for member in roster.members.copy().values():
        if uri.startswith(prefix := exposed_uri(member.name, "")):
            if member.engine is None or member.engine.session.server is None:
                raise ConnectError(str(member.status))
            return member, uri.removeprefix(prefix)
    return None


_FINDERS: dict[str, Callable[[Roster[Any, Any], str], tuple[Member[Any], str] | None]] = {
    "tool": lambda roster, name: roster.routes.get(name),
    "prompt": _find_prompt,
    "resource": _find_resource,
}


def _check_servers(servers: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(servers, Mapping):
        raise UsageError("A group takes a mapping of names to servers, such as load_config(path) returns")
    return dict(servers)


def _check_seconds(name: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
        raise UsageError(f"{name} must be a number of seconds, 0 or more, not {value!r}")
    return value


def _hint(roster: Roster[Any, Any], name: str, kind: str) -> str:
    """Hosts pass this message to the model that made the name up, so it suggests only the same tool."""
    if kind == "resource":
        return f". Its URIs have the form {SCHEME}SERVER/URI"
    member = roster.members.get(name.partition("__")[0])
    if member is not None and member.status.state not in ("idle", "ready"):
        return f". {member.status}"
    meant = [each for each, (_, own) in roster.routes.copy().items() if own == name and kind == "tool"]
    return f"; did you mean {' or '.join(meant[:3])}?" if meant else ""
