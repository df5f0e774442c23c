"""`doctor`: how connecting went, what the server gets wrong, and what to change."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import click
from attrs import evolve

from sansmcp import MCPError, SyncClient
from sansmcp_core import Config, Diagnosis, Traced

from . import options, screen
from .connecting import ChosenServer, ConnectOptions
from .every_server import names_in_file
from .failures import REPORTED, Failure, name_options, words_for

MOST_SHOWN = 20  # departures; --json has them all
WALKS: dict[str, Callable[[SyncClient], Iterator[Any]]] = {
    "tools": SyncClient.iter_tools,
    "resources": SyncClient.iter_resources,
    "resource templates": SyncClient.iter_resource_templates,
    "prompts": SyncClient.iter_prompts,
}
DoctorReport = dict[str, Any]  # `Diagnosis.report`, with the server's name


@click.command()
@options.target(required=False)
@click.option("--json", "as_json", is_flag=True, help="Write a list with an object for each server.")
def doctor(target: str | None, settings: ConnectOptions, as_json: bool) -> int:
    """Find out why a connection fails or is slow.

    It connects, lists what the server declares, and closes. It runs no tool: to see whether a 2026-07-28 server takes
    more than listings, it asks for a tool and a prompt that do not exist. With --config and no TARGET, it examines each
    server of the file; --header, --env and --record need one named server.

    A server is ok, flawed (it works, with a warning or a departure), failed or disabled. A departure is something that
    it does against the specification, and that the client tolerates:

    \b
      - a description or a list that does not fit the agreed revision;
      - an empty cursor at a list's end;
      - a schema that does not compile, or that needs an allowance;
      - tool names that repeat, or that the specification advises against;
      - capabilities that do not match the lists;
      - a server/discover that is ignored, forbidden or breaks the connection;
      - whatever else the client had to work around.
    """
    names = names_in_file("doctor", settings) if target is None else [target]
    reports = []
    for name in names:
        reports.append(report := _examine(ChosenServer(name, settings), settings.mode))
        if not as_json:
            screen.write("\n" * (len(reports) > 1) + "\n".join(_lines(report)))
    if as_json:
        screen.write_json(reports)
    return REPORTED if any(each["state"] in ("failed", "flawed") for each in reports) else 0


def _examine(connection: ChosenServer, mode: str) -> DoctorReport:
    # The doctor runs no tool, so it needs no rules. They would hide tools from its count, and block its test call of a
    # tool that does not exist.
    connection.server = evolve(connection.server, include_tools=None, exclude_tools=(), tool_rules=())
    server, hide = connection.server, connection.hide
    diagnosis = Diagnosis(Config(mode=mode), is_process=server.command is not None, describe=words_for)
    if server.disabled:
        return {"name": server.name, **diagnosis.report(), "state": "disabled"}
    try:
        _walk(connection, diagnosis)
    except Failure as failure:
        diagnosis.failed(failure.__cause__, str(failure))
    report = {"name": server.name, **diagnosis.report()}
    for key in "warnings", "departures", "errors":
        report[key] = [hide(text) for text in report[key]]
    for step in report["steps"]:
        step["text"] = hide(name_options(step["text"]))
    for key in "name", "server", "stderr":
        report[key] = report[key] and hide(report[key])
    report["reason"] = report["reason"] and name_options(report["reason"])
    report["advice"] = [name_options(text) for text in report["advice"]]
    return report


def _walk(connection: ChosenServer, diagnosis: Diagnosis) -> None:
    def watch(direction: Any, message: dict[str, Any]) -> None:
        diagnosis.observe(Traced(direction, message))

    with (
        screen.progress_bar(connection.server.name),
        connection.open(on_event=diagnosis.observe, watch=watch) as client,
    ):
        for what in diagnosis.lists(client.server_capabilities):
            began = time.monotonic()
            outcome: int | MCPError
            try:
                outcome = sum(1 for _ in WALKS[what](client))
            except MCPError as error:
                outcome = error
            diagnosis.listed(what, outcome, time.monotonic() - began)
        for trial in diagnosis.trials():
            with suppress(MCPError):
                client.send_request(trial.method, trial.params, read_timeout_seconds=trial.read_timeout_seconds)
        began = time.monotonic()
    diagnosis.closed(time.monotonic() - began)


def _lines(report: DoctorReport) -> Iterator[str]:
    def line(label: str, text: str) -> str:
        return f"  {label:>9}  {screen.one_line(text)}"

    yield f"{screen.one_line(report['name'])}: {report['state']}"
    yield from (line(f"{step['seconds']:.3f} s", step["text"]) for step in report["steps"])
    if report["server"]:
        yield line("server", report["server"])
    if report["revision"]:
        yield line("revision", f"{report['revision']}: {report['reason']}")
    more = len(report["departures"]) - MOST_SHOWN
    for label, texts in {
        "warning": report["warnings"],
        "departure": report["departures"][:MOST_SHOWN] + [f"and {more} more, which --json lists"] * (more > 0),
        "stderr": [text for text in report["stderr"].splitlines() if text.strip()],
        "error": report["errors"],
        "change": report["advice"],
    }.items():
        yield from (line(label, text) for text in texts)
