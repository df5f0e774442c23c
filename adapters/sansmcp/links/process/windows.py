"""A child process on Windows: a thread for each pipe, and a job object so that its descendants end with it."""

import errno
import ntpath
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from subprocess import Popen
from threading import Semaphore, Thread
from typing import IO, NamedTuple, TypeAlias

from sansmcp.runtime.reactor import Link, Reactor, Report
from sansmcp.runtime.threads import in_thread
from sansmcp_core import EOF, KILL, Ended, How, Process, Received, Writable

from .starting import ErrLog, StderrTail, why_not_started

RUNNABLE = (".com", ".exe", ".bat", ".cmd")
BATCH = (".bat", ".cmd")
LONGEST_BATCH_LINE = 8191
CHUNK = 64 * 1024
CHUNKS_AHEAD = 16  # that the threads may read before the loop has taken them
PIPES_WAIT = 0.5  # seconds for each pipe of a dead process to give its last words

# Starts a process, and returns it with a function that kills its whole tree and may be called again.
Launcher: TypeAlias = Callable[[Process], tuple["Popen[bytes]", Callable[[], object]]]


class CommandLine(NamedTuple):
    """The two arguments of CreateProcess that say what to run."""

    program: str
    line: str


def command_for(target: Process, env: Mapping[str, str], is_file: Callable[[str], bool]) -> CommandLine:
    """What to give CreateProcess, which by itself searches our PATH and not the child's, and for .exe alone."""
    env = {name.upper(): value for name, value in env.items()}
    program = next(filter(is_file, _candidates(target.argv[0], target.cwd, env)), None)
    if program is None:
        if ntpath.dirname(target.argv[0]) and is_file(ntpath.join(target.cwd or "", target.argv[0])):
            raise PermissionError(errno.EACCES, "it is not a program")  # a script, say, without its interpreter
        raise FileNotFoundError(errno.ENOENT, "the command was not found")
    if not program.lower().endswith(BATCH):
        return CommandLine(program, subprocess.list2cmdline([program, *target.argv[1:]]))
    shell = ntpath.join(env.get("SYSTEMROOT") or r"C:\Windows", "System32", "cmd.exe")
    # No AutoRun commands, no !variables!, and the outer quotes are all that is stripped.
    return CommandLine(shell, f'cmd.exe /d /v:off /s /c "{batch_line([program, *target.argv[1:]])}"')


def _candidates(command: str, cwd: str | None, env: Mapping[str, str]) -> Iterator[str]:
    """Unlike cmd.exe, a bare name is not looked for in the working directory, where anyone's file may lie."""
    command = command.rstrip(". ")  # Windows ignores these, so "x.cmd." is a batch file too
    endings = [each for each in env.get("PATHEXT", "").lower().split(";") if each in RUNNABLE] or RUNNABLE
    names = [command] if command.lower().endswith(RUNNABLE) else [command + ending for ending in endings]
    folders = [""] if ntpath.dirname(command) else filter(None, env.get("PATH", "").replace('"', "").split(";"))
    for folder in folders:
        for name in names:
            yield ntpath.normpath(ntpath.join(cwd or "", folder, name))


def batch_line(argv: Sequence[str]) -> str:
    """Quoted for cmd.exe, and for the program to which a batch file hands its arguments. Raises `ValueError`."""
    line = " ".join(map(_quoted, argv))
    flaw = (
        "a line break" if re.search("[\r\n\0\x1a]", line)
        else "more than one % sign" if line.count("%") > 1  # it expands %NAME% even inside quotes
        else f"more than {LONGEST_BATCH_LINE} characters" if len(line) > LONGEST_BATCH_LINE
        else None
    )  # fmt: skip
    if flaw:
        raise ValueError(
            f"it is a batch file, and cmd.exe cannot safely be given arguments with {flaw}; "
            "pass the value in `env`, or run the program behind it, such as node.exe, directly"
        )
    return line


def _quoted(argument: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9@+./:\\_-]+", argument):
        return argument
    # A quote is doubled, since cmd.exe takes \" as the end of quoting. Backslashes count double only before a quote.
    return '"' + re.sub(r'\\+("|\Z)?', _escaped_slashes, argument).replace('"', '""') + '"'


def _escaped_slashes(run: re.Match[str]) -> str:
    return run[0] if run[1] is None else run[0].replace("\\", "\\\\")


def _launch(target: Process) -> tuple["Popen[bytes]", Callable[[], object]]:
    if sys.platform == "win32":
        from .winjob import start_in_job

        cwd = os.path.abspath(target.cwd or ".")
        program, line = command_for(Process(target.argv, cwd=cwd), target.env or os.environ, os.path.isfile)
        return start_in_job(program, line, target.env, cwd)
    raise OSError(errno.ENOSYS, "job objects exist only on Windows")


def open_process(
    reactor: Reactor,
    channel: int,
    target: Process,
    report: Report,
    *,
    errlog: ErrLog,
    label: str | None = None,
    launch: Launcher = _launch,
) -> Link:
    link = _WindowsChild(reactor, channel, report, StderrTail(errlog, label))
    link.start(target, launch)
    return link


class _WindowsChild:
    """Each pipe belongs to one thread, which also closes it."""

    def __init__(self, reactor: Reactor, channel: int, report: Report, stderr: StderrTail) -> None:
        self._reactor = reactor
        self._channel = channel
        self._report = report
        self._stderr = stderr
        self._to_write: SimpleQueue[bytes | None] = SimpleQueue()
        self._unsent = 0
        self._credit = Semaphore(CHUNKS_AHEAD)
        self._backed_up = self._ended = False

    def start(self, target: Process, launch: Launcher) -> None:
        try:
            self._process, self._kill_tree = launch(target)
        except (OSError, ValueError) as error:
            self._ended = True
            self._report(Ended(self._channel, why_not_started(target, error)))
            return
        jobs: list[Callable[[], None]] = [
            partial(self._keep_writing, self._process.stdin),
            partial(self._keep_reading, self._process.stdout, lambda data: self._report(Received(self._channel, data))),
            partial(self._keep_reading, self._process.stderr, self._stderr.take),
        ]
        self._threads = [Thread(target=job, name="sansmcp-pipe", daemon=True) for job in jobs]
        try:
            for thread in self._threads:
                thread.start()
        except RuntimeError as error:
            self._abandon(why_not_started(target, error))
            return
        in_thread(self._reactor, self._wait, lambda _, error: self._abandon(str(error)) if error else self._end())
        self._report(Writable(self._channel))

    def _abandon(self, reason: str) -> None:
        """One of its threads could not be started."""
        self.close(KILL)
        self._ended = True
        pipes = self._process.stdin, self._process.stdout, self._process.stderr
        for thread, pipe in zip(self._threads, pipes, strict=True):
            if thread.ident is None and pipe is not None:
                pipe.close()
        self._process.wait()
        self._report(Ended(self._channel, reason))

    def write(self, data: bytes) -> None:
        if not self._ended:
            self._to_write.put(data)
            self._unsent += len(data)
            if self._unsent > CHUNK and not self._backed_up:
                self._backed_up = True
                self._report(Writable(self._channel, False))

    def close(self, how: How) -> None:
        if not self._ended:
            self._to_write.put(None)
            if how is not EOF:  # Windows has no gentler way
                self._kill_tree()
                self._credit.release(2**20)  # the loop may end now, and a reader must not wait for it

    def _keep_writing(self, pipe: IO[bytes] | None) -> None:
        assert pipe is not None
        try:
            with pipe:
                for data in iter(self._to_write.get, None):
                    rest = memoryview(data)
                    while rest:
                        count = pipe.write(rest[:CHUNK])
                        rest = rest[count:]
                        self._reactor.call_soon(partial(self._written, count))
        except OSError:  # it has closed its input, most likely by dying; Windows says EINVAL as well as EPIPE
            self._reactor.call_soon(lambda: self._ended or self._report(Received(self._channel, b"")))

    def _written(self, count: int) -> None:
        self._unsent -= count
        if self._backed_up and not self._ended:
            self._backed_up = self._unsent > 0
            self._report(Writable(self._channel, not self._backed_up))

    def _keep_reading(self, pipe: IO[bytes] | None, take: Callable[[bytes], None]) -> None:
        def hand_over(data: bytes) -> None:
            self._credit.release()
            if not self._ended:
                take(data)

        assert pipe is not None
        with pipe, suppress(OSError):
            while data := pipe.read(CHUNK):
                self._credit.acquire()
                self._reactor.call_soon(partial(hand_over, data))
        self._reactor.call_soon(partial(hand_over, b""))

    def _wait(self) -> None:
        self._process.wait()
        self._kill_tree()  # what it left behind may hold the pipes
        self._to_write.put(None)
        for thread in self._threads:
            thread.join(PIPES_WAIT)

    def _end(self) -> None:
        self._ended = True
        ended = Ended(self._channel, self._process.returncode, self._stderr.tail)
        self._stderr.finish(self._reactor, lambda: self._report(ended))
