"""JSON numbers that have more digits than a float holds, such as an amount of money.

`json` rounds them without a word. Here they are floats all the same, but remember what was written, so that they can be
read as a `Decimal` or written out again. Every other number is an ordinary `int` or `float`.
"""

import json
import re
from gc import get_referents
from math import isfinite
from typing import Any

from .errors import UsageError, excerpt

_SHAPES = bytes.maketrans(b"123456789.E+", b"0000000000e-")  # so that 12.5E+3 reads 0000e-0
_LONG_EXPONENT = re.compile(b"e-?000")
_BUILTINS = frozenset({dict, list, tuple, str, int, float, bool, type(None)})


class RoundedFloat(float):
    """The float that is nearest to the number in `digits`, but is not that number."""

    digits: str


def read_float(digits: str) -> float:
    """For `json`'s `parse_float`: a float if that prints as the same number, and otherwise a `RoundedFloat`."""
    number = float(digits)
    # A float holds any 15 digits, except near the ends of its range. The 16th character is the point, or the "e".
    if (len(digits) <= 16 and 1e-300 < abs(number) < 1e300) or repr(number) == digits or _is_same(digits, number):
        return number
    rounded = RoundedFloat(number)
    rounded.digits = digits
    return rounded


def _is_same(digits: str, number: float) -> bool:
    from decimal import Decimal  # slow to import, and seldom needed

    try:
        return Decimal(digits) == Decimal(repr(number))
    except ArithmeticError:  # an exponent too large even for that
        return False


def digits_of(number: float) -> str:
    """The number that was written, if it was read by `read_float`."""
    return number.digits if isinstance(number, RoundedFloat) else repr(number)


def may_need_digits(data: bytes | bytearray) -> bool:
    """False if a float holds every number in this JSON: none has 16 digits or an exponent of three."""
    shapes = data.translate(_SHAPES)
    return b"0" * 16 in shapes or _LONG_EXPONENT.search(shapes) is not None


def has_rounded(value: Any) -> bool:
    """Whether there is a `RoundedFloat` in a value that does not contain itself."""
    level = [value]
    while level:
        if RoundedFloat in (kinds := set(map(type, level))):
            return True
        if not kinds <= _BUILTINS:  # an instance of a subclass refers to its class, and that to the whole program
            level = [each for each in level if type(each) in _BUILTINS]
        level = get_referents(*level)
    return False


def read_exactly(text: str | bytes, *, unique_names: bool = False) -> Any:
    """As `json.loads`, but a number that a float would round remembers its digits.

    With `unique_names`, an object that gives one name two values is a `UsageError`.
    """
    return json.loads(text, parse_float=read_float, object_pairs_hook=unique_members if unique_names else None)


def unique_members(members: list[tuple[str, Any]]) -> dict[str, Any]:
    """For `json`'s `object_pairs_hook`. Left to itself it keeps the last of a name's values, which is a guess."""
    kept = dict(members)
    for name, value in members:
        if kept[name] is not value and kept[name] != value:
            raise UsageError(f"{excerpt(json.dumps(name))} is given two values")
    return kept


def write_exactly(
    value: Any,
    *,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    ensure_ascii: bool = True,
    allow_nan: bool = True,
    quote_nan: bool = False,
) -> str:
    """As `json.dumps`, but a number that was received keeps its digits. `quote_nan` makes NaN and Infinity strings."""
    encoder = json.JSONEncoder(indent=indent, separators=separators, ensure_ascii=ensure_ascii, allow_nan=allow_nan)
    text = encoder.encode(value)
    if not (has_rounded(value) or (quote_nan and ("NaN" in text or "Infinity" in text))):
        return text

    # `json` cannot be made to write a float's own digits.
    def write(value: Any, margin: str) -> str:
        if isinstance(value, RoundedFloat):
            return value.digits
        if quote_nan and isinstance(value, float) and not isfinite(value):
            return f'"{json.dumps(value)}"'
        if not (isinstance(value, dict | list | tuple) and value):
            return encoder.encode(value)
        inner = margin + " " * (indent or 0)
        if isinstance(value, dict):
            start, items, end = "{", [write_name(key) + write(item, inner) for key, item in value.items()], "}"
        else:
            start, items, end = "[", [write(item, inner) for item in value], "]"
        return start + inner + (encoder.item_separator + inner).join(items) + margin + end

    def write_name(key: Any) -> str:
        return encoder.encode(key if isinstance(key, str) else json.dumps(key)) + encoder.key_separator

    return write(value, "" if indent is None else "\n")
