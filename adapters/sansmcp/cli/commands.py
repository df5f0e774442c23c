"""The commands that list a server's offers and use them."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import click

from sansmcp import (
    Gap,
    PromptsListChanged,
    ProtocolError,
    ResourcesListChanged,
    ResourceUpdated,
    ServerError,
    SyncClient,
    ToolsListChanged,
    UnsupportedError,
    UsageError,
    types,
)
from sansmcp.forms.properties import properties_of, shown
from sansmcp_core import what_is_missing

from . import options, screen
from .answers import ScriptedAnswers
from .arguments import gather, gather_texts
from .connecting import ChosenServer, ConnectOptions
from .content import Display
from .every_server import tools_of_each
from .failures import REPORTED, Failure, unknown

TOOL_HEADINGS = ("Tool", "Arguments", "Description")
CHANGES = {
    ToolsListChanged: "tools",
    PromptsListChanged: "prompts",
    ResourcesListChanged: "resources",
    ResourceUpdated: "updated",
    Gap: "gap",
}


@click.command()
@options.target(required=False)
@click.argument("tool", required=False)
@options.as_json
def tools(target: str | None, tool: str | None, settings: ConnectOptions, as_json: bool) -> int:
    """List the tools, or the arguments of one.

    With --config and no TARGET, it lists the tools of each server of the file; with --json, each as {"server": ...,
    "tool": ...}. A server that fails gets a line on standard error, and the first such gives the exit code.
    """
    if target is None:
        return _list_every_servers_tools(settings, as_json)
    connection = ChosenServer(target, settings)
    with connection.open() as client:
        if tool is not None:
            found = _find_tool(connection, client, tool)
            _describe(found, found.input_schema, as_json)
            return 0
        listed = list(offered(client.iter_tools(allow_partial=True)))
        _list("tools", TOOL_HEADINGS, [*map(_tool_row, listed)], listed, as_json)
    return 0


def _list_every_servers_tools(settings: ConnectOptions, as_json: bool) -> int:
    """A server that fails does not keep the others from being listed. The first to fail gives the exit code."""
    found = tools_of_each(settings)
    failures = {name: each for name, each in found.items() if isinstance(each, Failure)}
    listed = [(name, tool) for name, each in found.items() if not isinstance(each, Failure) for tool in each]
    if as_json:
        screen.write_json([{"server": name, "tool": tool.to_wire()} for name, tool in listed])
    elif listed:
        screen.table(("Server", *TOOL_HEADINGS), [(name, *_tool_row(tool)) for name, tool in listed], brief=True)
    elif not failures:
        screen.say("The servers have no tools.")
    for name, failure in failures.items():
        screen.say(screen.one_line(f"sansmcp: {name}: {failure}"))
    return next((failure.code for failure in failures.values()), 0)


def _tool_row(tool: types.Tool) -> tuple[str, str, str]:
    return tool.name, _signature(tool.input_schema), tool.description or ""


@click.command()
@options.target()
@click.argument("tool")
@click.argument("words", nargs=-1, metavar="[NAME=VALUE]...")
@options.as_json
@options.save
@options.answers
def call(
    target: str,
    tool: str,
    words: tuple[str, ...],
    settings: ConnectOptions,
    as_json: bool,
    folder: Path | None,
    answers: ScriptedAnswers | None,
) -> int:
    """Call a tool.

    \b
      count=2            It takes the type that the tool's schema gives it.
      tags=a tags=b      A list, as is tags='["a", "b"]'.
      any:='{"a": 1}'    That JSON, whatever the schema says.
      text@=notes.md     The value is in a file, or with @=- on standard input.
      any:@=value.json   The JSON is in a file.
      -                  The JSON object on standard input; others go on top.

    Where the schema allows a string too, or says nothing, a value is read as JSON only if that fits and loses nothing:
    2 and 1.5 are numbers, while 1.10, 1e3 and integers past 2^53 stay strings. A number that a float would round is
    refused wherever it cannot stay a string. A file is UTF-8, or UTF-16 with a byte order mark, and a string keeps its
    line ends.

    With no arguments for a tool that has some, a pipe on standard input is read as if - were given. If it stays open
    and silent for 2 s, the command fails and the tool does not run.

    Each form that the server sends takes the --answer values that it has fields for, and its defaults for the rest. It
    is cancelled if a required field has no answer, or an answer does not fit. Without --form accept, it is also
    cancelled if no answer is for it, or if a field has no answer while an answer has found no field, as with a mistyped
    name.

    Naming the tool here is the approval that a server file may ask for.
    """
    connection, display = ChosenServer(target, settings, [tool], answers), Display(as_json, folder)
    with connection.open() as client:
        arguments = gather(tool, _find_tool(connection, client, tool).input_schema, words)
        connection.secrets.note_message(arguments)  # a tool that fails may repeat a `password`
        try:
            with screen.progress_bar(tool, reports=not settings.minimal_meta) as on_progress:
                result = client.call_tool(tool, arguments, progress_callback=on_progress)
        except ProtocolError as error:
            display.refused_result(tool, error, connection.hide)
            raise
        display.tool_result(tool, result, connection.hide)
    return REPORTED if result.is_error else 0


@click.command()
@options.target()
@options.as_json
def resources(target: str, settings: ConnectOptions, as_json: bool) -> None:
    """List the resources and their templates."""
    with ChosenServer(target, settings).open() as client:
        listed = [
            *offered(client.iter_resources(allow_partial=True)),
            *offered(client.iter_resource_templates(allow_partial=True)),
        ]
        rows = [
            (
                each.uri if isinstance(each, types.Resource) else each.uri_template,
                each.name,
                each.mime_type or "",
                each.description or "",
            )
            for each in listed
        ]
        _list("resources", ("URI", "Name", "Type", "Description"), rows, listed, as_json)


@click.command()
@options.target()
@click.argument("uri")
@options.as_json
@options.save
@options.answers
def read(
    target: str, uri: str, settings: ConnectOptions, as_json: bool, folder: Path | None, answers: ScriptedAnswers | None
) -> None:
    """Read a resource.

    No line end is added to a single text. With --save, text is saved too. Forms are answered as for `call`.
    """
    connection, display = ChosenServer(target, settings, answers=answers), Display(as_json, folder)
    with connection.open() as client:
        with screen.progress_bar(uri, reports=not settings.minimal_meta) as on_progress:
            result = client.read_resource(uri, progress_callback=on_progress)
        display.resource(result)


@click.command()
@options.target()
@click.argument("prompt", required=False)
@options.as_json
def prompts(target: str, prompt: str | None, settings: ConnectOptions, as_json: bool) -> None:
    """List the prompts, or the arguments of one."""
    with ChosenServer(target, settings).open() as client:
        if prompt is not None:
            found = _find("prompt", prompt, client.iter_prompts(allow_partial=True))
            _describe(found, _schema_of(found), as_json)
            return
        listed = offered(client.iter_prompts(allow_partial=True))
        rows = [(each.name, _signature(_schema_of(each)), each.description or "") for each in listed]
        _list("prompts", ("Prompt", "Arguments", "Description"), rows, listed, as_json)


@click.command()
@options.target()
@click.argument("prompt")
@click.argument("words", nargs=-1, metavar="[NAME=VALUE]...")
@options.as_json
@options.save
@options.answers
def prompt(
    target: str,
    prompt: str,
    words: tuple[str, ...],
    settings: ConnectOptions,
    as_json: bool,
    folder: Path | None,
    answers: ScriptedAnswers | None,
) -> None:
    """Get a prompt's messages.

    Arguments are given, and forms answered, as for `call`.
    """
    connection, display = ChosenServer(target, settings, answers=answers), Display(as_json, folder)
    with connection.open() as client:
        found = _find("prompt", prompt, client.iter_prompts(allow_partial=True))
        texts = gather_texts(prompt, _schema_of(found), words)
        with screen.progress_bar(prompt, reports=not settings.minimal_meta) as on_progress:
            result = client.get_prompt(prompt, texts, progress_callback=on_progress)
        display.prompt(prompt, result)


@click.command()
@options.target()
@click.argument("uris", nargs=-1, metavar="[URI]...")
@click.option("--count", type=click.IntRange(1), metavar="N", help="Stop after this many changes.")
@click.option("--json", "as_json", is_flag=True, help="Write an object for each change.")
def listen(target: str, uris: tuple[str, ...], settings: ConnectOptions, count: int | None, as_json: bool) -> None:
    """Show changes as they happen.

    Each is a line: tools, prompts or resources if that list has changed, updated with one of the URIs, or gap if some
    changes may have been missed.
    """
    lists = {"tools_list_changed": True, "prompts_list_changed": True, "resources_list_changed": True}
    connection = ChosenServer(target, settings)
    with connection.open() as client, client.listen(**lists, resource_subscriptions=uris) as changes:
        followed = changes.honored.resource_subscriptions or []
        subjects = [name.partition("_")[0] for name in lists if getattr(changes.honored, name)] + followed
        if not subjects:
            raise UnsupportedError(
                "The server announces no changes" + " to those resources, or to its lists" * bool(uris)
            )
        for uri in uris:
            if uri not in followed:
                screen.say(f"sansmcp: warning: the server will not tell of changes to {uri}")
        screen.say(f"Listening for changes to {screen.one_line(', '.join(subjects))}. Ctrl-C stops.")
        for change in islice(changes, count):
            details = {name: getattr(change, name) for name in ("uri", "reason") if hasattr(change, name)}
            if isinstance(change, Gap):  # its reason is an error's text
                details["reason"] = connection.hide(change.reason)
            if as_json:
                screen.write_json({"change": CHANGES[type(change)], **details})
            else:
                screen.write("\t".join([CHANGES[type(change)], *map(screen.one_line, details.values())]))


@click.command()
@options.target()
@click.option("--json", "as_json", is_flag=True, help="Write JSON.")
def info(target: str, settings: ConnectOptions, as_json: bool) -> None:
    """Show what the server says of itself."""
    with ChosenServer(target, settings).open() as client:
        about, capabilities = client.server_info, client.server_capabilities.to_wire()
        if as_json:
            screen.write_json(
                {
                    "serverInfo": about and about.to_wire(),
                    "protocolVersion": client.protocol_version,
                    "capabilities": capabilities,
                    "instructions": client.instructions,
                }
            )
            return
        facts = {
            "name": about and about.name,
            "version": about and about.version,
            "revision": client.protocol_version,
            "capabilities": ", ".join(_capability(name, details) for name, details in capabilities.items()),
        }
        screen.table(("", ""), [(name, fact) for name, fact in facts.items() if fact])
        if client.instructions:
            screen.write(f"\n{client.instructions}")


def offered(items: Iterator[Any]) -> list[Any]:
    """A server that lacks a kind of thing has none of them."""
    try:
        return list(items)
    except ServerError as error:
        if what_is_missing(error)[0] != "method":
            raise
        return []


def _find(kind: str, name: str, items: Iterator[Any]) -> Any:
    if name not in (by_name := {each.name: each for each in offered(items)}):
        raise unknown(f"The server has no {kind}", name, by_name)
    return by_name[name]


def _find_tool(connection: ChosenServer, client: SyncClient, name: str) -> Any:
    if not connection.server.allows(name):
        raise UsageError(f"The file's tool filter for {connection.server.name!r} leaves out {name}")
    return _find("tool", name, client.iter_tools(allow_partial=True))


def _list(what: str, headings: tuple[str, ...], rows: list[Any], listed: Iterable[Any], as_json: bool) -> None:
    if as_json:
        screen.write_json([each.to_wire() for each in listed])
    elif rows:
        screen.table(headings, rows, brief=True)
    else:
        screen.say(f"The server has no {what}.")


def _describe(found: Any, schema: dict[str, Any], as_json: bool) -> None:
    if as_json:
        screen.write_json(found.to_wire())
        return
    screen.write(found.description or found.name)
    rows = [
        (
            name,
            field.kind,
            "required" if field.required else shown(field.get("default", "")),
            shown(field.get("description", "")),
        )
        for name, field in properties_of(schema).items()
    ]
    if rows:
        screen.table(("Argument", "Type", "Default", "Description"), rows)


def _signature(schema: dict[str, Any]) -> str:
    return " ".join(name if field.required else f"[{name}]" for name, field in properties_of(schema).items())


def _schema_of(prompt: types.Prompt) -> dict[str, Any]:
    arguments = prompt.arguments or []
    return {
        "properties": {each.name: {"type": "string", "description": each.description or ""} for each in arguments},
        "required": [each.name for each in arguments if each.required],
    }


def _capability(name: str, details: Any) -> str:
    parts = [key for key, value in details.items() if value is not False] if isinstance(details, dict) else []
    return f"{name} ({', '.join(parts)})" if parts else name
