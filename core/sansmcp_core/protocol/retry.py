"""What an error says was missing, whether the request is sent again, and after how long."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from attrs import frozen

from .checks import check_positive
from .errors import (
    METHOD_NOT_FOUND,
    MISSING_REQUIRED_CLIENT_CAPABILITY,
    URL_ELICITATION_REQUIRED,
    AuthError,
    ConnectError,
    ConnectionClosedError,
    HttpError,
    MCPError,
    NotSentError,
    ProcessError,
    RedirectError,
    RequestTimeoutError,
    ServerError,
    UsageError,
)

PASSING_STATUSES = frozenset({408, 429, 502, 503, 504})
Missing = Literal["credentials", "visit", "capability", "method"]


@frozen(kw_only=True)
class Retry:
    """Try a call up to `attempts` times in all, if its failure may pass and it did not run or is safe to repeat.

    A failure may pass if no connection could be made, if the connection broke or timed out in the transport, or if the
    status is 408, 429, 502, 503 or 504. The server's own errors, a tool's failure and a crashed process are never
    retried. Entering a client is retried in the same way. Without a `Retry`, a call that is safe to repeat is sent
    again only after a broken connection, twice at most.

    The back-off starts at `first_wait` seconds and doubles up to `longest_wait`. Each wait is half the back-off, or
    Retry-After if that is longer, plus a random time of up to the other half. Waiting counts towards
    `read_timeout_seconds`: a wait that would end after the call's deadline is not begun, and the last error is raised
    at once.

    On the bare core, give `Config` both `retry` and `random`.
    """

    attempts: int = 3
    first_wait: float = 0.5
    longest_wait: float = 30.0

    def __attrs_post_init__(self) -> None:
        if type(self.attempts) is not int or self.attempts < 1:
            raise UsageError(f"attempts must be a whole number, 1 or more, not {self.attempts!r}")
        check_positive("first_wait", self.first_wait)
        check_positive("longest_wait", self.longest_wait)


def may_pass(error: MCPError) -> bool:
    """Whether the same request could fare better later. One that crashed its server might only do so again."""
    if isinstance(error, HttpError):
        return error.status in PASSING_STATUSES
    is_about_the_route = isinstance(error, ConnectError | ConnectionClosedError | RequestTimeoutError)
    return is_about_the_route and not isinstance(error, ProcessError)


def wait_after(policy: Retry, failures: int, error: MCPError, chance: float) -> float | None:
    """Seconds until the next attempt, or None if there is to be none. `chance` is a random number from 0 to 1.

    The jitter comes on top of Retry-After too, or all who were told the same time would come back together.
    """
    if failures >= policy.attempts or not may_pass(error):
        return None
    step = min(policy.first_wait * 2.0 ** min(failures - 1, 32), policy.longest_wait)
    asked = error.retry_after_seconds if isinstance(error, HttpError) else None
    return max(asked or 0, step / 2) + chance * step / 2


class Tries:
    """The tries that the application's middleware makes at one call. The call may have run if any of them may have."""

    def __init__(self) -> None:
        self._may_have_run = 0  # how many, counting those that have not ended

    @contextmanager
    def around_one(self) -> Iterator[None]:
        self._may_have_run += 1
        try:
            yield
        except MCPError as error:
            self._may_have_run -= error.may_have_run is False
            raise

    def amend(self, error: MCPError) -> None:
        """The call's last error may be a refusal that came too late, or a try that did not leave."""
        if self._may_have_run and (error.may_have_run is False or isinstance(error, NotSentError)):
            error.may_have_run = True


def what_is_missing(error: BaseException) -> tuple[Missing | None, list[str]]:
    """What the request lacked, if the error tells, and any URLs that go with that.

    "credentials": the server wants some, or better ones. "visit": the user must first visit these URLs.
    "capability": the client declared too little. "method": the server has no such method.
    """
    if not isinstance(error, MCPError):
        return None, []
    if is_denied(error):
        return "credentials", []
    if error.code == URL_ELICITATION_REQUIRED and isinstance(error.data, dict):
        asked = error.data.get("elicitations")
        urls = [str(each.get("url")) for each in asked if isinstance(each, dict)] if isinstance(asked, list) else []
        return "visit" if urls else None, urls
    if error.code == MISSING_REQUIRED_CLIENT_CAPABILITY:
        return "capability", []
    return "method" if isinstance(error, ServerError) and error.code == METHOD_NOT_FOUND else None, []


def is_denied(error: Exception) -> bool:
    """The server wants credentials, or better ones."""
    return isinstance(error, MCPError) and error.status in (401, 403)


def is_final(error: Exception) -> bool:
    """Trying again would only be refused again, or would ask the user to sign in again."""
    return isinstance(error, AuthError | RedirectError) or (isinstance(error, HttpError) and is_denied(error))
