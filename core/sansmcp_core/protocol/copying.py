"""Copies of what the application gives us to send.

A message may be written long after it was asked for: once the connection is up, on a retry, or in a later input round.
By then the application may be using the same dict for something else.
"""

import json
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from .errors import UsageError, excerpt

_SCALARS = frozenset({str, int, float, bool, type(None)})


def snapshot(value: Any) -> Any:
    """`value` as it is now, with the caller's own types in their JSON form. What has none is left for the encoder.

    One of our models stays a model, since how it is written depends on the revision.
    """
    try:
        return deepcopy(value) if type(value) is not dict and hasattr(value, "to_wire") else _copy(value)
    except (UsageError, MemoryError):
        raise
    except RecursionError:
        raise UsageError("The message cannot be sent as JSON: it contains itself, or is nested too deeply") from None
    except Exception as error:  # a fault in a subclass of dict or list
        raise UsageError(f"The message cannot be sent as JSON: {excerpt(str(error) or repr(error))}") from error


def as_object(members: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """A dict of the members, unless JSON would write two of their keys alike, as it does 1 and "1", and so lose one."""
    built, names = {}, set()
    for key, item in members:
        name = json.dumps(key) if key is None or isinstance(key, int | float) else key
        if name in names:
            raise UsageError(f"The message cannot be sent as JSON: two keys are both written {excerpt(str(name))!r}")
        names.add(name)
        built[key] = item
    return built


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        copied = {}
        for key, item in value.items():
            if type(key) is not str:
                return as_object((_copy_key(key), _copy(item)) for key, item in value.items())
            copied[key] = item if type(item) in _SCALARS else _copy(item)
        return copied
    if isinstance(value, list | tuple):
        return [item if type(item) in _SCALARS else _copy(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    from sansmcp_core.models.codec.values import to_json  # it loads cattrs, which plain JSON has no need of

    return to_json(value)


def _copy_key(key: Any) -> Any:
    copied = _copy(key)
    return key if isinstance(copied, dict | list) else copied
