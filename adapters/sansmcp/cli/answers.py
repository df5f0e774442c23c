"""Answers a server's forms from `--answer` and `--form`, for a script."""

from collections.abc import Sequence
from typing import Any

from sansmcp import LimitError, ProtocolError, RequestContext, UsageError, types
from sansmcp.forms.properties import properties_of
from sansmcp_core import Schema

from . import screen
from .arguments import read_words, typed


class ScriptedAnswers:
    """The answers given for one command, which may meet several forms. Each form takes those that fit its fields."""

    def __init__(self, words: Sequence[str], action: str | None) -> None:
        """Files are read here, so that a wrong path stops the command before any tool runs."""
        if words and action not in (None, "accept"):
            raise UsageError(f"--answer fills a form in, so it cannot go with --form {action}")
        self.words = read_words(words, {}, "--answer")
        self._action = action
        self._unused = dict.fromkeys(word.name for word in self.words)
        self.problem: str | None = None  # why a form could not be answered

    def elicit(self, context: RequestContext, params: Any) -> types.ElicitResult:
        if self._action in ("decline", "cancel"):
            return types.ElicitResult.from_wire({"action": self._action})
        try:
            return types.ElicitResult(action="accept", content=self._fill_in(params.requested_schema))
        except UsageError as error:  # the server is answered all the same, so that it can stop cleanly
            self.problem = self.problem or f"The form {params.message[:200]!r} was cancelled: {error}"
            return types.ElicitResult(action="cancel")

    def _fill_in(self, form: dict[str, Any]) -> dict[str, Any]:
        fields = properties_of(form)
        content = typed("It", fields, [word for word in self.words if word.name in fields], None)
        for name in content:
            self._unused.pop(name, None)
        needed = [field for field in fields.values() if field.required and field.get("default") is None]
        if missing := [f"--answer {field.name}=<{field.kind}>" for field in needed if field.name not in content]:
            raise UsageError(f"it needs {' '.join(missing)}")
        if not content and self._action is None:  # it may be an "Are you sure?" that the script's author never saw
            raise UsageError("no --answer names a field of it. To accept it as it is, give --form accept")
        unanswered = [name for name in fields if name not in content]
        if self._unused and unanswered and self._action is None:  # a default must not stand in for a mistyped answer
            raise UsageError(
                f"it has no field {', '.join(self._unused)}, and no answer for {', '.join(unanswered)}. "
                "If that --answer is for a later form, give --form accept"
            )
        try:
            flaw = Schema({**form, "required": []}, what="The form").flaw(content)
        except (LimitError, ProtocolError):  # the client warns of a form that cannot be checked
            flaw = None
        if flaw is not None:
            raise UsageError(flaw)
        return content

    def warn_of_unused(self) -> None:
        if self._unused:
            screen.say(f"sansmcp: warning: no form asked for {screen.one_line(', '.join(self._unused))}")
