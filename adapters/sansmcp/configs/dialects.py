"""How the hosts' files differ, as a table. All that it does not mention is read alike in every file."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .server import TransportName

# The ways of writing a variable. A dialect leaves as text those that it does not list.
ENV = "${env:NAME}"
INPUT = "${input:ID}"
FILE = "${file:PATH}"
DEFAULTED = "${NAME:-default}"
BRACED = "${NAME}"
BARE = "$NAME"
USER_CONFIG = "${user_config.ID}"
NO_DOLLAR = "{env:NAME} and {file:PATH}"

# Names that stand for a folder, as in ${workspaceFolder}.
SEPARATORS = ("pathSeparator", "/")
EDITOR_FOLDERS = ("workspaceFolder", "workspaceRoot", "workspaceFolderBasename", "userHome", *SEPARATORS)

SECONDS, MILLISECONDS = 1, 1000  # how many make a second
GEMINI_SWITCHES = "mcp-server-enablement.json"  # what `gemini mcp disable` writes
KIRO_ID = "<id>"  # in the path of a settings file, for what Kiro calls the workspace


class Dialect(NamedTuple):
    """One host's way of listing servers."""

    name: str | None
    files: str  # a pattern that is searched for in the file's whole path, in lower case and with forward slashes
    keys: tuple[str, ...] = ("mcpServers",)  # dotted paths at which the servers may be
    unwrapped: bool = False  # they may also be at the top level
    variables: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    disputed: tuple[str, ...] = ()  # forms that only the dialect could settle, and "timeout"
    timeouts: Mapping[str, int] = {}  # key: unit
    startup_timeouts: Mapping[str, int] = {}
    shortest_timeout: float = 0  # in seconds; the host ignores a shorter one
    bare_url: TransportName = "auto"  # a `url` with no `type`
    type_http: TransportName = "http"
    settings: tuple[str, ...] = ()  # other files that may restrict a server, from home or from the workspace
    toml: bool = False


def _named(product: str) -> str:
    """The product's name as a word of the file's, or its dotted folder."""
    return rf"(?<![a-z]){product}(?![a-z])[^/]*$|/\.{product}/[^/]*$"


DIALECTS = {
    each.name: each
    for each in (
        Dialect("claude-desktop", _named("claude[-_ .]?desktop")),
        Dialect(
            "claude-code",
            _named("claude[-_ .]?code") + r"|/\.(mcp|claude)\.json$",
            unwrapped=True,
            variables=(BRACED, DEFAULTED, USER_CONFIG),
            folders=("CLAUDE_PLUGIN_ROOT", "CLAUDE_PROJECT_DIR"),
            timeouts={"timeout": MILLISECONDS},
            shortest_timeout=1,
            settings=(
                "~/.claude.json",
                "~/.claude/settings.json",
                ".claude/settings.json",
                ".claude/settings.local.json",
            ),
        ),
        Dialect(
            "vscode",
            _named("vscode"),
            keys=("servers", "mcp.servers"),
            variables=(ENV, INPUT),
            folders=EDITOR_FOLDERS,
            type_http="auto",
        ),
        Dialect(
            "cursor",
            _named("cursor"),
            variables=(ENV,),
            folders=EDITOR_FOLDERS,
            settings=("~/.cursor/cli-config.json", ".cursor/cli.json"),
        ),
        Dialect("windsurf", _named("windsurf") + r"|/mcp_config\.json$", variables=(ENV, FILE)),
        Dialect(
            "gemini",
            _named("gemini"),
            variables=(BRACED, DEFAULTED, BARE),
            folders=("extensionPath", "workspacePath", *SEPARATORS),
            timeouts={"timeout": MILLISECONDS},
            settings=(
                f"~/.gemini/{GEMINI_SWITCHES}",
                "~/.gemini/settings.json",
                ".gemini/settings.json",
                "~/.gemini/policies/*.toml",
                ".gemini/policies/*.toml",
            ),
        ),
        Dialect("cline", _named("cline"), variables=(ENV,), timeouts={"timeout": SECONDS}, bare_url="sse"),
        Dialect(
            "codex",
            r"\.toml$",
            keys=("mcp_servers",),
            timeouts={"tool_timeout_sec": SECONDS},
            startup_timeouts={"startup_timeout_sec": SECONDS, "startup_timeout_ms": MILLISECONDS},
            bare_url="http",
            toml=True,
        ),
        Dialect(
            "copilot",
            _named("copilot") + r"|/\.github/mcp\.json$",
            unwrapped=True,
            variables=(BRACED, DEFAULTED, BARE),
            timeouts={"timeout": MILLISECONDS},
            settings=(
                "~/.copilot/settings.json",
                ".github/copilot/settings.json",
                ".github/copilot/settings.local.json",
            ),
        ),
        Dialect(
            "roo",
            _named("roo(code)?") + r"|/mcp_settings\.json$",
            variables=(ENV,),
            folders=("workspaceFolder",),
            timeouts={"timeout": SECONDS},
        ),
        Dialect(
            "kiro",
            _named("kiro") + r"|/\.kiro/(settings/[^/]*|agents/.*)$",
            variables=(BRACED, ENV),
            timeouts={"timeout": MILLISECONDS},
            settings=("~/.kiro/settings/permissions.yaml", f"~/.kiro/workspace-roots/{KIRO_ID}/permissions.yaml"),
        ),
        Dialect(
            "opencode",
            _named("opencode") + r"|/opencode/config\.json$",
            keys=("mcp.servers", "mcp"),
            variables=(NO_DOLLAR,),
            timeouts={"timeout.execution": MILLISECONDS},
            startup_timeouts={"timeout.startup": MILLISECONDS, "timeout": MILLISECONDS},
            settings=("~/.config/opencode/opencode.json", "~/.config/opencode/opencode.jsonc"),
        ),
        Dialect(
            "zed",
            _named("zed") + r"|/zed/settings\.json$",
            keys=("context_servers",),
            timeouts={"timeout": SECONDS},
            bare_url="http",
            settings=("~/.config/zed/settings.json",),
        ),
    )
}
# An `mcpServers` file under any other name. It expands the forms that nobody writes for their own sake.
SHARED = Dialect(
    None, "", variables=(ENV, INPUT, DEFAULTED), folders=EDITOR_FOLDERS, disputed=(BRACED, BARE, "timeout")
)
BY_KEY = (SHARED, DIALECTS["vscode"], DIALECTS["codex"], DIALECTS["zed"])
ASK = "give the dialect, one of " + ", ".join(str(name) for name, each in DIALECTS.items() if each.keys == SHARED.keys)

# By the `letters` of `type`.
TYPES: dict[str, TransportName] = {
    "stdio": "stdio",
    "local": "stdio",
    "http": "http",
    "streamablehttp": "http",
    "sse": "sse",
    "ws": "websocket",
    "websocket": "websocket",
    "remote": "auto",
}

# The spellings of each setting, first choice first. None means two things, so every dialect accepts them all,
# and a line that switches a server or a tool off is never overlooked.
TYPE_KEYS = ("type", "transportType", "transport")
URL_KEYS = ("httpUrl", "serverUrl", "url")
HEADER_KEYS = ("headers", "http_headers")
INCLUDE_KEYS = ("includeTools", "enabled_tools", "tools")
EXCLUDE_KEYS = ("excludeTools", "disabled_tools", "disabledTools")
OFF = {"disabled": True, "enabled": False}
OTHER_KEYS = ("command", "args", "env", "cwd", "envFile", "env_vars", "env_http_headers", "bearer_token_env_var")
# Keys that only a host can apply, each with the value that asks for nothing.
CONFINING: dict[str, object] = {"sandboxEnabled": False}  # a process
ELSEWHERE: dict[str, object] = {"experimental_environment": "local", "environment_id": "local"}  # on another machine
KEYS = (*TYPE_KEYS, *URL_KEYS, *HEADER_KEYS, *INCLUDE_KEYS, *EXCLUDE_KEYS, *OFF, *CONFINING, *ELSEWHERE, *OTHER_KEYS)


def letters(word: str) -> str:
    """A word with its case and punctuation removed."""
    return re.sub("[^a-z]", "", word.lower())


def suggested_by(path: Path) -> list[Dialect]:
    """The dialects that a file's name or folder points to."""
    return [each for each in DIALECTS.values() if re.search(each.files, path.as_posix().lower())]


def find_servers(document: Mapping[str, Any], dialect: Dialect) -> tuple[Mapping[str, Any], str] | None:
    """The table that holds the dialect's servers, and their key in it."""
    for path in dialect.keys:
        outer, _, key = path.rpartition(".")
        holder = document.get(outer) if outer else document
        if isinstance(holder, dict) and key in holder:
            return holder, key
    return None
