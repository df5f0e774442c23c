"""What a host's settings say about a server outside its entry: that it is off, or that some of its tools are.

Hosts keep such things at the top of the server file, or in files of their own, which `Dialect.settings` lists.
A restriction is applied or else fails the entry, and so does a settings file that cannot be read.
"""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from .dialects import GEMINI_SWITCHES, KIRO_ID
from .places import kiro_id, users_path
from .server import ToolRules
from .syntax import Settings, parse, parse_yaml, read_text
from .tool_rules import TOOL_RULES
from .variables import Variables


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
        for path in (path for written in self._dialect.settings for path in self._locate(written)):
            if path == self._own.path or not os.path.lexists(path) or not (text := read_text(path, str(path))).strip():
                continue
            if path.suffix != ".yaml":
                found.append(Settings(path, parse(text, str(path), toml=path.suffix == ".toml")))
            elif re.search(
                r"(?i)deny|\bask\b", text
            ):  # most of Kiro's only record what was allowed, and need no PyYAML
                found.append(Settings(path, {"permissions": parse_yaml(text, str(path))}))
        return [*found, self._own]

    def _locate(self, written: str) -> list[Path]:
        variables = self._variables
        written = written.replace(KIRO_ID, kiro_id(variables.workspace))
        is_users = written.startswith("~/")
        path = users_path(written, variables.home, variables.environ) if is_users else variables.workspace / written
        return sorted(path.parent.glob(path.name)) if "*" in path.name else [path]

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
