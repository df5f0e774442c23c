"""What can go wrong between a client and its server. A schedule is a list of these, placed by `Wait` and `When`.

`channel` counts the open channels from the one last opened or written to, which is 0, and wraps around. In a `When`,
0 is the channel of its event. A fault that does not apply to the transport, or finds no channel open, does nothing.
"""

from collections.abc import Mapping, Sequence

from attrs import field, fields, frozen

from sansmcp_core.protocol.checks import check_choice

from .checks import DURATION, HTTP_STATUS, WHOLE, must_be

__all__ = [
    "BreakStore", "Cancel", "Cut", "Expire", "Fault", "Hang", "Kill", "Lag", "Linger", "Redirect", "Refuse", "Split",
    "Stall", "Status", "Suspend", "Wait", "When",
]  # fmt: skip
EVENTS = ("written", "started", "finished", "half-sent", "asked", "waiting")


class Fault:
    """The base of every fault, for annotations. A schedule is a list of faults."""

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
class Wait(Fault):
    """The rest of the schedule comes this much later."""

    seconds: float = field(validator=DURATION)


_SCHEDULE = must_be(
    "a fault or a list of faults",
    lambda then: all(isinstance(each, Fault) for each in (then if isinstance(then, list | tuple) else [then])),
)


@frozen(repr=False)
class When(Fault):
    """A fault that waits for an event, such as a request being started.

    `then`, a fault or a schedule, comes when `event` has happened `nth` more times. The rest of the schedule does not
    wait for it.

    A request is "written" before the server reads it, "started" once the server is at work on it, "finished" when its
    answer is ready and not yet sent, and "half-sent" when half of that has reached the client. These four count the
    requests of `method`, or with None all requests. "asked" is a question that has reached the client, and "waiting"
    is the host beginning to wait for its client or for time to pass.
    """

    event: str
    then: "Fault | Sequence[Fault]" = field(validator=_SCHEDULE)
    nth: int = field(default=1, validator=must_be("1 or more", lambda nth: isinstance(nth, int) and nth > 0))
    method: str | None = "tools/call"

    def __attrs_post_init__(self) -> None:
        check_choice("When.event", self.event, EVENTS)

    @property
    def schedule(self) -> "Sequence[Fault]":
        """`then` as a sequence, even if one fault alone was given."""
        return self.then if isinstance(self.then, Sequence) else [self.then]

    def matches(self, event: str, method: str | None = None) -> bool:
        """Whether it counts this event. `method` is that of the request, for an event that has one."""
        return event == self.event and (method is None or self.method in (None, method))


@frozen(repr=False)
class Cancel(Fault):
    """The host is cancelled where it waits. It applies once, and only to code inside `with world.host()`."""


@frozen(repr=False)
class Split(Fault):
    """From now on bytes reach the client in chunks of these sizes, in turn. With no sizes they come whole again."""

    sizes: Sequence[int] = field(default=(1,), validator=_SIZES)


@frozen(repr=False)
class Lag(Fault):
    """Nothing reaches the client for a while: on one channel, which the others then overtake, or with None on any."""

    seconds: float = field(validator=DURATION)
    channel: int | None = None


@frozen(repr=False)
class Stall(Fault):
    """The server reads nothing for a while, so that writes pile up: on one channel, or with None on any."""

    seconds: float = field(validator=DURATION)
    channel: int | None = None


@frozen(repr=False)
class Cut(Fault):
    """Break a channel once `after` more bytes have reached the client. What is in flight either way is lost.

    A connection is reset, or with `clean` closed in good order. A process loses its pipes and lives on.
    """

    channel: int = field(default=0, validator=WHOLE)
    after: int = 0
    clean: bool = False


@frozen(repr=False)
class Kill(Fault):
    """The server's process ends. An HTTP server comes back at once, with no sessions.

    With `orphan`, a child of the process lives on and holds its pipes.
    """

    code: int = field(default=-9, validator=WHOLE)
    stderr: str = ""
    orphan: bool = False


@frozen(repr=False)
class Linger(Fault):
    """From now on a process or peer ignores the end of its input and any signal but KILL."""


@frozen(repr=False)
class Refuse(Fault):
    """For a while no channel can be opened."""

    seconds: float = field(validator=DURATION)


@frozen(repr=False)
class Expire(Fault):
    """The HTTP server forgets its sessions, and ends their streams."""


@frozen(repr=False)
class Redirect(Fault):
    """The next HTTP request is redirected. The default `location` is its own URL with a trailing slash, which works."""

    status: int = field(default=307, validator=HTTP_STATUS)
    location: str | None = None


@frozen(repr=False)
class Status(Fault):
    """A proxy answers the next HTTP request. With `forwarded`, the server gets the request all the same."""

    status: int = field(default=503, validator=HTTP_STATUS)
    forwarded: bool = False
    headers: Mapping[str, str] | None = None
    body: str = ""


@frozen(repr=False)
class Hang(Fault):
    """For a while the server does nothing, though its system still accepts connections and bytes. `Kill` ends that."""

    seconds: float = field(validator=DURATION)


@frozen(repr=False)
class Suspend(Fault):
    """The client's host stalls, as when its loop is blocked. What arrives meanwhile waits, and so do its timers.

    It wakes after `seconds`, or at the next command, and is told the time before it is given what has arrived, so
    that a timer which wrongly fires first would show. Under a client it lasts its whole time, whatever the host does.
    """

    seconds: float = field(validator=DURATION)


@frozen(repr=False)
class BreakStore(Fault):
    """For a while each write to the token store fails, and with `reads` each read too. `answer` is not asked."""

    seconds: float = field(validator=DURATION)
    reads: bool = False
