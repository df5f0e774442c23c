"""Puts a server's elicitation to the person at the terminal."""

import webbrowser
from threading import Event, Lock
from typing import Any

from sansmcp import ConnectError, RequestContext, UsageError, types
from sansmcp.forms import FormField, form_fields
from sansmcp.forms.properties import shown
from sansmcp_core import parse_url

from . import screen

_terminal = Lock()  # the questions of a round come at once


def elicit(context: RequestContext, params: Any) -> types.ElicitResult:
    server = context.session.server_info
    with _terminal, screen.bar_hidden():
        screen.say(f"{screen.one_line(server.name) if server else 'The server'} asks: {params.message}")
        try:
            if params.mode == "url":
                return _visit(params.url, context.withdrawn)
            return _fill_in(params.requested_schema, context.withdrawn)
        except EOFError:
            return types.ElicitResult(action="cancel")


def _visit(address: str, withdrawn: Event) -> types.ElicitResult:
    try:
        url = parse_url(address)
    except ConnectError as error:
        screen.say(f"Declined: {error}")
        return types.ElicitResult(action="decline")
    screen.say(f"  {screen.one_line(address)}")
    if not _confirm(f"Open this page on {url.host}? [y/N] ", False, withdrawn):
        return types.ElicitResult(action="decline")
    _, hash_mark, fragment = address.partition("#")
    webbrowser.open(url.full + hash_mark + fragment)
    screen.ask("Press Enter when you are done there. ", withdrawn)
    return types.ElicitResult(action="accept")


def _fill_in(form: dict[str, Any], withdrawn: Event) -> types.ElicitResult:
    screen.say("(Enter takes the default or skips. Ctrl-D cancels.)")
    answers = {field.name: _answer(field, withdrawn) for field in form_fields(form)}
    if not _confirm("Send? [Y/n] ", True, withdrawn):
        return types.ElicitResult(action="decline")
    content = {name: value for name, value in answers.items() if value is not None}
    return types.ElicitResult(action="accept", content=content)


def _answer(field: FormField, withdrawn: Event) -> Any:
    if field.description:
        screen.say(f"  # {screen.one_line(field.description)}")
    if any(title != shown(value) for value, title in field.choices):
        for value, title in field.choices:
            screen.say(f"  # {screen.one_line(shown(value))}: {screen.one_line(title)}")
    defaults = field.default if isinstance(field.default, list) else [field.default]
    offer = "" if field.default is None else f" [{', '.join(map(shown, defaults))}]"
    prompt = "  " + screen.one_line(f"{field.title} ({field.hint}){offer}")
    while True:
        try:
            return field.read(screen.ask(f"{prompt}: ", withdrawn))
        except UsageError as error:
            screen.say(f"  {error}")


def _confirm(prompt: str, default: bool, withdrawn: Event) -> bool:
    while (word := screen.ask(prompt, withdrawn).strip().lower()) not in ("", "y", "yes", "n", "no"):
        pass
    return word.startswith("y") if word else default
