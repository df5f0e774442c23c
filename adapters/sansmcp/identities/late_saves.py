"""Saves the tokens of users who were closed while their store was down. Other processes cannot see them until then."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any

from sansmcp.runtime.callbacks import Questions
from sansmcp.runtime.reactor import Callback, Cancel
from sansmcp.runtime.runtime import Runtime
from sansmcp_core import Question
from sansmcp_core.machine.timers import back_off


class LateSaves:
    """Tries as each user's session would have. Use it on the reactor's thread."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._questions = Questions(
            runtime, lambda: None, None, lambda asked, _: asked.params.save_unsaved(), self._tried
        )
        self._failures: dict[Hashable, int] = {}  # these two by the document
        self._waiting: dict[Hashable, tuple[Any, Cancel]] = {}
        self._trying: set[Question] = set()
        self._when_done: Callback | None = None
        self.is_finished = False

    def take_over(self, access: Any) -> None:
        """`access` is the `StoreAccess` of a user who has gone."""
        if access.has_unsaved and access.identity not in self._failures and self._when_done is None:
            self._failures[access.identity] = 0
            self._try_later(access)

    def finish(self, seconds: float, then: Callback) -> None:
        """Try each once more, for no longer than this. Only the first call counts."""

        def done() -> None:
            cancel_timer()
            while self._trying:
                self._questions.withdraw(self._trying.pop())
            self.is_finished = True
            then()

        if self._when_done is not None:
            return
        cancel_timer = self._runtime.call_at(self._runtime.now() + seconds, done)
        self._when_done = done
        for access, cancel in list(self._waiting.values()):
            cancel()
            self._try(access)
        if not self._trying:
            done()

    def _try_later(self, access: Any) -> None:
        from sansmcp_core.oauth.store import FIRST_RETRY, LONGEST_RETRY

        self._failures[access.identity] += 1
        when = self._runtime.now() + back_off(self._failures[access.identity], FIRST_RETRY, LONGEST_RETRY)
        self._waiting[access.identity] = access, self._runtime.call_at(when, partial(self._try, access))

    def _try(self, access: Any) -> None:
        del self._waiting[access.identity]
        self._trying.add(question := Question("oauth-save", access))
        self._questions.ask(question)

    def _tried(self, question: Question, _: object) -> None:
        self._trying.remove(question)
        if self._when_done is not None:
            if not self._trying:
                self._when_done()
        elif question.params.has_unsaved:
            self._try_later(question.params)
        else:
            del self._failures[question.params.identity]
