"""Credentials that the user gave go to one provider: the `issuer` that they named, or else the first to be sent them.

A server names its provider itself, so without this any server could have another's secret sent to it.
"""

from collections.abc import Collection
from contextlib import suppress

from sansmcp_core.protocol.call import Steps
from sansmcp_core.protocol.errors import AuthError

from .addresses import is_same_issuer
from .clients import configured_client
from .flow import Flow
from .owners import fingerprint
from .records import Provider, Registration, TokenRecord
from .step_records import StepRecords, editing_steps
from .store import WRITING


def bind_credentials(
    flow: Flow, provider: Provider, url: str, records: Collection[TokenRecord], question: str = "oauth-update"
) -> Steps[None]:
    """Raise unless the settings' credentials may go to the provider of the server at `url`. Then they go to no other.

    `records` are the stored sign-ins, and `question` updates the document that is to remember a secret's provider.
    """
    settings = flow.settings
    if settings.issuer:
        return
    secret = settings.client_secret or ""
    # A metadata document publishes its key for every provider, and a signature names the one that it is for.
    signs = bool(flow.supplies.sign_assertion and (settings.client_id or settings.assertion_audience))
    ours = [
        record
        for record in records
        if record.client.source == "given"
        and record.client.client_id == (settings.client_id or "")
        and (settings.client_id or record.grant == settings.grant)
    ]
    if any((each.provider.issuer, each.client.client_secret) == (provider.issuer, secret) for each in ours):
        settings._memory.providers.setdefault(_name(settings.client_id, secret), provider.issuer)
        return
    for record in ours:
        # Two providers may each have a public client called "mcp", so an equal id alone proves nothing. The same
        # server, secret, key or assertion does.
        if (
            record.is_for(url)
            or (secret and secret == record.client.client_secret)
            or (signs and record.client.auth_method == "private_key_jwt")
            or settings.grant == "jwt_bearer"
        ):
            check_provider(flow, provider, record.provider.issuer)
    if secret or signs or settings.grant == "jwt_bearer":
        yield from bind_secret(flow, provider, settings.client_id, secret, question)


def bind_secret(flow: Flow, provider: Provider, client_id: str | None, secret: str, question: str) -> Steps[None]:
    """With no `secret` it is the settings' key or assertion, which only they can remember."""
    name, first, remembered = _name(client_id, secret), provider.issuer, flow.settings._memory.providers

    def claim(steps: StepRecords) -> str:
        return steps.providers.setdefault(name, provider.issuer)

    if secret and name not in remembered:
        with suppress(AuthError):  # a store that is down stops no sign-in
            first = yield from flow.ask(question, editing_steps(claim), WRITING)
    # One step, since clients on other threads may be here too.
    check_provider(flow, provider, remembered.setdefault(name, first))


def client_for(flow: Flow, record: TokenRecord) -> Steps[Registration]:
    """The client of a stored sign-in, with the settings' credentials if they are for that very client."""
    settings, provider = flow.settings, record.provider
    has_credentials = settings.client_secret or flow.supplies.sign_assertion
    if not has_credentials or settings.client_id != record.client.client_id:
        return record.client
    if settings.issuer and not is_same_issuer(settings.issuer, provider.issuer):
        return record.client
    yield from bind_credentials(flow, provider, "", [record])
    return configured_client(flow, provider) or record.client


def check_provider(flow: Flow, provider: Provider, rightful: str) -> None:
    if not is_same_issuer(rightful, provider.issuer):
        raise AuthError(
            f"The server names {flow.shown(provider.issuer)} as its authorization server, but the given "
            f"credentials belong to {flow.shown(rightful)} and are not sent. If they are right for "
            "the new one, set issuer="
        )


def _name(client_id: str | None, secret: str) -> str:
    return fingerprint(client_id, secret)
