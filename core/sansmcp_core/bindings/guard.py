"""Stands between a machine and a binding that someone else wrote, so that a slip in it breaks no promise."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from sansmcp_core.machine.binding import Binding, Envelope, FullBinding, FullOwner, has_one_user
from sansmcp_core.machine.framing import receive, refuse_large
from sansmcp_core.machine.io import ChannelInput, Target
from sansmcp_core.machine.port import FullPort
from sansmcp_core.machine.timers import Timer
from sansmcp_core.protocol.encoding import dump
from sansmcp_core.protocol.errors import ConnectError, ConnectionClosedError, MCPError, NotSentError, UsageError

from .outbox import describe_failure, refuse


def guarded(binding: Binding) -> FullBinding:
    """The binding itself, if it is built in."""
    return binding if isinstance(binding, FullBinding) else _Guard(binding)


class _Guard(FullBinding):
    """Supplies the optional parts, and turns an exception into the loss of the connection."""

    def __init__(self, binding: Binding) -> None:
        if not all(callable(getattr(binding, name, None)) for name in ("open", "send", "close")):
            raise UsageError(f"A binding has open, send and close, which {type(binding).__name__} lacks")
        self._binding = binding
        self._owner: _DeferringOwner | None = None  # while it is open
        self.one_user = has_one_user(binding)
        self._copy_flags()

    def _copy_flags(self) -> None:
        for name in ("reopens", "answers_all", "mirrors_headers"):
            setattr(self, name, getattr(self._binding, name, False))

    def open(self, port: FullPort, owner: FullOwner) -> None:  # type: ignore[override]
        self._port = port
        self._owner = deferring = _DeferringOwner(port, owner)
        try:
            deferring.during(self._binding.open, _GuardedPort(port, deferring), deferring)
        except Exception as error:
            deferring.lose_soon(error, ConnectError)

    def send(self, envelope: Envelope) -> None:
        if (owner := self._owner) is None:
            return
        try:
            owner.during(self._binding.send, envelope)
        except NotSentError as error:
            envelope.written = False
            self._port.soon(partial(refuse, envelope.message, error.message, self._port, owner, self.send))
        except Exception as error:
            dump(envelope.message)  # which raises if the fault is the caller's, for a value that JSON cannot carry
            envelope.written = True  # whatever the exception says, some of it may have left
            owner.lose_soon(error, ConnectionClosedError)

    def abandon(self, envelope: Envelope) -> bool:
        if (owner := self._owner) is not None and hasattr(self._binding, "abandon"):
            try:
                return owner.during(self._binding.abandon, envelope) is not False
            except Exception as error:
                owner.lose_soon(error, ConnectionClosedError)
        return envelope.written

    def fall_back(self) -> bool:
        fell_back = hasattr(self._binding, "fall_back") and bool(self._binding.fall_back())
        self._copy_flags()
        return fell_back

    def close(self) -> None:
        owner, self._owner = self._owner, None
        if owner is not None:
            owner.closed = True
            try:
                self._binding.close()
            except Exception as error:
                self._port.warn("transport", f"The transport failed to close: {describe_failure(error)}", error)


class _GuardedPort:
    """The port of one connection. What a handler or a timer raises ends that connection, and is not taken for our bug.

    All else is the machine's own port, which a built-in binding needs when this one wraps it.
    """

    _port: FullPort
    _owner: "_DeferringOwner"

    def __init__(self, port: FullPort, owner: "_DeferringOwner") -> None:
        vars(self).update(_port=port, _owner=owner)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._port, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._port, name, value)

    def open(self, target: Target, handler: Callable[[ChannelInput], None]) -> int:
        return self._port.open(target, partial(self._run, handler))

    def after(self, seconds: float, action: Callable[[], object]) -> Timer:
        return self._port.after(seconds, partial(self._run, action))

    def _run(self, callback: Callable[..., object], *arguments: object) -> None:
        try:
            callback(*arguments)
        except Exception as error:
            if self._owner.closed:
                self._port.warn("transport", f"The transport failed after closing: {describe_failure(error)}", error)
            else:
                self._owner.lose_soon(error, ConnectionClosedError)


class _DeferringOwner:
    """The owner of one connection. What it is told from inside a call waits, in order, until that has returned."""

    def __init__(self, port: FullPort, owner: FullOwner) -> None:
        self._port = port
        self._owner = owner
        self._blockers = 0  # calls into the binding that are under way, and reports that wait
        self._connected = False
        self.closed = False

    def during(self, method: Callable[..., Any], *arguments: object) -> Any:
        """Call into the binding."""
        self._blockers += 1
        try:
            return method(*arguments)
        finally:
            self._blockers -= 1

    def lose_soon(self, error: Exception, kind: Callable[[str], MCPError]) -> None:
        """The binding has raised `error` in a call that has yet to return to the machine."""
        cause = error if isinstance(error, MCPError) else kind(f"The transport failed: {describe_failure(error)}")
        self.during(self.lost, cause)

    def connected(self) -> None:
        if not self._connected:
            self._connected = True
            self._tell(self._owner.connected)

    def deliver(self, message: Any, via: Envelope | None = None) -> None:
        if not isinstance(message, bytes | bytearray):
            self._tell(self._owner.deliver, message, via)
        elif len(message) > self._port.limits.max_message_bytes:
            refuse_large(message, None, self._port, self)
            refuse_large(message, message, self._port, self)
        else:
            receive(bytes(message), self._port, self, via)

    def failed(self, id: Any, error: MCPError) -> None:
        self._tell(self._owner.failed, id, error)

    def lost(self, error: MCPError) -> None:
        error = error.copy()
        error.may_have_run = None  # it ends every call, so it cannot vouch that none has run
        self._tell(self._owner.lost, error)

    def broke_rule(self, kind: str, text: str, id: Any = None) -> None:
        self._tell(self._owner.broke_rule, kind, text, id)

    def expired(self, error: MCPError) -> None:
        self._tell(self._owner.expired, error)

    def missed(self, reason: str) -> None:
        self._tell(self._owner.missed, reason)

    def awaited(self) -> Collection[Envelope]:
        return self._owner.awaited()

    def _tell(self, method: Callable[..., None], *arguments: object) -> None:
        def tell_later() -> None:
            self._blockers -= 1
            if not self.closed:
                method(*arguments)

        if self._blockers:
            self._blockers += 1
            self._port.soon(tell_later)
        elif not self.closed:
            method(*arguments)
