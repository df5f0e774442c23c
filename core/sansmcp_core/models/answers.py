"""What a client answers to a server's questions: a result, or an error."""

from typing import Any

from sansmcp_core.protocol.revisions import MODERN_ERA

from .base import Model, model, wire
from .common import Result


@model
class Answer(Result):
    """Unlike a server's result, it never needs a `resultType`."""

    result_type: str = wire(default="complete", span=MODERN_ERA)


@model
class ErrorData(Model):
    """The `error` member of a JSON-RPC response."""

    code: int
    message: str
    data: Any = None
