"""What a `trace` hook is given."""

from typing import Any

from sansmcp_core import Redactor, Traced


class TracedMessage(dict[str, Any]):
    """A message as it passed, which also tells a `Recorder` whose it is and what must be left out of it.

    That rides on the message, so that it reaches a recorder through any hook that the application has put in front.
    """

    secrets: Redactor  # the connection's
    connection: object  # the same for each message of one connection
    name: str | None  # of the server in its group, or of the user
    caller: object  # equal for calls with the same headers and token of their own; None for a call with neither

    @classmethod
    def of(cls, event: Traced, secrets: Redactor, connection: object, name: str | None) -> "TracedMessage":
        message = cls(event.message)
        message.secrets, message.connection, message.name, message.caller = secrets, connection, name, None
        if (call := event.call) is not None:
            headers, token = call.request.headers or {}, getattr(call, "_bearer", None)
            if headers or token:
                message.caller = frozenset(headers.items()), token
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is the plain message, and takes no secrets along."""
        return dict, (dict(self),)
