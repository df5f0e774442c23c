"""The life of a connection: negotiating, being ready, being lost, and starting again."""

from collections.abc import Callable, Collection
from math import inf
from typing import Any, NamedTuple

from sansmcp_core.machine.account import Account
from sansmcp_core.machine.binding import Envelope, FullBinding
from sansmcp_core.machine.events import Ready, StateLost
from sansmcp_core.machine.io import Message
from sansmcp_core.machine.port import FullPort
from sansmcp_core.machine.timers import STEADY_SECONDS, back_off
from sansmcp_core.protocol.encoding import CommonMeta
from sansmcp_core.protocol.errors import ConnectionClosedError, MCPError, UnsupportedError, excerpt
from sansmcp_core.protocol.extensions import Extension
from sansmcp_core.protocol.headers import Mirror
from sansmcp_core.protocol.jsonrpc import plain
from sansmcp_core.protocol.methods import CLIENT_REQUESTS, Method
from sansmcp_core.protocol.revisions import LEGACY, LOG_LEVEL_KEY, MODERN

from .features.cache import Cache, CacheSlot, is_public
from .negotiation import identity
from .negotiation.negotiator import Negotiator
from .router import Router, Waiter

COOL_OFF = 60.0  # seconds without restarts once `max_restarts` have failed in a row


class Hooks(NamedTuple):
    """How a connection tells its session."""

    agreed: Callable[[], None]  # restore what the server should know, then call `release`
    state_lost: Callable[[MCPError], None]
    missed: Callable[[str], None]  # notifications may have been lost, for the reason given
    received: Callable[[str, Message, Envelope | None], None]  # a request or a notification


class Connection:
    """The binding's `Owner`: it negotiates, knows what was agreed, and starts again after a loss.

    Others may read its public attributes. Only its own methods change them.
    """

    def __init__(
        self,
        port: FullPort,
        account: Account,
        binding: FullBinding,
        extensions: tuple[Extension, ...],
        hooks: Hooks,
        cache: Cache,
    ) -> None:
        self.port = port
        self.config = port.config
        self.account = account
        self.binding = binding
        self.extensions = extensions
        self.router = Router(port, binding, hooks.received)
        self.mirror = Mirror(port.limits.max_known_tools)
        self._hooks = hooks
        self._cache = cache
        self._discovery_slot: CacheSlot | None = None  # where the probe's answer goes, if other users may have it
        self.deliver, self.failed, self.broke_rule = self.router.deliver, self.router.failed, self.router.broke_rule
        self.server: Ready | None = None  # from the latest negotiation; it is kept when the connection is lost
        self.answer: dict[str, Any] = {}  # the raw result that `server` was read from
        self.revision = ""
        self.modern = False
        self.meta: CommonMeta | None = None  # in the modern era
        self.methods: dict[str, Method] = {}
        self.lacking: dict[str, str] = {}  # by method, the id of the extension that the server did not declare
        self.has_legacy_tasks = False  # the server runs tools as tasks, in the design of 2025-11-25
        self.log_level = self.config.log_level  # the last that was asked for
        self.agreed = False  # a revision has been agreed
        self.ready = False  # what was lost has been restored too, so calls may be sent
        self.is_resting = False  # from `rest` until the next start has succeeded or failed
        self.on_wake: Callable[[], None] | None = None  # called as that start begins
        self._failures = 0  # losses and failed starts since a call last succeeded
        self._waiters: dict[Waiter, None] = {}
        self._negotiator: Negotiator | None = None
        self._start_timer = port.timer(self._start)
        self._is_open = False
        self._probe_again = False
        self._last_error: MCPError | None = None
        self._ended: MCPError | None = None  # why it is closed for good
        self._agreed_at = self._lost_at = -inf
        # Built now, so that a setting which cannot be sent is refused by the constructor.
        depth = self.config.limits.max_depth - 3  # the value will lie three levels deep in a message
        self._modern_meta = {
            each: plain(identity.request_meta(self.config, extensions, each), depth) for each in MODERN
        }
        plain(identity.handshake_params(self.config, extensions), depth)

    def take_after(self, other: "Connection") -> None:
        """Start from what another account's connection knows of the server itself, and of the client's wishes."""
        self.server = other.server and other.server._replace(instructions=None)
        self.revision, self._probe_again, self.log_level = other.revision, other._probe_again, other.log_level

    def method(self, name: str) -> Method:
        """The method as the agreed revision has it. One that no table knows is the caller's business."""
        if (method := self.methods.get(name)) is not None:
            return method
        if name in CLIENT_REQUESTS or any(name == each.name for ext in self.extensions for each in ext.methods):
            raise UnsupportedError(f"Method not found: revision {self.revision} has no {excerpt(name)}")
        return Method(name)

    def offers(self, capability: str) -> bool:
        """Whether the server declared the capability at this dotted path."""
        assert self.server is not None
        found: Any = self.server.server_capabilities.to_wire()
        for key in capability.split("."):
            found = found.get(key) if isinstance(found, dict) else None
        return found is not None and found is not False

    def refusal(self) -> MCPError | None:
        """Why no connection will be attempted now, if none will."""
        if self._ended is not None:
            return self._ended.copy()
        if self._is_open or self._last_error is None:
            return None
        limit = self.config.max_restarts
        if not self.binding.reopens:
            why = "this transport cannot be opened again"
        elif limit <= 0:
            why = "max_restarts is 0"
        elif self._failures > limit and self.port.now < self._lost_at + COOL_OFF:
            why = f"{limit} new starts in a row have failed (max_restarts), so none is tried for {COOL_OFF:g} s"
        else:
            return None
        error = self._last_error.copy()
        error.message += f"; {why}"
        return error

    @property
    def is_unused(self) -> bool:
        """Whether nobody has asked for a connection, ever or since `rest`."""
        return not self._is_open and self._start_timer.when == inf and (self._last_error or self._ended) is None

    def rest(self, server: Ready, on_wake: Callable[[], None]) -> None:
        """Do without a connection until a call needs one. That is no failure. Meanwhile `server` describes the server.

        The connection must be unused, or ready with no call in progress.
        """
        self.server, self.is_resting, self.on_wake = server, True, on_wake
        if self._is_open:
            self._is_open = self.agreed = self.ready = False
            self._failures, self._last_error, self._lost_at = 0, None, -inf
            self.binding.close()
            self.router.reset()
            self._hooks.state_lost(ConnectionClosedError("The server was stopped, since it was idle"))

    def assume(self, extension: Extension) -> None:
        """The server evidently has this extension, whatever it declared."""
        self.lacking = {method: id for method, id in self.lacking.items() if id != extension.id}

    def note_success(self) -> None:
        """A call has been served, which ends a run of failures."""
        self._failures = 0

    def note_log_level(self, level: str) -> None:
        self.log_level = level

    def add_waiter(self, waiter: Waiter) -> None:
        """See that a connection is on its way, and give its outcome to `waiter`."""
        if self._ended is not None:
            raise self._ended.copy()
        if not self.agreed and self._negotiator is None and self._start_timer.when == inf:
            if (error := self.refusal()) is not None:
                raise error
            self._start_timer.set(max(self.port.now, self._lost_at + back_off(max(self._failures - 1, 0))))
        self._waiters[waiter] = None

    def remove_waiter(self, waiter: Waiter) -> None:
        self._waiters.pop(waiter, None)

    def hold(self, error: MCPError) -> None:
        """Send no more calls, ever. Notifications may still be sent until `close`."""
        self.ready, self._ended = False, error

    def release(self) -> None:
        """Let the calls that wait for the connection be sent."""
        assert self.server is not None
        self.ready, self.is_resting = True, False
        self._announce(self.server)
        waiters, self._waiters = self._waiters, {}
        for waiter in waiters:
            waiter.resume(None)

    def close(self) -> None:
        self._start_timer.cancel()
        if self._negotiator is not None:
            self._negotiator.stop()
            self._negotiator = None
        self.agreed = self.ready = False
        self.binding.close()
        waiters, self._waiters = self._waiters, {}
        for waiter in waiters:
            assert self._ended is not None
            waiter.fail(self._ended)

    def _announce(self, event: Ready | StateLost) -> None:
        """The application hears of the client's own connection, and not of one made for a call's credentials."""
        if not self.account.headers:
            self.port.emit(event)

    def connected(self) -> None:
        if self._negotiator is not None:
            self._negotiator.connected()

    def lost(self, error: MCPError) -> None:
        if self._negotiator is not None:
            self._negotiator.lost(error)
        elif self._is_open:
            self._is_open = False
            self.binding.close()
            pending = self.router.reset()
            self._drop(error)
            for envelope in pending:
                envelope.waiter.fail(error)

    def expired(self, error: MCPError) -> None:
        """Requests in flight are left alone: each will have its own answer or refusal."""
        if self.agreed:
            self._drop(error)

    def missed(self, reason: str) -> None:
        self._hooks.missed(self.port.secrets.hide(reason))

    def awaited(self) -> Collection[Envelope]:
        return self.router.pending.values()

    def era_was_wrong(self, error: MCPError) -> None:
        """The server has been replaced by one of the other era: negotiate again, from the probe."""
        self._probe_again = True  # even if the same refusal has already ended the session
        if self.agreed:
            self._drop(error)

    def _start(self) -> None:
        is_open, self._is_open = self._is_open, True
        was_legacy = self.revision in LEGACY and not self._probe_again
        self.router.speak(None)
        self._negotiator = Negotiator(self.port, self.binding, self.router, self, self.extensions, self._negotiated)
        # What a server says of itself may depend on what the client can do, so that is part of the key.
        may_share = self._cache.is_shared and self.config.mode == "auto" and not self.account.headers
        slot = self._cache.slot("server/discover", self._modern_meta, self.account) if may_share else None
        known = self._cache.get(slot) if slot else None
        self._discovery_slot = slot if known is None else None
        if self.is_resting and self.on_wake is not None:
            self.on_wake()
        self._negotiator.start(is_open=is_open, was_legacy=was_legacy, known=known)

    def _negotiated(self, outcome: Ready | MCPError) -> None:
        assert self._negotiator is not None
        # The era is remembered across restarts, unless it was found by way of a failure that may pass.
        self._probe_again = self._negotiator.unsure or isinstance(outcome, MCPError)
        answer, self._negotiator = self._negotiator.answer, None
        if isinstance(outcome, MCPError):
            self._is_open = False
            pending = self.router.reset()
            self._drop(outcome)
            for envelope in pending:
                envelope.waiter.fail(ConnectionClosedError(f"The connection was closed: {outcome.message}"))
            return
        self.server, self.answer = outcome, answer
        self.revision = revision = outcome.protocol_version
        self.router.speak(revision)
        self.modern = revision in MODERN
        slot, self._discovery_slot = self._discovery_slot, None
        if slot is not None and self.modern and is_public(answer):
            self._cache.put(slot, answer)
        level = {LOG_LEVEL_KEY: self.config.log_level} if self.config.log_level else {}
        self.meta = CommonMeta(self._modern_meta[revision] | level) if self.modern else None
        added = [method for extension in self.extensions if revision in extension.span for method in extension.methods]
        self.methods = {each.name: each for each in (*CLIENT_REQUESTS.values(), *added) if revision in each.span}
        self.lacking = {}
        if self.modern and self.config.mode == "auto":  # with the revision pinned, the server was never asked
            declared = outcome.server_capabilities.extensions or ()
            absent = [each for each in self.extensions if each.id not in declared]
            self.lacking = {method.name: each.id for each in absent for method in each.methods}
        offers_tasks = "tasks/result" in self.methods and self.offers("tasks.requests.tools.call")
        self.has_legacy_tasks = offers_tasks and self.config.tasks
        self.agreed, self._agreed_at = True, self.port.now
        self._hooks.agreed()

    def _drop(self, error: MCPError) -> None:
        error = self.port.secrets.hide_error(error)
        was_agreed, was_ready = self.agreed, self.ready
        steady = was_agreed and self.port.now - self._agreed_at >= STEADY_SECONDS
        self._failures = 1 if steady else self._failures + 1
        self.agreed = self.ready = self.is_resting = False
        self._last_error, self._lost_at = error, self.port.now
        self._start_timer.cancel()
        waiters, self._waiters = self._waiters, {}
        if was_ready:
            self._announce(StateLost(error))
        if was_agreed:
            self._hooks.state_lost(error)
        for waiter in waiters:
            waiter.fail(error)
