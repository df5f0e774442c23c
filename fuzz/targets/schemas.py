"""A server's schema and a value. The input is JSON, `[schema, value]`, or else a pattern on one line and then a text.

Invariants: a check ends within a few seconds of CPU, and under the runner's cap on memory, in a verdict or in one of
two errors; what it says is one short line; jsonschema-rs and our own checks agree; and a normalized schema means the
same as its source.
"""

import json
from time import process_time

from sansmcp_core import LimitError, Limits, ProtocolError, Schema
from sansmcp_core.jsonschema.checking import Check
from sansmcp_core.jsonschema.keywords import KEYWORDS
from sansmcp_core.jsonschema.meter import Meter
from sansmcp_core.jsonschema.patterns import Patterns
from sansmcp_core.jsonschema.reading import definitions_of
from sansmcp_core.protocol.jsonrpc import deeper_than

MOST_SECONDS = 10  # with the fuzzer's instrumentation, which makes each step far slower
LIMITS = Limits(max_schema_steps=20_000)
VALUES = {"schema": "{}", "schemas": '[{"$ref":"#"},{}]', "map": '{"a":{}}', "text": '"#"', "names": '["a"]'}
WORDS = [
    *(f'"{name}":{VALUES.get(keyword.holds, 1)},'.encode() for name, keyword in KEYWORDS.items()),
    *(b'{"$ref":"#"}', b'{"$ref":"#/$defs/a"}', b'"$id":"a",', b"null", b"true", b"[]", b"1e308", b"0.5", b"\\ud800"),
    *(b"(?=", b"(?<!", b"(?i)", b")*", b"){999}", b"{1,99}", b"[^", rb"\p{L}", rb"\w", rb"\1", rb"\b", rb"\u{1F600}"),
]


def parse(data):
    text = data.decode(errors="replace")
    try:
        source, value = json.loads(text, parse_constant=len)
    except (ValueError, TypeError, RecursionError):
        pattern, _, value = text.partition("\n")
        return {"pattern": pattern}, value
    return source, None if deeper_than(value, LIMITS.max_depth) else value


def judge(source, value, strict, skip_unusable):
    schema = Schema(source, LIMITS, strict=strict, skip_unusable=skip_unusable)
    flaw = schema.flaw(value)
    assert flaw is None or (flaw.isprintable() and len(flaw) < 2000)
    normalized = schema.normalized()
    own = Check(definitions_of(normalized), Patterns(strict), Meter(value, LIMITS.max_schema_steps))
    if "Infinity" not in json.dumps([source, value]):  # which is not JSON, and which the library takes for null
        assert (own.visit(normalized, value) is None) == (flaw is None)
    assert (Schema(normalized, LIMITS, strict=strict).flaw(value) is None) == (flaw is None)


def check(data):
    start = process_time()
    try:
        judge(*parse(data), strict=len(data) % 4 == 0, skip_unusable=len(data) % 2 == 1)
    except (LimitError, ProtocolError) as error:
        assert len(str(error)) < 20_000
    except RecursionError as error:  # `Schema` turns this into an error of its own, but `Check` does not
        assert error.__traceback__.tb_next.tb_next.tb_frame.f_code.co_name == "visit"
    assert process_time() - start < MOST_SECONDS
