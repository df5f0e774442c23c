"""What counts as a secret: in a server's settings, in a request, and under a name in a message.

This is the only place that decides it. `redaction.py` takes what is found here out of whatever is shown or stored.
"""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from urllib.parse import unquote

# The fewest characters that are looked for. Hiding less would garble the text, so the more doubt, the more it takes.
SHORTEST = 4  # under the name of a credential; also of the part that a cut has left
SHORTEST_HEADER = 6  # any header or cookie may be a credential
SHORTEST_GUESS = 8  # in a query, or under a name that only hints at a secret
SHORTEST_IN_PATH = 16  # a key that is one segment of a URL's path

# The name of a credential. Any token is one, unless it only marks a place.
_CREDENTIAL = (
    r"(?is)^(?!.*(progress|page|next|continuation|sync).?token$).*(authorization|cookie|credentials?|passw(or)?d"
    r"|passphrase|secret|(api|access|secret|private).?key|token|(^|[_-])pass|_pat)$"
)
# These are enough in a setting. In a message they are not: `key` and `author` are ordinary arguments.
_HINT = r"(?i)key|token|secret|pass|credential|auth|cookie"
# A `token` or `sellToken` may be a word of a text, or a currency, given by its name, its symbol or its address.
_ANY_TOKEN = r"(?is)(?!.*(access|api|auth|bearer|refresh|secret|session)).*token"
_WORD_OR_CURRENCY = r"[A-Z]?[a-z]{1,11}|[A-Z]{1,6}|0x[0-9a-fA-F]{40}"
_NAMED = r"([\w-]+)[=:]\s*(.+)"
# One word, a date or a version, as in "X-Toolsets: issues". Keys are not like this, and a server's errors often are.
_ORDINARY = r"[A-Z]?[a-z]{1,11}|\d{1,4}([.-]\d{1,4}){1,2}"
# What lies between the punctuation of a name that a person chose: "oauth2", "weatherServer", "MCP", "20250618".
_PART_OF_A_NAME = r"(?:[a-z]{0,19}|[A-Z]{1,8})(?:[A-Z][a-z]{2,19})*\d{0,8}"
_SWITCHES = ("true", "false", "none", "null")
_WEB_URL = r"(?i)(?:https?|wss?)://[^\s\"']+"
URL_USER = r'(://([^/:@\s"]*):)(?!(?:<[\w-]+>|\$\{[\w:.-]+\})@)([^/\s"]+)@'  # unless its password is hidden already
JSON_MEMBER = r'("([^"\\]{1,64})"\s*:\s*")((?:[^"\\]|\\.)*+)"'  # a name and its text, wherever JSON is quoted
PLAIN_HEADERS = (
    "accept", "connection", "content-", "host", "last-event-id", "mcp-method", "mcp-name", "mcp-param-",
    "mcp-protocol-version", "origin", "traceparent", "transfer-encoding", "user-agent",
)  # fmt: skip


@lru_cache(256)
def is_plain_header(name: str) -> bool:
    """Whether a header of this name, in lower case, never holds a secret. It is asked of each one of each request."""
    return name.startswith(PLAIN_HEADERS)


def find_secrets(
    *,
    argv: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    url: str = "",
    headers: Iterable[tuple[str, str]] = (),
    variables: Iterable[tuple[str, str]] = (),
) -> dict[str, str]:
    """Each secret in a command or a request, with the name of the variable or option that holds it, or else "".

    `variables` are the names and values of those that the user referred to, and so kept out of a file or a command.
    """
    words = [*str(argv[0]).split(), *map(str, argv[1:])] if argv else []  # a whole line may be given as the command
    texts = [*words, *(env or {}).values()]
    settings = [*(env or {}).items()]
    settings += [(name, word) for name, word in pairwise(words) if name[:1] == "-" != word[:1] and "=" not in name]
    settings += [(found[1], found[2]) for word in words if (found := re.match(_NAMED, word))]
    settings += [member_of(found) for text in texts if '"' in text for found in re.finditer(JSON_MEMBER, text)]
    urls = [url, *(found for text in texts if "://" in text for found in re.findall(_WEB_URL, text))]
    unnamed = [secret for each in urls if each for secret in _in_url(each)]
    unnamed += [secret for name, value in headers for secret in _in_header(name.lower(), value)]
    unnamed += [secret for text in (url, *texts) for secret in passwords_in_urls(text)]
    secrets = dict.fromkeys(unnamed, "")
    for name, value in settings:
        if re.search(_HINT, name) or _names_a_credential(name):
            secrets |= dict.fromkeys(_long_enough(_with_last_word(value), name, SHORTEST_GUESS), name.lstrip("-"))
    for name, value in variables:
        is_setting = len(value) < SHORTEST_GUESS and (is_plain_word(value) or value.isdecimal())  # "info", "8080"
        if value in secrets or re.search(_HINT, name) or not is_setting:
            secrets |= dict.fromkeys(_long_enough([value], name, SHORTEST), name)
    return secrets


def is_credential(name: str, text: str) -> bool:
    """Whether a member of a message with this name and text is one."""
    return _names_a_credential(name) and not (re.fullmatch(_ANY_TOKEN, name) and re.fullmatch(_WORD_OR_CURRENCY, text))


def forms_of_credential(text: str) -> list[str]:
    """What to look for elsewhere, once a message has held this credential."""
    return _long_enough(_with_last_word(text), "", SHORTEST)


def member_of(match: re.Match[str]) -> tuple[str, str]:
    """The name and the text that `JSON_MEMBER` has found."""
    try:
        return match[2], json.loads(f'"{match[3]}"', strict=False)
    except ValueError:  # it only looked like JSON
        return match[2], match[3]


def is_plain_word(text: str) -> bool:
    return re.fullmatch(_ORDINARY, text) is not None


def keys_in_path(path: str) -> list[str]:
    """The segments that are long, and made of no words. Many hosted servers issue a URL with the key as one."""
    return [
        segment
        for segment in path.split("/")
        if len(segment) >= SHORTEST_IN_PATH
        and not all(re.fullmatch(_PART_OF_A_NAME, part) for part in re.split(r"[^A-Za-z0-9]", unquote(segment)))
    ]


def passwords_in_urls(text: str) -> Iterator[str]:
    for _, user, password in re.findall(URL_USER, text) if "@" in text else ():
        basic = b64encode(unquote(f"{user}:{password}").encode(errors="replace")).decode()
        # A password such as "postgres" is often the user's name too. Inside its URL it is hidden whatever it is.
        alone = () if password == user else (password, unquote(password))
        yield from _long_enough((basic, *alone), "", SHORTEST_HEADER)


def _names_a_credential(name: str) -> bool:
    return re.search(_CREDENTIAL, name) is not None


def _long_enough(values: Iterable[str], name: str, if_in_doubt: int) -> list[str]:
    shortest = SHORTEST if name and (_names_a_credential(name) or name.lower().endswith("key")) else if_in_doubt
    return [value for value in values if len(value) >= shortest and value.lower() not in _SWITCHES]


def _with_last_word(value: str) -> list[str]:
    """The last word may be repeated alone, as that of "Bearer ..." is."""
    last = value.strip().rpartition(" ")[2]
    return [value.strip(), last] if len(last) >= SHORTEST_HEADER else [value.strip()]


def _in_url(url: str) -> Iterator[str]:
    """`url` may also be a path and query alone, as a request has them."""
    address, _, query = url.partition("#")[0].partition("?")
    authority, _, path = address.split("://", 1)[-1].partition("/")
    user = authority.rpartition("@")[0].removesuffix(":")
    if user and ":" not in user:  # with no password, the user's name is the key
        yield from _long_enough((user, unquote(user)), "", SHORTEST_GUESS)
    for segment in keys_in_path(path):
        yield from (segment, unquote(segment))
        if named := re.fullmatch(_NAMED, unquote(segment)):  # as in /token=.../mcp
            yield from _long_enough([named[2]], "", SHORTEST_GUESS)
    for pair in filter(None, query.split("&")):
        name, value = pair.split("=", 1) if "=" in pair else ("", pair)
        yield from _long_enough((value, unquote(value)), name, SHORTEST_GUESS)


def _in_header(name: str, value: str) -> list[str]:
    if is_plain_header(name):
        return []
    if name == "cookie":
        return _long_enough((pair.partition("=")[2].strip() for pair in value.split(";")), "", SHORTEST_HEADER)
    if is_plain_word(value.strip()) and not re.search(f"{_HINT}|session|_pat$", name):
        return []
    scheme, _, rest = value.strip().partition(" ")
    values = _with_last_word(rest if rest and name.endswith("authorization") else value)
    if scheme.lower() == "basic":
        with suppress(ValueError):
            values.append(b64decode(rest).decode().partition(":")[2])
    return _long_enough(values, name, SHORTEST_HEADER)
