"""The built-in transports. Each is an inert description until a client, or `async with`, opens it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, cast

from attrs import field, frozen

from sansmcp.links.stream_types import Streams, Transport
from sansmcp.runtime.reactor import Link, Report
from sansmcp.runtime.route import FileEntry, Route
from sansmcp_core import UsageError
from sansmcp_core.machine.binding import Binding

from . import schemes
from .openers import any_opener, plain_options, process_opener

if TYPE_CHECKING:
    import httpx2

    from sansmcp.links.options import HttpOptions
    from sansmcp.links.process.starting import ErrLog
    from sansmcp.runtime.runtime import Runtime

    from .relayed import RelayedStreams

    HttpClient: TypeAlias = HttpOptions | httpx2.AsyncClient | httpx2.Client | None


class ServerInMemory(Protocol):
    """A server that a client reaches with no transport, such as an `MCPServer`, a `ScriptedServer` or a `Replay`."""

    def open_peer(self, runtime: Runtime, channel: int, target: Any, report: Report, /) -> Link: ...


class ForeignServer(Protocol):
    """A server object of the official SDK or of FastMCP. Their classes have little else in common."""

    @property
    def run(self) -> Callable[..., Any]: ...


ServerLike: TypeAlias = (
    "str | StdioServerParameters | ServerInMemory | ForeignServer | Binding | Transport | Callable[[], Transport]"
)


def _command(command: str | os.PathLike[str]) -> str:
    return os.fspath(command)  # attrs reads a converter's signature, which takes milliseconds for a built-in


def _arguments(args: Sequence[str | os.PathLike[str]]) -> list[str]:
    if isinstance(args, str):
        raise UsageError("`args` must be a list of strings, not one string")
    return [os.fspath(arg) for arg in args]


@frozen
class StdioServerParameters:
    """A server to start. It inherits only a few harmless variables; `env` adds to them.

    Those are `HOME`, `LOGNAME`, `PATH`, `SHELL`, `TERM` and `USER`. Closing the client closes the child's input, then
    sends `SIGTERM` to its process group, then `SIGKILL`. Each step waits for at most `Timeouts.shutdown`.

    If your program dies without closing, the server ends too, and no signal handler is installed for that. Beside each
    server a `/bin/sh` waits for your program to end. The server's input closes at once; its group gets `SIGTERM` a
    second later, and `SIGKILL` after another. A descendant that has left the group escapes. So does the whole server if
    that shell is killed too, or if it could not be started, which is logged as a warning. Of the POSIX systems, only
    Linux is tested.

    **On Windows**

    - The child inherits `APPDATA`, `COMSPEC`, `HOMEDRIVE`, `HOMEPATH`, `LOCALAPPDATA`, `PATH`, `PATHEXT`,
      `PROCESSOR_ARCHITECTURE`, `PROGRAMFILES`, `SYSTEMDRIVE`, `SYSTEMROOT`, `TEMP`, `TMP`, `USERNAME` and
      `USERPROFILE`.
    - The command is found on the child's `PATH`, as .com, .exe, .bat or .cmd. The arguments of a batch file are quoted
      for cmd.exe, and refused if they cannot be.
    - The error for a crash names the cause, such as an access violation. Its `exit_code` is that number, unsigned.
    - Closing closes the child's input, and after `Timeouts.shutdown` ends its job object, with all that it started. If
      your program dies, the system ends the job at once. Only a process that a service started for the server escapes.
    """

    command: str = field(converter=_command)
    args: list[str] = field(factory=list, converter=_arguments, repr=False)  # these often hold tokens
    env: Mapping[str, str] | None = field(default=None, repr=False)
    cwd: str | os.PathLike[str] | None = None
    _secrets: Mapping[str, str] = field(factory=dict, alias="_secrets", kw_only=True, repr=False, eq=False)  # a file's
    _entry: FileEntry = field(default=FileEntry(), alias="_entry", kw_only=True, repr=False, eq=False)

    def __attrs_post_init__(self) -> None:
        if not self.command.strip():
            raise UsageError("`command` is empty: give the program that starts the server")
        for name, value in (self.env or {}).items():
            if not isinstance(value, str):
                raise UsageError(f"env[{name!r}] must be a string, not {type(value).__name__}")


class BuiltInTransport:
    """Give it to a client, or enter it for `(read, write)` streams of JSON-RPC dicts."""

    def __init__(
        self,
        route: Callable[[bool], Route],
        address: str | StdioServerParameters | None = None,
        http_client: HttpClient = None,
    ) -> None:
        self._route = route  # given whether the driver is the blocking one
        self._address, self._http_client = address, http_client  # what it was made of, by which a group knows it again
        self._is_bare_command = False  # it says no more than `_address` does, so a group may choose its log
        self._entered: RelayedStreams | None = None

    async def __aenter__(self) -> Streams:
        from .relayed import RelayedStreams

        if self._entered is not None:
            raise RuntimeError("This transport is already entered: make another for a second connection")
        self._entered = RelayedStreams(self._route(False))
        try:
            return await self._entered.open()
        except BaseException:
            self._entered = None
            raise

    async def __aexit__(self, *exc_info: object) -> None:
        entered, self._entered = self._entered, None
        if entered is not None:
            await entered.leave()


def check_errlog(errlog: object) -> None:
    from subprocess import DEVNULL

    if not (errlog in (None, DEVNULL) or hasattr(errlog, "write") or (isinstance(errlog, int) and errlog >= 0)):
        raise UsageError("`errlog` must be an open file, a descriptor or subprocess.DEVNULL")


def stdio_client(server: StdioServerParameters, errlog: ErrLog = None, *, label: str | None = None) -> BuiltInTransport:
    """Start `server` as a child. Its standard error goes to `errlog`, by default to ours.

    With a `label`, each line is written whole, and starts with that in brackets. In such lines, and on a terminal,
    colours are removed and other control characters are spelled out.

    `errlog` is an open text or binary file, a descriptor, or `subprocess.DEVNULL`. A thread does the writing, so a log
    that nobody reads holds up no call. Up to 8 MiB waits for such a log; past that, output is dropped, and a line in
    the log says how much.
    """
    check_errlog(errlog)

    def route(blocking: bool) -> Route:
        from sansmcp.links.process.environment import describe
        from sansmcp_core import Stdio

        process = describe(server.command, server.args, server.env, server.cwd and os.fspath(server.cwd))
        opener = process_opener(errlog, label)
        return Route(Stdio(process), opener, transport="pipe", secrets=server._secrets, entry=server._entry)

    transport = BuiltInTransport(route, server)
    transport._is_bare_command = errlog is None and label is None
    return transport


def streamable_http_client(
    url: str, *, http_client: HttpClient = None, terminate_on_close: bool = True
) -> BuiltInTransport:
    """A transport to the Streamable HTTP server at `url`.

    Every HTTP setting lives on `http_client`: `HttpOptions`, or an httpx2 client to borrow.

    `terminate_on_close=False` leaves the server's session open. A borrowed client's auth, headers, params, cookies,
    proxy, TLS settings, hooks and transport apply. These things differ from using it directly:

    - Redirects follow sansmcp's rules, whatever `follow_redirects` says.
    - A loopback URL goes past a proxy that the environment names, unless the client has `trust_env=False`.
    - A timeout of 5 s is httpx2's default, so it is taken as not set. Then connecting, writing and the pool get 30 s,
      and reading is bounded by the call's deadline alone. No read timeout applies to a stream of notifications.
    - Calls take at most nine tenths of `max_connections`, and leave at least two, so that replies to the server are not
      locked out. The others wait their turn.
    - Auth and hooks see the context variables of the caller whose request it is. For negotiation, notifications,
      replies to the server and closing, they see those of the code that entered the client, or of the call for which a
      new session is opened. Such a request always leaves with its own session's credentials.
    - Only public results are kept, unless you pass `one_user=True`, if the client is a subclass, or has a request hook,
      a transport of your own or any auth but Basic. The same holds once its auth, headers, params or cookies have
      changed.
    - With an `OAuth` as its `auth`, the requests of signing in get none of its headers, params or cookies. Cookies that
      the server sets stay with the account, and not in the client's jar. A request that you make yourself with that
      client raises `UsageError`, unless it passes `auth=None`.
    - If a hook calls `raise_for_status()`, the status is handled as if it had not raised. The body is lost unless the
      hook has read it.
    - Under `SyncClient`, each request in flight takes a thread. A call that is given up frees its thread at once,
      unless it is looking up a name, connecting, or inside a transport of your own: then it ends when that step does.
    """
    from sansmcp_core import Streamable

    return _over_http(url, http_client, partial(Streamable, terminate_on_close=terminate_on_close))


def sse_client(url: str, *, http_client: HttpClient = None) -> BuiltInTransport:
    """The HTTP+SSE transport of 2024-11-05.

    A message endpoint on another origin is refused. `http_client` is as for `streamable_http_client`.
    """
    from sansmcp_core import Sse

    return _over_http(url, http_client, Sse)


def websocket_client(url: str, *, http_client: HttpOptions | None = None) -> BuiltInTransport:
    """A transport to a ws:// or wss:// URL, with the credentials, TLS and proxy of `http_client`.

    Needs `sansmcp[websocket]`.

    - Of `HttpOptions`, `headers`, `auth`, `connect_timeout`, `verify`, `cert`, `proxy`, `trust_env` and `unix_socket`
      apply. There are no redirects, cookies or compression, and no borrowed client.
    - A token goes with the handshake, and only over wss:// or to loopback. A sign-in belongs to the same URL with
      https://. A token that is refused with 401, or with the close code 3000, is replaced. Any other refusal of the
      handshake is an `HttpError`.
    - `HTTPS_PROXY` serves wss:// and `HTTP_PROXY` serves ws://, both through a CONNECT tunnel.
    - A server that is silent for 30 s is pinged, and after 30 s more the connection is lost. A call from before the
      ping puts that off until its own timeout, since its tool may be blocking the server.
    - A message over `Limits.max_message_bytes` is skipped, and fails only its own call.
    """
    return _by_scheme(str(url), lambda url: schemes.websocket, http_client)


def _by_scheme(url: str, find: Callable[[str], schemes.Connector], http_client: HttpClient) -> BuiltInTransport:
    options = plain_options(http_client)

    def route(blocking: bool) -> Route:
        from .by_scheme import route_by_scheme

        return route_by_scheme(url, find(url), options, blocking)

    return BuiltInTransport(route, url, options)


def is_binding(target: object) -> bool:
    """Whether it has a binding's methods, and is no stream that happens to have them too."""
    return all(hasattr(target, name) for name in ("open", "send", "close")) and not hasattr(target, "__aenter__")


def binding_client(binding: Binding, *, http_client: HttpClient = None) -> BuiltInTransport:
    """Any binding of the core, on the built-in links. `http_client` has the TLS settings and the proxy."""
    from sansmcp_core import Stdio

    if isinstance(binding, type):
        raise UsageError(f"{binding.__name__} is a class: give the client an instance of it")
    options = plain_options(http_client)
    if options.headers or options.auth is not None:
        raise UsageError("Beside a binding, HttpOptions gives only TLS and proxy settings: it sends no headers or auth")
    # A `Stdio` or `Framed` only describes its connections, so each client can have a copy, and many can share one.
    return BuiltInTransport(
        lambda _: Route(copy(binding) if isinstance(binding, Stdio) else binding, any_opener(options))
    )


def of_entry(transport: BuiltInTransport, entry: FileEntry, secrets: Mapping[str, str]) -> BuiltInTransport:
    """The same, for a client that keeps to the entry's rules and hides these secrets too, each by its label."""

    def route(blocking: bool) -> Route:
        found = transport._route(blocking)
        return found._replace(entry=entry, secrets={**dict.fromkeys(found.secrets, ""), **secrets})

    return BuiltInTransport(route, transport._address, transport._http_client)


def with_settings(server: object, settings: HttpClient) -> BuiltInTransport:
    """What a client's target and its `http_client` stand for together."""
    if isinstance(server, str):
        return http_client(server, http_client=settings)
    if is_binding(server):
        return binding_client(cast(Binding, server), http_client=settings)
    raise UsageError("`http_client` and `auth` go with a URL; a transport takes its own `http_client`")


def http_client(url: str, *, http_client: HttpClient = None) -> BuiltInTransport:
    """What a bare URL stands for: its scheme's transport. HTTP's is Streamable HTTP, or failing that HTTP+SSE."""
    if not schemes.is_http(str(url)):
        return _by_scheme(str(url).strip(), schemes.connector_for, http_client)
    return _over_http(url, http_client, streamable_or_sse)


def streamable_or_sse(*args: Any, **options: Any) -> Binding:
    """The binding for a bare http or https URL. It takes what `Streamable` does."""
    from sansmcp_core import Fallback, Sse, Streamable

    return Fallback(Streamable(*args, **options), Sse(*args, **options))


def _over_http(url: str, http_client: HttpClient, bind: Callable[..., Binding]) -> BuiltInTransport:
    def route(blocking: bool) -> Route:
        from sansmcp.links.options import HttpOptions, is_token_function, oauth_of

        from .http import prepare, transport_of

        http, headers, opener, answerer = prepare(str(url), http_client, blocking=blocking)
        oauth = oauth_of(http_client)
        extensions = getattr(oauth, "extensions", ())
        binding = bind(str(url), http, headers=headers)
        return Route(
            binding,
            opener,
            answerer,
            extensions,
            transport=transport_of(http_client),
            url=str(url),
            signs_in=oauth is not None,
            has_token_function=isinstance(http_client, HttpOptions) and is_token_function(http_client.auth),
        )

    return BuiltInTransport(route, str(url), http_client)
