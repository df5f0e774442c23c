"""What all models share.

An instance's `__dict__` holds only the fields that were given; the defaults are class attributes. That is how an absent
field differs from an explicit default, and why a model costs only as much as its JSON.
"""

import json
from collections.abc import Callable, Mapping
from copy import copy, deepcopy
from inspect import get_annotations
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast, dataclass_transform, get_origin

import attrs

from sansmcp_core.models import codec
from sansmcp_core.models.codec.fields import Field, HasFields, Rules
from sansmcp_core.protocol.errors import UsageError
from sansmcp_core.protocol.revisions import ALWAYS

M = TypeVar("M", bound="Model")
_ATTRS_FIELD = type(attrs.field())
_NO_RULES = Rules()


class _Declared(NamedTuple):
    default: Any
    rules: Rules


def wire(*, default: Any = attrs.NOTHING, factory: Callable[[], Any] | None = None, **rules: Any) -> Any:
    """Declare a field that has `Rules`."""
    return _Declared(attrs.Factory(factory) if factory else default, Rules(**rules))


def tag(*, default: str) -> Any:
    """Declare the constant field that names a model's kind."""
    return wire(default=default, required=ALWAYS, tag=True)


class _Fresh:
    """A mutable default, which no two readers may share."""

    def __init__(self, factory: Callable[[], Any]) -> None:
        self.factory = factory

    def __get__(self, instance: object, owner: type) -> Any:
        return self.factory()


def _for_pydantic(value: Any) -> Any:
    """In a union, pydantic offers each member's serializer the values of the other members too."""
    return value.to_wire() if isinstance(value, Model) else value


class _AttrsFields:
    """A built-in model's `__attrs_attrs__`, until something asks for it. Only then does attrs go over the class.

    It would otherwise compile a method for each model at start-up, though `Model` has all that they need.
    """

    def __init__(self, cls: type, written: dict[str, Any]) -> None:
        self.cls = cls
        self.written = written

    def __get__(self, instance: object, owner: type) -> Any:
        # If two threads ask at once, the first answer stands: `attrs.resolve_types` may have been at work on it.
        first = vars(self).setdefault("first", _give_to_attrs(self.cls, self.written))
        self.cls.__attrs_attrs__ = first  # type: ignore[attr-defined]
        return first


def _give_to_attrs(cls: type, written: dict[str, Any]) -> Any:
    """Returns its attrs fields."""
    these = {name: _as_attrs_field(value) for name, value in written.items()}
    methods: dict[str, Any] = dict.fromkeys(("init", "eq", "repr", "match_args", "auto_detect"), False)
    attrs.frozen(cls, these=these, kw_only=True, slots=False, **methods)
    return vars(cls)["__attrs_attrs__"]


def _give_to_attrs_later(cls: type, written: dict[str, Any]) -> None:
    cls.__attrs_attrs__ = _AttrsFields(cls, written)  # type: ignore[attr-defined]
    # `attrs.inspect` looks only in the class's own dict, which must also not grow under a loop that reads it.
    for name in "__attrs_props__", "__attrs_init__", "__setattr__", "__delattr__", "__replace__":
        if name in vars(Model):
            setattr(cls, name, vars(Model)[name])


def _as_attrs_field(value: Any) -> Any:
    if isinstance(value, _Declared):
        return attrs.field(default=value.default, metadata={Rules: value.rules})
    return value if isinstance(value, _ATTRS_FIELD) else attrs.field(default=value)


def _is_class_variable(annotation: Any) -> bool:
    if isinstance(annotation, str):
        return annotation.strip("'\"").partition("[")[0].rpartition(".")[2] == "ClassVar"
    return (get_origin(annotation) or annotation) is ClassVar


def _annotations(cls: type) -> dict[str, Any]:
    try:
        return get_annotations(cls)
    except NameError:  # from Python 3.14, one may name a later class without quotes. Format 3 is FORWARDREF.
        return cast(dict[str, Any], cast(Any, get_annotations)(cls, format=3))


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(wire, tag, attrs.field))
def model(cls: type[M]) -> type[M]:
    """Make the annotations of a `Model` subclass its fields. On the wire their names are in camel case."""
    annotations = {name: each for name, each in _annotations(cls).items() if not _is_class_variable(each)}
    written = {name: vars(cls).get(name, attrs.NOTHING) for name in annotations}
    if cls.__module__.startswith(f"{__package__}.") and cls.__module__ != __name__:
        _give_to_attrs_later(cls, written)
    else:  # `Model` itself, or an application's, which may use any part of attrs
        made = _give_to_attrs(cls, written)
        written = written | {each.name: each.default for each in made if type(written.get(each.name)) is _ATTRS_FIELD}
    fields: dict[str, Field] = {}
    for base in reversed(cls.__mro__[1:]):
        fields |= vars(base).get("_fields", {})
    for name, annotation in annotations.items():
        default, rules = value if isinstance(value := written[name], _Declared) else (value, _NO_RULES)
        if factory := getattr(default, "factory", None):
            setattr(cls, name, _Fresh(factory))
        elif default is not attrs.NOTHING:
            setattr(cls, name, default)
        elif get_origin(annotation) is list:
            setattr(cls, name, _Fresh(list))  # for the null that Go writes for an empty one
        elif rules.blank:
            setattr(cls, name, "")
        elif name in vars(cls):
            delattr(cls, name)
        if name != "extra":
            fields[name] = field = Field(cls, name, annotation, default, rules)
            if field.key != name and not hasattr(cls, field.key):
                # The wire name reads the field too. A `__getattr__` would do, but slows the reading of every attribute.
                setattr(cls, field.key, property(attrgetter(name)))
    cls._fields = fields
    cls._named = {field.key: field for field in fields.values()} | fields
    cls._preset = tuple(
        field for field in fields.values() if field.needed or field.rules.tag or hasattr(field.default, "factory")
    )
    return cls


@model
class Model(HasFields):
    """A JSON object of the protocol. Build and read it by Python or wire names; None leaves an optional field out."""

    extra: dict[str, Any] = wire(factory=dict)  # the members that this library does not know

    def __init__(self, /, *, extra: Mapping[str, Any] | None = None, **given: Any) -> None:
        state = self.__dict__
        if extra:
            state["extra"] = dict(extra)
        for name, value in given.items():
            field = self._named.get(name)
            if field is None:
                state.setdefault("extra", {})[name] = value
            elif field.name in state:
                raise UsageError(f"{type(self).__name__} was given both {field.name} and {field.key}")
            elif value is not None or field.needed or (field.rules.nullable and field.required is ALWAYS):
                state[field.name] = value
        for field in self._preset:
            if field.name not in state:
                if field.needed:
                    raise UsageError(f"{type(self).__name__} needs {field.name}")
                state[field.name] = getattr(self, field.name)

    def __repr__(self) -> str:
        shown = [f"{name}={self.__dict__[name]!r}" for name in (*self._fields, "extra") if name in self.__dict__]
        return f"{type(self).__name__}({', '.join(shown)})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Model) or type(other) is not type(self):
            return NotImplemented
        return self._values() == other._values() and self.extra == other.extra

    def __hash__(self) -> int:
        return hash(self._values())

    def _values(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in self._fields)

    def to_wire(self) -> dict[str, Any]:
        """The JSON object that this model came from, or stands for."""
        return codec.unstructure(self)

    @classmethod
    def from_wire(cls, raw: Any) -> Self:
        """The model of a JSON object. Raises a `ValueError` that names the place where it does not fit."""
        return codec.structure(raw, cls)

    # Pydantic looks for these two. Its schemas are plain dicts, so it need not be imported.

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        return {
            "type": "function-plain",
            "function": {"type": "no-info", "function": cls.model_validate},
            "serialization": {"type": "function-plain", "function": _for_pydantic},
            "ref": f"{cls.__module__}.{cls.__qualname__}:{id(cls)}",  # which gives it a name in an OpenAPI document
        }

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        from sansmcp_core.models.codec.describing import json_schema

        return json_schema(cls)

    # The rest are pydantic's spellings, which programs written for the official SDK use.

    @classmethod
    def model_validate(cls, obj: Any) -> Self:
        """As `from_wire`, but Python names are understood too."""
        return obj if isinstance(obj, cls) else cls.from_wire(codec.unstructure(obj, as_type=cls))

    @classmethod
    def model_validate_json(cls, json_data: str | bytes) -> Self:
        """`model_validate`, from JSON text."""
        return cls.model_validate(json.loads(json_data))

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy with the fields in `update` replaced."""
        twin = deepcopy(self) if deep else copy(self)
        state = twin.__dict__
        for name, value in (update or {}).items():
            if (field := self._named.get(name)) is None:
                state["extra"] = {**twin.extra, name: value}
                continue
            state[field.name] = value
            state["_nulls"] = tuple(key for key in twin._nulls if key != field.key)
            if value is None and not field.needed:
                del state[field.name]
        return twin

    def model_dump(
        self, *, mode: str = "python", by_alias: bool = False, exclude_none: bool = False, exclude_unset: bool = False
    ) -> dict[str, Any]:
        """Every field, defaults included, as plain data. Models hold only JSON, so `mode` changes nothing."""

        def dump(value: Any) -> Any:
            if isinstance(value, Model):
                return value.model_dump(by_alias=by_alias, exclude_none=exclude_none, exclude_unset=exclude_unset)
            if isinstance(value, list | tuple):
                return [dump(item) for item in value]
            return {key: dump(item) for key, item in value.items()} if isinstance(value, dict) else value

        known = {
            field.key if by_alias else name: dump(getattr(self, name))
            for name, field in self._fields.items()
            if not (exclude_none and getattr(self, name) is None) and (self.has(name) or not exclude_unset)
        }
        return known | {key: dump(value) for key, value in self.extra.items() if key not in known}

    def model_dump_json(self, *, indent: int | None = None, **options: Any) -> str:
        """`model_dump`, as JSON text."""
        separators = (",", ":") if indent is None else None
        return json.dumps(self.model_dump(**options), indent=indent, separators=separators, ensure_ascii=False)
