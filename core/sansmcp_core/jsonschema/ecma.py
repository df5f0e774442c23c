"""Rewrites an ECMA-262 pattern for Rust's regex engines, whose syntax is close but not the same.

jsonschema-rs has a translation of its own, which refuses much that JavaScript takes, such as `[\\w-.]` and `[^]`.
"""

import re
from collections.abc import Iterator

ANYTHING = r"\x{0}-\x{10FFFF}"
BOUNDARIES = {r"\b": r"(?-u:\b)", r"\B": r"(?-u:\B)"}
CLASSES = {
    "d": "0-9",
    "w": "0-9A-Za-z_",
    "s": r"\t-\r \x{A0}\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000}\x{FEFF}",
}
CONTROLS = {"b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13}
ESCAPE = (
    r"\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|u\{[0-9a-fA-F]{1,6}\}"
    r"|x[0-9a-fA-F]{2}|c[A-Za-z]|[pP]\{[\w=]{1,60}\}|0[0-7]{0,2}|.)"
)
MEMBER = re.compile(rf"{ESCAPE}|.", re.DOTALL)
TOKEN = re.compile(
    r"(?P<same>[|^$)*+?]|\{[0-9]{1,9}(?:,[0-9]{0,9})?\}|\\[1-9][0-9]?|\((?:\?(?:<?[=!]|[ims]*(?:-[ims]+)?:)|(?!\?)))"
    r"|\(\?<(?P<group>[\w$]{1,100})>|\\k<(?P<again>[\w$]{1,100})>"
    r"|\[(?P<negated>\^?)(?P<members>(?:\\.|[^\]\\])*+)\]"
    rf"|(?P<foreign>[(\[]|\\[AZz]|\\\Z|\\x\{{)|{ESCAPE}|.",
    re.DOTALL,
)


def translate(pattern: str, only_ascii: bool) -> str | None:
    """None if it is not ECMA-262. `only_ascii` promises ASCII text, for which a Unicode property compiles small."""
    written = []
    for token in TOKEN.finditer(pattern):
        text = token[0]
        if token["foreign"]:
            return None
        if token["same"]:
            written.append(text)
        elif name := token["group"] or token["again"]:
            written.append(("(?<n{}>" if token["group"] else r"\k<n{}>").format(name.encode().hex()))
        elif token["members"] is not None:
            members = "".join(_members(token["members"], only_ascii))
            written.append(f"[{token['negated']}{members or f'[^{ANYTHING}]'}]")
        elif text in BOUNDARIES:
            written.append(BOUNDARIES[text])
        elif text == ".":
            written.append("." if "s:" in pattern else r"[^\n\r\x{2028}\x{2029}]")  # (?s:.) takes line ends too
        else:
            atom = _atom(text, only_ascii)
            written.append(atom if isinstance(atom, str) else _range(atom, atom))
    return "".join(written)


def _members(members: str, only_ascii: bool) -> Iterator[str]:
    texts = MEMBER.findall(members)
    atoms = [_atom(text, only_ascii) for text in texts]
    at = 0
    while at < len(atoms):
        first = atoms[at]
        if isinstance(first, str):
            yield first
        elif at + 2 < len(atoms) and texts[at + 1] == "-" and isinstance(last := atoms[at + 2], int):
            yield _range(first, last)
            at += 2
        else:
            yield _range(first, first)
        at += 1


def _atom(text: str, only_ascii: bool) -> int | str:
    """The code point that a character or an escape stands for, or else its class, in brackets."""
    if len(text) == 1:
        return ord(text)
    letter, rest = text[1], text[2:]
    if letter in "dwsDWS":
        return f"[{'^' * letter.isupper()}{CLASSES[letter.lower()]}]"
    if letter == "0":
        return int(text[1:], 8)
    if not rest:
        return CONTROLS.get(letter, ord(letter))
    if letter in "pP":
        return rf"[{text}&&\x00-\x7F]" if only_ascii else f"[{text}]"
    if letter == "c":
        return ord(rest) % 32
    if "\\" in rest:  # a surrogate pair
        return ord(bytes.fromhex(rest.replace("\\u", "")).decode("utf-16-be"))
    return int(rest.strip("{}"), 16)


def _range(first: int, last: int) -> str:
    """Rust's text has no surrogates, so they are left out."""
    if 0xD800 <= first <= last <= 0xDFFF:
        return f"[^{ANYTHING}]"
    first, last = 0xE000 if 0xD800 <= first <= 0xDFFF else first, 0xD7FF if 0xD800 <= last <= 0xDFFF else last
    return rf"\x{{{first:X}}}" if first == last else rf"\x{{{first:X}}}-\x{{{last:X}}}"
