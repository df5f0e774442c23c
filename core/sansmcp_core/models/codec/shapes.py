"""What an annotation means in JSON, and how to say that a value does not fit it."""

from collections.abc import Callable, Container, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin

from sansmcp_core.protocol.errors import excerpt
from sansmcp_core.protocol.revisions import ALWAYS, Span

from .rules import Field, HasFields, fields_of

JsonPath = tuple[str | int, ...]
Hook = Callable[..., Any]

SCALARS = (str, bool, int, float)
_WORDS = {str: "a string", bool: "true or false", int: "an integer", float: "a number", list: "an array"}
_STAND_INS: dict[type, Any] = {float: (int, float), list: (list, tuple), dict: Mapping}


class ShapeError(ValueError):
    """JSON does not have the shape of its model."""


class Misfit(Exception):
    """A fault on its way up from a hook. Each level adds its step to the path, so values that fit pay nothing."""

    def __init__(self, problem: str, *path: str | int) -> None:
        self.problem = problem
        self.path: JsonPath = path

    def under(self, step: str | int) -> Self:
        self.path = (step, *self.path)
        return self


def at(step: str | int, hook: Hook, *arguments: Any) -> Any:
    """Calls `hook` for a value that lies one step further down."""
    try:
        return hook(*arguments)
    except Misfit as misfit:
        misfit.under(step)
        raise


def line(path: JsonPath, problem: str) -> str:
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{excerpt(step, 40)}" for step in path)
    return f"{place.removeprefix('.')}: {problem}" if place else problem


def expected(shape: Any, value: Any) -> Misfit:
    return Misfit(f"expected {_describe(shape)}, got {quote(value)}")


def quote(value: Any) -> str:
    if isinstance(value, str):
        return f'"{excerpt(value, 40)}"'
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, float) or (isinstance(value, int) and value.bit_length() <= 64):
        return repr(value)
    kind = type(value)
    ours = kind.__module__ == "builtins" or isinstance(value, HasFields)  # another library's model may share a name
    name = kind.__name__ if ours else f"{kind.__module__}.{kind.__name__}"
    return {list: "an array", dict: "an object", int: "a long integer"}.get(kind, name)


def _describe(shape: Any) -> str:
    if is_union(shape):
        return " or ".join(dict.fromkeys(_describe(member) for member in members(shape)))
    if is_literal(shape):
        return " or ".join(map(quote, get_args(shape)))
    return _WORDS.get(get_origin(shape) or shape, "an object")


def is_model(shape: Any) -> bool:
    return isinstance(shape, type) and issubclass(shape, HasFields)


def is_union(shape: Any) -> bool:
    return get_origin(shape) in (Union, UnionType, Annotated)


def is_literal(shape: Any) -> bool:
    return get_origin(shape) is Literal


def is_list(shape: Any) -> bool:
    return (get_origin(shape) or shape) is list


def is_dict(shape: Any) -> bool:
    return (get_origin(shape) or shape) is dict


def item_of(shape: Any) -> Any:
    """The type of a list's items or a dict's values."""
    return (get_args(shape) or (Any,))[-1]


def members(shape: Any) -> dict[Any, Span]:
    """A union's members other than None, each with the span that `Annotated` gave it."""
    if get_origin(shape) is Annotated:
        inner, *notes = get_args(shape)
        return dict.fromkeys(members(inner), next((note for note in notes if isinstance(note, Span)), ALWAYS))
    if is_union(shape):
        return {member: span for part in get_args(shape) for member, span in members(part).items()}
    return {} if shape is NoneType else {shape: ALWAYS}


def bare(shape: Any) -> Any:
    """`X` for `X | None`: null is dealt with where the field is."""
    (first, span), *others = members(shape).items()
    return shape if others or span != ALWAYS else first


def tag_of(cls: type[HasFields]) -> Field | None:
    return next((field for field in fields_of(cls).values() if field.rules.tag), None)


def kind_of(cls: type[HasFields], raw: Mapping[str, Any]) -> str:
    """How a message names an object whose kind some revision lacks."""
    key = tag.key if (tag := tag_of(cls)) else "type"
    return f"{'content of type' if key == 'type' else key} {quote(raw.get(key))}"


class Chooser:
    """Tells which member of a union a value is."""

    def __init__(self, shape: Any) -> None:
        self.shape = shape
        self.spans: Mapping[Any, Container[str]] = members(shape)
        self.models: list[type[HasFields]] = [member for member in self.spans if is_model(member)]
        tags = {cls: tag for cls in self.models if (tag := tag_of(cls))}
        self.tag = next(iter(tags.values()), None)
        self.tagged: dict[str, type[HasFields]] = {tag.default: cls for cls, tag in tags.items()}
        self.untagged = [cls for cls in self.models if cls not in tags]
        self.implied = [cls for cls, tag in tags.items() if not tag.required]  # meant when the tag is left out

    def pick(self, value: Any) -> Any:
        if self.models and isinstance(value, Mapping):
            return self._pick_model(value)
        for member in self.spans:
            if _holds(member, value):
                return member
        if int in self.spans and isinstance(value, float) and value.is_integer():
            return int
        if self.models and isinstance(value, HasFields):
            raise Misfit(f"expected {' or '.join(cls.__name__ for cls in self.models)}, got {quote(value)}")
        raise expected(self.shape, value)

    def _pick_model(self, value: Mapping[str, Any]) -> type[HasFields]:
        candidates = self.untagged
        if self.tag:
            kind = _given(value, self.tag)
            if isinstance(kind, str) and kind in self.tagged:
                return self.tagged[kind]
            if kind is None:
                candidates = self.implied + candidates
            if not candidates:
                raise Misfit(f"expected {' or '.join(map(quote, self.tagged))}, got {quote(kind)}", self.tag.key)

        def likeness(cls: type[HasFields]) -> tuple[bool, int]:
            found = [_given(value, field) is not None for field in fields_of(cls).values() if field.needed]
            return all(found), sum(found)

        return max(candidates, key=likeness)


choice = cache(Chooser)


def _given(value: Mapping[str, Any], field: Field) -> Any:
    return value.get(field.key, value.get(field.name))


def _holds(shape: Any, value: Any) -> bool:
    if shape is Any:
        return True
    if is_literal(shape):
        return any(type(value) is type(option) and value == option for option in get_args(shape))
    if isinstance(value, bool):
        return shape is bool
    kind = get_origin(shape) or shape
    return isinstance(value, _STAND_INS.get(kind, kind))
