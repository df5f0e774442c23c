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
        """Whether the server says that it has skills. If not, asking for entries raises `UnsupportedError`."""
        return self._procedures.settings() is not None


class Skills(_Face):
    """The skills of a connected `Client`'s server. No file is fetched until it is read."""

    def __init__(self, client: Client) -> None:
        super().__init__(client)

    async def list_skills(self) -> list[Skill]:
        """Every entry that the server lists, which may be fewer than it serves. An invalid one is left out."""
        return await self._procedures.list_skills()

    async def get_skill(self, uri: str) -> Skill:
        """The current entry of the skill whose SKILL.md has this URI, whether or not it is listed."""
        return await self._procedures.get_skill(uri)

    async def read_file(self, skill: Skill, path: str = MAIN_FILE) -> bytes:
        """A file's content, once it has passed the checks against `skill`. Raises `VerificationError` if it fails."""
        return await self._procedures.read_file(skill, path)

    async def read_directory(self, skill: Skill, path: str = "") -> list[str]:
        """The paths of what is directly in one of the skill's folders. That of a folder ends in a slash."""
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
