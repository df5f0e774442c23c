"""Models to JSON: just as they came, or fitted to the revision that they are sent in. Each has a cattrs converter."""

from collections.abc import Callable, Mapping
from functools import cache
from types import NoneType
from typing import Any, get_args

import cattrs
from cattrs.gen import make_dict_unstructure_fn_from_attrs, override

from sansmcp_core.protocol.errors import UnsupportedError, UsageError
from sansmcp_core.protocol.jsonrpc import Json

from . import shapes
from .rules import Field, HasFields, by_either_name, fields_of, given_members
from .shapes import Hook, Misfit, at, expected


class _Lacking(Misfit):
    """The value is sound, but the revision cannot carry it."""

    def __init__(self, revision: str, what: str, *path: str) -> None:
        super().__init__(f"protocol revision {revision} does not have {what}", *path)


def unstructure(value: Any, revision: str | None = None, *, as_type: Any = None) -> Json:
    """A model as a JSON object. `as_type` names the model or union that `value`, perhaps a plain dict, has to be.

    With no revision nothing is lost. With one, what it lacks is left out if that keeps the meaning, and raises
    `UnsupportedError` if not; what it requires is filled in. A wrong type raises `UsageError`. Free-form JSON, such as
    a tool's arguments, is neither copied nor looked into.
    """
    shape = as_type or (type(value) if isinstance(value, HasFields) else dict)
    try:
        raw: Json = _converter(revision).unstructure(value, shape)
    except Misfit as misfit:
        path = (shape.__name__, *misfit.path) if shapes.is_model(shape) else misfit.path
        error = UnsupportedError if isinstance(misfit, _Lacking) else UsageError
        raise error(shapes.line(path, misfit.problem)) from None
    return raw


@cache
def _converter(revision: str | None) -> cattrs.BaseConverter:
    converter = cattrs.BaseConverter()
    hooks = _HookFactories(converter, revision)
    factories: dict[Callable[[Any], bool], Callable[[Any], Hook]] = {
        lambda shape: shape is Any: hooks.anything,
        lambda shape: shape in shapes.SCALARS: hooks.scalar,
        shapes.is_literal: hooks.literal,
        shapes.is_list: hooks.array,
        shapes.is_dict: hooks.mapping,
        shapes.is_union: hooks.union,
        shapes.is_model: hooks.model,
    }
    for applies, factory in factories.items():
        converter.register_unstructure_hook_factory(applies, factory)
    converter.register_unstructure_hook(str, hooks.scalar(str))  # cattrs' own hook for it goes before any factory
    return converter


class _HookFactories:
    """The hook factories for one revision, or for none. Unlike cattrs' own, their hooks check each value's type."""

    def __init__(self, converter: cattrs.BaseConverter, revision: str | None) -> None:
        self.converter = converter
        self.revision = revision

    def anything(self, shape: Any) -> Hook:
        return lambda value: self.converter.unstructure(value) if isinstance(value, HasFields) else value

    def scalar(self, shape: type) -> Hook:
        choice = shapes.choice(shape)

        def hook(value: Any) -> Any:
            if type(value) is not shape:
                if shape is str and _is_pydantic_url(type(value)):
                    return str(value)
                choice.pick(value)
            return int(value) if shape is int else value

        return hook

    def literal(self, shape: Any) -> Hook:
        options = get_args(shape)

        def hook(value: Any) -> Any:
            if self.revision and value not in options:
                raise expected(shape, value)
            return value

        return hook

    def array(self, shape: Any) -> Hook:
        convert = self.converter.get_unstructure_hook(shapes.item_of(shape))

        def hook(value: Any) -> Any:
            if not isinstance(value, list | tuple):
                raise expected(shape, value)
            return [at(index, convert, item) for index, item in enumerate(value)]

        return hook

    def mapping(self, shape: Any) -> Hook:
        item_type = shapes.item_of(shape)
        convert = None if item_type is Any else self.converter.get_unstructure_hook(item_type)

        def hook(value: Any) -> Any:
            if convert is None and type(value) is dict:
                return value
            if not isinstance(value, Mapping):
                raise expected(shape, value)
            _check_keys(value)
            return {key: at(key, convert, item) for key, item in value.items()} if convert else dict(value)

        return hook

    def union(self, shape: Any) -> Hook:
        choice = shapes.choice(shape)
        optional = NoneType in get_args(shape)

        def hook(value: Any) -> Any:
            if value is None and optional:
                return None
            member = type(value) if type(value) in choice.spans else choice.pick(value)
            if self.revision and self.revision not in choice.spans[member]:
                raise _Lacking(self.revision, f"{shapes.quote(value)} here")
            return self.converter.unstructure(value, member)

        return hook

    def field(self, field: Field) -> Hook:
        """It looks up the hook of the field's type when the first value comes, so unused types are never loaded."""
        find_hook = cache(lambda: self.converter.get_unstructure_hook(shapes.bare(field.type)))

        def hook(value: Any) -> Any:
            if value is None and (field.nullable or not field.needed):
                return None
            return at(field.key, find_hook(), value)

        return hook

    def model(self, cls: type[HasFields]) -> Hook:
        fields = fields_of(cls)
        hooks = {key: self.field(field) for key, field in fields.items()}
        overrides: dict[str, Any] = {
            field.name: override(rename=key, unstruct_hook=hooks[key], omit_if_default=True)
            for key, field in fields.items()
        }
        without_defaults = make_dict_unstructure_fn_from_attrs(
            [field.attribute for field in fields.values()], cls, self.converter, **overrides
        )

        def hook(value: Any) -> Any:
            if type(value) is cls:
                raw = _as_given(value, without_defaults(value), hooks)
            elif isinstance(value, cls):
                return self.converter.unstructure(value)
            else:
                raw = _from_mapping(cls, value, hooks)
            return _fitted(cls, raw, self.revision) if self.revision else raw

        return hook


def _as_given(model: HasFields, written: Json, hooks: dict[str, Hook]) -> Json:
    """Adds to `written` the defaults that were given, the nulls that came, and the unknown members."""
    fields = fields_of(type(model))
    raw: Json = {}
    for key, given in given_members(model).items():
        if key not in fields:
            continue
        if given is None and written.get(key) in (None, "", []):
            raw[key] = None
        else:
            raw[key] = written[key] if key in written else hooks[key](getattr(model, fields[key].name))
    for key, value in written.items():
        # Not given, yet not the default: a converter made it, or it is a list that has been added to since.
        if key not in raw and value is not None and not (fields[key].rules.blank and value == ""):
            raw[key] = value
    return raw | {key: value for key, value in model.extra.items() if key not in fields}


def _from_mapping(cls: type[HasFields], given: Any, hooks: dict[str, Hook]) -> Json:
    """Writes a plain dict that stands for a model. It may use Python names or wire names, and its None is null."""
    if not isinstance(given, Mapping):
        raise Misfit(f"expected {cls.__name__} or a dict, got {shapes.quote(given)}")
    _check_keys(given)
    named = by_either_name(cls)
    given = {named[name].key if name in named else name: value for name, value in given.items()}
    raw = dict(given)
    for key, field in fields_of(cls).items():
        if key not in given:
            if field.needed or (field.rules.unless and field.rules.unless not in given):
                raise Misfit("missing", key)
        elif given[key] is not None or not field.is_list:
            raw[key] = hooks[key](given[key])
    return raw


def _fitted(cls: type[HasFields], raw: Json, revision: str) -> Json:
    """Version gating: takes out of `raw` what the revision lacks, and fills in what it requires."""
    fields = fields_of(cls)
    fitted = {}
    for key, value in raw.items():
        field = fields.get(key)
        if field is not None and value is None and not field.nullable:
            continue
        if field is None or field.exists(value, revision):
            fitted[key] = value
        elif _is_vital(field, raw):
            raise _Lacking(revision, "such a value here" if revision in field.rules.span else "this field", key)
    if revision not in cls._span:
        raise _Lacking(revision, shapes.kind_of(cls, raw))
    for key, field in fields.items():
        if key not in fitted and revision in field.required:
            fitted[key] = field.fallback()
            if fitted[key] is None and not field.nullable:
                raise Misfit(f"protocol revision {revision} requires it", key)
    return fitted


def _is_vital(field: Field, raw: Json) -> bool:
    vital = field.rules.vital
    return field.needed or (vital(raw) if callable(vital) else vital)


def _check_keys(value: Mapping[Any, Any]) -> None:
    for key in value:
        if not isinstance(key, str):
            raise Misfit(f"expected keys that are strings, got {shapes.quote(key)}")


def _is_pydantic_url(kind: Any) -> bool:
    """Programs for the official SDK hold a URI in one of these."""
    return isinstance(kind, type) and hasattr(kind, "unicode_string")
