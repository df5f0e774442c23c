"""A child process on POSIX: non-blocking pipes, in a process group of its own so that its descendants end with it."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from math import inf
from subprocess import PIPE, TimeoutExpired
from time import monotonic
from typing import IO

from sansmcp.runtime.reactor import Link, Reactor, Report
from sansmcp.runtime.runtime import last_at_exit
from sansmcp.runtime.threads import in_thread
from sansmcp_core import EOF, KILL, Ended, Exited, How, Process, Received, Timeouts, Writable

from .starting import ErrLog, StderrTail, why_not_started
from .watchdog import Watchdog

assert sys.platform != "win32"

CHUNK = 64 * 1024  # what a pipe holds
CHUNKS_PER_TURN = 16  # then the rest of the loop has its turn
SLOW_CHUNK = 0.001  # seconds; so it has after one that took this long, as a flood of short lines does
GROUP_POLL = 0.02  # seconds; nothing tells of the end of a process that is not our child
REAP_WAIT = 0.5  # seconds for a killed process to go
# The children that depend on an event loop to end them, each with its parent's id and its watchdog.
_unattended: dict[subprocess.Popen[bytes], tuple[int, Watchdog]] = {}


def open_process(
    reactor: Reactor, channel: int, target: Process, report: Report, *, errlog: ErrLog, label: str | None = None
) -> Link:
    link = _PosixChild(reactor, channel, report, StderrTail(errlog, label))
    link.start(target)
    return link


class _PosixChild:
    """The link to one process. It has ended when the process is reaped and its group is empty."""

    def __init__(self, reactor: Reactor, channel: int, report: Report, stderr: StderrTail) -> None:
        self._reactor = reactor
        self._channel = channel
        self._report = report
        self._stderr = stderr
        self._unsent = bytearray()
        self._last_write_made = self._killed = self._ended = False

    def start(self, target: Process) -> None:
        try:
            self._process = process = subprocess.Popen(
                target.argv, 0, env=target.env, cwd=target.cwd, stdin=PIPE, stdout=PIPE, stderr=PIPE,
                start_new_session=True,
            )  # fmt: skip
        except (OSError, ValueError) as error:
            self._ended = True
            self._report(Ended(self._channel, why_not_started(target, error)))
            return
        self._watchdog = Watchdog(process.pid)
        assert process.stdin and process.stdout and process.stderr
        self._pipes = self._in, self._out, self._err = process.stdin, process.stdout, process.stderr
        try:
            for pipe in self._pipes:
                os.set_blocking(pipe.fileno(), False)
            self._reactor.watch(self._out.fileno(), self._read_output, None)
            self._reactor.watch(self._err.fileno(), self._read_errors, None)
        except Exception:  # as from a reactor with no `watch`; nobody will hold this link, so nobody else could end it
            with process, suppress(Exception):
                self.close(KILL)
            raise
        _unattended[process] = os.getpid(), self._watchdog
        in_thread(self._reactor, process.wait, lambda *_: self._await_exit())
        self._report(Writable(self._channel))

    def write(self, data: bytes) -> None:
        if self._in.closed:
            return
        if self._unsent:
            self._unsent += data
        elif (sent := self._send(data)) < len(data):
            self._unsent += memoryview(data)[sent:]
            self._reactor.watch(self._in.fileno(), None, self._flush)
            self._report(Writable(self._channel, False))

    def close(self, how: How) -> None:
        if self._ended:
            return
        if how is EOF:
            self._last_write_made = True
            if not self._unsent:
                self._shut(self._in)
            return
        self._killed = how is KILL
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL if self._killed else signal.SIGTERM)
        if self._killed:
            self._release()

    def _send(self, data: bytes | bytearray) -> int:
        try:
            return os.write(self._in.fileno(), data)
        except BlockingIOError:
            return 0
        except OSError:  # it has closed its input, most likely by dying
            self._report(Received(self._channel, b""))
            return len(data)

    def _flush(self) -> None:
        del self._unsent[: self._send(self._unsent)]
        if not self._unsent and not self._in.closed:
            self._reactor.watch(self._in.fileno(), None, None)
            if self._last_write_made:
                self._shut(self._in)
        self._report(Writable(self._channel, not self._unsent))

    def _read(self, pipe: IO[bytes]) -> bytes | None:
        """None when there is nothing yet. It reads the descriptor, since gevent's kind of pipe would wait for more."""
        if pipe.closed:
            return None
        try:
            data = os.read(pipe.fileno(), CHUNK)
        except BlockingIOError:
            return None
        if data == b"":
            self._shut(pipe)
        return data

    def _read_output(self, seconds: float = SLOW_CHUNK) -> None:
        for _ in range(CHUNKS_PER_TURN):
            if (data := self._read(self._out)) is None:
                return
            until = monotonic() + seconds if len(data) == CHUNK else None
            self._report(Received(self._channel, data))
            if until is None or monotonic() > until:
                return

    def _read_errors(self) -> None:
        for _ in range(CHUNKS_PER_TURN):
            if not (data := self._read(self._err)):
                return
            self._stderr.take(data)

    def _shut(self, pipe: IO[bytes]) -> None:
        if not pipe.closed:
            self._reactor.watch(pipe.fileno(), None, None)
            pipe.close()

    def _release(self) -> None:
        _unattended.pop(self._process, None)
        self._watchdog.dismiss()
        for pipe in self._pipes:
            self._shut(pipe)

    def _await_exit(self) -> None:
        if self._process.poll() is None:  # no thread could be started to wait for it
            self._reactor.call_at(self._reactor.now() + GROUP_POLL, self._await_exit)
            return
        # Its last words come before the news of its death. A descendant may hold the pipes, so no end is waited for.
        self._read_errors()
        self._read_output(inf)
        if self._group_lives():
            self._report(Exited(self._channel, self._process.returncode, self._stderr.tail))
        self._end_with_group()

    def _group_lives(self) -> bool:
        try:
            os.killpg(self._process.pid, 0)
        except (ProcessLookupError, PermissionError):
            return False
        return not self._killed  # what is left after SIGKILL only waits to be reaped, and not by us

    def _end_with_group(self) -> None:
        if self._group_lives():
            self._reactor.call_at(self._reactor.now() + GROUP_POLL, self._end_with_group)
            return
        self._ended = True
        self._release()
        ended = Ended(self._channel, self._process.returncode, self._stderr.tail)
        self._stderr.finish(self._reactor, lambda: self._report(ended))


def _end_unattended() -> None:
    """The loop has ended without closing their client. Each is waited for, so that none outlives the program at all."""
    left = {process: watchdog for process, (parent, watchdog) in list(_unattended.items()) if parent == os.getpid()}
    deadline = monotonic() + Timeouts().shutdown
    try:
        for process in left:
            assert process.stdin
            process.stdin.close()
        for process in left:
            with suppress(TimeoutExpired):
                process.wait(deadline - monotonic())
    finally:
        for process, watchdog in left.items():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            watchdog.dismiss()
            with suppress(TimeoutExpired):
                process.wait(REAP_WAIT)


last_at_exit.append(_end_unattended)
