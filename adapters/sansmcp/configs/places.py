"""Where hosts keep their files, and so which project or plugin a server file belongs to."""

import os
import re
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

from .syntax import parse, read_text

# (a usual path, the variable that moves it, the path from there)
MOVABLE = (
    ("~/.claude/", "CLAUDE_CONFIG_DIR", ""),
    ("~/.claude.json", "CLAUDE_CONFIG_DIR", ".claude.json"),
    ("~/.codex/", "CODEX_HOME", ""),
    ("~/.copilot/", "COPILOT_HOME", ""),
    ("~/.gemini/", "GEMINI_CLI_HOME", ".gemini"),
    ("~/.kiro/", "KIRO_HOME", ""),
    ("~/.config/", "XDG_CONFIG_HOME", ""),
)
# A user's folders that look like a project, or like a project's folder for a host.
USERS_FOLDERS = ("~/", "~/.codex/", "~/.copilot/", "~/.gemini/", "~/.kiro/", "~/.config/opencode")
# The rest of a server file's path, after the folder of the project that it belongs to.
_IN_PROJECT = re.compile(
    r"/(\.(vscode|cursor|windsurf|gemini|cline|codex|github|copilot|roo|opencode|zed|kiro/settings)/[^/]+"
    r"|\.kiro/agents/.+|\.mcp\.json|opencode\.jsonc?)$",
    re.IGNORECASE,
)


def users_path(written: str, home: Path, environ: Mapping[str, str]) -> Path:
    """Where a path that starts with `~/` is, now that the environment may have moved it."""
    for usual, variable, below in MOVABLE:
        if written.startswith(usual) and (folder := environ.get(variable)):
            return Path(folder, below, written.removeprefix(usual))
    return home / written.removeprefix("~/")


def project_of(file: Path, home: Path, environ: Mapping[str, str]) -> Path | None:
    """The project whose file this is. A user's own file has none, since it serves whichever project is current."""
    if not (found := _IN_PROJECT.search(file.as_posix())):
        return None
    steps = found[1].split("/")
    project = file.parents[len(steps) - 1]
    users = {os.path.realpath(users_path(each, home, environ)) for each in USERS_FOLDERS}
    return project if users.isdisjoint(map(os.path.realpath, (project, project / steps[0]))) else None


def plugin_of(file: Path, home: Path, environ: Mapping[str, str]) -> str | None:
    """The name of the Claude Code plugin whose `.mcp.json` this is. A plugin too serves the current project."""
    if file.name != ".mcp.json":
        return None
    if os.path.exists(manifest := file.with_name(".claude-plugin") / "plugin.json"):
        declared = parse(read_text(manifest, str(manifest)), str(manifest), toml=False)
        return str((isinstance(declared, dict) and declared.get("name")) or file.parent.name)
    # One that has no manifest is known by where it is installed: MARKETPLACE/PLUGIN/VERSION/.mcp.json.
    installed = users_path("~/.claude/plugins/cache", home, environ)
    return file.parents[1].name if installed in file.parents[3:4] else None


def kiro_id(workspace: Path) -> str:
    """The name of the folder in which Kiro keeps a workspace's permissions."""
    path = workspace.as_posix()
    return sha256(os.fsencode(path.lower() if workspace.drive else path)).hexdigest()[:16]
