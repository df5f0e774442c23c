"""What a host's settings say about a server outside its entry: that it is off, or that some of its tools are.

Hosts keep such things at the top of the server file, or in files of their own, which `Dialect.settings` lists.
A restriction is applied or else fails the entry, and so does a settings file that cannot be read.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from .dialects import GEMINI_SWITCHES, KIRO_ID
from .places import kiro_id, users_path
from .server import ConfigError, ToolRules
from .syntax import parse, parse_yaml, read_text
from .variables import Variables

# What Gemini's versions put in place of the middle of a name that is over 63 characters.
GEMINI_SHORTENED = re.compile(r"(?<=^.{30})\.\.\.(?=.{30}$)|(?<=^.{28})___(?=.{32}$)")


class Settings(NamedTuple):
    """One file's contents. A value of the wrong type is an error, since it may have been meant to forbid something."""

    path: Path
    document: Any

    def find(self, *keys: str) -> Any:
        found = self.document
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def names(self, *keys: str) -> list[str]:
        found = self.find(*keys)
        if found is not None and not (isinstance(found, list) and all(isinstance(each, str) for each in found)):
            raise self.error(keys, "must be a list of names")
        return found or []

    def table(self, *keys: str) -> dict[str, Any]:
        if (found := self.find(*keys)) is not None and not isinstance(found, dict):
            raise self.error(keys, "must map names to values")
        return found or {}

    def flag(self, *keys: str) -> bool | None:
        if (found := self.find(*keys)) is not None and not isinstance(found, bool):
            raise self.error(keys, "must be true or false, without quotes")
        return found

    def error(self, keys: tuple[str, ...], why: str) -> ConfigError:
        return ConfigError(f"{'.'.join(keys)} in {self.path} {why}")

    def not_applied(self, key: str) -> ConfigError:
        return self.error((key,), "has rules that only its host can apply; to do without, list the server elsewhere")


class Restrictions:
    """Those of one server file, and of its host's other settings."""

    def __init__(self, file: Path, document: Any, variables: Variables) -> None:
        self._own = Settings(file, document)
        self._variables = variables
        self._dialect = variables.dialect

    def is_off(self, server: str) -> bool:
        """Whether any file switches the server off. These keys mean one thing, and so hold under any file name."""
        names = self._names(server)
        if any(self._switches_off(each, name) for each in self._files for name in names) or self._plugin_is_off():
            return True
        return _is_denied_by_policy(self._files, names)

    def tool_rules(self, server: str) -> tuple[ToolRules, ...]:
        """The sets of rules that a tool of the server must all pass."""
        readers = TOOL_RULES.get(self._dialect.name, ())
        found = (each for read in readers for name in self._names(server) for each in read(self._files, name))
        return tuple(each for each in found if each.rules)

    def _names(self, server: str) -> list[str]:
        """Claude Code puts a plugin's name before those of its servers."""
        return [server, f"plugin:{plugin}:{server}"] if (plugin := self._variables.plugin) else [server]

    def _plugin_is_off(self) -> bool:
        """Claude Code has a switch for each PLUGIN@MARKETPLACE, and the last file to set one decides."""
        key = "enabledPlugins"
        switches = {
            name: each.flag(key, name)
            for each in self._files
            for name in each.table(key)
            if name.partition("@")[0] == self._variables.plugin
        }
        return set(switches.values()) == {False}

    @cached_property
    def _files(self) -> list[Settings]:
        """The user's files, then the project's, then the server file itself."""
        found = []
        for written in self._dialect.settings:
            path = self._locate(written)
            if path == self._own.path or not os.path.lexists(path) or not (text := read_text(path, str(path))).strip():
                continue
            if path.suffix != ".yaml":
                found.append(Settings(path, parse(text, str(path), toml=False)))
            elif "deny" in text.lower():  # most of Kiro's only record what was allowed, and need no PyYAML
                found.append(Settings(path, {"permissions": parse_yaml(text, str(path))}))
        return [*found, self._own]

    def _locate(self, written: str) -> Path:
        variables = self._variables
        if not written.startswith("~/"):
            return variables.workspace / written
        return users_path(written.replace(KIRO_ID, kiro_id(variables.workspace)), variables.home, variables.environ)

    def _switches_off(self, settings: Settings, server: str) -> bool:
        if settings.path.name == GEMINI_SWITCHES:
            return settings.flag(_folded(server), "enabled") is False
        if self._dialect.name == "opencode":  # whose `mcp` holds servers, and no lists
            return False
        allowed = [*map(_folded, settings.names("mcp", "allowed") + settings.names("allowMCPServers"))]
        excluded = map(_folded, settings.names("mcp", "excluded") + settings.names("excludeMCPServers"))
        scopes = [(), *claude_projects(self._variables.workspace)]
        return (
            (bool(allowed) and _folded(server) not in allowed)
            or _folded(server) in excluded
            or settings.flag("admin", "mcp", "enabled") is False
            or settings.flag("disable_ai") is True
            or any(server in settings.names(*within, key) for within in scopes for key in self._lists_of_off)
        )

    @property
    def _lists_of_off(self) -> list[str]:
        return ["disabledMcpServers", *(["disabledMcpjsonServers"] if self._own.path.name == ".mcp.json" else [])]


def _folded(server: str) -> str:
    """A server's name as Gemini compares it."""
    return server.strip().lower()


def claude_projects(workspace: Path) -> list[tuple[str, ...]]:
    """The keys under which `.claude.json` may keep a project's settings."""
    return [("projects", path.as_posix()) for path in dict.fromkeys([workspace, Path(os.path.realpath(workspace))])]


def _is_denied_by_policy(files: list[Settings], names: list[str]) -> bool:
    """Claude Code joins the lists of all its files into one of each kind, and a denial outranks the rest."""
    if any(name in (_listed(files, "deniedMcpServers") or ()) for name in names):
        return True
    allowed = _listed(files, "allowedMcpServers")
    return allowed is not None and not any(name in allowed for name in names)


def _listed(files: list[Settings], key: str) -> list[Any] | None:
    """The names in a list, or None if no file has it. Rules by command or URL are not applied."""
    names = None
    for settings in files:
        if (rules := settings.find(key)) is not None:
            if not (isinstance(rules, list) and all(isinstance(each, dict) and "serverName" in each for each in rules)):
                raise settings.not_applied(key)
            names = [*(names or ()), *(each["serverName"] for each in rules)]
    return names


def _claude_code(files: list[Settings], server: str) -> Iterator[ToolRules]:
    denied = [rule for each in files for rule in each.names("permissions", "deny")]
    yield ToolRules.of(f"mcp__{server}", "__", [(rule, False) for rule in denied])


def _cursor(files: list[Settings], server: str) -> Iterator[ToolRules]:
    """Its command line's rules, such as `Mcp(server:tool)`."""
    rules = [rule for each in files for rule in each.names("permissions", "deny")]
    denied = [(found[1].strip(), False) for rule in rules if (found := re.fullmatch(r"Mcp\((.*)\)", rule.strip()))]
    yield ToolRules.qualified(server, ":", denied)


def _gemini(files: list[Settings], server: str) -> Iterator[ToolRules]:
    names = [name for each in files for name in each.names("tools", "exclude") + each.names("excludeTools")]
    denied = [(GEMINI_SHORTENED.sub("*", name), False) for name in names]
    # Its versions have had three ways of naming a server's tool. The latest adds "mcp_" unless it is there.
    latest = server if f"{server}_".startswith("mcp_") else f"mcp_{server}"
    for prefix, separator in ("", ""), (server, "__"), (latest, "_"):
        yield ToolRules.of(prefix, separator, denied)


def _kiro(files: list[Settings], server: str) -> Iterator[ToolRules]:
    """An agent's `tools` are all that it may use. A rule that denies, in any file, outranks those that allow."""

    def rules(default: bool, *lists: tuple[list[str], bool]) -> ToolRules:
        listed = [("*" if name == "@mcp" else name.removeprefix("@"), on) for names, on in lists for name in names]
        return ToolRules.qualified(server, "/", [("*", default), *listed])

    def of_servers(key: str) -> list[str]:  # the other names are of Kiro's own tools
        return [name for name in files[-1].names(key) if name == "*" or name.startswith("@")]

    yield rules(files[-1].find("tools") is None, (of_servers("tools"), True), (of_servers("excludedTools"), False))
    for settings in files:
        for rule in _kiro_permissions(settings):
            if rule.find("effect") == "deny" and rule.find("capability") in ("mcp", "all"):
                yield rules(True, (rule.names("match") or ["*"], False), (rule.names("exclude"), True))


def _kiro_permissions(settings: Settings) -> Iterator[Settings]:
    listed = settings.find("permissions")
    if isinstance(listed, dict) and listed.keys() <= {"rules", "policies"}:
        listed = listed.get("rules")
    if not isinstance(listed, list | None):
        raise settings.error(("permissions",), "must have its list under the key rules")
    for each in listed or ():
        rule = Settings(settings.path, each)
        if rule.find("effect") not in ("allow", "ask", "deny") or not isinstance(rule.find("capability"), str):
            raise settings.error(("rules",), "must each have a capability, and the effect allow, ask or deny")
        yield rule


def _opencode(files: list[Settings], server: str) -> Iterator[ToolRules]:
    agent = str(_last(each.find("default_agent") for each in files) or "build")
    rules = []
    for within in (), ("agent", agent):
        for each in files:
            if each.find(*within, "permissions"):  # opencode 2
                raise each.not_applied("permissions")
            rules += [(name, each.flag(*within, "tools", name) is not False) for name in each.table(*within, "tools")]
            for_all = each.find(*within, "permission")
            actions = {"*": for_all} if isinstance(for_all, str) else each.table(*within, "permission")
            for name, action in actions.items():
                # A table gives an action for each input, and a server's tools have only the input "*".
                if action := action.get("*") if isinstance(action, dict) else action:
                    rules.append((name, action in ("allow", "ask")))
    yield ToolRules.of(server, "_", rules)


def _zed(files: list[Settings], server: str) -> Iterator[ToolRules]:
    name = str(_last(each.find("agent", "default_profile") for each in files) or "write")
    profile = ("agent", "profiles", name)
    all_on = _last([name == "write", *(each.flag(*profile, "enable_all_context_servers") for each in files)])
    tools = (*profile, "context_servers", server, "tools")
    chosen = [(tool, bool(each.flag(*tools, tool))) for each in files for tool in each.table(*tools)]
    yield ToolRules.of("", "", [("*", all_on), *chosen])

    permissions = ("agent", "tool_permissions")
    actions = [("*", each.find(*permissions, "default")) for each in files]
    for each in files:
        actions += [
            (key, each.find(*permissions, "tools", key, "default")) for key in each.table(*permissions, "tools")
        ]
    yield ToolRules.of(f"mcp:{server}", ":", [(key, action != "deny") for key, action in actions if action])


def _last(values: Iterable[Any]) -> Any:
    """The value that the last file to have one gives."""
    return next((value for value in reversed([*values]) if value is not None), None)


TOOL_RULES: dict[str | None, list[Callable[[list[Settings], str], Iterator[ToolRules]]]] = {
    "claude-code": [_claude_code],
    "cursor": [_cursor],
    "gemini": [_gemini],
    "kiro": [_kiro],
    "opencode": [_opencode],
    "zed": [_zed],
    None: [_claude_code, _gemini],  # their keys mean nothing else, so a copy under another name keeps them
}
