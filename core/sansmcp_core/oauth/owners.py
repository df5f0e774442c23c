"""Whose a stored sign-in is.

A sign-in has one owner: the whole URL, the account's name, and the machine's identity if no person signed in. Clients
with different owners never use, replace or remove each other's.

Version 1 of the store kept only the URLs, without their queries. Such a sign-in is adopted by whoever uses it, so that
nobody has to sign in again. It may gain several owners, as long as they could be one account: the bare URL and one
entry of a server file could, but two entries or two queries could not. The second of those has to sign in. Where
both are known beforehand, as two entries of one file are, both have to: the stored sign-in may be either's.
"""

import json
from hashlib import sha256

from attrs import evolve

from sansmcp_core.protocol.urls import Url

from .addresses import server_name
from .records import Records, SignInOwner, TokenRecord
from .settings import OAuthSettings, needs_person


def fingerprint(*parts: object) -> str:
    """Tells values apart without revealing them."""
    return sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def owner_of(server: Url, settings: OAuthSettings) -> SignInOwner:
    url, query = server_name(server), server.target.partition("?")[2]
    machine = ""
    # With `fresh`, client credentials are what `sansmcp login` stores for the other commands, which name no client.
    if not (needs_person(settings) or (settings.grant == "client_credentials" and settings.fresh)):
        machine = fingerprint(settings.grant, settings.client_id, settings._assertion_name, dict(settings.token_params))
    return SignInOwner(
        url=url, query=query and fingerprint(url, query), account=settings.account or "", machine=machine
    )


def sign_ins_of(records: Records, owner: SignInOwner, settings: OAuthSettings) -> list[TokenRecord]:
    """Those that are the owner's, or that it may adopt."""
    return [each for each in records.values() if owner in each.owners or _may_adopt(each, owner, settings)]


def ended_by_sign_out(records: Records, owner: SignInOwner, settings: OAuthSettings) -> list[TokenRecord]:
    """Also what version 1 has left for the URL and nobody has adopted, or its tokens would stay for ever."""
    ended = sign_ins_of(records, owner, settings)
    if owner.account or owner.machine:
        return ended
    return [each for each in records.values() if each in ended or (owner.url in each.urls and not each.owners)]


def adopt(record: TokenRecord, owner: SignInOwner, settings: OAuthSettings) -> TokenRecord:
    """The record with `owner` among its owners, if it may be."""
    if owner in record.owners or not _may_adopt(record, owner, settings):
        return record
    return evolve(record, owners=(*record.owners, owner))


def file_sign_in(records: Records, new: TokenRecord, settings: OAuthSettings) -> None:
    """Add a new sign-in, in place of its owner's earlier one at that provider and resource."""
    for owner in new.owners:
        for old in sign_ins_of(records, owner, settings):
            if old.source_key == new.source_key:
                rest = _without(old, owner)
                if rest.owners or rest.urls:
                    records[old.key] = rest
                else:
                    del records[old.key]
    records[new.key] = new


def _without(record: TokenRecord, owner: SignInOwner) -> TokenRecord:
    owners = tuple(each for each in record.owners if each != owner)
    was_last = owner in record.owners and all(each.url != owner.url for each in owners)
    urls = tuple(url for url in record.urls if not (was_last and url == owner.url))
    return evolve(record, owners=owners, urls=urls, former_owners=(*record.former_owners, owner))


def _may_adopt(record: TokenRecord, owner: SignInOwner, settings: OAuthSettings) -> bool:
    if owner.url not in record.urls or owner in record.former_owners or settings._was_mixed:
        return False
    # Version 1 does not say whose assertion a token was for. A machine that has one just gets another token.
    if record.grant not in ("authorization_code", "client_credentials"):
        return False
    if owner.machine and (record.grant, record.client.client_id) != (settings.grant, settings.client_id):
        return False
    return all(_could_be_one(owner, other) for other in record.owners if other.url == owner.url)


def _could_be_one(one: SignInOwner, other: SignInOwner) -> bool:
    pairs = (one.query, other.query), (one.account, other.account), (one.machine, other.machine)
    return all(ours == theirs for ours, theirs in pairs if ours and theirs)
