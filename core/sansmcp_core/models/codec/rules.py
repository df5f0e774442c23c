"""What the codec knows of a model beyond attrs: each field's wire name, and the revisions that have it."""

from collections.abc import Callable, Container
from functools import cache, cached_property
from inspect import get_annotations, getmodule
from types import NoneType, SimpleNamespace
from typing import Any, ClassVar, TypeVar, get_args, get_origin, get_type_hints

import attrs

from sansmcp_core.protocol.revisions import ALWAYS, Span

T = TypeVar("T")


@attrs.frozen(eq=False)
class Rules:
    """What a field's annotation cannot say about its life on the wire. It is in the field's attrs metadata."""

    key: str | None = None  # its wire name, if not the Python name in camel case
    span: Span = ALWAYS  # the revisions that have it
    required: Container[str] = ()  # those that require it, though we have a default for when it is missing
    vital: bool | Callable[[dict[str, Any]], bool] = False  # whether leaving it out changes what its object means
    fits: Callable[[Any, str], bool] | None = None  # whether a revision allows a value, if some allow fewer
    unless: str | None = None  # though it has a default, it may be missing only beside this key
    blank: bool = False  # on receipt, a missing one is "": Go's `omitempty` drops that, as JavaScript does `undefined`
    nullable: bool = False  # null is a value, and no mere way to leave the field out
    closed: bool = False  # an unknown choice cannot be passed over
    tag: bool = False  # its default tells its model from the others in a union


NO_RULES = Rules()


class Field:
    """An attrs field of a model, with what follows from its rules."""

    def __init__(self, owner: type, attribute: "attrs.Attribute[Any]") -> None:
        self.attribute = attribute
        self.name = attribute.name
        self.alias = attribute.alias or self.name  # its name in `__init__`
        self.default: Any = attribute.default
        self.rules: Rules = attribute.metadata.get(Rules, NO_RULES)
        first, *rest = self.name.split("_")
        self.key = self.rules.key or first + "".join(word.capitalize() for word in rest)
        self.needed = self.default is attrs.NOTHING
        self.required = self.rules.span if self.needed else self.rules.required
        # In a model that was built in Python, such a default counts as given.
        self.preset = self.rules.tag or isinstance(self.default, attrs.Factory)  # type: ignore[arg-type]
        self._owner = owner

    @cached_property
    def type(self) -> Any:
        """Resolved one field at a time, since a quoted annotation may load a module that most programs never need."""
        declarer = next((cls for cls in self._owner.__mro__ if self.name in get_annotations(cls)), self._owner)
        holder = SimpleNamespace(__annotations__={"field": self.attribute.type or Any})
        return get_type_hints(holder, vars(getmodule(declarer)), include_extras=True)["field"]

    @cached_property
    def nullable(self) -> bool:
        return self.rules.nullable or self.type is Any or (self.needed and NoneType in get_args(self.type))

    @cached_property
    def may_be_empty(self) -> bool:
        """Whether null may stand for an empty value, though there is no default. Go writes an empty list so."""
        return self.rules.blank or self.is_list

    @property
    def is_list(self) -> bool:
        return (get_origin(self.type) or self.type) is list

    def fallback(self) -> Any:
        """The value of a field that is left out: its default, or else an empty one."""
        if self.needed:
            return [] if self.is_list else ""
        if isinstance(self.default, attrs.Factory):  # type: ignore[arg-type]
            return attrs.NOTHING if self.default.takes_self else self.default.factory()  # NOTHING: `__init__` makes it
        return self.default

    def is_left_out(self, argument: Any) -> bool:
        """In Python, None leaves a field out, unless the field has to be there."""
        return argument is None and not (self.needed or (self.rules.nullable and self.required is ALWAYS))

    def exists(self, value: Any, revision: str) -> bool:
        """Whether `revision` has this field, and allows it this wire value."""
        return revision in self.rules.span and (self.rules.fits is None or self.rules.fits(value, revision))


def _once_per_class(function: Callable[[type], T]) -> Callable[[type], T]:
    return cache(function)  # under a type that mypy lets a model's class be passed to


@_once_per_class
def fields_of(cls: type) -> dict[str, Field]:
    """A model's fields, by wire name."""
    fields = [Field(cls, each) for each in attrs.fields(cls) if each.init and each.name != "extra"]
    return {field.key: field for field in fields}


@_once_per_class
def by_either_name(cls: type) -> dict[str, Field]:
    return fields_of(cls) | {name: each for each in fields_of(cls).values() for name in (each.name, each.alias)}


class HasFields:
    """The base of `Model`. It remembers which fields were given, as a field's value alone cannot tell that.

    That is kept outside the attrs fields: it plays no part in equality, and `attrs.evolve` leaves it behind.
    """

    extra: dict[str, Any]

    _span: ClassVar[Container[str]] = ALWAYS  # the revisions that have this kind of object
    _arguments: tuple[str, ...] = ()  # the Python names that the constructor was called with
    _received: dict[str, Any] | None = None  # the JSON object that it was read from, for its keys and its nulls

    def has(self, name: str) -> bool:
        """Whether a field was given. `result.has("structured_content")` tells a null one from an absent one."""
        field = by_either_name(type(self)).get(name)
        if field is None:
            return name in self.extra
        given = given_members(self)
        return field.key in given and (given[field.key] is not None or field.nullable)


def given_members(model: HasFields) -> dict[str, Any]:
    """By wire name: what came in a model's JSON object, or what its constructor's arguments stand for."""
    if model._received is not None:
        return model._received
    fields = fields_of(type(model)).values()
    return {each.key: getattr(model, each.name) for each in fields if each.preset or each.alias in model._arguments}
