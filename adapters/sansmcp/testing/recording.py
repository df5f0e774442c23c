"""A connection's messages as a JSON Lines file, and that file as a server."""

import json
import os
import re
import stat
import tempfile
from collections.abc import Iterable
from pathlib import Path
from threading import Lock
from typing import IO, Any, Self, TypeAlias

from sansmcp.runtime.callbacks import TracedMessage
from sansmcp.runtime.reactor import Link, Reactor, Report
from sansmcp_core import Ended, How, Received, Redactor, UsageError, Writable, read_exactly, write_exactly
from sansmcp_core.server.playback import CALLER, Playback

FORMAT, VERSION = "sansmcp-recording", 2
HEADER = json.dumps({"format": FORMAT, "version": VERSION})
DIRECTIONS = ("sent", "received")
FIRST = "1"  # the connection of a line that names none
_NOT_UTF8 = re.compile("[\udc80-\udcff]")  # what "surrogateescape" makes of such bytes
Entries: TypeAlias = list[tuple[str, dict[str, Any]]]


def create_private(path: str | os.PathLike[str]) -> IO[str]:
    """An empty text file that its owner alone can read, even if it was there before. It is written line by line."""

    def opener(name: str, flags: int) -> int:
        handle = os.open(name, flags, 0o600)
        try:
            if os.name == "posix" and stat.S_ISREG(os.fstat(handle).st_mode):  # and not, say, /dev/stdout
                os.chmod(handle, 0o600)
        except OSError:
            os.close(handle)
            raise
        return handle

    # The error handler writes half a surrogate pair as the escape that JSON has for it.
    return open(path, "w", encoding="utf-8", errors="backslashreplace", newline="\n", buffering=1, opener=opener)


class Recorder:
    """A client's `trace` hook that writes each message to `path` at once, without the connection's secrets.

    Each of `secrets` is left out too. The connections of a group, of `Identities` or of many clients are kept apart.

    The file is readable by its owner alone. It has no headers, URLs, commands, environments or times. In place of each
    secret it has `<redacted-1>`, `<redacted-2>` and so on. A copy that passed before the text was known as a secret is
    replaced when the recorder closes. Other arguments and results are kept as they are.

    The format is JSON Lines in UTF-8: a header, and then one line for each message.

    ```json
    {"format": "sansmcp-recording", "version": 2}
    {"sent": {"jsonrpc": "2.0", "id": 1, "method": "ping"}}
    {"received": {"jsonrpc": "2.0", "id": 1, "result": {}}}
    ```

    A line may name its `connection`, by default "1", and number its `caller` if the call had headers of its own.
    Version 1 has neither, and has `<redacted>` for every secret. A reader ignores other members, blank lines, a byte
    order mark, CRLF, and a last line that was cut short. Any other bad line, or a version above 2, raises `UsageError`.
    """

    def __init__(self, path: str | os.PathLike[str], *, secrets: Iterable[str] = ()) -> None:
        self._secrets = Redactor(secrets, self._placeholder)
        self._placeholders: dict[str, str] = {}
        self._connections: dict[object, str] = {}  # each with its name in the file
        self._names: dict[str | None, int] = {}  # how many connections have had each
        self._callers: dict[object, int] = {}
        self._lock = Lock()  # each blocking client calls from a thread of its own
        self._path = Path(path).resolve()
        self._file = create_private(path)
        self._file.write(HEADER + "\n")

    def __call__(self, direction: str, message: dict[str, Any]) -> None:
        with self._lock:
            whose: dict[str, object] = {}
            if isinstance(message, TracedMessage):
                self._secrets.include(message.secrets)
                if (connection := self._connection_of(message)) != FIRST:
                    whose["connection"] = connection
                if message.caller is not None:
                    whose[CALLER] = self._callers.setdefault(message.caller, len(self._callers) + 1)
            entry = {direction: self._secrets.hide_message(message), **whose}
            self._file.write(write_exactly(entry, ensure_ascii=False) + "\n")

    def close(self) -> None:
        """Close the file. Leaving a `with` block does this too."""
        with self._lock:
            if not self._file.closed:
                self._file.close()
                if self._path.is_file():
                    self._hide_earlier_copies()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _placeholder(self, secret: str) -> str:
        return self._placeholders.setdefault(secret, f"<redacted-{len(self._placeholders) + 1}>")

    def _connection_of(self, message: TracedMessage) -> str:
        if message.connection not in self._connections:
            name = message.name
            count = self._names[name] = self._names.get(name, 0) + 1
            label = str(count) if name is None else name if count == 1 else f"{name} ({count})"
            while label in self._connections.values():
                label += "'"
            self._connections[message.connection] = label
        return self._connections[message.connection]

    def _hide_earlier_copies(self) -> None:
        """A text may pass before it is known as a secret, as a key does that one call returns and the next sends."""
        lines = self._path.read_text("utf-8", "replace").split("\n")
        hidden = [self._hide_line(line) for line in lines]
        if hidden == lines:
            return
        handle, temporary = tempfile.mkstemp(prefix=f"{self._path.name}.", dir=self._path.parent)
        os.close(handle)
        try:
            with create_private(temporary) as file:
                file.write("\n".join(hidden))
            os.replace(temporary, self._path)
        finally:
            Path(temporary).unlink(missing_ok=True)

    def _hide_line(self, line: str) -> str:
        if not isinstance(entry := _parse(line), dict):
            return line
        hidden = entry | {key: self._secrets.hide_message(entry[key]) for key in DIRECTIONS if key in entry}
        return line if hidden == entry else write_exactly(hidden, ensure_ascii=False)


class Replay:
    """A recording in place of a server, for `Client` or `SyncClient`. Each connection starts from its beginning.

    If the file holds several, `connection` picks one: by the name of the group's server or of the user, or as "1", "2".

    A client has a connection for each account. Without `connection`, the `UsageError` lists those in the file.

    - Other params, another answer to the server's question, or one call more than was recorded fails at once with the
      difference, as a `ServerError` with code -31100.
    - Calls may be fewer, or in another order. Equal calls get their answers in the recorded order.
    - Ids, progress tokens, trace context, and the client's name, version and capabilities may differ.
    - There may be more or fewer lists and pings. A list is answered as it stood after the calls made so far.
    - If `server/discover` was ignored, refused by HTTP or fatal, it is refused at once, so the handshake follows with
      no wait.
    - A request that the client gave up gets no answer, so it times out again.
    - One that the transport failed, or whose answer is not in the file, fails at once as a `ServerError` with code
      -31000.
    - A notification or a question is played with the call that was open when it came, or else straight after the
      message before it.

    Any text may stand in for a secret's placeholder, and then stands for that one alone. If a call matches recorded
    calls that differ only in a secret or in their own headers, and their answers differ, it fails. Send the placeholder
    itself to say which secret you mean, or record each caller with a client of their own.
    """

    def __init__(self, path: str | os.PathLike[str], *, connection: str | None = None) -> None:
        recorded = parse_recording(Path(path).read_bytes(), os.fspath(path))
        if connection is None and len(recorded) <= 1:
            self._entries = next(iter(recorded.values()), [])
        elif connection is not None and connection in recorded:
            self._entries = recorded[connection]
        else:
            names = ", ".join(map(repr, recorded)) or "none"
            raise UsageError(f"Give Replay a `connection` that {os.fspath(path)} holds: {names}")

    def open_peer(self, reactor: Reactor, channel: int, target: Any, report: Report) -> Link:
        report(Writable(channel))
        return _Replaying(Playback(self._entries), channel, report)


class _Replaying:
    def __init__(self, playback: Playback, channel: int, report: Report) -> None:
        self._playback, self._channel, self._report = playback, channel, report

    def write(self, data: dict[str, Any]) -> None:
        for message in self._playback.receive(data):
            self._report(Received(self._channel, message))

    def close(self, how: How) -> None:
        self._report(Ended(self._channel))


def parse_recording(data: bytes, path: str) -> dict[str, Entries]:
    """The messages of each connection. Version 1 differs only in that no line names a connection or a caller."""
    text = data.decode("utf-8-sig", "surrogateescape")
    if any(HEADER.replace(str(VERSION), str(each + 1)).startswith(text.strip()) for each in range(VERSION)):
        return {}  # it was cut short in its header
    first, *lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    header = _parse(first[1])
    if not isinstance(header, dict) or header.get("format") != FORMAT or type(header.get("version")) is not int:
        raise UsageError(f"{path} is not a recording: it should be UTF-8 text that begins {HEADER}")
    if header["version"] > VERSION:
        raise UsageError(
            f"{path} is a recording of version {header['version']}, and this sansmcp reads up to {VERSION}: upgrade it"
        )
    connections: dict[str, Entries] = {}
    for number, line in lines:
        if (entry := _parse(line)) is None and number == lines[-1][0]:
            break  # it was cut short
        if _NOT_UTF8.search(line):
            raise UsageError(f"{path}, line {number}: the text is not UTF-8; save the file as UTF-8")
        found = [
            (key, entry[key]) for key in DIRECTIONS if isinstance(entry, dict) and isinstance(entry.get(key), dict)
        ]
        if not found:
            raise UsageError(f'{path}, line {number}: expected {{"sent": {{...}}}} or {{"received": {{...}}}}')
        whose = entry if header["version"] > 1 else {}
        caller = {CALLER: whose[CALLER]} if CALLER in whose else {}
        entries = connections.setdefault(str(whose.get("connection", FIRST)), [])
        entries += [(direction, message | caller) for direction, message in found]
    return connections


def _parse(line: str) -> Any:
    try:
        return read_exactly(line)
    except (ValueError, RecursionError):
        return None
