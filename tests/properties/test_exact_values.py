"""What is sent is what was given, and what is read is what was written; or else the call fails."""

import json
from copy import deepcopy
from decimal import Decimal

import pytest
from hypothesis import example, given, strategies as st

from sansmcp_core import LimitError, Limits, Progressed, ProtocolError, Question, Received, requests
from sansmcp_core.protocol.encoding import dump
from sansmcp_core.protocol.numbers import read_exactly, write_exactly
from tests.core.wire import ACCEPT, ELICIT, SAID, D, E, Wire, connected, failure, needs_input, tool
from tests.properties.support import examples

NUMBERS = st.from_regex(r"-?(0|[1-9][0-9]{0,22})(\.[0-9]{1,22})?([eE][-+]?[0-9]{1,3})?", fullmatch=True)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)
OBJECTS = st.dictionaries(st.text(max_size=3), JSON, max_size=3)
BYTE_CARRIERS = st.sampled_from(["stdio", "http body", "http event"])


def spoil(value):
    """Change every list and dict in it."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            spoil(item)
        value.update(spoiled=1) if isinstance(value, dict) else value.append("spoiled")


def answered(carrier, result, before=b"", **config):
    """A call whose reply has the bytes `result`."""
    wire = connected(over=carrier.split()[0], **config)
    call = wire.call()
    if wire.unread[0]["method"] == "tools/list":
        wire.serve("tools/list", {"tools": [tool()]})
    request = wire.take("tools/call")
    line = b'{"jsonrpc": "2.0", "id": %d, "result": %b}' % (request["id"], result)
    if carrier == "stdio":
        wire.write(before + line + b"\n")
    elif carrier == "http body":
        wire.http(request, 200, line)
    else:
        wire.notify("other", on=request)
        wire.handle(Received(wire.posts[request["id"]][0], b"data: %b\n\n" % line))
    return call


@examples(50)
@given(OBJECTS, JSON, st.sampled_from(["messages", "stdio"]))
def test_every_round_sends_what_the_verb_was_given(arguments, note, over):
    meta, answers = {"com.example/note": note}, {"who": deepcopy(ACCEPT)}
    expected = deepcopy((arguments, note))
    request = requests.call_tool("t", arguments, meta=meta, input_responses=answers)
    spoil([arguments, meta, answers])
    wire = Wire(over, validate_tool_results=False, elicitation=True)
    call = wire.submit(request)
    wire.greet()
    first = wire.serve("tools/call", needs_input(a=ELICIT, b=ELICIT))
    for question in wire.heard(Question):
        wire.answer(question, reply := deepcopy(ACCEPT))
        spoil(reply)
    second = wire.serve("tools/call", SAID)
    assert call.result().text == "hi"
    assert (first["inputResponses"], second["inputResponses"]) == ({"who": ACCEPT}, {"a": ACCEPT, "b": ACCEPT})
    for params in first, second:
        assert (params["arguments"], params["_meta"]["com.example/note"]) == expected


def test_later_pages_have_the_meta_and_headers_that_the_verb_was_given():
    meta, headers = {"com.example/for": ["ann"]}, {"x-user": "ann"}
    pages = requests.iter_tools(meta=meta, headers=headers)
    spoil([meta, headers])
    request = pages.next_request(Limits())
    assert (request.meta, request.headers) == ({"com.example/for": ["ann"]}, {"x-user": "ann"})


@examples(150)
@given(NUMBERS, BYTE_CARRIERS, st.booleans())
@example("1.00000000000000000001", "stdio", True)
@example("9.007199254740993", "stdio", False)
@example("1e400", "http body", True)
@example("3e-324", "http event", False)
@example("1e23", "stdio", False)
def test_a_number_is_read_with_the_digits_that_were_sent(digits, carrier, strict):
    sent = b'{"resultType": "complete", "content": [], "structuredContent": {"n": %b}}' % digits.encode()
    result = answered(carrier, sent, strict=strict).result()
    assert result.structured_content == {"n": json.loads(digits)}
    assert result.read_as(dict[str, Decimal]) == {"n": Decimal(digits)}
    assert json.loads(write_exactly(result.to_wire()), parse_float=Decimal)["structuredContent"]["n"] == Decimal(digits)
    if Decimal(digits) != int(Decimal(digits)):
        with pytest.raises(ValueError, match="expected an integer"):
            result.read_as(dict[str, int])
    elif abs(Decimal(digits)) < 1e300:
        assert result.read_as(dict[str, int]) == {"n": Decimal(digits)}


@examples(100)
@given(NUMBERS, st.sampled_from([0, 300]), st.booleans())
@example("9.007199254740993", 0, False)
@example("9007199254740993e0", 300, True)
@example("1E+400", 0, False)
@example("3e-324", 300, False)
def test_one_long_number_among_many_short_ones_keeps_its_digits(digits, at, strict):
    numbers = ["1.25"] * 300
    numbers.insert(at, digits)
    sent = b'{"resultType": "complete", "content": [], "structuredContent": {"n": [%b]}}' % ",".join(numbers).encode()
    result = answered("stdio", sent, strict=strict).result()
    assert result.read_as(dict[str, list[Decimal]]) == {"n": [*map(Decimal, numbers)]}


@examples(100)
@given(NUMBERS.filter(lambda digits: abs(Decimal(digits)) < 1e300))
@example("1.0000000000000001e-05")
@example("1.00000000000000000001e23")
def test_a_number_that_was_received_is_sent_on_and_saved_with_its_digits(digits):
    result = answered("stdio", b'{"content": [], "structuredContent": {"n": [%b]}}' % digits.encode()).result()
    arguments = requests.call_tool("t", result.structured_content).params["arguments"]
    assert json.loads(dump(arguments), parse_float=Decimal) == {"n": [Decimal(digits)]}
    saved = type(result).model_validate_json(result.model_dump_json())
    assert saved.read_as(dict[str, list[Decimal]]) == {"n": [Decimal(digits)]}


def test_a_cached_result_has_the_digits_of_a_fresh_one():
    wire = connected(E, "stdio")
    fresh = wire.submit(requests.read_resource("a:b"))
    result = b'{"contents": [], "ttlMs": 9000, "_meta": {"n": 12345678901234567.89}}'
    wire.write(b'{"jsonrpc": "2.0", "id": %d, "result": %b}\n' % (wire.take("resources/read")["id"], result))
    cached = wire.submit(requests.read_resource("a:b"))
    assert [write_exactly(call.result().meta["n"]) for call in (fresh, cached)] == ["12345678901234567.89"] * 2


@examples(100)
@given(JSON, st.sampled_from([None, 2]))
def test_ordinary_json_is_read_and_written_as_the_standard_library_does(value, indent):
    text = json.dumps(value, indent=indent)
    assert write_exactly(value, indent=indent) == text
    assert repr(read_exactly(text)) == repr(value)
    beside = json.dumps({None: value, "n": 0.1}, indent=indent)
    written = write_exactly({None: value, "n": read_exactly("0.10000000000000001")}, indent=indent)
    assert written == "0.10000000000000001".join(beside.rsplit("0.1", 1))


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_number_that_a_float_holds_is_a_plain_float(number):
    assert type(read_exactly(json.dumps(number))) is float


def test_a_long_number_serves_wherever_the_protocol_has_a_number():
    """C's "%.17g" writes 0.1 so."""
    wire = connected(D, "stdio")
    wire.call(progress_callback=print)
    token = wire.take("tools/call")["params"]["_meta"]["progressToken"]
    params = b'{"progressToken": %d, "progress": 0.10000000000000001}' % token
    wire.write(b'{"jsonrpc": "2.0", "method": "notifications/progress", "params": %b}\n' % params)
    assert [event.progress for event in wire.heard(Progressed)] == [0.1] and not wire.warnings()
    block = b'{"type": "text", "text": "", "annotations": {"priority": 0.10000000000000001}}'
    assert answered("stdio", b'{"content": [%b]}' % block).result().content[0].annotations.priority == 0.1


@pytest.mark.parametrize(("least", "fits"), [(0, True), (1, False)])
def test_a_long_number_is_checked_against_the_output_schema(least, fits):
    wire = connected(E, "stdio", validate_tool_results=True)
    listed = {"tools": [tool(outputSchema={"properties": {"n": {"type": "number", "minimum": least}}})]}
    wire.submit(requests.list_tools())
    wire.serve("tools/list", listed)
    call = wire.call()
    result = b'{"content": [], "structuredContent": {"n": 0.1234567890123456789}}'
    wire.write(b'{"jsonrpc": "2.0", "id": %d, "result": %b}\n' % (wire.take("tools/call")["id"], result))
    if not fits:
        wire.serve("tools/list", listed)
        failure(call, ProtocolError, "less than the minimum")
    assert call.done and (call.error is None) == fits and not wire.warnings()


@pytest.mark.parametrize(("depth", "fits"), [(16, True), (18, False)])
def test_a_long_number_does_not_change_how_deep_a_message_is(depth, fits):
    nested = b"[" * depth + b"0.1234567890123456789" + b"]" * depth
    call = answered("stdio", b'{"content": [], "structuredContent": {"n": %b}}' % nested, limits=Limits(max_depth=20))
    assert call.done and (call.error is None if fits else isinstance(call.error, LimitError))


@examples(150)
@given(st.binary(max_size=4) | st.text(max_size=2).map(str.encode), BYTE_CARRIERS, st.sampled_from([b"", b"caf\xe9 "]))
@example("\ufffd".encode(), "stdio", b"caf\xe9 ")
@example(b"\xed\xa0\x80", "http body", b"")
def test_a_reply_is_read_as_utf_8_or_fails_its_call(data, carrier, noise):
    data = bytes(byte for byte in data if byte >= 0x20 and byte not in b'"\\')
    call = answered(carrier, b'{"content": [{"type": "text", "text": "%b"}]}' % data, before=noise)
    try:
        text = data.decode()
    except UnicodeDecodeError:
        assert failure(call, ProtocolError, "not UTF-8").may_have_run
    else:
        assert call.result().text == text


def test_a_notification_that_is_not_utf_8_is_skipped():
    log = b'{"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info", "data": "\xe9"}}'
    for between in b"\n", b"":
        assert answered("stdio", json.dumps(SAID).encode(), before=log + between).result().text == "hi"


def test_a_request_that_is_not_utf_8_is_refused():
    wire = connected(D, "stdio", elicitation=True)
    wire.write(json.dumps({"jsonrpc": "2.0", "id": "q", **ELICIT}).encode().replace(b'age": "', b'age": "\xe9') + b"\n")
    [reply] = wire.unread
    assert reply["id"] == "q" and "not UTF-8" in reply["error"]["message"] and not wire.heard(Question)
