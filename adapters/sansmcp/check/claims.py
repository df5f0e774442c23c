"""Tests what a server says of itself, with the steps that have succeeded. The core's claims.py is the judge."""

import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack
from typing import Any

import anyio
from attrs import evolve

from sansmcp import Client, MCPError
from sansmcp_core import Violation
from sansmcp_core.inspection.claims import broken_hint, has_changed, judge_lists

from .hints import words_of
from .steps import Step
from .values import Json, Values

MOST_READERS = 6  # reading steps that are used to look for one tool's effects
READS_BEFORE, READS_AFTER = 3, 8  # the reads after the call are repeated only if there seems to be a change
QUICK = 1.0  # seconds. A slower step is not combined with many others, since the case would overrun the time
NOTICE_WAIT = 1.0  # seconds, for the notice of a change that has been seen
MakeCall = Callable[[Step], Awaitable[Json | None]]  # it gives the result, or None for a failure


class Claims:
    """Remembers the steps that have succeeded, and builds from them the cases that test a server's claims."""

    def __init__(self, values_of: Callable[[Step], Values | None], may_write: Callable[[Step], bool]) -> None:
        self._values_of, self._may_write = values_of, may_write
        self._first: dict[str, Step] = {}  # by label
        self._always_given: dict[str, set[str]] = {}  # by label: the arguments that every success has had
        self._quick: set[str] = set()  # the labels of the steps that took less than `QUICK`

    @property
    def successes(self) -> list[Step]:
        """One successful step for each tool, prompt, template and resource."""
        return [*self._first.values()]

    @property
    def quick_successes(self) -> list[Step]:
        return [each for each in self.successes if each.label in self._quick]

    def note(self, results: list[tuple[Step, Json]], seconds: float) -> None:
        """Remember the steps that succeeded. `seconds` is the time that they took together."""
        for step, _ in results:
            values = self._values_of(step)
            if step.do == "resource" or (values is not None and values.fits(step.arguments)):
                self._first.setdefault(step.label, step)
                self._always_given.setdefault(step.label, {*step.arguments}).intersection_update(step.arguments)
                if seconds < QUICK * len(results):
                    self._quick.add(step.label)

    def of_hints(self, tools: Mapping[str, Any]) -> Iterator[list[Step]]:
        """A case for each tool that is marked read-only or idempotent.

        Its effects are looked for with "readers": quick steps that neither write nor are marked open-world. Readers
        whose names share most words with the tool's go first.
        """
        hints = {name: tool.annotations for name, tool in tools.items() if tool.annotations}
        outward = [f"tool {name}" for name, each in hints.items() if each.open_world_hint]
        steps = [each for each in self.successes if each.do != "prompt" and each.label not in outward]
        readers = [each for each in steps if not self._may_write(each) and each.label in self._quick]
        for step in steps:
            if step.do == "tool" and (hint := hints.get(step.name)) and (hint.read_only_hint or hint.idempotent_hint):
                others = sorted(
                    (each for each in readers if each != step),
                    key=lambda each: (-len(words_of(each.name) & words_of(step.name)), len(each.arguments)),
                )
                if others:
                    claim = "read-only" if hint.read_only_hint else "idempotent"
                    yield [evolve(step, claim=claim, using=tuple(others[:MOST_READERS]))]

    def of_optional_arguments(self) -> Iterator[list[Step]]:
        for step in self.successes:
            if step.do == "tool" and (values := self._values_of(step)) is not None:
                # A value that the user has fixed, such as `dry_run`, is never left out.
                for name in sorted(self._always_given[step.label] - {*values.fixed}):
                    if values.fits(rest := {key: value for key, value in step.arguments.items() if key != name}):
                        yield [evolve(step, arguments=rest, omits=name)]

    def of_lists(self) -> Iterator[list[Step]]:
        calls = [each for each in self.successes if each.do == "tool"]
        yield [Step("changes", using=tuple(each for each in calls if each.label in self._quick))]
        yield from ([Step("changes", using=(each,))] for each in calls if each.label not in self._quick)


async def try_hint(step: Step, call: MakeCall) -> list[Violation]:
    """Read several times, call the tool, and read again."""
    plain = Step(step.do, step.name, step.arguments)
    if step.claim == "idempotent" and await call(plain) is None:
        return []
    rounds = [[await call(reader) for reader in step.using] for _ in range(READS_BEFORE)]
    began = time.monotonic()
    await call(plain)
    took = time.monotonic() - began
    for reader, *before in zip(step.using, *rounds, strict=True):
        after = [await call(reader)]
        if has_changed(before, after):
            # If the result changed only with time, it will change again in this pause.
            await anyio.sleep(time.monotonic() - began + took)
            after += [await call(reader) for _ in range(READS_AFTER)]
            if has_changed(before, after):
                return [broken_hint(step.claim, step.name, reader.label, before[0] or {}, after[0] or {})]
    return []


async def try_lists(
    step: Step, call: MakeCall, client: Client, listed: Mapping[str, list[Any]], notices: Callable[[], set[str]]
) -> list[Violation]:
    """Walk each list twice, play the steps, and walk again.

    Each walk updates `listed`. `notices` returns the methods of the messages seen so far.
    """
    declared, revision = client.server_capabilities.to_wire(), client.protocol_version

    async def walk() -> dict[str, list[Any]]:
        for name in [*listed]:
            await call(Step("list", name))
        return {**listed}

    def judge() -> list[Violation]:
        return [*judge_lists(walks, declared, notices(), revision)]

    async with AsyncExitStack() as stack:
        try:
            changes = client.listen(tools_list_changed=True, prompts_list_changed=True, resources_list_changed=True)
            await stack.enter_async_context(changes)
        except MCPError:  # another check reports this failure, and with no subscription no notice is due
            declared = {}
        walks = [await walk(), await walk()]
        for each in step.using:
            await call(each)
        walks.append(await walk())
        if judge():
            await anyio.sleep(NOTICE_WAIT)
        return judge()
