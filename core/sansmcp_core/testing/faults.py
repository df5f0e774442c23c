"""What can go wrong between a client and its server. A schedule is a list of these, with `Wait` between them.

`channel` counts the open channels from the one last opened or written to, which is 0, and wraps around. A fault that
does not apply to the transport, or finds no channel open, does nothing.
"""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from attrs import field, fields, frozen

from .checks import DURATION, HTTP_STATUS, WHOLE, must_be

__all__ = [
    "BreakStore", "Cut", "Expire", "Fault", "Hang", "Kill", "Lag", "Linger", "Redirect", "Refuse", "Split", "Stall",
    "Status", "Suspend", "Wait",
]  # fmt: skip


class _Brief:
    __slots__ = ()

    def __repr__(self) -> str:
        """Defaults are left out, so that a shrunk schedule shows only what matters."""
        given = [each.name for each in fields(type(self)) if getattr(self, each.name) != each.default]  # type: ignore[arg-type]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in given)})"


_SIZES = must_be(
    "a list of whole numbers above 0",
    lambda sizes: isinstance(sizes, Sequence) and all(isinstance(size, int) and size > 0 for size in sizes),
)


@frozen(repr=False)
class Wait(_Brief):
    """The rest of the schedule comes this much later."""

    seconds: float = field(validator=DURATION)


@frozen(repr=False)
class Split(_Brief):
    """From now on bytes reach the client in chunks of these sizes, in turn. With no sizes they come whole again."""

    sizes: Sequence[int] = field(default=(1,), validator=_SIZES)


@frozen(repr=False)
class Lag(_Brief):
    """Nothing reaches the client for a while: on one channel, which the others then overtake, or with None on any."""

    seconds: float = field(validator=DURATION)
    channel: int | None = None


@frozen(repr=False)
class Stall(_Brief):
    """The server reads nothing for a while, so that writes pile up: on one channel, or with None on any."""

    seconds: float = field(validator=DURATION)
    channel: int | None = None


@frozen(repr=False)
class Cut(_Brief):
    """Break a channel once `after` more bytes have reached the client. What is in flight either way is lost.

    A connection is reset, or with `clean` closed in good order. A process loses its pipes and lives on.
    """

    channel: int = field(default=0, validator=WHOLE)
    after: int = 0
    clean: bool = False


@frozen(repr=False)
class Kill(_Brief):
    """The server's process ends. An HTTP server comes back at once, with no sessions.

    With `orphan`, a child of the process lives on and holds its pipes.
    """

    code: int = field(default=-9, validator=WHOLE)
    stderr: str = ""
    orphan: bool = False


@frozen(repr=False)
class Linger(_Brief):
    """From now on a process or peer ignores the end of its input and any signal but KILL."""


@frozen(repr=False)
class Refuse(_Brief):
    """For a while no channel can be opened."""

    seconds: float = field(validator=DURATION)


@frozen(repr=False)
class Expire(_Brief):
    """The HTTP server forgets its sessions, and ends their streams."""


@frozen(repr=False)
class Redirect(_Brief):
    """The next HTTP request is redirected. The default `location` is its own URL with a trailing slash, which works."""

    status: int = field(default=307, validator=HTTP_STATUS)
    location: str | None = None


@frozen(repr=False)
class Status(_Brief):
    """A proxy answers the next HTTP request. With `forwarded`, the server gets the request all the same."""

    status: int = field(default=503, validator=HTTP_STATUS)
    forwarded: bool = False
    headers: Mapping[str, str] | None = None
    body: str = ""


@frozen(repr=False)
class Hang(_Brief):
    """For a while the server does nothing, though its system still accepts connections and bytes. `Kill` ends that."""

    seconds: float = field(validator=DURATION)


@frozen(repr=False)
class Suspend(_Brief):
    """The client's host stalls, as when its loop is blocked. What arrives meanwhile waits, and so do its timers.

    It wakes after `seconds`, or at the next command, and is told the time before it is given what has arrived.
    """

    seconds: float = field(validator=DURATION)


@frozen(repr=False)
class BreakStore(_Brief):
    """For a while each write to the token store fails, and with `reads` each read too. `answer` is not asked."""

    seconds: float = field(validator=DURATION)
    reads: bool = False


Fault: TypeAlias = (
    Wait | Split | Lag | Stall | Cut | Kill | Linger | Refuse | Expire | Redirect | Status | Hang | Suspend | BreakStore
)
