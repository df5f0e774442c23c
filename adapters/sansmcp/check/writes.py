"""Which earlier steps a case may depend on. A server's files outlive a new connection, so trying cannot tell."""

from collections.abc import Sequence

from attrs import evolve

from .known import Known
from .steps import Step

MOST_RECENT = 20


class Writes:
    """The successful calls of tools that may write."""

    def __init__(self, known: Known) -> None:
        self._known = known
        self._steps: list[Step] = []
        self._first: dict[str, int] = {}  # by label: where its first is
        self._last_sound: dict[str, int] = {}  # by label: how many there were before it last broke no rule

    def note(self, steps: Sequence[Step], sound: Sequence[Step]) -> None:
        """`steps` have written, in a case of which `sound` is all or nothing."""
        self._last_sound |= {step.label: len(self._steps) for step in sound}
        for step in steps:
            self._first.setdefault(step.label, len(self._steps))
            self._steps.append(step)

    def before(self, case: Sequence[Step]) -> list[Step]:
        """Each tool's first write, those since the case's steps last went well, and those that gave their values."""
        count = len(self._steps)
        since = min((self._last_sound.get(step.label, 0) for step in case), default=count)
        chosen = {*self._first.values(), *range(max(since, count - MOST_RECENT), count)}
        earlier: list[Step] = []
        for step in *(self._steps[at] for at in sorted(chosen)), None:
            for taker in case if step is None else [step]:
                earlier += [giver for giver in self._known.givers(taker) if giver not in earlier]
            earlier += [] if step is None else [step]
        return earlier

    def with_new_ids(self, steps: Sequence[Step]) -> list[Step]:
        """Fresh data has other ids, so a step that took one from a result takes it again when it is played."""
        return [evolve(step, feed=True) if self._known.givers(step) else step for step in steps]
