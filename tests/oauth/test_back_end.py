"""The example back end under gunicorn, with the real redis-server, oidc-provider and official SDK's server."""

import os
import signal
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest

from tests.oauth.hosted import SECRET, query
from tests.referees.listening import START_SECONDS, listener, running
from tests.referees.oidc import oidc_provider
from tests.referees.redis_server import redis_server

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
SHOP = {"client_id": "shop", "client_secret": SECRET, "redirect_uris": [], "response_types": [], "grant_types": []}


def origin(socket):
    return f"http://127.0.0.1:{socket.getsockname()[1]}"


@pytest.fixture(scope="module")
def site():
    for name in "fastapi", "gunicorn", "uvicorn_worker":
        pytest.importorskip(name)
    with ExitStack() as stack:
        enter = stack.enter_context
        redis, provider, shop, web = (
            enter(redis_server()),
            enter(oidc_provider(SHOP)),
            enter(listener()),
            enter(listener()),
        )
        env = {"MCP_URL": f"{origin(shop)}/mcp", "REDIS_URL": redis.url, "APP_URL": origin(web)}
        shop_env = {"LISTEN_FD": str(shop.fileno()), "ISSUER": provider.issuer, "SHOP_SECRET": SECRET}
        enter(running([sys.executable, str(Path(__file__).with_name("official_shop.py"))], shop_env, [shop]))
        options = "--preload --workers 3 --worker-class uvicorn_worker.UvicornWorker --no-control-socket --timeout 0"
        argv = [
            "gunicorn",
            "back_end:app",
            *options.split(),
            "--chdir",
            str(EXAMPLES),
            "--bind",
            f"fd://{web.fileno()}",
        ]
        enter(running([sys.executable, "-m", *argv], env, [web]))
        yield SimpleNamespace(url=env["APP_URL"], provider=provider, redis=redis)


class Browser:
    """Each request has a connection of its own. `worker` is the process that answered the last."""

    def __init__(self, site):
        self.site, self.cookies, self.worker = site, {}, None

    def send(self, path, json=None, *, status=200):
        method, url = "GET" if json is None else "POST", httpx2.URL(self.site.url).join(path)
        with httpx2.Client(cookies=self.cookies, trust_env=False, verify=False, timeout=START_SECONDS) as client:
            response = client.request(method, url, json=json)
        assert response.status_code == status, response.text
        self.cookies.update(response.cookies)
        self.worker = int(response.headers["x-worker"])
        return response

    def begin(self, account):
        """The redirect that the provider sends this browser back with."""
        self.page = self.send("/sign-in", status=307).headers["location"]
        return self.site.provider.browse(f"{self.page}&login_hint={account}")

    def sign_in(self, account):
        self.send(self.begin(account))
        return self

    def text(self, path, json):
        return self.send(path, json).json()["content"][0]["text"]

    def whoami(self):
        return self.text("/tools/whoami", {})

    def kill_worker(self):
        os.kill(self.worker, signal.SIGKILL)
        return self.worker


@contextmanager
def paused(*workers):
    """So that another must take the next request."""
    for worker in workers:
        os.kill(worker, signal.SIGSTOP)
    try:
        yield
    finally:
        for worker in workers:
            os.kill(worker, signal.SIGCONT)


def test_a_sign_in_begins_on_one_worker_ends_on_another_and_is_used_on_a_third(site):
    ada, bob = Browser(site), Browser(site)
    redirected, first = ada.begin("ada"), ada.worker
    ada.send("/tools/whoami", {}, status=401)
    bob.sign_in("bob").send(redirected, status=401)
    with paused(first):
        ada.send(redirected)
    with paused(first, second := ada.worker):
        assert ada.whoami() == "ada"
    assert len({first, second, ada.worker}) == 3
    ada.send(redirected, status=401)
    assert (ada.whoami(), bob.whoami()) == ("ada", "bob")
    assert query(ada.page)["client_id"] == query(bob.page)["client_id"]


def test_the_worker_is_killed_after_every_step_and_nothing_is_lost(site):
    ada, bob, before = Browser(site), Browser(site).sign_in("bob"), len(site.provider.events())
    redirected, killed = ada.begin("ada"), [ada.kill_worker()]
    ada.send(redirected)
    killed.append(ada.kill_worker())
    site.provider.drop_access_tokens()
    form = ada.send("/tools/order", {"title": "Emma"}, status=202).json()
    killed.append(ada.kill_worker())
    [(key, question)] = form["questions"].items()
    assert question["message"] == "How many copies?"
    site.provider.drop_access_tokens()  # so the refresh token that the killed worker got is needed
    bob.send(form["answer_at"], {key: {"copies": 9}}, status=404)
    assert ada.text(form["answer_at"], {key: {"copies": 2}}) == "2 of Emma for ada"
    assert len({*killed, ada.worker}) == 4
    ada.send(form["answer_at"], {key: {"copies": 2}}, status=404)
    assert site.provider.events()[before:] == ["authorization_code", "refresh_token", "refresh_token"]


def test_signing_out_revokes_the_tokens_of_that_user_alone(site):
    ada, bob = Browser(site).sign_in("ada"), Browser(site).sign_in("bob")
    assert ada.whoami() == "ada"
    before = len(site.provider.events())
    assert ada.send("/sign-out", {}).json() == {"revoked": True}
    assert "revoked" in site.provider.events()[before:]
    ada.send("/tools/whoami", {}, status=401)
    assert bob.whoami() == "bob"


def test_redis_goes_down_and_comes_back(site):
    ada, bob = Browser(site).sign_in("ada"), Browser(site)
    redirected = bob.begin("bob")
    site.provider.drop_access_tokens()
    site.redis.kill()
    try:
        for failed in ada.send("/tools/whoami", {}, status=502), bob.send(redirected, status=502):
            assert f"Redis at {site.redis.address}" in failed.json()["detail"]["error"]
        assert "Redis, which keeps the forms" in ada.send("/forms/any", {}, status=502).text
    finally:
        site.redis.start()
    bob.send(redirected)
    assert (ada.whoami(), bob.whoami()) == ("ada", "bob")
