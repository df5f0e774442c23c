"""The checks as one pytest test for each tool."""

import warnings
from collections.abc import Callable
from math import inf
from typing import Any

import anyio
import pytest
from attrs import evolve

from .options import Options
from .player import Player
from .run import CONNECTING, Run
from .steps import Step

THE_REST = "(server)"  # no tool's name should have brackets


def make_test(server: Any, options: dict[str, Any]) -> Callable[..., None]:
    settings = Options(**{"seed": 0, "max_time": inf, "max_examples": 25, **options})
    tests = []
    shown: set[tuple[str, str, bool]] = set()  # what the tools' own tests have found
    for tool in anyio.run(_list_tools, server, settings):
        reason = settings.why_not(Step("tool", tool.name), tool)
        tests.append(pytest.param(tool.name, marks=[pytest.mark.skip(reason=reason)] if reason else []))

    @pytest.mark.parametrize("tool", [*tests, pytest.param(None, id=THE_REST)])
    def test(tool: str | None) -> None:
        report = Run(server, evolve(settings, only_tool=tool)).complete()
        own = [*report.warnings, *report.findings]
        if tool is None:  # it plays the tools too, and one of them may fail only after another has run
            own = [each for each in own if (each.rule, each.subject, each.is_warning) not in shown]
        else:
            own = [each for each in own if each.check != CONNECTING]
            shown.update((each.rule, each.subject, each.is_warning) for each in own)
        for each in own:
            if each.is_warning:
                warnings.warn(str(each), stacklevel=1)
        if found := [each for each in own if not each.is_warning]:
            pytest.fail("\n\n".join(map(str, found)), pytrace=False)
        the_rest = [check for check in report.incomplete if not check.startswith("tool ")]  # a tool has its own test
        if the_rest if tool is None else f"tool {tool}" in report.incomplete:
            pytest.fail(str(evolve(report, findings=[], warnings=[])), pytrace=False)
        if tool is not None and tool not in report.tools:
            if (reason := report.skipped.get(f"tool {tool}")) is not None:
                pytest.skip(reason)
            pytest.fail(f"The server no longer lists {tool!r}, so it was not tested", pytrace=False)

    return test


async def _list_tools(server: Any, settings: Options) -> list[Any]:
    player = Player(server, settings.client_options, settings.timeout, {}, lambda step: None)
    try:
        await player.start()
    finally:
        await player.close()
    return player.listed.get("tools", [])
