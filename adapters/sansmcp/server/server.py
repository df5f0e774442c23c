"""The decorators, and the two ways to serve."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar

from sansmcp.runtime.reactor import Link, Report
from sansmcp.runtime.runtime import Runtime
from sansmcp_core import REVISIONS, Change, ResourceUpdated, UsageError, __version__, models
from sansmcp_core.server import Offer, Offered

from .handler import Handler
from .serving import MemoryLink, Serving

F = TypeVar("F", bound=Callable[..., Any])


class MCPServer:
    """A small server for tests and embedding. Pass it to `Client` or `SyncClient`, or `run` it on stdio.

    Handlers may be added or removed at any time, from any thread. It tells a client its `name`, `version` and
    `instructions`. `revisions` is the revision, or the list of them, that it speaks. `page_size` splits its lists, and
    `ttl_ms` is how long a 2026-07-28 client may cache a list or a resource.

    In memory no bytes are made, but each message is copied, held to the revision and validated as on a wire.

    A plain function runs in a thread, and never waits for another to finish. An async function runs on the loop of
    `Client`. Under `SyncClient` and `run`, it runs on an asyncio loop that starts at the first such call.

    If the server itself fails, by a bug or for want of descriptors, the call gets an error that says why. A bug's
    traceback goes to the loop's exception handler or to `threading.excepthook`, which print it.
    """

    def __init__(
        self,
        name: str,
        *,
        version: str = __version__,
        instructions: str | None = None,
        revisions: str | Sequence[str] = REVISIONS,
        page_size: int | None = None,
        ttl_ms: int = 0,
    ) -> None:
        self.name = name
        spoken = [revisions] if isinstance(revisions, str) else revisions
        self._offer = Offer(models.Implementation(name=name, version=version), instructions, spoken, page_size, ttl_ms)
        self._servings: set[Serving] = set()

    def __repr__(self) -> str:
        return f"MCPServer({self.name!r})"

    def tool(self, name: str | None = None, **fields: Any) -> Callable[[F], F]:
        """A decorator that offers a function as a tool. `fields` are those of `types.Tool`.

        By default they come from the function's name, docstring and type hints. A hint may be `str`, `int`, `float`,
        `bool`, `None`, `list`, `tuple`, `set`, `dict`, a union, `Literal`, an enum, `date`, `time`, `datetime`,
        `timedelta`, `UUID`, `Decimal`, `Path`, a `TypedDict`, a dataclass, an attrs class or a pydantic model. Values
        are converted as docs/guides/types.md describes. In `Annotated`, a string is the description. On a parameter, a
        dict or a pydantic `Field` there adds schema keywords, as in `Annotated[int, "A year", {"minimum": 1450}]`.

        Arguments are not coerced, so "2" is no `int`, and unknown ones are ignored. A tool that is given its own
        `input_schema` may take `**arguments`, and then gets them all as they came.

        | The tool | The client gets |
        |---|---|
        | Returns a string, a number or a list | Text, and `structured_content == {"result": value}` |
        | Returns a dict or a record | JSON text, and the object as `structured_content` |
        | Returns None | No content |
        | Returns content blocks, such as `types.ImageContent`, or a `CallToolResult` | Just those |
        | Raises `MCPError(code, message)` | That JSON-RPC error |
        | Is unknown, gets bad arguments, or raises anything else | An `is_error` result with the reason |

        A tool's traceback goes to the logger "sansmcp.server", at debug level.
        """

        def describe(handler: Handler, given: dict[str, Any]) -> Any:
            for schema in ("input_schema", "output_schema"):
                if schema not in given:
                    given[schema] = getattr(handler, schema)()
            return models.Tool(**given)

        return self._decorator(name, fields, describe)

    def prompt(self, name: str | None = None, **fields: Any) -> Callable[[F], F]:
        """A decorator that offers a function as a prompt. `fields` are those of `types.Prompt`.

        The function returns text, a content block, a `PromptMessage`, or a list of them. Its arguments arrive as text,
        which is read as JSON unless the hint allows a string. One that does not fit is error -32602.
        """

        def describe(handler: Handler, given: dict[str, Any]) -> Any:
            arguments = [
                models.PromptArgument(name=key, description=each.get("description"), required=key in handler.required)
                for key, each in handler.input_schema()["properties"].items()
            ]
            return models.Prompt(**{"arguments": arguments, **given})

        return self._decorator(name, fields, describe)

    def resource(self, uri: str, *, name: str | None = None, **fields: Any) -> Callable[[F], F]:
        """A decorator that offers a function as a resource. `fields` are those of `types.Resource`.

        The function returns text, bytes or JSON. Each `{variable}` in `uri` is one of its parameters, and is read as a
        prompt's argument is. `{name}` matches within one segment, and a final `{+name}` matches all the rest.
        """
        if not isinstance(uri, str):
            raise UsageError('The decorator needs a URI, as in @server.resource("books://all")')

        def describe(handler: Handler, given: dict[str, Any]) -> Any:
            item = models.ResourceTemplate(uri_template=uri, **given) if "{" in uri else None
            variables = set(Offered(item, handler).pattern.groupindex if item else ())
            if not set(handler.required) <= variables <= set(handler.names):
                raise UsageError(f"The variables of {uri!r} do not match the parameters of {handler.name}")
            return item or models.Resource(uri=uri, **given)

        return self._decorator(name, fields, describe)

    def add_tool(self, function: Callable[..., Any], name: str | None = None, **fields: Any) -> None:
        """Offer `function` as a tool, as the decorator `tool` does. Clients that listen are told."""
        self.tool(name, **fields)(function)

    def remove_tool(self, name: str) -> None:
        """Withdraw a tool. Clients that listen are told."""
        self.notify(self._offer.remove(models.Tool, name))

    def notify_resource_updated(self, uri: str) -> None:
        """Tell the clients that watch `uri` that it has changed."""
        self.notify(ResourceUpdated(uri))

    def notify(self, change: Change) -> None:
        """Tell every client that listens, from any thread. Adding or removing a handler does so by itself."""
        for serving in list(self._servings):
            serving.announce(change)

    def run(self, transport: Literal["stdio"] = "stdio") -> None:
        """Serve on standard input and output until the input ends. Meanwhile, `print` goes to standard error.

        So does whatever a handler's child process prints. Output that was flushed before `run` has already reached the
        client. At the end of input, running handlers get 2 s to answer.
        """
        if transport != "stdio":
            raise UsageError(f"This server runs only on stdio, not on {transport!r}")
        from .stdio import serve

        serve(self._offer, self._servings)

    def open_peer(self, runtime: Runtime, channel: int, target: Any, report: Report) -> Link:
        """How a client connects in memory."""
        return MemoryLink(self._offer, self._servings, runtime, channel, report)

    def _decorator(
        self, name: str | None, fields: dict[str, Any], describe: Callable[[Handler, dict[str, Any]], Any]
    ) -> Callable[[F], F]:
        if callable(name):
            raise UsageError("The decorator needs its parentheses, as in @server.tool()")

        def register(function: F) -> F:
            handler = Handler(function, has_schema="input_schema" in fields)
            item = describe(handler, {"name": name or handler.name, "description": handler.description, **fields})
            if unknown := item.extra.keys() - fields.get("extra", ()):
                raise UsageError(f"A {type(item).__name__} has no field {min(unknown)}; your own go in extra={{...}}")
            takes = None if isinstance(item, models.Tool) else handler.input_schema(defaults=False)
            self.notify(self._offer.add(Offered(item, handler, takes)))
            return function

        return register
