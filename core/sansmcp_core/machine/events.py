"""What a machine tells the application. Later versions may add events: ignore those you do not know."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from attrs import define, field, frozen

from sansmcp_core.protocol.call import Call
from sansmcp_core.protocol.changes import Change
from sansmcp_core.protocol.errors import MCPError

if TYPE_CHECKING:
    from sansmcp_core.models import (
        Implementation,
        Prompt,
        Resource,
        ResourceTemplate,
        ServerCapabilities,
        SubscriptionFilter,
        Tool,
    )

    from .io import Message


class Ready(NamedTuple):
    """An event: the client has connected, and a revision is agreed.

    `steps` tells how it went: seconds from its start, and what happened then.
    """

    protocol_version: str
    server_capabilities: ServerCapabilities
    server_info: Implementation | None = None
    instructions: str | None = None
    steps: tuple[tuple[float, str], ...] = ()


@define
class Finished:
    """The call has its value or its error. Nothing about it follows.

    `seconds_left` is how much longer it could have waited. Progress that is still queued after that is out of date.
    """

    call: Call[Any]
    seconds_left: float = field(default=0.0, eq=False, repr=False)


@define
class Progressed:
    """The server has reported on a call. `total` is what `progress` counts towards, if it is known."""

    call: Call[Any]
    progress: float
    total: float | None
    message: str | None


@define
class Notified:
    """Any notification from the server, as a model. `log` holds the params of one that is a log message."""

    notification: Any
    log: Any = None
    call: Call[Any] | None = field(default=None, eq=False, repr=False)  # that it is about, where that is known


@define(eq=False)
class Question:
    """The application is asked for something. Pass the reply to `answer`, unless `Withdrawn` comes first.

    `kind` is "elicitation", "sampling", "roots", "approval", or a binding's own. `id` is the server's name for it.
    """

    kind: str
    params: Any = field(repr=False)
    call: Call[Any] | None = None
    id: str | int | None = None
    lasting: bool = False  # it saves something: closing waits a bounded time for the reply


@frozen
class Approval:
    """The params of an "approval" question: a tool call as it will be sent. The answer is True or False."""

    tool: Tool
    arguments: dict[str, Any] = field(repr=False)
    must_ask: bool  # a rule says "ask" of this tool


@define
class Withdrawn:
    """The answer to a question is no longer wanted."""

    question: Question


@define
class StateLost:
    """The process died or the session expired, with whatever state it held. The next call connects again."""

    error: MCPError


@define
class Warned:
    """An event: the client skipped or tolerated something. `text` is one printable line.

    `kind` is a word for its subject, such as "output", and each kind is rate-limited. `departure` is true if the client
    worked around a server that departs from the specification; `doctor` lists those as departures.
    """

    text: str
    error: Exception | None = None  # when a custom transport reported one
    kind: str = field(default="", eq=False, repr=False)
    departure: bool = field(default=False, eq=False, repr=False)


@define
class Traced:
    """A message on its way in or out, when `Config.trace` is set. Do not change it. It may hold secrets."""

    direction: Literal["sent", "received"]
    message: Message = field(repr=False)
    call: Call[Any] | None = field(default=None, eq=False, repr=False)  # that it is sent for, if any
    connection: object = field(default=None, eq=False, repr=False)  # one for each account, whose ids are its own


@define
class Closed:
    """The last output. No channel is open and no timer is left."""


@define
class Changed:
    """News for a `listen` call. The first is always `Listening`. `params` are those of the server's notification."""

    call: Call[Any]
    change: Listening | Change
    params: dict[str, Any] | None = field(default=None, eq=False, repr=False)


class Listening(NamedTuple):
    """The subscription stands, for the part of the filter that the server `honored`."""

    honored: SubscriptionFilter


@define
class Supervised:
    """News for a `Supervisor.run` call. The lists are the latest; those of a failed server are empty."""

    call: Call[Any]
    state: Literal["idle", "ready", "reconnecting", "failed"]  # only a `LazySupervisor` has the first
    error: Exception | None
    tools: tuple[Tool, ...] = field(repr=lambda tools: f"<{len(tools)}>")
    prompts: tuple[Prompt, ...] = field(default=(), repr=False)  # this and the next two need `Supervisor.follow`
    resources: tuple[Resource, ...] = field(default=(), repr=False)
    resource_templates: tuple[ResourceTemplate, ...] = field(default=(), repr=False)
    denied: tuple[str, ...] = field(default=(), repr=False)  # the names that a rule keeps out of `tools`


Event: TypeAlias = (
    Ready
    | Finished
    | Progressed
    | Changed
    | Notified
    | Question
    | Withdrawn
    | StateLost
    | Warned
    | Traced
    | Closed
    | Supervised
)
