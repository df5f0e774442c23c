"""The verbs for each client. They differ only in how they wait."""

from __future__ import annotations

from sansmcp import Client, SyncClient, UsageError
from sansmcp.clients.calling import run_blocking

from .entries import MAIN_FILE, Skill
from .procedures import Procedures


class _Face:
    def __init__(self, client: Client | SyncClient) -> None:
        if not isinstance(client, Client if isinstance(self, Skills) else SyncClient):
            raise UsageError("Skills goes with a Client, and SyncSkills with a SyncClient")
        self._procedures = Procedures(client)

    @property
    def declared(self) -> bool:
        """Whether the server says that it has skills. If not, asking for entries raises `UnsupportedError`.

        With `mode` pinned to a modern revision the server is never asked, so this is false unless the client was given
        `prior_discover`.
        """
        return self._procedures.settings() is not None


class Skills(_Face):
    """The skills of a connected `Client`'s server. No file is fetched until it is read."""

    def __init__(self, client: Client) -> None:
        super().__init__(client)

    async def list_skills(self) -> list[Skill]:
        """Every entry that the server lists, over all pages, which may be fewer than it serves.

        An invalid one is left out, with a warning.
        """
        return await self._procedures.list_skills()

    async def get_skill(self, uri: str) -> Skill:
        """The current entry of the skill whose SKILL.md has this URI, whether or not it is listed.

        Entries are never cached.
        """
        return await self._procedures.get_skill(uri)

    async def read_file(self, skill: Skill, path: str = MAIN_FILE) -> bytes:
        """A file's content, once it has passed the checks against `skill`.

        `path` is relative to the skill's folder, or a whole URI within it. Raises `VerificationError` if:

        - the path leaves the skill or is not in its entry, in which case nothing is sent;
        - the size or the SHA-256 digest differs from the entry's;
        - the front matter of SKILL.md is missing, repeats a key, or differs from the entry's in any field. Where YAML
          1.1 and 1.2 read a bare word differently, as with `no` or `010`, either reading passes. Merge keys (`<<`) are
          not expanded.

        A file may come from the client's cache, so one that fails is fetched once more before the error is raised.

        A dynamic skill has no digests, so only its paths and front matter are checked. Raises `LimitError` if the files
        read of such a skill come to over 16 MiB, and for any front matter over 64 KiB. Other skills are bounded only by
        `Limits.max_message_bytes` for each file.
        """
        return await self._procedures.read_file(skill, path)

    async def read_directory(self, skill: Skill, path: str = "") -> list[str]:
        """The paths of what is directly in one of the skill's folders. That of a folder ends in a slash.

        They come from the entry or, for a dynamic skill, from a server that declares `directoryRead`.
        """
        return await self._procedures.read_directory(skill, path)


class SyncSkills(_Face):
    """The skills of a connected `SyncClient`'s server. No file is fetched until it is read."""

    def __init__(self, client: SyncClient) -> None:
        super().__init__(client)

    def list_skills(self) -> list[Skill]:
        """As `Skills.list_skills`."""
        return run_blocking(self._procedures.list_skills())

    def get_skill(self, uri: str) -> Skill:
        """As `Skills.get_skill`."""
        return run_blocking(self._procedures.get_skill(uri))

    def read_file(self, skill: Skill, path: str = MAIN_FILE) -> bytes:
        """As `Skills.read_file`."""
        return run_blocking(self._procedures.read_file(skill, path))

    def read_directory(self, skill: Skill, path: str = "") -> list[str]:
        """As `Skills.read_directory`."""
        return run_blocking(self._procedures.read_directory(skill, path))
