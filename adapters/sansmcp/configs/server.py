"""One server of a file, and how to reach it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from attrs import evolve, field, fields_dict, frozen

from sansmcp.links.options import HttpOptions
from sansmcp.runtime.route import FileEntry
from sansmcp_core import Redactor, Timeouts, UsageError, find_secrets
from sansmcp_core.protocol.errors import printable
from sansmcp_core.protocol.tool_rules import ToolRule, Verdict, strictest

if TYPE_CHECKING:
    from sansmcp.transports.built_in import BuiltInTransport, StdioServerParameters

TransportName: TypeAlias = Literal["stdio", "http", "sse", "auto", "websocket"]  # auto: as for a bare URL


class ConfigError(UsageError):
    """A file, or one server in it, cannot be used.

    `line` is set for a mistake of syntax. The message never shows a value from the file.
    """

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(printable(message))
        self.line = line


@frozen
class ToolRules:
    """Patterns with `*` and `?` for a host's names of tools. The last that matches gives a tool's verdict."""

    prefix: str  # what the host puts before the server's own name for a tool
    rules: tuple[tuple[str, Verdict], ...]

    @classmethod
    def of(cls, server: str, separator: str, rules: Iterable[tuple[str, Verdict]]) -> ToolRules:
        """A pattern that is just the host's name for the server stands for all its tools."""
        prefix = _plain(server + separator)
        return cls(prefix, tuple((prefix + "*" if _plain(p) == _plain(server) else _plain(p), on) for p, on in rules))

    @classmethod
    def qualified(cls, server: str, separator: str, rules: Iterable[tuple[str, Verdict]]) -> ToolRules:
        """For a host whose rules keep the server's name apart, so that `db/*` says nothing of a server `db_admin`."""
        kept = []
        for pattern, verdict in rules:
            skip = len(server) if pattern.startswith(server) else 0  # its own name may have the separator in it
            rest, has_tools, tools = pattern[skip:].partition(separator)
            if fnmatchcase(server, pattern[:skip] + rest):
                kept.append((f"*{separator}{_plain(tools) if has_tools else '*'}", verdict))
            elif not has_tools:  # a `*` may stand for the separator too
                kept.append((pattern, verdict))
        return cls(server + separator, tuple(kept))

    def without_others(self) -> ToolRules:
        """Without the patterns that can only match another server's tools."""
        starts = {pattern: re.split(r"[*?[]", pattern)[0] for pattern, _ in self.rules}
        kept = [rule for rule in self.rules if self.prefix.startswith(starts[rule[0]][: len(self.prefix)])]
        return evolve(self, rules=tuple(kept))

    def verdict(self, tool: str) -> Verdict:
        name = self.prefix + _plain(tool)
        return next((verdict for pattern, verdict in reversed(self.rules) if fnmatchcase(name, pattern)), "allow")


def _plain(name: str) -> str:
    """Hosts put an underscore in place of each character that a model would refuse in a name."""
    return re.sub(r"[^A-Za-z0-9*?-]", "_", name)


@frozen(kw_only=True, repr=False)
class ServerConfig:
    """One entry of a server file, with its variables expanded.

    One that is `disabled` or has an `error` has no transport. Its `repr` shows no value, since any may be a secret.
    `timeout` becomes the client's `read_timeout_seconds`, and `startup_timeout` its `Timeouts.startup`.

    `load_config` reads these keys in every dialect:

    - `command`, `args`, `env` and `cwd`. Numbers and booleans become text, and a null in `env` sets nothing. `~/`
      starts from home in `command` and `cwd`, but stays as text in `args` and `env`. A relative `cwd` is from the
      workspace, which is also the default.
    - `envFile`, a file of `NAME=value` lines; and `env_vars`, the names to pass on from the environment, bare or as
      `{name = ...}`. `env` goes on top of both.
    - `url`, `serverUrl`, or `httpUrl`, which means Streamable HTTP.
    - `type`: `stdio` or `local`; `http` or `streamableHttp`; `sse`; `ws` or `websocket`; or `remote`, which is
      Streamable HTTP falling back to HTTP+SSE. A `ws://` or `wss://` URL needs no type, and one of another installed
      scheme takes none.
    - `transport`: a type, or an object with the keys above and `headers`, as Cline writes it.
    - `headers`, `http_headers`, `env_http_headers` and `bearer_token_env_var`, which are sent with every request. A
      header in `env_http_headers` is left out if its variable is unset.
    - `includeTools`, `enabled_tools` and `tools`; `excludeTools`, `disabled_tools` and `disabledTools`. A tool must
      pass each of these filters, and `*` alone means every tool. If `tools` is an object, it hides the tools that it
      sets to `false` or `enabled = false`. `include_tools` and `exclude_tools` hold the result.
    - `disabled: true` or `enabled: false`. The server is listed, and never started.

    Any other key, such as `trust`, `autoApprove` or `oauth`, is handed over in `extras` and not acted on.
    """

    name: str
    dialect: str | None = None  # None if the file has no dialect
    transport: TransportName | None = None
    command: str | None = None
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(factory=dict)
    cwd: str | None = None
    url: str | None = None
    headers: Mapping[str, str] = field(factory=dict)
    timeout: float | None = None  # in seconds
    startup_timeout: float | None = None  # in seconds
    include_tools: tuple[str, ...] | None = None
    exclude_tools: tuple[str, ...] = ()
    disabled: bool = False
    error: ConfigError | None = field(default=None, eq=str)
    extras: Mapping[str, Any] = field(factory=dict)  # the keys not acted on, such as `trust` and `autoApprove`
    account: str | None = None  # whose sign-in an `OAuth` uses, unless it names one: in a file, the entry's name
    _http: Mapping[str, Any] = field(factory=dict)
    _expanded: Mapping[str, str] = field(factory=dict, eq=False)  # value: the variable that gave it
    _shares_url: bool = False  # with another entry of its file
    _tool_rules: tuple[ToolRules, ...] = ()  # from the host's settings
    _approved: tuple[str, ...] = ()  # the tools that the user has named on the command line

    def __repr__(self) -> str:
        # Any resolved value may be a secret, even an argument or a URL's path.
        state = "disabled" if self.disabled else f"error={str(self.error)!r}" if self.error else self.transport
        return f"<ServerConfig {self.name!r}: {state}>"

    def allows(self, tool: str) -> bool:
        """Whether the entry's filters and its host's settings all expose the tool."""
        return self.verdict(tool) != "deny"

    def verdict(self, tool: str) -> Verdict:
        """What the entry's filters and its host's settings say of the tool: "allow", "ask" or "deny"."""
        if tool in self.exclude_tools or (self.include_tools is not None and tool not in self.include_tools):
            return "deny"
        verdict = strictest(rules.verdict(tool) for rules in self._tool_rules)
        return "allow" if verdict == "ask" and tool in self._approved else verdict

    def _rules_for_client(self) -> tuple[ToolRule, ...]:
        """None at all where nothing is restricted, so that calls need no gate."""
        restricts = any(verdict != "allow" for each in self._tool_rules for _, verdict in each.rules)
        return (self.verdict,) if restricts or self.exclude_tools or self.include_tools is not None else ()

    def _essence(self) -> ServerConfig:
        """What a reload compares. It leaves out what is not acted on, and what depends on the file's other entries."""
        rules = (each.without_others() for each in self._tool_rules)
        return evolve(self, extras={}, shares_url=False, tool_rules=tuple(each for each in rules if each.rules))

    def updated(
        self, *, env: Mapping[str, str] | None = None, headers: Mapping[str, str] | None = None, **http: Any
    ) -> ServerConfig:
        """A copy with these on top of the file's: `env` for a command; `headers` and other `HttpOptions` for a URL.

        Raises `UsageError` for a keyword that the server would not be given.
        """
        if unknown := http.keys() - fields_dict(HttpOptions).keys():
            raise UsageError(f"updated takes env, headers and the options of HttpOptions, and not {min(unknown)}")
        if self.url is not None and env:
            raise UsageError(f"The server {self.name!r} is a URL, and env is for a command")
        if self.command is not None and (headers or http):
            raise UsageError(f"The server {self.name!r} is a command, and {min(http, default='headers')} is for a URL")
        replaced = {name.lower() for name in headers or ()}
        kept = {name: value for name, value in self.headers.items() if name.lower() not in replaced}
        return evolve(
            self, env={**self.env, **(env or {})}, headers={**kept, **(headers or {})}, http={**self._http, **http}
        )

    def target(self) -> StdioServerParameters | BuiltInTransport:
        """The first argument of `Client` or `SyncClient`, which carries the entry's tool rules.

        Raises `ConfigError` if the entry is disabled or bad.
        """
        if self.error is not None:
            raise ConfigError(str(self.error))
        if self.disabled:
            raise ConfigError(f"The server {self.name!r} is disabled in its file")
        from sansmcp.transports import built_in as transports

        entry = FileEntry(self.name, self._rules_for_client())
        if self.command is not None:
            return transports.StdioServerParameters(
                self.command, list(self.args), dict(self.env), self.cwd, _secrets=self._secrets(), _entry=entry
            )
        if self.url is None:
            raise ConfigError(f"The server {self.name!r} has neither a command nor a URL")
        http = dict(self._http)
        if "auth" in http:
            http["auth"] = self._as_its_account(http["auth"])
        options = HttpOptions(headers=self.headers, **http)
        makers: dict[str | None, Callable[..., BuiltInTransport]] = {
            "http": transports.streamable_http_client,
            "websocket": transports.websocket_client,
            "sse": transports.sse_client,
        }
        transport = makers.get(self.transport, transports.http_client)(self.url, http_client=options)
        return transports.of_entry(transport, entry, self._secrets())

    def _as_its_account(self, auth: Any) -> Any:
        """An `OAuth` that names no account becomes the entry's. Any other `auth` is left as it is."""
        if self.account and hasattr(auth, "for_account") and auth.account is None:
            auth = auth.for_account(self.account)
            object.__setattr__(auth, "_was_mixed", self._shares_url)
        return auth

    def client_options(self, **defaults: Any) -> dict[str, Any]:
        """Keyword arguments for a client: `defaults`, with the file's timeouts on top and its tool rules added.

        The rules are for where the target is a bare URL, as in `Identities(entry.url, ...)`.
        """
        if rules := self._rules_for_client():
            defaults["tool_rules"] = (*defaults.get("tool_rules", ()), *rules)
        if self.timeout is not None:
            defaults["read_timeout_seconds"] = self.timeout
        if self.startup_timeout is not None:
            defaults["timeouts"] = evolve(defaults.get("timeouts") or Timeouts(), startup=self.startup_timeout)
        return defaults

    def redact(self, text: str) -> str:
        """`text` without the entry's secrets. A variable stands for each value that came from one or is in `env`."""
        return self._redactor().hide(text)

    def _redactor(self) -> Redactor:
        return Redactor(self._secrets())

    def _secrets(self) -> dict[str, str]:
        """Each with the variable to show in its place, or ""."""
        found = find_secrets(
            argv=[self.command or "", *self.args],
            env=self.env,
            url=self.url or "",
            headers=self.headers.items(),
            variables=[(variable, value) for value, variable in self._expanded.items()],
        )
        labels = {secret: f"${{{name}}}" if name in self.env else "" for secret, name in found.items()}
        return {secret: self._expanded.get(secret, label) for secret, label in labels.items()}
