"""Expanding variables, in one pass: what a variable gives is never expanded again."""

import os
import re
from collections.abc import Callable, Container, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from .dialects import ASK, BARE, BRACED, DEFAULTED, ENV, FILE, INPUT, NO_DOLLAR, USER_CONFIG, Dialect
from .server import ConfigError
from .syntax import read_text

Inputs: TypeAlias = Mapping[str, str] | Callable[[Mapping[str, Any]], str | None]

# A default may hold one more level of variables, as in ${A:-${B}}.
_REFERENCE = re.compile(r"\$\{((?:[^${}]|\$(?!\{)|\$\{[^${}]*\})*)\}|\$([A-Za-z_]\w*)", re.ASCII)
_WITHOUT_DOLLAR = re.compile(r"\{(env|file):([^{}]+)\}")
_NAME_AND_DEFAULT = re.compile(r"([A-Za-z_]\w*)(?::-(.*))?", re.ASCII | re.DOTALL)
_PREFIXES = {"env": ENV, "input": INPUT, "file": FILE}
_EDITOR_ONLY = ("command", "config", "workspaceFolder")  # prefixes that only a running editor can answer


class Variables:
    """All that the values of one file may refer to."""

    def __init__(
        self,
        dialect: Dialect,
        environ: Mapping[str, str],
        inputs: Inputs,
        declared: Any,
        *,
        file: Path,
        workspace: Path,
        home: Path,
        plugin: str | None = None,
    ) -> None:
        self.dialect = dialect
        self.environ = environ
        self.workspace = workspace
        self.home = home
        self.plugin = plugin  # of Claude Code, if the file is one's
        self.expanded: dict[str, str] = {}  # for the entry being read; value: the variable that gave it
        self._beside = file.parent
        self._inputs = inputs
        self._answers: dict[str, str | None] = {}
        listed = declared if isinstance(declared, list) else ()
        self._declared = {str(each.get("id")): each for each in listed if isinstance(each, dict)}
        folders = {
            "workspaceFolder": str(workspace),
            "workspaceRoot": str(workspace),
            "workspaceFolderBasename": workspace.name,
            "userHome": str(home),
            "pathSeparator": os.sep,
            "/": os.sep,
            "workspacePath": str(workspace),
            "extensionPath": str(file.parent),
            "CLAUDE_PLUGIN_ROOT": (not plugin and environ.get("CLAUDE_PLUGIN_ROOT")) or str(file.parent),
            "CLAUDE_PROJECT_DIR": str(workspace),
        }
        self._folders = {name: folders[name] for name in dialect.folders}
        # Claude Code also puts its folders in a server's environment, where servers look for them.
        exported = ("CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT") if plugin else ("CLAUDE_PROJECT_DIR",)
        self.for_child = {name: folders[name] for name in exported if name in dialect.folders}

    def expand(self, text: str, where: str, childs_own: Container[str] = ()) -> str:
        """`childs_own` names variables that the entry sets for its process, which may expand them itself."""
        if NO_DOLLAR in self.dialect.variables:
            return _WITHOUT_DOLLAR.sub(lambda found: self._replace_without_dollar(found, where), text)
        return _REFERENCE.sub(lambda found: self._replace(found, where, childs_own), text)

    def require(self, name: str, where: str) -> str:
        if name not in self.environ:
            raise ConfigError(f"{where} needs the environment variable {name}, which is not set")
        return self._note(self.environ[name], f"${{{name}}}")

    def path(self, text: str, start: Path | None = None) -> Path:
        """A path from home, or else from `start`, which is by default the workspace."""
        return self.home / text[2:] if text[:2] in ("~", "~/", "~\\") else (start or self.workspace) / text

    def _replace_without_dollar(self, found: re.Match[str], where: str) -> str:
        if found[1] == "env":
            return self.require(found[2], where)
        return self._read(self.path(found[2], self._beside), found[0], where)

    def _replace(self, found: re.Match[str], where: str, childs_own: Container[str]) -> str:
        written, body = found[0], found[1] or found[2] or ""
        forms = self.dialect.variables
        prefix, colon, rest = body.partition(":")
        if found[1] and body in self._folders:
            return self._folders[body]
        if USER_CONFIG in forms and body.startswith("user_config."):
            return self._note(self._input(body.partition(".")[2], where), written)
        if named := _NAME_AND_DEFAULT.fullmatch(body):
            name, default = named.groups()
            form = BARE if found[2] else BRACED if default is None else DEFAULTED
            unset = name not in self.environ
            if form in self.dialect.disputed and not (unset and (form == BARE or name in childs_own)):
                advice = f"write ${{env:{name}}} to expand it, or {ASK}"
                raise ConfigError(f"{where} has {written}, which some hosts expand and some do not: {advice}")
            if form not in forms or (form == BARE and unset and not name.isupper()):  # as in pa$word
                return written
            if default is not None and not self.environ.get(name):
                return self.expand(default, where)
            return self.require(name, where)
        if colon and prefix in _EDITOR_ONLY and "workspaceFolder" in self._folders:
            raise ConfigError(f"{where} has {written}, which only the editor can expand")
        if not colon or _PREFIXES.get(prefix) not in forms:
            return written
        if prefix == "env":
            return self.require(rest, where)
        if prefix == "file":
            return self._read(self.path(rest), written, where)
        return self._note(self._input(rest, where), written)

    def _read(self, path: Path, written: str, where: str) -> str:
        return self._note(read_text(path, f"{written} in {where}").strip(), written)

    def _input(self, id: str, where: str) -> str:
        if id not in self._answers:
            declared = self._declared.get(id, {"id": id})
            answer = self._inputs(declared) if callable(self._inputs) else self._inputs.get(id)
            self._answers[id] = declared.get("default") if answer is None else answer
        if (answer := self._answers[id]) is None:
            raise ConfigError(f"{where} needs the input {id}, which was not given")
        return str(answer)

    def _note(self, value: str, written: str) -> str:
        self.expanded[value.strip()] = written
        return value
