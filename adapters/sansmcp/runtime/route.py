"""What an engine needs to reach one server."""

from collections.abc import Callable, Collection, Sequence
from threading import Event
from typing import Any, NamedTuple

from sansmcp_core import Extension, Question, Session
from sansmcp_core.machine.binding import Binding
from sansmcp_core.protocol.tool_rules import ToolRule

from .reactor import Callback
from .runtime import Opener


class FileEntry(NamedTuple):
    """What stays with the target of a server file's entry, whichever client it is given to."""

    name: str | None = None
    tool_rules: Sequence[ToolRule] = ()


class Route(NamedTuple):
    """One connection's way to its server: the core's side, and the side that does the I/O."""

    binding: Binding
    opener: Opener
    answerer: Callable[[Question, Event], Any] | None = None  # for what the binding asks, such as a sign-in
    extensions: Sequence[Extension] = ()  # those that its way of signing in needs to advertise
    pool: Any = None  # the `UserPool` whose connections it borrows, if it is one of many users'
    transport: str | None = None  # these two are for telemetry, where they are known: "pipe", "tcp" or "unix"
    url: str | None = None
    signs_in: bool = False  # with an `OAuth`, whose account may change at any time
    has_token_function: bool = False  # likewise
    # Ends what the links share, once the machine has closed. It gets the seconds for each step, and what to call next.
    close_opener: Callable[[float, Callback], object] = lambda seconds, then: then()
    secrets: Collection[str] = ()  # to keep out of errors, beyond those that the binding knows of
    entry: FileEntry = FileEntry()
    new_session: Callable[..., Session] = Session  # a `World` has one that it can watch
