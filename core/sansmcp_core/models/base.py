"""What all models share. Each is a frozen attrs class, which `codec` reads and writes with cattrs."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self, TypeVar, dataclass_transform

import attrs

from sansmcp_core.models import codec
from sansmcp_core.models.codec.rules import Field, HasFields, Rules, by_either_name, fields_of, given_members
from sansmcp_core.protocol.errors import UsageError
from sansmcp_core.protocol.numbers import read_exactly, write_exactly
from sansmcp_core.protocol.revisions import ALWAYS

M = TypeVar("M", bound="Model")


def wire(*, default: Any = attrs.NOTHING, factory: Callable[[], Any] | None = None, **rules: Any) -> Any:
    """An attrs field with `Rules` in its metadata."""
    return attrs.field(default=default, factory=factory, metadata={Rules: Rules(**rules)})


def tag(*, default: str) -> Any:
    """The constant field that names a model's kind."""
    return wire(default=default, required=ALWAYS, tag=True)


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(wire, tag, attrs.field))
def model(cls: type[M]) -> type[M]:
    """`attrs.frozen` for a `Model` subclass. Its fields are keyword-only, and in camel case on the wire.

    `attrs.field` can give one a validator or a converter. A result that a validator refuses is a `ProtocolError`.
    """
    # Without slots, since some models have two bases with fields.
    cls = attrs.frozen(cls, kw_only=True, slots=False, field_transformer=_extra_last)
    for key, field in fields_of(cls).items():
        if key != field.name and not hasattr(cls, key):
            setattr(cls, key, property(attrgetter(field.name)))
    return cls


def _extra_last(cls: type, fields: "list[attrs.Attribute[Any]]") -> "list[attrs.Attribute[Any]]":
    return sorted(fields, key=lambda field: field.name == "extra")


class _ModelType(type):
    """Lets a model be called with wire names and unknown members, since attrs gives each field only one name."""

    if not TYPE_CHECKING:  # a checker goes by the `__init__` that attrs writes

        def __call__(cls, /, *, extra=None, **given):
            known, unknown = _sorted_out(cls, given)
            known = {field: value for field, value in known.items() if not field.is_left_out(value)}
            for field in fields_of(cls).values():
                if field.needed and field not in known:
                    raise UsageError(f"{cls.__name__} needs {field.name}")
            arguments = {field.alias: value for field, value in known.items()}
            instance = super().__call__(**arguments, extra={**(extra or {}), **unknown})
            object.__setattr__(instance, "_arguments", tuple(arguments))
            return instance


def _sorted_out(cls: type, given: Mapping[str, Any]) -> tuple[dict[Field, Any], dict[str, Any]]:
    """Arguments by the field that each names, in either way, and those that name none."""
    known, unknown = {}, {}
    for name, value in given.items():
        if (field := by_either_name(cls).get(name)) is None:
            unknown[name] = value
        elif field in known:
            raise UsageError(f"{cls.__name__} was given both {field.name} and {field.key}")
        else:
            known[field] = value
    return known, unknown


def _for_pydantic(value: Any) -> Any:
    """In a union, pydantic offers each member's serializer the values of the other members too."""
    return value.to_wire() if isinstance(value, Model) else value


@model
class Model(HasFields, metaclass=_ModelType):
    """A JSON object of the protocol. Build and read it by Python or wire names; None leaves an optional field out.

    Unknown members are kept in `extra`, so `to_wire` gives back what came. Wire names, such as `result.isError`, serve
    programs for `mcp` 1.x, but type checkers know only the Python names.

    `attrs.evolve` and `attrs.asdict` work on every model. The copy that `evolve` makes counts each field that is not
    None as given, so `to_wire` writes its defaults; `model_copy` changes only what you name. For a cattrs converter of
    your own, call `cattrs.strategies.use_class_methods(converter, "from_wire", "to_wire")`.

    As a pydantic field or a FastAPI return type, a model is validated from a model or a dict. It is written and
    described, in OpenAPI too, by its wire names. It does not import pydantic.
    """

    extra: dict[str, Any] = attrs.field(factory=dict, hash=False)  # the members that this library does not know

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
        return cls.model_validate(read_exactly(json_data))

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy with the fields in `update` replaced."""
        source: Any = deepcopy(self) if deep else self
        known, unknown = _sorted_out(type(self), update or {})
        changes = {field.alias: value for field, value in known.items()}
        twin: Self = attrs.evolve(source, **changes, extra=source.extra | unknown)
        # Unlike a copy that `evolve` makes, it remembers which of the other fields were given, and which were null.
        given = dict(given_members(source))
        for field, value in known.items():
            given[field.key] = value
            if field.is_left_out(value):
                del given[field.key]
        object.__setattr__(twin, "_received", given)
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
            key if by_alias else field.name: dump(getattr(self, field.name))
            for key, field in fields_of(type(self)).items()
            if not (exclude_none and getattr(self, field.name) is None) and (not exclude_unset or self.has(field.name))
        }
        return known | {key: dump(value) for key, value in self.extra.items() if key not in known}

    def model_dump_json(self, *, indent: int | None = None, **options: Any) -> str:
        """`model_dump`, as JSON text."""
        separators = (",", ":") if indent is None else None
        return write_exactly(self.model_dump(**options), indent=indent, separators=separators, ensure_ascii=False)
