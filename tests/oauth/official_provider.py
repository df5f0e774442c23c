"""The official SDK's server as its own authorization server, on the socket in LISTEN_FD. It approves everyone.

Refresh tokens rotate. POST /expire ends every access token, and GET /grants lists the grants that were asked for.
With tests/referees on PYTHONPATH, it serves a WebSocket too, at the same path.
"""

import os
import secrets
import socket
import time

import anyio
import uvicorn
from mcp.server import MCPServer
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.shared.auth import OAuthToken
from starlette.responses import JSONResponse

LIFE = 3600


class Provider:
    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.grants = []
        self.refresh_seconds = 0.0

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        code = secrets.token_hex()
        asked = params.model_dump(exclude={"state"})
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + LIFE, **asked
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        self.grants.append("code")
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return self.issue(code)

    async def load_refresh_token(self, client, token):
        self.grants.append("refresh")
        return self.refresh.pop(token, None)

    async def exchange_refresh_token(self, client, token, scopes):
        await anyio.sleep(self.refresh_seconds)
        return self.issue(token)

    async def load_access_token(self, token):
        return self.access.get(token)

    def issue(self, grant):
        access, refresh = f"s3cr3t{secrets.token_hex()}", f"s3cr3t{secrets.token_hex()}"
        same = {"client_id": grant.client_id, "scopes": grant.scopes, "resource": grant.resource}
        self.access[access] = AccessToken(token=access, expires_at=int(time.time()) + LIFE, **same)
        self.refresh[refresh] = RefreshToken(token=refresh, **same)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=LIFE)


def main():
    listener = socket.socket(fileno=int(os.environ["LISTEN_FD"]))
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    settings = AuthSettings(
        issuer_url=origin,
        resource_server_url=f"{origin}/mcp",
        validate_token_resource=True,
        required_scopes=["books"],
        client_registration_options=ClientRegistrationOptions(enabled=True, valid_scopes=["books"]),
    )
    server = MCPServer("shelf", auth=settings, auth_server_provider=(provider := Provider()), log_level="WARNING")

    @server.tool()
    async def echo(text: str) -> str:
        return text

    @server.custom_route("/expire", ["POST"])
    async def expire(request):
        provider.refresh_seconds = float(request.query_params.get("refresh_seconds", 0))
        for token in provider.access.values():
            token.expires_at = 1
        return JSONResponse(None)

    @server.custom_route("/grants", ["GET"])
    async def grants(request):
        grants, provider.grants = provider.grants, []
        return JSONResponse(grants)

    async def websocket(connection):
        from websocket_server import release_2

        if connection.user.is_authenticated:  # as the SDK's own middleware has found
            await release_2(server._lowlevel_server, connection)
        else:
            challenge = f'Bearer resource_metadata="{origin}/.well-known/oauth-protected-resource/mcp"'
            await connection.send_denial_response(JSONResponse(None, 401, {"www-authenticate": challenge}))

    app = server.streamable_http_app()
    app.router.add_websocket_route("/mcp", websocket)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    main()
