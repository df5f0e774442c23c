"""A form's schema as a list of fields. The ways in which revisions and SDKs spell one thing come out the same."""

from typing import Any, Literal, NamedTuple

from attrs import evolve, field, frozen

from sansmcp_core import LimitError, ProtocolError, Schema, UsageError, models

from .properties import Property, properties_of, shown

Kind = Literal["text", "integer", "number", "boolean", "choice", "choices"]
KINDS: dict[str, Kind] = {"integer": "integer", "number": "number", "boolean": "boolean", "array": "choices"}
# kind: the keywords that bound it
BOUNDS = {
    "text": ("minLength", "maxLength"),
    "integer": ("minimum", "maximum"),
    "number": ("minimum", "maximum"),
    "choices": ("minItems", "maxItems"),
}


class Choice(NamedTuple):
    """One option of a form's field. `value` goes into the answer, and `title` is what a person sees."""

    value: Any
    title: str


@frozen(kw_only=True)
class FormField:
    """One thing that a form asks for. Its texts are the server's own: escape them for wherever you show them.

    `default` is None if there is none, or if it breaks the field's own rules. `minimum` and `maximum` bound a number,
    the length of a text, or how many are chosen. `hint` says in a few words what to type.

    `kind` is "text", "integer", "number", "boolean", "choice" or "choices". The last two have `choices`.
    """

    name: str
    title: str
    description: str | None
    kind: Kind
    required: bool
    default: Any
    choices: tuple[Choice, ...]
    format: str | None
    minimum: float | None
    maximum: float | None
    hint: str
    _source: Property = field(repr=False, eq=False)
    _rules: Schema = field(repr=False, eq=False)

    def read(self, text: str) -> Any:
        """The value for what a person typed. Nothing gives the default, or else None, which leaves the field out.

        Raises `UsageError`, in words for that person.
        """
        if not (text := text.strip()):
            value = self.default
        elif self.kind == "choices":
            value = [self._source.item.read(part) for part in self._parts(text)]
        else:
            value = self._source.read(text)
        if (problem := self.problem(value)) is not None:
            raise UsageError(problem)
        return value

    def problem(self, value: Any) -> str | None:
        """What is wrong with a value, in words for a person, if anything is. None stands for a field left empty."""
        if value is None:
            return "It is required." if self.required and self.default is None else None
        try:
            flaw = self._rules.flaw({self.name: value})
        except (LimitError, ProtocolError):  # the client warns of it when the whole answer is checked
            return None
        if flaw is None:
            return None
        listed = [choice.value for choice in self.choices]
        chosen = value if self.kind == "choices" and isinstance(value, list) else [value]
        if listed and any(each not in listed for each in chosen):
            return "It must be one of those listed."
        return f"Not valid: {flaw.partition(': ')[2] or flaw}"

    def _parts(self, text: str) -> list[str]:
        """Split at commas, except those inside a choice such as "Paris, France"."""
        listed = {_split(each.value): each.value for each in self.choices if isinstance(each.value, str)}
        lengths = sorted({len(words) for words in listed}, reverse=True)
        words, parts, at = _split(text), [], 0
        while at < len(words):
            run = next((words[at : at + n] for n in lengths if words[at : at + n] in listed), words[at : at + 1])
            parts.append(listed.get(run, run[0]))
            at += len(run)
        return parts


def form_fields(form: models.ElicitRequestParams | dict[str, Any]) -> list[FormField]:
    """The fields, in order, of the `params` that an elicitation callback is given, or of their `requested_schema`."""
    schema = form.requested_schema if isinstance(form, models.ElicitRequestFormParams) else form
    if not isinstance(schema, dict):
        raise UsageError("`form_fields` takes the params of a form. Those whose `mode` is 'url' have no fields")
    # Nothing is required here, so that each field can be checked alone.
    rules = Schema({**schema, "required": []}, what="The form", skip_unusable=True)
    return [_field(each, rules) for each in properties_of(schema).values()]


def _field(source: Property, rules: Schema) -> FormField:
    kind = _kind(source)
    choosing = source.item if kind == "choices" else source
    minimum, maximum = (_number(source.get(keyword)) for keyword in BOUNDS.get(kind, ("", "")))
    format = _text(source.get("format"))
    made = FormField(
        name=source.name,
        title=_text(source.get("title")) or source.name,
        description=_text(source.get("description")),
        kind=kind,
        required=source.required,
        default=None,
        choices=_choices(choosing),
        format=format,
        minimum=minimum,
        maximum=maximum,
        hint="y/n" if kind == "boolean" else (format or choosing.kind) + ", with commas between" * (kind == "choices"),
        source=source,
        rules=rules,
    )
    default = source.get("default")
    return made if made.problem(default) else evolve(made, default=default)


def _kind(source: Property) -> Kind:
    """Pydantic writes an optional field as "this or null"."""
    types = [each for each in source.types if each != "null"]
    kind = KINDS.get(types[0], "text") if len(types) == 1 else "text"
    return "choice" if kind not in ("boolean", "choices") and source.is_closed else kind


def _choices(source: Property) -> tuple[Choice, ...]:
    """Titles came in `enumNames` at first, and in `oneOf` or `anyOf` from 2025-11-25 on."""
    names = source.get("enumNames")
    titles = dict(zip(map(repr, source.choices), names, strict=False)) if isinstance(names, list) else {}
    titles |= {repr(each["const"]): each.get("title") for each in source.branches[1:] if "const" in each}
    values = [value for value in source.choices if value is not None]
    return tuple(Choice(value, _text(titles.get(repr(value))) or shown(value)) for value in values)


def _split(text: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in text.split(","))


def _text(value: Any) -> str | None:
    return None if value in (None, "") else shown(value)


def _number(value: Any) -> float | None:
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None
