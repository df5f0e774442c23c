"""One revision's results, errors and capabilities in the words of another.

The codec knows which members each revision has. It leaves out what is only detail, fills in what is required, and
refuses the rest, so that is put in words here first. What it cannot read at all is passed on as it came: the bridge
is no judge of a server.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sansmcp_core import models
from sansmcp_core.models import codec
from sansmcp_core.protocol.errors import (
    HEADER_MISMATCH,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    UNSUPPORTED_PROTOCOL_VERSION,
    URL_ELICITATION_REQUIRED,
    MCPError,
    ServerError,
    ToolRefusedError,
    UnsupportedError,
    UsageError,
)
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.methods import CLIENT_REQUESTS, Method
from sansmcp_core.protocol.numbers import read_exactly, write_exactly
from sansmcp_core.protocol.revisions import (
    MODERN,
    ONLY_2025_11,
    RELATED_TASK_KEY,
    SERVER_INFO_KEY,
    SINCE_2025_03,
    SINCE_2025_06,
    SINCE_2025_11,
)
from sansmcp_core.server.invocation import OpenRequest
from sansmcp_core.server.offer import RESOURCE_NOT_FOUND

TASKS = "io.modelcontextprotocol/tasks"
MODERN_MEMBERS = ("resultType", "ttlMs", "cacheScope")


def without(value: Json, *keys: str) -> Json:
    return {key: member for key, member in value.items() if key not in keys}


def without_meta(value: Json, *keys: str) -> Json:
    """`value` without these members of its `_meta`, and with no `_meta` if they were all of it."""
    if type(meta := value.get("_meta")) is not dict or meta.keys().isdisjoint(keys):
        return value
    return {**value, "_meta": rest} if (rest := without(meta, *keys)) else without(value, "_meta")


def fitted(value: Json, revision: str, shape: Any) -> Json:
    try:
        return codec.unstructure(value, revision, as_type=shape)
    except (UsageError, UnsupportedError):
        return value


def _each(value: Json, key: str, change: Callable[[Json, str], Json], revision: str) -> Json:
    """`value` with `change` applied to each object in its list `key`."""
    if type(items := value.get(key)) is not list:
        return value
    return {**value, key: [change(item, revision) if type(item) is dict else item for item in items]}


# Capabilities. The bridge follows a server's tasks to their results itself, so neither side hears of the other's.


def _without_tasks(capabilities: Json) -> Json:
    declared = {key: value for key, value in capabilities.items() if value is not None and key != "tasks"}
    if type(extensions := declared.pop("extensions", None)) is dict and (others := without(extensions, TASKS)):
        declared["extensions"] = others
    return declared


def client_capabilities(declared: Json, revision: str) -> Json:
    """What a client of this revision can really answer."""
    declared = _without_tasks(declared)
    if revision not in SINCE_2025_06:
        declared.pop("elicitation", None)
    if revision not in SINCE_2025_11:
        declared |= {kind: {} for kind in ("sampling", "elicitation") if kind in declared}
    return declared


def introduction(said: Json, server_info: Json, revision: str) -> Json:
    """The result of `initialize` or `server/discover`, from what the server has `said` in either."""
    capabilities = _without_tasks(said["capabilities"])
    if revision not in SINCE_2025_03:
        capabilities.pop("completions", None)
    own = without(said, *MODERN_MEMBERS, "protocolVersion", "serverInfo", "supportedVersions")
    own["capabilities"] = capabilities
    if revision in MODERN:
        return own | {"supportedVersions": list(MODERN), "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    return own | {"protocolVersion": revision, "serverInfo": fitted(server_info, revision, models.Implementation)}


# Results


def result_for(method: Method, result: Json, source: str | None, revision: str) -> Json:
    """Translate a result from the revision `source` to `revision`."""
    result = without_meta(result, RELATED_TASK_KEY, *(() if revision in MODERN else (SERVER_INFO_KEY,)))
    if method.name == "tools/list":
        result = _each(result, "tools", _tool, revision)
    if source == revision:
        return result
    if method.name == "tools/call":
        result = _tool_result(result, revision)
    elif method.name == "prompts/get":
        result = _each(result, "messages", _message, revision)
    # These come first, since the codec may give up on the rest.
    if revision not in MODERN:
        result = without(result, *MODERN_MEMBERS)
    else:
        result = ({"ttlMs": 0, "cacheScope": "private"} if method.cacheable else {}) | result
        result["resultType"] = "complete"
    return fitted(result, revision, method.result_type or models.Result)


def _tool(tool: Json, revision: str) -> Json:
    return without(tool, "execution") if "execution" in tool else tool


def _tool_result(result: Json, revision: str) -> Json:
    result = _each(result, "content", block_for, revision)
    if "structuredContent" not in result or revision in MODERN:
        return result
    structured, content = result["structuredContent"], result.get("content") or []
    if (revision in SINCE_2025_06 and type(structured) is dict) or type(content) is not list:
        return result
    # A server should repeat its structured content as text, but may give only a summary.
    text = write_exactly(structured, ensure_ascii=False)
    if structured is not None and not any(_repeats(block, structured) for block in content):
        content = [*content, {"type": "text", "text": text}]
    return without(result, "structuredContent") | {"content": content}


def _repeats(block: Any, structured: Any) -> bool:
    """Whether a block says all that the structured content does. SDKs box a plain value as {"result": value}."""
    if type(block) is not dict or type(text := block.get("text")) is not str:
        return False
    values = [structured, *(structured.values() if type(structured) is dict and [*structured] == ["result"] else ())]
    try:
        return text in values or read_exactly(text) in values
    except (ValueError, RecursionError):
        return False


def _message(message: Json, revision: str) -> Json:
    content = message.get("content")
    return {**message, "content": block_for(content, revision)} if type(content) is dict else message


def block_for(block: Json, revision: str) -> Json:
    """The block or, if the revision lacks its kind, a text block that describes it."""
    kind = block.get("type")
    if kind == "audio" and revision not in SINCE_2025_03:
        text = f"[Audio ({block.get('mimeType')}) was left out: protocol revision {revision} cannot carry it]"
    elif kind == "resource_link" and revision not in SINCE_2025_06:
        about = "".join(f" ({block[key]})" for key in ("mimeType", "description") if block.get(key))
        text = f"Resource {block.get('title') or block.get('name')}{about}: {block.get('uri')}"
    else:
        return block
    return {"type": "text", "text": text} | {key: block[key] for key in ("annotations",) if key in block}


# Errors


def _meant_by_older_sdk(method: str, code: Any, message: str) -> Any:
    """The official Python SDK 1.x has no code of its own for two errors that a modern client tells by their codes.

    Its words are fixed, and are all that sets them apart. Any other error keeps its code.
    """
    if method == "resources/read" and code == 0 and message.startswith("Unknown resource: "):
        return RESOURCE_NOT_FOUND
    if method not in CLIENT_REQUESTS and (code, message) == (INVALID_PARAMS, "Invalid request parameters"):
        return METHOD_NOT_FOUND
    return code


def error_for(
    request: OpenRequest,
    error: BaseException,
    describe: Callable[[BaseException], str] = str,
    source: str | None = None,
) -> MCPError:
    """What a caller is told of the error that its call ended with. `source` is the server's revision, if known."""
    method, revision = request.method.name, request.revision
    if not isinstance(error, ServerError):
        # The bridge's own errors are sent in words that name the cause and say whether the call may have run.
        if isinstance(error, ToolRefusedError):
            return MCPError(INVALID_PARAMS, str(error))
        is_unknown = isinstance(error, UnsupportedError) and error.message.startswith("Method not found")
        is_refused = isinstance(error, MCPError) and error.may_have_run is False
        return MCPError(METHOD_NOT_FOUND if is_unknown and is_refused else INTERNAL_ERROR, describe(error))
    code, message, data = error.code, error.message, error.data
    if code in (HEADER_MISMATCH, UNSUPPORTED_PROTOCOL_VERSION):
        # These codes are about the bridge's own request. A caller would think that its call had not run, and repeat it.
        return MCPError(INTERNAL_ERROR, f"The server answered the bridge with error {code}: {message}")
    if revision in MODERN and source not in MODERN:
        code = _meant_by_older_sdk(method, code, message)
    if method == "resources/read" and code in (RESOURCE_NOT_FOUND, INVALID_PARAMS) and revision in MODERN:
        code, data = INVALID_PARAMS, {"uri": request.params.uri} if data is None else data
    elif method == "resources/read" and code == INVALID_PARAMS and revision not in MODERN:
        code = RESOURCE_NOT_FOUND if type(data) is dict and "uri" in data else code
    elif code == URL_ELICITATION_REQUIRED and revision not in ONLY_2025_11:
        steps = data.get("elicitations") if type(data) is dict else None
        for step in steps if type(steps) is list else ():
            if type(step) is dict:
                message += f"\n{step.get('message')}: {step.get('url')}"
        code = INTERNAL_ERROR
    return MCPError(code, message, data)
