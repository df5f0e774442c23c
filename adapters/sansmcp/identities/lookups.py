"""Asks the application's `options_for`, which may be as slow as its database, away from the reactor."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from functools import partial
from inspect import isawaitable, iscoroutinefunction
from typing import Any

from attrs import Factory, define

from sansmcp.runtime.reactor import Cancel, Done
from sansmcp.runtime.runtime import Runtime
from sansmcp.runtime.threads import in_thread


@define
class _Lookup:
    waiting: list[Done] = Factory(list)
    cancel: Cancel = lambda: None


class Lookups:
    """A user's calls share one lookup, which is dropped when none of them waits. Use it on the reactor's thread."""

    def __init__(self, options_for: Callable[[str], Any], runtime: Runtime) -> None:
        self._options_for = options_for
        self._runtime = runtime
        self._running: dict[str, _Lookup] = {}

    def wait(self, name: str, context: Context, done: Done) -> Cancel:
        """`done` gets what `options_for(name)` gives in `context`, or what it raises."""
        if (lookup := self._running.get(name)) is None:
            lookup = self._running[name] = _Lookup()
            self._begin(name, lookup, context)
        lookup.waiting.append(done)

        def leave() -> None:
            if done in lookup.waiting:
                lookup.waiting.remove(done)
                if not lookup.waiting and self._running.get(name) is lookup:
                    self._running.pop(name).cancel()

        return leave

    def fail(self, error: Callable[[], Exception], name: str | None = None) -> None:
        """End the waits of one user, or of all."""
        for each in [each for each in self._running if name in (None, each)]:
            lookup = self._running.pop(each)
            lookup.cancel()
            while lookup.waiting:
                lookup.waiting.pop(0)(None, error())

    def _begin(self, name: str, lookup: _Lookup, context: Context) -> None:
        def done(options: Any, error: BaseException | None) -> None:
            if error is None and isawaitable(options):  # a plain function has handed its work to an async one
                lookup.cancel = self._runtime.call_back(lambda: options, done, context)
                return
            del self._running[name]
            while lookup.waiting:
                lookup.waiting.pop(0)(options, error)

        ask = partial(self._options_for, name)
        if iscoroutinefunction(self._options_for):
            lookup.cancel = self._runtime.call_back(ask, done, context)
        else:
            lookup.cancel = in_thread(self._runtime, partial(context.copy().run, ask), done)
