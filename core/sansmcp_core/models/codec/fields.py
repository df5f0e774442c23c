"""All that the codec needs to know of a model: its fields, and the revisions that have each."""

from collections.abc import Callable, Container
from functools import cached_property
from inspect import getmodule
from types import NoneType, SimpleNamespace
from typing import Any, ClassVar, get_args, get_type_hints

import attrs

from sansmcp_core.protocol.revisions import ALWAYS, Span


@attrs.define(slots=False, eq=False, repr=False)
class Rules:
    """What a field's annotation cannot say about its life on the wire."""

    key: str | None = None  # its wire name, if not the Python name in camel case
    span: Span = ALWAYS  # the revisions that have it
    required: Container[str] = ()  # those that require it, though we have a default for when it is missing
    vital: bool | Callable[[Any], bool] = False  # whether leaving it out changes the meaning of its model
    fits: Callable[[Any, str], bool] | None = None  # whether a revision allows a value, if some allow fewer
    unless: str | None = None  # though it has a default, it may be missing only beside this key
    blank: bool = False  # on receipt, a missing one is "": Go's `omitempty` drops that, as JavaScript does `undefined`
    nullable: bool = False  # null is a value, and no mere way to leave the field out
    closed: bool = False  # an unknown choice cannot be passed over
    tag: bool = False  # its default tells its model from the others in a union


class Field:
    """A model's field, as the codec sees it."""

    def __init__(self, owner: type, name: str, annotation: Any, default: Any, rules: Rules) -> None:
        self.rules = rules
        self.name = name
        first, *rest = self.name.split("_")
        self.key = self.rules.key or first + "".join(word.capitalize() for word in rest)
        self.default = default
        self.needed = default is attrs.NOTHING
        self.required = self.rules.span if self.needed else self.rules.required
        self._annotation = annotation
        self._owner = owner

    @cached_property
    def type(self) -> Any:
        """Resolved on first use, so that a quoted annotation can name a model that is not yet loaded."""
        holder = SimpleNamespace(__annotations__={"field": self._annotation})
        return get_type_hints(holder, vars(getmodule(self._owner)), include_extras=True)["field"]

    @cached_property
    def nullable(self) -> bool:
        return self.rules.nullable or self.type is Any or (self.needed and NoneType in get_args(self.type))

    def exists(self, value: Any, revision: str) -> bool:
        """Whether `revision` has this field, and allows it this wire value."""
        return revision in self.rules.span and (self.rules.fits is None or self.rules.fits(value, revision))


class HasFields:
    """The base of `Model`. An instance's `__dict__` holds only the fields that were given."""

    extra: dict[str, Any]

    _span: ClassVar[Container[str]] = ALWAYS  # the revisions that have this kind of object
    _fields: ClassVar[dict[str, Field]]  # by Python name
    _named: ClassVar[dict[str, Field]]  # by either name
    _preset: ClassVar[tuple[Field, ...]]  # those that the constructor never leaves out
    _nulls: ClassVar[tuple[str, ...]] = ()  # on an instance: the wire keys where null stood for the default

    def has(self, name: str) -> bool:
        """Whether a field was given. `result.has("structured_content")` tells a null one from an absent one."""
        field = self._named.get(name)
        return name in self.extra if field is None else field.name in self.__dict__
