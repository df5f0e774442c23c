"""From a URL that is not HTTP's, and the client's settings, to a route. `schemes.py` finds the function to call."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import partial
from inspect import iscoroutinefunction, signature
from typing import Any

from attrs import evolve, frozen

from sansmcp.links.options import HttpOptions, is_token_function
from sansmcp.runtime.reactor import Link, Report
from sansmcp.runtime.route import Route
from sansmcp.runtime.runtime import Opener, Runtime
from sansmcp_core import (
    ConnectError,
    MCPError,
    Messages,
    Peer,
    Redactor,
    Stdio,
    TransportCredentials,
    UsageError,
    find_secrets,
)
from sansmcp_core.bindings.outbox import describe_failure
from sansmcp_core.machine.binding import Binding
from sansmcp_core.protocol.urls import server_url

from .built_in import BuiltInTransport, StdioServerParameters, http_client, is_binding
from .http import headers_of, transport_of, with_tokens
from .openers import any_opener
from .routes import route_of
from .schemes import Connector, scheme_of, websocket


def route_by_scheme(url: str, connect: Connector, options: HttpOptions, blocking: bool) -> Route:
    """Does no I/O, unless `connect` does."""
    if iscoroutinefunction(connect):
        raise UsageError(f"The function for {scheme_of(url)}:// must return a target, so it cannot be an async one")
    wanted, headers = signature(connect).parameters, headers_of(options)
    secrets = list(find_secrets(url=url, headers=headers.items()))
    takes_credentials, has_tokens = "credentials" in wanted, not isinstance(options.auth, tuple | None)

    def make(credentials: TransportCredentials) -> Any:
        offered = {"credentials": credentials, "connect_timeout": options.connect_timeout}
        try:
            return connect(url, **{name: value for name, value in offered.items() if name in wanted})
        except Exception as error:  # whose text may quote the URL or a token
            redactor = Redactor([*secrets, *find_secrets(headers=credentials.headers.items())])
            if isinstance(error, MCPError):
                raise redactor.hide_error(error) from None
            if isinstance(error, UsageError):
                raise UsageError(redactor.hide(str(error))) from None
            text = f"The transport for {scheme_of(url)}:// could not be made: {describe_failure(error)}"
            raise ConnectError(redactor.hide(text)) from None

    if takes_credentials and has_tokens:
        route = _with_tokens(url, make, options, blocking)
    else:
        make_again = partial(make, TransportCredentials(headers))
        target = make_again()
        if isinstance(target, str):  # another name for a URL, which the settings then go with
            route = _other_url(url, target, options)._route(blocking)
        elif not takes_credentials and (headers or is_token_function(options.auth)):
            raise UsageError(f"The transport for {scheme_of(url)}:// takes no credentials, so no headers or `auth`")
        else:
            route = _for_target(target, make_again, options, blocking)
    if connect is websocket:
        route = route._replace(transport=transport_of(options), url=url)
    return route._replace(secrets=(*secrets, *route.secrets))


def _other_url(url: str, other: str, options: HttpOptions) -> BuiltInTransport:
    if scheme_of(other) not in ("http", "https", "ws", "wss"):  # so that no scheme can lead back to itself
        raise UsageError(f"The function for {scheme_of(url)}:// may return a URL only if it is an http or ws one")
    return http_client(other, http_client=options)


def _for_target(target: Any, make_again: Callable[[], Any], options: HttpOptions, blocking: bool) -> Route:
    if is_binding(target):
        return Route(_own_copy(target), any_opener(options))
    if hasattr(target, "__aenter__") and not isinstance(target, BuiltInTransport):
        unused = [target]  # it serves one connection, so each later one needs another
        return _route(lambda: unused.pop() if unused else make_again(), blocking)
    return _route(target, blocking)


def _route(target: Any, blocking: bool) -> Route:
    return route_of(target, blocking=blocking, shakes_hands=True)  # the client's mode is not known here


def _own_copy(binding: Binding) -> Binding:
    return copy(binding) if isinstance(binding, Stdio) else binding


@frozen
class _OpenedBy(Peer):
    """A connection that was made with its own credentials, and so has an opener of its own."""

    opener: Opener


def _with_tokens(url: str, make: Callable[[Any], Any], options: HttpOptions, blocking: bool) -> Route:
    """The function is called for each connection, once the core has found the token for it."""
    from sansmcp_core import Http1
    from sansmcp_core.bindings.credentials import Openings, WithCredentials
    from sansmcp_core.oauth.addresses import is_secure

    def bind(credentials: TransportCredentials) -> Binding:
        target = make(credentials)
        if is_binding(target):
            return _own_copy(target)
        if isinstance(target, StdioServerParameters):
            return _route(target, blocking).binding
        if isinstance(target, str):
            target = _other_url(url, target, evolve(options, headers=credentials.headers, auth=None))
        route = _route((lambda: target) if hasattr(target, "__aenter__") else target, blocking)
        return Messages(peer=_OpenedBy(route.opener))

    def open_link(runtime: Runtime, channel: int, target: Any, report: Report) -> Link:
        return (target.opener if isinstance(target, _OpenedBy) else open_other)(runtime, channel, target, report)

    server = server_url(url)
    open_other = any_opener(options, server)
    pool = Http1(connect_timeout=options.connect_timeout, write_timeout=options.write_timeout)  # for signing in
    http, answerer = with_tokens(Openings(pool), url, options.auth)
    binding = WithCredentials(url, bind, http, headers=headers_of(options), is_exposed=not is_secure(server))
    extensions = getattr(options.auth, "extensions", ())
    is_function = is_token_function(options.auth)
    return Route(binding, open_link, answerer, extensions, signs_in=not is_function, has_token_function=is_function)
