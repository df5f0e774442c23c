"""The patterns, enum values and numbers for which some provider refuses a whole request."""

import re
from typing import Any

LARGEST_NUMBER = 2**53  # Anthropic and OpenAI refuse bounds such as the largest int64 or the largest double
# OpenAI refuses these in a literal of a strict tool, and some frameworks make a tool strict by themselves.
NEEDS_ESCAPING = re.compile(r'["\\\x00-\x1f]')
DATA_KEYWORDS = ("default", "examples", "enum", "const")

# Providers compile a pattern with engines of their own, such as Python's and Rust's. This is what those have in common
# with JavaScript's: no looking around, referring back, flags, named groups, Unicode classes or sets within sets.
_CHARACTER = r"\\[dDsSwWfnrtv^$.*+?()[\]{}|/\\-]|\\x[0-9A-Fa-f]{2}|\\u(?![Dd][89A-Fa-f])[0-9A-Fa-f]{4}"
_SET = rf"\[\^?+(?:{_CHARACTER}|(?!--|&&|~~|\|\|)[^\\[\]])++\]"
_REPEAT = r"(?:[*+?]|\{[0-9]{1,3}(?:,[0-9]{0,3})?\})\??+(?![*+?{])"
_COMMON_SYNTAX = re.compile(rf"(?:{_CHARACTER}|{_SET}|{_REPEAT}|\(\?:|\((?!\?)|[^\\[\]{{}}(*+?])*+")
LONGEST_PATTERN = 2000


def refused_keywords(part: dict[str, Any]) -> set[str]:
    """Those of a normalized schema's own keywords that cannot be sent. The schemas inside it are not looked at."""
    data = {key: value for key, value in part.items() if key in DATA_KEYWORDS or isinstance(value, int | float)}
    refused = {key for key, value in data.items() if _has_odd_number(value)}
    if not _is_common_pattern(part.get("pattern", "")):
        refused.add("pattern")
    if not all(map(_is_common_pattern, part.get("patternProperties", ()))):
        refused.add("patternProperties")
    if part.get("enum") == [] or any(map(_needs_escaping, part.get("enum", ()))):
        refused.add("enum")
    if _needs_escaping(part.get("const")):
        refused.add("const")
    return refused


def _has_odd_number(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_odd_number, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float) and not abs(value) <= LARGEST_NUMBER  # NaN fails any comparison


def _needs_escaping(value: Any) -> bool:
    return isinstance(value, str) and NEEDS_ESCAPING.search(value) is not None


def _is_common_pattern(pattern: str) -> bool:
    if len(pattern) > LONGEST_PATTERN or not _COMMON_SYNTAX.fullmatch(pattern):
        return False
    try:
        re.compile(pattern)
    except (re.error, RecursionError):
        return False
    return True
