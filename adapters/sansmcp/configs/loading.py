"""`load_config`: choosing a file's dialect, and reading each entry apart from the others."""

import os
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from attrs import evolve

from . import dialects, places
from .dialects import DIALECTS, Dialect
from .entries import read_entry
from .restrictions import Restrictions, claude_projects
from .server import ConfigError, ServerConfig
from .syntax import Settings, Table, parse, read_text, repeated
from .variables import Inputs, Variables


def load_config(
    path: str | os.PathLike[str],
    dialect: str | None = None,
    *,
    only: str | Collection[str] | None = None,
    inputs: Inputs | None = None,
    environ: Mapping[str, str] | None = None,
    workspace: str | os.PathLike[str] | None = None,
    home: str | os.PathLike[str] | None = None,
) -> dict[str, ServerConfig]:
    """The servers that a host's file lists, by name. Nothing is started.

    The entries are commands that a group will run, so load only files that the user trusts.

    - `dialect` names the host whose file it is. Otherwise that is taken from the file's usual name or a product's name
      within it, and failing that from the top-level key.
    - `only` is a name or a list of names. The other entries are not read, so their inputs are not asked for.
    - `inputs` answers `${input:ID}`. It is a mapping, or a function that is given the input's declaration (`id`,
      `description`, `password`) once. With no answer, the declared `default` is used.
    - `workspace` is where the servers start. By default it is the project that the file belongs to, as `app` for
      `app/.vscode/mcp.json`. For a user's, a plugin's or any other file, it is the current folder.
    - `environ` and `home` stand in for this process's own.

    **Mistakes.** A file that cannot be read raises `ConfigError`. A bad entry is returned with its `error` set, and the
    others load. That includes a name or a key with two different values, a key in the wrong case, a path whose single
    backslash made a tab or a new line, and an unset variable with no default. Comments, trailing commas, CRLF, and
    UTF-8 or UTF-16 with a byte order mark are accepted; YAML is refused. A file may have 16 MiB, or 256 KiB if it has
    comments or trailing commas.

    **Dialects.** `ServerConfig` lists the keys that are read in all of them. The servers are under `mcpServers`, unless
    this table names another key. For `claude-code` and `copilot` they may also be at the top level.

    | Dialect | Usual file | Key | `timeout` is in |
    |---|---|---|---|
    | `claude-desktop` | `claude_desktop_config.json` | | |
    | `claude-code` | `.mcp.json`, `.claude.json` | | milliseconds; ignored under 1000 |
    | `vscode` | `.vscode/mcp.json` | `servers`, `mcp.servers` | |
    | `cursor` | `.cursor/mcp.json` | | |
    | `windsurf` | `mcp_config.json` | | |
    | `gemini` | `.gemini/settings.json`, `gemini-extension.json` | | milliseconds |
    | `cline` | `cline_mcp_settings.json` | | seconds |
    | `codex` | any `.toml` | `mcp_servers` | |
    | `copilot` | `.copilot/mcp-config.json`, `.github/mcp.json` | | milliseconds |
    | `roo` | `.roo/mcp.json`, `mcp_settings.json` | | seconds |
    | `kiro` | `.kiro/settings/mcp.json`, `.kiro/agents/*.json` | | milliseconds |
    | `opencode` | `opencode.json`, `opencode.jsonc` | `mcp`, `mcp.servers` | milliseconds, for starting |
    | `zed` | `zed/settings.json`, `.zed/settings.json` | `context_servers` | seconds |

    These follow the products' documentation and published source or, for Claude Desktop, Cursor and Windsurf, others'
    accounts of them. The products themselves were not run.

    - A `url` with no `type` is Streamable HTTP, falling back to HTTP+SSE, as is the type `http` in `vscode`. In `codex`
      and `zed` it is only the first, and in `cline` only the second.
    - In `claude-code`, the workspace's servers in `.claude.json` go on top of the user's. A server's environment has
      `CLAUDE_PROJECT_DIR`, and a plugin's has `CLAUDE_PLUGIN_ROOT` too.
    - `codex` has `tool_timeout_sec`, `startup_timeout_sec` and `startup_timeout_ms`.
    - In `opencode`, `command` is a list that includes the arguments, `environment` stands for `env`, and `timeout` may
      be an object with `startup` and `execution`.
    - In `zed`, `command` may be an object with `path`, `args` and `env`. An entry that a Zed extension provides has no
      command, and fails.

    **Variables.** A form that the dialect does not have stays as text.

    | Form | Dialects |
    |---|---|
    | `${env:NAME}` | `vscode`, `cursor`, `windsurf`, `cline`, `roo`, `kiro`, and a file with no dialect |
    | `${NAME}` | `claude-code`, `gemini`, `copilot`, `kiro` |
    | `${NAME:-default}` | `claude-code`, `gemini`, `copilot`, and a file with no dialect |
    | `$NAME` | `gemini`, `copilot` |
    | `${input:ID}` | `vscode`, and a file with no dialect |
    | `${file:PATH}` | `windsurf` |
    | `{env:NAME}`, `{file:PATH}` | `opencode` |
    | `${workspaceFolder}` | `vscode`, `cursor`, `roo`, and a file with no dialect |
    | `${workspaceFolderBasename}`, `${userHome}` | `vscode`, `cursor`, and a file with no dialect |
    | `${pathSeparator}`, `${/}` | `vscode`, `cursor`, `gemini`, and a file with no dialect |
    | `${extensionPath}`, `${workspacePath}` | `gemini`, for an extension |
    | `${CLAUDE_PROJECT_DIR}` | `claude-code` |
    | `${CLAUDE_PLUGIN_ROOT}`, and `${user_config.ID}` from `inputs` | A `claude-code` plugin |

    Hosts disagree about a `timeout`, a `${NAME}`, and a `$NAME` whose variable is set. So in a file with no dialect, an
    entry that has one of these fails, with a message that asks for the dialect. There is one exception: if `args` has
    `${TOKEN}`, and only this entry's `env` sets TOKEN, the server receives the text `${TOKEN}` unchanged.

    **Restrictions.** A host may switch a server off, hide its tools, or ask before they run. Such a restriction is
    applied, or else the entry fails with the reason. Hosts keep some outside the entry, so their other settings are
    read too. One of those files that exists and cannot be read fails the entries.

    - `claude-code`: `~/.claude.json`, `~/.claude/settings.json`, and the project's `.claude/settings.json` and
      `settings.local.json`. Servers are switched off by `disabledMcpServers`, `disabledMcpjsonServers`,
      `enabledPlugins`, and by name in `deniedMcpServers` and `allowedMcpServers`, each joined over all the files. Tools
      follow `deny` and `ask` in `permissions`.
    - `gemini`: the user's and the project's `settings.json` and `policies/*.toml`. Servers are switched off by
      `mcp.excluded`, a non-empty `mcp.allowed`, `admin.mcp.enabled`, and `~/.gemini/mcp-server-enablement.json`, which
      `gemini mcp disable` writes. Tools follow `tools.exclude`, `excludeTools`, and a policy's `deny` and `ask_user`.
    - `copilot`: `~/.copilot/settings.json`, and the project's `.github/copilot/settings.json` and
      `settings.local.json`. Servers are switched off by `disabledMcpServers`.
    - `cursor`: `~/.cursor/cli-config.json` and the project's `.cursor/cli.json`. Tools are hidden by `Mcp(server:tool)`
      in `permissions.deny`.
    - `kiro`: the user's and the workspace's `permissions.yaml` in `~/.kiro`; one that denies or asks needs PyYAML.
      Tools follow `deny` and `ask` there, and an agent's `permissions`, `tools` and `excludedTools`.
    - `opencode`: `~/.config/opencode/opencode.json` or `.jsonc`. Tools follow `tools` and `permission`, at the top and
      in the default agent.
    - `zed`: `~/.config/zed/settings.json`. Servers are switched off by `disable_ai`. Tools follow the default profile,
      and `deny` and `confirm` in `agent.tool_permissions`.
    - `codex`: the approval modes `prompt` and `writes` mean "ask".

    `CLAUDE_CONFIG_DIR`, `GEMINI_CLI_HOME`, `COPILOT_HOME`, `KIRO_HOME` and `XDG_CONFIG_HOME` move those files. With no
    dialect no other file is read, but the keys of `claude-code` and `gemini` apply where the file itself has them. A
    host's habit of asking about tools that no rule names is not copied.

    These fail an entry, since only their host can apply them: VS Code's `sandboxEnabled`, Codex's remote environments
    and variables, Claude Code's server rules by command or URL, a Gemini policy that denies only some calls of a tool,
    and opencode 2's `permissions`. These are not read: an administrator's system-wide settings, whether a Gemini
    extension is enabled, and switches that an editor keeps in its own storage, as VS Code and Cursor do.
    """
    if dialect is not None and dialect not in DIALECTS:
        raise ConfigError(f"The dialect must be one of {', '.join(map(str, DIALECTS))}, not {dialect!r}")
    shown = os.fspath(path)
    file = Path(os.path.abspath(os.path.expanduser(shown)))
    suggested = dialects.suggested_by(file) if dialect is None else [DIALECTS[dialect]]
    document = parse(read_text(file, shown), shown, toml=any(each.toml for each in suggested))
    chosen, entries, declared = _find(document, suggested, dialect is not None, shown)

    home = Path(os.path.expanduser("~") if home is None else home)
    environ = os.environ if environ is None else environ
    plugin = places.plugin_of(file, home, environ) if chosen.name == "claude-code" else None
    if workspace is None:
        workspace = (None if plugin else places.project_of(file, home, environ)) or Path.cwd()
    workspace = Path(os.path.abspath(workspace))
    if chosen.name == "claude-code":
        entries = _with_local_entries(entries, Settings(file, document), workspace)
    variables = Variables(
        chosen, environ, inputs or {}, declared, file=file, workspace=workspace, home=home, plugin=plugin
    )
    restrictions = Restrictions(file, document, variables)
    servers = {}
    signing_in = Counter(filter(None, map(_url_to_sign_in_to, entries.values())))
    for name in entries if only is None else [only] if isinstance(only, str) else only:
        if name not in entries:
            raise ConfigError(f"{shown} has no server {name!r}; it has {', '.join(entries) or 'none'}")
        try:
            if name in repeated(entries):
                raise ConfigError("the file has two servers of that name: rename or remove one")
            server = read_entry(name, {"disabled": True} if restrictions.is_off(name) else entries[name], variables)
            server = evolve(server, account=name, shares_url=signing_in[_url_to_sign_in_to(entries[name])] > 1)
            servers[name] = server if server.disabled else evolve(server, tool_rules=restrictions.tool_rules(name))
        except ConfigError as flaw:
            error = ConfigError(f"{shown}: the server {name!r} cannot be used: {flaw}")
            servers[name] = ServerConfig(name=name, dialect=chosen.name, error=error)
    return servers


def _url_to_sign_in_to(entry: Any) -> str:
    """As it is written and without its query, or "" if the entry has none or brings its own token."""
    if not isinstance(entry, dict) or "authorization" in str(entry.get("headers", "")).lower():
        return ""
    return next((str(entry[key]).strip().partition("?")[0] for key in dialects.URL_KEYS if key in entry), "")


def _find(document: Any, suggested: list[Dialect], insisted: bool, shown: str) -> tuple[Dialect, dict[str, Any], Any]:
    """The dialect, its entries and its declared inputs. A file's top-level key counts for more than its name."""
    if not isinstance(document, dict):
        raise ConfigError(f"{shown} must hold an object, with the servers under mcpServers")
    if not suggested and "mcpServers" not in document and _is_opencodes(document):
        suggested = [DIALECTS["opencode"]]
    present = [each for each in dialects.BY_KEY if dialects.find_servers(document, each)]
    fitting = [each for each in suggested if dialects.find_servers(document, each)]
    if insisted and present and not fitting:
        given = suggested[0]
        raise ConfigError(f"{shown} has {present[0].keys[0]}, but the dialect {given.name} has {given.keys[0]}")
    if len(fitting) > 1:
        fitting = []  # a name such as cursor-to-cline.json says nothing
    if not fitting and len(present) > 1:
        keys = " and ".join(each.keys[0] for each in present)
        raise ConfigError(f"{shown} has both {keys}: give the dialect, one of {', '.join(map(str, DIALECTS))}")
    for chosen in fitting or present:
        if found := dialects.find_servers(document, chosen):
            holder, key = found
            if key in repeated(holder):
                raise ConfigError(f"{shown} has {key} twice: move all the servers into one")
            entries = {} if holder[key] is None else holder[key]
            if not isinstance(entries, dict):
                raise ConfigError(f"{shown}: {key} must map each server's name to its settings")
            if chosen.name == "opencode" and key == "servers":
                entries = _with_flat_entries(holder)
            return chosen, entries, holder.get("inputs")
    mistyped = [key for key in document if dialects.letters(key) in ("mcpserver", "mcpservers")]
    if suggested and suggested[0].unwrapped and any(map(_is_entry, document.values())):
        document.pop("$schema", None)
        return suggested[0], document, None
    unwrapped = document and all(map(_is_entry, document.values()))
    if suggested and not mistyped and not unwrapped:
        return suggested[0], {}, None  # a host's settings, with no server added yet
    hint = f" (it has {mistyped[0]})" if mistyped else ""
    keys = "mcpServers, servers, mcp_servers, context_servers or mcp"
    raise ConfigError(f"{shown} lists no servers: expected the key {keys}{hint}")


def _with_local_entries(entries: Mapping[str, Any], own: Settings, workspace: Path) -> Table:
    """`claude mcp add` files a server under its project in `.claude.json`, where it outranks one of the user's."""
    tables = [entries, *(own.table(*project, "mcpServers") for project in claude_projects(workspace))]
    merged = Table({name: entry for table in tables for name, entry in table.items()})
    merged.repeated = frozenset(name for table in tables for name in repeated(table))
    return merged


def _with_flat_entries(mcp: Mapping[str, Any]) -> Table:
    """The servers in opencode's `mcp.servers`, and those beside it, where its first version keeps them."""
    nested = mcp["servers"] or {}
    if isinstance(nested.get("type"), str):  # a server of that name
        nested, flat = {}, dict(mcp)
    else:
        flat = {
            name: each
            for name, each in mcp.items()
            if name != "servers" and (_is_entry(each) or (isinstance(each, dict) and "enabled" in each))
        }
    entries = Table(flat | nested)
    in_both = {name for name in flat if name in nested and flat[name] != nested[name]}
    entries.repeated = frozenset({*repeated(mcp), *repeated(nested), *in_both})
    return entries


def _is_entry(value: Any) -> bool:
    return isinstance(value, dict) and not value.keys().isdisjoint(("command", *dialects.URL_KEYS))


def _is_opencodes(document: dict[str, Any]) -> bool:
    """Other hosts have a key `mcp` too, but not this schema, nor servers directly under it."""
    under = document.get("mcp")
    has_servers = isinstance(under, dict) and any(map(_is_entry, under.values()))
    return has_servers or "opencode.ai/" in str(document.get("$schema"))
