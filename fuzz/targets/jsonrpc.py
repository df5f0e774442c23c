"""JSON-RPC parsing and salvage.

Invariants: valid JSON within the depth limit is delivered once, as `json` reads it, and survives `dump` and `plain`;
nothing deeper is ever delivered; anything else but blank space is reported, in one printable line; a reply is still
found behind a banner; and a reply that is cut short delivers no part of itself and fails no call but its own.
"""

import json

from fuzz.support import JSON_WORDS, Notes
from sansmcp_core import UsageError
from sansmcp_core.machine import framing
from sansmcp_core.protocol.encoding import dump
from sansmcp_core.protocol.jsonrpc import TooDeepError, plain

WORDS = JSON_WORDS
DEPTH = 6


def depth(value):
    members = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
    return 1 + max(map(depth, members)) if members else 0


def read(data, strict=False, max_depth=DEPTH):
    notes = Notes(strict, max_depth=max_depth)
    framing.receive(data, notes.port, notes)
    return notes


def check(data):
    notes = read(data)
    assert read(bytearray(data)).told == notes.told
    assert all(depth(json.loads(message)) <= DEPTH for message in notes.messages)
    assert notes.told or not data.decode("utf-8-sig", "replace").strip()
    assert read(data, strict=True).messages == notes.messages  # `strict` only adds complaints
    try:
        value = json.loads(data.decode())
        too_deep = depth(value) > DEPTH
    except (ValueError, RecursionError):
        assert not notes.told or any(note[0] != "message" for note in notes.told)
        return
    if too_deep:
        assert not notes.messages and "max_depth" in notes.told[0][2]
        try:
            plain(value, DEPTH, nan=True)
        except TooDeepError:
            return
        raise AssertionError("too deep for a wire, but not for memory")
    assert notes.told == [("message", json.dumps(value))]
    assert json.dumps(plain(value, DEPTH, nan=True)) == json.dumps(value)
    try:
        line = dump(value)
    except UsageError:
        assert "NaN" in json.dumps(value) or "Infinity" in json.dumps(value)
        return
    assert line.isascii() and b"\n" not in line and read(line).told == notes.told
    check_as_a_result(value)


def check_as_a_result(value):
    for reply in ({"jsonrpc": "2.0", "id": 77, "result": value}, {"result": value, "jsonrpc": "2.0", "id": 77}):
        line = dump(reply)
        assert read(b"loading... " + line, max_depth=DEPTH + 1).messages == [json.dumps(reply)]
        [cut] = read(line[:-1], max_depth=DEPTH + 1).told
        assert cut[:2] == ("failed", 77) or cut[:2] == ("broke_rule", None)
