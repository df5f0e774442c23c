"""A server that does as it is told. It shares no codec with the client, so it does not share its mistakes."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sansmcp_core.machine.io import Message
from sansmcp_core.protocol.checks import check_choice
from sansmcp_core.protocol.errors import INVALID_PARAMS, METHOD_NOT_FOUND, UsageError
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.revisions import LATEST, MODERN, ONLY_2025_11, REVISIONS, SINCE_2025_03, SINCE_2025_06

from .conversation import ScriptedConversation
from .jobs import TASKS, Ran, ScriptedJob
from .steps import Behaviour, Error, ScriptStep, Task

PROBES = ("error", "ignore", "die", "die_later", "hang")
CACHEABLE = ("server/discover", "tools/list", "prompts/list", "resources/list", "resources/templates/list")


class ScriptedServer:
    """A server of the given revisions (by default the latest), with no I/O and no clock.

    `tools` maps a name to a function of its arguments, or to a behaviour for every call; the default is one tool,
    `echo`. `definitions` adds members such as "inputSchema" to a tool's listing. `script` holds the behaviours of the
    next tool calls, or of the next requests by method. `resources` and `prompts` map a URI or a name to its text.

    A server with no modern revision meets `server/discover` as `probe` says: "error", "ignore", "die", "die_later" (on
    the next message) or "hang". Each start reads nothing for `startup` seconds.
    """

    def __init__(
        self,
        *revisions: str,
        tools: Mapping[str, Callable[..., Any] | Behaviour] | None = None,
        definitions: Mapping[str, Mapping[str, Any]] | None = None,
        script: Sequence[Behaviour] | Mapping[str, Sequence[Behaviour]] = (),
        resources: Mapping[str, str] | None = None,
        prompts: Mapping[str, str] | None = None,
        probe: str = "error",
        startup: float = 0.0,
        ttl_ms: int = 0,
    ) -> None:
        for revision in revisions:
            check_choice("A revision", revision, REVISIONS)
        check_choice("probe", probe, PROBES)
        self.revisions = sorted(revisions or (LATEST,))
        self.tools = dict({"echo": ()} if tools is None else tools)
        self.definitions = dict(definitions or {})
        self.resources = dict(resources or {})
        self.prompts = dict(prompts or {})
        self.probe = probe
        self.startup = startup
        self.ttl_ms = ttl_ms
        self.received: list[Message] = []
        self.ran: list[Ran] = []
        self.conversations: list[ScriptedConversation] = []
        self._script: dict[str, deque[tuple[ScriptStep, ...]]] = {}
        self._suspended: dict[str, ScriptedJob] = {}  # by request state, which outlives a process as a signed one would
        for tool in self.tools.values():
            if not callable(tool) or tool in ScriptStep.__subclasses__():  # a step without parentheses is callable
                _steps(tool)  # type: ignore[arg-type]
        for method, behaviours in (script if isinstance(script, Mapping) else {"tools/call": script}).items():
            if not isinstance(behaviours, list | tuple):
                raise UsageError(f"A script is a list with one behaviour for each request, not {behaviours!r}")
            for behaviour in behaviours:
                self.script(behaviour, method)

    def script(self, behaviour: Behaviour, method: str = "tools/call") -> None:
        """Queue the behaviour for one more request of this method."""
        self._script.setdefault(method, deque()).append(_steps(behaviour))

    def notify(self, method: str, params: Mapping[str, Any] | None = None) -> None:
        """Send a notification in every open conversation. In the modern era only those that listen for it get it."""
        for conversation in self.conversations:
            conversation.notify(method, params)

    def connect(self, now: float) -> ScriptedConversation:
        """One start of the server: a process, an HTTP session or a peer."""
        self.conversations.append(ScriptedConversation(self, now))
        return self.conversations[-1]

    # What a conversation asks of its server

    def _plan(self, job: ScriptedJob) -> Error | None:
        """Give a new request its steps, and note a tool call in the journal."""
        params, earlier = job.params, None
        answered = [name for name in params.get("inputResponses") or () if name in self._suspended]
        if "requestState" in params or answered:
            earlier = self._suspended.get(params["requestState"] if "requestState" in params else answered[0])
            if earlier is None or _subject(earlier) != _subject(job):
                return Error(INVALID_PARAMS, "This requestState was not issued for this request")
            job.steps, job.round = deque(earlier.steps), earlier.round + 1
            job.answers += (params.get("inputResponses") or {}).values()
        elif queued := self._script.get(job.method):
            job.steps = deque(queued.popleft())
        elif job.method == "tools/call" and not callable(tool := self.tools.get(params.get("name", ""), ())):
            job.steps = deque(_steps(tool))
        if job.method == "tools/call" and (job.steps or earlier or params.get("name") in self.tools):
            job.ran = Ran(params.get("name", ""), params.get("arguments") or {}, job.round, job.answers)
            self.ran.append(job.ran)
        return None

    def _suspend(self, job: ScriptedJob, *, by_answer: bool = False) -> str:
        """What the client must send back for the job to go on: a request state, or the name of an answer."""
        number = len(self._suspended) + 1
        state = f"round{number}" if by_answer else f'state {number} é"\\\n'  # opaque, and awkward to carry
        self._suspended[state] = job
        return state

    def _result(self, job: ScriptedJob) -> Json | Error:
        """The usual reply."""
        result = self._own_result(job.method, job.params, job.revision)
        if job.revision in MODERN and isinstance(result, dict) and job.method in (*CACHEABLE, "resources/read"):
            result |= {"ttlMs": self.ttl_ms, "cacheScope": "private"}
        return result

    def _own_result(self, method: str, params: Json, revision: str) -> Json | Error:
        name, uri, modern = params.get("name"), params.get("uri"), revision in MODERN
        info = {"name": "scripted", "version": "1"}
        match method:
            case "tools/call" if name in self.tools:
                return self._run_tool(name, params.get("arguments") or {}, revision)
            case "prompts/get" if name in self.prompts:
                return {"messages": [{"role": "user", "content": {"type": "text", "text": self.prompts[name]}}]}
            case "resources/read" if uri in self.resources:
                return {"contents": [{"uri": uri, "text": self.resources[uri]}]}
            case "tools/call" | "prompts/get":
                return Error(INVALID_PARAMS, f"Unknown name: {name}")
            case "resources/read":
                return Error(INVALID_PARAMS if modern else -32002, f"Resource not found: {uri}")
            case "tools/list":
                return {"tools": [self._definition(each, revision) for each in self.tools]}
            case "prompts/list":
                return {"prompts": [{"name": each} for each in self.prompts]}
            case "resources/list":
                return {"resources": [{"uri": each, "name": each} for each in self.resources]}
            case "resources/templates/list":
                return {"resourceTemplates": []}
            case "completion/complete":
                return {"completion": {"values": []}}
            case "server/discover" if modern:
                meta = {"io.modelcontextprotocol/serverInfo": info}
                return {
                    "supportedVersions": list(self.revisions),
                    "capabilities": self._capabilities(revision),
                    "_meta": meta,
                }
            case "initialize" if not modern:
                return {"protocolVersion": revision, "capabilities": self._capabilities(revision), "serverInfo": info}
            case "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe" if not modern:
                return {}
        return Error(METHOD_NOT_FOUND, "Method not found")

    def _run_tool(self, name: str, arguments: Json, revision: str) -> Json:
        tool = self.tools[name]
        try:
            value = tool(**arguments) if callable(tool) else arguments
            text = value if isinstance(value, str) else json.dumps(value)
        except Exception as error:
            return {"content": [{"type": "text", "text": f"{type(error).__name__}: {error}"}], "isError": True}
        result: Json = {"content": [{"type": "text", "text": text}]}
        if isinstance(value, dict) and revision in SINCE_2025_06:
            result["structuredContent"] = value
        return result

    def _definition(self, name: str, revision: str) -> Json:
        tool: Json = {"name": name, "inputSchema": {"type": "object"}}
        if revision in ONLY_2025_11 and self._is_task(name):
            tool["execution"] = {"taskSupport": "required"}
        return {**tool, **self.definitions.get(name, {})}

    def _is_task(self, name: str) -> bool:
        return not callable(tool := self.tools[name]) and any(isinstance(step, Task) for step in _steps(tool))

    def _capabilities(self, revision: str) -> Json:
        declared: Json = {kind: {"listChanged": True} for kind in ("tools", "prompts", "resources")}
        declared["resources"]["subscribe"] = True
        declared["logging"] = {}
        if revision in SINCE_2025_03:
            declared["completions"] = {}
        if revision in MODERN and any(map(self._is_task, self.tools)):
            declared["extensions"] = {TASKS: {}}
        elif revision in ONLY_2025_11 and any(map(self._is_task, self.tools)):
            declared["tasks"] = {"cancel": {}, "requests": {"tools": {"call": {}}}}
        return declared


def _subject(job: ScriptedJob) -> list[Any]:
    return [job.method, *(job.params.get(key) for key in ("name", "uri", "arguments"))]


def _steps(behaviour: Behaviour) -> tuple[ScriptStep, ...]:
    steps = tuple(behaviour) if isinstance(behaviour, list | tuple) else (behaviour,)
    for step in steps:
        if not isinstance(step, ScriptStep):
            raise UsageError(f"A behaviour is made of steps, such as steps.Delay(5), not {step!r}")
    return steps
