"""A `Request` says what to do, and a `Call` holds how it ended. Neither knows what carries it out."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar

from attrs import define, field

from .checks import check_choice, check_meta, check_object, check_positive, check_text
from .copying import snapshot
from .errors import UsageError
from .headers import check_call_headers
from .methods import Method

if TYPE_CHECKING:
    from sansmcp_core.models import Tool

R = TypeVar("R")
# A procedure is a generator. It starts something, yields, and is resumed with the outcome. When its call is cancelled
# or runs out of time it is closed, so each wait undoes itself on the way out.
Steps: TypeAlias = Generator[None, Any, R]
ProgressCallback = Callable[[float, float | None, str | None], Any]
CacheMode = Literal["use", "refresh", "bypass"]


class BuiltIn:
    """Marks a procedure as the client's own, which is given the client's parts. Any other gets an `ExtensionContext`.

    `token` is what the client's token function has already given for this call.
    """

    def __init__(self, steps: Callable[..., Steps[Any]], token: str | None = None) -> None:
        self.steps, self.token = steps, token

    def __call__(self, *arguments: Any) -> Steps[Any]:
        return self.steps(*arguments)


USUAL: Any = object()  # in place of a procedure: send the request and read its result


@define(eq=False)
class Request(Generic[R]):
    """What to do, with a result of type `R`. It may be submitted again. The core never calls `progress_callback`.

    It holds copies of what it is given to send, so later changes to those do not reach the server.
    """

    method: str
    params: Any = field(default=None, repr=False)
    procedure: BuiltIn | Callable[[Any], Steps[R]] = field(default=USUAL, repr=False)
    read_timeout_seconds: float | None = None
    progress_callback: ProgressCallback | None = field(default=None, repr=False)
    meta: Mapping[str, Any] | None = field(default=None, repr=False)
    cache_mode: CacheMode = "use"
    idempotent: bool = False
    answer_inputs: bool = True
    input_responses: Mapping[str, Any] | None = field(default=None, repr=False)
    request_state: str | None = field(default=None, repr=False)
    result_type: Any = field(default=None, repr=False)
    definition: Method | None = field(default=None, repr=False)
    headers: Mapping[str, str] | None = field(default=None, repr=False)
    built_for: Tool | None = field(default=None, repr=False)

    def __attrs_post_init__(self) -> None:
        if self.params is not None:
            self.params = snapshot(self.params)
        if self.read_timeout_seconds is not None:
            check_positive("read_timeout_seconds", self.read_timeout_seconds)
        if self.progress_callback is not None and not callable(self.progress_callback):
            raise UsageError(f"progress_callback must be a function, not {type(self.progress_callback).__name__}")
        if self.cache_mode != "use":
            check_choice("cache_mode", self.cache_mode, ("use", "refresh", "bypass"))
        if self.request_state is not None:
            check_text("request_state", self.request_state)
        if self.input_responses is not None:
            self.input_responses = snapshot(check_object("input_responses", self.input_responses))
        if self.meta is not None:
            check_meta(self.meta)
            self.meta = snapshot(self.meta)
        if self.headers is not None:
            self.headers = check_call_headers(self.headers)
        if self.built_for is not None and not hasattr(self.built_for, "fingerprint"):
            raise UsageError(f"built_for must be this package's Tool, not {type(self.built_for).__name__}")


class Call(Generic[R]):
    """What `submit` returns. `done` turns true when `Finished` is queued, and `error` is then set if it failed."""

    _bearer: str  # set while it begins again: the token that its function gave after a refusal
    _restarts: int | None  # how often it has begun again with new credentials; None once it no longer may
    _seen_as: str  # the name of the credentials that a borrowed HTTP client has chosen for it
    _request_id: Any  # set once a request of its own method has left; of several, the last
    _value: R
    request: Request[R]
    done: bool
    error: BaseException | None

    def result(self) -> R:
        """The value, or else raises the call's error."""
        if self.error is not None:
            raise self.error
        if not self.done:
            raise UsageError("The call has not finished: wait for its Finished event")
        return self._value
