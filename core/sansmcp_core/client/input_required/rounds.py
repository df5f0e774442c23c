"""The loop itself (spec: Multi Round-Trip Requests).

A result of type `input_required` holds questions, an opaque `requestState`, or both. The request is then sent again
under a new id, with the answers to this round's questions and this round's state, until the result is of another type.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from sansmcp_core import models
from sansmcp_core.client.runner import Runner
from sansmcp_core.machine.timers import back_off
from sansmcp_core.models import codec
from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import InputRequiredError, LimitError, MCPError, ProtocolError, foreign_code
from sansmcp_core.protocol.jsonrpc import Json, quote

SendRound: TypeAlias = Callable[[Json], Steps[Json]]  # the same request again, with these params


def answer_rounds(run: Runner[Any], name: str, params: Json | None, raw: Json, send_again: SendRound) -> Steps[Json]:
    """The first result, from `raw` on, that requires no input."""
    rounds = idle_rounds = 0
    while run.connection.modern and raw.get("resultType") == "input_required":
        questions, state = raw.get("inputRequests"), raw.get("requestState")
        if not (
            isinstance(questions, dict | None) and isinstance(state, str | None) and (questions or state is not None)
        ):
            raise ProtocolError(f"The input_required result of {name} is malformed: {quote(raw)}")
        if questions and not run.request.answer_inputs:
            raise hand_over(raw)
        rounds += 1
        if rounds > (limit := run.connection.config.input_required_max_rounds):
            raise LimitError(f"{name} still required input after {limit} rounds (input_required_max_rounds)", raw)
        idle_rounds = 0 if questions else idle_rounds + 1
        responses = None
        if questions:
            responses = yield from ask(run, questions)
        else:  # a `requestState` with no questions means "ask again later"
            yield from run.sleep(back_off(idle_rounds, first=0.05, longest=0.25))
        raw = yield from send_again(with_inputs(params, responses, state))
    return raw


def ask(run: Runner[Any], input_requests: Mapping[str, Any]) -> Steps[Json]:
    """The application's answers to raw `inputRequests`."""
    from .questions import ask_all  # most programs are never asked, and need not load it

    return ask_all(run, input_requests)


def encode_responses(responses: Any, revision: str) -> Json | None:
    from .questions import encode_answer

    if responses is None:
        return None
    with foreign_code():
        return {key: encode_answer(reply, revision, models.InputResponse) for key, reply in responses.items()}


def with_inputs(params: Json | None, responses: Json | None, state: str | None) -> Json:
    """`params` with one round's answers and state, and nothing of an earlier round's."""
    params = {key: value for key, value in (params or {}).items() if key not in ("inputResponses", "requestState")}
    if responses is not None:
        params["inputResponses"] = responses
    if state is not None:
        params["requestState"] = state
    return params


def hand_over(raw: Json, task_id: str | None = None) -> MCPError:
    """The error that gives a round to a caller who gathers the input itself."""
    try:
        result = codec.structure(raw, models.InputRequiredResult)
    except codec.ShapeError as flaw:
        return ProtocolError(f"The server's request for input is malformed: {flaw}")
    return InputRequiredError("The server requires input", raw, result, task_id)
