"""What starting a server takes on every system: the words for a failure, and the way of its standard error."""

import codecs
import errno
import os
import re
import select
import sys
from functools import partial
from subprocess import DEVNULL
from typing import IO, Any, TypeAlias

from sansmcp.runtime.reactor import Callback, Reactor
from sansmcp.runtime.spool import Spool
from sansmcp_core import Process
from sansmcp_core.protocol.errors import for_terminal, printable, shortage_in

# Where a server's standard error goes: a file or a descriptor. None is `sys.stderr`; `subprocess.DEVNULL` drops it.
ErrLog: TypeAlias = IO[Any] | int | None
TAIL_BYTES = 4096
MAX_UNWRITTEN = 8 << 20  # bytes that may wait for a log that takes none
BYTES_PER_WRITE = 256  # what holding one costs, however short it is
LONGEST_LINE = 1 << 16  # bytes of a labelled line that wait for its end, before they are written as a line of their own
LINGER = 1.0  # seconds; many servers log a line for each call, which is not worth a new thread
LAST_WORDS_WAIT = 0.5  # seconds for the log to take what a server that has ended wrote
LAST_WORDS_POLL = 0.002
# Ordinary logs have colours and CRLF, which would be noise if they were spelled out. A read may end between CR and LF.
DECORATION = re.compile(r"\x1b\[[0-9;:]*m|\r(?=\n|\Z)")


def why_not_started(target: Process, error: Exception) -> str:
    if (shortage := shortage_in(error)) is not None:
        return shortage
    if isinstance(error, OSError) and error.errno == errno.EAGAIN:
        return "the system allows no more processes (ulimit -u)"
    if target.cwd is not None and not os.path.isdir(target.cwd):
        return f"its working directory {printable(target.cwd)} does not exist; check `cwd`"
    if isinstance(error, FileNotFoundError):
        if " " in target.argv[0] and not os.path.exists(target.argv[0]):
            return "the command was not found; give the program alone as `command`, and its arguments as `args`"
        return "the command was not found; install it, or give its full path"
    if isinstance(error, PermissionError):
        return "permission was denied; check that it is an executable file"
    return str(error.strerror if isinstance(error, OSError) else error)


class StderrTail:
    """Passes a server's standard error on, and keeps its end for the error that its death will cause.

    A log that is stuck, closed, full or absent stops neither the server nor the reactor. Labelled lines, and anything
    for a terminal, have their control characters spelled out, so that a server cannot move the cursor or forge a label.
    """

    def __init__(self, errlog: ErrLog, label: str | None = None) -> None:
        self._errlog = errlog
        self._label = None if label is None else f"[{printable(label)}] ".encode(errors="replace")
        self._unfinished = b""  # the start of a line; written sooner, another server's line could land inside it
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._tail = b""
        self._spool = Spool(MAX_UNWRITTEN, LINGER)
        self._dropped = 0

    @property
    def tail(self) -> str:
        return self._tail.decode(errors="replace")

    def take(self, data: bytes) -> None:
        self._tail = (self._tail + data[-TAIL_BYTES:])[-TAIL_BYTES:]
        if self._label is not None:
            lines, newline, self._unfinished = (self._unfinished + data).rpartition(b"\n")
            data = self._labelled(lines) if newline else b""
        self._pass_on(data)
        if len(self._unfinished) >= LONGEST_LINE:
            self._end_line()

    def _labelled(self, lines: bytes) -> bytes:
        assert self._label is not None
        return self._label + lines.replace(b"\n", b"\n" + self._label) + b"\n"

    def _end_line(self) -> None:
        line, self._unfinished = self._unfinished, b""
        if line:
            self._pass_on(self._labelled(line))

    def _pass_on(self, data: bytes) -> None:
        errlog: Any = sys.stderr if self._errlog is None else self._errlog
        if not data or errlog is None or errlog == DEVNULL:
            return
        if errlog is sys.__stderr__ and sys.platform != "win32":
            errlog = 2  # a thread that is stuck in the object would hold its lock, and Python could not end
        note = f"\n[sansmcp: {self._dropped:,} bytes were dropped here, since this log was not read]\n"
        text = note.encode() + data if self._dropped else data
        is_kept = self._spool.put(partial(self._write, errlog, text), len(text) + BYTES_PER_WRITE)
        self._dropped = 0 if is_kept else self._dropped + len(data)

    def finish(self, reactor: Reactor, then: Callback) -> None:
        """Call `then` once all is written, or the log has had its time."""
        give_up = reactor.now() + LAST_WORDS_WAIT

        def look() -> None:
            if self._spool.is_idle or reactor.now() > give_up:
                then()
            else:
                reactor.call_at(reactor.now() + LAST_WORDS_POLL, look)

        self._end_line()
        self._spool.finish()
        look()

    def _write(self, errlog: Any, data: bytes) -> None:
        text = self._decode(data)
        if self._label is not None or _is_terminal(errlog):
            text = for_terminal(DECORATION.sub("", text))
            data = text.encode()
        if isinstance(errlog, int):
            _write_all(errlog, data)
            return
        try:
            errlog.write(text)
        except TypeError:  # a binary file, which a wrapper such as tempfile's does not show by its class
            errlog.write(data)
        except UnicodeEncodeError:
            errlog.write(text.encode("ascii", "backslashreplace").decode())
        errlog.flush()


def _is_terminal(errlog: Any) -> bool:
    return os.isatty(errlog) if isinstance(errlog, int) else hasattr(errlog, "isatty") and bool(errlog.isatty())


def _write_all(fd: int, data: bytes) -> None:
    """Waits for room in `poll` rather than in `write`, which under gevent would stop the whole program."""
    rest = memoryview(data)
    while rest:
        if sys.platform == "win32":
            piece = rest
        else:
            room = select.poll()
            room.register(fd, select.POLLOUT)
            room.poll()
            piece = rest[: select.PIPE_BUF]  # a pipe with any room has this much
            piece = piece[: bytes(piece).rfind(b"\n") + 1 or None]  # whole lines, as other servers may write between
        rest = rest[os.write(fd, piece) :]
