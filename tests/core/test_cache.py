"""Results kept for their time to live."""

import pytest

from sansmcp_core import Limits, requests
from sansmcp_core.client.features import cache
from tests.core.wire import ACCEPT, ELICIT, SAID, D, connected, needs_input, tool

READ = requests.read_resource("a:/b")
EMPTY = {key: [] for key in ("contents", "tools", "prompts", "resources", "resourceTemplates")}


def fetched(wire, request=READ, **result):
    """Whether the server had to be asked."""
    call = wire.submit(request)
    if asked := not call.done:
        wire.serve(request.method, EMPTY | {"ttlMs": 10_000} | result)
    assert call.error is None
    return asked


@pytest.mark.parametrize(("ttl", "seconds"), [(10_000, 10), (500.0, 0.5), (10**400, 24 * 3600)], ids=str)
def test_a_result_is_fresh_for_its_ttl_and_a_day_at_most(ttl, seconds):
    wire = connected()
    assert fetched(wire, ttlMs=ttl)
    assert wire.session.deadline is None
    wire.wait(seconds - 0.25)
    assert not fetched(wire)
    wire.wait(0.25)
    assert fetched(wire)


@pytest.mark.parametrize("ttl", [None, 0, -5])
def test_without_a_ttl_nothing_is_kept(ttl):
    wire = connected()
    assert [fetched(wire, ttlMs=ttl), fetched(wire)] == [True, True]


@pytest.mark.parametrize("config", [{"cache": False}, {"revision": D}])
def test_nor_with_the_cache_off_or_in_the_handshake_era(config):
    wire = connected(**config)
    assert [fetched(wire), fetched(wire)] == [True, True]


def test_a_hit_needs_the_same_method_and_params():
    wire = connected()
    different = [READ, requests.read_resource("a:/c"), requests.list_tools(), requests.list_tools(cursor="1")]
    assert [fetched(wire, request) for request in different * 2] == [True] * 4 + [False] * 4


def test_refresh_stores_and_bypass_does_not():
    wire = connected()
    bypass, refresh = (requests.read_resource("a:/b", cache_mode=mode) for mode in ("bypass", "refresh"))
    order = [bypass, READ, bypass, refresh, READ]
    assert [fetched(wire, request) for request in order] == [True, True, True, True, False]
    fetched(wire, refresh, ttlMs=0)
    assert fetched(wire)


def test_trace_context_is_no_part_of_the_question():
    wire = connected()
    traced = requests.read_resource("a:/b", meta={"traceparent": "00-1-2-01", "tracestate": "a=b", "baggage": "c=d"})
    assert [fetched(wire, request) for request in (traced, traced, READ)] == [True, False, False]


def test_any_other_meta_neither_reads_nor_writes():
    wire = connected()
    french = requests.read_resource("a:/b", meta={"com.example/language": "fr"})
    assert [fetched(wire, request) for request in (french, READ, french)] == [True, True, True]


def test_what_needed_input_is_never_kept():
    wire = connected(elicitation=True)
    wire.submit(READ)
    wire.serve("resources/read", needs_input(who=ELICIT) | {"ttlMs": 10_000})
    wire.answer(wire.question(), ACCEPT)
    wire.serve("resources/read", EMPTY | {"ttlMs": 10_000})
    resumed = requests.read_resource("a:/b", request_state="s")
    assert [fetched(wire, request) for request in (resumed, resumed, READ)] == [True, True, True]


def test_one_caller_cannot_spoil_another_s_result():
    wire = connected()
    call = wire.submit(requests.list_tools())
    wire.serve("tools/list", {"tools": [tool()], "ttlMs": 1000})
    call.result().tools[0].input_schema.clear()
    assert wire.submit(requests.list_tools()).result().tools[0].input_schema == {"type": "object"}


@pytest.mark.parametrize(("scope", "kept"), [("public", True), ("private", False), (None, False)])
def test_new_credentials_void_all_but_public_results(scope, kept):
    wire = connected()
    fetched(wire, cacheScope=scope)
    wire.session._accounts.current.account.doubt()
    assert fetched(wire) != kept


@pytest.mark.parametrize(
    ("notification", "params", "voided"),
    [
        ("tools/list_changed", None, {"tools/list"}),
        ("prompts/list_changed", None, {"prompts/list"}),
        ("resources/list_changed", None, {"resources/list", "resources/templates/list"}),
        ("resources/updated", {"uri": "a:/b"}, {"resources/read"}),
        ("resources/updated", {"uri": "a:/b/part"}, {"resources/read"}),
        ("resources/updated", {"uri": "a:/inside"}, {"resources/read"}),
        ("resources/updated", {"uri": "a:/bc"}, set()),
    ],
)
def test_a_notification_voids_what_it_is_about(notification, params, voided):
    wire = connected()
    lists = requests.list_tools, requests.list_prompts, requests.list_resources, requests.list_resource_templates
    every = [READ, *(verb() for verb in lists)]
    for request in every:
        fetched(wire, request, contents=[{"uri": "a:/inside", "text": ""}])
    wire.notify(notification, params)
    assert {request.method for request in every if fetched(wire, request)} == voided


def test_and_a_fetch_in_flight():
    wire = connected()
    wire.submit(READ)
    wire.notify("resources/updated", {"uri": "a:/b"})
    wire.serve("resources/read", EMPTY | {"ttlMs": 10_000})
    assert fetched(wire)


def test_a_rejected_cursor_drops_every_page():
    wire = connected()
    fetched(wire, requests.list_tools())
    wire.submit(requests.list_prompts())
    wire.refuse("prompts/list")
    assert not fetched(wire, requests.list_tools())
    wire.submit(requests.list_tools(cursor="1"))
    wire.refuse("tools/list", -32602)
    assert fetched(wire, requests.list_tools())


def test_a_tool_that_the_kept_list_lacks_shows_it_to_be_stale():
    wire = connected(validate_tool_results=True)
    fetched(wire, requests.list_tools())
    wire.call("new")
    wire.serve("tools/call", SAID)
    wire.serve("tools/list", {"tools": [tool("new")]})
    assert fetched(wire, requests.list_tools())


def test_a_new_process_starts_with_nothing():
    wire = connected()
    fetched(wire)
    wire.die()
    wire.connect()
    wire.greet()
    assert fetched(wire)


def test_the_least_recently_used_makes_room():
    wire = connected(limits=Limits(max_cache_bytes=3000))

    def read(name, size=1000):
        return fetched(wire, requests.read_resource(f"a:{name}"), padding="x" * size)

    assert [read(name) for name in "abacab"] == [True, True, False, True, False, True]
    assert [read("huge", 4000), read("huge", 4000), read("a")] == [True, True, False]


def test_an_update_does_not_look_at_every_entry(monkeypatch):
    wire = connected()
    reads = [requests.read_resource(f"a:/{number:03}") for number in range(200)]
    assert all(fetched(wire, read) for read in reads)
    looks, covers = [], cache.covers
    monkeypatch.setattr(cache, "covers", lambda *uris: looks.append(uris) or covers(*uris))
    wire.notify("resources/updated", {"uri": "a:/007/part"})
    assert len(looks) == 1
    assert [read.params["uri"] for read in reads if fetched(wire, read)] == ["a:/007"]
