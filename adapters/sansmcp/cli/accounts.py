"""`login` and `logout`."""

from pathlib import Path
from typing import Any

import click

from sansmcp import AuthError, ConnectError, OAuth, ServerConfig, UsageError
from sansmcp.oauth import FileStore
from sansmcp.transports import schemes
from sansmcp_core.protocol.urls import server_url

from . import options, screen, targets
from .commands import offered
from .connecting import ChosenServer, ConnectOptions


def _parameters(_context: click.Context, _option: click.Parameter, words: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in word[1:] for word in words):
        raise click.BadParameter("write it as NAME=VALUE")
    return dict(word.split("=", 1) for word in words)


# Each option has the name of its setting of `OAuth`, which `advice.with_login_options` relies on.
@click.command()
@options.target()
@click.option("--scope", help="The scopes to ask for, with spaces between. By default, those that the server names.")
@click.option("--client-id", help="A client that you registered with the provider.")
@click.option("--client-secret", envvar="SANSMCP_CLIENT_SECRET", show_envvar=True, help="That client's secret.")
@click.option("--redirect-uri", metavar="URL", help="That client's redirect address.")
@click.option("--client-metadata-url", metavar="URL", help="Your client's metadata document, in place of an id.")
@click.option(
    "--token-endpoint-auth-method",
    type=click.Choice(["client_secret_basic", "client_secret_post"]),
    help="How the secret is sent. By default, the first way that the provider lists.",
)
@click.option("--private-key", type=options.FILE, help="That client's key in PEM form, in place of a secret.")
@click.option("--signing-algorithm", metavar="NAME", help="Such as PS256. By default, it follows from the key.")
@click.option("--key-id", help="What the provider calls that key.")
@click.option("--assertion-audience", metavar="URL", help="Whom the key's signature is for. By default, the issuer.")
@click.option(
    "--grant",
    type=click.Choice(["authorization_code", "client_credentials"]),
    default="authorization_code",
    help="With client_credentials, the client signs in as itself, with no browser.",
)
@click.option("--issuer", metavar="URL", help="The only authorization server to use, whatever it calls itself.")
@click.option(
    "--authorization-param",
    "authorization_params",
    multiple=True,
    callback=_parameters,
    metavar="NAME=VALUE",
    help="One more parameter for the sign-in page. May be repeated.",
)
@click.option(
    "--token-param",
    "token_params",
    multiple=True,
    callback=_parameters,
    metavar="NAME=VALUE",
    help="One more parameter for each request for a token, such as audience. May be repeated.",
)
@click.option(
    "--offline-access/--no-offline-access",
    default=True,
    help="Whether to ask for the scope offline_access where the provider lists it, as by default.",
)
@click.option("--dpop/--no-dpop", default=None, help="Bind the tokens to a key. By default, if the server asks.")
@click.option(
    "--sign-in-timeout",
    type=click.FloatRange(0, min_open=True),
    default=300.0,
    metavar="SECONDS",
    help="How long you may take in the browser: by default 300.",
)
@click.option("--resource", metavar="URL", help="What to ask a token for, where the server's metadata has it wrong.")
@click.option("--assume-pkce", is_flag=True, help="Go on although the provider does not say that it supports PKCE.")
@click.option("--allow-private", is_flag=True, help="Let a remote server name a provider at a private address.")
@click.option("--paste", is_flag=True, help="Sign in on another machine, and paste where its browser ends up.")
def login(target: str, settings: ConnectOptions, **oauth: Any) -> None:
    """Sign in to a hosted server and store the tokens. The other commands then use them.

    A sign-in belongs to the whole URL and, with --config, to that entry.
    """
    connection = ChosenServer(target, settings)
    url = _url_of(connection.server)
    source = click.get_current_context().get_parameter_source("client_secret")
    if oauth["client_secret"] and not oauth["client_id"]:
        if source is click.core.ParameterSource.COMMANDLINE:
            raise UsageError("--client-secret goes with --client-id")
        oauth["client_secret"] = None  # a variable that was set for another server
    auth = connection.server._as_its_account(OAuth(fresh=True, store=FileStore(), **oauth))
    with connection.open(auth=auth) as client:
        offered(client.iter_tools())  # some servers refuse only after the handshake
    shown = connection.hide(targets.shown(url))
    screen.write(f"Signed in to {shown}." if auth.has_tokens(url) else f"{shown} asks for no sign-in.")


@click.command()
@click.argument("target")
@options.config
@options.dialect
@options.account
@click.option("--private-key", type=options.FILE, help="The key that login was given, if it was given one.")
@click.option("--signing-algorithm", metavar="NAME", help="As for login.")
@click.option("--key-id", help="As for login.")
@click.option("--assertion-audience", metavar="URL", help="As for login.")
@click.option("--client-id", help="The client whose key that is.")
@click.option("--allow-private", is_flag=True, help="Let a remote provider name a private address for revoking.")
@click.option("--local", is_flag=True, help="Only remove the tokens from this machine.")
def logout(
    target: str, config: Path | None, dialect: str | None, account: str | None, local: bool, **oauth: Any
) -> None:
    """Revoke a hosted server's tokens at its provider, and remove them from this machine."""
    server = targets.resolve(target, config, dialect, account)
    url = _url_of(server)
    shown = server.redact(targets.shown(url))
    auth = server._as_its_account(OAuth(**oauth))
    try:
        was_signed_in = auth.forget(url) if local else auth.revoke(url)
    except AuthError as error:  # whoever signs out wants the tokens gone from here, even if the provider is down
        was_signed_in = auth.forget(url)
        screen.say(f"sansmcp: warning: the tokens are removed here, but were not revoked: {server.redact(str(error))}")
    screen.write(f"Signed out of {shown}." if was_signed_in else f"No sign-in to {shown} is stored.")


def _url_of(server: ServerConfig) -> str:
    server.target()  # a disabled or bad entry says so
    if server.url is None:
        raise UsageError("Only a server at a URL has a sign-in; a command takes its keys with --env")
    try:
        server_url(server.url)
        if not schemes.is_http(server.url):
            schemes.connector_for(server.url)
    except ConnectError as error:
        raise UsageError(server.redact(str(error))) from None
    return server.url
