"""Asking a proxy for a tunnel (RFC 9110, section 9.3.6)."""

import h11

from sansmcp_core.machine.io import Tcp
from sansmcp_core.protocol.errors import ConnectError, excerpt
from sansmcp_core.protocol.urls import Url

MAX_REPLY = 64 * 1024  # bytes
REPLY_START = b"HTTP/"


class Tunnel:
    """The CONNECT exchange with `proxy`, for a driver that reaches a `Tcp` target through one.

    Write `request` to the proxy, and give `receive` what comes back until it returns True. From then on the connection
    leads to the target. `name` is what errors call the proxy.
    """

    def __init__(self, proxy: Url, target: Tcp, name: str = "the proxy") -> None:
        self._proxy = proxy
        self._name = name
        self._start = b""  # of the reply
        self._size = 0
        self._h11 = h11.Connection(h11.CLIENT, max_incomplete_event_size=MAX_REPLY)
        authority = f"[{target.host}]:{target.port}" if ":" in target.host else f"{target.host}:{target.port}"
        headers = [("Host", authority)]
        if proxy.user:
            headers.append(("Proxy-Authorization", proxy.basic_credentials))
        head = h11.Request(method="CONNECT", target=authority, headers=headers)
        self.request: bytes = self._h11.send(head) + self._h11.send(h11.EndOfMessage())

    def receive(self, data: bytes) -> bool:
        """Whether the tunnel is open. Raises `ConnectError`, saying what to change, if it never will be."""
        self._start = (self._start + data)[: len(REPLY_START)]
        self._size += len(data)
        # h11 judges a head only at its blank line, which a server of another protocol may never send.
        if not REPLY_START.startswith(self._start) or self._size > MAX_REPLY:
            raise self._not_a_proxy()
        self._h11.receive_data(data)
        try:
            while isinstance(event := self._h11.next_event(), h11.InformationalResponse):
                pass
        except h11.RemoteProtocolError:
            raise self._not_a_proxy() from None
        if not isinstance(event, h11.Response):
            return False
        if event.status_code >= 300:
            raise ConnectError(f"{self._name} {self._explain(event)}")
        return True

    def _not_a_proxy(self) -> ConnectError:
        return ConnectError(f"{self._name} does not answer as an HTTP proxy does; check its scheme and port")

    def _explain(self, refusal: h11.Response) -> str:
        status = refusal.status_code
        if status == 407 and self._proxy.user:
            return "refused the user and password (HTTP 407); check them, and that it takes Basic ones"
        if status == 407:
            return f"wants credentials (HTTP 407); write it as {self._proxy.scheme}://user:password@host:port"
        said = f"{status} {excerpt(refusal.reason, 60)}".rstrip()
        advice = "it could not reach the server" if status >= 500 else "it does not allow this host or port"
        return f"answered HTTP {said}: {advice}"
