"""What a server says of itself: its hints, its optional arguments and its lists."""

import itertools
import json
import uuid
from datetime import datetime
from math import inf
from types import SimpleNamespace

import pytest

from sansmcp import MCPServer
from sansmcp.check import claims, reasons, run
from sansmcp.check.steps import Step
from sansmcp.check.values import Values
from sansmcp.testing import check_server
from sansmcp_core.inspection.claims import judge_omission
from tests.checking.bugs import LEGACY, MODERN, notebook

QUICK = {"seed": 1, "max_time": inf, "max_examples": 1, "timeout": 30}
READS, IDEMPOTENT = {"readOnlyHint": True}, {"idempotentHint": True}


def told(found):
    return [(each.rule, each.subject) for each in found]


def shop(hints, touch, show, reader="show"):
    """`touch` has these hints, and `show` is read-only. In a thread, a cancelled `touch` might run at any time."""
    server = MCPServer("shop")

    @server.tool(name="touch", annotations=hints)
    async def touching() -> str:
        touch()
        return "done"

    @server.tool(name=reader, annotations=READS)
    def showing() -> str:
        return str(show())

    return server


def watching(claim, reader="show"):
    return json.dumps([{"do": "tool", "name": "touch", "claim": claim, "using": [{"do": "tool", "name": reader}]}])


def growing(hints, reader="show"):
    basket = []
    return shop(hints, lambda: basket.append("book"), lambda: basket, reader)


@pytest.mark.parametrize(("rule", "hints"), [("read-only", READS), ("idempotent", IDEMPOTENT)])
def test_a_false_hint_is_found_and_replayed(rule, hints):
    [finding] = check_server(growing(hints), all_tools=True, **QUICK).findings
    assert (finding.rule, finding.subject, finding.is_confirmed) == (rule, "tools/call touch", True)
    assert finding.steps == (f"tool touch, to see whether it is {rule}, using: tool show",)
    assert told(check_server(growing(hints), replay=finding.case, **QUICK).findings) == told([finding])


def test_a_log_may_show_that_a_read_only_tool_was_called():
    report = check_server(growing(READS, "audit_log"), replay=watching("read-only", "audit_log"))
    assert (report.findings, told(report.warnings)) == ([], [("read-only", "tools/call touch")])


def innocents():
    calls, etag, lines, coin = [0], [uuid.uuid4()], [], itertools.cycle(["heads"] * 4 + ["tails"] * 4)
    yield "a clock", lambda: None, datetime.now
    yield "a counter of calls", lambda: calls.append(calls[-1] + 1), lambda: f"{calls[-1]} calls"
    yield "a new id at each call", lambda: etag.append(uuid.uuid4()), lambda: etag[-1].hex + "0"
    yield "a list of all calls", lambda: lines.append("touch"), lambda: lines.append("show") or lines
    yield "chance", lambda: None, lambda: next(coin)


@pytest.mark.parametrize("name", [name for name, _, _ in innocents()])
def test_what_changes_anyway_gives_no_alarm(name):
    [(touch, show)] = [rest for each, *rest in innocents() if each == name]
    report = check_server(shop(READS, touch, show), replay=watching("read-only"))
    assert (report.findings, report.warnings) == ([], [])


def test_what_grows_with_time_gives_no_alarm(monkeypatch):
    """Only the call of `touch` takes any, so `show` seems to change with it until `check` has waited as long."""
    ticks = []

    async def sleep(seconds):
        ticks.extend(["tick"] * seconds)

    monkeypatch.setattr(claims, "time", SimpleNamespace(monotonic=lambda: len(ticks)))
    monkeypatch.setattr(claims, "anyio", SimpleNamespace(sleep=sleep))
    report = check_server(shop(READS, lambda: ticks.append("tick"), lambda: ticks), replay=watching("read-only"))
    assert (report.findings, report.warnings, ticks) == ([], [], ["tick"] * 3)


def test_slow_steps_do_not_share_a_case_which_would_overrun_the_time():
    known, steps = claims.Claims(lambda _: Values({}), lambda _: False), [Step("tool", name) for name in "abcd"]
    for step, seconds in zip(steps, [0.1, 5, 0.1, 5], strict=True):
        known.note([(step, {})], seconds)
    assert [[each.name for each in step.using] for [step] in known.of_lists()] == [["a", "c"], ["b"], ["d"]]


@pytest.mark.parametrize("max_time", [20, 45])
def test_slow_calls_and_starts_leave_time_for_the_probes_and_overrun_by_one_at_most(max_time, monkeypatch):
    now, seconds = [0], {"tools/call": 1, "initialize": 2}

    def trace(_, message):
        now[0] += seconds.get(message.get("method"), 0)

    monkeypatch.setattr(run, "time", SimpleNamespace(monotonic=lambda: now[0]))
    options = {**QUICK, "max_time": max_time, "tools": ["search", "divide", "picture"]}
    report = check_server(notebook("", LEGACY), **options, client_options={"trace": trace})
    assert now[0] - seconds["initialize"] <= max_time + 1 and "unknown methods" in report.covered
    assert (report.findings, report.warnings, {*report.incomplete.values()}) == ([], [], {reasons.OUT_OF_TIME})


def test_a_value_of_the_users_is_never_left_out():
    server, given = MCPServer("mail"), set()

    @server.tool()
    def send(dry_run: bool = False) -> str:
        return str(given.add(dry_run))

    check_server(server, all_tools=True, values={"dry_run": [True]}, **QUICK)
    assert given == {True}


def test_an_idempotent_tool_may_change_things_at_its_first_call():
    basket = set()
    case = watching("idempotent")
    report = check_server(shop(IDEMPOTENT, lambda: basket.add("book"), lambda: basket), replay=case, **QUICK)
    assert (report.findings, report.warnings, basket) == ([], [], {"book"})


@pytest.mark.parametrize(
    ("bug", "revision", "warnings"),
    [
        ("needs a limit", MODERN, [("not-optional", "tools/call search")]),
        ("adds a resource in silence", LEGACY, [("unannounced", "resources/list")]),
        ("adds a resource", LEGACY, []),
        ("has pages that overlap", LEGACY, [("paging", "resources/list")]),
        ("turns its tools about", MODERN, [("paging", "tools/list")]),
        ("turns its tools about", LEGACY, []),
    ],
)
def test_optional_arguments_and_lists(bug, revision, warnings, monkeypatch):
    if bug != "adds a resource":  # whose notice comes late
        monkeypatch.setattr(claims, "NOTICE_WAIT", 0)
    report = check_server(notebook(bug, revision), tools=["search"], **QUICK)
    assert (report.findings, told(report.warnings)) == ([], warnings)


@pytest.mark.parametrize(
    ("refusal", "is_told"),
    [
        ("Missing required argument: isbn", True),
        ("Error executing tool find: 'isbn'", True),
        ("isbn or title is required", False),
        ("Missing: isbn, title", False),
        ("isbn is required when lending", False),
        ("No book has that isbn", False),
        ("isbn_13 is required", False),
    ],
)
def test_only_a_plain_demand_shows_that_an_argument_is_not_optional(refusal, is_told):
    assert bool([*judge_omission("find", "isbn", ["title"], refusal)]) == is_told
