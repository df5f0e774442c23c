"""Copies of what the application gives us to send.

A message may be written long after it was asked for: once the connection is up, on a retry, or in a later input round.
By then the application may be using the same dict for something else.
"""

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


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        copied = {}
        for key, item in value.items():
            copied[key if type(key) is str else _copy_key(key)] = item if type(item) in _SCALARS else _copy(item)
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
