"""`check`: property-based tests of a server."""

import os
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click
from attrs import evolve
from platformdirs import user_cache_path

from sansmcp import UsageError
from sansmcp.check.defaults import MAX_EXAMPLES, MAX_TIME, TIMEOUT
from sansmcp.testing import CheckReport, Finding
from sansmcp.testing.recording import create_private

from . import options, screen
from .check_values import Pair, read_pairs, typed_values
from .connecting import ChosenServer, ConnectOptions
from .failures import INCOMPLETE, REPORTED, name_options

SECONDS = click.FloatRange(0, min_open=True)
# A report's advice names a setting of `check_server`. Here it is an option.
OPTIONS = {
    "all_tools=True": "--all-tools",
    "malformed=True": "--malformed",
    "`tools`": "--tool NAME",
    "`values`": "--value NAME=VALUE",
    "`max_time`": "--max-time",
    "`max_examples`": "--max-examples",
    "`timeout`": "--timeout",
}


@click.command()
@options.target(can_record=False)
@click.option("--all-tools", is_flag=True, help="Call every tool, even if it may write or is marked open-world.")
@click.option(
    "--tool",
    "tools",
    multiple=True,
    metavar="NAME",
    help="Call this tool, read-only or not, and no other. May be repeated.",
)
@click.option(
    "--value",
    "values",
    multiple=True,
    metavar="[TOOL.]NAME=VALUE",
    help="Give this argument this value, in every tool or in one. It is typed as for call. May be repeated.",
)
@click.option(
    "--values",
    "values_file",
    type=options.FILE,
    help="A file with one such value on each line. Quotes around a value are dropped, and # starts a comment line.",
)
@click.option("--malformed", is_flag=True, help="Send malformed requests even to a server on another machine.")
@click.option("--seed", type=int, metavar="N", help="Draw the same arguments as an earlier run.")
@click.option("--max-time", type=SECONDS, default=MAX_TIME, metavar="SECONDS", help="The time for all the checks: 60.")
@click.option(
    "--max-examples",
    type=click.IntRange(1),
    default=MAX_EXAMPLES,
    metavar="N",
    help="Random cases for each check, after its edge cases: 100.",
)
@click.option(
    "--replay",
    metavar="CASE",
    help="Play only this case of a finding, even if it may write. Give a <hidden> argument again with --value.",
)
@click.option("--json", "as_json", is_flag=True, help="Write the report as JSON.")
@click.option("--junit", type=options.FILE, help="Write the report to this file too, as JUnit's XML.")
def check(
    target: str,
    settings: ConnectOptions,
    all_tools: bool,
    tools: tuple[str, ...],
    values: tuple[str, ...],
    values_file: Path | None,
    malformed: bool,
    seed: int | None,
    max_time: float,
    max_examples: int,
    replay: str | None,
    as_json: bool,
    junit: Path | None,
) -> int:
    """Test a server with cases drawn from its own schemas.

    It looks for crashes, hangs, internal errors, results that break a schema, and broken rules of the protocol. It
    calls only the tools marked read-only and not open-world, unless told otherwise. Here a call may be silent for 10 s
    by default. The exit code is 1 with a finding, and 9 if too little could be tested.
    """
    if settings.record is not None:
        raise UsageError("--record takes one connection, and check makes many: use --trace")
    pairs = read_pairs(values, values_file)
    # Or Hypothesis would leave a folder of its tables in the working directory.
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(user_cache_path("sansmcp") / "hypothesis"))
    try:
        from sansmcp.check.options import Options
        from sansmcp.check.run import Run
    except ImportError as error:
        raise UsageError("check needs the extra `testing`: pip install 'sansmcp[cli,testing]'") from error
    connection = ChosenServer(target, evolve(settings, timeout=None), tools)  # --timeout is for calls, not for starting
    for name, text in pairs:  # the server's log may repeat a `password`
        connection.secrets.note_message({name.rpartition(".")[2]: text})
    command = _command(connection, target, settings, read_pairs(values, None), values_file) + " --malformed" * malformed
    with screen.progress_bar(connection.server.name) as on_progress, connection.parts() as (server, client_options):
        chosen = Options(
            all_tools=all_tools,
            malformed=malformed,
            tools=tools or None,
            seed=seed,
            max_time=max_time,
            max_examples=max_examples,
            timeout=settings.timeout or connection.server.timeout or TIMEOUT,
            typed_values=partial(typed_values, pairs),
            replay=replay,
            client_options=client_options,
            allows=lambda tool: connection.server.verdict(tool) == "allow",  # there is nobody to ask
            on_progress=on_progress,
            reword=name_options,
        )
        if junit is not None:  # or an earlier run's pass would stand, should this one end without a report
            create_private(junit).close()
        run = Run(server, chosen)
        try:
            report = run.complete()
        except UsageError as error:
            raise UsageError(_with_options(str(error))) from None
        except KeyboardInterrupt:
            if run.report.covered:
                with screen.bar_hidden():
                    _write(run.report, command, as_json, junit)
            raise
    _write(report, command, as_json, junit)
    return REPORTED if report.findings else INCOMPLETE if report.incomplete else 0


def _command(
    connection: ChosenServer, target: str, settings: ConnectOptions, pairs: Sequence[Pair], values_file: Path | None
) -> str:
    """The start of a command that reaches the same server in the same way. Secrets are left for the user to fill in."""
    words = ["sansmcp", "check", connection.hide(target)]
    given = {"--config": settings.config, "--dialect": settings.dialect, "--timeout": settings.timeout}
    given["--account"] = settings.account
    given["--values"] = values_file
    given["--mode"] = None if settings.mode == "auto" else settings.mode
    words += [word for option, value in given.items() if value is not None for word in (option, str(value))]
    words += [word for tool in connection.server._approved if settings.config for word in ("--tool", tool)]
    for name, text in pairs:  # or a replay might feed an id into their place
        named = {name.rpartition(".")[2]: text}
        words += ["--value", f"{name}={text}"] * (connection.secrets.hide_message(named) == named)
    words += ["--minimal-meta"] * settings.minimal_meta
    words += [word for name in settings.headers for word in ("--header", f"{name}: ...")]
    for name, value in settings.env.items():
        words += [
            "--env",
            name if name in connection.passed_on or connection.hide(value) != value else f"{name}={value}",
        ]
    return shlex.join(words)


def _with_options(text: str) -> str:
    for setting, option in OPTIONS.items():
        text = text.replace(setting, option)
    return text


def _write(report: CheckReport, command: str, as_json: bool, junit: Path | None) -> None:
    def with_commands(found: list[Finding]) -> list[Finding]:
        def replaying(case: str) -> str:
            return f"{command} --replay {shlex.quote(case)}"

        return [evolve(each, command=replaying(each.case), full_command=replaying(each.full_case)) for each in found]

    def with_options(reasons: dict[str, str]) -> dict[str, str]:
        return {check: _with_options(reason) for check, reason in reasons.items()}

    report = evolve(
        report,
        findings=with_commands(report.findings),
        warnings=with_commands(report.warnings),
        skipped=with_options(report.skipped),
        cut_short=with_options(report.cut_short),
        incomplete=with_options(report.incomplete),
    )
    if as_json:
        screen.write_json(report.to_json())
    else:
        screen.write(str(report))
    if junit is not None:
        with create_private(junit) as file:  # it holds calls, and what the server wrote
            file.write(report.to_junit())
