"""What a client does not tell of its transport: where it leads, and what a process writes as it exits."""

from collections.abc import Mapping
from typing import Any

from sansmcp import HttpOptions
from sansmcp.links.tcp.proxies import is_loopback
from sansmcp.runtime.reactor import Link, Report
from sansmcp.runtime.route import Route
from sansmcp.runtime.runtime import Runtime
from sansmcp.transports.built_in import BuiltInTransport, with_settings
from sansmcp_core import Process, Received, Tcp, Unix, parse_url

OUTPUT_KEPT = 65536  # bytes


class Tap:
    """Watches a transport. Give a client `transport` in place of `inner`.

    The other attributes describe that client's latest connection.
    """

    def __init__(self, inner: BuiltInTransport) -> None:
        self.inner = inner
        self.transport = BuiltInTransport(self._tapped)
        self._targets: set[type | str] = set()  # the hosts, and the kinds of any other targets
        self.output = b""  # the unfinished line, or all since `keep_output`
        self._keeps = False

    @property
    def is_process(self) -> bool:
        return self._targets == {Process}

    @property
    def is_local(self) -> bool:
        """Whether the server is a process that we started, or listens on this machine alone."""
        if (url := self.route.url) is not None:
            return self.route.transport == "unix" or is_loopback(parse_url(url, websocket=True).host)
        return all(is_loopback(each) if isinstance(each, str) else each in (Process, Unix) for each in self._targets)

    def keep_output(self) -> None:
        self._keeps = True

    def _tapped(self, blocking: bool) -> Route:
        self.route = route = self.inner._route(blocking)

        def opener(runtime: Runtime, channel: int, target: Any, report: Report) -> Link:
            def listen(input: Any) -> None:
                if isinstance(input, Received):
                    self._take(input.data)
                report(input)

            self._targets.add(target.host if isinstance(target, Tcp) else type(target))
            self.output, self._keeps = b"", False
            return route.opener(runtime, channel, target, listen if isinstance(target, Process) else report)

        return route._replace(opener=opener)

    def _take(self, data: bytes) -> None:
        output = self.output + data
        self.output = (output if self._keeps else output.rpartition(b"\n")[2])[:OUTPUT_KEPT]


def tap(server: Any, options: dict[str, Any]) -> Tap | None:
    """A `Tap`, if the server's transport is built in. Any `http_client` or `auth` moves from `options` to it."""
    if isinstance(server, str) and not _has_both(options):
        auth, settings = options.pop("auth", None), options.pop("http_client", None)
        server = with_settings(server, settings if auth is None else HttpOptions(auth=auth))
    return Tap(server) if isinstance(server, BuiltInTransport) else None


def _has_both(options: Mapping[str, Any]) -> bool:
    """Whether both `auth` and `http_client` are given. They are then left for the client to refuse."""
    return options.get("auth") is not None and options.get("http_client") is not None
