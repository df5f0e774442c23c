"""Every setting of OAuth that needs no I/O, and what the driver hands in."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from attrs import define, field, frozen

from sansmcp_core.protocol.checks import check_choice, check_positive
from sansmcp_core.protocol.errors import AuthError, UsageError
from sansmcp_core.protocol.extensions import Extension
from sansmcp_core.protocol.urls import parse_url

from .addresses import endpoint
from .challenge import split_scopes

# Each grant, and the extension that a client which uses it declares.
GRANTS = {
    "authorization_code": None,
    "client_credentials": "io.modelcontextprotocol/oauth-client-credentials",
    "enterprise": "io.modelcontextprotocol/enterprise-managed-authorization",
    "jwt_bearer": None,
}
SECRET_METHODS = ("client_secret_basic", "client_secret_post")
# Parameters of the sign-in page that the user cannot replace, since the safety of the sign-in rests on them.
RESERVED = frozenset(
    {
        "client_id",
        "code_challenge",
        "code_challenge_method",
        "redirect_uri",
        "resource",
        "response_type",
        "scope",
        "state",
    }
)
# And those of a token request, which the grant and the other settings decide.
RESERVED_FOR_TOKENS = frozenset(
    {
        "assertion",
        "client_assertion",
        "client_assertion_type",
        "client_id",
        "client_secret",
        "code",
        "code_verifier",
        "grant_type",
        "redirect_uri",
        "refresh_token",
        "resource",
        "scope",
    }
)


@define
class Memory:
    """What the clients that are given one settings object know together, even while the store is down."""

    providers: dict[str, str] = field(factory=dict)  # a credential's fingerprint: the only issuer that gets it
    abandoned_leases: deque[str] = field(factory=lambda: deque(maxlen=4096))  # a failed write may have stored them


class Supplies(NamedTuple):
    """What the core cannot make for itself."""

    random: Callable[[int], bytes]  # so many secret bytes
    clock: Callable[[float], float]  # Unix time, given the machine's `now`
    sign_assertion: Callable[[dict[str, Any]], str] | None  # claims to a JWT, with the client's private key
    sign_proof: Callable[[str, dict[str, Any]], str] | None  # a secret seed and claims to a DPoP proof


def _trimmed(value: Any) -> Any:
    """A secret read from a file often ends in a newline."""
    return value.strip() if isinstance(value, str) else value


def read_scopes(scope: str | Sequence[str] | None) -> tuple[str, ...]:
    texts = [scope] if isinstance(scope, str) else scope or []
    if not isinstance(texts, Sequence) or not all(isinstance(each, str) for each in texts):
        raise UsageError("scope must be a string or a list of strings")
    if set(scopes := split_scopes(*texts)) != set(" ".join(texts).split()):
        raise UsageError("A scope is printable ASCII with no quote or backslash")
    return scopes


def _check_texts(owner: object, *names: str) -> None:
    for name in names:
        value = getattr(owner, name)
        if value is not None and not (isinstance(value, str) and value and value.isprintable()):
            raise UsageError(f"{name} must be one line of text, and not empty")


def _check_url(name: str, text: str | None) -> None:
    try:
        if text is not None:
            endpoint(text, name)
    except AuthError as error:
        raise UsageError(error.message) from None


@frozen(kw_only=True)
class IdentityProvider:
    """The company's single sign-on, for the "enterprise" grant. Give `token_endpoint`, or `issuer` to look it up.

    `client_id` and `client_secret` are yours at that provider. Give the person's token from it as `assertion`, and say
    what it is with `assertion_type`:

    ```python
    OAuth(
        grant="enterprise",
        issuer="https://auth.example.com",
        client_id="editor",
        client_secret="...",
        identity_provider=IdentityProvider(issuer="https://sso.example.com", client_id="editor-sso"),
        assertion=lambda issuer: "the ID token from the person's single sign-on",
    )
    ```
    """

    issuer: str | None = None
    token_endpoint: str | None = None
    client_id: str | None = field(default=None, converter=_trimmed)
    client_secret: str | None = field(default=None, converter=_trimmed, repr=False)
    assertion_type: Literal["id_token", "saml2", "refresh_token"] = "id_token"

    def __attrs_post_init__(self) -> None:
        _check_texts(self, "issuer", "token_endpoint", "client_id", "client_secret")
        _check_url("issuer", self.issuer)
        _check_url("token_endpoint", self.token_endpoint)
        check_choice("assertion_type", self.assertion_type, ("id_token", "saml2", "refresh_token"))
        if not (self.issuer or self.token_endpoint):
            raise UsageError("An IdentityProvider needs an issuer or a token_endpoint")


@frozen(kw_only=True, eq=False)
class OAuthSettings:
    """How to sign in: as which client, by which grant and for which scopes. `OAuth` takes all of these.

    **When to sign in**

    - `grant`: "authorization_code" for a person; "client_credentials"; "jwt_bearer" (RFC 7523); or "enterprise"
      (enterprise-managed authorization). The client declares the grant's extension, if it has one.
    - `account` names one of several sign-ins to a URL. It wins over the name of a server file's entry.
    - `interactive=False` makes a call that needs a sign-in raise `AuthError`, with `status` 401, or 403 if it needs
      more scope. Its `data` is `{"scopes": [...]}`, the scopes to ask for; no other failure to sign in has `data`.
    - `fresh=True` makes each client sign in once. The stored tokens stay until that has succeeded, and a failure to
      store the new ones is an error. If the server publishes resource metadata but does not refuse the first request,
      the sign-in comes before the second.
    - `sign_in_timeout` is the seconds that a person may take. The timeouts for silence and start-up stand still
      meanwhile.
    - `recheck_after`: an open client reads the store before it sends a request or passes on an event, if this many
      seconds have passed (1 by default) or its own process has signed anyone in or out. While the store cannot be read,
      it goes on with the token that it has.

    **Which client you are.** The first of these that applies is used.

    - `client_id`, perhaps with `client_secret` or a private key: one that you registered. Give its `redirect_uri` too,
      unless the provider allows any port on `http://127.0.0.1/callback`.
    - `client_metadata_url`: your metadata document (https, with a path), if the provider supports those.
    - One registered on the spot, with `client_name` and any more fields in `client_metadata`. Each sign-in registers
      anew, since a provider that has forgotten a client says so only in the browser. The stored registration is used to
      ask for more scope, and when registering fails.

    **For particular providers**

    - `scope`: by default those in the server's challenge, or else in its metadata. A stored sign-in's scopes are added
      unless `fresh`.
    - `offline_access`: by default this scope is added where the provider lists it, with `prompt=consent`. If the
      provider refuses it, the sign-in is tried once more without. Set False for one that only shows an error page, or
      that should not ask for consent.
    - `resource`: by default the server's published one goes back byte for byte. A string replaces it, and False leaves
      it out.
    - `issuer`: use this authorization server. It is needed if the server lists none, or if the provider's metadata
      states another issuer than the server lists. Give the listed one. The stated one works too, if both have the same
      origin.
    - `authorization_params` are more parameters for the sign-in page. `token_params` are more for each request to the
      token endpoint, and are stored for later refreshes.
    - `token_endpoint_auth_method`: by default, the first of the two that the provider lists. With Basic, the client's
      id is left out of the form, unless a refusal names `client_id`.
    - `assertion_audience`: the `aud` of what the private key signs. By default the issuer; some providers want their
      token endpoint.
    - `dpop`: bind tokens to a key (RFC 9449, ES256, with nonces). By default only where the server requires it. It
      needs `sansmcp[jwt]`.
    - `assume_pkce`: go on although the provider does not list S256. PKCE is sent all the same.
    - `allow_private`: let a remote server's metadata name a loopback or private address.

    No setting is needed for a form-encoded token reply, an `error` with status 200, `expires_in` as a string, or a
    refresh that brings no new refresh token.

    **What is guarded**

    - An access token goes only to the origin of the URL that you gave, and only over https or to loopback.
    - A secret, a signature of the private key and a "jwt_bearer" assertion go to one provider, and a server that names
      another gets an `AuthError`. Without `issuer`, that is the first provider that a server names: these settings
      remember it, and for a secret so does the store. A key that your metadata document publishes serves any provider.
    - Requests to a provider carry none of your headers or cookies, and follow redirects only within their origin.
    - Every endpoint is https or loopback, so no other kind of URL reaches the browser.
    - A public host cannot name a private or loopback address, nor a private host a loopback one. This is decided on the
      text of the URL: a DNS name that resolves to such an address is not caught.
    - The metadata's `resource` must be the URL or a parent of it, and its `issuer` the one that was looked up (a slash
      after a bare origin may differ). With `issuer`, the metadata comes from the origin that you gave.
    - The redirect's `state` and `iss` are checked before its code is used or its error shown.
    """

    grant: Literal["authorization_code", "client_credentials", "enterprise", "jwt_bearer"] = "authorization_code"
    client_id: str | None = field(default=None, converter=_trimmed)
    client_secret: str | None = field(default=None, converter=_trimmed, repr=False)
    token_endpoint_auth_method: Literal["client_secret_basic", "client_secret_post"] | None = None
    client_metadata_url: str | None = None
    client_name: str = "sansmcp"
    client_metadata: Mapping[str, Any] = field(factory=dict, repr=False)
    issuer: str | None = field(default=None, converter=_trimmed)
    identity_provider: IdentityProvider | None = None
    scope: tuple[str, ...] = field(default=None, converter=read_scopes)
    resource: str | Literal[False] | None = None
    redirect_uri: str | None = None
    authorization_params: Mapping[str, str] = field(factory=dict, repr=False)
    interactive: bool = True
    fresh: bool = False
    sign_in_timeout: float = 300.0
    dpop: bool | None = None
    assume_pkce: bool = False
    allow_private: bool = False
    offline_access: bool = True
    assertion_audience: str | None = None
    recheck_after: float | None = None
    account: str | None = None
    token_params: Mapping[str, str] = field(factory=dict, repr=False)
    _assertion_name: str = field(default="", init=False, repr=False)  # a driver's, to tell its assertions apart
    _was_mixed: bool = field(default=False, init=False, repr=False)  # version 1 gave its sign-in to another account too
    _memory: Memory = field(factory=Memory, init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        check_choice("grant", self.grant, tuple(GRANTS))
        check_positive("sign_in_timeout", self.sign_in_timeout)
        if self.recheck_after is not None:
            check_positive("recheck_after", self.recheck_after)
        _check_texts(self, "client_id", "client_secret", "client_metadata_url", "client_name", "issuer", "redirect_uri")
        for name in "issuer", "client_metadata_url", "redirect_uri":
            _check_url(name, getattr(self, name))
        _check_texts(self, "assertion_audience", "account")
        params = self.token_params
        if not isinstance(params, Mapping) or not all(isinstance(each, str) for each in (*params, *params.values())):
            raise UsageError("token_params must map names to strings")
        if self.resource is not False:
            _check_texts(self, "resource")
        if self.token_endpoint_auth_method is not None:
            check_choice("token_endpoint_auth_method", self.token_endpoint_auth_method, SECRET_METHODS)
        document = parse_url(self.client_metadata_url or "https://unset/unset")
        for wrong, rule in (
            (document.scheme != "https" or document.path == "/", "client_metadata_url must be https, with a path"),
            (self.client_secret and not self.client_id, "client_secret needs a client_id"),
            (self.grant == "client_credentials" and not self.client_id, "client_credentials needs a client_id"),
            (
                (self.grant == "enterprise") != isinstance(self.identity_provider, IdentityProvider),
                'grant="enterprise" and identity_provider=IdentityProvider(...) go together',
            ),
            (self.fresh and not self.interactive, "fresh=True signs in, which interactive=False forbids"),
            (
                RESERVED & set(self.authorization_params),
                f"authorization_params cannot set {', '.join(sorted(RESERVED))}",
            ),
            (
                reserved := RESERVED_FOR_TOKENS & set(self.token_params),
                f"token_params cannot set {', '.join(sorted(reserved))}",
            ),
        ):
            if wrong:
                raise UsageError(rule)

    @property
    def extensions(self) -> tuple[Extension, ...]:
        """The extensions that this grant needs declared. On the bare core, add them to `Config.extensions`."""
        return (Extension(name),) if (name := GRANTS[self.grant]) else ()


def needs_person(settings: OAuthSettings) -> bool:
    """Whether the grant sends someone to a sign-in page."""
    return settings.grant == "authorization_code"
