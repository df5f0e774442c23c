"""A model's JSON Schema, in wire names, for pydantic and the OpenAPI documents that are made with it."""

from inspect import cleandoc
from typing import Any, get_args

from . import shapes
from .rules import fields_of

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}


def json_schema(shape: Any, within: tuple[Any, ...] = ()) -> dict[str, Any]:
    """It has no references, so it can stand anywhere in a document. A model inside itself is just an object."""
    if shapes.is_union(shape):
        members = [json_schema(member, within) for member in shapes.members(shape)]
        return members[0] if len(members) == 1 else {"anyOf": members}
    if shapes.is_literal(shape):
        return json_schema(type(get_args(shape)[0])) | {"enum": list(get_args(shape))}
    if shapes.is_list(shape):
        return {"type": "array", "items": json_schema(shapes.item_of(shape), within)}
    if shapes.is_dict(shape):
        return {"type": "object", "additionalProperties": json_schema(shapes.item_of(shape), within) or True}
    if not shapes.is_model(shape):
        return {"type": _TYPES[shape]} if shape in _TYPES else {}
    schema: dict[str, Any] = {"type": "object", "title": shape.__name__}
    if shape.__doc__:
        schema["description"] = cleandoc(shape.__doc__)
    if shape not in within:
        schema["properties"] = {}
        for field in fields_of(shape).values():
            value = json_schema(field.type, (*within, shape))
            # A null that a server wrote for an optional field is passed on as it came.
            nullable = value and (field.nullable or field.default is None)
            schema["properties"][field.key] = {"anyOf": [value, {"type": "null"}]} if nullable else value
            if field.needed or (field.rules.tag and field.required):
                schema.setdefault("required", []).append(field.key)
    return schema
