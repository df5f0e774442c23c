"""Reads what a tool says when it fails: whether it refused the call, or met a bug that its SDK then wrapped.

Every SDK turns an exception into a result with `isError`, so only the words tell the two apart.
"""

import json
import re
from collections.abc import Iterator

from sansmcp_core.protocol.errors import excerpt
from sansmcp_core.protocol.jsonrpc import Json

from .rules import Violation, broke
from .shapes import members, objects

LONGEST_READ = 4000  # characters of a failure's text
# Many servers catch their own exceptions, and give the words as an ordinary result.
UNMARKED_FAILURE = re.compile(
    r"(?i)\W{0,4}((\w+ )?\w*(error|exception):|error \w+ing\b|failed to |traceback \(most)"
    r'|\s*\{\s*("error":\s*("[^"]|\{\s*"|true)|"(success|ok)":\s*false|"status":\s*"error")'
)
# The errors that SDKs send when a tool's result breaks its output schema or the protocol's schema.
BAD_OUTPUT = re.compile(
    r"Output validation error|Invalid structured content for tool|has an output schema but no structured content"
    r"|validation errors? for \w+Output\b|validating tool output|Invalid tools/call result"
)
# What nobody writes for a caller to read. Most SDKs give an exception's message without its name.
BUG = re.compile(
    "|".join(
        [
            r"Traceback \(most recent call last\)|\n\s+at \S.{0,300}(:\d+\)?|:line \d+)$|goroutine \d+ \[|panicked at ",
            r"\b(Attribute|Type|Key|Index|Name|UnboundLocal|ZeroDivision|Recursion|Assertion|Reference)Error\b",
            r"\b(NullPointer|NullReference|ClassCast|IndexOutOfRange|\w{0,6}IndexOutOfBounds)Exception\b",
            r"object has no attribute '|object is not (subscriptable|iterable|callable)|unsupported operand type",
            r"name '\w+' is not defined|cannot access local variable|(list|tuple|string) index out of range",
            r"\(\) (got an unexpected keyword|missing \d+ required (positional|keyword-only)) argument",
            r"Cannot (read|set) propert(y|ies) .{0,80}of (undefined|null)|\w\.\w+ is not (a function|iterable)",
            r"nil pointer dereference|Object reference not set to an instance",
        ]
    ),
    re.MULTILINE,
)
# Another exception may be the author's way to refuse, and those that are left out here always are.
EXCEPTION = re.compile(r"\b(?!\w*(Validation|Tool|Mcp|MCP|Zod))[A-Z]\w{1,60}(Error|Exception)\b")
# All that the official Python SDK 2 and FastMCP say of an exception that the tool did not mean to raise.
MASKED = re.compile(r"Error (executing|calling) tool [^\s:]+")
# Words that servers use for an exception which they caught only to log it.
UNEXPECTED = re.compile(r"(?i)\b(unexpected|internal( server)?|unhandled) (error|exception)\b")
# A tool that runs its caller's code rightly answers with that code's exception.
TAKES_CODE = re.compile(r"(?i)(code|script|expression|command)$")


def failure_in(result: Json) -> str | None:
    """The start of what a tool's result says, if that is a failure."""
    texts = [text for block in objects(result.get("content")) if isinstance(text := block.get("text"), str)]
    text = "\n".join(each[:LONGEST_READ] for each in texts)[:LONGEST_READ]
    return text if result.get("isError") or UNMARKED_FAILURE.match(text) else None


def judge_failure(text: str, params: Json, subject: str) -> Iterator[Violation]:
    """`text` is how a tool failed, for a call that is valid by its input schema."""
    arguments = members(params, "arguments")
    given = json.dumps(arguments, default=str)

    def says(words: re.Pattern[str]) -> bool:
        return any(found[0] not in given for found in words.finditer(text))  # or it only repeats an argument

    lines = text.strip().splitlines()
    told = excerpt(lines[-1] if "Traceback (most" in text else " ".join(text.split()))
    if says(BAD_OUTPUT):
        yield broke("output-schema", subject, f"The server refused its own result: {told}")
    elif says(BUG) and not any(TAKES_CODE.search(name) for name in arguments):
        yield broke("exception", subject, f"A valid call met a bug: {told}")
    elif says(BUG) or says(EXCEPTION) or says(UNEXPECTED) or MASKED.fullmatch(text):
        yield broke("exception", subject, f"A valid call raised an exception: {told}", in_doubt=True)
