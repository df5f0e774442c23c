"""What the bridge's machine gives out: messages for its callers, and commands for its sessions with the server."""

from __future__ import annotations

from typing import Any, TypeAlias

from attrs import define, field

from sansmcp_core.machine.events import Closed, Question, Warned
from sansmcp_core.protocol.call import Request
from sansmcp_core.protocol.config import Config
from sansmcp_core.protocol.jsonrpc import Json


@define
class Outgoing:
    """A message for a caller. `request_id` is the caller's request that it belongs to, if there is one."""

    caller: object
    message: Json = field(repr=False)
    request_id: str | int | None


@define
class CallerClosed:
    """Nothing more is sent to this caller."""

    caller: object


@define(eq=False)
class OpenSession:
    """Make a `Session` with this config, and pass its events to `heard`. This object identifies that session."""

    config: Config = field(repr=False)


@define
class Submit:
    """Submit the request to the session."""

    session: OpenSession
    request: Request[Any]


@define
class CancelRequest:
    """Cancel the call of a request that was submitted, unless it has finished."""

    session: OpenSession
    request: Request[Any]


@define
class AnswerQuestion:
    """Give the session the answer to its question."""

    session: OpenSession
    question: Question
    answer: Any = field(repr=False)


@define
class CloseSession:
    """Close the session."""

    session: OpenSession


@define
class FromMember:
    """An input, unlike the rest of this module: an event of a group, with the name of the server that it came from."""

    server: str
    event: Any


BridgeOutput: TypeAlias = (
    Outgoing | CallerClosed | OpenSession | Submit | CancelRequest | AnswerQuestion | CloseSession | Warned | Closed
)
