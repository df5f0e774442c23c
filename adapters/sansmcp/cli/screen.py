"""All that is written to, or read from, the person. A server's words pass through here, and stay text."""

from __future__ import annotations

import select
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from threading import Event, RLock
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any

from sansmcp_core.protocol.errors import for_terminal
from sansmcp_core.protocol.numbers import write_exactly

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

POLL = 0.05  # seconds between looks at whether a question is withdrawn
MOST_ROWS = 1000  # in a drawn table; rich takes milliseconds for each
MOST_CHARACTERS = 200_000  # likewise
BRIEF = 160  # characters of a description in a drawn list
_bars: list[Progress] = []  # the one on show, if any
_turn = RLock()  # a log that is written as a bar stops would draw the bar again, for good


def one_line(text: str) -> str:
    return for_terminal(" ".join(text.split()))


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def write(text: str) -> None:
    """A report, on standard output."""
    print(for_terminal(text).removesuffix("\n") + "\n", end="", flush=True)  # one write, which no log can split


def write_result(text: str, *, whole: bool = False) -> None:
    """What a server returned. A pipe or a file gets it as it is, with a line end unless it is the `whole` output."""
    if sys.stdout.isatty():
        write(text)
    else:
        sys.stdout.flush()
        # Past the stream's encoding and line ends. Only half of a surrogate pair has no UTF-8, and is spelled out.
        sys.stdout.buffer.write((text if whole else text.removesuffix("\n") + "\n").encode(errors="backslashreplace"))
        sys.stdout.buffer.flush()


def write_json(value: Any) -> None:
    print(write_exactly(value, indent=2 if sys.stdout.isatty() else None, quote_nan=True), flush=True)


def say(text: str, end: str = "\n") -> None:
    """Anything else, on standard error."""
    with _turn:
        sys.stderr.write(for_terminal(text) + end)
        sys.stderr.flush()


def table(headings: Sequence[str], rows: Sequence[Sequence[str]], *, brief: bool = False) -> None:
    """Drawn on a terminal, where `brief` cuts the last column. In a pipe, lines with tabs and no headings."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    if brief and sys.stdout.isatty():
        for row in cells:
            row[-1] = row[-1] if len(row[-1]) <= BRIEF else row[-1][: BRIEF - 3] + "..."
    size = sum(len(cell) for row in cells for cell in row)
    if not sys.stdout.isatty() or len(rows) > MOST_ROWS or size > MOST_CHARACTERS:
        sys.stdout.writelines("\t".join(row) + "\n" for row in cells)
        return
    from rich import box
    from rich.table import Column, Table

    drawn = Table(*(Column(each, overflow="fold") for each in headings), box=box.SIMPLE_HEAD, show_edge=False)
    console = _console(stderr=False)
    drawn.columns[0].style = "bold"
    drawn.columns[0].no_wrap = all(len(row[0]) <= console.width * 2 // 3 for row in cells)  # names are there to copy
    drawn.show_header = any(headings)
    for row in cells:
        drawn.add_row(*row)
    console.print(drawn)


@contextmanager
def progress_bar(
    title: str, *, reports: bool = True
) -> Iterator[Callable[[float, float | None, str | None], None] | None]:
    """Yields a progress callback, or None off a terminal or if no `reports` are to be asked for."""
    if not (reports and sys.stderr.isatty()):
        yield None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=_console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(one_line(title), total=None)
    _bars.append(bar)
    try:
        _show_bars(True)
        yield lambda done, total, message: bar.update(
            task, description=one_line(message or title)[:60], **_share(done, total)
        )
    finally:
        with _turn:
            _show_bars(False)
            _bars.remove(bar)


def _share(done: float, total: float | None) -> dict[str, Any]:
    """The numbers are the server's, and may be past what a float holds."""
    try:
        return {"completed": min(1, max(0, done / (total or 0))), "total": 1}
    except ArithmeticError:
        return {}


@contextmanager
def bar_hidden() -> Iterator[None]:
    _show_bars(False)
    try:
        yield
    finally:
        _show_bars(True)


def _show_bars(shown: bool) -> None:
    with _turn:
        for bar in _bars:
            (bar.start if shown else bar.stop)()


def ask(prompt: str, withdrawn: Event) -> str:
    """A line from the terminal. Raises `EOFError` on Ctrl-D, or once the answer is no longer wanted."""
    say(prompt, end="")
    while not (withdrawn.is_set() or has_input(POLL)):
        pass
    if withdrawn.is_set() or not (line := sys.stdin.readline()):
        say("")
        raise EOFError
    return line.rstrip("\r\n")


def has_input(seconds: float) -> bool:
    """Whether standard input can be read within that time. Of a Windows console it says so, and the read waits."""
    if sys.platform == "win32":  # there `select` takes only sockets
        import _winapi
        import msvcrt

        give_up = monotonic() + seconds
        with suppress(OSError):  # it is no pipe, or one that has ended
            while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(sys.stdin.fileno()))[0]:
                if monotonic() >= give_up:
                    return False
                sleep(POLL)
        return True
    return bool(select.select([sys.stdin], [], [], seconds)[0])


def _console(*, stderr: bool) -> Console:
    from rich.console import Console

    # What is said while a bar shows passes through its console, and must not gain line ends.
    return Console(stderr=stderr, soft_wrap=stderr, markup=False, emoji=False, highlight=False)
