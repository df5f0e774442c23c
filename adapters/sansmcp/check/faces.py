"""The two ways in from Python. They load Hypothesis only when called, so `sansmcp.testing` works without its extra."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from .defaults import MAX_EXAMPLES, MAX_TIME, TIMEOUT

if TYPE_CHECKING:
    from .player import ResultCheck
    from .report import CheckReport
    from .values import Given, Supplied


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

    It raises `MCPError` if the server cannot be reached. docs/guides/checking.md says what is safe to run it on.

    - It calls the tools that are marked read-only and not open-world, or else `all_tools`, or just the `tools` named.
    - `values` gives a list or a Hypothesis strategy for an argument: by itself for every tool, prompt and template, or
      under the name of one, as in {"shelf": ["new"], "get_book": {"isbn": ["0441013597"]}}.
    - `properties` has a function for a tool, which is given valid arguments and their result, and raises if they are
      wrong.
    - Malformed requests go only to a process that it starts, a Unix socket or loopback, unless `malformed` is true. A
      malformed call never names a tool that may write, or one that has your values.
    - `max_time` seconds are shared among the checks, once the server has first started. A call, start or stop that is
      under way may overrun them. A *check* is the set of cases for one subject, such as a tool. It has its edge cases,
      and then up to `max_examples` random ones, as far as the time allows. The same `seed` draws the same arguments.
    - A call may be silent for `timeout` seconds. One that reports progress gets twice that in all.
    - `replay` plays one case of a `Finding`, even if it calls tools that are not read-only.
    - `client_options` go to `Client`.

    First it looks for one call of each tool, prompt and template that succeeds, reading before it writes, and removing
    last. It takes values from the schema's `examples` and `default`, from examples in descriptions, from listings and
    earlier results by name and kind, and from what a refusal advises. A result that starts like "Error:" is a refusal
    even without `is_error`. Later cases vary what succeeded.

    Each tool, prompt and template then gets its examples, its edge cases (bounds, every enum member, empty and Unicode
    text, absent optional arguments), arguments that are certainly invalid, and Hypothesis's draws. A tool that asks a
    question gets each kind of answer, and is also called by a client that declares no capability. Listed resources are
    read, lists are paged, completions and names that do not exist are asked for, and each case ends with a ping. Steps
    that went well are then combined: in sequences that feed ids from one result into later calls, overlapping, and
    cancelled.

    Next it tests what the server says of itself: a tool marked read-only or idempotent against what the read-only tools
    and resources show around a call, its optional arguments, and its lists against their pages and change notices. It
    reads what a process writes as it exits. Last come ids of every legal form, unknown methods, params of the wrong
    shape, and HTTP's statuses, headers and sessions for the revision in use. A server object is spared that last part.

    A process that dies is started again. A check ends at its first hang or its third crash, and a schema that cannot be
    drawn for is skipped. The report names both.

    The arguments are made harmless. An address is known by its `format`, or by a word such as "URL" or "host" in its
    argument's name or description. Numbers stay within 1,000 of zero, unless the schema's own bound or example is
    further, up to a million. An argument with a name such as `seconds` or `delay` is kept short.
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
    A tool's test fails if the tool never succeeds.
    """
    from .suite import make_test

    return make_test(server, options)
