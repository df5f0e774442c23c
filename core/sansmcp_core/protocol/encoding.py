"""From JSON values to bytes.

This file has two shortcuts. Together they save a quarter of a call's CPU when many calls are in flight:

- `dump` uses `json.encoder.c_make_encoder`, which is not documented. `JSONEncoder` would call it anew for each message,
  and that costs half as much as encoding one.
- `CommonMeta` encodes the `_meta` that every modern request repeats once, and splices those bytes into each request.

Neither changes what a message means.
"""

import json
import re
from functools import lru_cache
from typing import Any

from .errors import UsageError
from .numbers import has_rounded, write_exactly

_FRACTION = re.compile(r"\.[0-9]")
_encoder = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False)
_make = json.encoder.c_make_encoder  # type: ignore[attr-defined]
_pieces = (
    _make(None, _encoder.default, json.encoder.encode_basestring_ascii, None, ":", ",", False, False, False)
    if _make  # PyPy lacks it
    else _encoder.iterencode
)


def dump(value: Any) -> bytes:
    """One line of ASCII JSON."""
    try:
        text = "".join(_pieces(value, False))
        may_have_floats = ("." in text and _FRACTION.search(text)) or "e-" in text or "e+" in text
        if may_have_floats and has_rounded(value):
            text = write_exactly(value, separators=(",", ":"))
        return text.encode()
    except MemoryError:
        raise
    except Exception as error:  # the encoder's refusal, or whatever a subclass of dict or list raised
        raise UsageError(f"The message cannot be sent as JSON: {error}") from None


_REQUEST = b'{"jsonrpc":"2.0","id":%d,"method":%b,"params":%b%b'
_dump_method = lru_cache(64)(dump)


class CommonMeta:
    """The members of `_meta` that go with every request. They are most of a small one, so they are encoded once."""

    def __init__(self, members: dict[str, Any]) -> None:
        self.members = members
        self._names = frozenset(members)
        self._ending = b"," + dump(members)[1:] + b"}}"  # closes `_meta`, `params` and the message

    def splice(self, request: dict[str, Any]) -> bytes | None:
        """The request encoded with these members added, or None if they cannot simply be put at its end.

        They can if `params` ends with a `_meta` that has members, and none of the same name.
        """
        params = request.get("params") or {}
        own = params.get("_meta")
        if type(own) is dict and own and next(reversed(params)) == "_meta" and self._names.isdisjoint(own):
            unclosed = dump(params)[:-2]
            return _REQUEST % (request["id"], _dump_method(request["method"]), unclosed, self._ending)
        return None
