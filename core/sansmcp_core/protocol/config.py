"""Every setting of a `Session`, with its default."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from attrs import Attribute, field, frozen

from .checks import check_choice, check_positive
from .errors import UsageError
from .extensions import Extension
from .redaction import Redactor
from .retry import Retry
from .revisions import MODERN, REVISIONS
from .tool_rules import ToolRule

if TYPE_CHECKING:
    from sansmcp_core.models import DiscoverResult, ElicitationCapability, Implementation, SamplingCapability


MIB = 1 << 20
MODES = ("auto", "legacy", *REVISIONS)
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")


def _whole(least: int) -> Callable[[object, Attribute[Any], object], None]:
    def check(_: object, attribute: Attribute[Any], value: object) -> None:
        if type(value) is not int or value < least:
            raise UsageError(f"{attribute.name} must be a whole number, {least} or more, not {value!r}")

    return check


def _positive(_: object, attribute: Attribute[Any], value: object) -> None:
    check_positive(attribute.name, value)


@frozen(kw_only=True)
class Limits:
    """Caps on what a server can make this client hold or do."""

    max_message_bytes: int = field(default=64 * MIB, validator=_whole(1))
    max_depth: int = field(default=200, validator=_whole(1))
    max_pages: int = field(default=1000, validator=_whole(1))
    max_queued_notifications: int = field(default=1024, validator=_whole(1))
    max_open_questions: int = field(default=1024, validator=_whole(1))
    max_queued_replies: int = field(default=256, validator=_whole(1))
    max_schema_bytes: int = field(default=MIB, validator=_whole(1))
    max_schema_depth: int = field(default=64, validator=_whole(1))
    max_cache_bytes: int = field(default=16 * MIB, validator=_whole(1))
    max_known_tools: int = field(default=100_000, validator=_whole(1))
    max_redirects: int = field(default=5, validator=_whole(0))
    max_schema_steps: int = field(default=2_000_000, validator=_whole(1))


@frozen(kw_only=True)
class Timeouts:
    """Seconds, for all but a call's silence (`read_timeout_seconds`). `math.inf` switches one off."""

    call: float = field(default=3600.0, validator=_positive)  # the hard cap, whatever the progress
    probe: float = field(default=3.0, validator=_positive)  # before `initialize` joins an ignored probe
    startup: float = field(default=60.0, validator=_positive)  # for a server to answer its first message
    shutdown: float = field(default=2.0, validator=_positive)  # for each step of closing
    ping_interval: float = field(default=float("inf"), validator=_positive)  # while idle, in the handshake era


@frozen(kw_only=True)
class Config:
    """`sampling`, `elicitation` and `roots` say which questions the application will answer."""

    mode: str = "auto"
    client_info: Implementation | None = None
    read_timeout_seconds: float = field(default=300.0, validator=_positive)
    timeouts: Timeouts = Timeouts()
    limits: Limits = Limits()
    log_level: str | None = None
    sampling: SamplingCapability | bool = False
    elicitation: ElicitationCapability | bool = False
    roots: bool = False
    declares: Mapping[str, Any] | None = None  # a bridge's: its own client's capabilities, in place of those three
    input_required_max_rounds: int = field(default=10, validator=_whole(0))
    validate_tool_results: bool = True
    cache: bool = True
    tasks: bool = True
    extensions: Sequence[Extension] = ()
    max_restarts: int = field(default=5, validator=_whole(0))  # in a row; 0 never starts a lost server again
    strict: bool = False
    trace: bool = False  # emit `Traced` for each message
    minimal_meta: bool = False  # send no `_meta` unless the call needs it, for servers that refuse one
    prior_discover: DiscoverResult | None = None  # what the server said earlier, for a `mode` that does not ask it
    invite_progress: bool = True  # send a progress token even with no callback, so that progress renews the deadline
    one_user: bool = False  # every request is the same user's, though the transport does not say so
    secrets: Redactor | None = None  # what it holds is hidden too, and it is told each credential that gets used
    retry: Retry | None = None
    random: Callable[[], float] | None = None  # gives numbers from 0 to 1, for the jitter of `retry`
    tool_rules: Sequence[ToolRule] = ()  # each gives "allow", "ask" or "deny" for a tool's name; the strictest holds
    approval: bool = False  # put a question of the kind "approval" before each tool call
    keep_tools: bool = False  # remember each listed tool's whole definition, and not only what results are checked by

    def __attrs_post_init__(self) -> None:
        check_choice("mode", self.mode, MODES)
        if not isinstance(self.tool_rules, Sequence) or not all(map(callable, self.tool_rules)):
            raise UsageError("tool_rules must be a list of functions, each taking a tool's name")
        if not isinstance(self.retry, Retry | None):
            raise UsageError(f"retry must be made with Retry(...), not {type(self.retry).__name__}")
        if not isinstance(self.secrets, Redactor | None):
            raise UsageError(f"secrets must be made with Redactor([...]), not {type(self.secrets).__name__}")
        if self.retry is not None and self.random is None:
            raise UsageError("retry needs `random`, such as random.random, since the core draws no numbers itself")
        if self.prior_discover is not None:
            if not hasattr(self.prior_discover, "to_wire") or not hasattr(self.prior_discover, "supported_versions"):
                raise UsageError("prior_discover must be this package's DiscoverResult, as `discover_result` gives")
            if self.mode in MODERN and self.mode not in self.prior_discover.supported_versions:
                raise UsageError(f"mode is {self.mode}, which the server of prior_discover does not offer")
        settings = [("timeouts", self.timeouts, Timeouts), ("limits", self.limits, Limits)]
        for name, value, kind in [*settings, *(("extensions", each, Extension) for each in self.extensions)]:
            if not isinstance(value, kind):
                raise UsageError(f"{name} must be made with {kind.__name__}(...), not {type(value).__name__}")
        if self.log_level is not None:
            check_choice("log_level", self.log_level, LOG_LEVELS)
