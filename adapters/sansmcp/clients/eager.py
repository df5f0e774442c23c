"""Async methods that take their arguments when they are called.

The body of an `async def` starts only when it is awaited. A caller who makes several coroutines from one dict, to
gather them, has changed the dict by then. So these are plain functions, which copy first and return a coroutine.
"""

import inspect
import sys
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, NoReturn, TypeVar, cast

from sansmcp.runtime.reporting import shortage_as
from sansmcp_core import LimitError
from sansmcp_core.protocol.copying import snapshot

F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])
SENT = ("arguments", "request", "params", "meta", "headers", "input_responses")  # the parameters that are copied


def marked_async(function: F) -> F:
    """So that `inspect.iscoroutinefunction`, and a mock that is made from the class, see an async method."""
    if sys.version_info >= (3, 12):
        return inspect.markcoroutinefunction(function)
    # Python 3.11 has no such mark, and reads only this flag, which does not change how the function runs. asyncio's
    # private mark would not convince `inspect`, and a callable object would lose a mock its check of the arguments.
    function.__code__ = function.__code__.replace(co_flags=function.__code__.co_flags | inspect.CO_COROUTINE)
    return function


async def raising(error: Exception) -> NoReturn:
    """A mistake in the arguments is raised by the `await`, like any other failure."""
    with shortage_as(LimitError):  # copying them may import a module, which takes a file descriptor
        raise error


def copying_arguments(method: F) -> F:
    """For an async method that passes its arguments on to a verb."""
    positions = [at for at, name in enumerate(inspect.signature(method).parameters) if name in SENT]

    @wraps(method)
    def call(*args: Any, **options: Any) -> Coroutine[Any, Any, Any]:
        try:
            args = tuple(snapshot(each) if at in positions else each for at, each in enumerate(args))
            options = {name: snapshot(each) if name in SENT else each for name, each in options.items()}
        except Exception as error:
            return raising(error)
        return method(*args, **options)

    return cast(F, marked_async(call))
