"""Reading one entry. A message names the key at fault and never its value."""

import json
import re
from collections.abc import Container, Iterable, Mapping
from typing import Any

from sansmcp.links.options import HttpOptions
from sansmcp.transports import schemes
from sansmcp_core import ConnectError, UsageError
from sansmcp_core.protocol.urls import server_url

from . import dialects
from .server import ConfigError, ServerConfig, TransportName
from .syntax import BACKSLASH, Fraction, parse_env_file, read_text, repeated
from .variables import Variables

# What JSON and TOML make of C:\temp or .\bin. Elsewhere in an argument, a tab or a new line may be meant.
_ESCAPED_PATH = re.compile(r"(--?[\w-]+=)?([A-Za-z]:|\.\.?|\$\{(workspace\w+|userHome)\})(\\.*?)?[\b\f\n\r\t]")
_CONTROL = re.compile(r"[\b\f\n\r\t]")
_PATH_KEYS = ("command", "cwd", "envFile")
_UNSENDABLE = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")  # the halves between stand for bytes of a file's name
_SPELLINGS = {dialects.letters(key): key for key in dialects.KEYS}
_NUMBER = re.compile(r"\d+(\.\d+)?")


def read_entry(name: str, raw: Any, variables: Variables) -> ServerConfig:
    """One server's settings, expanded. Raises `ConfigError` for a mistake, or a restriction that cannot be applied."""
    if not isinstance(raw, dict):
        raise ConfigError("it must be an object with a command or a url")
    _check_keys(raw)
    variables.expanded = {}
    return _Entry(_flattened(raw, variables.dialect), variables).read(name)


def _check_keys(table: dict[str, Any]) -> None:
    for key, value in table.items():
        if key in repeated(table):
            raise ConfigError(f"it has {key} twice: remove one")
        if key in dialects.KEYS:
            if twice := repeated(value):
                raise ConfigError(f"{key} has {min(twice)} twice: remove one")
        elif meant := _SPELLINGS.get(dialects.letters(key)):  # ignored, it might leave a server or a tool on
            raise ConfigError(f"it has {key}, which must be written {meant}")


def _flattened(raw: dict[str, Any], dialect: dialects.Dialect) -> dict[str, Any]:
    """The entry in the shape that most hosts share."""
    entry = dict(raw)
    if isinstance(entry.get("transport"), dict):  # as Cline's command line writes it
        _check_keys(entry["transport"])
        entry = entry.pop("transport") | entry
    command = entry.get("command")
    if dialect.name == "zed" and isinstance(command, dict):  # its earlier form
        _check_keys(command)
        entry |= {"command" if key == "path" else key: value for key, value in command.items()}
    if dialect.name == "opencode":
        if isinstance(command, list) and command and "args" not in entry:
            entry |= {"command": command[0], "args": command[1:]}
        if "environment" in entry:
            entry["env"] = entry.pop("environment")
        if isinstance(entry.get("timeout"), dict):
            entry |= {f"timeout.{key}": value for key, value in entry.pop("timeout").items()}
    return entry


class _Entry:
    """Each key is taken out as it is read, so what remains is for the host."""

    def __init__(self, raw: Mapping[str, Any], variables: Variables) -> None:
        self._rest = {key: value for key, value in raw.items() if value is not None}
        self._variables = variables
        self._dialect = variables.dialect

    def read(self, name: str) -> ServerConfig:
        if self._is_off():  # first, so that nobody is asked for the inputs of a server that will not start
            return ServerConfig(name=name, dialect=self._dialect.name, disabled=True)
        if "timeout" in self._rest and "timeout" in self._dialect.disputed:
            raise ConfigError(f"timeout is in seconds for some hosts and in milliseconds for others: {dialects.ASK}")
        transport = self._transport()
        for key, harmless in (dialects.ELSEWHERE | (dialects.CONFINING if transport == "stdio" else {})).items():
            if self._rest.pop(key, harmless) != harmless:
                raise ConfigError(f"only its host can apply {key}: remove that to use the server from here, unconfined")
        settings = self._process() if transport == "stdio" else self._endpoint()
        url = settings.get("url", "")
        if schemes.scheme_of(url) in ("ws", "wss"):  # whatever a dialect makes of a bare URL
            transport = "websocket"
        elif transport == "websocket":
            raise ConfigError("its type needs a URL that starts with ws:// or wss://")
        elif not schemes.is_http(url):
            transport = "auto"
        include_tools, exclude_tools = self._tool_filters()
        return ServerConfig(
            name=name,
            dialect=self._dialect.name,
            transport=transport,
            **settings,
            timeout=self._seconds(self._dialect.timeouts, self._dialect.shortest_timeout),
            startup_timeout=self._seconds(self._dialect.startup_timeouts),
            include_tools=include_tools,
            exclude_tools=exclude_tools,
            extras=self._rest,
            expanded=self._variables.expanded,
        )

    def _is_off(self) -> bool:
        for key, off in dialects.OFF.items():
            value = self._rest.pop(key, not off)
            if not isinstance(value, bool):
                raise ConfigError(f"{key} must be true or false, without quotes")
            if value is off:
                return True
        return False

    def _transport(self) -> TransportName:
        url_key = self._first(dialects.URL_KEYS)
        has_command = self._first(["command"]) is not None
        if type_key := self._first(dialects.TYPE_KEYS):
            word = dialects.letters(str(self._rest.pop(type_key)))
            if word not in dialects.TYPES:
                raise ConfigError(f"{type_key} must be stdio, http, sse or ws; for any other, the URL is enough")
            transport = self._dialect.type_http if word == "http" else dialects.TYPES[word]
            if not (has_command if transport == "stdio" else url_key):
                raise ConfigError(f"its {type_key} needs a {'command' if transport == 'stdio' else 'url'}")
            return transport
        if has_command and url_key:
            raise ConfigError(f"it has both a command and a {url_key}: remove one, or add a type")
        if not has_command and not url_key:
            if self._dialect.name == "zed" and "settings" in self._rest:
                raise ConfigError("it belongs to an extension, which only Zed can start: give it a command or a url")
            raise ConfigError("it has neither a command nor a url")
        return "stdio" if has_command else "http" if url_key == "httpUrl" else self._dialect.bare_url

    def _process(self) -> dict[str, Any]:
        variables = self._variables
        command = self._text("command", self._rest.pop("command")).strip()
        if not command:
            raise ConfigError("command is empty once its variables are expanded")
        if command.startswith(("~/", "~\\")):
            command = str(variables.path(command))
        passed = self._passed_variables()
        env = {name: variables.require(name, "env_vars") for name in passed if name in variables.environ}
        if self._first(["envFile"]):
            path = variables.path(self._text("envFile", self._rest.pop("envFile")))
            loaded = parse_env_file(read_text(path, "envFile"), "envFile")
            variables.expanded |= {value: f"${{{name}}}" for name, value in loaded.items()}
            env |= loaded
        for name, value in self._table("env").items():
            if not name or "=" in name or "\0" in name:
                raise ConfigError("a name in env is empty or has an = in it")
            if value is None:
                env.pop(name, None)
            else:
                env[name] = self._text(f"env.{name}", value)
        args = tuple(self._text(f"args[{at}]", each, env) for at, each in enumerate(self._list("args")))
        cwd = str(variables.path(self._text("cwd", self._rest.pop("cwd", ""))))
        return {"command": command, "args": args, "env": variables.for_child | env, "cwd": cwd}

    def _passed_variables(self) -> list[str]:
        """Codex's `env_vars`: names, or tables of a name and its source."""
        listed = self._list("env_vars")
        if any(isinstance(each, dict) and each.get("source", "local") != "local" for each in listed):
            raise ConfigError('a variable in env_vars must have the source "local": only Codex can reach another')
        return _names("env_vars", [each.get("name") if isinstance(each, dict) else each for each in listed])

    def _tool_filters(self) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
        """The names that every allow-list has, or None if all are allowed; and the names that any list excludes."""
        excluded = [name for key in dialects.EXCLUDE_KEYS for name in _names(key, self._list(key))]
        keys = [key for key in dialects.INCLUDE_KEYS if key in self._rest]
        tools = self._rest.get("tools")
        if isinstance(tools, str):
            self._rest["tools"] = tools.split(",")
        elif isinstance(tools, dict):  # settings for each tool, which are the host's unless they switch it off
            keys.remove("tools")
            switches = {name: each.get("enabled") if isinstance(each, dict) else each for name, each in tools.items()}
            excluded += [name for name, switch in switches.items() if switch is False]
        elif tools and isinstance(tools, list) and all(isinstance(each, dict) for each in tools):  # descriptions
            keys.remove("tools")
        included: list[str] | None = [] if "*" in excluded else None
        for key in keys:
            names = _names(key, self._list(key))
            if self._dialect.name == "gemini":  # which takes run(ls) for run
                names = [name.partition("(")[0] for name in names]
            if "*" not in names:
                earlier = set(names if included is None else included)
                included = [name for name in names if name in earlier]
        return None if included is None else tuple(included), tuple(excluded)

    def _endpoint(self) -> dict[str, Any]:
        variables = self._variables
        url_key = self._first(dialects.URL_KEYS) or ""
        url = self._text(url_key, self._rest.pop(url_key)).strip()
        if not schemes.is_http(url) and not schemes.is_known(schemes.scheme_of(url)):
            starts = schemes.how_urls_start()
            raise ConfigError(f"{url_key} must be a URL that starts with {starts}: no other transport is installed")
        if not _is_url(url):
            raise ConfigError(f"{url_key} must be a URL that starts with http:// or https://, with a valid host")
        headers = {
            name: self._text(f"{key}.{name}", value).strip()
            for key in dialects.HEADER_KEYS
            for name, value in self._table(key).items()
            if value is not None
        }
        for name, variable in self._table("env_http_headers").items():
            if variables.environ.get(str(variable), "").strip():  # such a header is optional
                headers[name] = variables.require(str(variable), "env_http_headers").strip()
        if self._first(["bearer_token_env_var"]):
            variable = str(self._rest.pop("bearer_token_env_var"))
            if variable not in variables.environ and not re.fullmatch("[A-Z_][A-Z0-9_]*", variable):
                raise ConfigError("bearer_token_env_var must be the name of a variable that is set, not a token")
            headers["Authorization"] = "Bearer " + variables.require(variable, "bearer_token_env_var").strip()
        try:
            HttpOptions(headers=headers)
        except UsageError as flaw:
            raise ConfigError(str(flaw)) from None
        return {"url": url, "headers": headers}

    def _seconds(self, units: Mapping[str, int], shortest: float = 0) -> float | None:
        if (key := self._first(units)) is None:
            return None
        written = str(self._rest.pop(key)).strip()
        if not _NUMBER.fullmatch(written) or not float(written) > 0:
            unit = "seconds" if units[key] == dialects.SECONDS else "milliseconds"
            raise ConfigError(f"{key} must be a number of {unit} above 0")
        seconds = float(written) / units[key]
        return seconds if seconds >= shortest else None

    def _first(self, keys: Iterable[str]) -> str | None:
        return next((key for key in keys if self._rest.get(key, "") != ""), None)

    def _list(self, key: str) -> list[Any]:
        if not isinstance(value := self._rest.pop(key, []), list):
            raise ConfigError(f"{key} must be a list, in square brackets")
        return value

    def _table(self, key: str) -> dict[str, Any]:
        if not isinstance(value := self._rest.pop(key, {}), dict):
            raise ConfigError(f"{key} must map names to values, in curly brackets")
        return value

    def _text(self, where: str, value: Any, childs_own: Container[str] = ()) -> str:
        if isinstance(value, int | float):
            return value.written if isinstance(value, Fraction) else json.dumps(value)
        if not isinstance(value, str):
            raise ConfigError(f"{where} must be a string")
        if _ESCAPED_PATH.match(value) or (where in _PATH_KEYS and _CONTROL.search(value.strip())):
            raise ConfigError(f"{where} has a control character in a path: {BACKSLASH}")
        text = self._variables.expand(value, where, childs_own)
        if _UNSENDABLE.search(text):
            raise ConfigError(f"{where} has a NUL or half of a surrogate pair")
        return text


def _names(key: str, listed: list[Any]) -> list[str]:
    if not all(isinstance(name, str) for name in listed):
        raise ConfigError(f"{key} must be a list of names")
    return [name.strip() for name in listed]


def _is_url(text: str) -> bool:
    try:
        server_url(text)
    except ConnectError:  # whose message would quote the URL
        return False
    return True
