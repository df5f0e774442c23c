"""What an error says about the credentials, and about trying again."""

import pytest

from sansmcp_core import AuthError, ConnectError, HttpError, RedirectError, ServerError, UsageError, what_is_missing
from sansmcp_core.protocol.retry import is_denied, is_final


def over(status, error):
    error.status = status
    return error


@pytest.mark.parametrize(
    ("error", "denied", "final"),
    [
        (HttpError("", 401), True, True),
        (HttpError("", 403), True, True),
        (HttpError("", 400), False, False),
        (HttpError("", 503), False, False),
        (over(403, ServerError(-32000, "")), True, False),
        (AuthError(""), False, True),
        (RedirectError(""), False, True),
        (ConnectError(""), False, False),
        (UsageError(""), False, False),
    ],
)
def test_what_is_denied_and_what_is_final(error, denied, final):
    assert (is_denied(error), is_final(error)) == (denied, final)


@pytest.mark.parametrize(
    ("error", "what", "details"),
    [
        (AuthError("The store is damaged"), None, []),
        (HttpError("", 401), "credentials", []),
        (ServerError(-32042, "", {"elicitations": [{"url": "https://a.test"}, 7]}), "visit", ["https://a.test"]),
        (ServerError(-32042, "", {"elicitations": 7}), None, []),
        (ServerError(-32021, ""), "capability", []),
        (ServerError(-32601, ""), "method", []),
        (ServerError(-32602, ""), None, []),
        (UsageError(""), None, []),
    ],
)
def test_what_is_missing(error, what, details):
    assert what_is_missing(error) == (what, details)
