"""The types of a client's callbacks and of a group's options. Only type checkers load this module."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, TypeAlias, TypedDict, TypeVar

from sansmcp.links.process.starting import ErrLog
from sansmcp.runtime.callbacks import ProposedCall, RequestContext
from sansmcp.transports.built_in import HttpClient
from sansmcp_core import Extension, Limits, Ready, Redactor, Retry, StateLost, Timeouts, Warned, models
from sansmcp_core.protocol.tool_rules import ToolRule

R = TypeVar("R")
_CallbackValue: TypeAlias = R | models.ErrorData | Mapping[str, Any]
_CallbackResult: TypeAlias = _CallbackValue[R] | Awaitable[_CallbackValue[R]]

SamplingCallback: TypeAlias = Callable[
    [RequestContext, models.CreateMessageRequestParams],
    _CallbackResult[models.CreateMessageResult | models.CreateMessageResultWithTools],
]
ElicitationCallback: TypeAlias = Callable[
    [RequestContext, models.ElicitRequestParams], _CallbackResult[models.ElicitResult]
]
RootsCallback: TypeAlias = Callable[[RequestContext], _CallbackResult[models.ListRootsResult]]
ApproveCallback: TypeAlias = Callable[[ProposedCall], bool | Awaitable[bool]]
LoggingCallback: TypeAlias = Callable[[models.LoggingMessageNotificationParams], object]
MessageHandler: TypeAlias = Callable[[models.ServerNotification | Exception], object]
EventHandler: TypeAlias = Callable[[Ready | StateLost | Warned], object]


class GroupOptions(TypedDict, total=False):
    """The options of a group's server, and each option of `BaseClient` but `reactor`, which is the group's own."""

    include_tools: Iterable[str] | None
    exclude_tools: Iterable[str] | None
    lazy: bool
    idle_seconds: float | None
    catalogue_folder: str | PathLike[str] | None
    errlog: ErrLog
    mode: str
    client_info: models.Implementation | None
    read_timeout_seconds: float | None
    timeouts: Timeouts
    limits: Limits
    sampling_callback: SamplingCallback | None
    sampling_capabilities: models.SamplingCapability | None
    elicitation_callback: ElicitationCallback | None
    elicitation_capabilities: models.ElicitationCapability | None
    list_roots_callback: RootsCallback | None
    logging_callback: LoggingCallback | None
    log_level: models.LoggingLevel | None
    message_handler: MessageHandler | None
    event_handler: EventHandler | None
    trace: Callable[[str, dict[str, Any]], object] | None
    input_required_max_rounds: int
    validate_tool_results: bool
    cache: bool | None
    tasks: bool
    extensions: Sequence[Extension] | None
    max_restarts: int
    strict: bool
    http_client: HttpClient
    auth: Any
    minimal_meta: bool
    prior_discover: models.DiscoverResult | None
    invite_progress: bool
    middleware: Sequence[Callable[..., Any]]
    retry: Retry | None
    one_user: bool
    secrets: Redactor | None
    approve: ApproveCallback | None
    tool_rules: Sequence[ToolRule]
