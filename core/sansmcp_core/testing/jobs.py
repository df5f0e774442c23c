"""A scripted server's work on one request, and how that looks when it runs as a task."""

from collections import deque
from typing import Any

from attrs import Factory, define

from sansmcp_core.machine.io import Message
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.protocol.revisions import MODERN

from .steps import ScriptStep

TASKS = "io.modelcontextprotocol/tasks"
EPOCH = "2026-01-01T00:00:00Z"  # it has no calendar


@define
class Ran:
    """One round of one tool call, as the server began it."""

    name: str
    arguments: Json
    round: int = 0  # above 0 for a modern retry that brings input
    answers: list[Any] = Factory(list)  # to its questions: results, or {"error": ...}
    cancelled: bool = False


@define(eq=False)
class ScriptedJob:
    """A request that has not been answered. Once it is a task, `id` is the task's."""

    id: str | int
    method: str
    params: Json
    revision: str
    steps: deque[ScriptStep] = Factory(deque)
    round: int = 0
    answers: list[Any] = Factory(list)
    unanswered: Json = Factory(dict)  # its open questions, by name
    ran: Ran | None = None
    wake: float | None = None
    poll_ms: int | None = None  # set on a task
    outcome: Message | None = None  # of a task: the reply that the request would have had

    def as_task(self) -> Json:
        """The task as its revision describes one."""
        modern, outcome = self.revision in MODERN, self.outcome
        if self.ran is not None and self.ran.cancelled:
            status = "cancelled"
        elif outcome is not None:
            status = "failed" if "error" in outcome else "completed"
        else:
            status = "input_required" if self.unanswered else "working"
        task: Json = {"taskId": self.id, "status": status, "createdAt": EPOCH, "lastUpdatedAt": EPOCH}
        if not modern:
            return task | {"ttl": None, "pollInterval": self.poll_ms}
        task |= {key: value for key, value in (outcome or {}).items() if key in ("result", "error")}
        asking = {"inputRequests": dict(self.unanswered)} if status == "input_required" else {}
        return task | {"ttlMs": None, "pollIntervalMs": self.poll_ms, **asking}
