"""A credential among the user's values is left out of a finding's case, and put back when the case is replayed."""

import json
from collections.abc import Mapping, Sequence

from attrs import evolve

from sansmcp import UsageError
from sansmcp_core import Redactor
from sansmcp_core.protocol.redaction import HIDDEN

from .steps import Step
from .values import Supplied


def without_credentials(step: Step, supplied: Mapping[str, Supplied]) -> Step:
    """A `password` that was drawn stays, since it is no secret."""
    given = {name: value for name, value in step.arguments.items() if name in supplied.get(step.name, ())}
    using = tuple(without_credentials(each, supplied) for each in step.using)
    return evolve(step, arguments=step.arguments | Redactor().hide_message(given), using=using)


def with_credentials(step: Step, supplied: Mapping[str, Supplied]) -> Step:
    """Put the user's credentials back into a step.

    Raises `UsageError` if a credential is missing, since the server would refuse the case, and it would seem to pass.
    """
    arguments = dict(step.arguments)
    for name, value in step.arguments.items():
        if HIDDEN in json.dumps(value):
            if not isinstance(given := supplied.get(step.name, {}).get(name), Sequence):
                raise UsageError(f"The case hides the secret in the argument {name!r}; pass it with `values`")
            arguments[name] = given[0]
    return evolve(step, arguments=arguments, using=tuple(with_credentials(each, supplied) for each in step.using))
