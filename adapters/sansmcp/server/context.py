"""What a handler can do while it runs."""

from collections.abc import Callable, Sequence
from threading import Event
from typing import Any

from sansmcp_core import models
from sansmcp_core.server import Invoke, Responder

from . import hints

ResponderCommand = Callable[..., None]  # a method of `Responder`, short of its `self` and its `now`


class Context:
    """A handler's way to report progress, log and ask questions. A parameter of this type is given one.

    In an async handler, await what its methods return.

    A question stops the handler, which starts again from the top once the client has answered. So ask first, and act
    afterwards. Progress and logs from before the question are not sent twice.

    That is how 2026-07-28 works, and this server does the same in every revision. `protocol_version` and `meta` are
    those of the request. `cancelled` is a `threading.Event` for a plain function to watch; an async one is cancelled.
    """

    def __init__(self, invoke: Invoke, post: Callable[..., None], is_async: bool) -> None:
        self._invoke, self._post = invoke, post
        self._give: Callable[[Any], Any] = _Immediate if is_async else lambda value: value
        self.protocol_version = invoke.exchange.revision
        self.meta = invoke.exchange.meta
        self.cancelled = Event()  # a thread cannot be stopped from outside, so a sync handler may watch this

    def report_progress(self, progress: float, total: float | None = None, message: str | None = None) -> Any:
        """Tell the client how far the handler has got, if it asked to be told."""
        return self._tell(Responder.progress, progress, total, message)

    def log(self, level: "models.LoggingLevel", data: Any, *, logger_name: str | None = None) -> Any:
        """Send the client a log message, if it wants that level."""
        return self._tell(Responder.log, level, hints.dump(data), logger_name)

    def info(self, data: Any) -> Any:
        """`log`, at the level "info"."""
        return self.log("info", data)

    def elicit(self, message: str, schema: Any) -> Any:
        """Ask the user to fill in a form, and return the `ElicitResult`.

        `schema` is a JSON Schema, or a class with simple fields, such as a dataclass.
        """
        form = schema if isinstance(schema, dict) else hints.schema_of(schema, {})
        params = models.ElicitRequestFormParams(message=message, requested_schema=form)
        return self._ask(models.ElicitRequest(params=params))

    def elicit_url(self, message: str, url: str, elicitation_id: str = "1") -> Any:
        """Ask the user to visit `url`, and return the `ElicitResult`."""
        params = models.ElicitRequestURLParams(message=message, url=url, elicitation_id=elicitation_id)
        return self._ask(models.ElicitRequest(params=params))

    def sample(self, messages: "str | Sequence[models.SamplingMessage]", max_tokens: int = 100, **more: Any) -> Any:
        """Ask the client's model for a message, and return the `CreateMessageResult`.

        `more` holds other fields of `CreateMessageRequestParams`.
        """
        if isinstance(messages, str):
            messages = [models.SamplingMessage(role="user", content=models.TextContent(text=messages))]
        params = models.CreateMessageRequestParams(messages=list(messages), max_tokens=max_tokens, **more)
        return self._ask(models.CreateMessageRequest(params=params))

    def list_roots(self) -> Any:
        """Ask the client for its roots, and return the `ListRootsResult`."""
        return self._ask(models.ListRootsRequest())

    def ask(self, *requests: "models.InputRequest") -> Any:
        """Put several questions in one round. The answers are a list in the same order."""
        return self._give(self._invoke.ask(requests))

    def _ask(self, request: "models.InputRequest") -> Any:
        return self._give(self._invoke.ask([request])[0])

    def _tell(self, command: ResponderCommand, *arguments: Any) -> Any:
        if not self._invoke.replaying:
            self._post(command, self._invoke, *arguments)
        return self._give(None)


class _Immediate:
    """An awaitable that never waits, and so suits any event loop."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __await__(self) -> Any:
        yield from ()
        return self._value
