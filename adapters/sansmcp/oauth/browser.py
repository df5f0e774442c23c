"""Gets a person to the sign-in page, and their redirect back: through a listener on loopback, or pasted."""

import os
import select
import selectors
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from sansmcp_core import AuthError, SignIn

POLL = 0.05  # seconds between looks at whether the question is withdrawn
MAX_HEAD = 128 * 1024  # cookies for localhost come from every program that was ever run there
MAX_CONNECTIONS = 32
LOOPBACK = {"localhost": "127.0.0.1", "127.0.0.1": "127.0.0.1", "::1": "::1"}
_in_use: dict[object, threading.Event] = {}  # each port, or "stdin", with the `withdrawn` of the sign-in that holds it


def open_browser(url: str) -> None:
    """Open the default browser, and print the URL in case there is none."""
    import webbrowser

    print(f"Sign in with your browser. If none opens, go to:\n\n    {url}\n", file=sys.stderr, flush=True)
    webbrowser.open(url)


def _which_account(request: SignIn) -> str:
    """The page does not say, and a group may need several accounts of one server."""
    return f"This sign-in is for {request.account!r}.\n" if request.account else ""


def _bind(uri: str) -> socket.socket:
    parts = urlsplit(uri)
    if parts.scheme != "http" or parts.hostname not in LOOPBACK:
        raise AuthError(f"Nothing here can listen at {uri}: give a redirect_handler, or set paste=True")
    host = LOOPBACK[parts.hostname]
    try:
        port = 80 if parts.port is None else parts.port
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise AuthError(f"Cannot listen at {uri} for the sign-in: {error.strerror}") from None


def free_redirect_uri(last: str | None) -> str:
    """The last one if its port is free, since many providers insist on the port that was registered."""
    if last:
        with suppress(AuthError), _bind(last):
            return last
    with _bind("http://127.0.0.1:0") as listener:
        return f"http://127.0.0.1:{listener.getsockname()[1]}/callback"


def listen(request: SignIn, show: Callable[[str], object], withdrawn: threading.Event) -> str | None:
    """Show the page and wait for its redirect. Browsers also ask for icons, so only the right request ends the wait."""
    failures: list[Exception] = []

    def show_page() -> None:  # in a thread of its own, as a text browser returns only when it is done
        try:
            if show is open_browser and request.account:
                print(_which_account(request), end="", file=sys.stderr, flush=True)
            show(request.url)
        except Exception as error:
            failures.append(error)

    heads: dict[socket.socket, bytearray] = {}
    with (
        _alone(urlsplit(request.redirect_uri).port, withdrawn),
        _bind(request.redirect_uri) as listener,
        selectors.DefaultSelector() as selector,
    ):

        def hang_up(connection: socket.socket) -> None:
            selector.unregister(connection)
            del heads[connection]
            connection.close()

        listener.setblocking(False)
        selector.register(listener, selectors.EVENT_READ)
        threading.Thread(target=show_page, name="sansmcp-browser", daemon=True).start()
        try:
            while not withdrawn.is_set():
                if failures:
                    raise failures[0]
                ready = {key.fileobj for key, _ in selector.select(POLL)}
                for connection in [each for each in heads if each in ready]:
                    if (target := _read(connection, heads[connection])) is not None:
                        accepted = request.accepts(target)
                        _respond(connection, accepted)
                        hang_up(connection)
                        if accepted:
                            return target
                if listener in ready:
                    if len(heads) >= MAX_CONNECTIONS:
                        hang_up(next(iter(heads)))
                    try:
                        connection = listener.accept()[0]
                    except OSError:  # with no descriptor left it stays ready, so wait for one to be freed
                        withdrawn.wait(POLL)
                        continue
                    connection.setblocking(False)
                    selector.register(connection, selectors.EVENT_READ)
                    heads[connection] = bytearray()
        finally:
            for connection in heads:
                connection.close()
    return None


def _read(connection: socket.socket, head: bytearray) -> str | None:
    """The request's target once its head is complete, or "" if it never will be."""
    try:
        head += (data := connection.recv(MAX_HEAD))
    except OSError:
        return ""
    if b"\r\n\r\n" in head:
        return head.partition(b" ")[2].partition(b" ")[0].decode("latin-1")
    return None if data and len(head) <= MAX_HEAD else ""


def _respond(connection: socket.socket, accepted: bool) -> None:
    status = "200 OK" if accepted else "404 Not Found"
    text = "You can close this tab and go back to the program." if accepted else "No sign-in is waiting for this."
    with suppress(OSError):
        connection.sendall(
            f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(text)}\r\n"
            f"Cache-Control: no-store\r\nConnection: close\r\n\r\n{text}".encode()
        )


def paste(request: SignIn, withdrawn: threading.Event) -> str:
    """Print the page's URL, and read the redirected one from standard input."""
    with _alone("stdin", withdrawn):
        prompt = (
            f"Sign in with a browser on any machine:\n\n    {request.url}\n\nIt ends at {request.redirect_uri}, "
            "where the page may fail to load. Paste that page's whole address here:"
        )
        print(_which_account(request) + prompt, file=sys.stderr, flush=True)
        while line := _read_line(withdrawn):
            if request.accepts(line):
                return line
            if line.strip():
                again = f"That does not answer this sign-in. Paste the whole address, from {request.redirect_uri} on:"
                print(again, file=sys.stderr, flush=True)
    raise AuthError("Standard input ended before the redirected URL was pasted")


def _read_line(withdrawn: threading.Event) -> str:
    """Takes nothing that was meant for someone else: no byte past the line, and none once the sign-in has ended."""
    descriptor = None
    if sys.platform != "win32":  # there, only a socket can be waited for
        with suppress(OSError):  # such as a notebook's stand-in
            descriptor = sys.stdin.fileno()
    if descriptor is None:
        return "" if withdrawn.is_set() else sys.stdin.readline()
    line = bytearray()
    while not line.endswith(b"\n") and len(line) < MAX_HEAD:
        ready = select.select([descriptor], [], [], POLL)[0]
        if withdrawn.is_set():
            return ""
        if ready:
            if not (byte := os.read(descriptor, 1)):
                break
            line += byte
    return line.decode(errors="replace")


@contextmanager
def _alone(what: object, withdrawn: threading.Event) -> Iterator[None]:
    """A group signs in to several servers at once, but there is one standard input, and often one registered port."""
    while _in_use.setdefault(what, withdrawn) is not withdrawn:
        if withdrawn.wait(POLL):
            raise AuthError("The sign-in was dropped while it waited for another")
    try:
        yield
    finally:
        del _in_use[what]
