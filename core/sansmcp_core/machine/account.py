"""Who a request is made as.

Every call belongs to one `Account` from its start to its end, and so does every HTTP exchange. The account holds what
the HTTP layers know of it, and client/conversation.py holds the rest: the session, the known tools, the subscriptions.
Nothing passes from one account to another, so to forget a person is to drop their account.

An account is told from the next by its `name`, which comes from the client's source of credentials, and by any
credentials that a call has brought of its own.
"""

import re
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any, TypeAlias

from sansmcp_core.protocol.call import Call
from sansmcp_core.protocol.errors import AuthError

NOBODY = ""  # the name of an account that has not signed in, or whose client has no source of credentials
# Headers that may say who is calling. Matching too many only costs a session; matching too few mixes up users.
_NAMES_A_CALLER = (
    r"(?!.*(idempoten|user-agent))"
    r".*(auth|cookie|key|token|jwt|secret|pass|credential|session|user|account|identity|principal|behalf|impersonat"
    r"|mail|login|customer|member|employee|caller|actor|subject|bearer|assertion|sudo|run-as"
    r"|tenant|workspace|role|(?<![a-z])org)"
)
# Headers that describe a request, or the answer that it wants.
_ONLY_DESCRIBES = (
    r"(accept|content-|if-|mcp-|user-agent|cache-control|pragma|priority|prefer|date)"
    r"|.*\b(trace|span|b3|baggage|request-?id|correlation|idempoten|language|locale|time|deadline|debug)"
)

# Finds the name of the account for a call that is beginning, and gives that or an error to its last argument, though
# never before it has returned. It returns None if the account is as it was, or else a function that stops the search.
Identify: TypeAlias = Callable[[Any, Call[Any], Callable[[str | AuthError], None]], Callable[[], None] | None]


class AccountChange(Enum):
    """How the client's credentials came to have another name. The last two were caused by a refusal of the old ones."""

    SIGNED_OUT = auto()  # the store has lost the sign-in, or holds someone else's
    SIGNED_IN = auto()  # by this client, for a call that was waiting
    NEW_TOKEN = auto()  # from a token function


class AccountChangedError(AuthError):
    """The account that a call began as is no longer the client's."""


def account_changed(*, may_have_run: bool | None = False, to_nobody: bool = False) -> AccountChangedError:
    what = "has signed out, so the server needs a sign-in" if to_nobody else "has changed"
    error = AccountChangedError(f"The account {what}; a call does not go on as another account")
    error.may_have_run, error.needs = may_have_run, "sign-in" if to_nobody else None
    return error


def credentials_among(headers: Mapping[str, str] | None) -> dict[str, str]:
    """The headers that look like credentials. Their names are in lower case."""
    return {name: value for name, value in sorted((headers or {}).items()) if re.match(_NAMES_A_CALLER, name)}


def may_name_the_caller(headers: Mapping[str, str] | None) -> dict[str, str]:
    """The headers of a call that may make it another account's, since a server may know its users by any header."""
    return {
        name: value
        for name, value in sorted((headers or {}).items())
        if re.match(_NAMES_A_CALLER, name) or not re.match(_ONLY_DESCRIBES, name)
    }


class Account:
    """One party that the server may know. `name` is the id of a sign-in, or a token function's token: a secret."""

    def __init__(self, name: str = NOBODY, headers: Mapping[str, str] | None = None, *, is_first: bool = False) -> None:
        self.name = name
        self.headers = headers or {}  # a call's own credentials, which go with every request of this account
        self.is_first = is_first  # the cookies that a borrowed HTTP client already holds are this one's
        self.token: Any = None  # what its requests last carried, in the form of the layer that adds it
        self.cookies: dict[Any, Any] = {}  # likewise
        self.stamp = object()  # replaced when cached results and known tools must no longer be used
        self.caller: Call[Any] | None = None  # its latest call, for requests that have no call of their own
        self.has_ended = False  # no more requests are sent for this account

    @property
    def has_own_token(self) -> bool:
        """Whether the client's token must stay out of its requests."""
        return "authorization" in self.headers

    def doubt(self) -> None:
        """The server may now take it for someone else, as after a new cookie, so nothing private may be reused."""
        self.stamp = object()

    def rename(self, name: str) -> None:
        """It has signed in for the first time, or is known to be the same person as before."""
        self.name, self.token = name, None
        self.doubt()

    def end(self) -> None:
        self.token, self.cookies, self.has_ended = None, {}, True
        self.doubt()

    def call_behind(self, call: Call[Any] | None) -> Call[Any] | None:
        """The call that a request of this account is made for, or else one that may be waiting for it."""
        return call or (self.caller if self.caller is not None and not self.caller.done else None)
