"""Plays schedules of faults. It knows no `World`: it is told what happens, and says when each fault is due."""

from collections.abc import Callable, Sequence
from functools import partial

from attrs import define

from .faults import Fault, Wait, When


@define(eq=False)
class _Armed:
    """A `When`, and how often its event must still happen."""

    when: When
    left: int


class SchedulePlayer:
    """`apply` is given each fault but `Wait` as it falls due. `after(seconds, action)` sets a timer."""

    def __init__(self, apply: Callable[[Fault], None], after: Callable[[float, Callable[[], None]], object]) -> None:
        self._apply, self._after = apply, after
        self.armed: list[_Armed] = []

    def play(self, schedule: Sequence[Fault], start: int = 0) -> None:
        for index in range(start, len(schedule)):
            match fault := schedule[index]:
                case Wait(seconds):
                    self._after(seconds, partial(self.play, schedule, index + 1))
                    return
                case When():
                    self.armed.append(_Armed(fault, fault.nth))
                case _:
                    self._apply(fault)

    def awaits(self, event: str) -> bool:
        return any(each.when.event == event for each in self.armed)

    def happened(self, event: str, method: str | None = None, prepare: Callable[[], None] = lambda: None) -> None:
        """`method` is that of the request, for an event that has one. `prepare` is called before any fault."""
        matching = [each for each in self.armed if each.when.matches(event, method)]
        for each in matching:
            each.left -= 1
        self.armed = [each for each in self.armed if each.left]
        for each in matching:
            if not each.left:
                prepare()
                self._apply(each.when)
                self.play(each.when.schedule)
