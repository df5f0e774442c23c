"""What a host would forbid is forbidden here too, or the entry fails. Nothing is started."""

import json
import sys
from pathlib import PurePosixPath, PureWindowsPath

import pytest

from sansmcp import load_config
from sansmcp.configs.places import kiro_id

RUN = {"command": "x"}
TOOLS = ("read", "write", "fs.wipe")
OPENCODE = {"mcp": {"s": {"type": "local", "command": ["x"]}}}
ZED = {"context_servers": {"s": RUN}}
PLAIN = {"mcpServers": {"s": RUN}}


@pytest.fixture
def load(tmp_path):
    """Write files below a folder that holds `home` and `app`, and load the first."""

    def load(files, **environ):
        for name, content in files.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        return load_config(tmp_path / next(iter(files)), home=tmp_path / "home", environ=environ)["s"]

    return load


def offered(server):
    assert server.target()
    return " ".join(tool for tool in TOOLS if server.allows(tool))


@pytest.mark.parametrize("name", [".copilot/mcp-config.json", ".mcp.json", "servers.json"])
@pytest.mark.parametrize(
    ("keys", "tools"),
    [
        ({"tools": ["read"]}, "read"),
        ({"tools": []}, ""),
        ({"tools": ["*"]}, "read write fs.wipe"),
        ({"tools": "read, write"}, "read write"),
        ({"tools": ["*"], "includeTools": ["write"]}, "write"),
        ({"tools": ["read", "write"], "includeTools": ["write", "fs.wipe"]}, "write"),
        ({"tools": {"read": {"approval_mode": "auto"}, "write": {"enabled": False}, "fs.wipe": False}}, "read"),
        ({"tools": [{"name": "read", "description": "Only a note"}]}, "read write fs.wipe"),
        ({"tools": ["read"], "disabledTools": ["*"]}, ""),
    ],
)
def test_an_entrys_own_lists(load, name, keys, tools):
    assert offered(load({name: {"mcpServers": {"s": RUN | keys}}})) == tools


def test_gemini_ignores_what_follows_a_tools_name(load):
    assert (
        offered(load({".gemini/settings.json": {"mcpServers": {"s": RUN | {"includeTools": ["read(a)"]}}}})) == "read"
    )


@pytest.mark.parametrize(
    ("server", "tool", "shown"),
    [
        ("mcp_files", "write", "mcp_files_write"),
        ("s", "a" * 40 + "z" * 40, "mcp_s_" + "a" * 24 + "..." + "z" * 30),
        ("s", "a" * 40 + "z" * 40, "a" * 28 + "___" + "z" * 32),
    ],
)
def test_gemini_excludes_a_tool_by_the_name_that_it_shows(tmp_path, server, tool, shown):
    (path := tmp_path / "gemini.json").write_text(json.dumps({"mcpServers": {server: RUN}, "excludeTools": [shown]}))
    entry = load_config(path, home=tmp_path, environ={})[server]
    assert entry.allows("read") and not entry.allows(tool)


def profile(name="write", **settings):
    return {"agent": {"default_profile": name, "profiles": {name: settings}}}


def denying(*rules):
    return {"permissions": {"deny": rules}}


def kiro(*rules, **agent):
    rules = [{"capability": "mcp", "effect": "deny"} | rule for rule in rules]
    return {"app/.kiro/agents/a.json": PLAIN | {"permissions": {"rules": rules}} | agent}


def policy(users, projects=()):
    """Each rule is its decision, its priority and its other lines."""
    files = {"app/.gemini/settings.json": PLAIN}
    for folder, rules in ("home", users), ("app", projects):
        tables = [f"[[rule]]\ndecision = '{decision}'\npriority = {rank}\n{more}" for decision, rank, more in rules]
        files[f"{folder}/.gemini/policies/own.toml"] = "\n".join(tables)
    return files


KIRO_YAML = "rules:\n  - capability: mcp\n    match: [s/write]\n    effect: deny\n"
PLUGIN = {"lint/.mcp.json": PLAIN, "lint/.claude-plugin/plugin.json": {"name": "tidy"}}


@pytest.mark.parametrize(
    ("files", "tools"),
    [
        ({"app/.mcp.json": PLAIN, "app/.claude/settings.json": denying("Bash(rm *)", "mcp__s__write")}, "read fs.wipe"),
        ({"app/.mcp.json": PLAIN, "home/.claude/settings.json": denying("mcp__s__fs_*", "mcp__s2")}, "read write"),
        ({"app/.mcp.json": PLAIN, "app/.claude/settings.local.json": denying("mcp__s")}, ""),
        ({"app/.gemini/settings.json": PLAIN | {"tools": {"exclude": ["write", "mcp_s_fs.wipe"]}}}, "read"),
        ({"app/.gemini/settings.json": PLAIN | {"excludeTools": ["s__read", "other__write"]}}, "write fs.wipe"),
        ({"copy.json": PLAIN | {"tools": {"exclude": ["write"]}} | denying("mcp__s__read")}, "fs.wipe"),
        ({"app/.kiro/agents/a.json": PLAIN | {"tools": ["write", "@s/read"]}}, "read"),
        ({"app/.cursor/mcp.json": PLAIN, "app/.cursor/cli.json": denying("Shell(*)", "Mcp(s:write)")}, "read fs.wipe"),
        ({"app/.cursor/mcp.json": PLAIN, "home/.cursor/cli-config.json": denying("Mcp(*:fs.*)")}, "read write"),
        ({"app/.kiro/agents/a.json": PLAIN | {"tools": ["@s"]}}, "read write fs.wipe"),
        (policy([("allow", 9, "toolName = 'mcp_s_read'"), ("deny", 5, "mcpName = 's'")]), "read"),
        (policy([("deny", 1, "mcpName = '*'\ntoolName = ['write', 'fs.wipe']")], [("allow", 9, "")]), "read"),
        (policy([("ask_user", 1, "toolName = 's__read'")], [("deny", 9, "toolName = 'mcp_*'")]), "read"),
        (policy([("deny", 1, "toolName = '*__write'"), ("allow", 9, "argsPattern = 'a'")]), "read fs.wipe"),
        (policy([("deny", 1, "toolName = 'write'\nargsPattern = 'a'")]), "read write fs.wipe"),  # its own `write`
        (policy([("deny", 1, "modes = ['plan']"), ("deny", 1, "mcpName = 'other'")]), "read write fs.wipe"),
        (kiro(tools=["@mcp"], excludedTools=["read", "@s/write"]), "read fs.wipe"),
        (kiro(tools=["@s*/r*", "@s_fs/*"]), "read"),
        (kiro({"match": ["s/fs.*", "other/read"]}), "read write"),
        (kiro({"match": ["*wri*"]}, {"match": ["s/*"], "effect": "allow"}), "read fs.wipe"),
        (kiro({"match": ["s/*"], "exclude": ["s/read", "s/write"]}, {"match": ["*/write"]}), "read"),
        (kiro({"capability": "all"}), ""),
        (kiro({"capability": "shell"}, {"match": ["s_fs/*"]}), "read write fs.wipe"),
        ({"app/.kiro/settings/mcp.json": PLAIN, "home/.kiro/settings/permissions.yaml": KIRO_YAML}, "read fs.wipe"),
        (PLUGIN | {"home/.claude/settings.json": denying("mcp__plugin_tidy_s__write")}, "read fs.wipe"),
        ({"app/opencode.json": OPENCODE | {"tools": {"s_*": False, "s_r?ad": True}}}, "read"),
        ({"app/opencode.json": OPENCODE | {"tools": {"write": False}}}, "read write fs.wipe"),  # its own `write`
        ({"app/opencode.json": OPENCODE | {"permission": "deny"}}, ""),
        ({"app/opencode.json": OPENCODE | {"permission": {"*": "ask", "s_write": {"*": "deny"}}}}, "read fs.wipe"),
        ({"app/opencode.json": OPENCODE | {"agent": {"build": {"tools": {"s_fs_wipe": False}}}}}, "read write"),
        ({"app/opencode.json": OPENCODE, "home/.config/opencode/opencode.json": {"tools": {"s*": False}}}, ""),
        ({"app/.zed/settings.json": ZED | profile(context_servers={"s": {"tools": {"read": False}}})}, "write fs.wipe"),
        ({"app/.zed/settings.json": ZED | profile("mine", context_servers={"s": {"tools": {"read": True}}})}, "read"),
        (
            {
                "app/.zed/settings.json": ZED,
                "home/.config/zed/settings.json": profile(enable_all_context_servers=False),
            },
            "",
        ),
        (
            {"zed.json": ZED | {"agent": {"tool_permissions": {"tools": {"mcp:s:read": {"default": "deny"}}}}}},
            "write fs.wipe",
        ),
    ],
)
def test_tools_that_settings_hide(load, files, tools):
    server = load(files)
    assert offered(server) == offered(server.updated(env={"A": "1"})) == tools


@pytest.mark.parametrize(
    ("server_file", "settings_file", "settings"),
    [
        ("app/.gemini/settings.json", "home/.gemini/mcp-server-enablement.json", {"s": {"enabled": False}}),
        ("app/.gemini/settings.json", "home/.gemini/settings.json", {"mcp": {"excluded": [" S"]}}),
        ("app/.gemini/settings.json", "home/.gemini/settings.json", {"allowMCPServers": ["other"]}),
        ("app/.gemini/settings.json", "home/.gemini/settings.json", {"admin": {"mcp": {"enabled": False}}}),
        ("home/.copilot/mcp-config.json", "home/.copilot/settings.json", {"disabledMcpServers": ["s"]}),
        ("app/.github/mcp.json", "app/.github/copilot/settings.local.json", {"disabledMcpServers": ["s"]}),
        ("app/.mcp.json", "app/.claude/settings.local.json", {"disabledMcpjsonServers": ["s"]}),
        ("app/.mcp.json", "home/.claude/settings.json", {"deniedMcpServers": [{"serverName": "s"}]}),
        ("app/.mcp.json", "home/.claude/settings.json", {"allowedMcpServers": []}),
    ],
)
def test_a_server_that_another_file_switches_off(load, server_file, settings_file, settings):
    assert load({server_file: PLAIN, settings_file: ""}).command == "x"
    assert load({server_file: PLAIN, settings_file: settings}).disabled


@pytest.mark.parametrize(("project", "is_off"), [("app", True), ("other", False)])
def test_claude_code_switches_servers_off_for_one_project(load, tmp_path, project, is_off):
    state = {"projects": {(tmp_path / project).as_posix(): {"disabledMcpServers": ["s"]}}}
    assert load({"app/.mcp.json": PLAIN, "home/.claude.json": state}).disabled is is_off


def test_a_hosts_folder_may_have_been_moved(load, tmp_path):
    files = {"app/.github/mcp.json": PLAIN, "moved/settings.json": {"disabledMcpServers": ["s"]}}
    assert load(files, COPILOT_HOME=str(tmp_path / "moved")).disabled


def test_claude_codes_own_file_moves_with_its_folder(load, tmp_path):
    state = {"projects": {(tmp_path / "app").as_posix(): {"disabledMcpServers": ["s"]}}}
    files = {"app/.mcp.json": PLAIN, "moved/.claude.json": state}
    assert load(files, CLAUDE_CONFIG_DIR=str(tmp_path / "moved")).disabled and not load(files).disabled


@pytest.mark.parametrize(
    ("users", "projects", "is_off"),
    [
        ({"allowedMcpServers": ["s"]}, {"allowedMcpServers": ["other"]}, False),
        ({"allowedMcpServers": []}, {"allowedMcpServers": ["s"]}, False),
        ({"allowedMcpServers": ["one"]}, {"allowedMcpServers": ["other"]}, True),
        ({"deniedMcpServers": ["s"]}, {"allowedMcpServers": ["s"], "deniedMcpServers": []}, True),
    ],
)
def test_claude_code_joins_the_lists_of_its_files(load, users, projects, is_off):
    files = {"app/.mcp.json": PLAIN}
    for folder, lists in ("home", users), ("app", projects):
        files[f"{folder}/.claude/settings.json"] = {key: [{"serverName": n} for n in lists[key]] for key in lists}
    assert load(files).disabled is is_off


@pytest.mark.parametrize(
    ("settings", "is_off"),
    [
        ({"enabledPlugins": {"tidy@market": False}}, True),
        ({"enabledPlugins": {"tidy@market": True, "other@market": False}}, False),
        ({"disabledMcpServers": ["plugin:tidy:s"]}, True),
    ],
)
def test_a_plugins_server_is_switched_off_by_the_plugins_name(load, settings, is_off):
    assert load(PLUGIN | {"home/.claude/settings.json": settings}).disabled is is_off


def test_kiro_keeps_a_workspaces_rules_in_the_users_folder(load, tmp_path, monkeypatch):
    assert kiro_id(PurePosixPath("/")) == "8a5edab282632443"  # the start of the path's SHA-256
    assert kiro_id(PureWindowsPath(r"C:\App")) == kiro_id(PurePosixPath("c:/app"))
    rules = f"home/.kiro/workspace-roots/{kiro_id(tmp_path / 'app')}/permissions.yaml"
    assert offered(load(kiro() | {rules: KIRO_YAML})) == "read fs.wipe"
    monkeypatch.setitem(sys.modules, "yaml", None)
    assert "pip install pyyaml" in str(load(kiro()).error)
    assert offered(load(kiro() | {rules: KIRO_YAML.replace("deny", "allow")})) == "read write fs.wipe"


def test_one_hosts_settings_do_not_reach_anothers_file(load):
    assert not load(
        {"app/.cursor/mcp.json": PLAIN, "home/.gemini/settings.json": {"mcp": {"excluded": ["s"]}}}
    ).disabled


CODEX = "[mcp_servers.s]\ncommand = 'x'\n"


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({".vscode/mcp.json": {"servers": {"s": RUN | {"sandboxEnabled": True}}}}, "apply sandboxEnabled: remove"),
        ({"a.json": {"mcpServers": {"s": RUN | {"sandboxEnabled": "true"}}}}, "apply sandboxEnabled"),
        ({"a.json": {"mcpServers": {"s": RUN | {"sandbox_enabled": True}}}}, "must be written sandboxEnabled"),
        ({"a.json": {"mcpServers": {"s": RUN | {"tools": ["read", 7]}}}}, "tools must be a list of names"),
        ({"a.toml": CODEX + "experimental_environment = 'remote'"}, "apply experimental_environment"),
        ({"a.toml": "[mcp_servers.s]\nurl = 'http://localhost/mcp'\nenvironment_id = 'box'"}, "apply environment_id"),
        ({"a.toml": CODEX + "env_vars = [{name = 'A', source = 'remote'}]"}, 'the source "local"'),
        ({"gemini.json": PLAIN | {"mcp": {"excluded": "s"}}}, "must be a list of names"),
        ({"gemini.json": PLAIN, "home/.gemini/mcp-server-enablement.json": "{"}, "enablement.json, line 1"),
        ({"gemini.json": PLAIN, "home/.gemini/mcp-server-enablement.json": {"s": {"enabled": "no"}}}, "true or false"),
        ({".mcp.json": PLAIN, ".claude/settings.json": {"deniedMcpServers": [{"serverCommand": ["x"]}]}}, "its host"),
        (policy([("deny", 1, "mcpName = 's'\nargsPattern = 'a'")]), "only its host"),
        (policy([("block", 1, "")]), "the decision allow, ask_user or deny"),
        (kiro({"effect": "Deny"}), "the effect allow, ask or deny"),
        (kiro({"match": "s/write"}), "must be a list of names"),
        (kiro(permissions={"deny": ["s/write"]}), "under the key rules"),
        (kiro() | {"home/.kiro/settings/permissions.yaml": "rules:\n\t- deny"}, "yaml, line 2: invalid YAML"),
        ({"opencode.json": OPENCODE | {"permissions": [{"effect": "deny"}]}}, "only its host"),
    ],
)
def test_a_restriction_that_cannot_be_applied_fails_the_entry(load, files, says):
    assert says in str(load(files).error)


def policy(*rules):
    return "".join(f'[[rule]]\nmcpName = "s"\n{rule}\n' for rule in rules)


@pytest.mark.parametrize(
    "files",
    [
        {
            "app/.mcp.json": PLAIN,
            "app/.claude/settings.json": {"permissions": {"ask": ["mcp__s__write", "mcp__s__fs_*"]}},
            "home/.claude/settings.json": {"permissions": {"allow": ["mcp__s"], "deny": ["mcp__s__fs_wipe"]}},
        },
        {
            "app/.gemini/settings.json": PLAIN,
            "home/.gemini/policies/a.toml": policy(
                'decision = "ask_user"',
                'toolName = "read"\ndecision = "allow"\npriority = 1',
                'toolName = "fs.wipe"\ndecision = "deny"',
                'toolName = "fs.wipe"\ndecision = "ask_user"\npriority = 9\nargsPattern = "x"',
            ),
        },
        {"app/opencode.json": OPENCODE | {"permission": {"s_*": "ask", "s_read": "allow", "s_fs_wipe": "deny"}}},
        {
            "app/.kiro/agents/a.json": PLAIN
            | {
                "permissions": [
                    {"capability": "mcp", "effect": "deny", "match": ["s/fs.wipe"]},
                    {"capability": "mcp", "effect": "ask", "exclude": ["s/read"]},
                ]
            }
        },
        {
            "app/.zed/settings.json": ZED
            | {
                "agent": {
                    "tool_permissions": {
                        "default": "confirm",
                        "tools": {"mcp:s:read": {"default": "allow"}, "mcp:s:fs.wipe": {"default": "deny"}},
                    }
                }
            }
        },
        {
            "config.toml": '[mcp_servers.s]\ncommand = "x"\ndefault_tools_approval_mode = "prompt"\n'
            'tools.read.approval_mode = "approve"\ntools."fs.wipe".enabled = false'
        },
    ],
)
def test_tools_that_settings_ask_about(load, files):
    assert list(map(load(files).verdict, TOOLS)) == ["allow", "ask", "deny"]


def test_a_sandbox_that_is_off_costs_nothing(load):
    assert load({".vscode/mcp.json": {"servers": {"s": RUN | {"sandboxEnabled": False, "sandbox": {}}}}}).target()
