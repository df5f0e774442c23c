"""Which redirects are followed. The specification has none, and a POST carries credentials."""

from sansmcp_core.protocol.errors import ConnectError, RedirectError
from sansmcp_core.protocol.redaction import redact_url
from sansmcp_core.protocol.urls import Url, parse_url

REDIRECTS = frozenset({301, 302, 303, 307, 308})
KEEP_THE_METHOD = frozenset({307, 308})


def follow_redirect(url: Url, status: int, location: str | None, followed: int, limit: int) -> Url:
    """Where to send the request next. Raises `RedirectError`, saying what to change, where it must not go."""

    def refusal(target: object, advice: str) -> RedirectError:
        error = RedirectError(f"Redirect to {target} not followed: {advice}")
        error.status = status
        return error

    if not location:
        raise refusal("nowhere", f"{url} answered {status} with no Location header; check the URL")
    try:
        target = parse_url(location, url)._replace(user="")
    except ConnectError:
        raise refusal(redact_url(location), "it is not a valid http or https URL; check the server's address") from None
    if (url.scheme, target.scheme) == ("https", "http"):
        # A port other than 80 is the one behind the proxy, which speaks no TLS.
        elsewhere = target.host != url.host and target.port == 80
        secure = target._replace(scheme="https", port=443) if elsewhere else url._replace(target=target.target)
        raise refusal(
            target,
            "it would leave https for plain http. The likely cause is a TLS-terminating proxy in front of a server "
            f"that ignores X-Forwarded-Proto; use {secure} as the URL",
        )
    upgrade = (url.origin, target.origin) == (("http", url.host, 80), ("https", url.host, 443))
    if target.origin != url.origin and not upgrade:
        raise refusal(target, f"it is on another origin than {url}; if you trust it, use it as the URL")
    if status not in KEEP_THE_METHOD:
        advice = "if that is the MCP endpoint, use it as the URL; if it is a sign-in page, supply credentials"
        raise refusal(target, f"status {status} may turn the request into a GET; {advice}")
    if followed >= limit:
        raise refusal(target, f"it is past the limit of {limit} (Limits.max_redirects); look for a loop on the server")
    return target
