"""What a peer got wrong, though we could read it. Only those who test servers pay for this walk."""

from collections.abc import Iterator
from typing import Any, get_args

from . import shapes
from .rules import HasFields, fields_of
from .shapes import JsonPath, ShapeError, line, quote
from .structuring import structure


def departures(raw: Any, shape: Any, revision: str) -> list[str]:
    """One line for each thing in `raw` that `structure` tolerates, or that `revision` does not have.

    Unknown fields are allowed. If `raw` cannot be structured at all, the one line says why.
    """
    try:
        structure(raw, shape)
    except ShapeError as error:
        return [str(error)]
    return list(_walk(raw, shape, revision, ()))


def _walk(raw: Any, shape: Any, revision: str, path: JsonPath) -> Iterator[str]:
    if raw is None:
        return
    if shapes.is_union(shape):
        choice = shapes.choice(shape)
        shape = choice.pick(raw) if len(choice.spans) > 1 else next(iter(choice.spans))
        if revision not in choice.spans[shape]:
            yield line(path, f"{revision} does not have {quote(raw)} here")
    if shapes.is_model(shape):
        yield from _walk_model(raw, shape, revision, path)
    elif shapes.is_list(shape) or shapes.is_dict(shape):
        if shapes.item_of(shape) is not Any:
            for step, item in raw.items() if isinstance(raw, dict) else enumerate(raw):
                yield from _walk(item, shapes.item_of(shape), revision, (*path, step))
    elif shapes.is_literal(shape) and raw not in get_args(shape):
        yield line(path, shapes.expected(shape, raw).problem)
    elif shape is int and isinstance(raw, float):
        yield line(path, f"an integer written as {quote(raw)}")


def _walk_model(raw: dict[str, Any], cls: type[HasFields], revision: str, path: JsonPath) -> Iterator[str]:
    if revision not in cls._span:
        yield line(path, f"{revision} does not have {shapes.kind_of(cls, raw)}")
        return
    for field in fields_of(cls).values():
        place = (*path, field.key)
        if field.key not in raw:
            if revision in field.required:
                yield line(place, f"missing, but {revision} requires it")
        elif revision not in field.rules.span:
            yield line(place, f"{revision} does not have this field")
        elif (value := raw[field.key]) is None and not field.nullable:
            yield line(place, shapes.expected(field.type, None).problem)
        elif not field.exists(value, revision):
            yield line(place, f"{revision} does not have such a value here")
        else:
            yield from _walk(value, field.type, revision, place)
