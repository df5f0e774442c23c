"""Fields of steps and faults. A mistake is refused where it is made, and not somewhere inside a run."""

from collections.abc import Callable
from typing import Any

from attrs import Attribute

from sansmcp_core.protocol.errors import UsageError

Validator = Callable[[object, "Attribute[Any]", Any], None]


def must_be(words: str, holds: Callable[[Any], bool]) -> Validator:
    def check(owner: object, attribute: "Attribute[Any]", value: Any) -> None:
        if not holds(value):
            raise UsageError(f"{type(owner).__name__}.{attribute.name} must be {words}, not {value!r}")

    return check


DURATION = must_be("a number, 0 or more", lambda value: isinstance(value, int | float) and value >= 0)
WHOLE = must_be("a whole number", lambda value: isinstance(value, int))
HTTP_STATUS = must_be("from 200 to 599", lambda status: status in range(200, 600))
