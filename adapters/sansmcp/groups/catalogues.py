"""Where a lazy group keeps its servers' catalogues, and what tells one server's entry from another's.

The core decides what is stored and under which key (`hosting/stored.py`). This only reads and writes the files.
"""

from __future__ import annotations

import json
import os
import re
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import Any

from attrs import asdict

from sansmcp.configs.server import ServerConfig
from sansmcp.links.options import HttpOptions
from sansmcp.runtime.route import Route
from sansmcp.transports.built_in import BuiltInTransport, StdioServerParameters
from sansmcp.transports.schemes import scheme_of
from sansmcp_core import Question

MAX_AGE = 7 * 24 * 3600  # seconds; so that even a server which nobody calls has its new tools found
MAX_BYTES = 64 << 20  # a longer file is cut, and so counts as damaged
_OURS = re.compile(r"[0-9a-f]{64}\.(json|\w+\.tmp)")  # the folder may hold the user's own files too


class CatalogueFolder:
    """A file for each key, which only its owner can read. By default it is in the user's cache folder."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        if path is None:
            from platformdirs import user_cache_path

            path = user_cache_path("sansmcp", appauthor=False) / "catalogues"
        self._path = Path(path).expanduser().absolute()

    def serving(self, route: Route) -> Route:
        """The same route, with the questions of a `LazySupervisor` answered from this folder."""

        def answer(question: Question, withdrawn: Event) -> Any:
            if question.kind == "catalogue-load":
                return self._load(question.params)
            if question.kind == "catalogue-save":
                return self._save(*question.params)
            assert route.answerer is not None  # no other route has a binding that asks
            return route.answerer(question, withdrawn)

        return route._replace(answerer=answer)

    def _load(self, key: str) -> bytes | None:
        """A model follows what a catalogue says, so one that another user could have written is not used."""
        with open(self._path / f"{key}.json", "rb") as file:
            status = os.fstat(file.fileno())
            is_private = sys.platform == "win32" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)
            return file.read(MAX_BYTES) if is_private and time.time() - status.st_mtime < MAX_AGE else None

    def _save(self, key: str, text: str | None) -> None:
        path = self._path / f"{key}.json"
        if text is None:
            path.unlink(missing_ok=True)
            return
        self._path.mkdir(0o700, parents=True, exist_ok=True)
        handle, temporary = tempfile.mkstemp(".tmp", f"{key}.", self._path)  # its mode is 0600
        try:
            with open(handle, "w", encoding="utf-8") as file:
                file.write(text)
            os.replace(temporary, path)
        finally:
            Path(temporary).unlink(missing_ok=True)
        # Remove old files, such as those of changed entries and of accounts that have gone.
        for old in self._path.iterdir():
            with suppress(OSError):
                if _OURS.fullmatch(old.name) and time.time() - old.stat().st_mtime >= MAX_AGE:
                    old.unlink()


def entry_text(server: Any, target: Any, options: dict[str, Any]) -> str | None:
    """All of a server's settings, secrets included. None if they do not tell which server it is, or who is calling.

    `target` and `options` are the client's arguments that were made of `server`.
    """
    http = options.get("http_client")
    if isinstance(target, BuiltInTransport):
        target, http = target._address, target._http_client
    if isinstance(target, str) and http is None:
        http = HttpOptions(auth=options.get("auth"))
    parts: list[Any]
    if isinstance(target, StdioServerParameters):
        parts = [target.command, target.args, dict(target.env or {}), os.path.abspath(target.cwd or ".")]
    elif isinstance(target, str) and isinstance(http, HttpOptions) and _shows_who_calls(target, http):
        password = http.auth if isinstance(http.auth, tuple) else None
        parts = [target, dict(http.headers), password, http.cert, http.verify, http.proxy, http.unix_socket]
    else:
        return None
    if isinstance(server, ServerConfig):
        parts.append(asdict(server._essence(), filter=lambda field, _: field.name not in ("_http", "_expanded")))
    return json.dumps(parts, sort_keys=True, default=_plain)


def _shows_who_calls(url: str, http: HttpOptions) -> bool:
    """The core knows the account of an `OAuth` or a token function.

    An `SSLContext` may hold anyone's certificate, and the transport for another scheme may find credentials anywhere.
    """
    if scheme_of(url) not in ("http", "https", "ws", "wss"):
        return False
    from sansmcp_core import OAuthSettings  # not sooner: a group of commands starts quicker without it

    is_foreign_auth = hasattr(http.auth, "attach") and not isinstance(http.auth, OAuthSettings)
    return not is_foreign_auth and isinstance(http.verify, bool | str | os.PathLike)


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else dict(value)
