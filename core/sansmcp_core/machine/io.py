"""What a machine asks of its driver (actions), and what the driver reports back (inputs).

A channel is a number that names one process, socket, HTTP exchange or peer. All of this is plain data.
"""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, TypeAlias

from attrs import define, field, frozen

from sansmcp_core.protocol.urls import Url

Message: TypeAlias = dict[str, Any]
Headers: TypeAlias = Sequence[tuple[str, str]]


@frozen
class Process:
    """A child process, carrying bytes. `env` is its whole environment; None leaves that to the driver.

    A driver gives a child with no `env` a short one, since its own may hold keys. It starts the child in a process
    group of its own and signals the whole group, since a launcher such as `npx` has children. It reads the child's
    standard error or lets it inherit its own, since a full pipe would stop it. It reads the last output before it
    reports `Ended`.
    """

    argv: Sequence[str] = field(repr=lambda argv: f"[{argv[0]!r}, ...]")  # arguments often hold tokens
    env: Mapping[str, str] | None = field(default=None, repr=False)
    cwd: str | None = None


@frozen
class Tcp:
    """A connection, carrying bytes. Name lookup, TLS and proxies (see `Tunnel`) are the driver's."""

    host: str
    port: int
    tls: bool = False


@frozen
class Unix:
    """A connection to the Unix socket at `path`, carrying bytes."""

    path: str = field(converter=str)


@define
class HttpExchange:
    """One HTTP request, for a driver that brings its own HTTP client. It must not follow redirects.

    Report `Writable` once the request may have left, then `Received` with an `HttpHead`, then with the
    body's bytes (decompressed), then `Ended`. Header values, both ways, are Latin-1: one character for each byte.
    """

    method: str
    url: Url
    headers: Headers = field(repr=False)
    body: bytes = field(default=b"", repr=False)
    patient: bool = False  # silence is normal here: apply no read timeout
    urgent: bool = False  # others wait on this one: it must not wait for the pool
    bare: bool = False  # a step of signing in, not for the MCP server: add none of our own headers or cookies
    call: Any = field(default=None, repr=False, eq=False)  # the call that it is made for, if any
    _account: Any = field(default=None, repr=False, eq=False)  # the `Account` that it is made as, unless it is bare
    streamed: bool = field(default=False, repr=False)  # give the body as a stream, which a browser cannot send twice
    _check: Any = field(default=None, repr=False, eq=False)  # a `CredentialCheck`, if our own driver has asked for one


@define
class HttpHead:
    """A response's status and headers. Names are in lower case.

    A driver whose client adds headers or a query gives the `request` as it was sent, so that errors can leave them out.
    `filtered` says that a browser has withheld the headers that the server does not expose by CORS.
    """

    status: int
    headers: Headers = field(repr=False)
    url: Url | None = None  # set by the core when a redirect was followed
    request: HttpExchange | None = field(default=None, repr=False, eq=False)
    filtered: bool = field(default=False, repr=False)

    def get(self, name: str) -> str | None:
        """The first value of the header with this name, which must be in lower case."""
        for key, value in self.headers:
            if key == name:
                return value
        return None


@frozen
class Peer:
    """Whatever the driver connects it to, carrying JSON-RPC messages as dicts."""


# What an `Open` can name.
Target: TypeAlias = Process | Tcp | Unix | HttpExchange | Peer


class How(Enum):
    """The steps of closing. On any channel but a process, KILL is final and needs no `Ended` in reply."""

    EOF = "eof"  # finish writing, then close the writing side
    TERMINATE = "terminate"
    KILL = "kill"


EOF = How.EOF
TERMINATE = How.TERMINATE
KILL = How.KILL


@define
class Open:
    """Open `target`, then report `Writable`, or `Ended` with the reason why not."""

    channel: int
    target: Target


@define
class Write:
    """Send all of `data`, in order. What the channel cannot take yet, the driver keeps."""

    channel: int
    data: Any = field(repr=False)  # bytes, or a dict for a Peer


@define
class Close:
    """Close the channel. It may have ended already.

    With `EOF`, finish writing and then close that side. With `TERMINATE` or `KILL`, signal a process, and close
    anything else. Report `Ended` once it is gone, which is needed after `KILL` only for a process.
    """

    channel: int
    how: How


# What a driver must carry out.
Action: TypeAlias = Open | Write | Close


@define
class Writable:
    """The first one means connected. `ready=False` says that writes are piling up; repeat it as they inch along.

    Messages then wait in the core, where a cancel leaves no trace, until you report `ready=True`. Report `ready=False`
    before the next `poll`, since each `poll` may release 64 KiB more.
    """

    channel: int
    ready: bool = True


@define
class Received:
    """Bytes (none at the end of the stream), an `HttpHead`, or from a Peer a dict or an exception to report.

    A Peer that refuses one `Write` reports a `NotSentError` whose `data` is the message.
    """

    channel: int
    data: Any = field(repr=False)


@define
class Exited:
    """A process is gone but has left descendants. Optional: `Ended` follows once they are gone too."""

    channel: int
    code: int
    stderr: str = field(default="", repr=False)


@define
class Ended:
    """The channel is gone. `reason` is a reaped process's exit code, a failure in words, or None.

    `unsent` says that a connection was found closed when it was to be written to, so none of the last `Write` left.
    The request then goes on another connection.
    `refused` says that a `Peer` ended because the server would not take its credentials.
    """

    channel: int
    reason: int | str | None = None
    stderr: str = field(default="", repr=False)  # the end of a process's standard error
    unsent: bool = False
    refused: bool = False


@define
class Tick:
    """Time has passed. Send it when `Machine.deadline` has come.

    `unread` says that input may be waiting, so that a timer which is late first waits a moment for it, as it does after
    any other input or command.
    """

    unread: bool = False


ChannelInput: TypeAlias = Writable | Received | Exited | Ended
# What a driver gives to `handle`.
Input: TypeAlias = ChannelInput | Tick
