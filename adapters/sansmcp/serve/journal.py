"""What has happened under `--faults`: which calls have arrived, and how far the schedule has got.

On stdio a fault may end the process, and the host then starts another. So there the journal is a file, of JSON lines.
In version 1, the first line has the `version`, the `repr` of the `schedule`, and when it `began`, in Unix seconds. Each
of the others is one of these:

- An `event` that a `When` may wait for, with its request's `method`, and the seconds `at` which it came.
- A `call`, which is a digest of the tool's name, the arguments and any answers. It has the `tool`, the request's `id`,
  and `repeat`, which is true if that digest has come before.

A file of another version or schedule is refused, and left as it is.
"""

import json
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from hashlib import sha256
from pathlib import Path
from typing import Any

from attrs import asdict
from platformdirs import user_cache_path

from sansmcp_core import UsageError
from sansmcp_core.protocol.jsonrpc import quote
from sansmcp_core.protocol.numbers import write_exactly
from sansmcp_core.server.http.reading import member, request_id
from sansmcp_core.testing.faults import Fault
from sansmcp_core.testing.live import Counted

VERSION = 1
FORGOTTEN_AFTER = 900.0  # seconds


def usual_path() -> Path:
    """The journal's path, which is the same each time that one host starts this command line.

    Journals that have not been written for `FORGOTTEN_AFTER` seconds are removed.
    """
    folder = user_cache_path("sansmcp", ensure_exists=True) / "faults"
    folder.mkdir(exist_ok=True)
    for path in folder.glob("*.jsonl"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > FORGOTTEN_AFTER:
                path.unlink()
    return folder / f"{_digest([_host(), sys.argv[1:]])}.jsonl"


def _host() -> tuple[int, float] | None:
    """The id and start time of the host's process.

    A launcher such as `uv run` is skipped. It is recognised by having the same arguments as this process.
    """
    try:
        import psutil  # type: ignore[import-untyped, unused-ignore]
    except ImportError:
        raise UsageError("--faults on stdio needs --journal FILE, or an extra: pip install 'sansmcp[serve]'") from None

    arguments = sys.argv[1:]
    for process in psutil.Process().parents():
        with suppress(psutil.AccessDenied):  # another user's process, which cannot be our launcher
            if process.cmdline()[-len(arguments) :] == arguments:
                continue
        return process.pid, process.create_time()
    return None


def _digest(value: Any) -> str:
    exact = json.loads(write_exactly(value), parse_float=Decimal)  # two amounts may round to one float
    return sha256(json.dumps(exact, sort_keys=True, default=repr).encode()).hexdigest()[:24]


class Journal:
    """The record of calls and faults. Arguments may be secrets, so only a digest of them is stored."""

    def __init__(self, schedule: Sequence[Fault], path: Path | None = None) -> None:
        self.earlier: list[Counted] = []
        self.elapsed = 0.0
        self._path = path
        self._arrivals: dict[str, list[dict[str, Any]]] = defaultdict(list)  # by digest
        if path is not None and path.exists() and path.stat().st_size:
            self._load(path, repr(schedule))
        else:
            self._append({"version": VERSION, "schedule": repr(schedule), "began": time.time()})

    def note_event(self, counted: Counted) -> None:
        self._append(asdict(counted))

    def note_message(self, message: Any) -> None:
        """Record a call. A later input round counts as a repeat only if it brings the same answers."""
        for each in message if type(message) is list else [message]:
            if request_id(each) is not None and each["method"] == "tools/call":
                parts = [member(each, "params", key) or None for key in ("arguments", "requestState", "inputResponses")]
                digest = _digest([name := member(each, "params", "name"), *parts])
                entry = {"call": digest, "tool": name, "id": each["id"], "repeat": digest in self._arrivals}
                self._arrivals[digest].append(entry)
                self._append(entry)

    def repeats(self) -> Iterator[str]:
        for entries in self._arrivals.values():
            if len(entries) > 1:
                times = "twice" if len(entries) == 2 else f"{len(entries)} times"
                ids = quote([entry["id"] for entry in entries])
                yield f"{quote(entries[0]['tool'])} arrived {times} with the same arguments, under the ids {ids}"

    def summary(self) -> str:
        return f"Tool calls: {sum(map(len, self._arrivals.values()))}. Arrived twice: {len(list(self.repeats()))}"

    def _append(self, entry: dict[str, Any]) -> None:
        if self._path is not None:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(entry) + "\n")

    def _load(self, path: Path, schedule: str) -> None:
        try:
            head, *entries = map(json.loads, path.read_bytes().splitlines())
            is_ours = (head["version"], head["schedule"]) == (VERSION, schedule)
            self.elapsed = max(time.time() - head["began"], 1e-6)
            for entry in entries:
                if "call" in entry:
                    self._arrivals[entry["call"]].append(entry)
                else:
                    self.earlier.append(Counted(**entry))
        except (ValueError, LookupError, TypeError):
            is_ours = False
        if not is_ours:
            raise UsageError(f"{path} is not a journal of this schedule: remove it, or name another file")
