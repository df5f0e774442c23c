"""A schema's patterns, compiled when a value first needs them and matched within bounds.

The engines of jsonschema-rs do the matching. They cannot be stopped, and do not say what they used. So each is given a
small limit, then larger ones until it succeeds, and the worst that a limit allows is paid for beforehand.
"""

import re
from typing import Any, NamedTuple

from sansmcp_core.protocol.errors import LimitError, ProtocolError, excerpt

from .ecma import BOUNDARIES, translate
from .meter import Meter

MOST_BYTES = 48 << 20  # for all attempts to compile one schema's patterns, which bounds their time too
SIZES = [1 << power for power in range(11, 24, 2)]  # the limits on a compiled pattern, in bytes
BACKTRACKS = [1 << power for power in range(2, 18, 3)]  # the limits on one match with look-around or back-references
BYTES_PER_STATE = 32  # of a compiled pattern, at the least
STATES_PER_STEP = 200  # that the engine takes past one character
# Look-around and back-references. The look-behind keeps an escaped bracket or backslash from being taken for one.
NEEDS_BACKTRACKING = re.compile(
    r"(?<!\\)(?:(?P<group>\(\?(?:<?[=!]|>))|\(\?P=\w{1,300}\)|\\[1-9][0-9]?|\\k<\w{1,300}>)"
)
IGNORES_CASE = re.compile(r"\(\?[a-zA-Z]{0,8}i")
COUNT = re.compile(r"([]\w.]?)\{([\d,\s]*+)([}#]?)")  # after a single character or class, or else after a group
NO_ENGINE = "its patterns need jsonschema-rs, which is not installed"  # as in Pyodide; no fault of any one schema


class Compiled(NamedTuple):
    validator: Any
    states: int  # the most that can be active at once
    backtracks: bool
    rescans: int  # the most loops, one inside another, that may scan the text on each turn


class Patterns:
    """The patterns of one schema. Raises `ProtocolError` for one that is invalid, and `LimitError` past a bound."""

    def __init__(self, strict: bool) -> None:
        self._strict = strict
        self._bytes = 0
        self._translated: dict[tuple[str, bool], str | None] = {}
        self._compiled: dict[tuple[str, int], Compiled | None] = {}

    def verify(self, pattern: str) -> None:
        """Raise unless it is ECMA-262."""
        if (source := self._translate(pattern, True)) is None or self._compile(source, BACKTRACKS[0]) is None:
            raise ProtocolError(f"its pattern {excerpt(pattern, 60)!r} is not valid ECMA-262")

    def matches(self, pattern: str, text: str, meter: Meter) -> bool:
        """Whether it does as JavaScript reads it or, unless strict, as pydantic does: by Rust's syntax and Unicode."""
        meter.spend(len(pattern) // 256)
        if not (only_ascii := text.isascii()):
            text = text.encode(errors="replace").decode()  # Rust's text cannot hold a lone surrogate
        source = self._translate(pattern, only_ascii)
        found = None if source is None else self._search(source, text, meter)
        may_differ = found is None or not only_ascii or "\r" in text or "[:" in pattern
        if not found and may_differ and not self._strict:
            second = self._search(pattern.replace(r"\Z", r"\z"), text, meter)
            found = found if second is None else second
        if found is None:
            raise ProtocolError(f"its pattern {excerpt(pattern, 60)!r} is not valid")
        return found

    def _translate(self, pattern: str, only_ascii: bool) -> str | None:
        if (pattern, only_ascii) not in self._translated:
            self._reserve(256 * len(pattern))
            self._translated[pattern, only_ascii] = translate(pattern, only_ascii)
        return self._translated[pattern, only_ascii]

    def _search(self, source: str, text: str, meter: Meter) -> bool | None:
        """None if the pattern does not compile."""
        for limit in BACKTRACKS:
            if (compiled := self._compile(source, limit)) is None:
                return None
            one_pass = (len(text) + 1) * compiled.states
            if not compiled.backtracks:
                meter.spend(2 + one_pass // STATES_PER_STEP)
                return bool(compiled.validator.is_valid(text))
            meter.spend(4 + limit * one_pass * (len(text) + 1) ** compiled.rescans // STATES_PER_STEP)
            try:
                compiled.validator.validate(text)
            except ValueError as error:
                if type(getattr(error, "kind", None)).__name__.endswith("Pattern"):
                    return False
            else:
                return True
        raise LimitError(f"a pattern backtracks over {BACKTRACKS[-1]:,} times")

    def _compile(self, source: str, backtracks: int) -> Compiled | None:
        if (source, backtracks) not in self._compiled:
            self._compiled[source, backtracks] = self._build(source, backtracks)
        return self._compiled[source, backtracks]

    def _build(self, source: str, backtracks: int) -> Compiled | None:
        try:
            import jsonschema_rs
        except ImportError:
            raise ProtocolError(NO_ENGINE) from None

        # No limit covers the parsing, in which each class becomes a table, and folding a table's case is slow.
        classes = len(re.findall(r"\\[pPwW]", source))
        folded = classes + source.count("[") if IGNORES_CASE.search(source) else 0
        parsing = (8 << 10) + 64 * len(source) + (8 << 10) * classes + (256 << 10) * folded

        def build(pattern: str, size: int, engine: Any = jsonschema_rs.RegexOptions, **limits: int) -> Any:
            self._reserve(parsing + size)
            options = engine(size_limit=size, dfa_size_limit=max(size, 64 << 10), syntax="engine", **limits)
            try:
                return jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=options)
            except ValueError:
                return None

        # The backtracking engine does not keep to a limit on size, so the linear one measures what it will compile.
        # An "x" gives a size to what matches no text, since that engine would still repeat it.
        linear, special = NEEDS_BACKTRACKING.subn(lambda found: "(?:x" if found["group"] else "x", source)
        if special:
            linear = re.sub(r"(?<!\\)\)\{", "x){", linear)
            linear = re.sub(r"(?<=[$^AbBz])\{(?=\d)", "x{", linear)
        for size in SIZES:
            if (validator := build(linear, size)) is not None:
                break
            # The library says the same of too large and invalid. Repeated no times, a pattern has no size.
            if size == SIZES[0] and build(f"(?:{linear}){{0}}", size) is None:
                return None
        else:
            raise LimitError(f"a pattern compiles to over {SIZES[-1]:,} bytes")
        states = min(size // BYTES_PER_STATE, _unrolled(source))
        if special:
            self._reserve(special * (16 << 10))  # it compiles each part apart
            for plain, ascii_only in BOUNDARIES.items():  # and has only the Unicode boundaries
                source = source.replace(ascii_only, plain)
            validator = build(source, size, jsonschema_rs.FancyRegexOptions, backtrack_limit=backtracks)
        return None if validator is None else Compiled(validator, states, bool(special), _rescans(source))

    def _reserve(self, size: int) -> None:
        if self._bytes + size > MOST_BYTES:
            raise LimitError(f"its patterns compile to over {MOST_BYTES:,} bytes")
        self._bytes += size


def _rescans(source: str) -> int:
    """A look-around that succeeds is no backtrack, so nothing limits how often a repeated group runs one."""
    looks = re.findall(r"\(\?(?:<?=|>)", source.removeprefix("^")[1:])  # a leading one is in no group
    return min(len(looks), len(re.findall(r"\)\s*[*+{]", source)), 9)


def _unrolled(source: str) -> int:
    """No fewer than the characters and classes of a pattern, once its counted repeats are written out."""
    source = re.sub(r"(?<!\\)\\x\{\w+\}", "x", source)
    source = re.sub(r"(?<!\\)\[[^][(){}#]*\]", "x", source)
    size, times = len(source), 1
    for single, numbers, end in COUNT.findall(source):
        if end == "#" or len(numbers) > 20 or times > MOST_BYTES:  # a comment may hide a count
            return MOST_BYTES
        count = max([1, *(int(each) for each in "".join(numbers.split()).split(",") if each)])
        size, times = (size + count, times) if single else (size, times * count)
    return size * times
