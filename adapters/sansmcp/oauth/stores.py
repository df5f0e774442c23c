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
    """Keeps one JSON document, and knows nothing of what is in it. `check_store` tests an implementation.

    `load` and `save` are both plain or both async, and raise `OSError` when the store cannot be reached. A store that
    processes share also needs `lock()`, a context manager of the same kind, which must end by itself if its holder is
    killed. One for many users also needs a plain `for_user(user)`, which does no I/O and returns that user's own store.

    **Locking.** Each change is one read and one write under the lock, which is never held across a request. A client
    that is about to refresh first writes a lease of 65 s into the entry. Others go on with their access token if it is
    still good. Otherwise they wait for the result or the end of the lease, within their call's timeout. So a rotating
    refresh token is spent once. If the store reports that writing a lease failed, the clients of that `OAuth` do not
    wait for it.

    Cancelling a call does not stop a refresh that has been sent, and closing waits for it to be saved. A rotating
    refresh token is lost only if the provider takes more than its 30 s, or the process ends before the store has taken
    it. The person then signs in again.

    **When a save fails**, the client uses the new token, logs a warning and tries again: after 0.5 s, then at doubling
    intervals of up to 15 s, and once more when it closes. `Identities` goes on trying for a user whom it has closed.
    After that the process still holds the token for every client with the same store object or path. It is saved with
    the next write or, unless the store is async, as the program ends. A late save never replaces newer tokens, and a
    late refresh does not undo a sign-out. While the store cannot be written, a stored refresh token is not used, since
    the next one could not be saved.

    **The format** is `{"version": 2, "issuers": {ISSUER: {NAME: ENTRY}}}`. NAME is the entry's `resource`, with a space
    and its `id` after it if that name is taken. Times are Unix seconds, and a fingerprint is a SHA-256. An entry has:

    - `id`: a random name for the sign-in, which a refresh keeps.
    - `owners`: whose it is. Each has the `url` without its query, a fingerprint of the `query`, the `account`, and a
      fingerprint of the `machine` if it is no person's.
    - `urls` and `former_owners`, if it is from version 1: the endpoints that used it, and the owners who have signed in
      anew.
    - `grant`, `resource`, `resource_parameter`, `scopes` and `token_params`: what was asked for.
    - `provider`: the issuer, its endpoints and what it supports. `revocation_endpoint` and `stated_issuer` may be
      absent.
    - `client`: its `source` ("given", "document" or "dynamic"), `client_id`, `client_secret`, `redirect_uri` and the
      registration's limits. A secret that you gave is stored too, so that other commands can refresh; a private key is
      not.
    - `tokens`: `access_token`, `token_type`, `refresh_token`, `obtained_at` and `expires_at`.
    - `dpop_key`: the secret seed of the DPoP key, if any.
    - `leased_until` and `lease_id`, while someone is refreshing.

    An entry is used only if it fits the settings `grant`, `issuer`, `client_id`, `scope`, `resource`, `token_params`
    and `dpop`. Otherwise a new sign-in replaces it. Beside `issuers` is `steps`, for as long as it holds any of these:

    - `pending`: a user's sign-ins under way, with `url`, `owner`, `state`, `verifier`, `expires_at` and what the entry
      will need. Expired ones go when the next begins.
    - `sole_users`: for an `owner`, a fingerprint of the one `user` of `Identities` who may use its sign-ins.
    - `no_offline_access`: the issuers that refused this user's last sign-in because of that scope.
    - `clients`: in the shared document, the registrations, with `issuer`, `redirect_uri`, `urls`, `asked_scopes`,
      `client`, and a lease while someone is registering.
    - `providers`: for the fingerprint of each client secret that was given without `issuer`, the issuer that it goes
      to.

    Version 1 has no `owners`, and becomes version 2 when it is first used. Its sign-in to a URL then serves the bare
    URL, the first query and the first account name that use it, and signing out of any of them ends it. A second query
    or name signs in for itself. If a server file has two entries for that URL, both sign in.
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
    """A file that only its owner can read, by default `sansmcp/oauth.json` in the user's data folder.

    | System | That folder |
    |---|---|
    | Linux | `$XDG_DATA_HOME`, or `~/.local/share` |
    | macOS | `~/Library/Application Support` |
    | Windows | `%LOCALAPPDATA%` |

    The file is not encrypted, and its lock is `oauth.json.lock`. One that is damaged or of a later version gives an
    `AuthError` that names it, and is never overwritten.
    """

    _is_a_users = False

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        if path is None:
            from platformdirs import user_data_path

            path = user_data_path("sansmcp", appauthor=False) / "oauth.json"
        self.path = Path(path).expanduser().resolve()  # a link stays a link, and all who share the file share a lock

    def __repr__(self) -> str:
        return f"FileStore({str(self.path)!r})"

    def for_user(self, user: str, /) -> Self:
        """The store of one user: a file of the same name, in a folder of its own under `NAME.users`.

        The folder is named by the SHA-256 of the user's name. A file that holds only a sign-in that was never finished
        is deleted once that has expired, when any user's file is next saved. The folder stays, with an empty lock file.
        """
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
