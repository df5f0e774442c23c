"""One start of a `ScriptedServer`: messages and the time go in; messages and faults come out."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from sansmcp_core.machine.io import Message
from sansmcp_core.protocol.errors import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, UNSUPPORTED_PROTOCOL_VERSION
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.revisions import (
    CLIENT_CAPABILITIES_KEY,
    LEGACY,
    MODERN,
    PROTOCOL_VERSION_KEY,
    RELATED_TASK_KEY,
    SINCE_2025_11,
    SUBSCRIPTION_ID_KEY,
)

from .jobs import TASKS, ScriptedJob
from .steps import (
    Ask,
    Crash,
    Delay,
    Error,
    Garbage,
    HangUp,
    Notify,
    Progress,
    Raw,
    Reply,
    Respond,
    ScriptStep,
    Silence,
    Task,
)

if TYPE_CHECKING:
    from .server import ScriptedServer


FORM = {"type": "object", "properties": {"name": {"type": "string"}}}
PROMPT = [{"role": "user", "content": {"type": "text", "text": "Say hello."}}]
QUESTIONS: dict[str, Json] = {
    "elicitation": {"method": "elicitation/create", "params": {"message": "Your name?", "requestedSchema": FORM}},
    "sampling": {"method": "sampling/createMessage", "params": {"messages": PROMPT, "maxTokens": 16}},
    "roots": {"method": "roots/list"},
}
# A change, and the key of the filter that asks for it.
CHANGES = {
    "notifications/tools/list_changed": "toolsListChanged",
    "notifications/prompts/list_changed": "promptsListChanged",
    "notifications/resources/list_changed": "resourcesListChanged",
    "notifications/resources/updated": "resourceSubscriptions",
}


class ServerOutput(NamedTuple):
    """`about` is the id of the request that it goes with, if any. `last` says that nothing more does.

    `over_http` takes the place of `what` where a status can still be given.
    """

    what: Message | Garbage | HangUp | Crash
    about: str | int | None = None
    last: bool = False
    over_http: Respond | None = None


class ScriptedConversation:
    """Call `receive` with each message and `tick` at `deadline`, then drain `poll`. Nothing follows a `Crash`."""

    def __init__(self, server: ScriptedServer, now: float) -> None:
        self.revision: str | None = None  # of the latest handshake or modern request that it accepted
        self.closed = False
        self.on_start: Callable[[Message], object] = lambda request: None  # hears of each request that it begins
        self._server = server
        self._now = now
        self._ready_at = now + server.startup
        self._unread: deque[Message] = deque()
        self._outputs: deque[ServerOutput] = deque()
        self._jobs: dict[str | int, ScriptedJob] = {}
        self._tasks: dict[str | int, ScriptedJob] = {}
        self._questions = 0
        self._subscribed: set[str] = set()
        self._probed = self._initialized = False

    @property
    def deadline(self) -> float | None:
        if self._unread:
            return self._ready_at
        return min((job.wake for job in self._jobs.values() if job.wake is not None), default=None)

    def poll(self) -> ServerOutput | None:
        return self._outputs.popleft() if self._outputs else None

    def receive(self, message: Message, now: float) -> None:
        if not self.closed:
            self._server.received.append(message)
            self._unread.append(message)
            self.tick(now)

    def tick(self, now: float) -> None:
        self._now = now
        while self._unread and now >= self._ready_at:
            self._read(self._unread.popleft())
        while due := [job for job in self._jobs.values() if job.wake is not None and job.wake <= now]:
            self._run(min(due, key=lambda job: job.wake or 0))

    def cancel(self, id: Any) -> None:
        """Stop work on a request, as when its modern HTTP response is closed."""
        if (job := self._jobs.pop(id, None)) is not None and job.ran is not None:
            job.ran.cancelled = True

    def close(self) -> None:
        self.closed = True
        self._jobs.clear()
        self._unread.clear()

    def notify(self, method: str, params: Mapping[str, Any] | None = None) -> None:
        uri, key = (params or {}).get("uri"), CHANGES.get(method)
        if self.revision in LEGACY and not self.closed and (key != "resourceSubscriptions" or uri in self._subscribed):
            self._say(None, method, params)
        for job in self._jobs.values():
            wanted = (job.params.get("notifications") or {}).get(key) if job.method == "subscriptions/listen" else None
            if wanted is True or (wanted and uri in wanted):
                meta = {**(params or {}).get("_meta", {}), SUBSCRIPTION_ID_KEY: job.id}
                self._say(job.id, method, {**(params or {}), "_meta": meta})

    def _read(self, message: Message) -> None:
        method, params, probe = message.get("method"), message.get("params") or {}, self._server.probe
        if self._probed and probe == "die_later":
            self._crash(Crash(1, "ValidationError: server/discover is no ClientRequest"))
        elif self._probed and probe == "hang":
            return
        elif method is None:
            self._take_answer(message.get("id"), message.get("result", {"error": message.get("error")}))
        elif "id" in message:
            self.on_start(message)
            self._start(ScriptedJob(message["id"], method, params, self.revision or ""))
        elif method == "notifications/initialized":
            self._initialized = self.revision in LEGACY
        elif method == "notifications/cancelled":
            self.cancel(params.get("requestId"))

    def _start(self, job: ScriptedJob) -> None:
        self._jobs[job.id] = job
        if refusal := self._admit(job) or self._server._plan(job):
            job.steps = deque([refusal])
        self._run(job)

    def _admit(self, job: ScriptedJob) -> ScriptStep | None:
        """Settle the revision of a request, or say how it is refused."""
        server = self._server
        legacy = [each for each in server.revisions if each in LEGACY]
        modern = len(legacy) < len(server.revisions)
        wanted = (job.params.get("_meta") or {}).get(PROTOCOL_VERSION_KEY)
        if job.method == "initialize":
            wanted = job.params.get("protocolVersion")
            if legacy:
                self.revision = job.revision = wanted if wanted in legacy else legacy[-1]
                return None
        elif modern and wanted in MODERN and wanted in server.revisions:
            self.revision = job.revision = wanted
            return None
        elif not modern and job.method == "server/discover":
            self._probed = True
            ways: dict[str, ScriptStep] = {"error": Error(METHOD_NOT_FOUND, "Method not found"), "die": Crash()}
            return ways.get(server.probe, Silence())
        elif legacy and not (modern and wanted):
            early = not self._initialized and job.method != "ping"
            return Error(INVALID_REQUEST, "The server is not initialized") if early else None
        data = {"supported": list(server.revisions), "requested": str(wanted)}
        return Error(UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version", data)

    def _run(self, job: ScriptedJob) -> None:
        """Take steps up to the first that waits or ends."""
        job.wake = None
        while True:
            match job.steps.popleft() if job.steps else Reply():
                case Reply(result):
                    return self._reply(job, result)
                case Error() as error:
                    return self._fail(job, error)
                case Raw(message):
                    return self._end(job, _with_id(message, job))
                case Respond(status, body):
                    over_http = Respond(status, body if isinstance(body, str) else _with_id(body, job))
                    return self._fail(job, Error(message=f"Status {status}"), over_http)
                case HangUp() as step:
                    return self._end(job, step)
                case Crash() as step:
                    return self._crash(step)
                case Silence():
                    return None
                case Delay(seconds):
                    job.wake = self._now + seconds
                    return None
                case Ask(listed=listed, with_state=with_state):
                    if listed or (job.revision in MODERN and job.poll_ms is None):
                        questions = [{**(QUESTIONS[q] if isinstance(q, str) else q)} for q in listed]
                        return self._ask(job, questions, with_state)
                case Task(poll_seconds):
                    self._detach(job, poll_seconds)
                case Progress(progress, total, text):
                    token = (job.params.get("_meta") or {}).get("progressToken")
                    given = {"progressToken": token, "progress": progress, "total": total, "message": text}
                    if token is not None:
                        self._say(job.id, "notifications/progress", {k: v for k, v in given.items() if v is not None})
                case Notify(method, params) if method in CHANGES:
                    self._server.notify(method, params)
                case Notify(method, params):
                    self._say(job.id, method, params)
                case Garbage() as step:
                    self._outputs.append(ServerOutput(step, job.id))

    def _reply(self, job: ScriptedJob, given: Mapping[str, Any] | str | None) -> None:
        result: Mapping[str, Any] | Error
        if given is None and job.method == "subscriptions/listen" and job.revision in MODERN:
            honored = {"notifications": job.params.get("notifications"), "_meta": {SUBSCRIPTION_ID_KEY: job.id}}
            self._say(job.id, "notifications/subscriptions/acknowledged", honored)
            return
        if given is None and job.method.startswith("tasks/") and job.revision in SINCE_2025_11:
            self._serve_task(job)
            return
        if job.method == "resources/subscribe":
            self._subscribed.add(job.params["uri"])
        elif job.method == "resources/unsubscribe":
            self._subscribed.discard(job.params["uri"])
        if isinstance(given, str):
            result = {"content": [{"type": "text", "text": given}]}
        else:
            result = self._server._result(job) if given is None else given
        if isinstance(result, Error):
            self._fail(job, result)
        else:
            kind = {"resultType": "complete"} if job.revision in MODERN else {}
            self._end(job, {"jsonrpc": "2.0", "id": job.id, "result": {**kind, **result}})

    def _fail(self, job: ScriptedJob, error: Error, over_http: Respond | None = None) -> None:
        member = {"code": error.code, "message": error.message} | ({} if error.data is None else {"data": error.data})
        self._end(job, {"jsonrpc": "2.0", "id": job.id, "error": member}, over_http)

    def _ask(self, job: ScriptedJob, questions: list[Json], with_state: bool) -> None:
        names = [f"q{self._questions + number + 1}" for number in range(len(questions))]
        self._questions += len(questions)
        asked = dict(zip(names, questions, strict=True))
        if job.revision in MODERN and job.poll_ms is None:
            round_ = {"resultType": "input_required"}
            if with_state or not asked:
                round_["requestState"] = self._server._suspend(job)
            else:  # the name of an answer is then all that leads back to the job
                asked[self._server._suspend(job, by_answer=True)] = asked.pop(names[-1])
            self._reply(job, {**round_, "inputRequests": asked} if asked else round_)
            return
        job.unanswered = asked
        for name, question in asked.items() if job.revision in LEGACY else ():
            if job.poll_ms is not None:
                question["params"] = {**question.get("params", {}), "_meta": {RELATED_TASK_KEY: {"taskId": job.id}}}
            self._outputs.append(ServerOutput({"jsonrpc": "2.0", "id": name, **question}, job.id))

    def _take_answer(self, name: Any, answer: Any) -> None:
        for job in [job for job in self._jobs.values() if name in job.unanswered]:
            del job.unanswered[name]
            job.answers.append(answer)
            if not job.unanswered:
                self._run(job)

    def _detach(self, job: ScriptedJob, poll_seconds: float) -> None:
        """Answer with a task's handle, and go on under the task's id."""
        declared = (job.params.get("_meta") or {}).get(CLIENT_CAPABILITIES_KEY) or {}
        if job.poll_ms is None and ("task" in job.params or TASKS in declared.get("extensions", ())):
            request = ScriptedJob(job.id, job.method, job.params, job.revision)
            job.id = f"task-{len(self._server.received)}-{len(self._tasks)}"
            job.poll_ms = round(poll_seconds * 1000)
            self._jobs[job.id] = self._tasks[job.id] = job
            handle = job.as_task()
            self._reply(request, {"resultType": "task", **handle} if job.revision in MODERN else {"task": handle})

    def _serve_task(self, job: ScriptedJob) -> None:
        task = self._tasks.get(job.params.get("taskId", ""))
        if task is None:
            return self._fail(job, Error(INVALID_PARAMS, "Unknown task"))
        if job.method == "tasks/result":
            if task.outcome is not None:
                self._end(job, {**task.outcome, "id": job.id})
            return None  # or else when the task ends
        if job.method == "tasks/cancel":
            self.cancel(task.id)
        for name, answer in job.params.get("inputResponses", {}).items():
            self._take_answer(name, answer)
        if job.id in self._jobs:  # the steps that an answer set going may have crashed
            self._reply(job, task.as_task() if job.method == "tasks/get" or job.revision in LEGACY else {})
        return None

    def _say(self, about: str | int | None, method: str, params: Mapping[str, Any] | None) -> None:
        message = {"jsonrpc": "2.0", "method": method} | ({} if params is None else {"params": dict(params)})
        self._outputs.append(ServerOutput(message, about))

    def _end(self, job: ScriptedJob, what: Message | HangUp, over_http: Respond | None = None) -> None:
        del self._jobs[job.id]
        if job.poll_ms is None or isinstance(what, HangUp):
            self._outputs.append(ServerOutput(what, job.id, last=True, over_http=over_http))
            return
        job.outcome = what
        for waiter in list(self._jobs.values()):
            if waiter.method == "tasks/result" and waiter.params["taskId"] == job.id:
                self._end(waiter, {**what, "id": waiter.id})

    def _crash(self, crash: Crash) -> None:
        self.close()
        self._outputs.append(ServerOutput(crash))


def _with_id(message: Mapping[str, Any], job: ScriptedJob) -> Json:
    return {key: job.id if value is ... else value for key, value in message.items()}
