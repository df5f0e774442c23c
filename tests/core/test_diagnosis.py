"""`doctor`'s findings, on virtual time."""

import json

import pytest

from sansmcp_core import Config, Diagnosis, HttpError, MCPError, ServerError, Warned, models, requests
from sansmcp_core.testing import ScriptedServer, World
from tests.core.test_negotiation import HANDSHAKE, PROBE, probing, racing
from tests.core.test_workarounds import get_past
from tests.core.wire import CAPABILITIES, D, E, Wire, greeting, tool

FIRST_PAGES = {
    "tools": (requests.list_tools, "tools"),
    "resources": (requests.list_resources, "resources"),
    "resource templates": (requests.list_resource_templates, "resource_templates"),
    "prompts": (requests.list_prompts, "prompts"),
}


def examine(revision, transport, **options):
    config = Config(trace=True)
    world = World(ScriptedServer(revision), transport, config=config, **options)
    diagnosis = Diagnosis(config, is_process=transport == "stdio")
    connecting = world.session.connect(world.now)
    world.run(connecting)
    try:
        for what in diagnosis.lists(connecting.result().server_capabilities):
            request, items = FIRST_PAGES[what]
            began = world.now
            diagnosis.listed(what, len(getattr(world.call(request()), items)), world.now - began)
    except MCPError as error:
        diagnosis.failed(error)
    world.close()
    return report(world, diagnosis)


def report(driver, diagnosis=None):
    diagnosis = diagnosis or Diagnosis(is_process=driver.over == "stdio")
    for event in driver.events:
        diagnosis.observe(event)
    return diagnosis.report()


def texts(found):
    return [step["text"] for step in found["steps"]]


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize(("revision", "reason"), [(E, "the newest"), (D, "does not know server/discover")])
def test_a_sound_server(revision, reason, transport):
    found = examine(revision, transport)
    assert (found["state"], found["revision"], found["advice"]) == ("ok", revision, [])
    assert reason in found["reason"]
    assert (texts(found)[0] == "started the process") == (transport == "stdio")
    assert any(text.startswith("listed tools: ") for text in texts(found))


def test_a_gateway_that_forbids_the_probe():
    def gateway(request):
        return (403, {}, b"Not on the list") if b"server/discover" in request.body else None

    found = examine(D, "http", routes={World.URL: gateway})
    assert texts(found)[0] == f"server/discover was forbidden: {World.URL} answered HTTP 403 Forbidden"
    assert (found["state"], found["warnings"]) == ("flawed", [])
    assert found["departures"] == ["server/discover was forbidden, though initialize is allowed"]


@pytest.mark.parametrize(
    ("page", "words"),
    [({"nextCursor": ""}, "gives the cursor '' again"), ({"_meta": {"a": float("nan")}}, "NaN or Infinity")],
)
def test_what_the_client_passes_over_without_a_warning(page, words):
    wire, diagnosis = Wire(trace=True), Diagnosis()
    wire.connect()
    wire.greet(D, CAPABILITIES)
    for cursor in None, "":
        wire.submit(requests.list_tools(cursor=cursor))
        wire.serve("tools/list", {"tools": [tool()], **page})
    report(wire, diagnosis)
    diagnosis.listed("tools", 1, 0)
    assert any(words in each for each in diagnosis.report()["departures"])


def test_the_error_is_told_once():
    found = examine(D, "http", routes={World.URL: lambda request: (401, {}, b"")})
    assert (found["state"], texts(found), len(found["errors"])) == ("failed", ["failed"], 1)


@pytest.mark.parametrize(
    ("obstacle", "advice"),
    [("hung up on", 'mode="legacy"'), ("a list", 'mode="2025-03-26"'), ("capabilities", "Upgrade the server's SDK")],
)
def test_each_workaround_is_a_departure_with_advice(obstacle, advice):
    found = report(get_past(obstacle)[0])
    assert (len(found["departures"]), [advice in each for each in found["advice"]]) == (1, [True])


def test_an_ignored_probe_and_what_each_step_took():
    wire, _, _, handshake = racing()
    wire.wait(2)
    wire.reply(handshake, greeting())
    wire.wait(1)
    found = report(wire)
    assert [step["seconds"] for step in found["steps"]] == [0, 3, 2, 0.25]
    assert found["departures"] == ["server/discover had no answer, where an error should answer it"]


def test_a_servers_words_cannot_pass_for_a_finding():
    wire, _ = probing()
    error = {"code": -32601, "message": "no answer at all; started again; trying HTTP+SSE"}
    wire.send({"jsonrpc": "2.0", "id": wire.take(PROBE)["id"], "error": error})
    wire.serve(HANDSHAKE, greeting())
    wire.events.append(Warned("It wrote to standard output", kind="ping"))
    assert (report(wire)["departures"], report(wire)["advice"]) == ([], [])


def test_stray_output_is_a_warning_with_advice():
    wire, _ = probing()
    wire.write(b"Starting\n")
    wire.greet(D)
    found = json.loads(json.dumps(report(wire)))
    assert (len(found["warnings"]), found["departures"]) == (1, [])
    assert found["advice"][0].startswith("Standard output may carry only messages")


def test_what_a_failed_listing_means():
    diagnosis = Diagnosis()
    declared = models.ServerCapabilities.from_wire({"resources": {}, "tools": {}})
    assert diagnosis.lists(declared) == ["tools", "resources", "resource templates"]
    diagnosis.listed("tools", ServerError(-32603, "Oops"), 0)
    for what in "resources", "resource templates":
        diagnosis.listed(what, ServerError(-32601, "no"), 0)
    with pytest.raises(HttpError):
        diagnosis.listed("tools", HttpError("Sign in", 401), 0)
    found = diagnosis.report()
    assert found["departures"] == ["The server declares resources, and cannot list them"]
    assert found["errors"] == ["Listing the tools failed: Oops"]


def test_a_silent_first_start_is_not_blamed_on_the_probe():
    wire, _, _, _ = racing()
    wire.until_sent()
    wire.serve(HANDSHAKE, greeting("2025-06-18"))
    found = report(wire)
    assert (found["state"], [each[:22] for each in found["advice"]]) == ("ok", ["If it is slow to start"])
    assert found["reason"].startswith("the first start never answered")


def test_an_echo_is_not_called_a_banner():
    wire, _ = probing()
    wire.send(wire.take(PROBE))
    assert (len(report(wire)["warnings"]), report(wire)["advice"]) == (1, [])
