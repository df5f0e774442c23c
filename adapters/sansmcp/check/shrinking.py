"""Makes a failing case as small as it can be while it still breaks the same rule."""

from collections.abc import Awaitable, Callable, Iterator

from attrs import evolve

from .steps import ANSWERS, Step, write_case
from .values import Json, Values

MOST_TRIES = 200


async def shrink(
    case: list[Step],
    still_fails: Callable[[list[Step]], Awaitable[bool]],
    values_of: Callable[[Step], Values | None],
    has_time: Callable[[], bool],
) -> list[Step]:
    tried = {write_case(case)}
    candidates = _simpler(case, values_of)
    while len(tried) < MOST_TRIES and has_time() and (candidate := next(candidates, None)) is not None:
        if (text := write_case(candidate)) not in tried:
            tried.add(text)
            if await still_fails(candidate):
                case, candidates = candidate, _simpler(candidate, values_of)
    return case


def _simpler(case: list[Step], values_of: Callable[[Step], Values | None]) -> Iterator[list[Step]]:
    """Fewer steps, by halves and then by ones; then plainer steps; then simpler arguments."""
    length = len(case) // 2
    while length:
        yield from (case[:start] + case[start + length :] for start in range(0, len(case), length))
        length //= 2
    for at, step in enumerate(case):
        plainer: list[Json] = [{"overlap": False}, {"cancel_after": None}, {"feed": False}, {"answer": ANSWERS[0]}]
        if len(step.using) > 1:
            plainer += [{"using": (each,)} for each in step.using]
        values = values_of(step)
        for change in *plainer, *({"arguments": each} for each in (values.simpler(step.arguments) if values else ())):
            yield [*case[:at], evolve(step, **change), *case[at + 1 :]]
