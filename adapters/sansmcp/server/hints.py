"""Type hints as JSON Schemas, and values across the line between the two."""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from importlib import import_module
from pathlib import Path
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NewType,
    NotRequired,
    Required,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)
from uuid import UUID

import attrs

from sansmcp_core import UsageError, models
from sansmcp_core.protocol.jsonrpc import Json

SCHEMAS: dict[Any, Json] = {
    Any: {},
    object: {},
    str: {"type": "string"},
    int: {"type": "integer"},
    float: {"type": "number"},
    bool: {"type": "boolean"},
    NoneType: {"type": "null"},
    Path: {"type": "string"},
    date: {"type": "string", "format": "date"},
    datetime: {"type": "string", "format": "date-time"},
    time: {"type": "string", "format": "time"},
    timedelta: {"type": "string", "format": "duration"},
    UUID: {"type": "string", "format": "uuid"},
    Decimal: {"anyOf": [{"type": "string"}, {"type": "number"}]},
}


def schema_of(hint: Any, definitions: Json, within: tuple[Any, ...] = ()) -> Json:
    """What the schema refers to is added to `definitions`, which belongs under its root's `$defs`."""
    origin, members = get_origin(hint) or hint, get_args(hint)

    def inner(member: Any) -> Json:
        return schema_of(member, definitions, (*within, hint))

    if isinstance(hint, NewType):
        return inner(hint.__supertype__)
    if origin is Annotated and any(type(note).__module__.startswith("pydantic.") for note in members[1:]):
        return _pydantic_schema(hint, definitions)
    if origin is Annotated:  # text is a description, and a dict holds more keywords
        notes = [{"description": note} if isinstance(note, str) else note for note in members[1:]]
        return inner(members[0]) | {key: item for note in notes if isinstance(note, dict) for key, item in note.items()}
    if origin in (Required, NotRequired):
        return inner(members[0])
    if origin in (Union, UnionType):
        return {"anyOf": [inner(member) for member in members]}
    if origin is Literal or (isinstance(origin, type) and issubclass(origin, Enum)):
        choices = [dump(choice) for choice in members or list(hint)]
        kinds = {type(choice) for choice in choices}
        return (SCHEMAS.get(kinds.pop(), {}) if len(kinds) == 1 else {}) | {"enum": choices}
    if origin is tuple and members and members[-1] is not ...:
        size = len(members)
        return {"type": "array", "prefixItems": list(map(inner, members)), "minItems": size, "maxItems": size}
    if origin in (list, tuple, set, frozenset, Sequence):
        return {"type": "array", "items": inner(members[0]) if members else {}}
    if origin in (dict, Mapping):
        return {"type": "object"} | ({"additionalProperties": inner(members[1])} if members else {})
    if origin in SCHEMAS:
        return dict(SCHEMAS[origin])
    if _is_pydantic(hint):
        return _pydantic_schema(hint, definitions)
    if is_record(hint) and hint not in within:
        hints = get_type_hints(hint, include_extras=True)
        if is_typeddict(hint):
            fields = {name: name in hint.__required_keys__ for name in hints}
        else:
            fields = {name: each.default is each.empty for name, each in inspect.signature(hint).parameters.items()}
        properties = {name: inner(hints.get(name, Any)) for name in fields}
        return {"type": "object", "properties": properties, "required": [name for name in fields if fields[name]]}
    raise UsageError(f"There is no JSON Schema for {hint!r}{', which contains itself' if hint in within else ''}")


def _pydantic_schema(hint: Any, definitions: Json) -> Json:
    schema: Json = import_module("pydantic").TypeAdapter(hint).json_schema()
    definitions.update(schema.pop("$defs", {}))
    return schema


def is_record(hint: Any) -> bool:
    """Whether values of this type become JSON objects."""
    if (get_origin(hint) or hint) in (dict, Mapping):
        return True
    return isinstance(hint, type) and (
        is_typeddict(hint) or dataclasses.is_dataclass(hint) or attrs.has(hint) or _is_pydantic(hint)
    )


def mentions_model(hint: Any) -> bool:
    return (isinstance(hint, type) and issubclass(hint, models.Model)) or any(map(mentions_model, get_args(hint)))


def needs_loading(hint: Any) -> bool:
    """False if JSON that fits the schema is already of this type. It cannot tell 1 from 1.0, so a number never is."""
    origin = get_origin(hint) or hint
    if origin in (Union, UnionType, list, dict):
        return any(map(needs_loading, get_args(hint)))
    return origin not in (Any, object, str, bool, NoneType, Literal)


def load(value: Any, hint: Any) -> Any:
    from sansmcp_core.models.codec.values import read_value  # it loads cattrs, which is slow

    return read_value(value, hint, "value")


def dump(value: Any) -> Any:
    """JSON, apart from the protocol's own models and from bytes."""
    if type(value) is str:
        return value
    from sansmcp_core.models.codec.values import to_json

    return to_json(value, keep_models=True)


def _is_pydantic(hint: Any) -> bool:
    return isinstance(hint, type) and hasattr(hint, "model_json_schema")
