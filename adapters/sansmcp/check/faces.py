"""The two ways in from Python. They load Hypothesis only when called, so `sansmcp.testing` works without its extra."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .player import ResultCheck
    from .report import CheckReport
    from .values import Given, Supplied

MAX_TIME, TIMEOUT, MAX_EXAMPLES = 60.0, 10.0, 100


def check_server(
    server: Any,
    *,
    all_tools: bool = False,
    malformed: bool = False,
    tools: Collection[str] | None = None,
    seed: int | None = None,
    max_time: float = MAX_TIME,
    max_examples: int = MAX_EXAMPLES,
    timeout: float = TIMEOUT,
    values: Mapping[str, Supplied | Given] | None = None,
    properties: Mapping[str, ResultCheck] | None = None,
    replay: str | None = None,
    client_options: Mapping[str, Any] | None = None,
) -> CheckReport:
    """Do what `sansmcp check` does to `server`, which is anything that `Client` takes. It blocks, on a loop of its own.

    It calls the tools that are marked read-only and not open-world, or else `all_tools`, or just the `tools` named.
    `values` gives a list or a Hypothesis strategy for an argument of every tool or of one, as in
    {"shelf": ["new"], "get_book": {"isbn": ["0441013597"]}}. `properties` has a function for a tool, which is given
    valid arguments and their result, and raises if they are wrong. Malformed requests go only to a process that it
    starts or to loopback, unless `malformed` is true. Raises `MCPError` if the server cannot be reached.
    """
    from .options import Options
    from .run import Run

    options = Options(
        all_tools=all_tools,
        malformed=malformed,
        tools=tools,
        seed=seed,
        max_time=max_time,
        max_examples=max_examples,
        timeout=timeout,
        values=values or {},
        properties=properties or {},
        replay=replay,
        client_options=client_options or {},
    )
    return Run(server, options).complete()


def server_tests(server: Any, **options: Any) -> Callable[..., None]:
    """A test function for pytest to collect, as in `test_shop = server_tests(server)`.

    It has a test for each tool, and one for all else and for the tools together. `options` are those of `check_server`,
    but that by default the seed is 0, there are 25 examples and there is no limit on time, so each run is the same.
    """
    from .suite import make_test

    return make_test(server, options)
