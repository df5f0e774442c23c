"""JSON numbers that have more digits than a float holds, such as an amount of money.

`json` rounds them without a word. Here they are floats all the same, but remember what was written, so that they can be
read as a `Decimal` or written out again. Every other number is an ordinary `int` or `float`.
"""

import json
from math import isfinite
from typing import Any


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


def read_exactly(text: str | bytes) -> Any:
    """`json.loads`, by way of `read_float`."""
    return json.loads(text, parse_float=read_float)


def write_exactly(value: Any, *, indent: int | None = None, ensure_ascii: bool = True) -> str:
    """`json.dumps`, which cannot be made to write a float's own digits. NaN and Infinity are written as strings."""

    def write(value: Any, margin: str) -> str:
        if isinstance(value, RoundedFloat):
            return value.digits
        if isinstance(value, float) and not isfinite(value):
            return f'"{json.dumps(value)}"'
        if not (isinstance(value, dict | list | tuple) and value):
            return scalar(value)
        inner = margin + " " * (indent or 0)
        if isinstance(value, dict):
            start, items, end = "{", [f"{scalar(str(key))}: {write(value[key], inner)}" for key in value], "}"
        else:
            start, items, end = "[", [write(item, inner) for item in value], "]"
        return start + inner + f",{inner or ' '}".join(items) + margin + end

    scalar = json.JSONEncoder(ensure_ascii=ensure_ascii).encode
    return write(value, "" if indent is None else "\n")
