"""A call's arguments, from the command line's words and from standard input."""

import json
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sansmcp import Limits, UsageError
from sansmcp_core.protocol.numbers import RoundedFloat

from . import screen
from .failures import unknown
from .fields import FormField, fields_of, other_field, read_number, shown

PATIENCE = 2.0  # seconds for input that `-` did not announce: a parent may leave a pipe open and never write
ReadNumber = Callable[[str, str], float]  # takes the words for where the number is, and its digits


def gather(
    owner: str, schema: dict[str, Any], words: Sequence[str], number: ReadNumber = read_number
) -> dict[str, Any]:
    """`owner` is the tool or prompt. Words go on top of the JSON on standard input."""
    fields = fields_of(schema)
    is_open = schema.get("additionalProperties", False) is not False or bool(schema.get("patternProperties"))
    other = other_field(schema) if is_open or not fields else None
    unannounced = not words and (is_open or bool(fields)) and not sys.stdin.isatty()
    silent = unannounced and not screen.has_input(PATIENCE)
    arguments = _read_input(number) if "-" in words or (unannounced and not silent) else {}
    arguments |= _read_words(owner, fields, [word for word in words if word != "-"], other, number)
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


def _read_words(
    owner: str, fields: dict[str, FormField], words: list[str], other: FormField | None, number: ReadNumber
) -> dict[str, Any]:
    """`other` is for the names that `fields` lacks, if there may be any."""
    given: dict[str, Any] = {}
    for position, word in enumerate(words, 1):
        name, equals, text = word.partition("=")
        if word.lstrip().startswith("{"):
            raise UsageError(f"Argument {position} must be name=value; a JSON object goes on standard input")
        if not (equals and name):  # the word is not quoted: it may be half of a secret
            example = f", as in {next(iter(fields))}=..." if fields else ""
            raise UsageError(f"Argument {position} must be name=value{example}; quote a value that has spaces")
        if name.endswith(":") and name not in fields:
            name = name[:-1]
            value = _parse(text, f"The value of {name}", number)
        elif name in fields:
            value = fields[name].read(text)
        elif other is not None:
            value = other._replace(name=name).read(text)
        else:
            raise unknown(f"{owner} has no argument", name, fields)
        if name not in given:
            given[name] = value
        elif isinstance(given[name], list) and isinstance(value, list):
            given[name] += value
        else:
            raise UsageError(f"{name} is given twice, and is not a list")
    return given


def _read_input(number: ReadNumber) -> dict[str, Any]:
    most = Limits().max_message_bytes
    if len(data := sys.stdin.buffer.read(most + 1)) > most:
        raise UsageError(f"Standard input is over {most:,} bytes")
    arguments = _parse(data, "Standard input", number) if data.strip() else {}
    if not isinstance(arguments, dict):
        raise UsageError('Standard input must be one JSON object, such as {"name": "value"}')
    return arguments


def _parse(text: str | bytes, what: str, number: ReadNumber) -> Any:
    try:
        return json.loads(text, parse_float=partial(number, what))
    except UsageError:
        raise
    except RecursionError:
        raise UsageError(f"{what} is nested too deeply") from None
    except ValueError as error:
        raise UsageError(f"{what} is not JSON: {error}") from None
