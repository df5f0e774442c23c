"""The planted bugs, and what `check` must say of each. `python -m tests.checking.bugs SEED...` times the search."""

import shlex
import sys
from contextlib import suppress
from pathlib import Path

from sansmcp import StdioServerParameters
from sansmcp.check.options import Options
from sansmcp.check.run import Run

SCRIPT = Path(__file__).with_name("planted.py")
LEGACY, MODERN = "2025-11-25", "2026-07-28"
FED = 'tool delete_note {"note_id": ""}, with ids from earlier results'
# bug: the rule, the revision that shows it, and the smallest case, where there is just one
BUGS = {
    "dies on Unicode": ("crash", LEGACY, None),
    "dies of invalid arguments": ("crash", MODERN, ["tool divide"]),
    "dies of an unknown tool": ("crash", LEGACY, ["tool sansmcp-check-no-such-name"]),
    "dies of a space in a template": ("crash", MODERN, ['template notes://tags/{tag} {"tag": " "}']),
    "dies of overlapping calls": ("crash", LEGACY, None),
    "dies of a cancellation": ("crash", MODERN, None),
    "hangs on empty text": ("hang", LEGACY, ['tool search {"query": ""}']),
    "divides by zero": ("internal-error", MODERN, ['tool divide {"a": 0, "b": 0}']),
    "fails on one enum member": ("internal-error", LEGACY, ['tool search {"query": "", "order": "colour"}']),
    "fails without an optional argument": ("internal-error", MODERN, ['tool search {"query": ""}']),
    "fails on a declined form": ("internal-error", LEGACY, ["tool greet, answering questions with: decline"]),
    "fails on a second delete": ("internal-error", MODERN, ['tool create_note {"title": ""}', FED, FED]),
    "fails once it is full": ("internal-error", LEGACY, ['tool create_note {"title": ""}'] * 6),
    "a prompt needs its optional argument": ("internal-error", LEGACY, ['prompt review {"topic": ""}']),
    "cannot complete nothing": ("internal-error", MODERN, None),
    "wraps an AttributeError": ("exception", LEGACY, ['tool divide {"a": -1, "b": 1}']),
    "wraps a bad result": ("output-schema", MODERN, ['tool search {"query": "", "limit": 2}']),
    "breaks its output schema": ("output-schema", MODERN, ['tool search {"query": "", "limit": 50}']),
    "omits structured content": ("output-schema", LEGACY, ['tool search {"query": ""}']),
    "gives a number as text": ("malformed", LEGACY, None),
    "a prompt has a role that there is not": ("malformed", MODERN, ['prompt review {"topic": ""}']),
    "lists a missing resource": ("unfetchable", LEGACY, ["resource notes://shelf/e"]),
    "lists a tool that it lacks": ("unfetchable", MODERN, ["tool picture"]),
    "refuses its own cursor": ("unfetchable", LEGACY, []),
    "pages for ever": ("endless-list", MODERN, []),
    "answers twice": ("answered-twice", LEGACY, None),
    "answers nobody": ("stray-answer", MODERN, ['tool divide {"a": 0, "b": -1}']),
    "has a result and an error": ("envelope", LEGACY, None),
    "reuses an id": ("reused-id", LEGACY, ["tool greet"] * 2),
    "progress goes back": ("progress-order", MODERN, ['tool export {"tags": ["", ""]}']),
    "progress follows the result": ("progress-late", LEGACY, ["tool export"]),
    "makes up a progress token": ("progress-token", MODERN, ["tool export"]),
    "logs undeclared": ("undeclared", LEGACY, None),
    "asks without the capability": ("undeclared", MODERN, ["tool greet, answering questions with: undeclared"]),
    "sends a request in the modern era": ("not-in-revision", MODERN, ["tool greet"]),
    "gives bad base64": ("base64", LEGACY, ["tool picture"]),
    "has a bad blob": ("base64", MODERN, None),
    "prints a banner": ("noise", LEGACY, []),
    "prints to stdout": ("noise", MODERN, ['tool search {"query": "", "limit": 1}']),
    "logs JSON to stdout": ("noise", LEGACY, ['tool search {"query": "", "order": "old"}']),
    "wants a handshake": ("wants-handshake", MODERN, ["tool picture"]),
    "refuses pings": ("ping", LEGACY, []),
    "prints as it exits": ("noise", LEGACY, ["exit"]),
    "holds a print back": ("noise", MODERN, ['tool search {"query": ""}', "exit"]),
    "makes a number of a text id": ("wrong-id", MODERN, ["probe digits as a text id"]),
    "dies of arguments as text": ("crash", LEGACY, ["probe arguments as text"]),
    "dies of an unknown method": ("crash", LEGACY, ["probe an unknown method"]),
    "ignores an unknown method": ("hang", MODERN, ["probe an unknown method"]),
    "answers an unknown notification": ("stray-answer", LEGACY, ["probe an unknown notification"]),
}
# tool: words of the bugs that lie in it. A test calls no other tool, which saves most of its time.
WHERE = {
    "search": "Unicode|empty text|enum|without an optional|output schema|structured|to stdout|bad result|a print",
    "divide": "Attribute|invalid arguments|by zero|number as text|twice|nobody|and an error|logs undeclared",
    "export": "overlapping|cancellation|progress",
    "picture": "handshake|base64|tool that it lacks",
    "greet": "declined|reuses|capability|modern era",
    "create_note": "full|second delete",
    "delete_note": "second delete",
}


def notebook(bug="", revision=None):
    return StdioServerParameters(sys.executable, ["-S", str(SCRIPT), revision or BUGS[bug][1], bug])


def command_line(bug="", revision=None):
    server = notebook(bug, revision)
    return shlex.join([server.command, *server.args])


class Found(Exception):
    pass


def until_found(server, **options):
    """The report of a run that ends once a finding is shrunk and confirmed."""

    def stop_if_found(*_):
        if run.report.findings:
            raise Found

    run = Run(server, Options(**options, on_progress=stop_if_found))
    with suppress(Found):
        run.complete()
    return run.report


def seconds_to_find(bug, seed):
    """With every tool and the usual options. None if it is missed."""
    report = until_found(notebook(bug), all_tools=True, seed=seed, max_time=15)
    return report.seconds if BUGS[bug][0] in [each.rule for each in report.findings] else None


if __name__ == "__main__":
    for seed in map(int, sys.argv[1:]):
        for bug in BUGS:
            print(seconds_to_find(bug, seed), f"seed {seed}", bug, sep="\t", flush=True)
