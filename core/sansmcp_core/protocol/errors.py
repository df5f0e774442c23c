"""Every way in which a call can fail, sorted by whose fault it is."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Literal, Self

# JSON-RPC's codes, and MCP's.
PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
MISSING_REQUIRED_CLIENT_CAPABILITY = -32021
UNSUPPORTED_PROTOCOL_VERSION = -32022
URL_ELICITATION_REQUIRED = -32042

# Ours lie outside the reserved range, so that they are never taken for a server's.
CONNECTION_CLOSED = -31000
REQUEST_TIMEOUT = -31001
CONNECT_FAILED = -31002
HTTP_FAILED = -31003
REDIRECT_REFUSED = -31004
AUTH_FAILED = -31005
PROTOCOL_VIOLATED = -31006
LIMIT_EXCEEDED = -31007
CALL_CANCELLED = -31008
INPUT_REQUIRED = -31009
TOOL_FAILED = -31010
TOOL_REFUSED = -31011


class UsageError(ValueError):
    """The caller's own mistake, such as an argument that JSON cannot carry. Nothing was sent.

    It is no `MCPError`.
    """


class MCPError(Exception):
    """A protocol or transport failure, with a `code`, a `message` and `data`.

    On the error of a call, `may_have_run` is False only when the server certainly did not act on it, so that sending it
    again is safe. It is None on an error that belongs to no call, such as one of connecting. `str(error)` is one
    printable line, whatever the server wrote.
    """

    code: int = INTERNAL_ERROR  # these three stand in for a subclass that does not call `__init__`
    message: str = ""
    data: Any = None
    may_have_run: bool | None = None
    status: int | None = None  # the status of the HTTP response that brought the failure, if one did
    steps: tuple[tuple[float, str], ...] = ()  # on a failure to connect: how far it got, as in `Ready.steps`

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = str(message)  # a callback may pass on the exception that it caught
        self.data = data

    def __str__(self) -> str:
        # `message` may be a server's own words, and must not forge a log line or drive a terminal.
        return printable(self.message)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).__new__, (type(self), *self.args), self.__dict__

    def copy(self) -> Self:
        """A copy with no traceback, so that many calls can raise one failure."""
        twin = type(self).__new__(type(self), *self.args)
        twin.__dict__.update(self.__dict__)
        return twin


class ServerError(MCPError):
    """The server answered with a JSON-RPC error; `code`, `message` and `data` are its own."""

    _advice = ""  # ours, where we know a way round

    def __str__(self) -> str:
        return f"{super().__str__()} ({self._advice})" if self._advice else super().__str__()


class ToolError(MCPError):
    """A tool's own failure, from `raise_for_error`. Its code is -31010.

    `result` is the `CallToolResult`. `message` is its text, with no secret hidden, and `data` its structured content.
    """

    may_have_run = True

    def __init__(self, message: str, data: Any, result: Any) -> None:
        super().__init__(TOOL_FAILED, message, data)
        self.result = result


class LocalError(MCPError):
    """A failure that this client diagnosed. Each subclass has one code.

    Except for those of `UnsupportedError`, the codes lie outside the range that JSON-RPC reserves, so they are never
    taken for a server's. On the error of a call, `str(error)` ends with "(may have run)", "(not sent)" or, for a
    request that HTTP turned away, "(not run)".
    """

    CODE: ClassVar[int]
    NOT_RUN: ClassVar[str] = "not sent"

    def __init__(self, message: str, data: Any = None) -> None:
        super().__init__(self.CODE, message, data)

    def __str__(self) -> str:
        if self.may_have_run is None:
            return super().__str__()
        return f"{super().__str__()} ({'may have run' if self.may_have_run else self.NOT_RUN})"


class UnsupportedError(LocalError):
    """The negotiated revision, or this client, lacks a method, a field or a kind of content.

    Its code is -32601, or -32022 if the two sides share no revision.
    """

    CODE = METHOD_NOT_FOUND


class ProtocolError(LocalError):
    """The server answered, but not as the protocol or its own schema requires. Its code is -31006.

    If a result does not fit its tool's output schema, `data` is the raw result.

    A call fails at once, with the server's words, for `"result": null`, for an `error` that is only a text, and for a
    reply that is not UTF-8, or is not valid JSON but shows its id. On stdio and HTTP+SSE, a reply with no usable id is
    skipped with a warning, and its call waits for its deadline. So does a call whose HTTP body or event is left
    unfinished on an open connection.

    The faults below are tolerated. With `strict=True` they fail the call concerned. If the client cannot tell which
    call that is, all waiting calls fail; if none is waiting, the next one does.

    | Input | Outcome | Warning |
    |---|---|---|
    | Banners, log lines, blank lines, Latin-1 or a copy of our request on stdout | Skipped | yes |
    | Stray text on a reply's line; a reply indented over many lines | Used | yes |
    | A reply with no newline after it, as with `Content-Length` framing | Used after half a second of quiet | yes |
    | A reply in an event of another type than `message` | Used | yes |
    | No `jsonrpc` member; an id echoed as `"7"` or `7.0`; `"error": null` beside a result | Used | yes |
    | A tool with no `inputSchema`, or `null` or `[]` for one | It takes any object | no |
    | A forgotten session refused with 400 or 410, or on HTTP+SSE with its stream left open | A new session | yes |
    | A malformed entry in a list of tools, prompts or resources | It is left out, and named | yes |
    | Content of an unknown type | Kept, as `UnknownContent` | no |
    | `null` for an optional member or an empty list; a text block with no `text` | Read as absent or empty | no |
    | `NaN` and `Infinity` | Read as floats | no |
    | JSON under another `Content-Type`; 200 or 204 for a notification | Accepted | with `trace` |
    """

    CODE = PROTOCOL_VIOLATED
    strict = False  # true if only the client's `strict=True` made it an error


class LimitError(LocalError):
    """One of `Limits` was passed, or a limit of the system. The message names it, and the code is -31007."""

    CODE = LIMIT_EXCEEDED


class RequestTimeoutError(LocalError):
    """A deadline passed. The message names the setting, and the code is -31001.

    If the client skipped faulty output while the call waited, the message quotes the last of that.
    """

    CODE = REQUEST_TIMEOUT


class CallCancelledError(LocalError):
    """The call was cancelled, or the task behind it was, or a bug in sansmcp stopped it. Its code is -31008."""

    CODE = CALL_CANCELLED


class InputRequiredError(LocalError):
    """The server wants input, and the caller chose `answer_inputs=False` to gather it. Its code is -31009.

    `result` is the round, an `InputRequiredResult`, and `data` the same as plain JSON. `task_id` is set if a task asks:
    answer with `update_task`, and then call `wait_task`.
    """

    CODE = INPUT_REQUIRED

    def __init__(self, message: str, data: Any, result: Any, task_id: str | None = None) -> None:
        super().__init__(message, data)
        self.result = result
        self.task_id = task_id


class TransportError(LocalError):
    """Something broke between the client and the server. Its code is -31000, unless a subclass gives another."""

    CODE = CONNECTION_CLOSED


class ConnectError(TransportError):
    """The server could not be started or reached. Its code is -31002."""

    CODE = CONNECT_FAILED


class NotSentError(TransportError):
    """The transport or your middleware refused one message, of which nothing was sent. The connection lives on."""

    may_have_run = False


class ToolRefusedError(NotSentError):
    """A tool call was stopped here, and not sent. Its code is -31011.

    `reason` is "denied" if a rule forbids the tool, "unapproved" for want of approval, and "changed" if the tool's
    definition has changed.
    """

    CODE = TOOL_REFUSED

    def __init__(self, message: str, reason: Literal["denied", "unapproved", "changed"]) -> None:
        super().__init__(message)
        self.reason = reason


class ConnectionClosedError(TransportError):
    """The connection, or the client, closed before the answer came."""


class ProcessError(ConnectionClosedError):
    """The server's process ended. `stderr` is the end of its standard error.

    A negative `exit_code` is the signal that killed it.
    """

    def __init__(self, message: str, exit_code: int, stderr: str = "") -> None:
        super().__init__(message)
        self.exit_code = exit_code
        self.stderr = stderr


class HttpError(TransportError):
    """An HTTP error `status`, other than the server's own JSON-RPC error. Its code is -31003.

    `body` is the start of the response. `retry_after` is the Retry-After header as sent, and `retry_after_seconds` what
    it comes to.
    """

    CODE = HTTP_FAILED
    NOT_RUN = "not run"
    status: int
    retry_after_seconds: float | None = None  # what `retry_after` comes to, if it can be read
    challenge = ""  # WWW-Authenticate, where a transport's handshake was refused: a sign-in starts from it

    def __init__(self, message: str, status: int, retry_after: str | None = None, body: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after
        self.body = body


class SessionNotFoundError(HttpError):
    """The server no longer knows the HTTP session, and so refused the request. It forgot the new sessions too."""


class RedirectError(TransportError):
    """The server redirected to where this client does not follow. Its code is -31004."""

    CODE = REDIRECT_REFUSED
    NOT_RUN = "not run"


class AuthError(TransportError):
    """Signing in failed, or a token function did, or the server refused what it yielded. Its code is -31005.

    `needs` is "sign-in" if signing in anew may help, and "scope" if it must be for the scopes in `data["scopes"]`. It
    is None if signing in again would not help, as in an outage.
    """

    CODE = AUTH_FAILED
    NOT_RUN = "not run"
    needs: Literal["sign-in", "scope"] | None = None


def refused_by_strict(text: str, data: Any = None) -> ProtocolError:
    error = ProtocolError(f"{text} (refused by `strict`)", data)
    error.strict = True
    return error


def printable(text: str) -> str:
    """`text` on one line, with control characters spelled out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def for_terminal(text: str) -> str:
    """`text` with its lines and tabs, and with whatever else a terminal would act on spelled out."""
    # Controls but for tab and line ends; marks that reorder text; halves of surrogate pairs.
    unsafe = "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]|\r(?!\n)"
    return re.sub(unsafe, lambda found: ascii(found[0])[1:-1], text)


def excerpt(text: str | bytes | bytearray, limit: int = 200) -> str:
    """The start of a peer's text, fit for an error message."""
    start = text[:limit] if isinstance(text, str) else text[:limit].decode(errors="replace")
    return printable(start.strip()) + ("..." if len(text) > limit else "")


# A host that has run out of something is no bug. Even the core can meet this, when it loads a module late.
NO_DESCRIPTORS = "this process has too many open files (ulimit -n)"
NO_MEMORY = "this process is out of memory"
BY_ERRNO = {
    errno.EMFILE: NO_DESCRIPTORS,
    errno.ENFILE: "the system has too many open files",
    errno.ENOMEM: NO_MEMORY,
    errno.ENOSPC: "the disk is full",
    10024: "this process has too many open sockets",  # Windows' WSAEMFILE
    10055: "the system has run out of socket buffers or local ports",  # WSAENOBUFS
}
# These have no number. The loader of a compiled module reports in words, and so does `threading`.
BY_WORDS = {
    "Too many open files": NO_DESCRIPTORS,
    "can't start new thread": "this process cannot start another thread (ulimit -u)",
}


def shortage_in(error: BaseException) -> str | None:
    """What the host has run out of, in words, if that is what `error` means."""
    if isinstance(error, OSError):
        return BY_ERRNO.get(error.errno or 0)
    if isinstance(error, ImportError | RuntimeError):
        return next((meaning for words, meaning in BY_WORDS.items() if words in str(error)), None)
    return NO_MEMORY if isinstance(error, MemoryError) else None


class ForeignError(Exception):
    """Carries what the application's code raised, which is its call's error and no bug of ours."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@contextmanager
def foreign_code() -> Iterator[None]:
    """Around whatever runs an extension's procedure, or converts an object or a type that the application gave."""
    try:
        yield
    except (MCPError, UsageError, ForeignError):
        raise
    except Exception as error:
        raise ForeignError(error) from error
