"""`login` and `logout`, against the official SDK's authorization server."""

import ast
import re
import sys
from pathlib import Path

import pytest

from sansmcp import AuthError, OAuth
from sansmcp.cli.accounts import login
from sansmcp.cli.connecting import ChosenServer
from sansmcp.cli.failures import with_login_options
from sansmcp.oauth import browser
from sansmcp_core import oauth
from tests import referees
from tests.cli.support import in_process, piped
from tests.referees.listening import listener, running

PROVIDER = Path(__file__).parents[1] / "oauth" / "official_provider.py"


def test_tokens_serve_from_login_to_logout(tmp_path):
    program = tmp_path / "browser"
    program.write_text(f"#!{sys.executable}\nimport sys, urllib.request\nurllib.request.urlopen(sys.argv[1])\n")
    program.chmod(0o700)
    env = {"XDG_DATA_HOME": str(tmp_path), "BROWSER": str(program)}
    with listener() as bound:
        url = f"http://127.0.0.1:{bound.getsockname()[1]}/mcp"
        with running([sys.executable, str(PROVIDER)], {"LISTEN_FD": str(bound.fileno())}, [bound]):
            assert f"sansmcp login {url}" in in_process("tools", url, code=4, **env).stderr
            assert (
                piped("login", url, "--assume-pkce", "--allow-private", "--resource", url, **env).stdout
                == f"Signed in to {url}.\n"
            )
            assert piped("call", url, "echo", "text=hi", **env).stdout == "hi\n"
            token = re.search(r'"access_token": ?"(.*?)"', (tmp_path / "sansmcp" / "oauth.json").read_text())[1]
            done = in_process("call", url, "echo", f"text={token}", "--trace", "--record", tmp_path / "r", **env)
            assert token in done.stdout and token not in done.stderr + (tmp_path / "r").read_text()
            case = '[{"do": "tool", "name": "echo", "arguments": {"text": "hi"}}]'
            assert "0 findings" in in_process("check", url, "--replay", case, **env).stdout
            assert in_process("logout", url, **env).stdout == f"Signed out of {url}.\n"
            assert f"sansmcp login {url}" in in_process("tools", url, code=4, **env).stderr
            assert f"sansmcp login {url}" in in_process("check", url, code=4, **env).stderr
            assert in_process("logout", url, **env).stdout == f"No sign-in to {url} is stored.\n"


def test_login_passes_on_parameters_for_the_token_request():
    words = ["https://mcp.test/mcp", "--token-param", "audience=https://a.test/?b=c", "--token-param", "x="]
    given = login.make_context("login", [*words]).params["token_params"]
    assert OAuth(token_params=given).token_params == {"audience": "https://a.test/?b=c", "x": ""}
    assert "NAME=VALUE" in in_process("login", words[0], "--token-param", "audience", code=2).stderr


def test_a_server_with_no_sign_in(tmp_path):
    with referees.EVERYTHING.serve() as url:
        assert in_process("login", url).stdout == f"{url} asks for no sign-in.\n"
        (tmp_path / "sansmcp").mkdir()
        (tmp_path / "sansmcp" / "oauth.json").write_text("{")
        done = in_process("info", url, XDG_DATA_HOME=str(tmp_path))
        assert done.stderr.startswith("sansmcp: warning:")
        assert "everything" in done.stdout


@pytest.mark.parametrize(
    ("needs", "data", "end"),
    [
        ("sign-in", {"scopes": ["read"]}, "refused. Run: sansmcp login http://127.0.0.1/mcp"),
        ("scope", {"scopes": ["read", "write"]}, "Run: sansmcp login http://127.0.0.1/mcp --scope 'read write'"),
        ("sign-in", None, "refused. Run: sansmcp login http://127.0.0.1/mcp"),
        (None, None, "refused"),
    ],
)
def test_login_is_advised_only_where_it_helps(needs, data, end, monkeypatch):
    def refuse(*_):
        error = AuthError("refused", data)
        error.needs = needs
        raise error

    monkeypatch.setattr(ChosenServer, "signed_in", refuse)
    assert in_process("tools", "http://127.0.0.1/mcp", code=4).stderr.endswith(end + "\n")


def test_login_has_an_option_for_each_setting_that_an_error_advises():
    sources = [*Path(oauth.__file__).parent.glob("*.py"), Path(browser.__file__)]
    for_code_alone = ("settings.py", "imported.py", "sign_in_steps.py")  # no command reaches their errors
    nodes = [
        node for path in sources if path.name not in for_code_alone for node in ast.walk(ast.parse(path.read_bytes()))
    ]
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
    texts = [with_login_options(each) for each in constants if isinstance(each, str)]
    advised = {option for text in texts for option in re.findall(r"--[a-z-]+", text)}
    assert "--issuer" in advised and advised <= {name for option in login.params for name in option.opts}
    assert [text for text in texts if re.search(r" [a-z_]+=", text)] == []
