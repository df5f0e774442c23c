"""The seam between a machine and its binding.

A binding reaches down to channels and timers through the `Port`, and up to its machine through the `Owner`.
Only messages cross upward, so one binding serves a `Session`, a `Relay` or a `Responder`.

`Binding`, `Port`, `Owner` and `Envelope` are what anyone's binding sees. The built-in bindings see more: a `FullPort`
and a `FullOwner`. bindings/guard.py makes a `FullBinding` of any other.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Protocol

from sansmcp_core.protocol.call import Call
from sansmcp_core.protocol.config import Limits
from sansmcp_core.protocol.encoding import CommonMeta, dump
from sansmcp_core.protocol.errors import MCPError
from sansmcp_core.protocol.jsonrpc import Json

from .account import Account, Identify
from .io import ChannelInput, How, Message, Target
from .port import FullPort


class Envelope:
    """One outgoing `message`, which a binding must not change. `id` is None unless it is a request.

    A message that a binding was given counts as sent, until the binding says otherwise through `Owner.failed`.
    """

    def __init__(self, message: Message) -> None:
        self._message = message
        self._common: CommonMeta | None = None  # the members of `_meta` that are not yet in `_message`
        self.method: str | None = message.get("method")
        self.id: Any = message.get("id") if self.method else None
        self.waiter: Any = None  # who awaits the reply; a message with none is still sent when closing
        self.call: Call[Any] | None = None  # the application's call that it is sent for, if any
        self.headers: Mapping[str, str] | None = None  # values to mirror in HTTP headers, not yet encoded
        self.lasting = False  # the answer is a long-lived stream
        self.ignores_read_timeout = False  # the caller chose to wait longer than a transport would
        # These start at the safe answer. A built-in binding that keeps the message for later sets both to False.
        self.written = True  # some of it may have left
        self.settled = True  # the binding holds nothing more for it

    @property
    def message(self) -> Message:
        """The JSON-RPC message, as a dict."""
        if self._common is not None:
            params = self._message.get("params") or {}
            meta = self._common.members | (params.get("_meta") or {})
            self._message, self._common = {**self._message, "params": {**params, "_meta": meta}}, None
        return self._message


def request_envelope(id: int, method: str, params: Json | None, common: CommonMeta | None) -> Envelope:
    """A request, whose own `_meta` overrides what is `common`."""
    message: Message = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
    if params is None:
        del message["params"]
    envelope = Envelope(message)
    envelope._common = common
    return envelope


def meta_member(envelope: Envelope, key: str) -> Any:
    """A member of its message's `params._meta`, or None. Reading `message` would keep `encode` from splicing."""
    params = envelope._message.get("params")
    own = params.get("_meta") if isinstance(params, dict) else None
    if isinstance(own, dict) and key in own:
        return own[key]
    return envelope._common and envelope._common.members.get(key)


def encode(envelope: Envelope) -> bytes:
    """Its message as one line of JSON. Raises `UsageError` if JSON cannot carry it."""
    spliced = envelope._common and envelope._common.splice(envelope._message)
    return spliced or dump(envelope.message)


class Cancellable(Protocol):
    """A timer."""

    def cancel(self) -> None: ...


class Port(Protocol):
    """A binding's way to time and to I/O. Nothing here calls back before it has returned.

    Its `now` is the machine's time in seconds, and its `limits` are the client's `Limits`.
    """

    now: float  # the machine's time, in seconds
    limits: Limits

    def open(self, target: Target, handler: Callable[[ChannelInput], None]) -> int:
        """Open a channel and return its number. `handler` is given `Writable`, `Received`, `Exited` and `Ended`."""

    def write(self, channel: int, data: bytes) -> None:
        """Send bytes. They are dropped if the channel has ended."""

    def close(self, channel: int, how: How) -> None:
        """Close a channel, unless it has ended. After `KILL` its handler hears no more."""

    def after(self, seconds: float, action: Callable[[], object]) -> Cancellable:
        """Run `action` later, unless `cancel()` is called on the result."""

    def warn(self, kind: str, text: str) -> None:
        """Tell the application of trouble that ends no call. Each `kind` is limited to ten warnings a minute."""


class Owner(Protocol):
    """What a binding tells its machine, at any time. The machine may call the binding before these return."""

    def connected(self) -> None:
        """Messages can flow."""

    def deliver(self, message: Any) -> None:
        """A message arrived: parsed, or as bytes of JSON, which are then held to `Limits`."""

    def failed(self, id: Any, error: MCPError) -> None:
        """The request with this id gets no answer. Only a `NotSentError` tells the caller that it did not run."""

    def lost(self, error: MCPError) -> None:
        """The connection is gone, or could not be made. Every request on it fails with `error`."""


class Reader(Protocol):
    """What a parser reports to."""

    def deliver(self, message: Any, via: Envelope | None = None) -> None:
        """A JSON value arrived; `via` is the request whose response carried it."""

    def failed(self, id: Any, error: MCPError) -> None:
        """The request with this id gets no answer. `error.may_have_run` is False if it was refused unprocessed."""

    def broke_rule(self, kind: str, text: str, id: Any = None) -> None:
        """The peer broke a rule in a way that can be tolerated, perhaps in its answer to `id`."""


class FullOwner(Reader, Owner, Protocol):
    """What a `FullBinding` tells its machine. It never does so from inside a call that the machine made."""

    def expired(self, error: MCPError) -> None:
        """The peer has forgotten the handshake, but can be reached."""

    def missed(self, reason: str) -> None:
        """The stream of notifications is back after a break, in which some may have been lost."""

    def awaited(self) -> Collection[Envelope]:
        """The requests whose answers it is still waiting for."""


class Binding(Protocol):
    """A transport with timers or channels of its own. It reaches them through a `Port`, and reports to an `Owner`.

    It must bound its buffers by `port.limits`, and hold messages back while a channel says `Writable(ready=False)`. It
    may also have:

    - `reopens = True`, if `open` can follow `close`;
    - `one_user = True`, if every request is the same user's;
    - `abandon(envelope)`, which hears that nobody waits for a request any more, and returns False if the server needs
      no notice of that.

    A mistake in a binding breaks none of the client's promises:

    - A message counts as sent once `send` has it, so a tool call is never repeated on a guess. To say otherwise, raise
      `NotSentError` from `send`, or give one to `Owner.failed`.
    - You may call the owner at any time. A call from inside `open`, `send` or `abandon` is held until that method has
      returned, and one after `close` is ignored. While the owner handles your call, it may call your `send` or `close`.
    - An exception from `open`, `send`, a handler or a timer ends the connection. When the client closes, a channel that
      stays open is killed, and timers stop.

    A binding serves one client at a time, and a second gets `UsageError`; only `Stdio` and `Framed` can be shared. The
    core's own bindings, such as `Streamable`, are targets of a client too. A client opens a `Process`, `Tcp` or `Unix`
    channel itself. Any other, such as the `Peer` of `Messages`, stands for I/O of yours, and needs `Reactor.open_link`.
    """

    def open(self, port: Port, owner: Owner) -> None:
        """Start a fresh connection. Say `connected` or `lost` when it is known."""

    def send(self, envelope: Envelope) -> None:
        """Send a message, or raise `NotSentError` to refuse it. Any other exception ends the connection."""

    def close(self) -> None:
        """Close the channels and cancel the timers. It may be called again. What stays open too long is killed."""


class FullBinding(Binding):
    """All that a machine asks of a binding, with the usual answers. A subclass keeps the rules of `FullOwner`.

    Its `open` asks for more than `Binding.open` promises, so each must silence the type checker. That is safe: every
    port and owner that a machine gives out is a full one, also those that pass through a binding of the user's.
    """

    reopens = False  # `open` may be called again after `close` or `lost`
    answers_all = False  # every request gets some answer, so silence tells nothing of the server's era
    mirrors_headers = False  # `Envelope.headers` is used
    sends_headers = False  # it can send `Request.headers`
    identify: Identify | None = None  # if it has a source of credentials, such as `Bearer` or `Authorized`

    def speak_as(self, account: Account) -> None:
        """Before `open`: make every request as this account."""

    def unopened_twin(self) -> "FullBinding":
        """Another binding to the same server, for another account. Asked only if it sends headers or can `identify`."""
        raise NotImplementedError

    def open(self, port: FullPort, owner: FullOwner) -> None:  # type: ignore[override]
        """Start a fresh connection. `send` may follow at once."""
        raise NotImplementedError

    def send(self, envelope: Envelope) -> None:
        """Send a message. Raises `UsageError`, having changed nothing, if it cannot be encoded."""
        raise NotImplementedError

    def abandon(self, envelope: Envelope) -> bool:
        """Nobody waits for this request any more. True if only a cancellation notice can tell the server."""
        raise NotImplementedError

    def fall_back(self) -> bool:
        """After `close`: change to an older transport. With none left, return to the first and say False."""
        return False

    def close(self) -> None:
        """Wind the connection down in bounded time, and tell the owner no more of it. It may be called again."""
        raise NotImplementedError


def has_one_user(carrier: object) -> bool | Callable[[], bool]:
    """Whether a `Binding` or an `Http` vouches, by its `one_user`, that it makes every request as the same user.

    One that does not may choose credentials where the core cannot see, so nothing private is kept between calls. If
    the answer can change, it is a function to ask before each call.
    """
    return getattr(carrier, "one_user", False)
