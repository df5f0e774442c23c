"""Things going wrong. In each list of choices the mildest comes first, which is where shrinking leads."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import pairwise
from typing import Any

from attrs import evolve
from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy

from sansmcp_core.protocol.checks import check_choice
from sansmcp_core.protocol.errors import HEADER_MISMATCH, UNSUPPORTED_PROTOCOL_VERSION
from sansmcp_core.protocol.revisions import LATEST_LEGACY, MODERN
from sansmcp_core.testing import faults, steps
from sansmcp_core.testing.world import TRANSPORTS

# Around a hop, the probe's patience, a keep-alive, the HTTP timeouts, the start-up timeout and a call's.
SECONDS = (0.001, 0.002, 0.003, 0.005, 0.008, 0.3, 1, 3, 5, 31, 61, 200, 301)
SPELLS = (0.002, 0.01, 1, 5, 31, 301)
CHANNELS = (0, 1, 2)
ELSEWHERE = ("https://elsewhere.test/mcp", "https://mcp.test:8443/mcp", "http://mcp.test/mcp", "/nowhere")

# Choices are listed out, since one draw from a list costs a fraction of what building a fault from its parts does.
_ANYWHERE: list[list[faults.Fault]] = [
    [faults.Kill(), faults.Kill(1, "Traceback: boom"), faults.Kill(orphan=True)],
    [
        faults.Cut(channel, after, clean)
        for after in (0, 1, 30, 90, 150)
        for channel in CHANNELS
        for clean in (False, True)
    ],
    [faults.Lag(seconds, channel) for seconds in SPELLS for channel in (None, *CHANNELS)],
    [faults.Stall(seconds, channel) for seconds in SPELLS for channel in (None, *CHANNELS)],
    [faults.Refuse(seconds) for seconds in SPELLS],
    [faults.Hang(seconds) for seconds in SPELLS],
    [faults.Suspend(seconds) for seconds in SPELLS],
]
_BYTES: list[list[faults.Fault]] = [[faults.Split(sizes) for sizes in ((64,), (1, 100), (17,), (2, 3, 50), ())]]
_PIPES: list[list[faults.Fault]] = [[faults.Linger()]]
_HTTP: list[list[faults.Fault]] = [
    [faults.Expire()],
    [
        *(faults.Redirect(status) for status in (307, 308, 302)),
        *(faults.Redirect(307, place) for place in ELSEWHERE),
    ],
    [
        *(faults.Status(status) for status in (503, 500, 401, 202, 200)),
        # Not in a tool's words: a harmless request that is refused just as a call was passes for a forgotten session.
        *(faults.Status(status, body="No such route") for status in (404, 400)),
        faults.Status(429, headers={"retry-after": "1"}),
        *(faults.Status(status, forwarded=True) for status in (502, 504, 500)),
    ],
]
# The classic mishaps. Each row has an event, its fault, and up to which occurrence of the event it is tried.
_TOO_LONG = SPELLS[-1]  # for a call's timeout
_OUTAGE = (faults.Refuse(_TOO_LONG), faults.Kill())
_AT_A_TOOL_CALL: list[tuple[str, Any, int]] = [
    ("finished", faults.Kill(), 5),  # it ran, and the answer is lost
    ("finished", faults.Lag(_TOO_LONG), 5),  # it ran, and the answer is too late
    ("half-sent", faults.Cut(), 3),
    ("written", faults.Kill(), 3),  # it looks the same, and has not run
    ("finished", _OUTAGE, 3),
    ("finished", (faults.Wait(0), faults.Refuse(31), faults.Kill()), 5),  # it is answered, and the next is not sent
    ("started", faults.Cancel(), 5),
    ("waiting", faults.Cancel(), 8),
    ("asked", faults.Kill(), 2),
    ("asked", faults.Cancel(), 2),
]
_AT_AN_HTTP_TOOL_CALL: list[tuple[str, Any, int]] = [
    ("written", faults.Status(502, forwarded=True), 5),
    *(("written", faults.Status(status, forwarded=True), 2) for status in (504, 503, 500)),
    ("written", faults.Status(429, headers={"retry-after": "1"}), 2),
    ("written", faults.Expire(), 2),
]
_AT_ANY_REQUEST: list[tuple[str, Any, int]] = [  # such as those of connecting, and of a host that calls no tool
    ("written", _OUTAGE, 4),
    ("finished", faults.Lag(_TOO_LONG), 3),
]
_NTH = (1, 2, 3, 4, 5, 6, 8, 10)
_MEANWHILE: list[list[steps.ScriptStep]] = [
    [steps.Delay(seconds) for seconds in SECONDS],
    [steps.Progress(1), steps.Progress(2, 4)],
    [steps.Ask(), steps.Ask("roots"), steps.Ask(("sampling", "roots")), steps.Ask(()), steps.Ask(with_state=False)],
    [
        steps.Garbage(),
        steps.Garbage(b"caf\xe9"),
        steps.Garbage('{"level":"info","msg":"started"}'),
        steps.Notify("notifications/message", {"level": "info", "data": "working"}),
        steps.Notify("notifications/tools/list_changed"),
    ],
]
_ENDINGS: list[steps.ScriptStep] = [
    steps.Reply(),
    steps.Error(),
    steps.Silence(),
    steps.Crash(),
    steps.HangUp(),
    steps.Raw({"jsonrpc": "2.0", "id": ..., "result": None}),
    steps.Raw({"jsonrpc": "2.0", "id": ..., "error": "over quota"}),
]
# A handler that has done its work can answer with any status, and in the words of any refusal.
_REFUSALS: list[dict[str, Any]] = [
    {"code": -32001, "message": "Session not found"},
    {"code": -32000, "message": "Bad Request: No valid session ID provided"},
    {"code": HEADER_MISMATCH, "message": "Header mismatch"},
    *(
        {"code": UNSUPPORTED_PROTOCOL_VERSION, "message": "Unsupported version", "data": {"supported": [revision]}}
        for revision in (LATEST_LEGACY, *MODERN)
    ),
]
_BODIES: list[str | dict[str, Any]] = [
    "",
    "Session not found",
    {"detail": "Order 17 not found"},
    *({"jsonrpc": "2.0", "id": id, "error": error} for error in _REFUSALS for id in (..., None)),
]
_TELLING_STATUSES = (404, 400, 410, 401, 403, 429, 307, 405, 503, 200)
_STAND_INS: tuple[Any, ...] = (None, "", 0, -1, 1.5, True, [], {}, "1", [None], "\ud800", 2**64)


def schedules(transport: str | None = None, *, max_faults: int = 6) -> SearchStrategy[list[faults.Fault]]:
    """Lists of faults, most of them at events and some by the clock. Given a transport, only those that apply to it.

    `BreakStore` is not among them, since it needs a binding that signs in.

    A hundred examples try the usual mishaps at each of the first five tool calls, mostly one at a time. For longer
    runs, or a bug that takes several faults, raise Hypothesis's `max_examples`.
    """
    if transport is not None:
        check_choice("transport", transport, TRANSPORTS)
    classics = _classics(transport not in ("messages", "stdio"))
    kinds = [schedule[0] for schedule in classics if len(schedule) == 1 and schedule[0].nth == 1]
    another = st.sampled_from([evolve(kind, nth=nth) for nth in _NTH for kind in kinds])
    two_classics = st.builds(lambda first, second: [*first, second], st.sampled_from(classics), another)
    at_events = [*map(st.just, classics), two_classics, two_classics]
    ways: list[SearchStrategy[Any]] = [way.map(lambda whens: whens[:max_faults]) for way in at_events]
    ways.append(mixed_faults(transport, max_faults))
    # Hypothesis does not repeat an example, and there are fewer classics than its usual 100 examples. So if each is one
    # choice of one even draw, a run tries nearly all of them, and spends the rest on pairs and mixtures.
    return st.sampled_from(ways).flatmap(lambda way: way)


def mixed_faults(transport: str | None, max_faults: int) -> SearchStrategy[list[faults.Fault]]:
    """Faults of any kind, each at any event or after a `Wait`."""
    kinds = {None: _BYTES + _PIPES + _HTTP, "messages": _PIPES, "stdio": _BYTES + _PIPES}.get(transport, _BYTES + _HTTP)
    fault, method = _one_of(_ANYWHERE + kinds), st.sampled_from([None, "tools/call"])
    pause = st.sampled_from((0, *SECONDS))
    timed = st.builds(lambda wait, then: [faults.Wait(wait), then] if wait else [then], pause, fault)
    at_an_event = st.builds(faults.When, st.sampled_from(faults.EVENTS), fault, st.sampled_from(_NTH[:4]), method)
    parts = st.lists(timed | at_an_event.map(lambda when: [when]), max_size=max_faults)
    return parts.map(lambda parts: [each for part in parts for each in part])


def _classics(has_http: bool) -> list[list[faults.When]]:
    """Short schedules, since a host's first failure is often its last and hides any later fault."""
    tables = {"tools/call": _AT_A_TOOL_CALL + _AT_AN_HTTP_TOOL_CALL * has_http, None: _AT_ANY_REQUEST}
    once = [
        [faults.When(event, then, nth, method)]
        for method, table in tables.items()
        for event, then, last in table
        for nth in range(1, last + 1)
    ]
    twice = [  # the second strikes a retry, or the next call
        [faults.When("finished", then, nth), faults.When("finished", then, nth + 1)]
        for then in (faults.Kill(), faults.Lag(_TOO_LONG))
        for nth in (1, 2)
    ]
    return [[], *once, *twice]


def behaviours(*, max_steps: int = 3) -> SearchStrategy[list[steps.ScriptStep]]:
    """What a `ScriptedServer` might do with one request: up to `max_steps` steps, then some end."""
    meanwhile = st.lists(_one_of(_MEANWHILE), max_size=max_steps)
    ending = st.just(_ENDINGS[0]) | st.sampled_from(_ENDINGS) | responses()
    return st.tuples(meanwhile, ending).map(lambda parts: [*parts[0], parts[1]])


def responses() -> SearchStrategy[steps.Respond]:
    """A handler's answer with any status, most often one that could pass for a refusal to run the request."""
    statuses = st.sampled_from(_TELLING_STATUSES) | st.integers(200, 599)
    return st.builds(steps.Respond, statuses, st.sampled_from(_BODIES))


def chunkings(data: bytes) -> SearchStrategy[list[bytes]]:
    """Ways to split `data` into chunks, none of them empty."""
    if len(data) < 2:
        return st.builds(lambda: [data] if data else [])
    cuts = st.sets(st.integers(1, len(data) - 1)) | st.just(set(range(1, len(data))))
    return cuts.map(lambda cuts: [data[start:end] for start, end in pairwise([0, *sorted(cuts), len(data)])])


@st.composite
def near_valid(draw: st.DrawFn, values: SearchStrategy[dict[str, Any]]) -> dict[str, Any]:
    """One of `values` with one member left out, added, or given another type. Some of them are still valid."""
    value = deepcopy(draw(values))
    holder, key = draw(st.sampled_from([*_places(value), (value, "unknown")]))
    present = isinstance(holder, list) or key in holder
    if present and draw(st.booleans()):
        del holder[key]
    else:
        others = [each for each in _STAND_INS if not present or type(each) is not type(holder[key])]
        holder[key] = deepcopy(draw(st.sampled_from(others)))
    return value


def _one_of(kinds: list[list[Any]]) -> SearchStrategy[Any]:
    """Each kind is as likely as the next, however many choices it has."""
    return st.one_of([st.sampled_from(choices) for choices in kinds])


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])
