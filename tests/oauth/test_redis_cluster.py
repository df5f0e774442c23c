"""The Redis stores on a real cluster, where one command's keys must share a slot."""

import asyncio
import json
from contextlib import closing
from pathlib import Path
from secrets import token_hex

import pytest

from sansmcp import AuthError, OAuth
from sansmcp.testing import check_store
from tests.referees.redis_server import redis_cluster

redis = pytest.importorskip("redis")
stores = pytest.importorskip("sansmcp.oauth.redis")


@pytest.fixture(scope="module")
def nodes():
    with redis_cluster(3) as running:
        yield running


@pytest.fixture
def cluster(nodes):
    with redis.RedisCluster.from_url(nodes[0].url) as client:
        yield client


def test_a_cluster_behind_one_address_keeps_the_contract():
    with redis_cluster(1) as [node], closing(stores.RedisStore(node.url)) as store:
        asyncio.run(check_store(lambda: store))


def test_several_nodes_keep_the_contract(nodes, cluster):
    async def check():
        await check_store(lambda: stores.RedisStore(cluster, prefix="blocking"))
        async with redis.asyncio.RedisCluster.from_url(nodes[0].url) as client:
            await check_store(lambda: stores.AsyncRedisStore(client, prefix="async"))
            assert nodes[1].address in repr(stores.AsyncRedisStore(client))

    asyncio.run(check())
    assert all(cluster.dbsize(target_nodes=node) for node in cluster.get_primaries())


def test_the_keys_of_version_1_open(cluster):
    text, store = Path(__file__).with_name("store-v1.json").read_text(), stores.RedisStore(cluster)
    for key, its_store in (
        ("sansmcp:oauth", store),
        ("sansmcp:oauth:user:ada%20l@a.test", store.for_user("ada l@a.test")),
    ):
        cluster.set(key, text)
        with its_store.lock():
            assert its_store.load() == json.loads(text) and cluster.exists(f"{key}:lock")
            its_store.save({"saved": key})
        assert json.loads(cluster.get(key)) == {"saved": key}


def test_a_holder_that_is_overtaken_after_its_look_at_the_lock_cannot_save(cluster, monkeypatch):
    store = stores.RedisStore(cluster, prefix=(key := token_hex(4)))
    monkeypatch.setattr(redis.lock.Lock, "owned", lambda lock: cluster.set(key, '{"by": "the next"}'))
    with store.lock():
        store.load()
        with pytest.raises(TimeoutError, match="ran out"):
            store.save({"by": "the late"})
    assert store.load() == {"by": "the next"}


def test_the_url_of_one_node_among_several_is_explained(nodes, cluster):
    elsewhere = next(node for node in nodes if node.port != cluster.get_node_from_key("sansmcp:oauth").port)
    with closing(stores.RedisStore(elsewhere.url)) as store, pytest.raises(AuthError, match="a RedisCluster"):
        OAuth(store=store).has_tokens("https://mcp.test")
