"""What real servers print on their standard output, and the limits on it."""

import json

import pytest

from sansmcp_core import LimitError, Limits, ProtocolError, Received, StateLost
from sansmcp_core.bindings import lines
from tests.core.bindings.rig import StdioRig, encode, failure, log, reply, said, text

SMALL = Limits(max_message_bytes=1000)


def calling(**config):
    rig = StdioRig(**config).legacy()
    return rig, rig.call(), rig.take()["id"]


def id_last(id, result):
    """As JavaScript's SDK orders the members."""
    return {"result": result, "jsonrpc": "2.0", "id": id}


def drip(rig, data, size):
    for start in range(0, len(data), size):
        rig.feed(Received(1, data[start : start + size]))


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
@pytest.mark.parametrize("end", ["\n", "\r\n", " \n"])
def test_lines_end_at_lf_alone_however_they_are_cut(size, end):
    rig, call, id = calling()
    words = "é\u2028\u2029\x85😀"
    messages = (json.dumps(message, ensure_ascii=False) + end for message in (log("a"), reply(id, text(words))))
    drip(rig, "".join(messages).encode(), size)
    assert (said(call), rig.logs, rig.warnings) == (words, ["a"], [])


@pytest.mark.parametrize(
    "junk",
    [
        b"Server listening on stdio",
        b"caf\xe9 \xff",
        b"\x1b[32mINFO\x1b[0m\rforged line",
        b'{"level":"info","id":3,"msg":"started"}',
        b"{'id': 3, 'result': {}}",
        b"",
        b" \r",
        b"42",
        b"[]",
        b"{",
        b'got {"jsonrpc":"2.0","id":3,"method":"tools/call"}',
    ],
)
def test_junk_is_reported_and_skipped(junk):
    rig, call, id = calling()
    rig.print(junk, reply(id, text("ok")))
    assert said(call) == "ok" and not rig.inbox
    assert rig.warnings and all(warning.isprintable() for warning in rig.warnings)


def test_blank_lines_do_not_use_up_the_warnings_about_other_output():
    rig, _, _ = calling()
    rig.print(*[""] * 100, "junk")
    assert len(rig.warnings) == 11 and "blank line" in rig.warnings[0] and "junk" in rig.warnings[-1]


def test_warnings_are_rate_limited():
    rig, _, _ = calling()
    rig.print(*["junk"] * 100)
    assert len(rig.warnings) == 10 and rig.warnings[-1].endswith("not shown for a minute)")
    rig.wait(60)
    rig.print("junk")
    assert len(rig.warnings) == 11


@pytest.mark.parametrize(
    ("before", "after", "flaw"),
    [
        (b"loading...", b"", "stray output"),
        (b"[1/3] {50%} INFO: ", b" done", "stray output"),
        (encode(log("a")), b"", "stray output"),
        (b"\xef\xbb\xbf", b"", "not plain UTF-8"),
    ],
)
@pytest.mark.parametrize("strict", [False, True])
def test_a_reply_amid_other_output_ends_its_call(before, after, flaw, strict):
    rig, call, id = calling(strict=strict)
    rig.print(before + encode(reply(id, text("ok"))) + after)
    if strict:
        assert flaw in failure(call, ProtocolError, ran=True)
    else:
        assert said(call) == "ok" and flaw in rig.warnings[0]


def test_latin_1_in_a_reply_fails_its_call():
    rig, call, id = calling()
    rig.print(json.dumps(reply(id, text("café")), ensure_ascii=False).encode("latin-1"))
    assert "not UTF-8" in failure(call, ProtocolError, ran=True)


@pytest.mark.parametrize("indent", [2, "\t"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_reply_printed_over_many_lines(indent, newline):
    rig, call, id = calling()
    rig.print(json.dumps(reply(id, text("ok")), indent=indent).replace("\n", newline))
    assert (said(call), rig.warnings) == ("ok", ["The server printed JSON over several lines"])


@pytest.mark.parametrize("before", ["loading...", "\ufeff", "  "])
def test_a_reply_printed_over_many_lines_after_stray_output(before):
    rig, call, id = calling()
    rig.print(before + json.dumps(reply(id, text("ok")), indent=2))
    assert said(call) == "ok"


def test_a_labelled_log_entry_over_many_lines_is_not_taken_for_a_reply():
    rig, call, id = calling()
    rig.print("upstream said: " + json.dumps(reply(id, text("not yours")), indent=2))
    assert not call.done


@pytest.mark.parametrize(
    ("before", "indent", "after"),
    [("", None, ""), ("", None, "\r"), ("", None, "\\n"), ("", 2, ""), (json.dumps(log("a")), None, "")],
)
@pytest.mark.parametrize("strict", [False, True])
def test_a_reply_with_no_newline_after_it_is_not_waited_for(before, indent, after, strict):
    rig, call, id = calling(strict=strict)
    rig.print(before + json.dumps(reply(id, text("ok")), indent=indent) + after, end=b"")
    rig.wait(0.5)
    if strict:
        assert "no newline" in failure(call, ProtocolError, ran=True)
    else:
        assert said(call) == "ok" and "no newline" in rig.warnings[0]


def test_replies_framed_by_content_length():
    rig = StdioRig().legacy()
    for _ in range(2):
        call = rig.call()
        body = encode(reply(rig.take()["id"], text("ok")))
        rig.print(b"Content-Length: %d\r\n\r\n%b" % (len(body), body), end=b"")
        rig.wait(0.5)
        assert said(call) == "ok"


@pytest.mark.parametrize("shape", ["%s", '{"level":"info"}%s', f"[{json.dumps(log('a'))},%s]"])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_pause_inside_a_message_does_not_end_it(shape, indent):
    for cut in range(1, 250):
        rig, call, id = calling()
        data = encode(
            shape % json.dumps(reply(id, text("{}") | {"more": {}}), indent=indent if shape == "%s" else None)
        )
        rig.print(data[:cut], end=b"")
        rig.wait(10)
        rig.print(data[cut:])
        assert said(call) == "{}"


def test_a_line_that_comes_slowly_is_not_parsed_after_each_piece(monkeypatch):
    tries = []
    monkeypatch.setattr(lines, "_is_whole", tries.append)
    rig, _, _ = calling()
    for _ in range(100):
        rig.print('{"a":{}', end=b"")
        rig.wait(3)
    assert len(tries) == 3


@pytest.mark.parametrize(
    ("output", "flaw"), [("", "blank line"), ("junk", "not valid JSON"), ('{\n "a": 1\n}', "several lines")]
)
def test_strict_refuses_what_is_otherwise_skipped(output, flaw):
    rig, call, _ = calling(strict=True)
    rig.print(output)
    assert flaw in failure(call, ProtocolError, ran=True)


def test_nan_is_read_unless_strict():
    lenient, strict = calling(), calling(strict=True)
    for rig, _, id in (lenient, strict):
        rig.print(reply(id, {"content": [], "structuredContent": {"x": float("inf")}}))
    assert lenient[1].result().structured_content == {"x": float("inf")}
    assert "NaN or Infinity" in failure(strict[1], ProtocolError, ran=True)


def test_leading_space_is_valid_even_under_strict():
    rig, call, id = calling(strict=True)
    rig.print(b"  " + encode(reply(id, text("ok"))))
    assert said(call) == "ok"


@pytest.mark.parametrize("shape", [reply, id_last])
def test_a_reply_that_is_not_json_fails_its_call_at_once(shape):
    rig, call, id = calling()
    sibling = rig.call()
    rig.print(json.dumps(shape(id, text("?"))).replace("?", 'unescaped " quote'))
    assert "not valid JSON" in failure(call, ProtocolError, ran=True) and not sibling.done


def test_a_reply_cut_short_by_the_next_fails_its_own_call_alone():
    rig, cut, id = calling()
    whole = rig.call()
    rig.print(encode(reply(id, text("half of it")))[:-10] + encode(reply(id + 1, text("whole"))))
    assert said(whole) == "whole" and "not valid JSON" in failure(cut, ProtocolError, ran=True)


@pytest.mark.parametrize("shape", [reply, id_last])
@pytest.mark.parametrize("padding", [0, 2000])
def test_a_reply_inside_a_broken_or_oversized_one_is_not_taken_for_another_calls(shape, padding):
    rig, _, id = calling(limits=SMALL)
    other = rig.call()
    rig.print(encode(shape(id, {"upstream": reply(id + 1, text("not yours")), "pad": "x" * padding}))[:-1])
    assert not other.done


# Limits


@pytest.mark.parametrize("size", [1, 300, 5000])
@pytest.mark.parametrize("shape", [reply, id_last])
def test_the_size_limit_is_exact_and_spares_the_siblings(shape, size):
    rig, fits, id = calling(limits=SMALL)
    too_big, sibling = rig.call(), rig.call()
    room = 1000 - len(encode(shape(id, text(""))))
    for number, words in enumerate(("x" * room, "x" * (room + 1), "ok")):
        drip(rig, encode(shape(id + number, text(words))) + b"\n", size)
    assert (len(said(fits)), said(sibling), rig.warnings) == (room, "ok", [])
    assert failure(too_big, LimitError, ran=True) == (
        "The server sent a message over the size limit of 1,000 bytes (Limits.max_message_bytes)"
    )


def test_a_call_fails_as_its_reply_passes_the_limit_not_when_it_ends():
    rig, call, id = calling(limits=SMALL)
    rig.print(encode(reply(id, text("x" * 2000)))[:-20], end=b"")
    failure(call, LimitError, ran=True)


def test_an_oversized_notification_is_skipped():
    rig, call, id = calling(limits=SMALL)
    rig.print(log({"id": id, "result": "x" * 2000}), reply(id, text("ok")))
    assert said(call) == "ok" and "max_message_bytes" in rig.warnings[0]


@pytest.mark.parametrize("words", [["x" * 2000], ["x" * 100] * 20])
def test_the_limit_holds_for_a_reply_printed_over_many_lines(words):
    rig, call, id = calling(limits=SMALL)
    rig.print(json.dumps(reply(id, {"content": [], "structuredContent": {"words": words}}), indent=2))
    failure(call, LimitError, ran=True)


def test_an_endless_line_ends_the_connection(monkeypatch):
    monkeypatch.setattr(lines, "MAX_DISCARDED", 10_000)
    rig, call, _ = calling(limits=SMALL)
    drip(rig, b"x" * 11_000, 1000)
    assert not call.done
    drip(rig, b"x", 1)
    assert "max_message_bytes" in failure(call, LimitError, ran=True) and rig.seen(StateLost)


@pytest.mark.parametrize("shape", [reply, id_last])
@pytest.mark.parametrize(("depth", "fits"), [(200, True), (201, False), (100_000, False)])
def test_the_depth_limit_is_exact(shape, depth, fits):
    rig, call, id = calling()
    nest = "[" * (depth - 2) + "1" + "]" * (depth - 2)
    rig.print(json.dumps(shape(id, {"content": [], "more": "?"})).replace('"?"', nest))
    if fits:
        assert call.result().content == []
    else:
        assert failure(call, LimitError, ran=True).endswith("nested over 200 deep (Limits.max_depth)")
