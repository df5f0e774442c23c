"""TLS over any stream of bytes, so that it also runs inside a proxy's TLS. Loaded by the first https connection."""

import os
import ssl
import sys
from contextlib import suppress
from typing import Any

from sansmcp.links.options import HttpOptions
from sansmcp_core.protocol.errors import printable

from .proxies import CannotConnect

# There truststore has the system verify each handshake, and the system may ask the network for a missing certificate.
SYSTEM_VERIFIES = sys.platform in ("darwin", "win32")

_NEEDS_CERT = "the server requires a client certificate; set HttpOptions.cert"
_BAD_CERT = "the server refused the client certificate; check HttpOptions.cert"
_NOT_TLS = "the port does not speak TLS; if it serves plain HTTP, use http:// in the URL"
_TOO_OLD = "the two sides have no version of TLS in common; the server must offer TLS 1.2 or later"
REASONS = {
    "CERTIFICATE_REQUIRED": _NEEDS_CERT,
    "UNKNOWN_CA": _BAD_CERT,
    "BAD_CERTIFICATE": _BAD_CERT,
    "CERTIFICATE_EXPIRED": _BAD_CERT,
    "CERTIFICATE_REVOKED": _BAD_CERT,
    "CERTIFICATE_UNKNOWN": _BAD_CERT,
    "HANDSHAKE_FAILURE": "the server refused the TLS handshake; it may require a client certificate (HttpOptions.cert)",
    "WRONG_VERSION_NUMBER": _NOT_TLS,
    "RECORD_LAYER_FAILURE": _NOT_TLS,
    "PACKET_LENGTH_TOO_LONG": _NOT_TLS,
    "PROTOCOL_VERSION": _TOO_OLD,
    "UNSUPPORTED_PROTOCOL": _TOO_OLD,
}
WRONG_NAME, OUT_OF_DATE = (62, 64), (9, 10)  # OpenSSL's X509_V_ERR codes


def explain(error: ssl.SSLError, host: str) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        code, said = getattr(error, "verify_code", None), str(getattr(error, "verify_message", error)).rstrip(".")
        if code in WRONG_NAME:
            return f"the certificate is for another name than {host}; use a name that it lists"
        if code in OUT_OF_DATE:
            return f"the certificate of {host} is out of date ({said}); renew it, or check this machine's clock"
        return (
            f"the certificate of {host} is not trusted ({said}); "
            "if its authority is your own, name that in HttpOptions.verify or SSL_CERT_FILE"
        )
    reason = getattr(error, "reason", None) or ""
    return REASONS.get(reason.rpartition("ALERT_")[2]) or f"TLS failed ({reason or error})"


def make_context(options: HttpOptions) -> ssl.SSLContext:
    """Reads files, and takes tens of milliseconds. Raises `CannotConnect` naming the setting whose file is wrong."""
    if not isinstance(options.verify, bool | str | os.PathLike):
        return options.verify
    if options.verify is True:
        trusted = {name: os.environ[name] for name in ("SSL_CERT_FILE", "SSL_CERT_DIR") if os.environ.get(name)}
    else:
        trusted = {} if options.verify is False else {"HttpOptions.verify": os.fspath(options.verify)}
    context = _system_context() if options.verify is True and not trusted else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if options.verify is False:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    for setting, path in trusted.items():
        _trust(context, setting, path)
    if options.cert is not None:
        _identify(context, *(options.cert if isinstance(options.cert, tuple) else (options.cert,)))
    context.set_alpn_protocols(["http/1.1"])
    return context


def _system_context() -> ssl.SSLContext:
    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if SYSTEM_VERIFIES:
        return context
    # Elsewhere truststore only finds the system's files, but reads them again for every connection. Once is enough.
    return context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname="localhost").context


def _trust(context: ssl.SSLContext, setting: str, path: str) -> None:
    path = os.path.expanduser(path)
    try:
        if setting == "SSL_CERT_DIR" or os.path.isdir(path):  # OpenSSL reads folders lazily, and takes a list of them
            context.load_verify_locations(capath=path)
        else:
            context.load_verify_locations(cafile=path)
    except ssl.SSLError:
        raise CannotConnect(f"{setting} names '{printable(path)}', which holds no certificate in PEM form") from None
    except OSError as error:
        raise CannotConnect(f"{setting} names '{printable(path)}', which cannot be read ({error.strerror})") from None


def _identify(context: ssl.SSLContext, certificate: Any, key: Any = None, password: str = "") -> None:
    paths = [os.path.expanduser(path) for path in (certificate, key) if path is not None]
    setting = "HttpOptions.cert names " + " and ".join(f"'{printable(path)}'" for path in paths)
    try:
        context.load_cert_chain(paths[0], paths[-1], password)  # with no password, OpenSSL would ask on the terminal
    except ssl.SSLError:
        raise CannotConnect(
            f"{setting}, which must hold a certificate and its own key in PEM form; "
            "an encrypted key needs the right password as a third item"
        ) from None
    except OSError as error:
        raise CannotConnect(f"{setting}, which cannot be read ({error.strerror})") from None


class Tls:
    """One TLS session. What it has to send gathers in `outgoing`."""

    def __init__(self, context: ssl.SSLContext, host: str) -> None:
        self.incoming = ssl.MemoryBIO()
        self.outgoing = ssl.MemoryBIO()
        self.host = host
        self.ended = False
        self._session = context.wrap_bio(self.incoming, self.outgoing, server_hostname=host.rstrip("."))

    def shake_hands(self) -> bool:
        """False while more must be heard."""
        try:
            self._session.do_handshake()
        except ssl.SSLWantReadError:
            return False
        except ssl.SSLError as error:
            raise CannotConnect(explain(error, self.host)) from None
        return True

    @property
    def on_trial(self) -> bool:
        """In TLS 1.3 the server judges the client's certificate only after the client has finished the handshake."""
        return self._session.version() == "TLSv1.3"

    def encrypt(self, data: bytes | memoryview) -> bytes:
        if data:
            self._session.write(data)
        return self.outgoing.read()

    def finish(self) -> bytes:
        """The notice that no more will be written. Reading goes on."""
        with suppress(ssl.SSLError):  # it would like to wait for the peer's notice too
            self._session.unwrap()
        return self.outgoing.read()

    def decrypt(self, data: bytes) -> bytes:
        self.incoming.write(data)
        pieces = []
        try:
            while self.incoming.pending or self._session.pending():
                if not (piece := self._session.read(16384)):  # a record holds no more
                    self.ended = True
                    break
                pieces.append(piece)
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self.ended = True
        except ssl.SSLError as error:
            raise CannotConnect(explain(error, self.host)) from None
        return b"".join(pieces)
