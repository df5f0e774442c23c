"""What an OAuth provider sends, and the token store. The input is a body, which every reader is given.

Invariants: a reader returns or raises `AuthError`; a token that is accepted fits a header; all that is accepted can be
put in a form, and comes back from the store unchanged; a URL that a remote server may name is https, and is no local
or private address in the eyes of the C library either. No address is contacted or looked up.
"""

import json
import re
import socket
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlencode

from attrs import asdict

from sansmcp_core import AuthError, parse_url
from sansmcp_core.oauth import metadata
from sansmcp_core.oauth.addresses import covers, endpoint
from sansmcp_core.oauth.records import TokenRecord, editing, read_records

NAMES = "resource authorization_servers issuer token_endpoint client_id access_token expires_in scope version issuers"
WORDS = [*(f'"{name}":'.encode() for name in NAMES.split()), b"https://", b"\\ud800", b"null", b"1e999", b"0x", b"[::"]
SERVER = parse_url("https://mcp.test/mcp")
USUAL = {"issuer": "https://auth.test", "token_endpoint": "https://auth.test/t", "client_id": "a", "access_token": "t"}


def check(data):
    check_address(data.decode(errors="replace"))
    fields = metadata.read_fields(data, or_form=True) or {}
    with suppress(AuthError):
        read_records(fields)
    with suppress(AuthError):
        found = metadata.read_resource(fields)
        urlencode({"resource": found.resource, "scope": " ".join(found.scopes)})
        assert not covers(found.resource, SERVER) or parse_url(found.resource).origin == SERVER.origin
        for issuer in found.issuers:
            check_address(issuer)
    fields = USUAL | fields
    try:
        provider = metadata.read_provider(fields)
        client = metadata.read_registration(fields, "http://127.0.0.1/")
        tokens = metadata.read_tokens(fields, 1000.0)
    except AuthError:
        return
    check_address(provider.token_endpoint)
    assert re.fullmatch("[!-~]([ -~]*[!-~])?", tokens.access_token) and not tokens.expired(999)
    urlencode(asdict(provider) | asdict(client) | asdict(tokens), doseq=True)
    named = {"id": "1", "urls": (), "grant": "g", "resource": "r", "resource_parameter": "", "scopes": client.scopes}
    record = TokenRecord(**named, provider=provider, client=client, tokens=tokens)
    editing(lambda records: records.update({record.key: record}))(document := {})
    assert read_records(json.loads(json.dumps(document, allow_nan=False))) == {record.key: record}


def check_address(text):
    try:
        url = endpoint(text, "endpoint", SERVER)
    except AuthError as error:
        assert error.message.isprintable()
        return
    assert url.scheme == "https" and not url.user and url.host.rstrip(".") != "localhost"
    with suppress(OSError):  # these only parse
        packed = socket.inet_pton(socket.AF_INET6, url.host) if ":" in url.host else socket.inet_aton(url.host)
        address = ip_address(packed)
        assert (getattr(address, "ipv4_mapped", None) or address).is_global
