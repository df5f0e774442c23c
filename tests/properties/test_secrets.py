"""One rule for secrets: wherever one comes from, and however a server repeats it, it is on no way out but a result."""

import json
import tempfile
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings, strategies as st

from sansmcp.runtime.callbacks import TracedMessage
from sansmcp.testing import Recorder
from sansmcp_core import (
    Bearer,
    Http1,
    Notified,
    Process,
    Question,
    Redactor,
    ServerError,
    Streamable,
    Traced,
    UsageError,
)
from sansmcp_core.protocol import redaction
from tests.core.bindings.rig import MODERN, URL, HttpRig, StdioRig, log, refusal, reply, said, text
from tests.oauth import hosted

MARKS = "ZQ7J", "XV9K"  # every secret holds both, and no spelling changes them
ODD = st.text("ab1+/=&%<'\"\\-_.~!", max_size=6)
SECRETS = st.builds(lambda start, middle: f"{start}{MARKS[0]}k3y9{middle}k3y9{MARKS[1]}", ODD, ODD)
SPELLINGS = st.sampled_from(
    [
        str,
        repr,
        quote,
        quote_plus,
        lambda secret: quote(quote(secret, ""), ""),
        lambda secret: json.dumps({"seen": secret}),
        lambda secret: json.dumps(json.dumps({"seen": secret})),
    ]
)


def over_http(url=URL, http=None, headers=None, **config):
    return HttpRig(Streamable(url, http or Http1(), headers=headers), mode=MODERN, trace=True, **config)


def over_stdio(*args, **env):
    return StdioRig(Process(["server", *args], env), trace=True).modern()


# Each gives a client that holds the secret, and the options of its call.
SOURCES = {
    "a header": lambda secret: (over_http(headers={"X-Shop": secret}), {}),
    "a cookie": lambda secret: (over_http(headers={"Cookie": f"a=1; b={secret}"}), {}),
    "a query": lambda secret: (over_http(f"{URL}?k={quote(secret, '')}"), {}),
    "a path": lambda secret: (over_http(f"https://a.test/s/{quote(secret, '')}/mcp"), {}),
    "a password in the URL": lambda secret: (over_http(f"https://me:{quote(secret, '')}@a.test/mcp"), {}),
    "a token function": lambda secret: (over_http(http=Bearer(Http1())), {}),
    "a call's header": lambda secret: (over_http(), {"headers": {"Authorization": f"Bearer {secret}"}}),
    "an argument": lambda secret: (over_http(), {"arguments": {"user": {"password": secret}}}),
    "JSON in an argument": lambda secret: (over_http(), {"arguments": {"body": json.dumps({"api_key": secret})}}),
    "the application": lambda secret: (over_http(secrets=Redactor([secret])), {}),
    "a variable": lambda secret: (over_stdio(API_KEY=secret), {}),
    "JSON in a variable": lambda secret: (over_stdio(HEADERS=json.dumps({"Authorization": f"Bearer {secret}"})), {}),
    "an option": lambda secret: (over_stdio("--token", secret), {}),
    "a URL in a command": lambda secret: (over_stdio(f"https://a.test/{quote(secret, '')}/sse"), {}),
}


def answer(rig, how, words):
    """The server repeats `words` in a log message, and then in the way that it ends the call."""
    request = rig.take()
    is_http = isinstance(rig, HttpRig)
    id = request.id if is_http else request["id"]
    end = reply(id, text(words)) if how == "result" else refusal(id, -32603, words, {words: [words]})
    if how == "breaking":
        request.respond(503, words) if is_http else rig.exit(1, words)
    elif is_http:
        request.stream().event(log(words)).event(end).end()
    else:
        rig.print(words, log(words), end)


def recording_of(traced, secrets):
    with tempfile.TemporaryDirectory() as folder:
        with Recorder(path := Path(folder, "r")) as recorder:
            for event in traced:
                recorder(event.direction, TracedMessage.of(event, secrets, None))
        return path.read_text("utf-8")


@given(st.sampled_from([*SOURCES]), SECRETS, SPELLINGS, st.sampled_from(["result", "error", "breaking"]))
def test_a_secret_is_on_no_way_out_but_a_result(source, secret, spell, how):
    rig, options = SOURCES[source](secret)
    call = rig.call(**options)
    if rig.seen(Question):
        rig.answer(secret)
    answer(rig, how, words := f"refused {spell(secret)} again")
    assert said(call) == words if how == "result" else "refused" in str(call.error)

    secrets, traced = rig.session._port.secrets, rig.seen(Traced)
    ways_out = {
        "the error": repr((call.error, call.error and vars(call.error))),
        "a repr": repr((call.request, rig.opened)),
        "an event": repr([event for event in rig.events if not isinstance(event, Notified)]),
        "the recording": recording_of(traced, secrets),
        "the trace": repr([secrets.hide_message(event.message) for event in traced]),
    }
    for way, shown in ways_out.items():
        assert not any(mark in shown for mark in MARKS), f"{source} is in {way}: {shown}"


@pytest.mark.parametrize(
    ("owner", "name", "planted"),
    [
        (redaction, "_spellings", lambda secret: [secret]),
        (Redactor, "include", lambda self, other: None),
        (Redactor, "note_message", lambda self, message: None),
    ],
    ids=["one spelling", "a recorder that knows nothing", "an error that repeats an argument"],
)
def test_a_planted_leak_is_found(owner, name, planted, monkeypatch):
    monkeypatch.setattr(owner, name, planted)
    check = test_a_secret_is_on_no_way_out_but_a_result.hypothesis.inner_test
    with pytest.raises(AssertionError, match=" is in "):
        for source in SOURCES:
            check(source, "/".join(MARKS) + "k3y9k3y9", quote_plus, "error")


@settings(max_examples=20)
@given(st.lists(st.sampled_from(["call", "expire", "restart"]), max_size=5))
def test_no_token_that_a_run_has_held_is_in_an_error(steps):
    provider = hosted.Hosted()
    program = hosted.Program(provider, hosted.signed_in(provider))
    held = set()
    for step in [*steps, "call"]:
        if step == "expire":
            provider.time += 4000
        elif step == "restart":
            program.finish()
            program, held = hosted.Program(provider, program.store), set()
        else:
            program.echo()
            held |= {[*provider.access][-1], [*provider.refresh][-1]}

    def repeat_them(request):
        return 200, {}, refusal(json.loads(request.body)["id"], -32603, " ".join(held))

    provider.routes[hosted.URL] = repeat_them
    with pytest.raises(ServerError) as caught:
        program.call(hosted.ECHO)
    assert caught.value.message.split() == ["<hidden>"] * len(held)


def test_secrets_must_be_a_redactor():
    with pytest.raises(UsageError, match=r"Redactor\(\[\.\.\.\]\), not list"):
        over_http(secrets=["hunter2"])
