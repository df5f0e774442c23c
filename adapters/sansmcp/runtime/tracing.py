"""What a `trace` hook is given."""

from typing import Any

from sansmcp_core import Redactor, Traced


class TracedMessage(dict[str, Any]):
    """A message as it passed, which also tells a `Recorder` whose it is and what must be left out of it.

    That rides on the message, so that it reaches a recorder through any hook that the application has put in front.
    """

    secrets: Redactor  # the connection's
    connection: object  # the same for each message of one connection, as one account
    name: str | None  # of the server in its group, or of the user
    caller: object  # equal for calls with the same headers of their own; None for a call that has none

    @classmethod
    def of(cls, event: Traced, secrets: Redactor, name: str | None) -> "TracedMessage":
        message = cls(event.message)
        message.secrets, message.connection, message.name = secrets, event.connection, name
        headers = event.call and event.call.request.headers
        message.caller = frozenset(headers.items()) if headers else None
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is the plain message, and takes no secrets along."""
        return dict, (dict(self),)
