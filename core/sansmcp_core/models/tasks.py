"""Requests that outlive their reply: the tasks of 2025-11-25, and those of the later extension."""

from typing import Any, Literal

from sansmcp_core.protocol.revisions import MODERN_ERA, ONLY_2025_11, SINCE_2025_11

from .base import Model, model, tag, wire
from .common import Result
from .listings import PaginatedResult
from .notifications import Notification, NotificationParams
from .params import RequestParams

TaskStatus = Literal["working", "input_required", "completed", "failed", "cancelled"]


@model
class Task(Model):
    """The state of a task, in either design. Durations are in milliseconds."""

    task_id: str
    status: TaskStatus = wire(closed=True)  # an unknown one may or may not be final
    status_message: str | None = None
    created_at: str | None = wire(default=None, required=SINCE_2025_11)
    last_updated_at: str | None = wire(default=None, required=SINCE_2025_11)

    ttl: int | None = wire(default=None, span=ONLY_2025_11, required=ONLY_2025_11, nullable=True)
    poll_interval: int | None = wire(default=None, span=ONLY_2025_11)

    ttl_ms: int | None = wire(default=None, span=MODERN_ERA, required=MODERN_ERA, nullable=True)
    poll_interval_ms: int | None = wire(default=None, span=MODERN_ERA)
    input_requests: dict[str, Any] | None = wire(default=None, span=MODERN_ERA, vital=True)
    result: dict[str, Any] | None = wire(default=None, span=MODERN_ERA, vital=True)
    error: dict[str, Any] | None = wire(default=None, span=MODERN_ERA, vital=True)


@model
class TaskMetadata(Model):
    """Asks that a request be run as a task."""

    ttl: int | None = None


@model
class RelatedTaskMetadata(Model):
    """In `_meta`, names the task that a message belongs to."""

    task_id: str


@model
class CreateTaskResult(Result):
    """The answer to a request that has become a task."""

    task: Task


@model
class _AboutTask(RequestParams):
    task_id: str


class GetTaskRequestParams(_AboutTask):
    """Asks for a task's state."""


class GetTaskPayloadRequestParams(_AboutTask):
    """Asks for a task's result."""


class CancelTaskRequestParams(_AboutTask):
    """Asks that a task be cancelled."""


@model
class GetTaskResult(Result, Task):
    """A task's state."""


class GetTaskPayloadResult(Result):
    """The result of the request behind a task, with its members in `extra`."""


@model
class CancelTaskResult(Result, Task):
    """A task's state after it was cancelled."""


@model
class ListTasksResult(PaginatedResult):
    """The result of `tasks/list`."""

    tasks: list[Task]


@model
class TaskStatusNotificationParams(NotificationParams, Task):
    """A task's new state."""


@model
class TaskStatusNotification(Notification):
    """A task's status has changed."""

    method: Literal["notifications/tasks/status"] = tag(default="notifications/tasks/status")
    params: TaskStatusNotificationParams = wire()


class TasksListCapability(Model):
    """Tasks can be listed."""


class TasksCancelCapability(Model):
    """Tasks can be cancelled."""


class TasksCallCapability(Model):
    """`tools/call` can run as a task."""


class TasksCreateMessageCapability(Model):
    """`sampling/createMessage` can run as a task."""


class TasksCreateElicitationCapability(Model):
    """`elicitation/create` can run as a task."""


@model
class TasksToolsCapability(Model):
    """Whether a server can run a tool as a task."""

    call: TasksCallCapability | None = None


@model
class TasksSamplingCapability(Model):
    """Whether a client can run sampling as a task."""

    create_message: TasksCreateMessageCapability | None = None


@model
class TasksElicitationCapability(Model):
    """Whether a client can run an elicitation as a task."""

    create: TasksCreateElicitationCapability | None = None


@model
class ServerTasksRequestsCapability(Model):
    """Which requests a server can run as tasks."""

    tools: TasksToolsCapability | None = None


@model
class ClientTasksRequestsCapability(Model):
    """Which of a server's requests a client can run as tasks."""

    sampling: TasksSamplingCapability | None = None
    elicitation: TasksElicitationCapability | None = None


@model
class ServerTasksCapability(Model):
    """What a server of 2025-11-25 can do with tasks."""

    list: TasksListCapability | None = None
    cancel: TasksCancelCapability | None = None
    requests: ServerTasksRequestsCapability | None = None


@model
class ClientTasksCapability(Model):
    """What a client of 2025-11-25 can do with tasks."""

    list: TasksListCapability | None = None
    cancel: TasksCancelCapability | None = None
    requests: ClientTasksRequestsCapability | None = None
