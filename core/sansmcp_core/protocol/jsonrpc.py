"""JSON values on their way to a peer or into an error message."""

import json
from gc import get_referents
from math import isfinite
from typing import Any

from .encoding import dump
from .errors import INTERNAL_ERROR, ServerError, UsageError, excerpt
from .numbers import RoundedFloat

Json = dict[str, Any]


class TooDeepError(UsageError):
    pass


def quote(value: Any) -> str:
    """The start of a JSON value, for an error message."""
    return excerpt(value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False))


def plain(value: Any, depth: int, nan: bool = False) -> Any:
    """A copy of `value` as it would come off a wire, made without bytes. Raises `UsageError` where JSON would.

    `nan` lets NaN and Infinity pass, as the parser does. Nesting past `depth` raises `TooDeepError`.
    """
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None:
        return value
    if depth < 1 and isinstance(value, dict | list | tuple) and value:
        raise TooDeepError("The message is nested deeper than Limits.max_depth")
    try:
        if isinstance(value, dict):
            return {key if type(key) is str else _key(key): plain(item, depth - 1, nan) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item, depth - 1, nan) for item in value]
    except RecursionError:
        raise TooDeepError("The message is nested deeper than Python can follow (Limits.max_depth)") from None
    except UsageError:
        raise
    except Exception:
        dump(value)  # which raises if the fault lies in a subclass of dict or list
        raise
    if (kind is float or kind is RoundedFloat) and (nan or isfinite(value)):
        return value
    return json.loads(dump(value))  # rare: an enum or another subclass, or something to refuse


def _key(key: Any) -> str:
    return str(next(iter(json.loads(dump({key: None})))))


def deeper_than(value: Any, depth: int, *, only_builtins: bool = False) -> bool:
    """Whether anything lies inside more than `depth` arrays and objects.

    `only_builtins` promises that it holds no subclass, such as `RoundedFloat`, and makes this several times faster.
    """
    level = [value]
    for _ in range(depth + 1):
        if not only_builtins:  # an instance of a subclass refers to its class, and that to the whole program
            level = [each for each in level if type(each) in (dict, list, tuple)]
        if not (level := get_referents(*level)):  # the members of a whole level, in one C call
            return False
    return True


def as_number(name: Any) -> Any:
    """An id or a token as this client numbers them, for peers that hand 7 back as "7"."""
    return int(name) if type(name) is str and name.isascii() and name.isdigit() and len(name) < 19 else name


def server_error(error: Any) -> ServerError:
    """The `error` member, with the server's words kept whatever its shape."""
    if not isinstance(error, dict):
        return ServerError(INTERNAL_ERROR, error if isinstance(error, str) else quote(error))
    code, text = error.get("code"), error.get("message")
    if type(code) is float and code.is_integer():
        code = int(code)
    if type(code) is int and isinstance(text, str):
        return ServerError(code, text, error.get("data"))
    return ServerError(code if type(code) is int else INTERNAL_ERROR, quote(error), error.get("data", error))
