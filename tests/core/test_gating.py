"""The finer points of holding a message to its revision. `test_verbs.py` has the rules for each verb."""

from typing import Literal

import pytest

from sansmcp_core import (
    CallCancelledError,
    Extension,
    Method,
    Span,
    UnsupportedError,
    UsageError,
    Warned,
    models,
    requests,
)
from sansmcp_core.models import codec
from sansmcp_core.models.base import wire as with_rules
from tests.core.wire import SAID, TEXT, A, B, C, D, E, Wire, connected, failure, tool

# Sending


def test_a_call_that_waited_for_negotiation_is_held_to_the_revision_that_came_of_it():
    wire = Wire()
    older, newer = (wire.submit(requests.send_request(Method("x/y", span))) for span in (Span(B, B), Span(C)))
    wire.greet(B)
    wire.serve("x/y")
    assert older.result() == {}
    failure(newer, UnsupportedError, f"revision {B} has no x/y")


@pytest.mark.parametrize("invite", [True, False])
def test_progress_is_invited_unless_that_is_switched_off(invite):
    wire = connected(D, invite_progress=invite)
    wire.call()
    assert ("_meta" in wire.take("tools/call")["params"]) == invite


def test_trace_context_is_passed_on():
    wire = connected(D)
    wire.submit(requests.list_tools(meta={"traceparent": "00-1-2-01"}))
    assert wire.take("tools/list")["params"] == {"_meta": {"traceparent": "00-1-2-01"}}


def sending_on(method, params):
    """A call whose result an extension follows up with this request."""
    extension = Extension("a/b", result_types={"later": lambda context, raw: (yield from context.send(method, params))})
    wire = connected(capabilities={"extensions": {"a/b": {}}}, extensions=[extension])
    call = wire.submit(requests.send_request(Method("x/y")))
    wire.serve("x/y", {"resultType": "later"})
    return wire, call


def test_an_extension_s_own_request_is_gated_by_its_own_method():
    failure(sending_on("ping", None)[1], UnsupportedError, f"revision {E} has no ping")


def test_its_params_go_as_it_wrote_them():
    wire, _ = sending_on("tools/call", {"name": "t", "request_state": "s"})  # which a model would spell otherwise
    assert wire.take("tools/call")["params"]["request_state"] == "s"


def test_a_notice_that_is_withheld_is_a_warning_of_that_kind():
    wire = connected(D)
    wire.submit(requests.send_roots_list_changed())
    assert [each.kind for each in wire.heard(Warned)] == ["notice"]


def test_before_a_revision_is_agreed_no_span_has_it():
    assert None not in Span()


@models.model
class Seat(models.Model):
    row: int = with_rules(span=Span(C))
    number: int | None = with_rules(default=None, nullable=True)


def test_a_field_with_no_default_is_never_left_out_to_fit_a_revision():
    with pytest.raises(UnsupportedError, match=f"row: protocol revision {B} does not have this field"):
        codec.unstructure(Seat(row=1), B)


def test_a_field_that_may_be_null_is_null_or_of_its_type():
    assert codec.unstructure({"row": 1, "number": None}, C, as_type=Seat) == {"row": 1, "number": None}
    with pytest.raises(UsageError, match="number: expected an integer"):
        codec.unstructure(Seat(row=1, number="one"), C)


# Reading


def break_reading(monkeypatch):
    monkeypatch.setattr(codec, "structurer", lambda kind: 1 / 0)


def test_a_failure_to_read_our_own_type_is_our_bug(monkeypatch):
    wire = connected()
    call = wire.call()
    break_reading(monkeypatch)
    with pytest.raises(ZeroDivisionError):
        wire.serve("tools/call", SAID)
    failure(call, CallCancelledError, "A bug in sansmcp")


def test_a_failure_to_read_the_caller_s_type_is_only_that_call_s_error(monkeypatch):
    wire = connected()
    call = wire.submit(requests.send_request(models.ListToolsRequest(), Seat))
    break_reading(monkeypatch)
    wire.serve("tools/list", {"row": 1})
    failure(call, ZeroDivisionError)


@pytest.mark.parametrize("result_type", [None, dict])
def test_a_result_that_is_wanted_as_plain_json_is_not_read_at_all(monkeypatch, result_type):
    wire = connected()
    call = wire.submit(requests.send_request(Method("x/y", result=result_type)))
    break_reading(monkeypatch)
    wire.serve("x/y", {"a": 1})
    assert call.result() == {"a": 1}


def test_a_bad_entry_of_a_list_is_named_by_its_place_there():
    wire = connected()
    wire.submit(requests.list_tools())
    wire.serve("tools/list", {"tools": [tool("a"), tool("b", icons=[5])]})
    [warned] = wire.heard(Warned)
    assert (warned.kind, "tools[1].icons[0]: expected an object" in warned.text) == ("list", True)


@models.model
class Plan(models.Model):
    seats: dict[str, Seat] | None = None
    taken: list[Seat | None] | None = None
    price: float | None = None
    deck: Literal["upper", "lower"] | None = None
    either: list[str] | Seat | None = None


@pytest.mark.parametrize(
    ("raw", "departures"),
    [
        ({"taken": [None, {"row": 1, "number": None}], "price": 1.5}, []),
        ({"seats": {"ann": {"row": 1.0}}}, ["seats.ann.row: an integer written as 1.0"]),
        ({"either": {"row": 1.0}}, ["either.row: an integer written as 1.0"]),
        ({"deck": "roof"}, ['deck: expected "upper" or "lower", got "roof"']),
    ],
)
def test_departures_are_found_inside_every_kind_of_field(raw, departures):
    assert codec.departures(raw, Plan, C) == departures


def test_a_kind_of_object_that_the_revision_lacks_is_one_departure_and_not_one_for_each_field():
    link = {"type": "resource_link", "uri": "a:b", "name": "b", "title": "B"}
    assert codec.departures({"content": [TEXT, link]}, models.CallToolResult, A) == [
        f'content[1]: {A} does not have content of type "resource_link"'
    ]
