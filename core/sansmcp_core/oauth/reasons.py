"""Finds a provider's reason in its error reply.

RFC 6749 has `error` and `error_description`, but providers also nest objects, send lists, use names of their own or
answer in plain text. Only fields whose names promise a reason are read, since another may hold a token.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from .metadata import Fields, text

MAX_DEPTH = 4
MAX_PARTS = 6
_REASON = re.compile(r"err|message|msg|desc|detail|title|reason|summary|cause|hint|^code$", re.IGNORECASE)
_REFERENCE = re.compile(r"(?:uri|url|link|id|token|codes)$", re.IGNORECASE)  # such as error_uri and errorId
_PAGE_TITLE = re.compile(r"<title[^<>]*>([^<>]*)</title", re.IGNORECASE)
_MAY_HOLD_CREDENTIALS = re.compile(r"""(?:token|secret)["']?\s*[=:]""", re.IGNORECASE)


def error_code(fields: Fields) -> str:
    """The code that is meant for programs, such as "invalid_grant"."""
    nested = fields.get("error")
    if isinstance(nested, dict):
        return text(nested, "code") or text(nested, "error")
    return text(fields, "error") or text(fields, "errorCode") or text(fields, "error_code")


def reason_in(value: Any) -> str:
    """The words in a parsed reply, with its code first. It is empty if there are none."""
    code = error_code(value) if isinstance(value, dict) else ""
    parts = (code, *islice(_texts(value, MAX_DEPTH), MAX_PARTS))
    return ": ".join(dict.fromkeys(part.strip() for part in parts if part.strip()))


def reason_in_text(body: bytes) -> str:
    """The words in a reply that is no JSON object: a page's title, or else the text itself."""
    words = body.decode(errors="replace").strip()
    if words.startswith("<"):
        words = found[1] if (found := _PAGE_TITLE.search(words)) else ""
    return "" if words.startswith("{") or _MAY_HOLD_CREDENTIALS.search(words) else " ".join(words.split())


def _texts(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif depth and isinstance(value, list):
        for item in value:
            yield from _texts(item, depth - 1)
    elif depth and isinstance(value, dict):
        for name, item in value.items():
            if isinstance(item, dict) or (_REASON.search(name) and not _REFERENCE.search(name)):
                yield from _texts(item, depth - 1)
