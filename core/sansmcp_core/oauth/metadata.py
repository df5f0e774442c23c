"""Reads what providers send: metadata, registrations and tokens. A flaw that matters is an `AuthError`."""

import json
import re
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from sansmcp_core.protocol.errors import AuthError

from .challenge import split_scopes
from .records import TOKEN, Provider, Registration, Tokens

Fields = dict[str, Any]
LONGEST_LIFE = 1e10  # seconds; anything above means "never expires"
_SURROGATE = re.compile("[\ud800-\udfff]")


class ResourceMetadata(NamedTuple):
    """Protected resource metadata (RFC 9728). `resource` is kept byte for byte."""

    resource: str
    issuers: tuple[str, ...]
    scopes: tuple[str, ...] = ()
    needs_dpop: bool = False


def read_fields(body: bytes, *, or_form: bool = False) -> Fields | None:
    """The JSON object in a body, whatever its content type says. Some token endpoints answer with a form."""
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        return dict(parse_qsl(body.decode("ascii", "replace").strip())) if or_form else None
    return fields if isinstance(fields, dict) else None


def text(fields: Fields, name: str) -> str:
    """A string field. Null, another type, and text that no URL or form can carry all count as absent."""
    return _text(fields.get(name))


def _text(value: Any) -> str:
    return value if isinstance(value, str) and not _SURROGATE.search(value) else ""


def texts(fields: Fields, name: str) -> tuple[str, ...]:
    value = fields.get(name)
    return tuple(filter(None, map(_text, value if isinstance(value, list) else [value])))


def seconds(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if 0 < number < LONGEST_LIFE and value is not True else None


def read_resource(fields: Fields) -> ResourceMetadata:
    if not (resource := text(fields, "resource")):
        raise AuthError("it has no `resource`")
    return ResourceMetadata(
        resource,
        texts(fields, "authorization_servers"),
        split_scopes(*texts(fields, "scopes_supported")),
        fields.get("dpop_bound_access_tokens_required") is True,
    )


def read_provider(fields: Fields) -> Provider:
    """Authorization server metadata (RFC 8414), or OpenID Connect's."""
    for name in "issuer", "token_endpoint":
        if not text(fields, name):
            raise AuthError(f"it has no `{name}`")
    return Provider(
        issuer=fields["issuer"],
        token_endpoint=fields["token_endpoint"],
        authorization_endpoint=text(fields, "authorization_endpoint"),
        registration_endpoint=text(fields, "registration_endpoint"),
        revocation_endpoint=text(fields, "revocation_endpoint"),
        auth_methods=texts(fields, "token_endpoint_auth_methods_supported"),
        pkce="S256" in texts(fields, "code_challenge_methods_supported"),
        offline_access="offline_access" in texts(fields, "scopes_supported"),
        sends_iss=fields.get("authorization_response_iss_parameter_supported") is True,
        reads_client_documents=fields.get("client_id_metadata_document_supported") is True,
    )


def read_registration(fields: Fields, redirect_uri: str) -> Registration:
    """RFC 7591 section 3.2.1."""
    if not (client_id := text(fields, "client_id")):
        raise AuthError("it has no `client_id`")
    return Registration(
        source="dynamic",
        client_id=client_id,
        client_secret=text(fields, "client_secret"),
        auth_method=text(fields, "token_endpoint_auth_method"),
        redirect_uri=redirect_uri,
        scopes=split_scopes(text(fields, "scope")),
        expires_at=seconds(fields.get("client_secret_expires_at")),
    )


def read_tokens(fields: Fields, now: float) -> Tokens:
    """RFC 6749 section 5.1. Providers make up token types, such as "user", for what are bearer tokens."""
    if not TOKEN.fullmatch(token := text(fields, "access_token")):
        raise AuthError("it has no `access_token` that a header can carry")
    life = seconds(fields.get("expires_in"))
    return Tokens(
        access_token=token,
        token_type="DPoP" if text(fields, "token_type").lower() == "dpop" else "Bearer",
        refresh_token=text(fields, "refresh_token"),
        obtained_at=now,
        expires_at=None if life is None else now + life,
    )
