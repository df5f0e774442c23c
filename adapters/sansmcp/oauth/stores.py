"""Where sign-ins are kept. A store holds one JSON document, and knows nothing of what is in it."""

import json
import os
import re
import tempfile
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from hashlib import sha256
from pathlib import Path
from typing import Protocol, Self

from sansmcp_core import AuthError
from sansmcp_core.oauth.records import Document
from sansmcp_core.oauth.step_records import seconds_to_keep

LOCK_WAIT = 10.0  # seconds; it is held only for one read and one write
EXPIRING = "expiring"  # beside the users' folders: an empty file for each that is to expire, with that time as its own


class TokenStore(Protocol):
    """Both methods are plain or both async. One that processes share also needs `lock()`, a context manager.

    One for many users also needs a plain `for_user(user)`, which does no I/O and returns that user's own store.
    """

    def load(self) -> Document | Awaitable[Document | None] | None:
        """What was last saved, or None."""

    def save(self, document: Document, /) -> Awaitable[None] | None:
        """Replace the document whole, or raise and leave the old one."""


class MemoryStore:
    """Keeps sign-ins for as long as it lives."""

    def __init__(self) -> None:
        self._document: Document | None = None
        self._users: dict[str, MemoryStore] = {}

    def load(self) -> Document | None:
        """What was last saved, or None."""
        return self._document

    def save(self, document: Document, /) -> None:
        """Replace the document."""
        self._document = document

    def for_user(self, user: str, /) -> "MemoryStore":
        """The store of one user, which lives as long as this one."""
        store = copy(self)  # so that it is of a subclass too
        MemoryStore.__init__(store)
        return self._users.setdefault(user, store)


class FileStore:
    """A file that only its owner can read, by default `sansmcp/oauth.json` in the user's data folder."""

    _is_a_users = False

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        if path is None:
            from platformdirs import user_data_path

            path = user_data_path("sansmcp", appauthor=False) / "oauth.json"
        self.path = Path(path).expanduser().resolve()  # a link stays a link, and all who share the file share a lock

    def __repr__(self) -> str:
        return f"FileStore({str(self.path)!r})"

    def for_user(self, user: str, /) -> Self:
        """The store of one user: a file of the same name, in a folder of its own under `NAME.users`."""
        store, folder = copy(self), sha256(user.encode(errors="surrogatepass")).hexdigest()
        store.path = self.path.with_name(f"{self.path.name}.users") / folder / self.path.name
        store._is_a_users = True
        return store

    def load(self) -> Document | None:
        """What the file holds, or None if there is none. Raises `AuthError` if it is not JSON."""
        try:
            data = self.path.read_bytes()
            document: Document = json.loads(data) if data.strip() else {}
        except FileNotFoundError:
            return None
        except json.JSONDecodeError as error:
            raise AuthError(f"it is not JSON (line {error.lineno}, column {error.colno})") from None
        except (ValueError, RecursionError):  # their words would quote the file
            raise AuthError("it is not JSON") from None
        return document

    def save(self, document: Document, /) -> None:
        """Write a temporary file and rename it, so that a crash leaves the old document or the new one."""
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if self._is_a_users:
            self._note_expiry(document)
        handle, temporary = tempfile.mkstemp(prefix=f"{self.path.name}.", suffix=".tmp", dir=self.path.parent)  # 0600
        try:
            with open(handle, "w", encoding="utf-8") as file:
                json.dump(document, file, indent=2)
                file.flush()
                os.fsync(handle)
            os.replace(temporary, self.path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary)
        # A power cut could undo the rename, and bring back a spent token. Not every system can sync a folder.
        with suppress(OSError):
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        if self._is_a_users:
            self._delete_expired()

    def _note_expiry(self, document: Document) -> None:
        note, now = self.path.parent.with_name(EXPIRING) / self.path.parent.name, time.time()
        if (seconds := seconds_to_keep(document, now)) is None:
            note.unlink(missing_ok=True)
        else:
            note.parent.mkdir(0o700, exist_ok=True)
            note.touch(0o600)
            os.utime(note, (now, now + seconds))

    def _delete_expired(self) -> None:
        """A file cannot expire by itself, so each user's save does it for the others. One that is in use waits.

        The lock's empty file stays: if it went while a process had it open, two could hold the lock.
        """
        from filelock import FileLock

        now = time.time()
        for note in self.path.parent.with_name(EXPIRING).glob("*"):
            with suppress(OSError, AuthError):
                if note.stat().st_mtime < now:
                    theirs = FileStore(note.parent.with_name(note.name) / self.path.name)
                    with FileLock(f"{theirs.path}.lock", 0, mode=0o600):
                        if note.stat().st_mtime < now:  # they may have saved since the first look
                            if seconds_to_keep(theirs.load() or {}, now) is not None:
                                theirs.path.unlink()
                            note.unlink()

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep other processes out, and remove the temporary files of any that were killed while they saved."""
        from filelock import FileLock

        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(f"{self.path}.lock", LOCK_WAIT, mode=0o600):
            is_leftover = re.compile(re.escape(self.path.name) + r"\.[a-z0-9_]{8}\.tmp").fullmatch
            for name in filter(is_leftover, os.listdir(self.path.parent)):
                self.path.with_name(name).unlink(missing_ok=True)
            yield
