"""The links for whatever a binding opens. Each kind is loaded when it is first needed."""

from __future__ import annotations

import sys
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from sansmcp.runtime.reactor import Link, Report
from sansmcp.runtime.runtime import Opener, Runtime
from sansmcp_core import Ended, How, Process, Tcp, Unix, Url, UsageError

if TYPE_CHECKING:
    from sansmcp.links.options import HttpOptions
    from sansmcp.links.process.starting import ErrLog


def process_opener(errlog: ErrLog, label: str | None = None) -> Opener:
    if sys.platform == "emscripten":
        return partial(_refuse, "Pyodide cannot start a process, so stdio cannot work there; use an http(s) URL")
    if sys.platform == "win32":
        from sansmcp.links.process.windows import open_process
    else:
        from sansmcp.links.process.posix import open_process

    return partial(open_process, errlog=errlog, label=label)


def plain_options(http_client: object) -> HttpOptions:
    """The settings of a transport that cannot borrow an httpx2 client."""
    from sansmcp.links.options import HttpOptions

    if not isinstance(http_client, HttpOptions | None):
        raise UsageError("For a binding or a URL that is not http(s), http_client must be an HttpOptions")
    return http_client or HttpOptions()


def any_opener(options: HttpOptions, server: Url | None = None) -> Opener:
    """Opens a `Process`, a `Tcp` or a `Unix` target. With `server`, `unix_socket` stands for that address alone."""

    @cache
    def sockets() -> Opener:
        if sys.platform == "emscripten":
            return partial(_refuse, "Pyodide has no sockets; use an http(s) URL")
        from sansmcp.links.tcp.link import TcpOpener

        return TcpOpener(options, for_pool=False, server=server).open

    def open_any(runtime: Runtime, channel: int, target: Any, report: Report) -> Link:
        if isinstance(target, Tcp | Unix):
            return sockets()(runtime, channel, target, report)
        if isinstance(target, Process):
            from sansmcp.links.process.environment import describe

            if isinstance(target.argv, str):
                return _refuse("`argv` must be a list of strings, not one string", runtime, channel, target, report)
            if target.env is None:  # a client's child gets the short environment, however it is described
                target = describe(target.argv[0], target.argv[1:], None, target.cwd)
            return process_opener(None)(runtime, channel, target, report)
        reason = f"a client opens a binding's Process, Tcp or Unix, not its {type(target).__name__}"
        reason += "; any other needs a reactor with `open_link`"
        return _refuse(reason, runtime, channel, target, report)

    return open_any


def _refuse(reason: str, runtime: Runtime, channel: int, target: Any, report: Report) -> Link:
    report(Ended(channel, reason))
    return _Unopened()


class _Unopened:
    """The link of a channel that ended at once."""

    def write(self, data: Any) -> None:
        pass

    def close(self, how: How) -> None:
        pass
