"""JSON to models: the converter that reads, and its hook factories.

cattrs generates the function that builds each model. Its own hooks for JSON's types would read "false" as true and
"abc" as a list of letters, so ours replace them. Each adds its step to the path of a `Misfit` that passes through it,
which costs a value that fits nothing, so cattrs' detailed validation is off. Free-form JSON is never copied.
"""

from collections.abc import Callable
from functools import cache, partial, update_wrapper
from types import NoneType
from typing import Any, TypeVar, get_args, overload

import cattrs
from cattrs.gen import make_dict_structure_fn_from_attrs, override

from sansmcp_core.protocol.errors import excerpt

from . import shapes
from .rules import Field, fields_of
from .shapes import Hook, Misfit, ShapeError, expected

T = TypeVar("T")


@overload
def structure(raw: Any, shape: type[T]) -> T: ...
@overload
def structure(raw: Any, shape: Any) -> Any: ...
def structure(raw: Any, shape: Any) -> Any:
    """The model of a JSON value, or `ShapeError`."""
    return structurer(shape)(raw)


@cache
def structurer(shape: Any) -> Callable[[Any], Any]:
    """`structure` for one model or union."""
    hook = _hook_for(shape)

    def convert(raw: Any) -> Any:
        try:
            return hook(raw, shape)
        except Misfit as misfit:
            raise ShapeError(shapes.line(misfit.path, misfit.problem)) from None
        except RecursionError:  # an extension's model may contain itself
            raise ShapeError("nested too deeply") from None

    return convert


@cache
def _hook_for(shape: Any) -> Hook:
    hook = _converter.get_structure_hook(shape)
    if shape is Any or shape in shapes.SCALARS or any(applies(shape) for applies in _FACTORIES):
        return hook

    def explained(raw: Any, _: Any) -> Any:
        """Whatever else cattrs knows, such as an enum in an extension's model."""
        try:
            return hook(raw, shape)
        except Exception:
            raise Misfit(f"expected {getattr(shape, '__name__', shape)}, got {shapes.quote(raw)}") from None

    return explained


def _scalar(scalar: type) -> Hook:
    def hook(raw: Any, shape: Any) -> Any:
        if type(raw) is scalar or (scalar is float and (type(raw) is int or isinstance(raw, float))):
            return raw if shape is scalar else shape(raw)  # cattrs brings subclasses here too, such as a `StrEnum`
        if scalar is int and isinstance(raw, float) and raw.is_integer():
            return shape(int(raw))
        raise expected(scalar, raw)

    return hook


def _literal(shape: Any, *, closed: bool = False) -> Hook:
    options = get_args(shape)
    kinds = {type(option) for option in options}
    # A choice that we have not heard of, such as a new log level, is not worth the loss of the whole message.
    is_open = len(options) > 1 and not closed

    def hook(raw: Any, _: Any) -> Any:
        if type(raw) in kinds and (is_open or raw in options):
            return raw
        raise expected(shape, raw)

    return hook


def _list(shape: Any) -> Hook:
    item_type = shapes.item_of(shape)
    convert = _hook_for(item_type)

    def hook(raw: Any, _: Any) -> Any:
        if type(raw) is not list:
            raise expected(shape, raw)
        items: list[Any] = []
        try:
            for item in raw:
                items.append(convert(item, item_type))
        except Misfit as misfit:
            misfit.under(len(items))
            raise
        return items

    return hook


def _dict(shape: Any) -> Hook:
    item_type = shapes.item_of(shape)
    convert = _hook_for(item_type)

    def hook(raw: Any, _: Any) -> Any:
        if not isinstance(raw, dict):
            raise expected(shape, raw)
        if item_type is Any:
            return raw
        return {key: shapes.at(key, convert, item, item_type) for key, item in raw.items()}

    return hook


def _union(shape: Any) -> Hook:
    choice = shapes.choice(shape)
    key = choice.tag.key if choice.tag else None
    optional = NoneType in get_args(shape)

    def hook(raw: Any, _: Any) -> Any:
        try:
            member: Any = choice.tagged[raw[key]]
        except (KeyError, TypeError):
            if raw is None and optional:
                return None
            member = choice.pick(raw)
        return _hook_for(member)(raw, member)

    return hook


def _field(field: Field) -> Hook:
    """It looks up the hook of the field's type when the first value comes, so unused types are never loaded."""
    shape: Any = None
    ready: type | None = None  # the JSON type that is this field's value as it stands
    convert: Hook | None = None

    def hook(raw: Any, _: Any) -> Any:
        nonlocal shape, ready, convert
        if type(raw) is ready:
            return raw
        try:
            if raw is None:
                return _null(field)
            if convert is None:
                shape = shapes.bare(field.type)
                ready = shape if shape in shapes.SCALARS else dict if shape == dict[str, Any] else None
                convert = _value_hook(field, shape)
            return convert(raw, shape)
        except Misfit as misfit:
            misfit.under(field.key)
            raise

    return hook


def _value_hook(field: Field, shape: Any) -> Hook:
    try:
        return _literal(shape, closed=True) if field.rules.closed else _hook_for(shape)
    except cattrs.StructureHandlerNotFoundError:
        if field.attribute.converter is None:
            raise
        return _hook_for(Any)  # as cattrs does, leave a type that it does not know to the field's attrs converter


def _null(field: Field) -> Any:
    """What null means for a field: a value, or only that the field was left out."""
    if field.nullable:
        return None
    if field.needed and not field.may_be_empty:
        raise expected(field.type, None)
    return field.fallback()


def _model(cls: type) -> Hook:
    fields = fields_of(cls)
    overrides: dict[str, Any] = {
        field.name: override(rename=key, struct_hook=_field(field)) for key, field in fields.items()
    }
    # `cls(...)`, less what its metaclass does for a person's arguments. cattrs already gives Python names.
    construct: Any = update_wrapper(partial(type.__call__, cls), cls, updated=())
    attributes = [field.attribute for field in fields.values()]
    build = make_dict_structure_fn_from_attrs(attributes, construct, _converter, **overrides)
    known = frozenset(fields)
    excusable = [key for key, field in fields.items() if field.rules.blank or field.rules.unless]

    def hook(raw: Any, _: Any) -> Any:
        if not isinstance(raw, dict):
            raise expected(cls, raw)
        members = raw
        for key in excusable:
            if key not in raw:
                members = members | _excuse(fields[key], raw)
        try:
            model = build(members, cls)
        except (KeyError, ValueError, TypeError) as error:
            raise _explain(error, fields, members) from None
        model.__dict__["_received"] = raw.copy()
        if not known.issuperset(raw):
            model.extra.update(_unknown(raw, known))
        return model

    return hook


def _excuse(field: Field, raw: dict[str, Any]) -> dict[str, Any]:
    """What stands in for a missing field, if it may be missing."""
    if field.rules.blank or field.rules.unless in raw:
        return {field.key: field.fallback()}
    raise Misfit("missing", field.key)


def _explain(error: Exception, fields: dict[str, Field], raw: dict[str, Any]) -> Misfit:
    for key, field in fields.items():
        if field.needed and key not in raw:
            return Misfit("missing", key)
    # A validator or a converter refused. attrs' own validators give more arguments after the message.
    return Misfit(excerpt(str(error.args[0]) if error.args else repr(error)))


def _unknown(raw: dict[str, Any], known: frozenset[str]) -> dict[str, Any]:
    return {key: value for key, value in raw.items() if key not in known}


_FACTORIES: dict[Callable[[Any], bool], Callable[[Any], Hook]] = {
    shapes.is_literal: _literal,
    shapes.is_list: _list,
    shapes.is_dict: _dict,
    shapes.is_union: _union,
    shapes.is_model: _model,
}


def _make_converter() -> cattrs.BaseConverter:
    converter = cattrs.BaseConverter(detailed_validation=False)
    for scalar in shapes.SCALARS:
        converter.register_structure_hook(scalar, _scalar(scalar))
    for applies, factory in _FACTORIES.items():
        converter.register_structure_hook_factory(applies, factory)
    return converter


_converter = _make_converter()
