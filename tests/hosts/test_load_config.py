"""Files as people write them, mistakes included."""

import json
import os
import subprocess
import sys

import pytest
from hypothesis import given, settings, strategies as st

from sansmcp import Timeouts, UsageError, load_config
from sansmcp.configs import ConfigError, syntax

URL = "https://example.com/mcp"
SECRET = "s3cret-value"


@pytest.fixture
def load(tmp_path):
    def load(content, name="servers.json", dialect=None, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(
            path, dialect, **{"environ": {"KEY": SECRET, "EMPTY": ""}, "home": tmp_path / "home", **options}
        )

    return load


@pytest.fixture
def entry(load):
    def entry(raw, dialect=None, **options):
        servers = {"before": {"command": "a"}, "it": raw, "after": {"url": URL}}
        loaded = load({"servers" if dialect == "vscode" else "mcpServers": servers}, dialect=dialect, **options)
        assert (loaded["before"].command, loaded["after"].url) == ("a", URL)
        return loaded["it"]

    return entry


@pytest.mark.parametrize(
    ("name", "text", "line", "says"),
    [
        ("a.json", '{"mcpServers": {\n"a": {"command": "x"}\n"b": {}}}', 3, "comma"),
        ("a.json", '// note\r\n{"mcpServers": {\r\n"a": {"command": x}}}', 3, "invalid JSON"),
        ("a.json", '{"mcpServers": {\n"a": {"command": "x"}', 2, "ends before"),
        ("a.json", '{"mcpServers": {\n"a": {"command": \u201cx\u201d}}}', 2, "straight quotes"),
        ("a.json", '{"mcpServers": {\n\n"a": {"command": "C:\\Users\\me\\x64.exe"}}}', 3, "backslash"),
        ("a.json", '{"mcpServers": {\n\n"a": {"command": "C:\\users"}}}', 3, "backslash"),
        ("a.json", f'{{"mcpServers": {{"a": {{"env": {{"K": {SECRET}}}}}}}}}', 1, "invalid JSON"),
        ("a.json", '{"mcpServers":\n{"é": {}}}'.encode("cp1252"), 2, "save the file as UTF-8"),
        ("a.json", "```json\n{}\n```", 1, "Markdown"),
        ("a.json", '// mine\n"mcpServers": {}', 2, "around the whole file"),
        ("a.json", '{"mcpServers": {}}\n{"mcpServers": {}}', 2, "second object"),
        ("a.json", '// {"mcpServers": {}}', 1, "only comments"),
        ("a.toml", '[mcp_servers.a]\ncommand = "C:\\Users"\n', 2, "backslash"),
        ("a.toml", f"[mcp_servers.a]\n\ntoken = {SECRET}\n", 3, "invalid TOML"),
        ("a.toml", '[mcp_servers.a]\nargs = ["x",\n', 2, "invalid TOML"),
    ],
)
def test_a_syntax_error_gives_file_and_line(load, name, text, line, says):
    with pytest.raises(ConfigError, match=f"{name}, line {line}\\b.*{says}") as caught:
        load(text, name)
    assert caught.value.line == line
    assert SECRET not in str(caught.value)
    assert caught.value.__context__ is None  # a parser's exception holds the whole text


@pytest.mark.parametrize(
    ("content", "dialect", "says"),
    [
        (" \r\n", None, "is empty"),
        ([], None, "must hold an object"),
        ({"a": {"command": "x"}}, None, "lists no servers"),
        ({"a": {"command": "x"}}, "cursor", "lists no servers"),
        ('{"mcpServers": {"a": {}}, "mcpServers": {"b": {}}}', None, "has mcpServers twice"),
        ({"mcpservers": {}}, "cursor", "it has mcpservers"),
        ({"mcpServers": []}, None, "must map each server's name"),
        ({"mcpServers": {}, "servers": {}}, None, "both mcpServers and servers: give the dialect"),
        ({"mcpServers": {}}, "vscode", "has mcpServers, but the dialect vscode has servers"),
        ({}, "emacs", "must be one of claude-desktop, .* not 'emacs'"),
        pytest.param("[" * 100_000, None, "nested too deeply|invalid JSON", id="deep"),
        pytest.param("//\n" + "[" * 5000, None, "nested too deeply", id="deep and commented"),
        pytest.param("9" * 5000, None, "too long", id="long number"),
        pytest.param("//" + " " * syntax.MAX_COMMENTED + "\n{}", None, "up to 256 KiB", id="long and commented"),
    ],
)
def test_a_file_that_cannot_be_used(load, content, dialect, says):
    with pytest.raises(ConfigError, match=says):
        load(content, dialect=dialect)


def test_a_file_that_cannot_be_read(tmp_path, load):
    with pytest.raises(ConfigError, match=r"gone\.json cannot be read: No such file"):
        load_config(tmp_path / "gone.json")
    with pytest.raises(ConfigError, match="no file can have that name"):
        load_config("a\0.json")
    with pytest.raises(ConfigError, match="over the limit of 16 MiB"):
        load(b" " * (syntax.MAX_BYTES + 1))


@pytest.mark.parametrize(
    ("raw", "says"),
    [
        ("npx server", "must be an object"),
        (None, "must be an object"),
        ({"comand": "x"}, "neither a command nor a url"),
        ({"command": "x", "url": URL}, "both a command and a url"),
        ({"type": "grpc", "url": URL}, "type must be stdio, http, sse or ws"),
        ({"type": "ws", "url": URL}, "its type needs a URL that starts with ws://"),
        ({"type": "stdio", "url": URL}, "needs a command"),
        ({"type": "sse", "command": "x"}, "needs a url"),
        ({"command": ["x", SECRET]}, "command must be a string"),
        ({"command": "${env:EMPTY}"}, "command is empty"),
        ({"command": "x", "args": SECRET}, "args must be a list"),
        ({"command": "x", "args": ["a", None]}, "args[1] must be a string"),
        ({"command": "x", "args": ["a\0"]}, "NUL"),
        ({"command": "x", "cwd": "C:\temp"}, "backslash"),
        ({"command": "venv\bin\run"}, "backslash"),
        ({"command": "x", "args": [".\tools"]}, "backslash"),
        ({"command": "x", "args": ["--dir=C:\\My Notes\new"]}, "backslash"),
        ({"command": "x", "env": {"A": "${workspaceFolder}\build"}}, "backslash"),
        ({"command": "x", "args": ["\ud83d"]}, "surrogate"),
        ({"command": "x", "Disabled": True}, "must be written disabled"),
        ({"command": "x", "exclude_tools": ["rm"]}, "must be written excludeTools"),
        ({"command": "x", "env": [f"A={SECRET}"]}, "env must map"),
        ({"command": "x", "env": {f"A={SECRET}": ""}}, "has an = in it"),
        ({"command": "x", "disabled": "true"}, "true or false"),
        ({"command": "x", "excludeTools": "rm"}, "excludeTools must be a list"),
        ({"command": "x", "includeTools": [1]}, "list of names"),
        ({"command": "x", "envFile": "gone.env"}, "envFile cannot be read"),
        ({"url": "example.com/${env:KEY}"}, "starts with http://"),
        ({"url": "https://exa mple.com/${env:KEY}"}, "valid host"),
        ({"url": URL, "headers": {"X-Key": "${env:KEY}\r\nHost: b"}}, "one line"),
        ({"url": URL, "headers": {f"X-Key: {SECRET}": ""}}, "header's name"),
        ({"url": URL, "bearer_token_env_var": SECRET}, "not a token"),
        ({"url": URL, "bearer_token_env_var": "UNSET"}, "variable UNSET"),
        ({"url": "${env:UNSET}"}, "variable UNSET"),
        ({"url": "${config:editor.url}"}, "only the editor"),
    ],
)
def test_a_bad_entry_is_named_and_hides_no_other(entry, raw, says):
    server = entry(raw)
    assert says in str(server.error)
    assert "servers.json: the server 'it'" in str(server.error)
    assert SECRET not in repr(server)
    with pytest.raises(ConfigError, match="the server 'it'"):
        server.target()


@pytest.mark.parametrize("off", [{"disabled": True}, {"enabled": False}])
@pytest.mark.parametrize("dialect", [None, "claude-desktop", "vscode", "gemini"])
def test_a_disabled_server_gives_no_target_and_asks_for_nothing(entry, off, dialect):
    server = entry({"command": "x", "args": ["${input:key}"], "timeout": 5, **off}, dialect, inputs=pytest.fail)
    assert (server.disabled, server.error, server.command) == (True, None, None)
    with pytest.raises(ConfigError, match="'it' is disabled"):
        server.target()


def test_numbers_and_null(entry):
    env = {"PORT": 8080, "RATE": 0.5, "DEBUG": True, "GONE": None}
    server = entry({"command": "x", "args": ["--port", 80], "env": env, "cwd": None, "url": ""})
    assert server.env == {"PORT": "8080", "RATE": "0.5", "DEBUG": "true"}
    assert (server.args, server.cwd) == (("--port", "80"), os.getcwd())


@pytest.mark.parametrize("comment", ["", "// read by the other parser\n"])
def test_values_stay_as_they_were_typed(load, comment):
    text = r'{"mcpServers": {"\ud83d\ude00": {"command": "x", "args": [3.10, 1e3, "\ud83d\ude00", "if a:\n\tb"]}}}'
    assert load(comment + text)["\U0001f600"].args == ("3.10", "1e3", "\U0001f600", "if a:\n\tb")


def test_numbers_in_toml_stay_as_they_were_typed(load):
    server = load('[mcp_servers.s]\ncommand = "x"\nargs = [3.10, 1e3]\nenv = {PYTHON = 3.10}', "config.toml")["s"]
    assert (server.args, server.env) == (("3.10", "1e3"), {"PYTHON": "3.10"})


@pytest.mark.parametrize("comment", ["", "// read by the other parser\n"])
def test_a_key_with_two_values_fails_its_own_entry(load, comment):
    text = """{"theme": 1, "theme": 2, "mcpServers": {
        "twins": {"command": "x"}, "twins": {"command": "y"},
        "off": {"disabled": true, "command": "x", "disabled": false},
        "keys": {"command": "x", "env": {"A": "1", "A": "2"}},
        "same": {"command": "x"}, "same": {"command": "x"}}}"""
    servers = load(comment + text)
    assert servers.pop("same").command == "x"
    for server, says in zip(servers.values(), ["two servers", "has disabled twice", "env has A twice"], strict=True):
        assert says in str(server.error)


@pytest.mark.parametrize("dialect", ["gemini", None])
@pytest.mark.parametrize(
    ("lists", "on"),
    [({"excluded": ["a"]}, "bc"), ({"allowed": ["a", "b"], "excluded": ["b"]}, "a"), ({"allowed": []}, "abc")],
)
def test_servers_that_a_list_switches_off(load, dialect, lists, on):
    servers = load({"mcp": lists, "mcpServers": {name: {"command": "x"} for name in "abc"}}, dialect=dialect)
    assert {name: server.disabled for name, server in servers.items()} == {name: name not in on for name in "abc"}


def test_a_tilde_is_the_home_folder_where_no_child_could_expand_it(entry, tmp_path):
    server = entry({"command": "~/bin/x", "args": ["~/a"], "cwd": "~"}, home=tmp_path)
    assert (server.command, server.args, server.cwd) == (str(tmp_path / "bin/x"), ("~/a",), str(tmp_path))


def test_comments_are_ordinary_in_every_json_dialect(load):
    text = r"""/* C:\Users "it's */ {"mcpServers": {"a": {"command": "C:\\x//y", // don't \d
    },},}"""
    assert load(text, "claude_desktop_config.json")["a"].command == "C:\\x//y"


@pytest.mark.parametrize(
    "raw",
    [{"timeout": 500}, {"env": {"KEY": "${KEY}"}}, {"env": {"A": "${UNSET}"}}, {"args": ["$KEY"]}],
)
def test_where_the_dialects_disagree_the_message_asks(entry, raw):
    assert "give the dialect, one of claude-desktop, claude-code," in str(entry({"command": "x", **raw}).error)


@pytest.mark.parametrize("written", ["${KEY}", "$KEY"])
def test_the_message_offers_a_spelling_that_needs_no_dialect(entry, written):
    assert "write ${env:KEY} to expand it" in str(entry({"command": "x", "args": [written]}).error)
    assert entry({"command": "x", "args": ["${env:KEY}"]}).error is None


@pytest.mark.parametrize(
    ("dialect", "written", "value"),
    [
        (None, "${env:KEY}", SECRET),
        (None, "${UNSET:-a}", "a"),
        (None, "pa$word $5 $ ${", "pa$word $5 $ ${"),
        (None, "${OWN}", "${OWN}"),
        ("claude-desktop", "${env:KEY} ${KEY} $KEY", "${env:KEY} ${KEY} $KEY"),
        ("claude-code", "${EMPTY:-a}${EMPTY}", "a"),
        ("claude-code", "${UNSET:-${KEY}}", SECRET),
        ("claude-code", "${KEY:-${UNSET}}", SECRET),
        ("cursor", "${KEY} ${input:a}", "${KEY} ${input:a}"),
        ("gemini", "$KEY/pa$word", f"{SECRET}/pa$word"),
    ],
)
def test_variables(entry, dialect, written, value):
    assert entry({"command": "x", "args": [written], "env": {"OWN": "1"}}, dialect).args == (value,)


def test_a_value_is_not_expanded_again(entry):
    assert entry({"command": "${A}"}, "gemini", environ={"A": "${B}\\1", "B": "no"}).command == "${B}\\1"


@pytest.mark.parametrize(
    ("dialect", "written", "seconds"),
    [("cline", "60", 60), ("claude-code", 1500, 1.5), ("claude-code", 60, None), ("cursor", 60, None)],
)
def test_timeout_units(entry, dialect, written, seconds):
    assert entry({"command": "x", "timeout": written}, dialect).timeout == seconds


@pytest.mark.parametrize("written", [0, -1, True, "30s", [1], float("nan")])
def test_a_bad_timeout(entry, written):
    assert "number of milliseconds above 0" in str(entry({"command": "x", "timeout": written}, "gemini").error)


@pytest.mark.parametrize(
    ("name", "key", "dialect"),
    [
        ("mcp.json", "mcpServers", None),
        ("mcp.json", "servers", "vscode"),
        (".mcp.json", "servers", "vscode"),
        (".vscode/mcp.json", "mcpServers", None),
        (".claude.json", "mcpServers", "claude-code"),
        ("Claude_Desktop_Config (1).JSON", "mcpServers", "claude-desktop"),
        (".github/mcp.json", "mcpServers", "copilot"),
        ("copilot-mcp.json", "servers", "vscode"),
        ("settings/mcp_settings.json", "mcpServers", "roo"),
        ("kangaroo.json", "mcpServers", None),
        ("settings.json", "context_servers", "zed"),
        ("config.json", "mcp", "opencode"),
        ("gemini/declined.json", "mcpServers", None),
        ("cursor-to-cline.json", "mcpServers", None),
    ],
)
def test_which_dialect(load, name, key, dialect):
    assert load({key: {"a": {"command": "x"}}}, name)["a"].dialect == dialect


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.yaml", "- name: a"),
        ("a.json", "# mine\r\n\r\nmcpServers:\r\n  a:\r\n    command: x"),
        ("a.toml", "---\nextensions: {}"),
        ("servers", f"token: {SECRET}"),
    ],
)
def test_yaml_is_refused_as_yaml(load, name, text):
    with pytest.raises(ConfigError, match=f"{name} is YAML, which is not read: list the servers in JSON"):
        load(text, name)


def test_a_plugins_file_has_no_wrapper_and_knows_its_folder(load, tmp_path):
    good = {"command": "${CLAUDE_PLUGIN_ROOT}/run", "args": ["${user_config.team}"]}
    servers = load({"$schema": "s", "good": good, "bad": {"comand": "x"}}, "kit/.mcp.json", inputs={"team": "blue"})
    assert [*servers] == ["good", "bad"]
    assert (servers["good"].command, servers["good"].args) == (f"{tmp_path / 'kit'}/run", ("blue",))
    assert "neither a command nor a url" in str(servers["bad"].error)


def test_a_gemini_extension_knows_its_folder(load, tmp_path):
    servers = load({"mcpServers": {"a": {"command": "${extensionPath}${/}run"}}}, "kit/gemini-extension.json")
    assert servers["a"].command == str(tmp_path / "kit" / "run")


def test_a_nested_transport(entry):
    server = entry({"transport": {"type": "streamableHttp", "url": URL, "headers": {"A": "1"}}, "timeout": 5}, "cline")
    assert (server.transport, server.url, server.headers, server.timeout) == ("http", URL, {"A": "1"}, 5)
    assert entry({"transport": {"type": "stdio", "command": "x", "args": ["y"]}}, "cline").args == ("y",)
    assert entry({"transport": {"command": "x"}, "disabled": True}, "cline").disabled
    assert "must be written disabled" in str(entry({"transport": {"command": "x", "Disabled": True}}, "cline").error)


def test_codex_passes_variables_named_in_tables(load):
    text = "[mcp_servers.a]\ncommand='x'\nenv_vars=['EMPTY', {name='KEY', source='local'}, {name='UNSET'}]"
    assert load(text, "config.toml")["a"].env == {"EMPTY": "", "KEY": SECRET}


def test_opencode_2_nests_servers_and_timeouts(load, tmp_path):
    (tmp_path / ".opencode").mkdir()
    (tmp_path / ".opencode" / "key.txt").write_text(f"{SECRET}\n")
    raw = {"type": "local", "command": ["x", "{file:key.txt}"], "timeout": {"startup": 1000, "execution": 2000}}
    server = load({"mcp": {"servers": {"a": raw}}}, ".opencode/opencode.json")["a"]
    assert (server.args, server.cwd, server.startup_timeout, server.timeout) == ((SECRET,), str(tmp_path), 1, 2)
    assert server.redact(SECRET) == "{file:key.txt}"


def test_opencode_may_mix_nested_and_flat_servers(load):
    raw = {"type": "local", "command": ["x"]}
    mcp = {"servers": {"a": raw, "c": raw}, "b": raw, "c": {"enabled": False}, "timeout": {"startup": 1000}}
    servers = load({"mcp": mcp}, "opencode.json")
    assert {name: each.command for name, each in servers.items()} == {"a": "x", "b": "x", "c": None}
    assert "two servers of that name" in str(servers["c"].error)
    assert load({"mcp": {"servers": raw}}, "opencode.json")["servers"].command == "x"


def test_a_hosts_settings_may_list_no_server(load):
    assert load({"ui": {}}, ".gemini/settings.json") == load({"mcpServers": None}) == {}


def test_inputs_are_asked_once_and_only_where_needed(load):
    asked = []
    inputs = [{"id": "a", "password": True}, {"id": "b", "default": "plain"}]
    servers = {name: {"command": "x", "args": args} for name, args in [
        ("one", ["${input:a}", "${input:a}", "${input:b}"]), ("two", ["${input:c}"])]}  # fmt: skip

    def ask(declared):
        asked.append(declared)
        return "typed" if declared["id"] == "a" else None

    loaded = load({"mcp": {"inputs": inputs, "servers": servers}}, "settings.json", inputs=ask, only="one")
    assert {name: server.args for name, server in loaded.items()} == {"one": ("typed", "typed", "plain")}
    assert asked == inputs
    with pytest.raises(ConfigError, match="no server 'three'; it has one, two"):
        load({"servers": servers}, only=["three"])


def test_the_workspace_is_the_files_project_or_else_the_current_folder(load, tmp_path, monkeypatch):
    content = {"servers": {"a": {"command": "${workspaceFolder}", "cwd": "sub"}}}
    server = load(content, "app/.vscode/mcp.json")["a"]
    assert (server.command, server.cwd) == (str(tmp_path / "app"), str(tmp_path / "app" / "sub"))
    monkeypatch.chdir(tmp_path / "app")
    users = load({"mcpServers": content["servers"]}, ".cursor/mcp.json", home=tmp_path)
    assert users["a"].command == str(tmp_path / "app")


SERVERS = {"a": {"command": "x"}, "b": {"command": "x", "cwd": "sub"}}
AS_KEPT = {
    "toml": "[mcp_servers.a]\ncommand = 'x'\n[mcp_servers.b]\ncommand = 'x'\ncwd = 'sub'",
    "opencode": {"mcp": SERVERS},
    "zed": {"context_servers": SERVERS},
    "vscode": {"servers": SERVERS},
}
PROJECT_FILES = """.mcp.json .vscode/mcp.json .cursor/mcp.json .gemini/settings.json .codex/config.toml .github/mcp.json
.roo/mcp.json .kiro/settings/mcp.json .kiro/agents/a.json .kiro/agents/team/a.json opencode.json .zed/settings.json"""


def folders(load, name, **options):
    content = next((each for word, each in AS_KEPT.items() if word in name), {"mcpServers": SERVERS})
    return [server.target().cwd for server in load(content, name, **options).values()]


@pytest.mark.parametrize("name", PROJECT_FILES.split())
def test_a_projects_file_starts_its_servers_in_that_project(load, tmp_path, name):
    assert folders(load, f"app/{name}") == [str(tmp_path / "app"), str(tmp_path / "app/sub")]
    assert folders(load, f"app/{name}", workspace=tmp_path) == [str(tmp_path), str(tmp_path / "sub")]
    assert folders(load, name, home=tmp_path)[0] == os.getcwd()  # the same file is the user's own


def test_a_users_folder_is_no_project_wherever_it_is(load, tmp_path):
    assert folders(load, ".config/opencode/opencode.json", home=tmp_path)[0] == os.getcwd()
    assert folders(load, "src/opencode/opencode.json", home=tmp_path)[0] == str(tmp_path / "src/opencode")
    moved = {"GEMINI_CLI_HOME": str(tmp_path / "work")}
    assert folders(load, "work/.gemini/settings.json", environ=moved)[0] == os.getcwd()


@pytest.mark.parametrize("folder", ["lint", ".claude/plugins/cache/market/lint/1.0"])
def test_a_plugin_serves_the_current_project(load, tmp_path, folder):
    (tmp_path / "lint/.claude-plugin").mkdir(parents=True)
    (tmp_path / "lint/.claude-plugin/plugin.json").write_text('{"name": "lint"}')
    entry = {"command": "${CLAUDE_PLUGIN_ROOT}", "args": ["${CLAUDE_PROJECT_DIR}"]}
    outer = {"CLAUDE_PLUGIN_ROOT": "another", "CLAUDE_PROJECT_DIR": "another"}
    server = load({"a": entry}, f"{folder}/.mcp.json", home=tmp_path, environ=outer)["a"]
    assert (server.command, server.args, server.cwd) == (str(tmp_path / folder), (os.getcwd(),), os.getcwd())
    assert server.env == {"CLAUDE_PLUGIN_ROOT": server.command, "CLAUDE_PROJECT_DIR": server.cwd}


def test_claude_codes_servers_for_the_project_outrank_the_users(load, tmp_path):
    projects = {(tmp_path / name).as_posix(): {"mcpServers": {"a": {"command": name}}} for name in ("app", "other")}
    servers = load({"mcpServers": SERVERS, "projects": projects}, ".claude.json", workspace=tmp_path / "app")
    assert {name: server.command for name, server in servers.items()} == {"a": "app", "b": "x"}


def test_an_unchanged_file_gives_equal_entries(load):
    content = {"mcpServers": {"good": {"command": "x"}, "bad": {"args": []}}}
    first = load(content)
    assert first == load(content)
    assert first["bad"] != load({"mcpServers": {"bad": 7}})["bad"]


def test_values_from_files(entry, tmp_path):
    lines = ["# keys", "A=1 # one", "export B = 'x # y'", 'C="l1\\nl2"', "D=a#b=c", "E= # none", "OVER=old", "GONE=1"]
    (tmp_path / ".env").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    raw = {"command": "x", "envFile": "${workspaceFolder}/.env", "env": {"OVER": "new", "GONE": None}}
    expected = {"A": "1", "B": "x # y", "C": "l1\nl2", "D": "a#b=c", "E": "", "OVER": "new"}
    assert entry(raw, "vscode", workspace=tmp_path).env == expected
    (tmp_path / ".env").write_text(f"\n{SECRET}\n")
    assert "envFile, line 2: expected NAME=value" in str(entry(raw, "vscode", workspace=tmp_path).error)
    raw = {"serverUrl": URL, "headers": {"X-Key": "${file:~/.env}"}}
    assert entry(raw, "windsurf", home=tmp_path).headers == {"X-Key": SECRET}


def test_a_long_line_of_an_env_file():
    value = "x" + " " * 1_000_000 + "y"  # a pattern that backtracks would take half an hour
    assert syntax.parse_env_file(f"A={value} # note\nB=", ".env") == {"A": value, "B": ""}


def test_the_callers_settings_go_on_top(entry):
    server = entry({"url": URL, "headers": {"X-Key": "old", "X-Team": "core"}}).updated(headers={"x-key": "new"})
    assert server.headers == {"X-Team": "core", "x-key": "new"}
    target = entry({"command": "x", "args": ["a"], "env": {"A": "1", "B": "2"}}).updated(env={"B": "3"}).target()
    assert (target.command, list(target.args), target.env) == ("x", ["a"], {"A": "1", "B": "3"})


@pytest.mark.parametrize(
    ("raw", "keywords", "says"),
    [
        ({"command": "x"}, {"args": ["--read-only"]}, "and not args"),
        ({"url": URL}, {"url": URL}, "and not url"),
        ({"disabled": True}, {"disabled": False}, "and not disabled"),
        ({"url": URL}, {"env": {"A": "1"}}, "env is for a command"),
        ({"command": "x"}, {"headers": {"A": "1"}}, "headers is for a URL"),
        ({"command": "x"}, {"proxy": "http://proxy.test"}, "proxy is for a URL"),
    ],
)
def test_a_setting_that_would_not_be_applied_is_refused(entry, raw, keywords, says):
    with pytest.raises(UsageError, match=says):
        entry(raw).updated(**keywords)


def test_client_options(load):
    server = load("[mcp_servers.a]\ncommand='x'\ntool_timeout_sec=2\nstartup_timeout_ms=500", "config.toml")["a"]
    options = server.client_options(read_timeout_seconds=9, timeouts=Timeouts(shutdown=1), mode="legacy")
    assert options == {"read_timeout_seconds": 2, "timeouts": Timeouts(shutdown=1, startup=0.5), "mode": "legacy"}


def test_redact(entry):
    server = entry({"url": "https://example.com/${env:KEY}/mcp"}).updated(headers={"a": "b"})
    assert server.redact(f"404 from {server.url}") == "404 from https://example.com/${KEY}/mcp"
    odd = 'p\\a"s é\nx'
    env = {"A": "${env:ODD}", "SHOP_API_KEY": "typed-in", "MODE": "debug"}
    server = entry({"command": "x", "env": env}, environ={"ODD": odd})
    assert server.redact(f"{odd} {odd!r} {json.dumps(odd)}") == "${ODD} '${ODD}' \"${ODD}\""
    assert server.redact("debug: typed-in is refused") == "debug: ${SHOP_API_KEY} is refused"


KEYS = "command args env cwd url httpUrl type headers timeout includeTools env_vars env_http_headers envFile enabled"
KEYS += " tools transport sandboxEnabled disabledTools"
TEXT = st.sampled_from(["x", URL, "stdio", "${KEY}", "${env:KEY}", "${file:}", "${input:}", "~"]) | st.text(max_size=4)
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)


def test_any_entry_is_usable_or_has_an_error(entry):
    @settings(max_examples=200, derandomize=True, deadline=None, database=None)
    @given(
        st.sampled_from([{"command": "x"}, {"url": URL}]),
        st.dictionaries(st.sampled_from(KEYS.split()), JSON, max_size=2),
        st.sampled_from([None, "vscode", "gemini", "windsurf", "copilot"]),
    )
    def check(base, raw, dialect):
        server = entry(base | raw, dialect)
        assert server.error or server.disabled or server.target()
        assert SECRET not in repr(server)

    check()


def test_plain_json_loads_no_parser_and_no_event_loop(tmp_path):
    (tmp_path / "a.json").write_text('{"mcpServers": {"a": {"command": "x"}}}')
    code = "import sys, sansmcp; sansmcp.load_config('a.json'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert not {"json5", "tomllib", "anyio", "asyncio"} & set(loaded.stdout.split())
