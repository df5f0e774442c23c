"""A Model Context Protocol client. Names load on first use, so that `SyncClient` never brings an event loop."""

from typing import TYPE_CHECKING

from sansmcp_core.lazy import export_lazily

if TYPE_CHECKING:
    from sansmcp_core import (
        AuthError as AuthError,
        CallCancelledError as CallCancelledError,
        ConnectError as ConnectError,
        ConnectionClosedError as ConnectionClosedError,
        Extension as Extension,
        Gap as Gap,
        HttpError as HttpError,
        InputRequiredError as InputRequiredError,
        LimitError as LimitError,
        Limits as Limits,
        LocalError as LocalError,
        MCPError as MCPError,
        Method as Method,
        NotSentError as NotSentError,
        ProcessError as ProcessError,
        PromptsListChanged as PromptsListChanged,
        ProtocolError as ProtocolError,
        Ready as Ready,
        RedirectError as RedirectError,
        RequestTimeoutError as RequestTimeoutError,
        ResourcesListChanged as ResourcesListChanged,
        ResourceUpdated as ResourceUpdated,
        Retry as Retry,
        ServerError as ServerError,
        SessionNotFoundError as SessionNotFoundError,
        StateLost as StateLost,
        Timeouts as Timeouts,
        ToolError as ToolError,
        ToolRefusedError as ToolRefusedError,
        ToolsListChanged as ToolsListChanged,
        TransportCredentials as TransportCredentials,
        TransportError as TransportError,
        UnsupportedError as UnsupportedError,
        UsageError as UsageError,
        Warned as Warned,
        __version__ as __version__,
    )

    from . import types as types
    from .clients.asynchronous import Client as Client, Subscription as Subscription
    from .clients.blocking import SyncClient as SyncClient
    from .clients.callback import CallbackClient as CallbackClient
    from .clients.cancelling import Canceller as Canceller
    from .clients.middleware import OutgoingCall as OutgoingCall
    from .clients.session import (
        ClientRequestContext as ClientRequestContext,
        ClientSession as ClientSession,
        IncomingMessage as IncomingMessage,
        advertise as advertise,
        get_display_name as get_display_name,
    )
    from .configs import ConfigError as ConfigError, ServerConfig as ServerConfig, load_config as load_config
    from .groups import ServerStatus as ServerStatus
    from .groups.asynchronous import ClientGroup as ClientGroup
    from .groups.blocking import SyncClientGroup as SyncClientGroup
    from .groups.callback import CallbackClientGroup as CallbackClientGroup
    from .identities.asynchronous import Identities as Identities
    from .identities.blocking import SyncIdentities as SyncIdentities
    from .identities.callback import CallbackIdentities as CallbackIdentities
    from .links.options import HttpOptions as HttpOptions
    from .links.stream_types import Transport as Transport
    from .oauth import OAuth as OAuth
    from .runtime.callbacks import ProposedCall as ProposedCall, RequestContext as RequestContext
    from .runtime.loops.on_frames import FrameReactor as FrameReactor
    from .runtime.reactor import Reactor as Reactor
    from .server import MCPServer as MCPServer
    from .transports.asgi import asgi_client as asgi_client
    from .transports.built_in import (
        StdioServerParameters as StdioServerParameters,
        sse_client as sse_client,
        stdio_client as stdio_client,
        streamable_http_client as streamable_http_client,
        websocket_client as websocket_client,
    )
    from .transports.schemes import register_transport as register_transport
else:
    export_lazily(
        globals(),
        {
            ".clients.asynchronous": "Client Subscription",
            ".clients.blocking": "SyncClient",
            ".clients.callback": "CallbackClient",
            ".groups": "ServerStatus",
            ".groups.asynchronous": "ClientGroup",
            ".groups.blocking": "SyncClientGroup",
            ".groups.callback": "CallbackClientGroup",
            ".identities.asynchronous": "Identities",
            ".identities.blocking": "SyncIdentities",
            ".identities.callback": "CallbackIdentities",
            ".clients.middleware": "OutgoingCall",
            ".clients.cancelling": "Canceller",
            ".clients.session": "ClientRequestContext ClientSession IncomingMessage advertise get_display_name",
            ".configs": "ConfigError ServerConfig load_config",
            ".links.stream_types": "Transport",
            ".links.options": "HttpOptions",
            ".oauth": "OAuth",
            ".runtime.callbacks": "ProposedCall RequestContext",
            ".runtime.loops.on_frames": "FrameReactor",
            ".runtime.reactor": "Reactor",
            ".server": "MCPServer",
            ".transports.asgi": "asgi_client",
            ".transports.built_in": "StdioServerParameters sse_client stdio_client streamable_http_client"
            " websocket_client",
            ".transports.schemes": "register_transport",
            ".types": "types",
            "sansmcp_core": "AuthError CallCancelledError ConnectError ConnectionClosedError Extension Gap"
            " HttpError InputRequiredError LimitError Limits LocalError MCPError Method NotSentError"
            " ProcessError PromptsListChanged ProtocolError Ready RedirectError"
            " RequestTimeoutError ResourcesListChanged ResourceUpdated Retry ServerError"
            " SessionNotFoundError StateLost Timeouts ToolsListChanged ToolError TransportError"
            " ToolRefusedError TransportCredentials UnsupportedError UsageError Warned __version__",
        },
    )
