"""One request and its raw result, and the few cases in which it is sent again."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeAlias

from sansmcp_core.machine.timers import back_off
from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import (
    HEADER_MISMATCH,
    INVALID_REQUEST,
    UNSUPPORTED_PROTOCOL_VERSION,
    ConnectionClosedError,
    MCPError,
    ProcessError,
    RequestTimeoutError,
    ServerError,
    SessionNotFoundError,
    TransportError,
    UsageError,
)
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.methods import Method
from sansmcp_core.protocol.revisions import LEGACY, MODERN

from .connection import Connection
from .negotiation.findings import USE_LEGACY_MODE, offered, shared_revision, wants_handshake
from .runner import Runner
from .version_gating.sending import refit

MAX_RESENDS = 2
OLD_SERVERS_REFUSALS = (INVALID_REQUEST, -32000)  # with HTTP 400, to a request that no handshake came before
Relist: TypeAlias = Callable[[Runner[Any]], Steps[bool]]  # `Catalogue.relearn_marks`


def exchange(
    run: Runner[Any], name: str, params: Json | None, method: Method | None = None, relist: Relist | None = None
) -> Steps[Json]:
    """It is sent again only if it may safely run twice, or on evidence that it did not run (see `http/evidence.py`)."""
    connection = run.connection
    resends, converted = 0, False
    recovered: tuple[int, ...] = ()  # the error codes already recovered from; each gets one recovery
    while True:
        if not connection.ready:
            yield from run.connected()
        if run.admit is not None and name == "tools/call":
            yield from run.admit(run, params)
        revision = connection.revision
        if method is None or revision != run.revision:
            method, params = refit(run, name, params)
        ran_before = run.may_have_run  # in an earlier round or try
        try:
            envelope = run.envelope(method, params)
            return (yield from run.send_once(envelope))
        except UsageError:
            # JSON could not carry it, so nothing has left. A model's or an extension's params may hold other types.
            if converted:
                raise
            from sansmcp_core.models.codec.values import to_json

            params, converted = to_json(params), True
        except ServerError as error:
            _advise_on_meta(connection, error, params)
            if revision in MODERN and wants_handshake(error):
                error._advice = USE_LEGACY_MODE
            if error.code in recovered:
                raise
            recovered += (error.code,)
            # A server sends these two errors before it acts. But a tool that ran may pass one on from another server.
            is_mismatch = error.code == HEADER_MISMATCH and revision in MODERN and name == "tools/call"
            if is_mismatch or error.code == UNSUPPORTED_PROTOCOL_VERSION:
                if is_mismatch:
                    is_comparable = relist is not None and (yield from relist(run))
                    is_confirmed = is_comparable and run.headers_for(method, params) != envelope.headers
                else:
                    is_confirmed = method.safe or (yield from _refuses_revision(run, revision))
                if not is_confirmed:
                    raise
                if not ran_before:
                    run.note_not_run()
            if not is_mismatch and not recover(connection, error, revision):
                raise
        except (TransportError, RequestTimeoutError) as error:
            repeatable = method.safe or (run.request.idempotent and name == run.request.method)
            if error.may_have_run and not repeatable:
                raise
            if run.follows_retry and not isinstance(error, SessionNotFoundError):
                if (yield from run.wait_to_retry(error)):
                    continue
                raise
            if not isinstance(error, ConnectionClosedError | SessionNotFoundError):
                raise
            # A crash fails its calls at once: sending them again might only crash the server again.
            if resends == MAX_RESENDS or isinstance(error, ProcessError):
                raise
            if connection.refusal() is not None:
                raise
            yield from run.sleep(back_off(resends))
            resends += 1


def _refuses_revision(run: Runner[Any], revision: str) -> Steps[bool]:
    """Whether the server refuses a harmless request for its revision too."""
    connection = run.connection
    try:
        yield from run.connected()
        if connection.revision != revision:  # another call has found out already
            return True
        yield from run.send_once(run.envelope(connection.method("tools/list"), None))
    except MCPError as error:
        return isinstance(error, ServerError) and error.code == UNSUPPORTED_PROTOCOL_VERSION
    return False


def _advise_on_meta(connection: Connection, error: ServerError, params: Json | None) -> None:
    """The call is not sent again without it: the error may come from inside a tool that has begun its work."""
    if params and "_meta" in params and not connection.config.minimal_meta:
        if re.search(r"\b(_meta|progressToken)\b", f"{error.message} {error.data}"):
            connection.port.warn("meta", "The server may refuse the `_meta` of a call: try minimal_meta=True")


def recover(connection: Connection, error: ServerError, revision: str) -> bool:
    """Deal with a refusal that shows `revision` to be the wrong one. True if the request may now be sent again."""
    modern = revision in MODERN
    if error.code == UNSUPPORTED_PROTOCOL_VERSION:
        if modern and shared_revision(offered(error), (revision,)):
            return True  # a server behind a balancer may be changing version
        resend = wrong_era = shared_revision(offered(error), LEGACY if modern else MODERN) is not None
    else:  # it may only look like an older server's refusal, so the request is not repeated
        resend, wrong_era = False, modern and error.status == 400 and error.code in OLD_SERVERS_REFUSALS
    if not wrong_era or connection.config.mode != "auto":
        return False
    if connection.revision == revision:  # otherwise another call has negotiated again already
        connection.era_was_wrong(error)
    return resend
