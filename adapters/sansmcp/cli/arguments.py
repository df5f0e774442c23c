"""A call's arguments, from the command line's words, from files and from standard input."""

import codecs
import json
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from sansmcp import Limits, UsageError
from sansmcp.forms.properties import Property, other_property, properties_of, read_number, shown
from sansmcp_core.protocol.numbers import RoundedFloat, unique_members

from . import screen
from .failures import unknown

PATIENCE = 2.0  # seconds for input that `-` did not announce: a parent may leave a pipe open and never write
ReadNumber = Callable[[str, str], float]  # takes the words for where the number is, and its digits


class Word(NamedTuple):
    """One of NAME=VALUE, NAME:=JSON, NAME@=FILE and NAME:@=FILE. `text` is the value, or what the file holds."""

    name: str
    text: str
    is_json: bool
    is_from_file: bool


def gather(
    owner: str, schema: dict[str, Any], words: Sequence[str], number: ReadNumber = read_number
) -> dict[str, Any]:
    """`owner` is the tool or prompt. Words go on top of the JSON on standard input."""
    fields = properties_of(schema)
    extra = schema.get("additionalProperties", False)
    is_open = extra is not False or bool(schema.get("patternProperties"))
    other = other_property(schema) if is_open or not fields else None
    # `additionalProperties: true` says nothing, and some SDKs write it for every tool without arguments.
    takes_arguments = fields or schema.get("patternProperties") or (isinstance(extra, dict) and extra)
    unannounced = not words and bool(takes_arguments) and not sys.stdin.isatty()
    if sum(word == "-" or word.endswith("@=-") for word in words) > 1:
        raise UsageError("Standard input can be read only once")
    silent = unannounced and not screen.has_input(PATIENCE)
    arguments = _read_input(number, unannounced) if "-" in words or (unannounced and not silent) else {}
    arguments |= typed(owner, fields, read_words([word for word in words if word != "-"], fields), other, number)
    if missing := [field for name, field in fields.items() if field.required and name not in arguments]:
        raise UsageError(f"{owner} needs {' '.join(f'{field.name}=<{field.kind}>' for field in missing)}")
    if silent:
        raise UsageError("Standard input is open but silent: give - to wait for its JSON, or add </dev/null")
    return arguments


def gather_texts(owner: str, schema: dict[str, Any], words: Sequence[str]) -> dict[str, str]:
    """For a prompt, whose arguments are all text. A number in JSON becomes the digits that were written."""
    return {name: shown(value) for name, value in gather(owner, schema, words, _as_written).items()}


def _as_written(_: str, digits: str) -> float:
    number = RoundedFloat(digits)
    number.digits = digits
    return number


def read_words(words: Sequence[str], fields: dict[str, Property], what: str = "Argument") -> list[Word]:
    """A name among `fields` is taken whole, even if it ends in one of our marks."""
    read = []
    for position, word in enumerate(words, 1):
        name, equals, text = word.partition("=")
        if word.lstrip().startswith("{"):
            advice = "; a JSON object goes on standard input" * (what == "Argument")
            raise UsageError(f"{what} {position} must be name=value{advice}")
        if not (equals and name):  # the word is not quoted: it may be half of a secret
            example = f", as in {next(iter(fields))}=..." if fields else ""
            raise UsageError(f"{what} {position} must be name=value{example}; quote a value that has spaces")
        if is_from_file := name.endswith("@") and name not in fields:
            name, text = name[:-1], read_file(text)
        is_json = name.endswith(":") and name not in fields
        read.append(Word(name[:-1] if is_json else name, text, is_json, is_from_file))
    return read


def typed(
    owner: str,
    fields: dict[str, Property],
    words: list[Word],
    other: Property | None,
    number: ReadNumber = read_number,
) -> dict[str, Any]:
    """Each value as its field's type. `other` is for the names that `fields` lacks, if there may be any."""
    given: dict[str, Any] = {}
    for name, text, is_json, is_from_file in words:
        if is_json:
            value = _parse(text, f"The value of {name}", number)
        elif (field := fields.get(name) or (other and other._replace(name=name))) is not None:
            value = field.read(text.strip() if is_from_file and not _may_be_text(field) else text)
        else:
            raise unknown(f"{owner} has no argument", name, fields)
        if name not in given:
            given[name] = value
        elif isinstance(given[name], list) and isinstance(value, list):
            given[name] += value
        else:
            raise UsageError(f"{name} is given twice, and is not a list")
    return given


def _may_be_text(field: Property) -> bool:
    """Whether a file's last line end may be part of the value. It is no part of a number, or of a choice."""
    inner = field.item if field.types == ["array"] else field
    return not inner.choices and (not inner.types or "string" in inner.types)


def read_file(path: str) -> str:
    """Its text, with the line ends as they are. A shell leaves a `~` in such a word to us."""
    where = "Standard input" if path == "-" else f"The file {path!r}"
    try:
        if path == "-":
            data = _read_all(sys.stdin.buffer, where)
        else:
            with open(os.path.expanduser(path), "rb") as file:
                data = _read_all(file, where)
        return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except OSError as error:
        raise UsageError(f"{where} cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{where} is not UTF-8 text. Encode other data first, as the tool expects it") from None


def _read_all(file: BinaryIO, what: str) -> bytes:
    most = Limits().max_message_bytes
    if len(data := file.read(most + 1)) > most:
        raise UsageError(f"{what} is over {most:,} bytes")
    return data


def _read_input(number: ReadNumber, unannounced: bool) -> dict[str, Any]:
    data = _read_all(sys.stdin.buffer, "Standard input")
    try:
        arguments = _parse(data, "Standard input", number) if data.strip() else {}
        if not isinstance(arguments, dict):
            raise UsageError('Standard input must be one JSON object, such as {"name": "value"}')
    except UsageError as error:
        raise UsageError(str(error) + ". If it is not for this command, add </dev/null" * unannounced) from None
    return arguments


def _parse(text: str | bytes, what: str, number: ReadNumber) -> Any:
    try:
        return json.loads(text, parse_float=partial(number, what), object_pairs_hook=unique_members)
    except UsageError:
        raise
    except RecursionError:
        raise UsageError(f"{what} is nested too deeply") from None
    except ValueError as error:
        raise UsageError(f"{what} is not JSON: {error}") from None
