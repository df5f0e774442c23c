"""Valid messages of one revision, drawn from the method table and the models' fields."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, get_args

from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy

from sansmcp_core import models
from sansmcp_core.machine.io import Message
from sansmcp_core.models.base import Model
from sansmcp_core.models.codec import fields_of, shapes
from sansmcp_core.models.codec.rules import Field
from sansmcp_core.protocol import methods
from sansmcp_core.protocol.checks import check_choice
from sansmcp_core.protocol.methods import Method
from sansmcp_core.protocol.revisions import (
    CLIENT_CAPABILITIES_KEY,
    MODERN,
    PROTOCOL_VERSION_KEY,
    REVISIONS,
    SUBSCRIPTION_ID_KEY,
)

TEXT = st.text(max_size=12)
INTEGERS = st.integers(0, 2**53 - 1)
NUMBERS = st.integers(-(2**53) + 1, 2**53 - 1) | st.floats(allow_nan=False, allow_infinity=False)
IDS = INTEGERS | TEXT
JSON = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)
SCALARS: dict[Any, SearchStrategy[Any]] = {str: TEXT, int: INTEGERS, float: NUMBERS, bool: st.booleans(), Any: JSON}

_KINDS = st.fixed_dictionaries({"type": st.sampled_from(["string", "number", "integer", "boolean"])})
_SCHEMAS = st.fixed_dictionaries({"type": st.just("object"), "properties": st.dictionaries(TEXT, _KINDS, max_size=3)})
_URIS = st.text("abc", max_size=4).map("file:///{}".format)
_BASE64 = st.sampled_from(["", "AA==", "aGVsbG8="])
_MOMENTS = st.just("2026-01-02T03:04:05Z")
_FRACTIONS = st.floats(0, 1)
# Members of which the specification asks more than their type, by wire name.
NARROWER: dict[str, SearchStrategy[Any]] = {
    "_meta": st.dictionaries(st.sampled_from(["note", "com.example/trace"]), JSON, max_size=1),
    "experimental": st.dictionaries(TEXT, st.builds(dict), max_size=1),
    "extensions": st.dictionaries(st.just("com.example/feature"), st.builds(dict), max_size=1),
    "resultType": st.just("complete"),
    "uriTemplate": st.just("file:///{path}"),
    **dict.fromkeys(["inputSchema", "outputSchema", "requestedSchema"], _SCHEMAS),
    **dict.fromkeys(["uri", "url", "src", "websiteUrl"], _URIS),
    **dict.fromkeys(["createdAt", "lastUpdatedAt", "lastModified"], _MOMENTS),
    **dict.fromkeys(["priority", "costPriority", "speedPriority", "intelligencePriority"], _FRACTIONS),
}
# sender: the requests and notifications that it sends, and the requests that it answers
TABLES = {
    "server": (methods.SERVER_REQUESTS, methods.SERVER_NOTIFICATIONS, methods.CLIENT_REQUESTS),
    "client": (methods.CLIENT_REQUESTS, methods.CLIENT_NOTIFICATIONS, methods.SERVER_REQUESTS),
}


def messages(revision: str, sender: str = "server") -> SearchStrategy[Message]:
    """The requests, notifications, results and errors that a "server" or a "client" of this revision may send."""
    check_choice("revision", revision, REVISIONS)
    check_choice("sender", sender, tuple(TABLES))
    requests, notifications, answered = (_existing(table, revision) for table in TABLES[sender])
    error = _object({"code": st.integers(-32768, 100), "message": TEXT}, {"data": JSON})
    return st.one_of(
        *(_envelope(id=IDS, result=_result(method, revision)) for method in answered),
        *([_envelope(id=IDS, error=error)] if answered else []),
        *(_call(method, revision) for method in notifications),
        *(_call(method, revision, id=IDS) for method in requests),
    )


def results(method: str, revision: str) -> SearchStrategy[dict[str, Any]]:
    """The complete results that a server of this revision may give to `method`, such as for `steps.Reply`."""
    check_choice("revision", revision, REVISIONS)
    check_choice("method", method, [each.name for each in _existing(methods.CLIENT_REQUESTS, revision)])
    return _value(methods.CLIENT_REQUESTS[method].result_type, revision)


def _existing(table: Mapping[str, Method], revision: str) -> list[Method]:
    return [method for method in table.values() if revision in method.span]


def _object(required: dict[str, Any], optional: dict[str, Any] | None = None) -> SearchStrategy[dict[str, Any]]:
    return st.fixed_dictionaries(required, optional=optional) if optional else st.fixed_dictionaries(required)


def _envelope(**members: SearchStrategy[Any]) -> SearchStrategy[Message]:
    return _object({"jsonrpc": st.just("2.0"), **members})


def _result(method: Method, revision: str) -> SearchStrategy[Any]:
    complete = _value(method.result_type, revision)
    if not (method.takes_input and revision in MODERN):
        return complete
    rounds = _value(models.InputRequiredResult, revision)
    return complete | rounds.map(
        lambda result: result if result.get("inputRequests") else {"requestState": "", **result}
    )


def _call(method: Method, revision: str, **id: SearchStrategy[Any]) -> SearchStrategy[Message]:
    params = _value(method.params_type, revision)
    if id and revision in MODERN:
        capabilities = _value(models.ClientCapabilities, revision)
        meta = _object({PROTOCOL_VERSION_KEY: st.just(revision), CLIENT_CAPABILITIES_KEY: capabilities})
        params = st.builds(lambda params, meta: {**params, "_meta": meta}, params, meta)
    return _envelope(**id, method=st.just(method.name), params=params)


@cache
def _value(shape: Any, revision: str) -> SearchStrategy[Any]:
    if shapes.is_union(shape):
        members: Iterable[Any] = (member for member, span in shapes.members(shape).items() if revision in span)
        return st.one_of([_value(member, revision) for member in members])
    if shapes.is_model(shape):
        return _model(shape, revision) if revision in shape._span else st.nothing()
    if shapes.is_list(shape):
        return st.lists(_value(shapes.item_of(shape), revision), max_size=3)
    if shapes.is_dict(shape):
        return st.dictionaries(TEXT, _value(shapes.item_of(shape), revision), max_size=3)
    return st.sampled_from(get_args(shape)) if shapes.is_literal(shape) else SCALARS[shape]


def _model(cls: type[Model], revision: str) -> SearchStrategy[dict[str, Any]]:
    required: dict[str, Any] = {}
    optional: dict[str, Any] = {}
    for field in fields_of(cls).values():
        if revision in field.rules.span:
            (required if revision in field.required else optional)[field.key] = _field(cls, field, revision)
    return _object(required, optional)


def _field(cls: type[Model], field: Field, revision: str) -> SearchStrategy[Any]:
    if field.rules.tag:
        return st.just(field.default)
    if field.key == "_meta" and cls is models.SubscriptionsListenResult:
        return _object({SUBSCRIPTION_ID_KEY: IDS})
    if field.key in ("data", "blob") and field.type is str:
        return _BASE64
    if field.key == "structuredContent" and revision not in MODERN:
        return _value(dict[str, Any], revision)
    if field.key == "url" and str not in (field.type, *get_args(field.type)):  # a capability, which is an object
        return _value(field.type, revision)
    return NARROWER[field.key] if field.key in NARROWER else _value(field.type, revision)
