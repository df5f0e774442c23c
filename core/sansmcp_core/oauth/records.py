"""What is kept between runs, and the JSON document that holds it. `sansmcp.oauth.TokenStore` describes the format."""

import re
from collections.abc import Callable, Hashable
from functools import cache
from math import isfinite
from typing import Any, Literal

import cattrs
from attrs import evolve, field, frozen

from sansmcp_core.protocol.errors import AuthError, excerpt

VERSION = 2  # every document of version 1 is also one of version 2, whose entries have no `owners` yet
TOKEN = re.compile(r"[!-~]+(?: [!-~]+)*")
RENEW_EARLY = 60.0  # seconds before expiry, or a tenth of a short life
Document = dict[str, Any]
SourceKey = tuple[str, str]  # the issuer and the resource
RecordKey = tuple[str, str, str]  # and the sign-in's id


@frozen(kw_only=True)
class Provider:
    """What matters of an authorization server's metadata."""

    issuer: str
    token_endpoint: str
    authorization_endpoint: str = ""
    registration_endpoint: str = ""
    auth_methods: tuple[str, ...] = ()
    pkce: bool = False
    offline_access: bool = False
    sends_iss: bool = False
    reads_client_documents: bool = False
    revocation_endpoint: str = ""
    stated_issuer: str = ""  # what its metadata calls it, if the user has accepted that this differs from `issuer`


@frozen(kw_only=True)
class Registration:
    """Who we are to one authorization server."""

    source: Literal["given", "document", "dynamic"]
    client_id: str
    client_secret: str = field(default="", repr=False)
    auth_method: str = ""
    redirect_uri: str = ""
    scopes: tuple[str, ...] = ()  # all that it may ask for, if the provider said
    expires_at: float | None = None
    doubted: bool = False  # the provider may have forgotten it


def _fit_for_a_header(_: object, __: object, token: str) -> None:
    if not TOKEN.fullmatch(token):
        raise ValueError("not a token")


@frozen(kw_only=True)
class Tokens:
    """What a token endpoint has issued. Times are Unix seconds."""

    access_token: str = field(repr=False, validator=_fit_for_a_header)
    token_type: Literal["Bearer", "DPoP"] = "Bearer"
    refresh_token: str = field(default="", repr=False)
    obtained_at: float = 0.0
    expires_at: float | None = None

    def expired(self, now: float) -> bool:
        return self.expires_at is not None and now >= self.expires_at

    def due(self, now: float) -> bool:
        """Whether it is time to renew them."""
        if self.expires_at is None:
            return False
        return self.expired(now + min(RENEW_EARLY, max(self.expires_at - self.obtained_at, 0) / 10))


@frozen(kw_only=True)
class SignInOwner:
    """Whose a sign-in is. owners.py has the rules."""

    url: str  # without its query
    query: str = ""  # a fingerprint, since a query often holds a key
    account: str = ""
    machine: str = ""  # a fingerprint of the grant and who uses it, unless that is a person


@frozen(kw_only=True)
class TokenRecord:
    """One sign-in: to `resource`, at `provider`."""

    id: str  # a refresh keeps it, so a new one may mean another person
    owners: tuple[SignInOwner, ...] = ()  # only a sign-in from version 1 has more than one, or none
    urls: tuple[str, ...] = ()  # of the endpoints that used it in version 1, whose clients may adopt it
    former_owners: tuple[SignInOwner, ...] = ()  # but not these, who have signed in anew
    grant: str
    resource: str
    resource_parameter: str
    scopes: tuple[str, ...]  # as asked for
    provider: Provider
    client: Registration
    tokens: Tokens
    dpop_key: str = field(default="", repr=False)
    token_params: dict[str, str] = field(factory=dict, repr=False)
    leased_until: float = 0.0  # someone is spending the refresh token
    lease_id: str = ""  # by which its holder knows the lease

    @property
    def source_key(self) -> SourceKey:
        return self.provider.issuer, self.resource

    @property
    def key(self) -> RecordKey:
        return self.provider.issuer, self.resource, self.id

    @property
    def is_renewable(self) -> bool:
        """Whether new tokens can be had without a person."""
        return bool(self.tokens.refresh_token) or self.grant != "authorization_code"

    def is_for(self, url: str) -> bool:
        """Whether it is anyone's sign-in to this endpoint."""
        return url in self.urls or any(owner.url == url for owner in self.owners)

    def with_doubted_client(self) -> "TokenRecord":
        return evolve(self, client=evolve(self.client, doubted=True))


Records = dict[RecordKey, TokenRecord]


@cache
def converter() -> cattrs.Converter:
    def only(*kinds: type) -> Callable[[Any, Any], Any]:  # left alone, cattrs would turn a null into "None"
        def check(value: Any, _: Any) -> Any:
            if type(value) not in kinds or (type(value) in (int, float) and not isfinite(value)):
                raise ValueError("wrong type")
            return value

        return check

    made = cattrs.Converter(unstruct_collection_overrides={tuple: list})
    for kinds in (str,), (bool,), (float, int):
        made.register_structure_hook(kinds[0], only(*kinds))
    texts, text = only(list), only(str)  # and a string into a tuple of its letters
    made.register_structure_hook_func(
        lambda kind: kind == tuple[str, ...], lambda value, _: tuple(text(each, _) for each in texts(value, _))
    )
    return made


def read_records(document: Any) -> Records:
    """Raises `AuthError`, naming the place but no value, unless this is a readable store. {} is an empty one."""
    return {record.key: record for record in _read_entries(document).values()}


def _read_entries(document: Any) -> dict[tuple[str, str], TokenRecord]:
    """By the issuer and the name that each is filed under."""
    if document == {}:
        return {}
    version = document.get("version") if isinstance(document, dict) else None
    if type(version) is not int:
        raise AuthError("it has no format version")
    if not 1 <= version <= VERSION:
        raise AuthError(f"its format is version {version}, and this release reads up to version {VERSION}")
    issuers = document.get("issuers")
    if not isinstance(issuers, dict) or not all(isinstance(each, dict) for each in issuers.values()):
        raise AuthError("its `issuers` is not an object of objects")
    entries = {}
    for issuer, named in issuers.items():
        for name, raw in named.items():
            try:
                record = entries[issuer, name] = converter().structure(raw, TokenRecord)
            except Exception as error:
                where = cattrs.transform_error(error, "entry", lambda *_: "")[0].removeprefix(" @ ")
                raise AuthError(f"{excerpt(where)} for {excerpt(name)} is missing or malformed") from None
            if issuer != record.provider.issuer or name not in (record.resource, _long_name(record)):
                raise AuthError(f"the entry for {excerpt(name)} is filed under the wrong issuer or resource")
    return entries


def _long_name(record: TokenRecord) -> str:
    """An entry is filed under its resource, or under this if that name is taken."""
    return f"{record.resource} {record.id}"


def editing(change: Callable[[Records], object]) -> Callable[[Document], Records]:
    """A function that makes `change` to a document, in place, and touches no other record. It returns them all."""

    def edit(document: Document) -> Records:
        entries = _read_entries(document)
        before = {record.key: record for record in entries.values()}
        names = {record.key: name for (_, name), record in entries.items()}
        change(after := dict(before))
        if after == before:
            return after
        document["version"] = VERSION
        issuers = document.setdefault("issuers", {})
        for key in before.keys() - after.keys():
            del issuers[issuer := key[0]][names[key]]
            if not issuers[issuer]:
                del issuers[issuer]
        for key, record in after.items():
            if record != before.get(key):
                named = issuers.setdefault(record.provider.issuer, {})
                name = names.get(key) or (_long_name(record) if record.resource in named else record.resource)
                named[name] = converter().unstructure(record)
        return after

    return edit


@frozen
class KeptChange:
    """The `params` of an `oauth-update` that must not be lost with the client that asks for it.

    A driver may keep it until a save has got through, and meanwhile apply it to the document before any other function.
    Applying it twice is harmless. One with the same `name` is another try at the same change.
    """

    name: Hashable = field(repr=False)
    change: Callable[[Document], Records]

    def __call__(self, document: Document) -> Records:
        return self.change(document)
