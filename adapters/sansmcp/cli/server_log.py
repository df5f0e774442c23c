"""A server's standard error, as `--verbose` shows it."""

from collections.abc import Callable
from io import TextIOBase

from . import screen

LONGEST_LINE = 65536  # that is held back until its end comes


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
