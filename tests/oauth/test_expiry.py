"""A sign-in that is begun and never finished does not stay in the store."""

import json
import time
from contextlib import closing
from pathlib import Path

import pytest

from sansmcp import OAuth
from sansmcp_core.oauth.step_records import seconds_to_keep
from tests.oauth.test_oidc_provider import BACK
from tests.referees.oidc import oidc_provider
from tests.referees.redis_server import redis_server


@pytest.fixture(scope="module")
def provider():
    with oidc_provider() as running:
        yield running


@pytest.mark.parametrize(
    ("members", "seconds"),
    [
        ({}, 60),
        ({"steps": {"pending": [{"expires_at": 1300}, {"expires_at": 1100}], "clients": []}}, 360),
        ({"steps": {"pending": [{"expires_at": 10}]}}, 60),
        ({"steps": {"pending": [{"expires_at": 1e300}]}}, None),
        ({"steps": {"no_offline_access": ["https://a.test"]}}, 86460),
        ({"steps": {"clients": [{"issuer": "https://a.test"}]}}, None),
        ({"of a later release": [1]}, None),
        (json.loads(Path(__file__).with_name("store-v1.json").read_text()), None),
    ],
)
def test_how_long_a_document_is_kept(members, seconds):
    assert seconds_to_keep({"version": 1, "issuers": {}, **members}, 1000) == seconds


def test_a_key_in_redis_expires_unless_it_has_tokens(provider):
    redis, stores = pytest.importorskip("redis"), pytest.importorskip("sansmcp.oauth.redis")
    with redis_server() as server, redis.Redis.from_url(server.url) as raw, closing(stores.RedisStore(raw)) as store:
        ada, key = OAuth(store=store, redirect_uri=BACK).for_user("ada"), "sansmcp:oauth:user:ada"
        page = ada.begin_sign_in(provider.url)
        assert 60 < raw.ttl(key) <= 360
        ada.finish_sign_in(provider.browse(page))
        ada.begin_sign_in(provider.url)
        assert raw.ttl(key) == raw.ttl("sansmcp:oauth") == -1
        ada.forget(provider.url)
        assert 0 < raw.ttl(key) <= 60


def test_a_users_file_goes_at_another_users_save(provider, tmp_path, monkeypatch):
    auth = OAuth(store=tmp_path / "oauth.json", redirect_uri=BACK)
    left, busy, signed_in, later = users = [auth.for_user(name) for name in ("left", "busy", "signed in", "later")]
    pages = [user.begin_sign_in(provider.url) for user in users]
    signed_in.finish_sign_in(provider.browse(pages[2]))
    assert all(user.store.path.exists() for user in users)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 361)
    with busy.store.lock():
        later.begin_sign_in(provider.url)
    assert [user for user in users if not user.store.path.exists()] == [left]
    later.begin_sign_in(provider.url)
    assert [user for user in users if not user.store.path.exists()] == [left, busy]
