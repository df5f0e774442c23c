"""A recording's lines, after its header, and playing them to a client that sends what was recorded.

Invariants: reading returns or raises `UsageError`; a byte order mark and CRLF change nothing; a file that is cut short
gives the start of what the whole one does; playing never raises, and answers no request that was not made.
"""

import json

from sansmcp.testing.recording import FIRST, HEADER, parse_recording
from sansmcp_core import Limits, UsageError
from sansmcp_core.protocol.jsonrpc import deeper_than
from sansmcp_core.server import Playback

from ..support import JSON_WORDS

WORDS = [
    *JSON_WORDS, b'{"sent":', b'{"received":', b'"progressToken":', b'"_meta":{', b"<redacted>", b'"initialize"',
    b'"tools/list"', b'"notifications/cancelled"', b'"requestId":', b'"io.modelcontextprotocol/subscriptionId":',
    b"<redacted-1>", b"<redacted-2>", b'"caller":', b'"connection":',
]  # fmt: skip


def read(data):
    return parse_recording(data, "file").get(FIRST, [])


def check(data):
    whole = b'%s\n%s\n{"sent": {}}' % (HEADER.encode(), data)  # so that no line of the input passes for a cut one
    try:
        entries = read(whole)
    except UsageError:
        return
    if deeper_than(entries, Limits().max_depth):
        Playback(entries)
        return  # no client sends such a message
    assert json.dumps(read(b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n"))) == json.dumps(entries)
    start = read(whole[: len(whole) * 2 // 3])
    assert json.dumps(start) == json.dumps(entries[: len(start)])

    playback, asked = Playback(entries), set()
    for direction, message in entries:
        if direction == "sent" and isinstance(message.get("method", ""), str):
            asked.add(json.dumps(message.get("id")))
            for reply in playback.receive(message):
                assert "method" in reply or json.dumps(reply["id"]) in asked
