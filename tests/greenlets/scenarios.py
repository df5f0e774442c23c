"""What must hold under gevent, as a program: `scenarios.py first` patches before it imports sansmcp, and `last` after.

One that stalls the hub hangs, and its caller's timeout says so.
"""

import importlib
import os
import pkgutil
import sys
import time

from gevent import monkey

if sys.argv[1] == "first":
    monkey.patch_all()

import gevent

import sansmcp
from sansmcp.oauth import MemoryStore
from sansmcp.oauth.access import StoreAccess
from sansmcp.testing import ScriptedServer, steps
from tests.adapters.support import obedient, our_threads, running

LAYERS = "runtime", "links", "transports", "clients", "groups", "identities", "oauth"
LEFT_OUT = "trio", "windows", "winjob", "fetch", "redis", "signatures"  # for other systems, extras or type checkers
for found in pkgutil.walk_packages(sansmcp.__path__, "sansmcp."):
    if found.name.split(".")[1] in LAYERS and not found.name.endswith(LEFT_OUT):
        importlib.import_module(found.name)


class SlowStore(MemoryStore):
    def load(self):
        time.sleep(0.01)
        return super().load()


made_early = StoreAccess(SlowStore())
if sys.argv[1] == "last":
    monkey.patch_all(ssl=False)  # gevent warns if `ssl` was imported first; sansmcp does no I/O through it

SCENARIOS = []


def times_out(call, *arguments):
    try:
        call(*arguments, read_timeout_seconds=0.1)
    except sansmcp.RequestTimeoutError:
        return True
    return False


def at_once(function, items):
    return [job.get() for job in [gevent.spawn(function, item) for item in items]]


@SCENARIOS.append
def no_module_has_kept_a_name_that_gevent_replaces():
    harmless = {("threading", "Event"), ("threading", "RLock")}  # they look up their own locks when they are made
    replaced = [
        old for module, names in monkey.saved.items() for name, old in names.items() if (module, name) not in harmless
    ]
    ours = [
        module for name, module in sys.modules.items() if name.startswith(tuple(f"sansmcp.{each}" for each in LAYERS))
    ]
    kept = [
        f"{module.__name__}.{name}"
        for module in ours
        for name, value in vars(module).items()
        if callable(value) and any(value is old for old in replaced)
    ]
    assert kept == [], kept


@SCENARIOS.append
def a_server_that_logs_is_served_and_timed_out():
    with open(os.devnull, "w") as log, sansmcp.SyncClient(sansmcp.stdio_client(obedient(), errlog=log)) as client:
        assert client.call_tool("os.write(2, b'one line')").text == "8"
        assert at_once(lambda n: client.call_tool(n).text, "123") == list("123")
        child = int(client.call_tool("os.getpid()").text)
        assert times_out(client.call_tool, "os.write(2, b'half a') and time.sleep(0.5)")
    assert not running(child)


@SCENARIOS.append
def a_log_that_nobody_reads_stops_nothing():
    unread, log = os.pipe()
    with sansmcp.SyncClient(sansmcp.stdio_client(obedient(), errlog=log)) as client:
        for _ in range(3):
            assert client.call_tool("sys.stderr.write('x' * 100_000)").text == "100000"
    os.close(unread)


@SCENARIOS.append
def a_flood_leaves_other_greenlets_their_turns():
    with sansmcp.SyncClient(obedient(), timeouts=sansmcp.Timeouts(shutdown=0.1)) as client:
        reports = []
        flood = "any(progress() for _ in iter(int, 1))"
        call = gevent.spawn(client.call_tool, flood, progress_callback=lambda *report: reports.append(report))
        while not reports:
            gevent.sleep(0.001)
        for _ in range(5):
            gevent.sleep(0.001)
        assert not call.ready()
        call.kill()


@SCENARIOS.append
def a_fork_leaves_the_parent_its_answers():
    with sansmcp.SyncClient(obedient()) as client:
        until_closed, held = os.pipe()
        if not (fork := os.fork()):
            os.close(held)
            gevent.socket.wait_read(until_closed)
            os._exit(0)
        for _ in range(50):
            assert client.call_tool("time.sleep(0.001)", read_timeout_seconds=20).text == "null"
        os.close(held)
        os.waitpid(fork, 0)


@SCENARIOS.append
def a_group_is_served_and_timed_out():
    hangs = ScriptedServer(script=[steps.Silence()])
    with sansmcp.SyncClientGroup({"child": obedient(), "hangs": hangs}, wait_seconds=60) as group:
        assert group.client("child").call_tool("1").text == "1"
        assert times_out(group.client("hangs").call_tool, "echo")


@SCENARIOS.append
def many_users_are_served_and_timed_out():
    server = ScriptedServer(script=[*[steps.Reply("hello")] * 3, steps.Silence()])
    with server.listening() as url, sansmcp.SyncIdentities(url.replace("127.0.0.1", "localhost")) as users:
        assert (
            at_once(lambda name: users.for_user(name, auth=lambda: name).call_tool("echo").text, "abc") == ["hello"] * 3
        )
        assert times_out(users.for_user("a").call_tool, "echo")
        users.for_user("a").close()


@SCENARIOS.append
def a_store_that_was_made_before_the_patch_takes_turns():
    at_once(lambda name: made_early.update(lambda document: document.update({name: 1})), "ab")
    assert made_early.store.load() == {"a": 1, "b": 1}


for scenario in SCENARIOS:
    print(scenario.__name__, flush=True)
    scenario()
while our_threads():
    gevent.sleep(0.01)
