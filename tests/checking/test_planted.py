"""Each planted bug is found, shrunk, told once and reproduced. The runs are bounded by counts, and not by time."""

import re
from math import inf

import pytest

from sansmcp.testing import check_server
from sansmcp_core.inspection.claims import HINTS
from sansmcp_core.inspection.rules import DEMANDED
from tests.checking.bugs import BUGS, LEGACY, MODERN, WHERE, notebook, until_found
from tests.checking.planted_http import HTTP_BUGS

# One bug of each rule gets a whole run, which must find nothing else. The others' runs end at the finding.
WHOLE_RUNS = {rule: bug for bug, (rule, *_) in BUGS.items()}.values()
SHORT = {"all_tools": True, "seed": 1, "max_time": inf, "max_examples": 1}


def check(server, **options):
    return check_server(server, **SHORT | options)


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_found(bug):
    rule, _, smallest = BUGS[bug]
    options = {
        "tools": [tool for tool, words in WHERE.items() if re.search(words, bug)],
        "timeout": 2 if rule == "hang" else 30,
    }
    [finding] = (check_server if bug in WHOLE_RUNS else until_found)(notebook(bug), **SHORT, **options).findings
    assert (finding.rule, finding.is_confirmed) == (rule, True)
    assert smallest in (None, list(finding.steps))
    assert rule in [each.rule for each in check(notebook(bug), replay=finding.case, **options).findings]


def test_every_rule_has_a_planted_bug():
    """Those of the hints are in test_claims.py."""
    assert {rule for rule, *_ in (*BUGS.values(), *HTTP_BUGS.values())} | {*HINTS} >= DEMANDED


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_the_clean_server_has_no_finding(revision):
    report = check(notebook("", revision), max_examples=3)
    assert (report.findings, report.warnings, report.skipped, report.cut_short) == ([], [], {}, {})
    assert {"sequences", "overlapping calls", "cancellation", "paging", "completions"} < set(report.covered)


def test_the_run_goes_on_after_a_crash_and_shows_its_last_words():
    report = check(notebook("dies on Unicode"), tools=["search", "divide"])
    [finding] = report.findings
    assert finding.stderr == "Traceback: UnicodeEncodeError\n"
    assert len(finding.steps[0]) == len('tool search {"query": "é"}')
    assert report.covered["tool divide"] > 10


def test_what_is_only_advised_is_a_warning():
    report = check(notebook("accepts invalid arguments", MODERN), tools=["divide"])
    assert (report.findings, [each.rule for each in report.warnings]) == ([], ["accepts-invalid"])
