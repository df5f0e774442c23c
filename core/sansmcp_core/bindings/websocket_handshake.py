"""What a client decides when it opens or loses a WebSocket. Frames need random bytes: see `sansmcp.websocket`."""

from collections.abc import Mapping, Sequence

from sansmcp_core.machine.io import Tcp
from sansmcp_core.protocol.errors import AuthError, ConnectError, ConnectionClosedError, HttpError, MCPError, printable
from sansmcp_core.protocol.headers import check_header
from sansmcp_core.protocol.secrets import find_secrets
from sansmcp_core.protocol.urls import parse_url
from sansmcp_core.version import __version__

OWNED_HEADERS = ("host", "upgrade", "connection", "content-length", "transfer-encoding")  # and sec-websocket-*
UNAUTHORIZED = 3000  # in IANA's registry of close codes. 1008 may be about any policy, so it is no refusal of a token
ADVICE = {
    401: "sign in or supply credentials",
    403: "check the path in the URL, and the credentials",
    404: "check the path in the URL",
}


class WebSocketHandshake:
    """The `target` to connect to for a ws:// or wss:// `url`, the `headers` to send, and the `secrets` among them."""

    def __init__(self, url: str, headers: Mapping[str, str] | None = None) -> None:
        self.url = address = parse_url(url, websocket=True)
        if address.scheme not in ("ws", "wss"):
            raise ConnectError(f"The URL {address} must start with ws:// or wss://")
        given = dict(check_header(name, value) for name, value in (headers or {}).items())
        if address.user:
            given.setdefault("authorization", address.basic_credentials)
        given.setdefault("user-agent", f"sansmcp/{__version__}")
        self.headers = [each for each in given.items() if not _is_owned(each[0])]
        self.target = Tcp(address.host, address.port, tls=address.scheme == "wss")
        self.secrets = find_secrets(url=url, headers=self.headers)

    def refusal(self, status: int, headers: Sequence[tuple[bytes, bytes]]) -> MCPError | None:
        """The error for a response that is no upgrade. None for an interim one, such as 103 (RFC 9110, 15.2)."""
        if status < 200:
            return None
        text = f"{self.url} answered HTTP {status} in place of opening a WebSocket"
        if status < 300:
            return ConnectError(f"{text}: if it serves Streamable HTTP, use http:// or https:// in the URL")
        advice = "redirects are not followed, so give the final URL" if status < 400 else ADVICE.get(status)
        retry_after = dict(headers).get(b"retry-after", b"").decode("latin-1") or None
        error = HttpError(f"{text}: {advice}" if advice else text, status, retry_after)
        error.challenge = b", ".join(value for name, value in headers if name == b"www-authenticate").decode("latin-1")
        return error


def closure(code: int, reason: str | None) -> MCPError:
    """The error for a close frame. A server that checks credentials after the upgrade can refuse them only so."""
    said = f": {printable(reason[:200])}" if reason else ""
    kind = AuthError if code == UNAUTHORIZED else ConnectionClosedError
    return kind(f"The WebSocket closed with code {code:d}{said}")


def _is_owned(header: str) -> bool:
    return header in OWNED_HEADERS or "sec-websocket-" in header
