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
    """Caps on what a server can make this client hold or do. Give it to a client as `limits`.

    Past a limit, memory stays bounded, and an error or a warning names the setting. Only the cache and the known tools
    drop entries without a warning. Under `strict`, a call fails where its result would go unchecked.

    | Setting | Default | Bounds | Past it |
    |---|---|---|---|
    | `max_message_bytes` | 64 MiB | One message | Its call fails. A message of no call is skipped |
    | `max_depth` | 200 | A message's nesting, as does Python's recursion limit | The same |
    | `max_pages` | 1,000 | The pages of one list | The iterator raises; with `allow_partial` it warns and stops |
    | `max_queued_notifications` | 1,024 | Each queue of notifications | See below |
    | `max_open_questions` | 1,024 | Questions with your callbacks | The next is refused |
    | `max_queued_replies` | 256 | Replies that the server has not taken | The next is dropped |
    | `max_schema_bytes` | 1 MiB | A schema | A tool's results go unchecked, with one warning; a form is refused |
    | `max_schema_depth` | 64 | A schema's nesting | The same |
    | `max_schema_steps` | 2,000,000 | The work of checking one value | That value goes unchecked, with a warning |
    | `max_cache_bytes` | 16 MiB | Cached results | The least recently used go |
    | `max_known_tools` | 100,000 | Remembered tools; each list in a group | They are listed again when needed |
    | `max_redirects` | 5 | Redirects of one request | The call fails |

    A call fails at once if `Content-Length` announces a message that is too large. `Schema` says what counts as a step;
    the default allows a few seconds at most.

    A queue of notifications that waits for your code is also full at about 64 MiB. The oldest progress and logs then go
    first, and a lost change becomes a `Gap`. If the queue of your own notifications is full, because the server does
    not take them, sending fails.
    """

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
    """A client's deadlines, in seconds. Give it to a client as `timeouts`.

    How long a call may be silent is not here: that is the client's `read_timeout_seconds`.

    | Setting | Default | Bounds |
    |---|---|---|
    | `call` | 3600 | A whole call, whatever its progress. A longer `read_timeout_seconds`, if finite, raises it |
    | `probe` | 3 | The wait for an answer to `server/discover` before `initialize` is sent too, on stdio and SSE |
    | `startup` | 60 | The wait for a server's first answer |
    | `shutdown` | 2 | Each step of closing. For a process they are the end of its input, terminating and killing |
    | `ping_interval` | off | The time between pings of an idle server, up to revision 2025-11-25 |

    `math.inf` switches one off. Closing takes at most five times `shutdown`, and a second more for cancelled callbacks
    to unwind. The timeouts of HTTP itself are in `HttpOptions`. A read timeout that you set on a borrowed httpx2 client
    counts as a broken connection.
    """

    call: float = field(default=3600.0, validator=_positive)
    probe: float = field(default=3.0, validator=_positive)
    startup: float = field(default=60.0, validator=_positive)
    shutdown: float = field(default=2.0, validator=_positive)
    ping_interval: float = field(default=float("inf"), validator=_positive)


@frozen(kw_only=True)
class Config:
    """The options of a `Session`, which mean what those of `Client` do.

    In place of callbacks, `sampling`, `elicitation` and `roots` say which questions the application will answer.
    """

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
