"""A server's request that the user fill in a form or visit a URL."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from sansmcp_core.lazy import LazyModule
from sansmcp_core.protocol.revisions import ONLY_2025_11, SINCE_2025_11

from .answers import Answer
from .base import Model, model, tag, wire
from .params import RequestParams

if TYPE_CHECKING:
    from . import tasks as task_models
else:
    task_models = LazyModule("sansmcp_core.models.tasks")

ElicitRequestedSchema = dict[str, Any]


def _form_fits(schema: dict[str, Any], revision: str) -> bool:
    """Titled choices and multiple choice came with 2025-11-25."""
    fields = schema.get("properties")
    if revision in SINCE_2025_11 or not isinstance(fields, dict):
        return True
    return not any(isinstance(one, dict) and ("oneOf" in one or one.get("type") == "array") for one in fields.values())


@model
class ElicitRequestFormParams(RequestParams):
    """Asks the user to fill in a form, whose fields are in `requested_schema`."""

    mode: Literal["form"] = wire(default="form", tag=True, span=SINCE_2025_11)
    message: str
    requested_schema: ElicitRequestedSchema = wire(fits=_form_fits)
    task: "task_models.TaskMetadata | None" = wire(default=None, span=ONLY_2025_11, vital=True)


@model
class ElicitRequestURLParams(RequestParams):
    """Asks the user to visit a URL, for what must not pass through the client."""

    _span = SINCE_2025_11

    mode: Literal["url"] = tag(default="url")
    message: str
    url: str
    elicitation_id: str | None = wire(default=None, span=ONLY_2025_11, required=ONLY_2025_11)
    task: "task_models.TaskMetadata | None" = wire(default=None, span=ONLY_2025_11, vital=True)


ElicitRequestParams = ElicitRequestFormParams | ElicitRequestURLParams


@model
class ElicitRequest(Model):
    """A `elicitation/create` request."""

    method: Literal["elicitation/create"] = tag(default="elicitation/create")
    params: ElicitRequestParams


@model
class ElicitResult(Answer):
    """The user's answer. `content` goes only with the action "accept", and only for a form."""

    action: Literal["accept", "decline", "cancel"] = wire(closed=True)
    content: dict[str, str | int | float | bool | Annotated[list[str], SINCE_2025_11]] | None = None


@model
class ElicitationRequiredErrorData(Model):
    """The `data` of error -32042: the URLs to visit before trying again."""

    elicitations: list[ElicitRequestURLParams]
