"""From a file's bytes to plain data. A message gives a place and never a quotation, which might be a secret."""

import json
import re
from collections.abc import Iterable, Set
from pathlib import Path
from typing import Any, NamedTuple

from .server import ConfigError

MAX_BYTES = 16 << 20
MAX_COMMENTED = 256 << 10  # characters: json5 reads about a thousand times more slowly than json
BACKSLASH = "write each backslash of a path twice, or use /"

_COMMENT_OR_STRING = re.compile(r"""//[^\r\n]*|/\*.*?\*/|("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')""", re.DOTALL)
_SOUND_STRING = re.compile(r"""(?:[^\\]|\\["'\\/bfnrtu])*""")
# After any comments: a document marker, or a bare key and its colon with no bracket to follow.
_YAML_START = re.compile(r"(?:\s|#[^\n]*+)*+(?:---|%YAML|[\w$-]++:(?=\s)(?!\s*+\{))")
_ASSIGNMENT = re.compile(
    r"""(?:export\s+)?([\w.-]+)\s*=(?:\s+#.*|\s*+(?:"(.*?)"|'(.*?)'|(?!["'])(.*?))(?:(?<!\s)\s+#.*)?)"""
)


class Table(dict[str, Any]):
    """A JSON object. `repeated` has the keys that it gives two different values, of which it keeps the last."""

    repeated: frozenset[str] = frozenset()


class Fraction(float):
    """A number that remembers its digits: as an argument, 3.10 is not 3.1."""

    written: str


def repeated(table: object) -> Set[str]:
    return table.repeated if isinstance(table, Table) else frozenset()  # TOML refuses them itself


def read_text(path: Path, shown: str) -> str:
    try:
        if "\0" in shown:  # early releases of Python 3.11 cut an absolute path short there, and would read another file
            raise ValueError
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{shown} cannot be read: {error.strerror}") from None
    except ValueError:
        raise ConfigError(f"{shown} cannot be read: no file can have that name") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{shown} is over the limit of {MAX_BYTES >> 20} MiB")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
    raise ConfigError(f"{shown}, line {line}: the text is not UTF-8; save the file as UTF-8", line)


def parse(text: str, shown: str, *, toml: bool) -> Any:
    try:
        return _parse_toml(text, shown) if toml else _parse_json(text, shown)
    except RecursionError:
        raise ConfigError(f"{shown} is nested too deeply") from None
    except ConfigError:
        if not (shown.lower().endswith((".yaml", ".yml")) or _YAML_START.match(text)):
            raise
    except ValueError:  # Python's cap on the digits of an integer
        raise ConfigError(f"{shown} has a number that is too long") from None
    raise ConfigError(f"{shown} is YAML, which is not read: list the servers in JSON, under mcpServers")


def parse_yaml(text: str, shown: str) -> Any:
    """For a host's settings. A server file is never YAML."""
    try:
        import yaml  # type: ignore[import-untyped, unused-ignore]
    except ImportError:
        raise ConfigError(f"{shown} cannot be read without PyYAML: pip install pyyaml") from None
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        line = mark.line + 1 if (mark := getattr(error, "problem_mark", None)) else None
    raise ConfigError(f"{shown}{f', line {line}' if line else ''}: invalid YAML", line)


def parse_env_file(text: str, shown: str) -> dict[str, str]:
    values = {}
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith("#"):
            if not (found := _ASSIGNMENT.fullmatch(line)):
                raise ConfigError(f"{shown}, line {number}: expected NAME=value on one line", number)
            values[found[1]] = found[2].replace("\\n", "\n") if found[2] else found[3] or found[4] or ""
    return values


def _parse_json(text: str, shown: str) -> Any:
    if not text.strip():
        raise ConfigError(f"{shown} is empty")
    try:
        return json.loads(text, object_pairs_hook=_table, parse_float=_fraction)
    except json.JSONDecodeError as error:
        position = error.pos
    if len(text) > MAX_COMMENTED:
        why = f"invalid JSON (comments and trailing commas are read only in files up to {MAX_COMMENTED >> 10} KiB)"
        raise _mistake(text, position, shown, why)

    import json5

    value, flaw, position = json5.parse(
        text, object_pairs_hook=lambda pairs: _table(map(_joined, pairs)), parse_float=_fraction
    )
    if flaw is not None:
        raise _mistake(text, position, shown, "invalid JSON" + _json_hint(text, position))
    # JSON5 drops a backslash that starts no escape, and so would quietly turn C:\Users into C:Users.
    for found in _COMMENT_OR_STRING.finditer(text):
        if found[1] and (sound := _SOUND_STRING.match(found[1])) and sound.end() < len(found[1]):
            raise _mistake(text, found.start() + sound.end(), shown, f"invalid JSON; {BACKSLASH}")
    return value


def _table(pairs: Iterable[Any]) -> Table:
    table, twice = Table(), set()
    for key, value in pairs:
        if key in table and table[key] != value:
            twice.add(key)
        table[key] = value
    if twice:
        table.repeated = frozenset(twice)
    return table


def _fraction(written: str) -> Fraction:
    number = Fraction(written)
    number.written = written
    return number


def _joined(value: Any) -> Any:
    """json5 leaves an escaped emoji as its two halves."""
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return [*map(_joined, value)] if isinstance(value, list | tuple) else value


def _json_hint(text: str, position: int) -> str:
    import json5

    char, before = text[position : position + 1], text[:position].rstrip()
    if not char and json5.parse(before + "\n0")[0] == 0:
        return "; the file has only comments"
    if char in (":", "{") and before and json5.parse(before)[1] is None:  # a whole value ends here
        return "; put { and } around the whole file" if char == ":" else "; move this second object into the first"
    if not char:
        return "; the file ends before a bracket or a quote is closed"
    if char == "`":
        return "; remove the Markdown fence"
    if char in "\u201c\u201d\u2018\u2019":
        return "; use straight quotes"
    if "\\" in before.rpartition("\n")[2]:
        return f"; {BACKSLASH}"
    return "; is a comma missing before this?" if char in '"{' and before.endswith(('"', "}", "]")) else ""


def _mistake(text: str, position: int, shown: str, why: str) -> ConfigError:
    line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
    return ConfigError(f"{shown}, line {line}, column {column}: {why}", line)


def _parse_toml(text: str, shown: str) -> Any:
    import tomllib

    try:
        return tomllib.loads(text, parse_float=_fraction)
    except tomllib.TOMLDecodeError as error:
        why, _, where = str(error).rpartition(" (at ")  # the line is an attribute only from Python 3.14
    found = re.match(r"line (\d+)", where)
    line = int(found[1]) if found else text.rstrip().count("\n") + 1
    hint = f"; {BACKSLASH}" if "\\" in text.split("\n")[line - 1] else ""
    raise ConfigError(f"{shown}, line {line}: invalid TOML: {why}{hint}", line)


class Settings(NamedTuple):
    """One file's contents. A value of the wrong type is an error, since it may have been meant to forbid something."""

    path: Path
    document: Any

    def find(self, *keys: str) -> Any:
        found = self.document
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def names(self, *keys: str) -> list[str]:
        found = self.find(*keys)
        if found is not None and not (isinstance(found, list) and all(isinstance(each, str) for each in found)):
            raise self.error(keys, "must be a list of names")
        return found or []

    def table(self, *keys: str) -> dict[str, Any]:
        if (found := self.find(*keys)) is not None and not isinstance(found, dict):
            raise self.error(keys, "must map names to values")
        return found or {}

    def flag(self, *keys: str) -> bool | None:
        if (found := self.find(*keys)) is not None and not isinstance(found, bool):
            raise self.error(keys, "must be true or false, without quotes")
        return found

    def error(self, keys: tuple[str, ...], why: str) -> ConfigError:
        return ConfigError(f"{'.'.join(keys)} in {self.path} {why}")

    def not_applied(self, key: str) -> ConfigError:
        return self.error((key,), "has rules that only its host can apply; to do without, list the server elsewhere")
