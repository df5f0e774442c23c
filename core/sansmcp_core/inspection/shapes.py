"""Rules that one message can break by itself: the revision's schema, and base64."""

from base64 import b64decode
from collections.abc import Iterator
from typing import Any

from sansmcp_core.models.codec import departures
from sansmcp_core.protocol.jsonrpc import Json, quote

from .rules import Violation, broke

# Every revision's schema allows members that it does not name, and to JSON Schema 1.0 is an integer.
ALLOWED_BY_SCHEMA = ("does not have this field", "an integer written as")


def members(value: Any, *path: str) -> Json:
    """The object at `path`, or an empty one. Nothing that a server sends can be taken to have its shape."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[Json]:
    """The objects in what should be an array of them."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def judge_shape(raw: Any, shape: Any, revision: str, method: str, subject: str) -> Iterator[Violation]:
    for flaw in departures(raw, shape, revision):
        is_allowed = any(words in flaw for words in ALLOWED_BY_SCHEMA)
        yield (
            broke("tolerated", "", f"{method}: {flaw}")
            if is_allowed
            else broke("malformed", subject, f"{method}: {flaw}")
        )


def judge_base64(result: Json, subject: str) -> Iterator[Violation]:
    """In the result of a tool, a prompt or a resource."""
    blocks = [*objects(result.get("content")), *(members(each, "content") for each in objects(result.get("messages")))]
    resources = [*objects(result.get("contents")), *(members(block, "resource") for block in blocks)]
    encoded = [block.get("data") for block in blocks if block.get("type") in ("image", "audio")]
    for text in *encoded, *(resource.get("blob") for resource in resources):
        if isinstance(text, str):
            try:
                b64decode(text.replace("\r", "").replace("\n", ""), validate=True)  # MIME's encoders wrap their lines
            except ValueError:
                yield broke("base64", subject, f"The result has bytes that are not base64: {quote(text)}")
