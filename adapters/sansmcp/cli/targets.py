"""From a TARGET to a server's settings."""

import getpass
import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import evolve

from sansmcp import ServerConfig, UsageError, load_config
from sansmcp.transports import schemes
from sansmcp_core import parse_url, redact_url

from . import screen
from .failures import unknown

DEMO = "demo"
URL = re.compile(r"[A-Za-z][\w+.-]+:/")  # one letter is a drive
URL_WITH_NO_SCHEME = re.compile(r"(localhost|[\w.-]+:\d+|\[[\da-f:]+\](:\d+)?)(/\S*)?|([\w-]+\.)+[\w-]+/\S*")
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
# With no arguments these wait for a program on standard input, and would take our messages for one.
LAUNCHER = re.compile(r"(python[\d.]*|py|node|npx|uvx?|bunx?|deno|docker|(ba|z)?sh)(\.exe)?")


def resolve(target: str, config: Path | None, dialect: str | None, account: str | None = None) -> ServerConfig:
    if config is None and dialect is not None:
        raise UsageError("--dialect goes with --config FILE")
    if account == "":  # as from a variable that is not set, which must not fall back on someone else's sign-in
        raise UsageError("--account needs a name")
    server = _from_text(target) if config is None else _from_file(config, dialect, target)
    if account is not None and config is None and server.url is None:
        raise UsageError("--account goes with a URL; a command takes its keys with --env")
    return server if account is None else evolve(server, account=account)


def shown(url: str) -> str:
    """A valid URL without its secrets."""
    return str(parse_url(url)) if schemes.is_http(url) else redact_url(url)


def _from_text(target: str) -> ServerConfig:
    target = target.strip()
    if target == DEMO:
        return ServerConfig(name=DEMO, command=sys.executable, args=("-P", "-m", "sansmcp.server.demo"))
    if shutil.which(target):  # its path may have spaces
        if LAUNCHER.fullmatch(os.path.basename(target)):
            raise UsageError(f'{target} alone is no server. Put the whole command line in quotes: "{target} ..."')
        return ServerConfig(name=target, command=target)
    if os.path.isfile(target):
        raise UsageError(f"{target} is a file. {_use_of(target)}")
    if URL.match(target) or URL_WITH_NO_SCHEME.fullmatch(target):  # the client says what the latter lacks
        return ServerConfig(name=redact_url(target), url=target, transport="auto")
    words, env = _split(target), {}
    while words and ASSIGNMENT.match(words[0]):
        name, _, env[name] = words.pop(0).partition("=")
    if not words:
        raise UsageError("TARGET must be a URL, a quoted command line, or demo")
    command, *args = map(os.path.expanduser, words)
    return ServerConfig(name=command, command=command, args=tuple(args), env=env)


def _from_file(path: Path, dialect: str | None, name: str) -> ServerConfig:
    if name not in (names := load_config(path, dialect)):
        raise unknown(f"{path} has no server", name, names)
    return load_config(path, dialect, only=name, inputs=_ask_for_input)[name]


def _use_of(file: str) -> str:
    if file.lower().endswith((".json", ".jsonc", ".toml")):
        return f"If it lists servers, write --config {shlex.quote(file)}"
    if os.access(file, os.X_OK) and sys.platform != "win32":
        return f"To run it, write {shlex.quote('./' + file)}"
    runner = "node" if file.endswith("js") else "python"
    return f'Give the command line that runs it, such as "{runner} {shlex.quote(file)}"'


def _split(line: str) -> list[str]:
    """As a shell splits words, and no more: nothing is expanded or run."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if sys.platform == "win32":
        lexer.escape = ""  # there a backslash is part of a path
    try:
        return list(lexer)
    except ValueError as error:
        raise UsageError(f"TARGET is not a command line: {str(error).lower()}") from None


def _ask_for_input(declared: Mapping[str, Any]) -> str | None:
    if not screen.is_interactive():
        return None
    prompt = f"{screen.one_line(str(declared.get('description') or declared.get('id')))}: "
    if declared.get("password"):
        return getpass.getpass(prompt) or None
    screen.say(prompt, end="")
    return input() or None
