"""How much callers can make a bridge hold."""

from typing import Any

from attrs import Attribute, field, frozen

from sansmcp_core.protocol.checks import check_positive


def _positive(_: object, attribute: "Attribute[Any]", value: object) -> None:
    check_positive(attribute.name, value)


@frozen(kw_only=True)
class BridgeLimits:
    """How much callers can make a bridge hold. Give it to a `Bridge` as `bridge_limits`.

    Each limit is for one connection to the server. A call is held while its caller has an input round to answer.
    """

    max_open_requests: int = field(default=10_000, validator=_positive)  # subscriptions and held calls included
    max_held_calls: int = field(default=256, validator=_positive)
    held_seconds: float = field(default=600.0, validator=_positive)
