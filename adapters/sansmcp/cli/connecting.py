"""One command's connection: what its options make of the client, and of the client's errors."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from io import TextIOBase
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

from attrs import evolve, frozen

from sansmcp import (
    AuthError,
    ConnectError,
    HttpOptions,
    MCPError,
    OAuth,
    ServerConfig,
    StdioServerParameters,
    SyncClient,
    Timeouts,
    UsageError,
    Warned,
    stdio_client,
    types,
)
from sansmcp_core import Redactor, find_secrets
from sansmcp_core.protocol.numbers import write_exactly
from sansmcp_core.protocol.urls import server_url

from . import screen, targets
from .answers import ScriptedAnswers
from .failures import REFUSED, Failure, exit_code, name_options, next_step, words_for
from .forms import elicit

Trace = Callable[[str, dict[str, Any]], object]
LONGEST_LINE = 65536  # that is held back until its end comes


@frozen(kw_only=True, repr=False)
class ConnectOptions:
    """The options that every command which connects has."""

    config: Path | None
    dialect: str | None
    headers: dict[str, str]
    env: dict[str, str]
    mode: str
    timeout: float | None
    trace: bool
    verbose: bool
    record: Path | None
    minimal_meta: bool = False
    account: str | None = None


class ChosenServer:
    """The server that a command's target names, and the way to a client of it. Its clients share `secrets`."""

    def __init__(
        self,
        target: str,
        settings: ConnectOptions,
        named_tools: Iterable[str] = (),
        answers: ScriptedAnswers | None = None,
    ) -> None:
        """Naming a tool on the command line is the approval that its file may ask for."""
        self._settings, self._answers = settings, answers
        server = targets.resolve(target, settings.config, settings.dialect, settings.account)
        server = evolve(server, approved=tuple(named_tools))
        if settings.headers and server.command is not None:
            raise UsageError("--header goes with a URL; a command takes --env")
        if settings.env and server.url is not None:
            raise UsageError("--env goes with a command; a URL takes --header")
        if settings.timeout is not None:  # it outranks the file's
            server = evolve(server, timeout=settings.timeout, startup_timeout=settings.timeout)
        read_timeout = max(server.timeout or 0, HttpOptions().read_timeout)
        http: dict[str, Any] = {} if server.url is None else {"read_timeout": read_timeout}
        self.server = server.updated(env=settings.env, headers=settings.headers, **http)
        # Those that `--env NAME` passes on are kept out of the command line, as a file keeps its variables out.
        self.passed_on = {name: value for name, value in settings.env.items() if os.environ.get(name) == value}
        variables = find_secrets(variables=self.passed_on.items())
        self.secrets = Redactor({value: f"${{{name}}}" for value, name in variables.items()})
        self.secrets.add(self.server._secrets())
        for word in answers.words if answers else ():  # an error or a log may repeat a `password`
            self.secrets.note_message({word.name: word.text.strip()})

    def hide(self, value: Any) -> str:
        """Text, or anything else as JSON, without the secrets."""
        hidden = self.secrets.hide_message(value)
        return self.secrets.hide(hidden) if isinstance(hidden, str) else write_exactly(hidden, ensure_ascii=False)

    @contextmanager
    def open(
        self, *, auth: OAuth | None = None, on_event: Callable[[Any], None] | None = None, watch: Trace | None = None
    ) -> Iterator[SyncClient]:
        """Any error of the library inside becomes a `Failure`."""
        try:
            with (
                self.client_arguments(auth=auth, on_event=on_event, watch=watch) as (target, options),
                SyncClient(target, **options) as client,
            ):
                yield client
        except Failure:
            self._raise_if_unanswered()
            raise
        self._raise_if_unanswered()
        if self._answers is not None:
            self._answers.warn_of_unused()

    def _raise_if_unanswered(self) -> None:
        """Raise if a form could not be answered, since that is the cause of whatever the server did next."""
        if self._answers is not None and self._answers.problem is not None:
            raise Failure(self.hide(self._answers.problem), REFUSED)

    @contextmanager
    def client_arguments(self, **given: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
        """As `parts`, with `errlog` put into the target."""
        with self.parts(**given) as (target, options):
            errlog = options.pop("errlog")
            if isinstance(target, StdioServerParameters):  # its last words are in the error if it dies
                target = stdio_client(target, errlog or DEVNULL)
            yield target, options

    @contextmanager
    def parts(
        self, *, auth: OAuth | None = None, on_event: Callable[[Any], None] | None = None, watch: Trace | None = None
    ) -> Iterator[tuple[Any, dict[str, Any]]]:
        """A client's target and options, for a command that makes its own. `errlog` is among them, and may be None."""
        try:
            with ExitStack() as stack:
                hooks = [*self._hooks(stack), *filter(None, [watch])]
                options = self._options(on_event or self._warn)
                if hooks:
                    options["trace"] = lambda direction, message: [hook(direction, message) for hook in hooks]
                options["errlog"] = stack.enter_context(ServerLog(self.hide)) if self._settings.verbose else None
                yield self.signed_in(auth).target(), options
        except (MCPError, UsageError) as error:
            raise self.failure(error, signing_in=auth is not None) from error

    def failure(self, error: MCPError | UsageError, *, signing_in: bool = False) -> Failure:
        return Failure(self.hide(self._explain(error, signing_in=signing_in)), exit_code(error))

    def signed_in(self, auth: OAuth | None = None) -> ServerConfig:
        """The server with `auth` or else, unless it has other credentials, with any sign-in that is stored for it."""
        server = self.server
        if auth is None and server.url is not None and not self._has_credentials():
            stored = server._as_its_account(OAuth(interactive=False))
            try:
                auth = stored if stored.has_tokens(server.url) else None
            except AuthError as error:  # this server may need no sign-in
                screen.say(f"sansmcp: warning: {error}")
        return server if server.url is None else server.updated(auth=auth)

    def _has_credentials(self) -> bool:
        in_url = self.server.url is not None and server_url(self.server.url).user
        return bool(in_url) or "authorization" in map(str.lower, self.server.headers)

    def _options(self, on_event: Callable[[Any], None]) -> dict[str, Any]:
        settings = self._settings
        options: dict[str, Any] = {"mode": settings.mode, "event_handler": on_event, "secrets": self.secrets}
        options["minimal_meta"] = settings.minimal_meta
        options["timeouts"] = Timeouts(call=max(self.server.timeout or 0, Timeouts().call))
        if settings.verbose:
            options |= {"log_level": "debug", "logging_callback": self._log}
        if self._answers is not None:  # a script cannot visit a page
            forms = types.ElicitationCapability.from_wire({"form": {}})
            options |= {"elicitation_callback": self._answers.elicit, "elicitation_capabilities": forms}
        elif screen.is_interactive():
            both = types.ElicitationCapability.from_wire({"form": {}, "url": {}})
            options |= {"elicitation_callback": elicit, "elicitation_capabilities": both}
        return self.server.client_options(**options)

    def _hooks(self, stack: ExitStack) -> Iterator[Trace]:
        if self._settings.record is not None:
            from sansmcp.testing import Recorder

            yield stack.enter_context(Recorder(self._settings.record))
        if self._settings.trace:
            began = time.monotonic()
            yield lambda direction, message: screen.say(
                f"{time.monotonic() - began:7.3f} {'->' if direction == 'sent' else '<-'} {self.hide(message)}"
            )

    def _warn(self, event: Any) -> None:
        if isinstance(event, Warned):
            screen.say(f"sansmcp: warning: {self.hide(name_options(event.text))}")

    def _log(self, params: Any) -> None:
        screen.say(f"server {screen.one_line(params.level)}: {screen.one_line(self.hide(params.data))}")

    def _explain(self, error: MCPError | UsageError, *, signing_in: bool) -> str:
        words = words_for(error)
        if not isinstance(error, MCPError):
            return words
        login = None if signing_in else self._login_command()
        step = next_step(error, login, has_credentials=login is not None and self._has_credentials())
        return f"{words}. {step}" if step else words

    def _login_command(self) -> list[str] | None:
        """None if the server has no URL that one could sign in to."""
        try:
            url = server_url(self.server.url or "")
        except ConnectError:
            return None
        config, dialect = self._settings.config, self._settings.dialect
        # A sign-in belongs to the whole URL, but its query may hold a key.
        shown = targets.shown(self.server.url or "") + ("?THE-SAME-QUERY" if "?" in url.target else "")
        where = ["--config", str(config), self.server.name] if config else [shown]
        given = {"--dialect": dialect, "--account": self._settings.account}
        return ["sansmcp", "login", *where, *(word for name, value in given.items() if value for word in (name, value))]


class ServerLog(TextIOBase):
    """Shows whole lines, since a secret may arrive in two pieces."""

    def __init__(self, hide: Callable[[str], str]) -> None:
        self._hide, self._held = hide, ""

    def write(self, text: str) -> int:
        lines, end, self._held = (self._held + text).rpartition("\n")
        if end:
            screen.say(self._hide(lines.removesuffix("\r")))
        if len(self._held) > LONGEST_LINE:
            self.close()
        return len(text)

    def close(self) -> None:
        if self._held:
            self.write("\n")
