"""The caller's own types, to JSON and back. Nothing loads this module until a value needs it.

cattrs knows records, collections and generics. Left to itself it would read "false" as true and "abc" as a list of
letters, so each hook here first checks that the JSON is of the right kind.
"""

import dataclasses
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from inspect import signature
from math import isfinite
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, is_typeddict
from uuid import UUID

import attrs
import cattrs
from cattrs import cols

from sansmcp_core.models.base import Model
from sansmcp_core.protocol.copying import as_object
from sansmcp_core.protocol.errors import UsageError, excerpt
from sansmcp_core.protocol.numbers import RoundedFloat, digits_of, write_exactly

from . import shapes
from .shapes import Hook, Misfit, ShapeError, expected, quote

MISFITS_SHOWN = 3
MASK = "**********"  # what pydantic writes for a secret, unless its class has a mask of its own
_AMOUNT = r"(\d{1,20}(?:\.\d{1,20})?)"
_DURATION = re.compile(
    rf"(-?)P(?=.)(?:{_AMOUNT}Y)?(?:{_AMOUNT}W)?(?:{_AMOUNT}D)?(?:T(?=.)(?:{_AMOUNT}H)?(?:{_AMOUNT}M)?(?:{_AMOUNT}S)?)?"
)
# The units of `_DURATION`. A month has no fixed length; nor has a year, but pydantic writes 365 days as one.
_UNITS = [timedelta(days=days) for days in (365, 7, 1)] + [timedelta(seconds=seconds) for seconds in (3600, 60, 1)]


def to_json(value: Any, *, keep_models: bool = False) -> Any:
    """`value` with all that has a JSON form put in that form. Anything else is left for the encoder to refuse."""
    try:
        return _writer(keep_models).unstructure(value)
    except UsageError:
        raise
    except Exception as error:  # a cycle, or a fault in a class's own serializer
        raise UsageError(f"The message cannot be sent as JSON: {excerpt(str(error) or repr(error))}") from error


def from_json(raw: Any, kind: Any) -> Any:
    """A tool's result as a `kind`, or a `ShapeError` that says where it does not fit."""
    # Python's servers wrap a result that is no object, since most revisions require one.
    if type(raw) is dict and raw.keys() == {"result"} and not _takes_key(kind, "result"):
        raw = raw["result"]
    return read_value(raw, kind, "result")


def read_value(raw: Any, kind: Any, what: str) -> Any:
    """JSON as a `kind`. `what` is the word for it in an error."""
    name = kind.__name__ if isinstance(kind, type) else str(kind)
    try:
        hook = _reader().get_structure_hook(kind)
    except Exception as error:
        raise UsageError(f"No {what} can be read as {name}: {error}") from error
    try:
        return hook(raw, kind)
    except Exception as error:
        misfits = cattrs.transform_error(error, format_exception=_explain)
        if len(misfits) > MISFITS_SHOWN:
            misfits[MISFITS_SHOWN:] = [f"and {len(misfits) - MISFITS_SHOWN} more"]
        raise ShapeError(f"The {what} does not fit {name}: {excerpt('; '.join(misfits), 1000)}") from None


def _explain(error: BaseException, _: Any) -> str:
    if isinstance(error, Misfit):
        return shapes.line(error.path, error.problem)
    if isinstance(error, KeyError):
        return "missing"
    return "nested too deeply" if isinstance(error, RecursionError) else excerpt(str(error))


def _takes_key(kind: Any, key: str) -> bool:
    """Whether an object with this key can be what the caller means by `kind`."""
    if shapes.is_union(kind):
        return any(_takes_key(member, key) for member in shapes.members(kind))
    cls = get_origin(kind) or kind
    if is_typeddict(cls):
        return key in cls.__annotations__
    if _is_record(cls) or _is_pydantic(cls):
        return key in signature(cls).parameters
    return kind is Any or cols.is_mapping(kind)


def _is_record(kind: Any) -> bool:
    cls = get_origin(kind) or kind
    return isinstance(cls, type) and (dataclasses.is_dataclass(cls) or attrs.has(cls)) and not issubclass(cls, Model)


def _is_pydantic(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "model_json_schema")


def _subclass_of(*bases: Any) -> Callable[[Any], bool]:
    return lambda kind: isinstance(kind, type) and issubclass(kind, bases)


# To JSON


@cache
def _writer(keep_models: bool) -> cattrs.BaseConverter:
    """It goes by each value's own class, and never by an annotation, which may be wrong or beyond resolving."""
    converter = cattrs.BaseConverter()
    write = converter.unstructure

    def record(value: Any) -> Any:
        fields = attrs.fields(type(value)) if attrs.has(type(value)) else dataclasses.fields(value)
        return {field.name: write(getattr(value, field.name)) for field in fields}

    hooks: dict[Callable[[Any], bool], Hook] = {  # a later one goes before an earlier one
        _subclass_of(list, tuple, Set): lambda value: [write(item) for item in value],
        _subclass_of(Mapping): lambda value: as_object((write(key), write(item)) for key, item in value.items()),
        _is_record: record,
        _is_pydantic: _write_pydantic,
        lambda kind: hasattr(kind, "unicode_string"): str,  # pydantic's URLs
        _is_secret: _refuse_secret,
        _subclass_of(Model): lambda value: value if keep_models else write(value.to_wire()),
        _subclass_of(Enum): lambda value: write(value.value),
    }
    for applies, hook in hooks.items():
        converter.register_unstructure_hook_func(applies, hook)
    for cls in UUID, Decimal, PurePath:
        converter.register_unstructure_hook(cls, str)
    for moment in date, time:
        converter.register_unstructure_hook(moment, lambda value: value.isoformat())
    converter.register_unstructure_hook(timedelta, _write_duration)
    return converter


def _is_secret(kind: Any) -> bool:
    """pydantic's `SecretStr`, `SecretBytes` and `Secret`."""
    return hasattr(kind, "get_secret_value")


def _refuse_secret(secret: Any) -> Any:
    raise TypeError(f"a {type(secret).__name__} is written as its mask; to send its value, give get_secret_value()")


def _write_pydantic(model: Any) -> Any:
    """In JSON mode pydantic writes a secret as a mask, and some NaNs as null. Its Python mode shows what was there."""
    written = model.model_dump(mode="json", by_alias=True)
    held, sent = [*_leaves(model.model_dump(warnings=False))], [*_leaves(written)]
    texts = {each for each in sent if isinstance(each, str)}
    for each in held:
        if _is_secret(type(each)) and each.get_secret_value() not in ("", b"") and texts & {str(each), MASK}:
            _refuse_secret(each)  # which is not reached if the model has a serializer that reveals it
    if any(isinstance(each, float) and not isfinite(each) for each in held) and sent.count(None) > held.count(None):
        raise ValueError("JSON has no NaN or Infinity")
    return written


def _leaves(value: Any) -> Iterator[Any]:
    """All that is inside its collections, keys too."""
    if isinstance(value, Mapping):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple | Set | deque):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _write_duration(value: timedelta) -> str:
    """ISO 8601, which JSON Schema's format "duration" names. RFC 3339 lets no unit be skipped between two others."""
    size = abs(value)
    seconds = f"{size.seconds % 60}.{size.microseconds:06}".rstrip("0").rstrip(".")
    clock = f"{size.seconds // 3600}H{size.seconds // 60 % 60}M{seconds}S".removeprefix("0H").removeprefix("0M")
    return f"{'-' if value.days < 0 else ''}P{f'{size.days}D' if size.days else ''}T{clock}"


# From JSON


@cache
def _reader() -> cattrs.Converter:
    converter = cattrs.Converter()
    factories: dict[Callable[[Any], bool], Callable[[Any], Hook]] = {  # a later one goes before an earlier one
        lambda kind: cols.is_sequence(kind) or cols.is_any_set(kind) or _is_tuple(kind): _collection,
        cols.is_mapping: _mapping,
        lambda kind: is_typeddict(get_origin(kind) or kind): lambda kind: _of(
            dict, converter.gen_structure_typeddict(kind)
        ),
        _is_record: lambda kind: _of(dict, converter.gen_structure_attrs_fromdict(kind)),
        _is_pydantic: lambda kind: _read_pydantic,
        shapes.is_literal: lambda kind: _read_literal,
        _is_mixed_union: _union,
    }
    for applies, factory in factories.items():
        converter.register_structure_hook_factory(applies, factory)
    for scalar in str, bool, int, float:
        converter.register_structure_hook(scalar, _scalar(scalar))
    converter.register_structure_hook_func(lambda kind: kind is object, lambda raw, _: raw)
    converter.register_structure_hook(NoneType, _of(NoneType, lambda raw, _: None))
    converter.register_structure_hook(Model, lambda raw, kind: kind.from_wire(raw))
    converter.register_structure_hook(Enum, _read_enum)
    for cls, (what, parse) in _PARSERS.items():
        converter.register_structure_hook(cls, _parsing(what, parse))
    return converter


def _of(json_type: type, hook: Hook) -> Hook:
    """`hook`, for JSON of one kind only."""

    def checked(raw: Any, kind: Any) -> Any:
        if type(raw) is not json_type:
            raise expected(json_type, raw)
        return hook(raw, kind)

    return checked


def _scalar(scalar: type) -> Hook:
    def hook(raw: Any, kind: Any) -> Any:
        if _subclass_of(Enum)(kind):  # cattrs uses the hook of `str` or `int` for their subclasses too
            return _read_enum(raw, kind)
        if type(raw) is scalar or (scalar is float and type(raw) in (int, RoundedFloat)):
            return scalar(raw)
        if scalar is int and isinstance(raw, float) and raw.is_integer():
            if (number := Decimal(digits_of(raw))) == int(number):  # int(1e23) is 99999999999999991611392
                return int(number)
            raise Misfit(f"expected an integer, got {excerpt(digits_of(raw), 40)}")
        raise expected(scalar, raw)

    return hook


def _is_tuple(kind: Any) -> bool:
    return (get_origin(kind) or kind) is tuple


def _collection(kind: Any) -> Hook:
    cls, items = get_origin(kind) or kind, get_args(kind) or (Any, ...)
    if cls is tuple and items[-1] is not ...:

        def fixed(raw: list[Any], _: Any) -> Any:
            if len(raw) != len(items):
                raise Misfit(f"expected {len(items)} items, got {len(raw)}")
            return tuple(map(_reader().structure, raw, items))

        return _of(list, fixed)
    as_list: Any = list.__class_getitem__(items[0])
    hook = cols.list_structure_factory(as_list, _reader())
    make = cls if not cls.__module__.startswith("collections.abc") else set if issubclass(cls, Set) else list
    return _of(list, lambda raw, _: make(hook(raw, as_list)))


def _mapping(kind: Any) -> Hook:
    cls = get_origin(kind) or kind
    # `gen_structure_mapping` would register its hook, which would then be used in place of this one.
    hook = cols.mapping_structure_factory(kind, _reader(), dict if cls.__module__ == "collections.abc" else cls)
    has_int_keys = get_args(kind)[:1] == (int,)  # JSON writes every key as text

    def read(raw: dict[str, Any], _: Any) -> Any:
        mapping = hook({int(key): item for key, item in raw.items()} if has_int_keys else raw, kind)
        if len(mapping) < len(raw):
            raise Misfit("two of its keys would be read as one")
        return mapping

    return _of(dict, read)


def _is_mixed_union(kind: Any) -> bool:
    """cattrs itself reads `X | None`, and tells records apart by their fields."""
    if get_origin(kind) not in (Union, UnionType):
        return False
    members = [member for member in get_args(kind) if member is not NoneType]
    return len(members) > 1 and not all(map(_is_record, members))


def _union(kind: Any) -> Hook:
    def hook(raw: Any, _: Any) -> Any:
        for member in sorted(get_args(kind), key=lambda member: member is not type(raw)):
            try:
                return _reader().structure(raw, member)
            except Exception:
                continue
        raise Misfit(f"expected {kind}, got {quote(raw)}")

    return hook


def _read_pydantic(raw: Any, kind: Any) -> Any:
    try:
        model = kind.model_validate_json(write_exactly(raw))  # a strict model takes a date as text only from JSON
    except ValueError as error:
        first = error.errors()[0]  # type: ignore[attr-defined]
        raise Misfit(first["msg"], *first["loc"]) from None
    # pydantic may take a number to a `Decimal` by way of a float.
    if rounded := {Decimal(repr(each)): each.digits for each in _leaves(raw) if isinstance(each, RoundedFloat)}:
        for each in _leaves(model.model_dump(warnings=False)):
            if isinstance(each, Decimal) and each.is_finite() and each in rounded:
                raise Misfit(f"pydantic would round {excerpt(rounded[each], 40)}: use a dataclass, or send it as text")
    return model


def _read_literal(raw: Any, kind: Any) -> Any:
    return _one_of(raw, get_args(kind))


def _read_enum(raw: Any, kind: Any) -> Any:
    with suppress(ValueError):
        member = kind(raw)
        if isinstance(member.value, bool) == isinstance(raw, bool):  # to Python, true is 1
            return member
    return _one_of(raw, list(kind))


def _one_of(raw: Any, options: Any) -> Any:
    written = to_json(options)
    for option, value in zip(options, written, strict=True):
        if value == raw and isinstance(value, bool) == isinstance(raw, bool):
            return option
    raise Misfit(f"expected {' or '.join(map(quote, written))}, got {quote(raw)}")


def _parsing(what: str, parse: Callable[[Any, Any], Any]) -> Hook:
    def hook(raw: Any, kind: Any) -> Any:
        try:
            return parse(raw, kind)
        except (ArithmeticError, AttributeError, TypeError, ValueError):
            raise Misfit(f"expected {what}, got {quote(raw)}") from None

    return hook


def _read_datetime(raw: Any, kind: Any) -> Any:
    if len(raw) <= len("2026-01-31"):  # `fromisoformat` would take a bare date for its midnight
        raise ValueError(raw)
    return kind.fromisoformat(raw)


def _read_duration(raw: Any, _: Any) -> timedelta:
    if type(raw) in (int, float, RoundedFloat):
        return timedelta(seconds=raw)
    if not (found := _DURATION.fullmatch(raw)):
        raise ValueError(raw)
    sign, *amounts = found.groups("0")
    total = sum((unit * float(amount) for unit, amount in zip(_UNITS, amounts, strict=True)), timedelta())
    return -total if sign else total


_PARSERS: dict[type, tuple[str, Callable[[Any, Any], Any]]] = {
    date: ("a date, as in 2026-01-31", lambda raw, kind: kind.fromisoformat(raw)),
    datetime: ("a date and time, as in 2026-01-31T09:30:00Z", _read_datetime),
    time: ("a time, as in 09:30:00", lambda raw, kind: kind.fromisoformat(raw)),
    timedelta: ("a duration, as in PT1H30M, or seconds", _read_duration),
    UUID: ("a UUID", lambda raw, kind: kind(raw)),
    Decimal: ("a decimal number", lambda raw, kind: kind(digits_of(raw) if isinstance(raw, float) else str(raw))),
    PurePath: ("a path", lambda raw, kind: kind(raw)),
}
