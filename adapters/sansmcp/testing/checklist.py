"""Runs the checks of a contract, and reports all that fail together."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import anyio

from sansmcp_core import UsageError

NOT_RUN = "The later checks were not run, since each might wait as long."
_waits: ContextVar[list[str]] = ContextVar("waits")  # of the running check, in all of its tasks


class StuckError(AssertionError):
    """A check has given up waiting."""


def chosen(names: Sequence[str], known: Collection[str]) -> Collection[str]:
    """The checks that were named, or all."""
    if unknown := [name for name in names if name not in known]:
        raise UsageError(f"There is no check {unknown[0]!r}; there are {', '.join(known)}")
    return names or known


@contextmanager
def waiting_for(what: str) -> Iterator[None]:
    """Names a wait, in case the check gets stuck in it."""
    waits = _waits.get()
    waits.append(what)
    try:
        yield
    finally:
        waits.remove(what)


def stuck(why: str) -> StuckError:
    waits = list(dict.fromkeys(_waits.get()))
    return StuckError(f"{why}, while waiting for {' and for '.join(waits[:3])}" if waits else why)


def describe(name: str, error: BaseException) -> str:
    """One line of a report."""
    return f"{name}: {error}" if isinstance(error, AssertionError) else f"{name}: {type(error).__name__}: {error}"


async def run_checks(
    subject: str, checks: Iterable[tuple[str, Callable[[], Awaitable[None]], float]], stop_if_stuck: bool = False
) -> None:
    """Each check comes with its name, and the seconds that it may take."""
    failures, cause = [], None
    remaining = list(checks)
    while remaining:
        name, check, seconds = remaining.pop(0)
        try:
            await _run(check, seconds)
        except Exception as error:
            cause = inner = error
            while isinstance(inner, ExceptionGroup):
                inner = inner.exceptions[0]
            failures.append(describe(name, inner))
            if stop_if_stuck and remaining and isinstance(inner, StuckError):
                failures.append(NOT_RUN)
                break
    if failures:
        raise AssertionError("\n".join([f"The {subject} breaks its contract.", *failures])) from cause


async def _run(check: Callable[[], Awaitable[None]], seconds: float) -> None:
    async def give_up() -> None:
        await anyio.sleep(seconds)
        raise stuck(f"not done in {seconds:g} s")  # before the check is cancelled, which ends its waits

    token = _waits.set([])
    try:
        async with anyio.create_task_group() as group:
            group.start_soon(give_up)
            await check()
            group.cancel_scope.cancel()
    finally:
        _waits.reset(token)
