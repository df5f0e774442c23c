"""Extensions: an id to advertise, and the methods and result types that come with it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from inspect import iscoroutinefunction
from typing import Any, Protocol

from attrs import field, frozen

from .call import Request, Steps
from .checks import check_meta_key
from .errors import UsageError
from .methods import Method
from .revisions import MODERN, Span


class ExtensionContext(Protocol):
    """The call that an extension's generator works for. Use the waits as `yield from context.send(...)`."""

    @property
    def request(self) -> Request[Any]: ...

    def send(self, method: str, params: dict[str, Any] | None = None) -> Steps[dict[str, Any]]:
        """Make a request, and return its raw result."""

    def ask(self, input_requests: Mapping[str, Any]) -> Steps[dict[str, Any]]:
        """Put raw `inputRequests` to the application, and return the raw `inputResponses`."""

    def sleep(self, seconds: float) -> Steps[None]:
        """Wait. The time does not count as the server's silence."""

    def post(self, method: str, params: dict[str, Any] | None = None) -> None:
        """Make a request and ignore its answer. This is the one thing to do while the generator is being closed."""


@frozen
class Extension:
    """An extension of the protocol, which a client advertises on every request of the revisions in `span`.

    `methods` are requests that the client may send, and `notifications` those that the server may. A method fails with
    `UnsupportedError` if the server does not declare the extension.

    `result_types` maps a `resultType` to a generator function that takes the call's `ExtensionContext` and the raw
    result, and returns the raw result that it stands for. It waits with `yield from` on `context.send`, `context.ask`
    and `context.sleep`, so it works under any driver. A plain function will do if it need not wait.
    """

    id: str
    settings: Mapping[str, Any] = field(factory=dict)
    methods: Sequence[Method] = field(default=(), kw_only=True)
    notifications: Sequence[Method] = field(default=(), kw_only=True)
    result_types: Mapping[str, Callable[[ExtensionContext, dict[str, Any]], Steps[dict[str, Any]] | dict[str, Any]]] = (
        field(factory=dict, kw_only=True)
    )
    span: Span = field(default=Span(MODERN[0]), kw_only=True)  # the revisions in which it is advertised

    def __attrs_post_init__(self) -> None:
        check_meta_key(self.id, prefixed=True)
        if reserved := {"complete", "input_required"} & set(self.result_types):
            raise UsageError(f"The result type {reserved.pop()!r} is the protocol's own")
        if not all(isinstance(each, Method) for each in (*self.methods, *self.notifications)):
            raise UsageError("An extension's methods and notifications must each be a Method, as in Method('a/b')")
        if any(map(iscoroutinefunction, self.result_types.values())):
            raise UsageError("A result type cannot be `async`: make it a generator, which waits with `yield from`")
