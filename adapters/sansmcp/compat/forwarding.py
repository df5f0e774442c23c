"""Carries out what one of the SDK's sessions asks, with the verbs of our client or group."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextvars import ContextVar
from copy import deepcopy
from typing import Any

import anyio.lowlevel

from sansmcp import Client, ClientGroup, ConnectionClosedError, InputRequiredError, LimitError, UnsupportedError, types

from .sdk import sdk_errors

logger = logging.getLogger("sansmcp")
JsonObject = dict[str, Any]
SHORTEST_TIMEOUT = 1e-6  # the SDK takes a timeout of 0, and our client only one above it

# request: the verb that sends it, and the params that the verb takes in order. The rest go by `send_request`.
VERBS = {
    "tools/call": ("call_tool", "name", "arguments"),
    "prompts/get": ("get_prompt", "name", "arguments"),
    "resources/read": ("read_resource", "uri"),
    "resources/subscribe": ("subscribe_resource", "uri"),
    "resources/unsubscribe": ("unsubscribe_resource", "uri"),
    "logging/setLevel": ("set_logging_level", "level"),
    "tools/list": ("list_tools",),
}
TAKE_INPUT = ("call_tool", "get_prompt", "read_resource")
# param: the verbs' option for it
OPTIONS = {"_meta": "meta", "cursor": "cursor", "inputResponses": "input_responses", "requestState": "request_state"}
# The SDK describes itself in these, and the client that does the sending writes its own.
OWN_META = (types.PROTOCOL_VERSION_META_KEY, types.CLIENT_INFO_META_KEY, types.CLIENT_CAPABILITIES_META_KEY)


async def request(
    target: Client | ClientGroup,
    method: str,
    params: Mapping[str, Any] | None,
    timeout: float | None,
    on_progress: Any,
    *,
    answer_inputs: bool = True,
    built_for: types.Tool | None = None,
) -> JsonObject:
    """The raw result, or the SDK's error. Without `answer_inputs`, a round of input is a result too."""
    params = without_own_meta(params)
    options: JsonObject = {
        "read_timeout_seconds": None if timeout is None else max(timeout, SHORTEST_TIMEOUT),
        "progress_callback": on_progress and _contained(on_progress),
    }
    if built_for is not None:
        options["built_for"] = built_for
    with sdk_errors():
        if isinstance(target, ClientGroup):
            return await _of_group(target, method, params or {}, options)
        try:
            if method not in VERBS or not _fits_verb(method, params or {}):
                result = await target.send_request(method, params, **options)
            else:
                if VERBS[method][0] in TAKE_INPUT:
                    options["answer_inputs"] = answer_inputs
                result = await _by_verb(target, method, params or {}, options)
        except InputRequiredError as asked:
            return dict(asked.result.to_wire())
        except LimitError as limit:
            if answer_inputs or not isinstance(limit.data, dict) or "requestState" not in limit.data:
                raise
            return limit.data  # a round with no questions, which the client was told not to follow either
    return result.to_wire() if isinstance(result, types.Model) else dict(result)


_is_checking_result = ContextVar("sansmcp_compat_checking_result", default=False)


class ListedTools:
    """Each tool as one of the SDK's sessions last listed it, which is what a library has shown its model."""

    def __init__(self) -> None:
        self._tools: dict[str, JsonObject] = {}

    def ignore_own_listings(self, session: Any) -> None:
        """A 2.x session also lists the tools to check a result. No model is shown that listing."""
        check = session.validate_tool_result

        async def validate_tool_result(name: str, result: Any) -> None:
            token = _is_checking_result.set(True)
            try:
                await check(name, result)
            finally:
                _is_checking_result.reset(token)

        session.validate_tool_result = validate_tool_result

    async def request(
        self, target: Client | ClientGroup, method: str, params: Mapping[str, Any] | None, *args: Any, **options: Any
    ) -> JsonObject:
        """As `request`, but a tool that has changed since it was listed is refused."""
        listed = self._tools.get((params or {}).get("name", "")) if method == "tools/call" else None
        built_for = None if listed is None else types.Tool.from_wire(listed)
        raw = await request(target, method, params, *args, built_for=built_for, **options)
        if method == "tools/list" and not _is_checking_result.get():
            self._tools |= {tool["name"]: deepcopy(tool) for tool in raw.get("tools") or ()}
        return raw


async def notify(target: Client | ClientGroup, method: str, params: Mapping[str, Any] | None) -> None:
    """As in the SDK, a notification that cannot go is dropped. A group has no one server to send it to."""
    if isinstance(target, Client) and method != "notifications/initialized":  # that has been sent
        try:
            await target.send_notification(method, without_own_meta(params))
        except (UnsupportedError, ConnectionClosedError) as error:
            logger.debug("%s was not sent: %s", method, error)


def without_own_meta(params: Mapping[str, Any] | None) -> JsonObject | None:
    rest = dict(params or {})
    meta = {key: value for key, value in rest.pop("_meta", {}).items() if key not in OWN_META}
    return (rest | {"_meta": meta} if meta else rest) or None


def _fits_verb(method: str, params: JsonObject) -> bool:
    """False if there is a param that the verb would lose, such as an extension's."""
    return params.keys() <= {*VERBS[method][1:], *OPTIONS}


async def _by_verb(target: Any, method: str, params: JsonObject, options: JsonObject) -> Any:
    verb, *names = VERBS[method]
    options = options | {option: params[key] for key, option in OPTIONS.items() if key in params}
    return await getattr(target, verb)(*map(params.get, names), **options)


async def _of_group(group: ClientGroup, method: str, params: JsonObject, options: JsonObject) -> JsonObject:
    if method in VERBS and VERBS[method][0] in TAKE_INPUT:
        if method != "tools/call":
            return dict((await _by_verb(group, method, params, options)).to_wire())
        server, _ = group.resolve(params["name"])
        result = dict((await _by_verb(group, method, params, options)).to_wire())
        return result | {"content": [_linked(group, server, block) for block in result.get("content") or ()]}
    await anyio.lowlevel.checkpoint()
    match method:
        case "tools/list":
            return types.ListToolsResult(tools=group.tools).to_wire()
        case "prompts/list":
            return types.ListPromptsResult(prompts=await group.list_prompts()).to_wire()
        case "resources/list":
            return types.ListResourcesResult(resources=await group.list_resources()).to_wire()
        case "resources/templates/list":
            return types.ListResourceTemplatesResult(resource_templates=await group.list_resource_templates()).to_wire()
        case "ping":
            return {}
    raise UnsupportedError(f"Method not found: a group has no {method}; use group.client(name)")


def _linked(group: ClientGroup, server: str, block: JsonObject) -> JsonObject:
    """A link is given the URI by which the same session can read it."""
    is_link = block.get("type") == "resource_link"
    return block | {"uri": group.resource_uri(server, block["uri"])} if is_link else block


def _contained(on_progress: Any) -> Any:
    """In the SDK, a progress callback that raises does not fail its call."""

    async def report(progress: float, total: float | None, message: str | None) -> None:
        try:
            await on_progress(progress, total, message)
        except Exception:
            logger.exception("A progress callback raised")

    return report
