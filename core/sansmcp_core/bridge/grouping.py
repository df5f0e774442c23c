"""How a group of servers passes for one: what it says of itself, and whom each request is for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from sansmcp_core import models
from sansmcp_core.protocol.changes import LISTS, URIS, Change
from sansmcp_core.protocol.errors import INVALID_PARAMS, METHOD_NOT_FOUND, ServerError, UnsupportedError, excerpt
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.revisions import SUBSCRIPTION_ID_KEY

from .translation import without_meta

Kind = Literal["tool", "prompt", "resource"]
Resolve = Callable[[str, Kind], tuple[str, str]]  # from a group's name or URI, to the server's name and its own
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}


class Addressed(NamedTuple):
    """A request's params in the words of the one server that they are for."""

    server: str
    params: Json


def introduction(instructions: Mapping[str, str | None]) -> Json:
    """`instructions` are by the server's name."""
    parts = [f"About the server {name}:\n{text}" for name, text in instructions.items() if text]
    return {"capabilities": CAPABILITIES} | ({"instructions": "\n\n".join(parts)} if parts else {})


def only_page(key: str, items: Iterable[Any], params: Json) -> Json:
    if params.get("cursor") is not None:
        raise ServerError(INVALID_PARAMS, "Invalid cursor: this list has one page")
    return {key: [item.to_wire() for item in items]}


def by_name(params: Json, kind: Kind, resolve: Resolve) -> Addressed:
    """For params that name a tool, a prompt or a resource. Raises `ServerError` if the group has no such thing."""
    key = "uri" if kind == "resource" else "name"
    try:
        server, own = resolve(params[key], kind)
    except UnsupportedError as error:
        raise ServerError(INVALID_PARAMS, error.message, {key: params[key]} if kind == "resource" else None) from None
    return Addressed(server, params | {key: own})


def completed_kind(params: Json) -> Kind:
    return "prompt" if params["ref"]["type"] == "ref/prompt" else "resource"


def by_reference(params: Json, resolve: Resolve) -> Addressed:
    """For the params of a completion."""
    server, ref = by_name(params["ref"], completed_kind(params), resolve)
    return Addressed(server, params | {"ref": ref})


def no_completions(error: ServerError) -> Json:
    """The group has declared completions, though a server may have none. Any other error is raised."""
    if error.code != METHOD_NOT_FOUND:
        raise error
    return {"completion": {"values": []}}


def by_default(method: str, params: Json, resolve: Resolve, servers: Collection[str]) -> Addressed:
    """For a method of no known kind: the server whose resource it names, or else the only one."""
    if type(params.get("uri")) is str:
        with suppress(ServerError):
            return by_name(params, "resource", resolve)
    if len(servers) == 1:
        return Addressed(next(iter(servers)), params)
    text = f"Method not found: {excerpt(method)}. The bridge cannot tell which of its servers this is for"
    raise ServerError(METHOD_NOT_FOUND, text)


def linked(block: Json, group_uri: Callable[[str], str]) -> Json:
    """The block, with a resource link changed to the group's URI, since a client can read only that."""
    if block.get("type") == "resource_link" and not block["uri"].startswith(("http://", "https://")):
        return block | {"uri": group_uri(block["uri"])}
    return block


def notice_with_members(notification: models.Notification) -> tuple[Change, Json] | None:
    """The change and the params, if this is a notice of a changed list that says more than just that."""
    if notification.method not in LISTS:
        return None
    params = without_meta(notification.to_wire().get("params") or {}, SUBSCRIPTION_ID_KEY)
    says_more = any(name != "_meta" or value for name, value in params.items())
    return (LISTS[notification.method][2], params) if says_more else None


def wanted_changes(wanted: Json) -> list[Change]:
    """The changes of lists that a subscription's filter asks for."""
    return [change for key, _, change in LISTS.values() if wanted.get(key)]


def honored(wanted: Json, uris: list[str]) -> models.SubscriptionFilter:
    """Every list that is wanted, and the `uris` whose servers have agreed."""
    lists = {key: True for key in wanted if key != URIS}
    return models.SubscriptionFilter.from_wire(lists | ({URIS: uris} if uris else {}))
