"""The options and arguments that commands share."""

import os
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click
from attrs import fields_dict

from sansmcp import ConfigError, load_config
from sansmcp.transports.schemes import known_schemes
from sansmcp_core import REVISIONS

from .answers import ScriptedAnswers
from .connecting import ConnectOptions
from .targets import DEMO

CommandFunction = Callable[..., Any]
FILE = click.Path(dir_okay=False, readable=False, path_type=Path)


def _headers(_context: click.Context, _option: click.Parameter, lines: tuple[str, ...]) -> dict[str, str]:
    if not all(":" in line for line in lines):
        raise click.BadParameter('write it as "Name: value"')
    return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}


def _variables(_context: click.Context, _option: click.Parameter, words: tuple[str, ...]) -> dict[str, str]:
    env = {}
    for name, equals, value in (word.partition("=") for word in words):
        if not (name and (equals or name in os.environ)):
            raise click.BadParameter("write it as NAME=value, or as the NAME of a variable that is set")
        env[name] = value if equals else os.environ[name]
    return env


def _complete_target(context: click.Context, _argument: click.Parameter, typed: str) -> list[str]:
    try:
        path = context.params.get("config")
        names = [*load_config(path, context.params.get("dialect"))] if path else [DEMO]
    except ConfigError:
        return []
    if typed and not path:
        names += [f"{scheme}://" for scheme in known_schemes()]
    return [name for name in names if name.startswith(typed) and name.isprintable()]


# fmt: off
config = click.option("-c", "--config", type=FILE, help="A file that lists servers. TARGET is then a name in it.")
dialect = click.option("--dialect", metavar="HOST", help="Whose file that is, where its name does not tell.")
account = click.option("--account", metavar="NAME", help="Whose sign-in to use. In a file, by default the entry's.")
SHARED = [
    config,
    dialect,
    account,
    click.option("-H", "--header", "headers", multiple=True, callback=_headers, metavar='"NAME: VALUE"',
                 help="An HTTP header. May be repeated."),
    click.option("-e", "--env", multiple=True, callback=_variables, metavar="NAME[=VALUE]",
                 help="A variable for the server's process. NAME alone passes yours on. May be repeated."),
    click.option("--mode", type=click.Choice(["auto", "legacy", *REVISIONS]), default="auto", metavar="MODE",
                 help="How the revision is agreed: auto, legacy, or a revision to pin, such as 2025-06-18."),
    click.option("--minimal-meta", is_flag=True, help="Send no _meta unless a call needs it. No progress is shown."),
    click.option("--timeout", type=click.FloatRange(0, min_open=True), metavar="SECONDS",
                 help="How long the server may be silent: by default 60 at its start, then 300. Even with "
                      "progress, a call ends after an hour, or after this time if that is longer."),
    click.option("--trace", is_flag=True, help="Show each message on standard error, with no secrets or headers."),
    click.option("-v", "--verbose", is_flag=True, help="Show the server's standard error and its logs."),
]
record = partial(click.option, "--record", type=FILE, help="Write the messages to this file, to replay in tests.")
as_json = click.option("--json", "as_json", is_flag=True,
                       help="Write JSON as the server sent it, with no number rounded. A list is one array of all its "
                            "pages. NaN and Infinity become strings.")
save = click.option("--save", "folder", type=click.Path(file_okay=False, writable=True, path_type=Path),
                    metavar="FOLDER", help="Save images, audio and other files there. No file is replaced.")
ANSWERS = [
    click.option("--answer", "answers", multiple=True, metavar="NAME=VALUE",
                 help="A value for a form that the server sends, written as an argument is. May be repeated."),
    click.option("--form", type=click.Choice(["accept", "decline", "cancel"]), help="What to do with every form."),
]
# fmt: on


def answers(command: CommandFunction) -> CommandFunction:
    """Adds --answer and --form. They arrive as `answers`, which is None if neither is given."""

    @wraps(command)
    def with_answers(*, answers: tuple[str, ...], form: str | None, **given: Any) -> Any:
        if any(word.endswith("@=-") for word in answers):
            raise click.BadParameter("standard input is for the arguments: name a file", param_hint="--answer")
        return command(answers=ScriptedAnswers(answers, form) if answers or form else None, **given)

    return ANSWERS[0](ANSWERS[1](with_answers))


def target(*, required: bool = True, can_record: bool = True) -> Callable[[CommandFunction], CommandFunction]:
    """Adds the argument TARGET and the shared options, which arrive as `settings`.

    A command that cannot record leaves --record out of its help, but still takes it, so that it can say why not.
    """

    def decorate(command: CommandFunction) -> CommandFunction:
        @wraps(command)
        def with_settings(**given: Any) -> Any:
            settings = ConnectOptions(**{name: given.pop(name) for name in fields_dict(ConnectOptions)})
            return command(settings=settings, **given)

        decorated: CommandFunction = with_settings
        for option in reversed([*SHARED, record(hidden=not can_record)]):
            decorated = option(decorated)
        return click.argument("target", required=required, shell_complete=_complete_target)(decorated)

    return decorate
