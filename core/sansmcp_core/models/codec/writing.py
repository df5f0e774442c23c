"""Models to JSON: just as they came, or fitted to the revision that they are sent in."""

from collections.abc import Callable, Mapping
from functools import cache
from types import NoneType
from typing import Any, get_args

from sansmcp_core.protocol.errors import UnsupportedError, UsageError

from . import shapes
from .fields import Field, HasFields
from .shapes import Hook, Misfit, expected


class _Lacking(Misfit):
    """The value is sound, but the revision cannot carry it."""


def unstructure(value: Any, revision: str | None = None, *, as_type: Any = None) -> dict[str, Any]:
    """A model as a JSON object. `as_type` names the model or union that `value`, perhaps a plain dict, has to be.

    With no revision nothing is lost. With one, what it lacks is left out if that keeps the meaning, and raises
    `UnsupportedError` if not; what it requires is filled in. A wrong type raises `UsageError`. Free-form JSON, such as
    a tool's arguments, is neither copied nor looked into.
    """
    shape = as_type or (type(value) if isinstance(value, HasFields) else dict)
    try:
        raw: dict[str, Any] = _writer(revision).hook(shape)(value)
    except Misfit as misfit:
        path = (shape.__name__, *misfit.path) if shapes.is_model(shape) else misfit.path
        error = UnsupportedError if isinstance(misfit, _Lacking) else UsageError
        raise error(shapes.line(path, misfit.problem)) from None
    return raw


class _Writer:
    """The hooks for one revision, or for none."""

    def __init__(self, revision: str | None) -> None:
        self.revision = revision
        self.hook: Callable[[Any], Hook] = cache(self._make_hook)
        self._factories: dict[Callable[[Any], bool], Callable[[Any], Hook]] = {
            lambda shape: shape in shapes.SCALARS: self._scalar,
            lambda shape: shape is Any: self._anything,
            shapes.is_literal: self._literal,
            shapes.is_list: self._list,
            shapes.is_dict: self._dict,
            shapes.is_union: self._union,
            shapes.is_model: self._model,
        }

    def _make_hook(self, shape: Any) -> Hook:
        for applies, factory in self._factories.items():
            if applies(shape):
                return factory(shape)
        import cattrs  # for the types that only an extension's model has; it is slow to import

        converter = cattrs.BaseConverter()
        for applies, factory in self._factories.items():
            converter.register_unstructure_hook_factory(applies, factory)
        return converter.get_unstructure_hook(shape)

    def _lacking(self, what: str, *path: str) -> _Lacking:
        return _Lacking(f"protocol revision {self.revision} does not have {what}", *path)

    def _anything(self, shape: Any) -> Hook:
        return lambda value: self.hook(type(value))(value) if isinstance(value, HasFields) else value

    def _scalar(self, shape: type) -> Hook:
        choice = shapes.choice(shape)

        def hook(value: Any) -> Any:
            if type(value) is not shape:
                if shape is str and is_pydantic_url(type(value)):
                    return str(value)
                choice.pick(value)
            return int(value) if shape is int else value

        return hook

    def _literal(self, shape: Any) -> Hook:
        options = get_args(shape)

        def hook(value: Any) -> Any:
            if self.revision and value not in options:
                raise expected(shape, value)
            return value

        return hook

    def _list(self, shape: Any) -> Hook:
        convert = self.hook(shapes.item_of(shape))

        def hook(value: Any) -> Any:
            if not isinstance(value, list | tuple):
                raise expected(shape, value)
            return [_at(index, convert, item) for index, item in enumerate(value)]

        return hook

    def _dict(self, shape: Any) -> Hook:
        convert = None if shapes.item_of(shape) is Any else self.hook(shapes.item_of(shape))

        def hook(value: Any) -> Any:
            if convert is None and type(value) is dict:
                return value
            if not isinstance(value, Mapping):
                raise expected(shape, value)
            _check_keys(value)
            return {key: _at(key, convert, item) for key, item in value.items()} if convert else dict(value)

        return hook

    def _union(self, shape: Any) -> Hook:
        choice = shapes.choice(shape)
        optional = NoneType in get_args(shape)

        def hook(value: Any) -> Any:
            if value is None and optional:
                return None
            member = type(value) if type(value) in choice.spans else choice.pick(value)
            if self.revision and self.revision not in choice.spans[member]:
                raise self._lacking(f"{shapes.quote(value)} here")
            return self.hook(member)(value)

        return hook

    def _model(self, cls: type[HasFields]) -> Hook:
        revision = self.revision
        required = [field for field in cls._fields.values() if revision and revision in field.required]
        known = revision is None or revision in cls._span
        keys = {field.key for field in cls._fields.values()}
        hooks: dict[str, Hook] = {}  # by Python name, filled as fields turn up

        def hook(value: Any) -> Any:
            if type(value) is not cls:
                if isinstance(value, cls):
                    return self.hook(type(value))(value)
                value = _from_mapping(cls, value)
            state = value.__dict__
            raw: dict[str, Any] = {}
            for name, item in state.items():
                if (field := cls._fields.get(name)) is None:
                    continue
                if name not in hooks:
                    hooks[name] = self.hook(shapes.bare(field.type))
                if item is not None or not field.nullable:
                    item = _at(field.key, hooks[name], item)
                if revision is None or field.exists(item, revision):
                    raw[field.key] = item
                elif _is_vital(field, value):
                    what = "such a value here" if revision in field.rules.span else "this field"
                    raise self._lacking(what, field.key)
            if not known:
                raise self._lacking(shapes.kind_of(cls, raw))
            for field in required:
                if field.key not in raw:
                    raw[field.key] = default = getattr(value, field.name)
                    if default is None and not field.nullable:
                        raise Misfit(f"protocol revision {revision} requires it", field.key)
            if revision is None:
                raw |= dict.fromkeys(value._nulls)
            if "extra" in state:
                raw |= {key: item for key, item in state["extra"].items() if key not in keys}
            return raw

        return hook


_writer = cache(_Writer)


def is_pydantic_url(kind: Any) -> bool:
    """Programs for the official SDK hold a URI in one of these."""
    return isinstance(kind, type) and hasattr(kind, "unicode_string")


def _at(step: str | int, convert: Hook, value: Any) -> Any:
    try:
        return convert(value)
    except Misfit as misfit:
        misfit.under(step)
        raise


def _check_keys(value: Mapping[Any, Any]) -> None:
    for key in value:
        if not isinstance(key, str):
            raise Misfit(f"expected keys that are strings, got {shapes.quote(key)}")


def _is_vital(field: Field, owner: HasFields) -> bool:
    vital = field.rules.vital
    return field.needed or (vital(owner) if callable(vital) else vital)


def _from_mapping(cls: type[HasFields], given: Any) -> HasFields:
    """The model that a plain dict stands for. It may use Python names or wire names, and its None is JSON's null."""
    if not isinstance(given, Mapping):
        raise Misfit(f"expected {cls.__name__} or a dict, got {shapes.quote(given)}")
    _check_keys(given)
    instance = object.__new__(cls)
    state = instance.__dict__
    for name, value in given.items():
        if (field := cls._named.get(name)) is None:
            state.setdefault("extra", {})[name] = value
        elif value is not None or field.nullable or (field.needed and not shapes.is_list(field.type)):
            state[field.name] = value
        else:
            state["_nulls"] = (*instance._nulls, field.key)
    for field in cls._fields.values():
        excused = not field.needed and (field.rules.unless is None or instance.has(field.rules.unless))
        if not (excused or field.name in state or field.key in instance._nulls):
            raise Misfit("missing", field.key)
    return instance
