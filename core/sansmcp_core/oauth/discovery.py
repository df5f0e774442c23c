"""From a server's address and its challenge to its authorization server."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeVar

from attrs import evolve

from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import AuthError
from sansmcp_core.protocol.revisions import LATEST
from sansmcp_core.protocol.urls import Url

from .addresses import canonical, covers, endpoint, is_same_issuer, speaks_http
from .challenge import Challenge
from .flow import Flow
from .metadata import Fields, ResourceMetadata, read_fields, read_provider, read_resource
from .records import Provider, SourceKey

R = TypeVar("R")


class TokenSource(NamedTuple):
    """Where tokens for the server come from."""

    provider: Provider
    resource: str  # always on the server's origin: tokens are filed under it
    resource_parameter: str
    scopes: tuple[str, ...]
    needs_dpop: bool
    guessed: bool  # nothing says that the server has OAuth at all

    @property
    def key(self) -> SourceKey:
        return self.provider.issuer, self.resource


class NotPublishedError(AuthError):
    """Every place was asked, and has no such document. Only this allows a fallback: an outage does not."""


def discover(flow: Flow, server: Url, challenge: Challenge | None, known: Collection[str]) -> Steps[TokenSource]:
    """`known` are the issuers that we have signed in to. With no challenge, only published metadata counts."""
    settings = flow.settings
    try:
        found, source = yield from _find_resource(flow, server, challenge.resource_metadata if challenge else "")
    except NotPublishedError:
        if challenge is None or (challenge.resource_metadata and not settings.issuer):
            raise
        found, source = ResourceMetadata(canonical(server), ()), server
    is_this_server = covers(found.resource, server)
    if not (is_this_server or settings.resource):
        raise AuthError(
            f"The metadata of {server} is for another resource, {flow.shown(found.resource)}. Use that as the URL, "
            "or if they are one server, set resource="
        )
    guessed = False
    if settings.issuer:
        provider = yield from _find_given_provider(flow, server, settings.issuer, found.issuers)
    elif found.issuers:
        issuer = next(
            (each for each in found.issuers if any(is_same_issuer(each, ours) for ours in known)), found.issuers[0]
        )
        provider = yield from find_provider(flow, issuer, source)
    elif speaks_http(server):
        provider, guessed = yield from _at_the_origin(flow, server)
    else:
        error = AuthError(f"{server} needs a sign-in, and does not say where. To name its provider, set issuer=")
        error.needs = "sign-in"
        raise error
    parameter = found.resource if settings.resource is None else settings.resource or ""
    needs_dpop = found.needs_dpop or bool(challenge and challenge.needs_dpop)
    resource = found.resource if is_this_server else canonical(server)
    return TokenSource(provider, resource, parameter, found.scopes, needs_dpop, guessed)


def _find_resource(flow: Flow, server: Url, named: str) -> Steps[tuple[ResourceMetadata, Url]]:
    root = "/.well-known/oauth-protected-resource"
    paths = (server.path.rstrip("/"), "") if speaks_http(server) else ()
    places = [server._replace(target=root + path, user="") for path in paths]
    if named:
        places.insert(0, endpoint(named, "resource metadata URL", server, flow.settings.allow_private))
    return (yield from _first(flow, places, read_resource, f"resource metadata for {server}"))


def _find_given_provider(flow: Flow, server: Url, given: str, listed: Sequence[str]) -> Steps[Provider]:
    """The user may have given the issuer as the server lists it, or as the provider's metadata states it.

    Either way the metadata comes from the origin that the user gave. Anyone can claim to be that issuer, and name a
    token endpoint of their own, so the claim of another origin counts for nothing.
    """
    if not listed or given.rstrip("/") in [each.rstrip("/") for each in listed]:
        return (yield from find_provider(flow, given, None))
    for issuer in listed:
        if issuer.split("/")[:3] == given.split("/")[:3]:
            provider = yield from find_provider(flow, issuer, None)
            if is_same_issuer(provider.stated_issuer, given):
                return evolve(provider, issuer=given)
    raise AuthError(f"{server} takes tokens from {flow.shown(', '.join(listed))}, not from the given issuer, {given}")


def find_provider(flow: Flow, issuer: str, named_by: Url | None) -> Steps[Provider]:
    """`named_by` is who named the issuer. None stands for the user, whose choice may state another name for itself."""
    url = endpoint(issuer, "authorization server", named_by, flow.settings.allow_private)
    path = url.path.rstrip("/")
    targets = (
        f"/.well-known/oauth-authorization-server{path}",
        f"/.well-known/openid-configuration{path}",
        f"{path}/.well-known/openid-configuration",
    )

    def read(fields: Fields) -> Provider:
        provider = read_provider(fields)
        if is_same_issuer(provider.issuer, issuer):
            return provider
        if named_by is None:  # filed under the name that we looked up, so that it never gets another issuer's tokens
            return evolve(provider, issuer=issuer, stated_issuer=provider.issuer)
        stated, listed = flow.shown(provider.issuer), flow.shown(issuer)
        raise AuthError(f"its issuer is {stated!r}, not {listed!r} (if you trust it, set issuer={listed!r})")

    places = [url._replace(target=target) for target in targets]
    provider, _ = yield from _first(flow, places, read, f"metadata for the authorization server {url}")
    for name in "token_endpoint", "authorization_endpoint", "registration_endpoint":
        if address := getattr(provider, name):
            endpoint(address, name.replace("_", " "), url, flow.settings.allow_private)
    return provider


def _at_the_origin(flow: Flow, server: Url) -> Steps[tuple[Provider, bool]]:
    """The authorization server of a server with no resource metadata, and whether the endpoints are a guess.

    That was the way of 2025-03-26, which requires PKCE of every server, and does not ask it to say so.
    """
    origin = f"{server.scheme}://{server.authority}"
    try:
        return evolve((yield from find_provider(flow, origin, server)), pkce=True), False
    except NotPublishedError:
        return Provider(
            issuer=origin,
            token_endpoint=f"{origin}/token",
            authorization_endpoint=f"{origin}/authorize",
            registration_endpoint=f"{origin}/register",
            pkce=True,
        ), True


def _first(flow: Flow, places: Sequence[Url], read: Callable[[Fields], R], what: str) -> Steps[tuple[R, Url]]:
    """The first usable document at any of the places, and where it was."""
    flaws: list[str] = []
    absent: list[str] = []
    for url in dict.fromkeys(places):
        try:
            head, body = yield from flow.fetch(url, lambda _: ([("mcp-protocol-version", LATEST)], b""))
        except AuthError as error:
            if error.status is None:  # not a redirect but an outage, and a later place may have the wrong document
                raise AuthError(f"Cannot fetch {what}: {error.message}") from None
            absent.append(f"{url} redirects elsewhere")
            continue
        fields = read_fields(body) if head.status == 200 else None
        if head.status >= 500 or head.status in (408, 429):
            flaws.append(f"{url} answered HTTP {head.status}")
        elif not fields or fields.keys().isdisjoint(("resource", "authorization_servers", "issuer", "token_endpoint")):
            # Catch-all routes answer 200, with a page or a greeting.
            absent.append(f"{url} " + ("has something else" if head.status == 200 else f"answered HTTP {head.status}"))
        else:
            try:
                return read(fields), url
            except AuthError as error:
                flaws.append(f"{url} is refused, as {error.message}")
    raise (AuthError if flaws else NotPublishedError)(f"Found no usable {what}: {'; '.join(flaws or absent)}")
