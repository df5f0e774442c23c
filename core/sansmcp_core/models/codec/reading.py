"""JSON to models. This is the hot path: free-form JSON is never copied, and a scalar costs no call."""

from collections.abc import Callable
from functools import cache
from types import NoneType
from typing import TYPE_CHECKING, Any, TypeVar, get_args, overload

from . import shapes
from .fields import Field, HasFields
from .shapes import Hook, Misfit, ShapeError, expected

if TYPE_CHECKING:
    import cattrs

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
    hook = _hook(shape)

    def convert(raw: Any) -> Any:
        try:
            return hook(raw)
        except Misfit as misfit:
            raise ShapeError(shapes.line(misfit.path, misfit.problem)) from None
        except RecursionError:  # an extension's model may contain itself
            raise ShapeError("nested too deeply") from None

    return convert


@cache
def _converter() -> "cattrs.BaseConverter":
    """For the types that only an extension's model has. Ours need none of it, and it is slow to import."""
    import cattrs

    converter = cattrs.BaseConverter()
    for scalar in shapes.SCALARS:  # cattrs' own hooks would read "false" as true, and 42 as "42"
        converter.register_structure_hook(scalar, scalar_hook(scalar))
    for applies, factory in _FACTORIES:
        converter.register_structure_hook_factory(applies, factory)
    return converter


@cache
def _hook(shape: Any) -> Hook:
    if shape in shapes.SCALARS:
        return scalar_hook(shape)
    for applies, factory in _FACTORIES:
        if applies(shape):
            return factory(shape)
    hook = _converter().get_structure_hook(shape)

    def foreign(raw: Any) -> Any:
        """Whatever else cattrs knows, such as an enum in an extension's model."""
        try:
            return hook(raw, shape)
        except Exception:
            raise Misfit(f"expected {getattr(shape, '__name__', shape)}, got {shapes.quote(raw)}") from None

    return foreign


def scalar_hook(shape: type) -> Hook:
    def hook(raw: Any, _: Any = None) -> Any:
        kind = type(raw)
        if kind is shape or (shape is float and (kind is int or isinstance(raw, float))):
            return raw
        if shape is int and isinstance(raw, float) and raw.is_integer():
            return int(raw)
        raise expected(shape, raw)

    return hook


def _literal(shape: Any, closed: bool = False) -> Hook:
    options = get_args(shape)
    kinds = {type(option) for option in options}
    # A choice that we have not heard of, such as a new log level, is not worth the loss of the whole message.
    is_open = len(options) > 1 and not closed

    def hook(raw: Any, _: Any = None) -> Any:
        if type(raw) in kinds and (is_open or raw in options):
            return raw
        raise expected(shape, raw)

    return hook


def _list(shape: Any) -> Hook:
    convert = _hook(shapes.item_of(shape))

    def hook(raw: Any, _: Any = None) -> Any:
        if type(raw) is not list:
            raise expected(shape, raw)
        items: list[Any] = []
        try:
            for item in raw:
                items.append(convert(item))
        except Misfit as misfit:
            misfit.under(len(items))
            raise
        return items

    return hook


def _dict(shape: Any) -> Hook:
    convert = None if shapes.item_of(shape) is Any else _hook(shapes.item_of(shape))

    def hook(raw: Any, _: Any = None) -> Any:
        if not isinstance(raw, dict):
            raise expected(shape, raw)
        if convert is None:
            return raw
        items = {}
        for key, item in raw.items():
            try:
                items[key] = convert(item)
            except Misfit as misfit:
                misfit.under(key)
                raise
        return items

    return hook


def _union(shape: Any) -> Hook:
    choice = shapes.choice(shape)
    hooks = {member: _hook(member) for member in choice.spans}
    key = choice.tag.key if choice.tag else None
    tagged = {kind: hooks[cls] for kind, cls in choice.tagged.items()}
    optional = NoneType in get_args(shape)

    def hook(raw: Any, _: Any = None) -> Any:
        try:
            convert = tagged[raw[key]]
        except (KeyError, TypeError):
            if raw is None and optional:
                return None
            convert = hooks[choice.pick(raw)]
        return convert(raw)

    return hook


def _model(cls: type[HasFields]) -> Hook:
    fields = {field.key: field for field in cls._fields.values()}
    demanded = [field for field in fields.values() if (field.needed and not field.rules.blank) or field.rules.unless]
    demands = [(field.key, field.rules.unless) for field in demanded]
    # Filled as keys turn up. By wire key: the Python name, the JSON type that needs no hook, and the hook.
    plans: dict[str, tuple[str, type | None, Hook]] = {}
    new = object.__new__

    def hook(raw: Any, _: Any = None) -> Any:
        if not isinstance(raw, dict):
            raise expected(cls, raw)
        instance = new(cls)
        state = instance.__dict__
        try:
            for key in raw:
                value = raw[key]
                try:
                    name, plain, convert = plans[key]
                except KeyError:
                    if key not in fields:
                        state.setdefault("extra", {})[key] = value
                        continue
                    name, plain, convert = plans[key] = _plan(fields[key])
                if type(value) is plain:
                    state[name] = value
                elif value is not None:
                    state[name] = convert(value)
                else:
                    _take_null(fields[key], state)
        except Misfit as misfit:
            misfit.under(key)
            raise
        for key, excuse in demands:
            if key not in raw and excuse not in raw:
                raise Misfit("missing", key)
        return instance

    return hook


def _plan(field: Field) -> tuple[str, type | None, Hook]:
    shape = shapes.bare(field.type)
    plain = None
    if shape in shapes.SCALARS:
        plain = shape
    elif shapes.is_dict(shape) and shapes.item_of(shape) is Any:
        plain = dict
    return field.name, plain, _literal(shape, closed=True) if field.rules.closed else _hook(shape)


def _take_null(field: Field, state: dict[str, Any]) -> None:
    if field.nullable:
        state[field.name] = None
    elif not field.needed or field.rules.blank or shapes.is_list(field.type):  # Go writes null for an empty list
        state["_nulls"] = (*state.get("_nulls", ()), field.key)
    else:
        raise expected(field.type, None)


_FACTORIES: tuple[tuple[Callable[[Any], bool], Callable[[Any], Hook]], ...] = (
    (lambda shape: shape is Any, lambda shape: lambda raw, _=None: raw),
    (shapes.is_literal, lambda shape: _literal(shape)),
    (shapes.is_list, _list),
    (shapes.is_dict, _dict),
    (shapes.is_union, _union),
    (shapes.is_model, _model),
)
