"""The changes that a server can announce to those who listen."""

from typing import TypeAlias

from attrs import define


@define(frozen=True)
class ToolsListChanged:
    """The server's list of tools has changed."""


@define(frozen=True)
class PromptsListChanged:
    """The server's list of prompts has changed."""


@define(frozen=True)
class ResourcesListChanged:
    """The server's list of resources has changed."""


@define(frozen=True)
class ResourceUpdated:
    """The resource at `uri` has changed: a watched one, or one that lies under it."""

    uri: str


@define(frozen=True)
class Gap:
    """The subscription broke and is restored. Changes may have been missed, so fetch again what you depend on."""

    reason: str


Change: TypeAlias = ToolsListChanged | PromptsListChanged | ResourcesListChanged | ResourceUpdated | Gap

# notification: the filter's key, the capability behind it, and the change
LISTS: dict[str, tuple[str, str, Change]] = {
    "notifications/tools/list_changed": ("toolsListChanged", "tools.listChanged", ToolsListChanged()),
    "notifications/prompts/list_changed": ("promptsListChanged", "prompts.listChanged", PromptsListChanged()),
    "notifications/resources/list_changed": ("resourcesListChanged", "resources.listChanged", ResourcesListChanged()),
}
URIS = "resourceSubscriptions"


def covers(watched: str, updated: str) -> bool:
    """Whether `updated` is the resource `watched` or lies under it."""
    if not updated.startswith(watched):
        return False
    return watched.endswith(("/", ":")) or updated[len(watched) : len(watched) + 1] in ("", "/", "?", "#")
