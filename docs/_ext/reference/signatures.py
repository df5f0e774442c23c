"""Signatures as a type checker sees them, with each of our types under its public name."""

import inspect
import re
from dataclasses import is_dataclass
from pkgutil import resolve_name
from typing import Any

import attrs
import griffe

from .names import definition, exports_of, members_of

Kind = griffe.ParameterKind


@attrs.frozen
class Parameter:
    name: str
    kind: Kind
    type: str = ""
    default: str = ""
    note: str = ""


@attrs.frozen
class Signature:
    parameters: list[Parameter]
    returns: str = ""
    is_async: bool = False

    def __str__(self) -> str:
        parts, kinds = [], [each.kind for each in self.parameters]
        for at, each in enumerate(self.parameters):
            if each.kind is Kind.keyword_only and not {Kind.keyword_only, Kind.var_positional} & {*kinds[:at]}:
                parts.append("*")
            stars = {Kind.var_positional: "*", Kind.var_keyword: "**"}.get(each.kind, "")
            annotated = f"{stars}{each.name}: {each.type}" if each.type else stars + each.name
            parts.append(f"{annotated} = {each.default}" if each.default else annotated)
            if each.kind is Kind.positional_only and Kind.positional_only not in kinds[at + 1 :]:
                parts.append("/")
        return f"({', '.join(parts)})" + (f" -> {self.returns}" if self.returns else "")


def type_text(annotation: object, scope: griffe.Object) -> str:
    """An annotation, in which Sphinx can link each of our names."""

    def public(match: re.Match[str]) -> str:
        if not (name := match["name"]):
            return match[0]
        first, dot, rest = name.partition(".")
        try:
            found = definition(scope.module.resolve(first) + dot + rest)
        except (KeyError, griffe.NameResolutionError):
            return name
        return next(iter(exports_of(found.path)), found.name)

    return re.sub(r"'[^']*'|(?P<name>[A-Za-z_][\w.]*)", public, "" if annotation is None else str(annotation))


def comment_on(line: str) -> str:
    """What it says to a reader, and not to a tool."""
    return re.split(r"\b(?:type: ignore|pyright:|noqa|fmt:)", line.partition("  # ")[2])[0].strip(" #")


def note_on(attribute: griffe.Object) -> str:
    """The docstring of a field or a constant, or else the comment beside it, or else the one above it."""
    if attribute.docstring:
        return attribute.docstring.value
    lines = attribute.module.lines
    if lines[attribute.lineno - 1].lstrip().startswith("self."):  # a comment in a method is for maintainers
        return ""
    if beside := comment_on(lines[attribute.lineno - 1]) or comment_on(lines[attribute.endlineno - 1]):
        return beside
    above: list[str] = []
    for line in reversed(lines[: attribute.lineno - 1]):
        if not line.lstrip().startswith("# "):
            break
        above.insert(0, line.lstrip().removeprefix("# "))
    return " ".join(above)


def value_text(value: Any) -> str:
    """A default as one would write it, or `...` if it has no short form."""
    if attrs.has(type(value)) and not [each for each in attrs.fields(type(value)) if each.default is attrs.NOTHING]:
        return f"{type(value).__name__}()" if value == type(value)() else "..."
    if isinstance(value, attrs.Factory):
        return repr(value.factory()) if value.factory in (list, dict, tuple) else "..."
    is_plain = isinstance(value, str | bytes | int | float | tuple | list | dict | None)
    return repr(value) if is_plain and len(repr(value)) < 200 and "<" not in repr(value) else "..."


def _default(parameter: griffe.Parameter, function: griffe.Function) -> str:
    if parameter.default is None or parameter.kind in (Kind.var_positional, Kind.var_keyword):
        return ""
    if isinstance(parameter.default, str):  # a literal
        return parameter.default
    live = resolve_name(function.path.partition(".<")[0])
    return value_text(inspect.signature(live).parameters[parameter.name].default)


def _keywords(options: griffe.Class) -> list[Parameter]:
    """What `**options: Unpack[...]` stands for."""
    keys = [each for each in members_of(options).values() if each.is_attribute]
    return [Parameter(key.name, Kind.keyword_only, type_text(key.annotation, key), "...", note_on(key)) for key in keys]


def of_function(function: griffe.Function) -> Signature:
    parameters = []
    for each in function.parameters:
        if each.name in ("self", "cls") and function.parent.is_class:
            continue
        if str(each.annotation).startswith("Unpack["):
            parameters += _keywords(definition(each.annotation.slice.canonical_path))
            continue
        own_line = next((line for line in function.lines if re.match(rf"\s+\**{each.name}:.*,  # ", line)), "")
        annotation = type_text(each.annotation, function)
        parameters.append(Parameter(each.name, each.kind, annotation, _default(each, function), comment_on(own_line)))
    return Signature(parameters, type_text(function.returns, function), "async" in function.labels)


def made_from(member: griffe.Object) -> griffe.Function | None:
    """For a verb, such as `call_tool = _awaitable(requests.call_tool)`, the function whose parameters it has."""
    if member.is_attribute and isinstance(call := member.value, griffe.ExprCall) and len(call.arguments) == 1:
        wrapper = member.module.members.get(str(call.function))
        if wrapper and wrapper.is_function and str(wrapper.returns).startswith("Callable[Concatenate["):
            return definition(call.arguments[0].canonical_path)
    return None


def of_verb(verb: griffe.Attribute, source: griffe.Function) -> Signature:
    """Its wrapper is declared to return `Callable[Concatenate[Client, ..., P], RESULT]`, where RESULT may hold an R."""
    takes, result = verb.module.members[str(verb.value.function)].returns.slice.elements
    plain = of_function(source)
    value = plain.returns if plain.is_async else plain.returns.partition("[")[2].removesuffix("]")  # of Request[R]
    added = [
        Parameter(re.sub(r"\B(?=[A-Z])", "_", str(each)).lower(), Kind.positional_only, type_text(each, verb))
        for each in takes.slice.elements[1:-1]
    ]
    if is_async := str(result).startswith("Coroutine["):
        result = result.slice.elements[-1]
    return Signature(added + plain.parameters, re.sub(r"\bR\b", value, type_text(result, verb)), is_async)


def of_class(cls: griffe.Class, live: type) -> Signature | None:
    """That of its constructor, if it has one. `live` is the class itself, which knows one that is generated."""
    members = members_of(cls)
    if "__init__" in members and members["__init__"].lineno:  # griffe makes up one for a dataclass, with no line
        return attrs.evolve(of_function(members["__init__"]), returns="")
    if not (attrs.has(live) or is_dataclass(live) or issubclass(live, tuple)):
        return None
    fields = {each.alias: each for each in attrs.fields(live)} if attrs.has(live) else {}
    parameters = []
    for name, each in inspect.signature(live).parameters.items():
        # attrs drops the underscore from a private field's parameter. One that has a position must still be shown.
        declared = fields[name].name if name in fields and each.kind is each.KEYWORD_ONLY else name
        if declared.startswith("_"):
            continue
        kind = Kind.keyword_only if each.kind is each.KEYWORD_ONLY else Kind.positional_or_keyword
        default = "" if each.default is each.empty else value_text(fields.get(name, each).default)
        if source := members.get(name):
            accepted = _converted_from(fields.get(name)) or type_text(source.annotation, source)
            parameters.append(Parameter(name, kind, accepted, default, note_on(source)))
        else:  # of a base class that is not ours
            parameters.append(Parameter(name, kind, default=default))
    return Signature(parameters)


def _converted_from(field: "attrs.Attribute[Any] | None") -> str:
    """A field with a converter takes what the converter does, which may be more than the field holds."""
    if field is None or not inspect.isfunction(field.converter) or "<" in field.converter.__qualname__:
        return ""
    converter = definition(f"{field.converter.__module__}.{field.converter.__qualname__}")
    return type_text(converter.parameters[0].annotation, converter)
