"""Says what to write instead, when `with` or `async with` is used on something that does not take it."""

from typing import TYPE_CHECKING, ClassVar


class WrongStatementError(TypeError, AttributeError):
    """Also an `AttributeError`, so that code which asks `hasattr` still learns which statement to use."""


class ExplainsStatement:
    """A subclass defines the methods of the statement that it takes, if any. Looking up the other's raises."""

    _HOW_TO_ENTER: ClassVar[str]

    if not TYPE_CHECKING:  # which must go on refusing the mistake

        @property
        def __enter__(self):
            raise WrongStatementError(self._HOW_TO_ENTER)

        __aenter__ = __enter__
