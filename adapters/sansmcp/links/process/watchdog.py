"""Ends a server's process group if this process dies without having done so, as by SIGTERM or SIGKILL.

The watchdog is a shell that reads from a pipe, to which nothing is ever written. However we die, the system closes our
end and the read returns. That takes no signal handler, and a shell starts far sooner than a second Python. Linux's
PR_SET_PDEATHSIG would reach the child alone, and would strike when the thread that started it ends.
"""

import os
import subprocess
import sys
from subprocess import DEVNULL, PIPE
from weakref import WeakSet

from sansmcp.runtime.reporting import logger

SHELL = "/bin/sh"
# The server's input ends when ours does, so it has a second to leave by itself, and another after SIGTERM.
SCRIPT = 'trap "" HUP INT TERM; read _; for signal in TERM KILL; do sleep 1; kill -s $signal -- "-$1" || exit; done'
_on_watch: "WeakSet[subprocess.Popen[bytes]]" = WeakSet()


class Watchdog:
    """Watches over one process group until it is dismissed."""

    def __init__(self, group: int) -> None:
        self._shell: subprocess.Popen[bytes] | None = None
        try:
            # In a session of its own, out of reach of a signal to our group, and holding none of our files or folders.
            self._shell = subprocess.Popen(
                [SHELL, "-c", SCRIPT, "sansmcp-watchdog", str(group)], 0, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL,
                cwd="/", env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])}, start_new_session=True,
            )  # fmt: skip
        except OSError as error:
            logger.warning("If this program is killed, its server may live on: %s did not start (%s)", SHELL, error)
        else:
            _on_watch.add(self._shell)

    def dismiss(self) -> None:
        """The group has ended, and its number may soon be another's."""
        shell, self._shell = self._shell, None
        if shell is not None:
            with shell:
                shell.kill()


def _let_go() -> None:
    """A fork that kept its copies of the pipes would hide our death for as long as it lived."""
    for shell in _on_watch:
        assert shell.stdin
        shell.stdin.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_let_go)
