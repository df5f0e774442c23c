"""The group of commands, and how a run ends."""

import errno
import io
import os
import signal
import sys
from importlib import import_module
from types import FrameType

import click
from click.shell_completion import get_completion_class

from sansmcp import MCPError, UsageError, __version__

from . import screen
from .failures import UNWRITTEN, USAGE, Failure, exit_code, unknown, words_for

# command: its module. A server that `demo` starts should not wait for a client to load.
MODULES = {
    **dict.fromkeys(("tools", "call", "resources", "read", "prompts", "prompt", "listen", "info"), "commands"),
    "skills": "skills",
    "doctor": "doctor",
    "check": "check",
    "serve": "serve",
    "login": "accounts",
    "logout": "accounts",
    "demo": "app",
    "completion": "app",
}
SIGNALLED = 128  # plus the signal's number, as shells report it
BROKEN_PIPE = SIGNALLED + 13

EPILOG = """\
Results go to standard output, and all else to standard error. A result is the server's own text, in UTF-8. On a
terminal, and in lists and messages, control characters are spelled out. A failure is one line and an exit code:

\b
  1      The tool reported an error, or doctor or check found a fault.
  2      A mistake in the command, its arguments or a server file. No tool
         was called.
  3      The server could not be started or reached, or the connection
         broke.
  4      A sign-in is needed, or it failed.
  5      A timeout.
  6      The server answered with an error, lacks what was asked for, or
         sent a form that --answer does not fit.
  7      The reply breaks the protocol, the tool's output schema or a limit.
         What the tool said is still shown.
  8      The output, a saved file or the recording could not be written. The
         tool may have run.
  9      check found no fault, but tested too little.
  128+N  Signal N, such as Ctrl-C (130) or a closed pipe (141). The server
         is shut down first.
"""


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*MODULES]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in MODULES:
            command: click.Command = getattr(import_module(f".{MODULES[cmd_name]}", __package__), cmd_name)
            return command
        if not ctx.resilient_parsing:
            raise unknown("sansmcp has no command", cmd_name, MODULES)
        return None

    def invoke(self, ctx: click.Context) -> object:
        try:
            status = super().invoke(ctx)
            sys.stdout.flush()
        except OSError as error:
            if not _reader_has_left(error):
                raise
            _give_up_output()
            return BROKEN_PIPE
        return status


@click.group(
    cls=Commands, epilog=EPILOG, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120}
)
@click.version_option(__version__, message="sansmcp %(version)s")
def group() -> None:
    """Talk to a Model Context Protocol server.

    TARGET is a URL, a quoted command line, or demo. With --config FILE it is the name of a server in that file.
    A command line is split as a shell would split it, with ~ and a leading NAME=value understood, but no shell runs it.

    \b
      sansmcp call demo search_books query=dune
      sansmcp tools "npx -y @modelcontextprotocol/server-memory"
      sansmcp doctor --config mcp.json
    """


@click.command()
def demo() -> None:
    """Serve the demo bookshop on stdio."""
    from sansmcp.server.demo import server

    if screen.is_interactive():
        screen.say("The bookshop is reading JSON-RPC here; Ctrl-D stops it. To try it, run: sansmcp tools demo")
    server.run()


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's completion script. For bash: eval "$(sansmcp completion bash)"."""
    script = get_completion_class(shell)
    assert script is not None
    print(script(group, {}, "sansmcp", "_SANSMCP_COMPLETE").source())


def run() -> int:
    for name, mode in {"stdin": "r", "stdout": "w", "stderr": "w"}.items():
        if getattr(sys, name) is None:  # the parent closed it
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    for name in "SIGTERM", "SIGHUP":  # a server is in a process group of its own, and would be left behind
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), _leave)
    try:
        return int(group.main(prog_name="sansmcp", standalone_mode=False, windows_expand_args=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return USAGE
    except click.Abort:
        return SIGNALLED + signal.SIGINT
    except click.UsageError as error:
        message, code = _words_for_misuse(error), USAGE
        if error.ctx is not None:
            message += f" See: {error.ctx.command_path} --help"
    except Failure as error:
        message, code = str(error), error.code
    except (MCPError, UsageError) as error:
        message, code = words_for(error), exit_code(error)
    except OSError as error:
        _give_up_output()
        message, code = f"Cannot write {error.filename or 'the output'}: {error.strerror}", UNWRITTEN
    screen.say(f"sansmcp: {screen.one_line(message)}")
    return code


def _words_for_misuse(error: click.UsageError) -> str:
    message = error.format_message()
    if message.startswith("Got unexpected extra argument"):  # click would quote them, and they may be half of a header
        return "Too many arguments. A command line or a header goes in quotes."
    if isinstance(error, click.BadParameter) and error.param and isinstance(error.param.type, click.Path):
        return message.replace("\\\\", "\\")  # click shows the path's repr
    if isinstance(error, click.NoSuchOption) and not error.possibilities and error.ctx and error.ctx.parent:
        takes_words = error.ctx.command.name in ("call", "prompt")
        return f"{message} A command line goes in quotes{', and an argument is NAME=VALUE' * takes_words}."
    return message


def _reader_has_left(error: OSError) -> bool:
    """As under `| head`. Windows calls a write to such a pipe an invalid argument."""
    is_windows_way = sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None
    return isinstance(error, BrokenPipeError) or is_windows_way


def _give_up_output() -> None:
    """Python would complain again at exit of what it could not write."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _leave(number: int, _: FrameType | None) -> None:
    sys.exit(SIGNALLED + number)
