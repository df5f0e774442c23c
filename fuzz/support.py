"""What the targets share."""

import gc
import json
from itertools import cycle

from sansmcp_core import Config, Limits
from sansmcp_core.machine.port import FullPort

JSON_WORDS = [
    b'{"jsonrpc":"2.0",', b'"jsonrpc":"2.0"', b'"id":1', b'"id":"2"', b'"id":null', b'"result":{}', b'"result":',
    b'"error":', b'"method":"ping"', b'"params":{', b"null", b"true", b"NaN", b"1e999", b"\\ud800", b"[[[[", b"]]]]",
    b"\xef\xbb\xbf", b"\r\n", b"{\n", b"\n}\n",
]  # fmt: skip


def chunks(data, sizes):
    """`data` in pieces, whose lengths are one more than the bytes of `sizes`, taken in turn."""
    position = 0
    for size in cycle(sizes or b"\0"):
        if position >= len(data):
            return
        yield data[position : position + size + 1]
        position += size + 1


def held_bytes(parser):
    """The size of all the buffers among an object's attributes."""
    members = gc.get_referents(parser)
    members += [value for member in members if type(member) is dict for value in member.values()]
    return sum(len(member) for member in members if isinstance(member, bytes | bytearray))


class Notes:
    """Stands for a machine, and notes what a parser tells it in a form that can be compared."""

    def __init__(self, strict=False, **limits):
        self.port = FullPort(Config(strict=strict, limits=Limits(**limits)))
        self.told = []

    def deliver(self, message, via=None):
        self.told.append(("message", json.dumps(message)))

    def failed(self, id, error):
        assert error.message.isprintable()
        self.told.append(("failed", id, error.message))

    def broke_rule(self, kind, text, id=None):
        assert text.isprintable()
        self.told.append(("broke_rule", id, text))

    @property
    def messages(self):
        return [note[1] for note in self.told if note[0] == "message"]
