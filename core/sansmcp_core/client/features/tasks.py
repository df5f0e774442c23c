"""Tasks in both designs: that of 2025-11-25, and the extension `io.modelcontextprotocol/tasks` of the modern era."""

from __future__ import annotations

from math import inf
from typing import Any

from sansmcp_core import models
from sansmcp_core.client.calls import resolve, send
from sansmcp_core.client.exchange import exchange
from sansmcp_core.client.input_required.rounds import ask, encode_responses, hand_over
from sansmcp_core.client.runner import Runner
from sansmcp_core.client.shared import Shared
from sansmcp_core.client.version_gating.sending import encode_params, gate
from sansmcp_core.models import codec
from sansmcp_core.protocol.call import BuiltIn, Steps
from sansmcp_core.protocol.errors import (
    CallCancelledError,
    InputRequiredError,
    ProtocolError,
    ServerError,
    UnsupportedError,
    excerpt,
)
from sansmcp_core.protocol.extensions import Extension
from sansmcp_core.protocol.jsonrpc import Json, quote, server_error
from sansmcp_core.protocol.methods import TASK_REQUESTS

from .polling import Poller, with_trace_context
from .tools import finish

FINAL = ("completed", "failed", "cancelled")


def support(run: Runner[Any], shared: Shared, name: str) -> Steps[Any]:
    """What a 2025-11-25 tool says of tasks."""
    catalogue = shared.catalogue
    if catalogue.get(name) is None:
        yield from catalogue.learn(run, name)
    execution = known.execution if (known := catalogue.get(name)) else None
    return execution.get("taskSupport") if isinstance(execution, dict) else None


def run_legacy(run: Runner[Any], shared: Shared, params: Json) -> Steps[Json]:
    raw = yield from _create_legacy(run, shared, params)
    return (yield from _follow(run, shared, raw["task"], owned=True)) if raw.get("task") is not None else raw


def _create_legacy(run: Runner[Any], shared: Shared, params: Json) -> Steps[Json]:
    """Cancelling must wait for the handle, so the request is made by a call that outlives this one."""

    def create(child: Runner[Json]) -> Steps[Json]:
        child.deadline.stop()  # the caller's deadline applies, which progress and questions renew
        child.admit = run.admit
        return (yield from exchange(child, "tools/call", {**params, "task": {}}))

    def cancel_when_known() -> None:
        task = child.call.result().get("task") if child.call.error is None else None
        if isinstance(task, dict):
            _cancel(child, task.get("taskId"))

    child = shared.runners.spawn(
        create, "tools/call", run.deadline.seconds, parent=run, idempotent=run.request.idempotent
    )
    try:
        yield from run.join(child)
    except GeneratorExit:
        run.count_as_own(child)
        if child.is_in_flight:
            child.leave_parent()
            child.when_done(cancel_when_known)
        else:
            child.abort(CallCancelledError("The call has ended"), None)
        raise
    run.count_as_own(child)
    run.deadline.renew()
    return child.call.result()


@BuiltIn
def _run_modern(run: Runner[Any], shared: Shared, raw: Json) -> Steps[Json]:
    if run.request.method != "tools/call":
        raise ProtocolError(f"The result of {run.request.method} has the resultType 'task', which only tools/call may")
    return (yield from _follow(run, shared, raw, owned=True))


EXTENSION = Extension(
    "io.modelcontextprotocol/tasks",
    methods=tuple(TASK_REQUESTS.values()),
    result_types={"task": _run_modern},
)


def _cancel(run: Runner[Any], task_id: Any) -> None:
    if isinstance(task_id, str) and (run.connection.modern or run.connection.offers("tasks.cancel")):
        run.post("tasks/cancel", with_trace_context(run, {"taskId": task_id}))


def _follow(run: Runner[Any], shared: Shared, task: Any, *, owned: bool) -> Steps[Json]:
    """Poll to the end, and return the raw result. An `owned` task is cancelled if the call ends before it does."""
    if not isinstance(task, dict) or not isinstance(task_id := task.get("taskId"), str):
        raise ProtocolError(f"The server's task has no id: {quote(task)}")
    poller = Poller(run, task_id, just_polled=not owned)
    shared.known_tasks.follow(task_id, run, poller.hurry)
    try:
        return (yield from (_poll_modern if run.connection.modern else _poll_legacy)(run, shared, poller, task))
    except BaseException as error:
        is_still_wanted = poller.gave_up or isinstance(error, InputRequiredError)
        if owned and not is_still_wanted and task.get("status") not in FINAL:
            _cancel(run, task_id)
        raise
    finally:
        shared.known_tasks.unfollow(task_id)


def _cancelled(task: Json) -> CallCancelledError:
    said = task.get("statusMessage")
    return CallCancelledError("The task was cancelled" + (f": {excerpt(said)}" if isinstance(said, str) else ""))


def _poll_legacy(run: Runner[Any], shared: Shared, poller: Poller, task: Json) -> Steps[Json]:
    """`tasks/result` blocks and carries the task's questions, while polling goes on to show that it is alive."""
    task_id = task["taskId"]

    def collect(child: Runner[Json]) -> Steps[Json]:
        child.deadline.stop()
        return (yield from Poller(child, task_id).request("tasks/result"))

    collector: Runner[Json] | None = None
    try:
        while (status := task.get("status")) != "cancelled":
            if status in FINAL and not (collector and collector.call.done):
                # Ask even if a request for it is open: the server may check the task for that one only now and then.
                return (yield from poller.request("tasks/result"))
            if collector is None and status == "input_required":
                collector = shared.runners.spawn(collect, "tasks/result", inf, parent=run)
            yield from poller.pause(task, unless=collector)
            if collector is not None and collector.call.done:
                return collector.call.result()
            yield from poller.refresh(task)
    finally:
        if collector is not None:
            collector.abort(CallCancelledError("The call has ended"), None)
    raise _cancelled(task)


def _open_questions(task: Json) -> Json:
    asked = task.get("inputRequests") if task.get("status") == "input_required" else None
    return asked if isinstance(asked, dict) else {}


def _deliver(poller: Poller, task: Json, responses: Json) -> Steps[None]:
    try:
        yield from poller.request("tasks/update", {"inputResponses": responses})
    except ServerError:
        # The refusal is harmless if an earlier try got through, or if the task moved on while a person was thinking.
        if poller.gave_up:
            raise
        yield from poller.refresh(task)
        if responses.keys() & _open_questions(task).keys():
            raise
    poller.hurry()


def _poll_modern(run: Runner[Any], shared: Shared, poller: Poller, task: Json) -> Steps[Json]:
    task_id = task["taskId"]
    answered: set[str] = set()  # polls repeat a question even after its answer
    if task.get("status") in FINAL and not task.keys() & {"result", "error"}:
        yield from poller.refresh(task)  # a caller's handle has the status, but not the result
    while (status := task.get("status")) not in FINAL:
        asked = _open_questions(task)
        answered.update(key for key in asked if shared.known_tasks.is_answered(task_id, key))
        if fresh := {key: each for key, each in asked.items() if key not in answered}:
            if not run.request.answer_inputs:
                raise hand_over({"resultType": "input_required", "inputRequests": fresh}, task_id)
            responses = yield from ask(run, fresh)
            answered.update(fresh)
            yield from _deliver(poller, task, responses)
        if task.get("status") not in FINAL:
            yield from poller.pause(task)
            yield from poller.refresh(task)
    if status == "cancelled":
        raise _cancelled(task)
    if status == "failed":
        raise server_error(task.get("error") or task.get("statusMessage") or "The task failed")
    if not isinstance(result := task.get("result"), dict):
        raise ProtocolError(f"The completed task has no result: {quote(task)}")
    return result


# The procedures for a caller who holds the handle.


@BuiltIn
def start_task(run: Runner[Any], shared: Shared) -> Steps[Any]:
    yield from run.connected()
    method = gate(run)
    params = encode_params(run, method)
    assert params is not None
    task = None
    if run.connection.has_legacy_tasks and (yield from support(run, shared, params["name"])) in (
        "optional",
        "required",
    ):
        raw = yield from _create_legacy(run, shared, params)
        task = raw.get("task")
    else:
        raw = yield from resolve(
            run, shared, method, params, (yield from send(run, shared, method, params)), keep="task"
        )
        task = raw if run.connection.modern and raw.get("resultType") == "task" else None
    if task is None:
        return (yield from finish(run, shared, method, params["name"], raw))
    run.connection.assume(EXTENSION)
    return _read_task(task)


def _read_task(raw: Any) -> Any:
    try:
        return codec.structure(raw, models.Task)
    except codec.ShapeError as flaw:
        raise ProtocolError(f"The server's task is malformed: {flaw}", raw) from None


@BuiltIn
def get_task(run: Runner[Any], shared: Shared) -> Steps[Any]:
    return _read_task((yield from _about_task(run)))


@BuiltIn
def cancel_task(run: Runner[None], shared: Shared) -> Steps[None]:
    yield from _about_task(run)


@BuiltIn
def update_task(run: Runner[None], shared: Shared) -> Steps[None]:
    yield from run.connected()
    params = run.request.params
    responses = encode_responses(params["inputResponses"], run.connection.revision)
    yield from _about_task(run, {"inputResponses": responses})
    for key in params["inputResponses"]:
        shared.known_tasks.note_answer(params["taskId"], key)


def _about_task(run: Runner[Any], more: Json | None = None) -> Steps[Json]:
    params = yield from _task_params(run)
    return (yield from exchange(run, run.request.method, {**params, **(more or {})}))


def _task_params(run: Runner[Any]) -> Steps[Json]:
    """Once connected, and if the request's method may be used."""
    yield from run.connected()
    if not run.connection.config.tasks and run.request.method not in run.connection.methods:
        raise UnsupportedError(f"Method not found: {run.request.method} needs `tasks` switched on")
    return encode_params(run, gate(run)) or {}


def wait_task(run: Runner[Any], shared: Shared, tool: str | None) -> Steps[Any]:
    params = yield from _task_params(run)
    task = yield from Poller(run, params["taskId"]).request("tasks/get", params)
    raw = yield from _follow(run, shared, {**task, "taskId": params["taskId"]}, owned=False)
    return (yield from finish(run, shared, run.connection.method("tools/call"), tool, raw))
