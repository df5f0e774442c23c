"""An incremental text/event-stream parser, after the WHATWG rules."""

from collections.abc import Iterator

from sansmcp_core.machine.framing import EDGE

BOM = b"\xef\xbb\xbf"
MAX_FIELD = 4096  # for a value other than data
FIELD_ROOM = 16  # bytes of a line that are not its value
# An event whose data passes the limit is skipped, and told of twice, under types that no server can name.
TOO_LARGE = b"\npassed"  # at once, with the start of its data
SKIPPED = b"\nskipped"  # at its end, with EDGE bytes from the start and then the end


class EventStream:
    """`last_id` and `retry` (milliseconds) are what a reconnection needs; they outlive `restart`."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.last_id = b""
        self.retry: int | None = None
        self.restart()

    def restart(self) -> None:
        """Forget the unfinished event, as at the start of a new response."""
        self._line = bytearray()
        self._data: bytearray | None = None
        self._start = b""  # of data that has passed the limit
        self._type = b""
        self._id = self.last_id
        self._first = True
        self._after_cr = False

    @property
    def unfinished(self) -> int:
        """The size so far of the data of an event that is still coming, unless it has passed the limit."""
        if self._start:
            return 0
        return len(self._data or b"") + (len(self._line) if self._line.startswith(b"data:") else 0)

    def feed(self, chunk: bytes) -> Iterator[tuple[bytes, bytearray]]:
        """Yield the type and data of each event that `chunk` completes."""
        if not chunk:
            return
        start = 1 if self._after_cr and chunk[0] == 0x0A else 0
        self._after_cr = chunk[-1] == 0x0D
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        while (end := chunk.find(b"\n", start)) >= 0:
            line = self._line
            line += chunk[start:end]
            start = end + 1
            if self._first:
                self._drop_bom(line)
            if line:
                self._line = bytearray()
                if self._take_field(line):
                    yield TOO_LARGE, bytearray(self._start)
                continue
            kind, data = self._type, self._data
            self._type, self._data, self.last_id = b"", None, self._id
            if data is not None:
                if self._start:
                    kind, data[:0], self._start = SKIPPED, self._start.ljust(EDGE), b""
                yield kind or b"message", data
        self._line += chunk[start:]
        if len(self._line) > MAX_FIELD + FIELD_ROOM and self._shorten(self._line):
            yield TOO_LARGE, bytearray(self._start)

    def _drop_bom(self, line: bytearray) -> None:
        if self._first and line.startswith(BOM):
            del line[: len(BOM)]
        self._first = False

    def _shorten(self, line: bytearray) -> bool:
        """Cut the middle out of a long, unfinished line, unless it is wanted. True if the data passed the limit."""
        self._drop_bom(line)
        wanted = line.startswith(b"data:") and not self._start
        if wanted:
            if len(line) + len(self._data or b"") <= self._limit + FIELD_ROOM:
                return False
            before = b"" if self._data is None else bytes(self._data[:EDGE]) + b"\n"
            self._start = (before + line[len(b"data:") : MAX_FIELD].removeprefix(b" "))[:EDGE]
        del line[MAX_FIELD + FIELD_ROOM : -EDGE]
        return wanted

    def _take_field(self, line: bytearray) -> bool:
        """True if the data passed the limit."""
        name = line[:6].partition(b":")[0]  # no name that we know is longer than five
        # Deleting from the front of a bytearray moves no bytes, so a large value is not copied again.
        del line[: len(name) + (2 if line[len(name) + 1 : len(name) + 2] == b" " else 1)]
        if name == b"data":
            if self._data is None:
                self._data = line
            else:
                self._data += b"\n" + line
            if self._start:
                del self._data[:-EDGE]
            elif len(self._data) > self._limit:
                self._start = bytes(self._data[:EDGE])
                del self._data[:-EDGE]
                return True
        elif name == b"event":
            self._type = bytes(line[:MAX_FIELD])
        elif name == b"id":
            if len(line) > MAX_FIELD:
                self._id = b""  # resuming from an earlier one would repeat events
            elif b"\0" not in line:
                self._id = bytes(line)
        elif name == b"retry" and len(line) <= 18 and line.isdigit():
            self.retry = int(line)
        return False
