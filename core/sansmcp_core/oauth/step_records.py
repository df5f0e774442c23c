"""What a sign-in over two requests keeps in a store's document, beside the tokens.

`sansmcp.oauth.TokenStore` describes the format.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import cattrs
from attrs import define, field, frozen

from sansmcp_core.protocol.errors import AuthError, excerpt

from .records import VERSION, Document, Provider, Registration, SignInOwner, converter, read_records

T = TypeVar("T")
GRACE = 60.0  # seconds; a redirect that is a little late is still told so
REFUSAL_LIFE = 24 * 3600.0  # seconds for which the next try remembers that a provider refused offline_access
LONGEST = 365 * 24 * 3600.0  # a `sign_in_timeout` beyond this means "never", and may be more than a store can count


@frozen(kw_only=True)
class PendingSignIn:
    """A person has been sent to the sign-in page, and their redirect has not come yet."""

    url: str  # the endpoint that it is for
    owner: SignInOwner | None = None  # version 1 has none
    state: str = field(repr=False)
    verifier: str = field(repr=False)
    expires_at: float
    resource: str
    resource_parameter: str
    scopes: tuple[str, ...]
    provider: Provider
    client: Registration
    dpop_key: str = field(default="", repr=False)


@frozen(kw_only=True)
class SharedClient:
    """The registration that all users have at one issuer, for one redirect URI."""

    issuer: str
    redirect_uri: str
    urls: tuple[str, ...] = ()  # of the endpoints that have used it
    asked_scopes: tuple[str, ...] = ()
    client: Registration | None = None
    leased_until: float = 0.0  # someone is registering
    lease_id: str = ""


@frozen(kw_only=True)
class SoleUser:
    """The one user of an application's who may use the sign-ins of `owner`."""

    owner: SignInOwner
    user: str  # a fingerprint of their name


@define
class StepRecords:
    """The first two are a user's own. The others are in the document that all users share."""

    pending: list[PendingSignIn] = field(factory=list)
    no_offline_access: list[str] = field(factory=list)  # issuers that refused the last sign-in because of that scope
    clients: list[SharedClient] = field(factory=list)
    providers: dict[str, str] = field(factory=dict)  # a client secret's fingerprint: the only issuer that gets it
    sole_users: list[SoleUser] = field(factory=list)

    def forget(self, owner: SignInOwner) -> bool:
        """Drop the owner's sign-ins under way and the registrations that its endpoint used. Were there any?"""
        before = len(self.pending) + len(self.clients)
        self.pending = [each for each in self.pending if each.url != owner.url or each.owner not in (owner, None)]
        self.sole_users = [each for each in self.sole_users if each.owner != owner]
        if not owner.machine:
            self.clients = [each for each in self.clients if owner.url not in each.urls]
        return len(self.pending) + len(self.clients) < before


def read_steps(document: Document) -> StepRecords:
    """Raises `AuthError` as `read_records` does."""
    read_records(document)
    try:
        return converter().structure(document.get("steps", {}), StepRecords)
    except Exception as error:
        where = cattrs.transform_error(error, "steps", lambda *_: "")[0].removeprefix(" @ ")
        raise AuthError(f"{excerpt(where)} is missing or malformed") from None


def editing_steps(change: Callable[[StepRecords], T]) -> Callable[[Document], T]:
    """A function that makes `change` to a document, in place, and returns what `change` does."""

    def edit(document: Document) -> T:
        result = change(steps := read_steps(document))
        if steps == StepRecords():
            document.pop("steps", None)
        elif steps != read_steps(document):
            document.update(version=VERSION, issuers=document.get("issuers", {}), steps=converter().unstructure(steps))
        return result

    return edit


def seconds_to_keep(document: dict[str, Any], now: float) -> float | None:
    """For how long after the Unix time `now` a store's document is of use, unless it is saved again.

    None is for good: it has tokens, a registration, or anything that this release does not know.
    """
    steps = document.get("steps", {})
    if "version" not in document or not isinstance(steps, dict):
        return None
    if _has_more(document, "version", "steps") or _has_more(steps, "pending", "no_offline_access"):
        return None
    lives = [each["expires_at"] - now for each in steps.get("pending", ())]
    life = max([REFUSAL_LIFE if steps.get("no_offline_access") else 0.0, *lives])
    return GRACE + life if life < LONGEST else None


def _has_more(members: dict[str, Any], *known: str) -> bool:
    return any(value for name, value in members.items() if name not in known)
