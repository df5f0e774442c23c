"""The MyST text for one public name, made of Sphinx's Python directives."""

import re
from enum import Enum
from pkgutil import resolve_name

import attrs
import griffe

from sansmcp_core.models import Model
from sansmcp_core.models.codec import fields_of

from . import signatures
from .names import MEMBERS, definition, exports_of, is_pinned, lineage, members_of
from .signatures import Signature, made_from, note_on, type_text, value_text


def introduction(module: str) -> str:
    return _text(definition(module))


def entry(path: str, *, exported: bool) -> str:
    found = definition(path)
    module, _, name = path.rpartition(".")
    options = [f":module: {module if exported else ''}"]
    others = ", ".join(f"`{other}`" for other in exports_of(path)[1:])
    also = f"Also exported as {others}." if others else ""
    if found.is_class:
        return _class(path, found, options, also)
    if found.is_function:
        return _function("function", name, signatures.of_function(found), options, _text(found), also)
    live = resolve_name(path) if is_pinned(path) else ...
    if isinstance(live, str | int | tuple):
        shown = repr(tuple(getattr(each, "__name__", each) for each in live)) if type(live) is tuple else repr(live)
        return _directive("data", name, [*options, f":value: {shown}"], _sentence(note_on(found)), also)
    if name.isupper():
        return _directive("data", name, [*options, f":value: {found.value}"], _sentence(note_on(found)), also)
    value = found.value.strip("'") if isinstance(found.value, str) else found.value  # an alias may be in quotes
    return _directive(
        "type", name, [*options, f":canonical: {type_text(value, found)}"], _sentence(note_on(found)), also
    )


def _directive(kind: str, signature: str, options: list[str], *paragraphs: str) -> str:
    body = "\n\n".join(filter(None, paragraphs))
    fence = "`" * max([3, *(len(inner) + 1 for inner in re.findall("`{3,}", body))])
    quoted = [re.sub(r"^(:\w+: )(.+)", lambda m: m[1] + "'" + m[2].replace("'", "''") + "'", each) for each in options]
    return "\n".join([f"{fence}{{py:{kind}}} {signature}", *quoted, "", body, fence])


def _text(found: griffe.Object) -> str:
    return found.docstring.value if found.docstring else ""


def _sentence(note: str) -> str:
    return note[:1].upper() + note[1:] + "." * (note[-1:] not in ("", ".", ":"))


def _notes(signature: Signature, text: str) -> str:
    """The comments on those parameters that the docstring does not explain."""
    noted = [each for each in signature.parameters if each.note and not re.search(rf"`{each.name}\b", text)]
    return "\n".join(f"- `{each.name}`: {' '.join(each.note.split())}" for each in noted)


def _function(kind: str, name: str, signature: Signature, options: list[str], text: str, also: str = "") -> str:
    options = options + [":async:"] * signature.is_async
    return _directive(kind, f"{name}{signature}", options, text, _notes(signature, text), also)


def _class(path: str, cls: griffe.Class, options: list[str], also: str) -> str:
    name, members = path.rpartition(".")[2], members_of(cls)
    live = resolve_name(path) if is_pinned(path) else object
    # Of a class that is not pinned, what has a docstring is meant for its user.
    public = MEMBERS[cls.path] if is_pinned(path) else {key for key, each in members.items() if each.docstring}
    public = {key for key in public if key[0] != "_"}
    bases = [exports_of(base.path)[0] for base in lineage(cls)[1:] if exports_of(base.path)]
    if issubclass(live, Exception):
        own = [each for each in cls.attributes.values() if each.name[0] != "_" and not each.name.isupper()]
        inherited = {key for base in lineage(cls)[1:] if exports_of(base.path) for key in base.members}
        public |= {each.name for each in own} - inherited
        bases += [base.__name__ for base in live.__bases__ if base.__module__ == "builtins"]
    parts = [_text(cls)]
    if bases:
        also = f"A subclass of `{bases[0].removeprefix(path.removesuffix(name))}`. {also}"
    signature = None if issubclass(live, Model | Enum) else signatures.of_class(cls, live)
    if issubclass(live, Model):
        parts.append(_fields(live, members))
    elif issubclass(live, Enum):
        public |= {*live.__members__}
    elif signature:
        parts.append(_text(members["__init__"]) if "__init__" in members else "")
        parts.append(_notes(signature, " ".join(parts)))
    parts.append(also)
    parts += [_member(cls, each) for key, each in members.items() if key in public]
    kind = "exception" if issubclass(live, Exception) else "class"
    return _directive(kind, f"{name}{signature or ''}", options, *parts)


def _fields(model: type[Model], members: dict[str, griffe.Object]) -> str:
    if model is Model:
        return _member(members["extra"].parent, members["extra"])
    entries = []
    for key, field in fields_of(model).items():
        source, span = members[field.name], field.rules.span
        options = [f":type: {type_text(source.annotation, source)}", ":no-contents-entry:", ":no-index-entry:"]
        if field.default is not attrs.NOTHING:
            options.append(f":value: {value_text(field.default)}")
        facts = [f'`"{key}"` on the wire.' if key != field.name else ""]
        if span.first and span.first == span.last:
            facts.append(f"Only in {span.first}.")
        else:
            facts += [f"{word} {end}." for word, end in {"Since": span.first, "Until": span.last}.items() if end]
        entries.append(_directive("attribute", field.name, options, " ".join([*facts, _sentence(note_on(source))])))
    return "\n\n".join(entries)


def _member(cls: griffe.Class, member: griffe.Object) -> str:
    if source := made_from(member):
        return _function("method", member.name, signatures.of_verb(member, source), [], _text(source))
    versions = [base.members[member.name] for base in lineage(cls) if member.name in base.members]
    text = next(filter(None, map(_text, versions)), "")  # a method may leave its docstring to the one that it overrides
    if member.is_function:
        options = [f":{label}:" for label in ("classmethod", "staticmethod") if label in member.labels]
        return _function("method", member.name, signatures.of_function(member), options, text)
    typed = next((each for each in versions if each.is_attribute and each.annotation), None)
    options = [f":type: {type_text(typed.annotation, typed)}"] if typed else []
    if "property" in member.labels:
        return _directive("property", member.name, options, text)
    return _directive("attribute", member.name, [*options, ":no-contents-entry:"], _sentence(note_on(member)))
