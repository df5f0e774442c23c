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
    """How to reach an HTTP server: give it as `http_client`. Files are read at the first https connection.

    Timeouts are in seconds, `math.inf` for none. Those for writing and reading measure silence.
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
