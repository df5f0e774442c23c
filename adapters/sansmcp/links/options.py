"""Every setting of the built-in HTTP transport."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from attrs import field, frozen

from sansmcp_core import UsageError

if TYPE_CHECKING:
    from ssl import SSLContext

FilePath: TypeAlias = str | os.PathLike[str]
POOL_SETTINGS = "connect_timeout", "write_timeout", "read_timeout", "pool_timeout", "pool_size"


class Auth(Protocol):
    """What `OAuth` is to a transport: it wraps the `Http` that reaches `url`, and answers the wrapper's questions."""

    def attach(self, http: Any, url: str) -> tuple[Any, Any]: ...


Credentials: TypeAlias = Auth | Callable[[], str | Awaitable[str]] | tuple[str, str] | None


def is_token_function(auth: object) -> bool:
    """An `OAuth` is callable too."""
    return callable(auth) and not hasattr(auth, "attach")


def _read_only(headers: Mapping[str, str] | None) -> Mapping[str, str]:
    if not isinstance(headers, Mapping | None):
        raise UsageError("HttpOptions.headers must be a mapping of names to values")
    return MappingProxyType(dict(headers or {}))


@frozen(kw_only=True)
class HttpOptions:
    """How to reach an HTTP server: give it as `http_client`.

    - `headers` go with every request to the server. Those that HTTP or the protocol own, such as `Host`, `Accept` and
      `Mcp-Session-Id`, are ignored.
    - `auth` is an `OAuth`, a function that returns a token, or `(user, password)` for Basic. A user and password in the
      URL work too.
    - `pool_size` is the most calls on the wire at once. Streams of notifications, resumed streams, cancellations and
      replies to the server do not count.
    - `unix_socket` stands for the URL's host and port, past any proxy. The URL still gives the `Host` header and the
      path, and a sign-in at another address goes there as usual.

    **Timeouts** are in seconds, or `math.inf` for none. A call's own deadline runs beside them.

    - `connect_timeout` covers name lookup, TCP, the proxy's tunnel and TLS together. When a name has several addresses,
      the next is tried after 250 ms without giving up the first.
    - `write_timeout` and `read_timeout` measure silence. Streams of notifications may be silent for ever, and so may
      the POST of a call over HTTP+SSE.
    - `pool_timeout` is how long a call may wait for its turn. An idle connection is kept for 4 s.

    **TLS.** Files are read at a client's first https connection. A path as `verify` is a PEM file, or a folder as
    `openssl rehash` prepares it. An `SSLContext` is used unchanged, so load any client certificate into it.

    **Proxies.** The first of these that is set applies: `proxy`, whatever `NO_PROXY` says; `HTTPS_PROXY` or
    `HTTP_PROXY`, by the URL's scheme; `ALL_PROXY`. A lower-case variable wins over its upper-case twin. A proxy that
    cannot be used is an error, and is never bypassed. Its credentials are sent as Basic, so percent-encode any of
    `/?#@` in the password. An https:// proxy encrypts the leg to the proxy. https goes through a CONNECT tunnel, and
    plain http is handed to the proxy to forward.

    `NO_PROXY` is a list, separated by commas or spaces:

    | Entry | Exempts |
    |---|---|
    | `*` | Every host |
    | `example.com`, `.example.com`, `*.example.com` | That name and all below it |
    | `example.com:8443`, `[::1]:8000` | That port alone |
    | `10.0.0.5`, `10.0.0.0/8`, `::1` | URLs written with such an address |

    **Cookies** go back to the same scheme, host and port and nowhere else, whatever their `Domain`. `Path`, `Secure`,
    `Max-Age` and `Expires` are honoured. Each account keeps the newest 50, up to 16 KiB in all. The `AWSALB` cookies
    change with every response, so a change in them does not count as a change of user.

    **A token function**, plain or async, is called in the caller's context as each call begins, and once more after a
    401 challenge. It may take as long as the call's timeout, and its failure is an `AuthError`. It is also called
    after middleware, which may choose another token by setting a context variable that the function reads. Otherwise
    the call keeps the token that it began with. If the tokens do not show which is meant, it ends with `AuthError`.

    **A call's own `headers`** replace these by name. Its `Authorization` replaces the client's token, and any other
    header goes beside that token. A server may know its callers by any header, so such a call gets a session and
    cookies of its own, which the client keeps for the latest 16 sets of headers. Headers that only describe a request
    need none: `Accept-Language`, or a name with a word such as "trace", "request-id" or "idempotency". With
    `one_user=True`, only a name like a credential's gets its own. A transport that cannot send headers raises
    `UnsupportedError`.

    **In a browser**, `verify`, `cert`, `proxy` and `unix_socket` are refused, and the call's deadline takes the place
    of the timeouts for connecting, writing and reading. Cookies are the browser's, and go only to the page's own
    origin. A request that fails counts as one that may have run, since the browser does not say whether it left.

    A browser opens six connections to a host over HTTP/1.1. On an http:// URL a client therefore runs four calls at
    once, and leaves the rest for its stream, replies and cancellations. For an https:// server without HTTP/2, set
    `pool_size=6`. A server that lists its CORS headers must allow `Content-Type`, `Mcp-Protocol-Version`, `Mcp-Method`,
    `Mcp-Name`, `Mcp-Session-Id`, `Last-Event-ID`, each `Mcp-Param-` header of its tools, and yours.
    """

    headers: Mapping[str, str] = field(default=None, converter=_read_only, hash=False, repr=lambda given: str([*given]))
    auth: Credentials = field(default=None, hash=False, repr=False)
    connect_timeout: float = 30.0
    write_timeout: float = 30.0
    read_timeout: float = 300.0
    pool_timeout: float = 30.0
    pool_size: int = 100
    verify: SSLContext | FilePath | bool = True  # or a file or folder of the only authorities to trust
    # One file, or (certificate, key), or (certificate, key, password)
    cert: FilePath | tuple[FilePath, FilePath] | tuple[FilePath, FilePath, str] | None = field(default=None, repr=False)
    proxy: str | None = field(default=None, repr=False)
    trust_env: bool = True  # heed the environment's proxy variables
    unix_socket: FilePath | None = None  # reach the URL's server here, in place of its host and port

    def __attrs_post_init__(self) -> None:
        self._check_with_core()
        if not isinstance(self.pool_size, int):
            raise UsageError("HttpOptions.pool_size must be a whole number")
        if not (
            self.auth is None or hasattr(self.auth, "attach") or callable(self.auth) or _is_tuple(self.auth, str, 2)
        ):
            raise UsageError(
                "HttpOptions.auth must be an OAuth, a function that returns a token, or a (user, password) pair; "
                'for a token, pass headers={"Authorization": "Bearer ..."}'
            )
        if isinstance(self.auth, tuple) and ":" in self.auth[0]:
            raise UsageError("The user in HttpOptions.auth cannot contain a colon")
        context = hasattr(self.verify, "wrap_bio")  # asking `ssl` would import it
        if not (context or isinstance(self.verify, bool | str | os.PathLike)) or self.verify == "":
            raise UsageError("HttpOptions.verify must be True, False, an SSLContext, or the path of a CA file")
        if not (isinstance(self.cert, str | os.PathLike | None) or _is_tuple(self.cert, str | os.PathLike, 2, 3)):
            raise UsageError("HttpOptions.cert must be a path, (certificate, key) or (certificate, key, password)")
        if context and self.cert is not None:
            raise UsageError("With an SSLContext as HttpOptions.verify, call its load_cert_chain in place of cert")
        if not isinstance(self.proxy, str | None):
            raise UsageError("HttpOptions.proxy must be a URL, such as http://proxy.example:3128")
        if not isinstance(self.unix_socket, str | os.PathLike | None) or self.unix_socket == "":
            raise UsageError("HttpOptions.unix_socket must be the path of a socket")

    def _check_with_core(self) -> None:
        """The objects that will be given these settings are the judges of them. Making one does no I/O."""
        from sansmcp_core import Http1, Streamable

        try:
            http = Http1(**{name: getattr(self, name) for name in POOL_SETTINGS})
        except UsageError as error:
            raise UsageError(f"HttpOptions.{error}") from None
        Streamable("http://localhost", http, headers=self.headers)


def _is_tuple(value: object, kind: Any, *lengths: int) -> bool:
    return isinstance(value, tuple) and len(value) in lengths and all(isinstance(each, kind) for each in value)


def oauth_of(http_client: Any) -> Any:
    """The `OAuth` of an `HttpOptions` or an httpx2 client, or None if it has another kind of `auth`, or none."""
    auth = getattr(http_client, "auth", None)
    # httpx2 wraps a callable in its FunctionAuth. The only public way to the callable is to run the flow, which would
    # call anyone else's function with a request that is never sent. So we look among what the wrapper holds.
    held = vars(auth).values() if type(auth).__name__ == "FunctionAuth" else [auth]
    return next((each for each in held if hasattr(each, "attach")), None)
