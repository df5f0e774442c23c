"""What a `ScriptedServer` does with one request. A behaviour is a step or a list of steps.

`Reply`, `Error`, `Raw`, `Respond`, `Silence`, `HangUp` and `Crash` end a behaviour. With none, the usual reply follows.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from attrs import field, frozen

from sansmcp_core.protocol.checks import check_choice

from .checks import DURATION, HTTP_STATUS, WHOLE, must_be

__all__ = [
    "Ask", "Behaviour", "Crash", "Delay", "Error", "Garbage", "HangUp", "Notify", "Progress", "Raw", "Reply", "Respond",
    "Silence", "Task",
]  # fmt: skip


class ScriptStep:
    """The base of every step. A type checker needs one, to give a list of different steps a type."""

    __slots__ = ()


@frozen
class Reply(ScriptStep):
    """Answer with this result. A string stands for a tool result with that text, and None for the usual reply."""

    result: Mapping[str, Any] | str | None = field(
        default=None, validator=must_be("text or a wire dict", lambda value: isinstance(value, Mapping | str | None))
    )


@frozen
class Error(ScriptStep):
    """Answer with a JSON-RPC error."""

    code: int = field(default=-32603, validator=WHOLE)
    message: str = "Internal error"
    data: Any = None


@frozen
class Raw(ScriptStep):
    """Answer with exactly this message, however wrong. An `id` of `...` becomes the request's."""

    message: Mapping[str, Any] = field(validator=must_be("a dict", lambda value: isinstance(value, Mapping)))


@frozen
class Respond(ScriptStep):
    """Answer with this HTTP status and body, as a web framework does for a handler that raises.

    A dict is sent as JSON, and its `id` of `...` becomes the request's. Where it is too late for a status, or there is
    no HTTP, the answer is a JSON-RPC error.
    """

    status: int = field(default=500, validator=HTTP_STATUS)
    body: str | Mapping[str, Any] = field(
        default="", validator=must_be("text or a dict", lambda value: isinstance(value, str | Mapping))
    )


@frozen
class Silence(ScriptStep):
    """Never answer."""


@frozen
class HangUp(ScriptStep):
    """Close what would have carried the answer: the HTTP response, or else the server's whole output."""


@frozen
class Crash(ScriptStep):
    """The server's process ends. A negative `code` is a signal."""

    code: int = field(default=1, validator=WHOLE)
    stderr: str = ""


@frozen
class Delay(ScriptStep):
    """Wait this long before the next step."""

    seconds: float = field(validator=DURATION)


@frozen
class Progress(ScriptStep):
    """Report progress. It is sent only if the request has a progress token."""

    progress: float
    total: float | None = None
    message: str | None = None


@frozen
class Notify(ScriptStep):
    """Send a notification. Changes go to whoever listens for them, and any other kind goes with this request."""

    method: str
    params: Mapping[str, Any] | None = None


@frozen
class Ask(ScriptStep):
    """Ask the client for input, in the way that the revision has for it, and go on once all of it has come.

    A question is "elicitation", "sampling", "roots" or a request, {"method": ..., "params": ...}. An empty list makes
    a modern round that has only state. Without `with_state`, a modern round that has questions has no `requestState`.
    """

    questions: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] = "elicitation"
    with_state: bool = True

    def __attrs_post_init__(self) -> None:
        for question in self.listed:
            if not isinstance(question, Mapping):
                check_choice("A question", question, ("elicitation", "sampling", "roots"))

    @property
    def listed(self) -> Sequence[str | Mapping[str, Any]]:
        """`questions` as a sequence, even if one alone was given."""
        return [self.questions] if isinstance(self.questions, str | Mapping) else self.questions


@frozen
class Task(ScriptStep):
    """The rest of a tool call runs as a task, if the client and the revision have tasks.

    Put it in the tool's own behaviour, so that the server declares tasks and lists the tool as needing one.
    """

    poll_seconds: float = field(default=1.0, validator=DURATION)


@frozen
class Garbage(ScriptStep):
    """Output that is no message: a line on stdio, or an event in a stream."""

    text: str | bytes = "Listening on stdio..."


# What a server does with one request. If a script has lists in it, annotate its variable as `list[Behaviour]`.
Behaviour: TypeAlias = ScriptStep | Sequence[ScriptStep]
