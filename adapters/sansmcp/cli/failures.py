"""From an exception to one line, with advice on what to do, and an exit code."""

import re
import shlex
from collections.abc import Collection, Sequence
from difflib import get_close_matches

from attrs import fields_dict

from sansmcp import (
    AuthError,
    LimitError,
    MCPError,
    OAuth,
    ProtocolError,
    RequestTimeoutError,
    ServerError,
    TransportError,
    UnsupportedError,
    UsageError,
)
from sansmcp_core import what_is_missing
from sansmcp_core.client.negotiation.findings import USE_LEGACY_MODE

from . import screen

REPORTED, USAGE, UNREACHABLE, UNAUTHORIZED, TIMED_OUT, REFUSED, MALFORMED, UNWRITTEN, INCOMPLETE = range(1, 10)
# The first that fits decides.
EXIT_CODES: list[tuple[type[Exception], int]] = [
    (UsageError, USAGE),
    (AuthError, UNAUTHORIZED),
    (RequestTimeoutError, TIMED_OUT),
    (TransportError, UNREACHABLE),
    (ServerError, REFUSED),
    (UnsupportedError, REFUSED),
    (ProtocolError, MALFORMED),
    (LimitError, MALFORMED),
]
# A library's message names a setting. Here it is an option.
OPTIONS = {
    "(read_timeout_seconds)": "(--timeout)",
    "(Timeouts.startup)": "(--timeout)",
    "(Timeouts.call)": "(--timeout)",
    "(HttpOptions.read_timeout)": "(--timeout)",
    "HttpOptions.verify or ": "",
    "raise Timeouts.startup": "raise --timeout",
    "`mode`": "--mode",
    "minimal_meta=True": "--minimal-meta",
}
MOST_LISTED = 15
# An error of signing in advises a setting as `set name=` or `set name=value`. `login` has an option of each name.
_SETTING = re.compile(rf"\b(set|and) ({'|'.join(fields_dict(OAuth))})=(?:True|'([^']*)')?")


class Failure(Exception):
    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


def exit_code(error: Exception) -> int:
    if what_is_missing(error)[0] == "credentials":
        return UNAUTHORIZED
    return next((code for kind, code in EXIT_CODES if isinstance(error, kind)), REPORTED)


def words_for(error: Exception) -> str:
    if isinstance(error, ServerError):
        advised = str(error).replace(USE_LEGACY_MODE, name_options(USE_LEGACY_MODE))  # the rest is the server's own
        return f"The server answered with error {error.code}: {advised}"
    return name_options(str(error))


def name_options(text: str) -> str:
    """`text` with the command line's options in place of the library's settings."""
    text = re.sub(r'\bmode="([\w-]+)"', r"--mode \1", text)
    for setting, option in OPTIONS.items():
        text = text.replace(setting, option)
    return with_login_options(text)


def unknown(complaint: str, name: str, known: Collection[str]) -> UsageError:
    """`complaint` is such as "The server has no tool"."""
    by_lower = {each.lower(): each for each in known}
    close = [each for each in by_lower if name.lower() in each][:3] or get_close_matches(name.lower(), by_lower, 1)
    if close:
        return UsageError(f"{complaint} {name!r}. Did you mean {' or '.join(by_lower[each] for each in close)}?")
    listed = ", ".join([*known][:MOST_LISTED]) + (", ..." if len(known) > MOST_LISTED else "")
    return UsageError(f"{complaint} {name!r}; it has {listed or 'none'}")


def with_login_options(message: str) -> str:
    """The message, with the options of `login` in place of the settings of `OAuth`."""

    def option(found: re.Match[str]) -> str:
        word, name, value = found.groups()
        given = shlex.join([f"--{name.replace('_', '-')}", *filter(None, [value])])
        return f"give login {given}" if word == "set" else f"and {given}"

    return _SETTING.sub(option, message.replace("give a redirect_handler, or ", ""))


def next_step(error: MCPError, login: Sequence[str] | None, *, has_credentials: bool) -> str:
    """A sentence to add, or "". `login` is the command that signs in to this server, if that is worth advising."""
    if isinstance(error, AuthError):  # signing in again helps with no outage and no damaged store
        if login is None or error.needs is None:
            return ""
        scope = ["--scope", " ".join(error.data["scopes"])] if error.needs == "scope" else []
        return f"Run: {shlex.join([*login, *scope])}"
    match what_is_missing(error):
        case "credentials", _ if login is not None and has_credentials:
            return f"Check the credentials that you gave, or leave them out and run: {shlex.join(login)}"
        case "credentials", _ if login is not None:
            return f"Give a token with --header, or sign in with: {shlex.join(login)}"
        case "visit", urls if urls:
            return f"Try again after visiting {' and '.join(urls)}"
        case "capability", _ if not screen.is_interactive():
            return "A server's questions are answered only on a terminal, or by --answer and --form"
    return ""
