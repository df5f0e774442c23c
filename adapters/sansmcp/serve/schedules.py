"""What `--faults` is given: a schedule as the test kit prints it, a file that holds one, or a seed."""

import ast
import os
from pathlib import Path
from typing import Any

from sansmcp_core import UsageError
from sansmcp_core.protocol.errors import excerpt
from sansmcp_core.testing import faults
from sansmcp_core.testing.faults import Fault
from sansmcp_core.testing.live import check_live, only_live

KINDS = {name: getattr(faults, name) for name in faults.__all__ if name != "Fault"}
DRAWS = 20  # Hypothesis begins with its simplest cases, which are alike for every seed


def read_schedule(given: str, transport: str) -> list[Fault]:
    """`transport` is "stdio" or "http"."""
    if given.strip().isdecimal():
        return _draw(int(given), transport)
    is_inline = ("(" in given or "[" in given) and not os.path.isfile(given)
    text = given if is_inline else _read_file(Path(given))
    try:
        found = _build(ast.parse(f"({text}\n)", mode="eval").body)
    except UsageError:
        raise
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        flaw = error.msg if isinstance(error, SyntaxError) else str(error)
        raise UsageError(f"The schedule cannot be read: {excerpt(flaw)}") from None
    schedule = found if isinstance(found, list) else [found]
    if not all(isinstance(each, Fault) for each in schedule):
        raise UsageError("A schedule is a list of faults, such as [When('finished', Cut())]")
    check_live(schedule)
    return schedule


def _read_file(path: Path) -> str:
    try:
        data = path.read_bytes()
        return data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise UsageError(f"--faults takes a seed, a schedule or a file. Cannot read {path}: {reason}") from None


def _build(node: ast.expr) -> Any:
    """Nothing is run: only the faults' own classes are called, and only with literals and other faults."""
    if isinstance(node, ast.List | ast.Tuple):
        return [_build(each) for each in node.elts]
    if not isinstance(node, ast.Call):
        try:
            return ast.literal_eval(node)
        except ValueError:
            raise UsageError(f"{excerpt(ast.unparse(node))} is neither a fault, such as Cut(), nor a value") from None
    if (name := ast.unparse(node.func).removeprefix("faults.")) not in KINDS:
        raise UsageError(f"There is no fault {excerpt(name)}. There are {', '.join(KINDS)}")
    return KINDS[name](*map(_build, node.args), **{str(each.arg): _build(each.value) for each in node.keywords})


def _draw(number: int, transport: str) -> list[Fault]:
    try:
        from hypothesis import HealthCheck, Phase, given, seed, settings

        from sansmcp_core.testing.strategies import schedules
    except ImportError:
        raise UsageError("Drawing faults from a seed needs an extra: pip install 'sansmcp[testing]'") from None
    drawn: list[list[Fault]] = []

    @seed(number)
    @settings(
        max_examples=DRAWS,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(schedules(transport).map(only_live).filter(lambda each: any(type(one) is not faults.Wait for one in each)))
    def collect(schedule: list[Fault]) -> None:
        drawn.append(schedule)

    collect()
    return drawn[-1]
