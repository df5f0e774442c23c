"""How a secret is taken out of whatever is about to be shown or stored. `secrets.py` says what counts as one.

Each machine has one `Redactor`, `port.secrets`. Its binding notes there each credential that it uses, and every error
and warning passes through it on the way out. So do recordings, reports and the command line's output, which is why
none of them has a rule of its own.
"""

import json
import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

from .errors import URL_ELICITATION_REQUIRED, HttpError, MCPError, ProcessError, ServerError, excerpt, printable
from .secrets import (
    JSON_MEMBER,
    SHORTEST,
    URL_USER,
    find_secrets,
    forms_of_credential,
    is_credential,
    is_plain_header,
    is_plain_word,
    keys_in_path,
    member_of,
    passwords_in_urls,
)

E = TypeVar("E", bound=MCPError)

HIDDEN = "<hidden>"
PLACEHOLDER = r"<redacted(?:-\d+)?>"  # what a recording has in place of a secret
SHORTEST_LINE = 12  # of a key that has several, to be looked for alone
MAX_PASSING = 256  # secrets that come and go, such as tokens; the latest are kept
MOST_SOUGHT_IN_TURN = 200  # spellings of one length; with more it is quicker to look each part of the text up
MAX_CUTS = 16  # in one text; ours quote a few things at most, and a server's may be all dots
_ALREADY_HIDDEN = f"{HIDDEN}|{PLACEHOLDER}"
# Members whose values are the protocol's own words. A password such as "text" or "list" must not garble those.
_PROTOCOL_MEMBERS = ("jsonrpc", "method", "type", "role", "resultType", "action", "level", "mode", "status")


def redact_path(path: str) -> str:
    keys = set(keys_in_path(path))
    return "/".join(HIDDEN if segment in keys else segment for segment in path.split("/"))


def redact_url(text: str) -> str:
    """What may be quoted of a URL, even of one that cannot be parsed: not its user, its query or a key in its path."""
    text = text.strip()
    scheme = found[0] if (found := re.match(r"(?:[A-Za-z][A-Za-z0-9+.-]*:)?//", text)) else ""
    user, _, rest = text.removeprefix(scheme).rpartition("@")
    if "?" in user or "#" in user:  # either a password holds that mark or a query holds the @
        return excerpt(scheme + "...")
    host, slash, path = rest.partition("?")[0].partition("#")[0].partition("/")
    return excerpt(scheme + host + slash + redact_path(path))


class _Spellings:
    """The texts to look for, each with its own label or "". One message may hold thousands, as a list of users does."""

    def __init__(self, labels: dict[str, str]) -> None:
        self.labels = labels
        self._by_length: dict[int, list[str]] = {}
        for each in labels:
            self._by_length.setdefault(len(each), []).append(each)

    def places_in(self, text: str) -> Iterator[tuple[int, int]]:
        """The start and the end of each."""
        for length, alike in self._by_length.items():
            if length > len(text):
                continue
            if len(alike) > MOST_SOUGHT_IN_TURN:
                starts = range(len(text) - length + 1)
                yield from ((at, at + length) for at in starts if text[at : at + length] in self.labels)
                continue
            for each in alike:
                at = -length
                while (at := text.find(each, at + length)) >= 0:
                    yield at, at + length


class Redactor:
    """Removes secrets from text, messages and errors.

    It hides each of `secrets`, however JSON, a URL or `repr` would spell it, and the password of any URL.

    `label` is put in their place. It may be a function, which is given the text that it replaces. If `secrets` is a
    mapping, its values are their own labels. Several clients and threads may share one.

    `hide` takes text, `hide_message` JSON and `hide_error` an error. A client that is given one as `secrets` adds its
    own to it. With no client, `find_secrets` finds those of a command or a request, and `redact_url` gives what may be
    shown of a URL.

    A client takes these for secrets:

    - In a URL, also in a command: the user, the password, the query, and a segment of the path that has 16 characters
      or more and is not made of words.
    - In an HTTP request: the values of headers and cookies, whether yours, a call's own or a borrowed client's, and the
      session id. A header that holds a date, a version or one word of up to twelve letters, such as `X-Toolsets:
      issues`, is no secret unless its name has "session" or one of the words for a command.
    - In a command: the values of variables, options and JSON members whose names hold "key", "token", "secret", "pass",
      "credential", "auth" or "cookie", or end in "_PAT".
    - From signing in: each token, code and client secret, whether stored, refreshed or from a token function.
    - The value of a variable that a server file or `--env NAME` refers to, unless it is a short word or number such as
      "info" or "8080".
    - In a message: text under a name such as "password", "api_key" or "githubToken", also in JSON within a text. Under
      a plain "token", a word or a currency such as "ETH" is no secret.

    A copy that a quotation has cut short is hidden too. Of tokens, and of the secrets in messages, the latest 256 are
    looked for, and always those of the request that is being answered. A secret that is a plain word stays in the names
    of JSON members, and in the protocol's own words. A short value might be an ordinary word, so it is looked for only
    from a certain length:

    | Value | Characters, at least |
    |---|--:|
    | Under a name such as "API_KEY" or "password", or from a variable that you refer to | 4 |
    | In any other header or cookie | 6 |
    | Any other | 8 |

    An error's `data` is left unchanged where it holds a result, or the URLs of an elicitation.
    """

    def __init__(self, secrets: Iterable[str] = (), label: str | Callable[[str], str] = HIDDEN) -> None:
        self._label = label
        # Each secret with its own label, or "". The last two have the oldest first.
        self._lasting: dict[str, str] = {}
        self._passing: OrderedDict[str, str] = OrderedDict()
        self._in_messages: OrderedDict[str, str] = OrderedDict()  # apart, so that a server cannot push a token out
        self._spelled: dict[str, list[str]] = {}  # filled on first use, since most machines never see an error
        self._in_requests: dict[str | tuple[str, str], list[str]] = {}  # by target or header, so as to search each once
        self._latest_request: object = None
        self.add(secrets)

    def add(self, secrets: Iterable[str], *, passing: bool = False) -> None:
        """Hide these too. Of those that are `passing`, such as tokens that get replaced, only the latest are kept."""
        for secret in filter(None, [secrets] if isinstance(secrets, str) else secrets):
            label = secrets[secret] if isinstance(secrets, Mapping) else ""
            if passing:
                self._passing[secret] = label
                self._passing.move_to_end(secret)
            elif not self._lasting.get(secret):
                self._lasting[secret] = label
        if len(self._passing) > MAX_PASSING:
            self._forget_oldest(self._passing)
            self._latest_request = None  # its secrets may have been among them

    def include(self, other: "Redactor") -> None:
        """Hide what `other` knows by now too, under this one's label."""
        self.add(list(other._lasting))
        self.add(list(other._passing), passing=True)

    def note_credentials(self, *secrets: str) -> None:
        """Hide these tokens, codes or keys while they are among the latest, unless one is too short to look for."""
        self.add([secret for secret in secrets if len(secret) >= SHORTEST], passing=True)

    def note_request(self, target: str, headers: Iterable[tuple[str, str]]) -> None:
        """Hide the secrets of an HTTP request. `target` is its path and query, and the names are in lower case."""
        request = target, [header for header in headers if not is_plain_header(header[0])]
        if request == self._latest_request:
            return
        if len(self._in_requests) > MAX_PASSING:
            self._in_requests.clear()
        parts: list[str | tuple[str, str]] = [target, *request[1]]
        for part in parts:
            if (found := self._in_requests.get(part)) is None:
                found = [*(find_secrets(url=part) if isinstance(part, str) else find_secrets(headers=[part]))]
                self._in_requests[part] = found
            self.add(found, passing=True)
        self._latest_request = request

    def note_message(self, message: Any) -> None:
        """Hide each copy of the credentials in a JSON value: the text under a name such as `password`."""
        self._forget_oldest(self._in_messages)
        with suppress(RecursionError):
            self._hide_named(message, "", lambda text: text)

    def hide(self, text: str, *, cut: bool = False) -> str:
        """`text` without the secrets. If it is `cut` from a longer one, a part of one at either end goes too.

        So does the start of one before "...", where a quotation was cut short.
        """
        return self._hide_parts(text, _Spellings(self._labels()), at_ends=cut)

    def hide_message(self, message: Any) -> Any:
        """A copy of a JSON value without the secrets, and without the text under a name such as `password`.

        Each copy of such text is hidden too, here and in whatever this is given later.
        """
        self._forget_oldest(self._in_messages)  # first, so that this message's own are all kept until it is done
        return self._hide_json(self._hide_named(message, "", self._label_of_credential))

    def hide_error(self, error: E) -> E:
        """A copy of `error` without the secrets, in its message, steps, body, stderr or the server's data."""
        error, sought = error.copy(), _Spellings(self._labels())
        error.message = self._hide_parts(error.message, sought)
        error.args = (error.message,)
        if error.steps:
            hidden = [(when, self._hide_parts(text, sought)) for when, text in error.steps]
            # A step may be more than a pair, so it is replaced only if it must be.
            error.steps = tuple(old if old[1] == new[1] else new for old, new in zip(error.steps, hidden, strict=True))
        if isinstance(error, ProcessError):
            error.stderr = self._hide_whole(error.stderr, sought)
        elif isinstance(error, HttpError):
            error.body = self._hide_parts(error.body, sought)
        elif isinstance(error, ServerError) and error.code != URL_ELICITATION_REQUIRED:  # whose URLs must still work
            try:
                error.data = self._hide_json(error.data)
            except RecursionError:
                error.data = None
        return error

    def _forget_oldest(self, secrets: OrderedDict[str, str]) -> None:
        while len(secrets) > MAX_PASSING:
            self._spelled.pop(secrets.popitem(last=False)[0], None)

    def _labels(self) -> dict[str, str]:
        """Every spelling of every secret, with its own label or ""."""
        labels = {}
        # Copies, since another thread may add a secret meanwhile.
        for secret, label in [*self._in_messages.items(), *self._passing.items(), *self._lasting.items()]:
            if (spellings := self._spelled.get(secret)) is None:
                spellings = self._spelled[secret] = _spellings(secret)
            labels.update(dict.fromkeys(spellings, label))
        return labels

    def _in_place_of(self, text: str, own_label: str | None = None) -> str:
        return own_label or (self._label if isinstance(self._label, str) else self._label(text))

    def _label_of_credential(self, text: str) -> str:
        return self._in_place_of(text, self._lasting.get(text))

    def _hide_whole(self, text: str, sought: _Spellings) -> str:
        if places := [*sought.places_in(text)]:
            places += [match.span() for match in re.finditer(_ALREADY_HIDDEN, text)]
            pieces: list[str] = []
            done = 0
            # In one pass and longest first, so that neither a label nor the rest of a longer secret is taken for text.
            for start, end in sorted(places, key=lambda place: (place[0], -place[1])):
                if end > done:
                    found = text[start:end]
                    label = self._in_place_of(found, sought.labels[found]) if found in sought.labels else found
                    pieces += text[done:start], label
                    done = end
            text = "".join(pieces) + text[done:]
        if "@" in text:
            text = re.sub(URL_USER, lambda match: f"{match[1]}{self._in_place_of(match[3])}@", text)
        return text

    def _hide_parts(self, text: str, sought: _Spellings, *, at_ends: bool = False) -> str:
        text, labels = self._hide_whole(text, sought), sought.labels
        if not labels:
            return text
        for end in _cuts(text, at_ends):
            size, secret = max((_overlap(text[max(0, end - len(each)) : end], each), each) for each in labels)
            if size:
                text = text[: end - size] + self._in_place_of(secret, labels[secret]) + text[end:]
        if at_ends:
            rest = text.lstrip("\ufffd")  # the cut may have split a character
            size, secret = max((_overlap(each, rest), each) for each in labels)
            if size:
                text = self._in_place_of(secret, labels[secret]) + rest[size:]
        return text

    def _hide_json(self, value: Any) -> Any:
        """A secret that is a plain word is left where a program looks words up: in names, and in the protocol's own."""
        every = _Spellings(self._labels())
        unusual = _Spellings({secret: label for secret, label in every.labels.items() if not is_plain_word(secret)})

        def hide(value: Any, name: object = None) -> Any:
            if isinstance(value, dict):
                return {hide_name(key): hide(item, key) for key, item in value.items()}
            if isinstance(value, list):
                return [hide(item) for item in value]
            if not isinstance(value, str):
                return value
            return self._hide_whole(value, unusual if name in _PROTOCOL_MEMBERS and " " not in value else every)

        def hide_name(name: Any) -> Any:
            return self._hide_whole(name, unusual) if isinstance(name, str) else name

        return hide(value)

    def _hide_named(self, value: Any, name: str, replace: Callable[[str], str]) -> Any:
        """Notes each credential, and replaces it where it stands under its name, also in JSON within a text."""
        if isinstance(value, dict):
            return {key: self._hide_named(item, str(key), replace) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._hide_named(item, name, replace) for item in value]
        if not isinstance(value, str) or not value or re.fullmatch(_ALREADY_HIDDEN, value):
            return value
        if is_credential(name, value):
            self._note_in_message(forms_of_credential(value))
            return replace(value)
        self._note_in_message(passwords_in_urls(value))

        def hide_member(match: re.Match[str]) -> str:
            member, text = member_of(match)
            hidden = self._hide_named(text, member, replace)
            return match[0] if hidden == text else match[1] + json.dumps(hidden, ensure_ascii=False)[1:]

        return re.sub(JSON_MEMBER, hide_member, value) if '"' in value else value

    def _note_in_message(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            self._in_messages[secret] = ""
            self._in_messages.move_to_end(secret)


def _spellings(secret: str) -> list[str]:
    """As it is, and as the common libraries write it in a URL, in JSON, and in JSON that is quoted in JSON."""
    in_urls = [quote(secret, safe, errors="replace") for safe in ("", "/", "!'()*", "!#$%&'()*+,/:;=?@[]\"<>\\^`{|}")]
    in_urls += [quote_plus(secret, errors="replace"), quote(in_urls[0], "")]
    in_urls += [re.sub("%..", lambda escape: escape[0].lower(), each) for each in in_urls]
    in_json = [json.dumps(secret, ensure_ascii=only_ascii)[1:-1] for only_ascii in (False, True)]
    in_json += [
        in_json[1].replace("/", "\\/"),  # PHP
        in_json[0].replace("/", "\\/"),
        re.sub("[<>&]", lambda mark: f"\\u{ord(mark[0]):04x}", in_json[0]),  # Go
        re.sub(r"\\.(?:(?<=u)....)?|[<>&'+`]", _as_dotnet_escapes, in_json[1]),
    ]
    in_json += [json.dumps(each, ensure_ascii=False)[1:-1] for each in in_json]
    # A key of several lines is quoted a line at a time.
    lines = [line.strip() for line in secret.splitlines() if len(line.strip()) >= SHORTEST_LINE]
    return list(dict.fromkeys([secret, printable(secret), repr(secret)[1:-1], *in_urls, *in_json, *lines]))


def _as_dotnet_escapes(match: re.Match[str]) -> str:
    """.NET writes a quotation mark, and what HTML treats specially, by its number, and numbers in capitals."""
    if match[0].startswith("\\u"):
        return "\\u" + match[0][2:].upper()
    return f"\\u{ord(match[0][-1]):04X}" if len(match[0]) == 1 or match[0] == '\\"' else match[0]


def _cuts(text: str, at_end: bool) -> list[int]:
    """Where `text` may have been cut short, last first: before each "..." that `excerpt` may have put there."""
    ends = [match.start() for match in re.finditer("\ufffd?\\.{3,}", text)][-MAX_CUTS:]
    return [*([len(text.rstrip("\ufffd"))] if at_end else []), *reversed(ends)]


def _overlap(first: str, second: str) -> int:
    """The length of the longest end of `first` that `second` starts with, or 0 if that is too short to matter."""
    at = first.find(second[:SHORTEST]) if len(second) >= SHORTEST else -1
    while at >= 0 and not second.startswith(first[at:]):
        at = first.find(second[:SHORTEST], at + 1)
    return len(first) - at if at >= 0 else 0
