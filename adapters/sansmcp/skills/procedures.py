"""What each verb does, written once for both clients.

With a `SyncClient` each call blocks, so these coroutines never suspend and need no event loop.
"""

from __future__ import annotations

import logging
import posixpath
from base64 import b64decode
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from sansmcp import Extension, LimitError, Method, ProtocolError, UnsupportedError, UsageError, types
from sansmcp.clients.calling import awaited

from .entries import MAIN_FILE, Skill, VerificationError, check_content, path_within, root_of
from .frontmatter import check_frontmatter, load_yaml

if TYPE_CHECKING:
    from sansmcp import Client, SyncClient

# Entries are never cached: one is asked for again precisely when the last may be out of date.
LIST = Method("skills/list", safe=True, items="skills")
GET = Method("skills/get", safe=True)
READ_DIRECTORY = Method("resources/directory/read", safe=True, items="resources")
# The skills extension. It is specified from 2026-07-28, but servers of earlier revisions declare and serve it too.
EXTENSION = Extension("io.modelcontextprotocol/skills", methods=[LIST, GET, READ_DIRECTORY], span=LIST.span)
MAX_DYNAMIC_BYTES = 16 * 1024 * 1024  # of one skill in all (spec: Limits)

logger = logging.getLogger("sansmcp")


class Procedures:
    """The verbs for one client. `Skills` describes each."""

    def __init__(self, client: Client | SyncClient) -> None:
        self._client = client
        self._dynamic_sizes: dict[str, dict[str, int]] = {}  # by skill, and then by path

    def settings(self) -> dict[str, Any] | None:
        """What the server declared for the extension, or None if it did not declare it."""
        settings = (self._client.server_capabilities.extensions or {}).get(EXTENSION.id)
        return settings if isinstance(settings, dict) else None

    async def list_skills(self) -> list[Skill]:
        self._require_extension()
        skills: dict[str, Skill] = {}
        flaws = []
        for raw in await _all_of(self._client.iter_request(LIST)):
            try:
                skill = Skill.from_wire(raw)
            except ValueError as flaw:
                flaws.append(flaw)
            else:
                skills.setdefault(skill.uri, skill)
        if flaws:
            logger.warning("Invalid skills are left out (%d). In the first, %s", len(flaws), flaws[0])
        return list(skills.values())

    async def get_skill(self, uri: str) -> Skill:
        if not isinstance(uri, str):
            raise UsageError(f"uri must be a string, not {type(uri).__name__}")
        self._require_extension()
        result: Any = await awaited(self._client.send_request(GET, {"uri": uri}))
        try:
            skill = Skill.from_wire(result.get("skill"))
        except ValueError as flaw:
            raise ProtocolError(f"The entry of {uri[:200]} is invalid: {flaw}", result) from None
        if skill.uri != uri:
            raise ProtocolError(f"The server was asked for the skill {uri[:200]}, and gave {skill.uri[:200]}", result)
        return skill

    async def read_file(self, skill: Skill, path: str) -> bytes:
        path = _resolve(skill, path)
        if skill.files is not None and path not in skill.files:
            raise VerificationError(f"The entry of {skill.uri[:200]} lists no file {path[:200]!r}")
        if path == MAIN_FILE:
            load_yaml()  # nothing is fetched that could not be checked
        try:
            return await self._read_checked(skill, path, "use")
        except VerificationError:
            pass  # the client's cache may hold the file as it was before this entry
        return await self._read_checked(skill, path, "refresh")

    async def read_directory(self, skill: Skill, path: str) -> list[str]:
        folder = _resolve(skill, path)
        prefix = folder and f"{folder}/"
        paths = list(skill.files) if skill.files is not None else await self._ask_for_paths(skill, folder)
        below = (each.removeprefix(prefix).partition("/") for each in paths if each.startswith(prefix))
        return sorted({prefix + name + slash for name, slash, _ in below if name})

    def _require_extension(self) -> dict[str, Any]:
        if (settings := self.settings()) is None:
            raise UnsupportedError(
                f"The server has not declared the extension {EXTENSION.id}. "
                "If `mode` is a modern revision it was not asked: give `prior_discover` too"
            )
        return settings

    async def _read_checked(self, skill: Skill, path: str, cache_mode: Any) -> bytes:
        uri = root_of(skill.uri) + quote(path) if skill.files is None else skill.files[path].uri
        content = _content_of(uri, await awaited(self._client.read_resource(uri, cache_mode=cache_mode)))
        if skill.files is not None:
            check_content(skill.files[path], content)
        else:
            sizes = {**self._dynamic_sizes.get(skill.uri, {}), path: len(content)}
            if sum(sizes.values()) > MAX_DYNAMIC_BYTES:
                raise LimitError(f"The files of {skill.uri[:200]} come to over {MAX_DYNAMIC_BYTES >> 20} MiB")
            self._dynamic_sizes[skill.uri] = sizes
        if path == MAIN_FILE:
            check_frontmatter(skill, content)
        return content

    async def _ask_for_paths(self, skill: Skill, folder: str) -> list[str]:
        if self._require_extension().get("directoryRead") is not True:
            raise UnsupportedError("The server has not declared directoryRead, which a dynamic skill's folders need")
        root, paths = root_of(skill.uri), []
        params = {"uri": (root + quote(folder)).removesuffix("/")}
        for child in await _all_of(self._client.iter_request(READ_DIRECTORY, params)):
            match child:
                case {"uri": str(uri)} if path := path_within(root, uri):
                    paths.append(f"{path}/" if child.get("mimeType") == "inode/directory" else path)
        return paths


async def _all_of(items: AsyncIterator[Any] | Iterator[Any]) -> list[Any]:
    return [item async for item in items] if isinstance(items, AsyncIterator) else list(items)


def _resolve(skill: Skill, reference: str) -> str:
    """The path within the skill that a relative reference or a whole URI leads to. The skill's own folder is ""."""
    if not isinstance(skill, Skill) or not isinstance(reference, str):
        raise UsageError("Give a Skill, from list_skills or get_skill, and a path as a string")
    root = root_of(skill.uri)
    if "://" in reference:
        path = path_within(root, reference)
    elif (relative := posixpath.normpath(reference)) == ".":
        path = ""
    else:
        path = path_within(root, root + quote(relative, errors="replace"))
    if path is None:
        raise VerificationError(f"{reference[:200]!r} is not within the skill {skill.uri[:200]}")
    return path


def _content_of(uri: str, result: types.ReadResourceResult) -> bytes:
    found = [each for each in result.contents if each.uri == uri] or result.contents  # a server may respell the URI
    if len(found) != 1:
        raise VerificationError(f"The server gave {len(found)} contents for the file {uri[:200]}")
    try:
        return found[0].text.encode() if isinstance(found[0], types.TextResourceContents) else b64decode(found[0].blob)
    except ValueError:
        raise VerificationError(f"The content of {uri[:200]} is neither valid text nor base64") from None
