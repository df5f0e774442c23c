"""Accounts as users meet them, against the official SDK's authorization server."""

import json
from pathlib import Path

import pytest

from sansmcp import OAuth, SyncClient, SyncClientGroup, UsageError, load_config
from sansmcp.oauth import MemoryStore
from tests.cli.support import in_process
from tests.conformance.auth_client import approve
from tests.network import peers
from tests.oauth.hosted import URL, Hosted, Program, records_in
from tests.oauth.test_official import official, served  # noqa: F401


def test_each_entry_of_a_file_has_its_own_sign_in(official, tmp_path):  # noqa: F811
    (file := tmp_path / "mcp.json").write_text(
        json.dumps({"mcpServers": {name: {"url": official.url} for name in ("work", "home")}})
    )
    auth = OAuth(store=(path := tmp_path / "sansmcp" / "oauth.json"), redirect_handler=approve)
    for _ in range(2):
        with SyncClientGroup(load_config(file), auth=auth) as group:
            assert [group.call_tool(f"{name}__echo", {"text": name}).text for name in group.servers] == ["work", "home"]
    assert official.grants() == ["code"] * 2
    assert len({record["tokens"]["access_token"] for record in records_in(json.loads(path.read_bytes()))}) == 2
    assert auth.for_account("home").has_tokens(official.url) and not auth.has_tokens(official.url)

    def run(command, entry, *more, code=0):
        return in_process(command, "--config", str(file), entry, *more, code=code, XDG_DATA_HOME=str(tmp_path))

    assert run("logout", "home", "--local").stdout.startswith("Signed out")
    assert "echo" in run("tools", "work").stdout
    assert f"sansmcp login --config {file} home" in run("tools", "home", code=4).stderr

    with SyncClientGroup(load_config(file), auth=OAuth(store=path, account="work", interactive=False)) as group:
        assert group.call_tool("home__echo", {"text": "as work"}).text == "as work"


def test_the_command_line_can_name_an_account(official, tmp_path):  # noqa: F811
    auth = OAuth(store=tmp_path / "sansmcp" / "oauth.json", redirect_handler=approve, account="work")
    with SyncClient(official.url, auth=auth) as client:
        client.list_tools()

    def run(command, *more, code=0):
        return in_process(command, official.url, *more, code=code, XDG_DATA_HOME=str(tmp_path))

    assert "echo" in run("tools", "--account", "work").stdout
    assert f"sansmcp login {official.url} --account home" in run("tools", "--account", "home", code=4).stderr
    assert "needs a name" in run("tools", "--account", "", code=2).stderr
    assert run("logout", "--local").stdout.startswith("No sign-in")
    assert run("logout", "--local", "--account", "work").stdout.startswith("Signed out")
    assert not auth.has_tokens(official.url)


@pytest.mark.parametrize(
    ("other", "is_adopted"),
    [
        ({"url": URL}, False),
        ({"url": f"{URL}?team=2"}, False),
        ({"url": f"{URL}/other"}, True),
        ({"url": URL, "headers": {"Authorization": "Bearer its-own"}}, True),
    ],
)
def test_a_sign_in_from_version_1_that_two_entries_shared_serves_neither(other, is_adopted, tmp_path):
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"work": {"url": URL}, "home": other}}))
    (path := tmp_path / "sansmcp" / "oauth.json").parent.mkdir()
    path.write_bytes(Path(__file__).with_name("store-v1.json").read_bytes())
    said = in_process("logout", "--config", str(file), "work", "--local", XDG_DATA_HOME=str(tmp_path)).stdout
    assert said.startswith("Signed out" if is_adopted else "No sign-in")
    assert OAuth(store=path).has_tokens(URL) is not is_adopted


def test_a_provider_on_loopback_is_not_reached_through_the_environments_proxy(official, monkeypatch):  # noqa: F811
    with peers.refusing() as dead:
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{dead}")
        monkeypatch.delenv("NO_PROXY", raising=False), monkeypatch.delenv("no_proxy", raising=False)
        assert official.echo(OAuth(store=MemoryStore(), redirect_handler=approve)) == "hi"


def test_the_advice_to_sign_in_asks_for_the_query_without_showing_it(official, tmp_path):  # noqa: F811
    said = in_process("tools", f"{official.url}?key=abcdefgh", code=4, XDG_DATA_HOME=str(tmp_path)).stderr
    assert f"sansmcp login '{official.url}?THE-SAME-QUERY'" in said and "abcdefgh" not in said


def test_stored_tokens_serve_only_the_assertion_that_got_them(monkeypatch, tmp_path):
    store = MemoryStore()

    def signed_in_with(assertion):
        auth = OAuth(grant="jwt_bearer", assertion=assertion, store=store)
        monkeypatch.setattr("tests.oauth.hosted.OAuthSettings", lambda: auth)
        found = auth.has_tokens(URL)
        store.save(Program(Hosted(), store.load()).echo().store)
        assert auth.has_tokens(URL) and auth.for_account("other").has_tokens(URL) is False
        return found

    assertions = "ada's", "bob's", "ada's", tmp_path, tmp_path, str, str
    assert [signed_in_with(each) for each in assertions] == [False, False, True, False, False, False, False]


def test_an_account_needs_a_name():
    with pytest.raises(UsageError, match="not empty"):
        OAuth(store=MemoryStore()).for_account("")
