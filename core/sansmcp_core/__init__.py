"""The Model Context Protocol as state machines, with no I/O, clock or randomness."""

from typing import TYPE_CHECKING

from .lazy import export_lazily

if TYPE_CHECKING:
    from . import models as models, requests as requests
    from .bindings.credentials import TransportCredentials as TransportCredentials
    from .bindings.framed import Framed as Framed, Framing as Framing
    from .bindings.messages import Messages as Messages
    from .bindings.relay import Connected as Connected, Lost as Lost, Relay as Relay, Relayed as Relayed
    from .bindings.stdio import Stdio as Stdio
    from .bindings.streamable.binding import Streamable as Streamable
    from .bindings.streamable.sse import Fallback as Fallback, Sse as Sse
    from .client.features.pages import Pages as Pages
    from .client.session import Session as Session
    from .hosting.lazy_start import LazySupervisor as LazySupervisor
    from .hosting.supervisor import Supervisor as Supervisor
    from .http.bearer import Bearer as Bearer
    from .http.cookies import Cookies as Cookies
    from .http.exchanges import Exchanges as Exchanges, Http as Http
    from .http.http1 import Http1 as Http1
    from .http.redirects.policy import follow_redirect as follow_redirect
    from .http.tunnel import Tunnel as Tunnel
    from .inspection.diagnosis import Diagnosis as Diagnosis
    from .inspection.judge import Judge as Judge
    from .inspection.rules import Violation as Violation
    from .jsonschema.keywords import follow_ref as follow_ref, map_subschemas as map_subschemas
    from .jsonschema.schema import Schema as Schema
    from .machine.binding import Binding as Binding, Envelope as Envelope, Owner as Owner, Port as Port
    from .machine.events import (
        Approval as Approval,
        Changed as Changed,
        Closed as Closed,
        Event as Event,
        Finished as Finished,
        Listening as Listening,
        Notified as Notified,
        Progressed as Progressed,
        Question as Question,
        Ready as Ready,
        StateLost as StateLost,
        Supervised as Supervised,
        Traced as Traced,
        Warned as Warned,
        Withdrawn as Withdrawn,
    )
    from .machine.io import (
        EOF as EOF,
        KILL as KILL,
        TERMINATE as TERMINATE,
        Action as Action,
        Close as Close,
        Ended as Ended,
        Exited as Exited,
        How as How,
        HttpExchange as HttpExchange,
        HttpHead as HttpHead,
        Input as Input,
        Open as Open,
        Peer as Peer,
        Process as Process,
        Received as Received,
        Target as Target,
        Tcp as Tcp,
        Tick as Tick,
        Unix as Unix,
        Writable as Writable,
        Write as Write,
    )
    from .machine.machine import Machine as Machine
    from .oauth import (
        Authorized as Authorized,
        IdentityProvider as IdentityProvider,
        OAuthSettings as OAuthSettings,
        Revocation as Revocation,
        SignIn as SignIn,
        SignInStep as SignInStep,
        forget_tokens as forget_tokens,
        has_tokens as has_tokens,
    )
    from .protocol.call import Call as Call, Request as Request
    from .protocol.changes import (
        Change as Change,
        Gap as Gap,
        PromptsListChanged as PromptsListChanged,
        ResourcesListChanged as ResourcesListChanged,
        ResourceUpdated as ResourceUpdated,
        ToolsListChanged as ToolsListChanged,
    )
    from .protocol.config import Config as Config, Limits as Limits, Timeouts as Timeouts
    from .protocol.errors import (
        AuthError as AuthError,
        CallCancelledError as CallCancelledError,
        ConnectError as ConnectError,
        ConnectionClosedError as ConnectionClosedError,
        HttpError as HttpError,
        InputRequiredError as InputRequiredError,
        LimitError as LimitError,
        LocalError as LocalError,
        MCPError as MCPError,
        NotSentError as NotSentError,
        ProcessError as ProcessError,
        ProtocolError as ProtocolError,
        RedirectError as RedirectError,
        RequestTimeoutError as RequestTimeoutError,
        ServerError as ServerError,
        SessionNotFoundError as SessionNotFoundError,
        ToolError as ToolError,
        ToolRefusedError as ToolRefusedError,
        TransportError as TransportError,
        UnsupportedError as UnsupportedError,
        UsageError as UsageError,
    )
    from .protocol.extensions import Extension as Extension
    from .protocol.methods import Method as Method
    from .protocol.numbers import read_exactly as read_exactly, write_exactly as write_exactly
    from .protocol.redaction import Redactor as Redactor, redact_url as redact_url
    from .protocol.retry import Retry as Retry, what_is_missing as what_is_missing
    from .protocol.revisions import REVISIONS as REVISIONS, Span as Span
    from .protocol.secrets import find_secrets as find_secrets
    from .protocol.urls import Url as Url, parse_url as parse_url
    from .version import __version__ as __version__
else:
    export_lazily(
        globals(),
        {
            ".bindings.credentials": "TransportCredentials",
            ".bindings.framed": "Framed Framing",
            ".http.bearer": "Bearer",
            ".http.cookies": "Cookies",
            ".http.exchanges": "Exchanges Http",
            ".http.http1": "Http1",
            ".oauth": (
                "Authorized IdentityProvider OAuthSettings Revocation SignIn SignInStep forget_tokens has_tokens"
            ),
            ".http.redirects.policy": "follow_redirect",
            ".http.tunnel": "Tunnel",
            ".bindings.messages": "Messages",
            ".bindings.relay": "Connected Lost Relay Relayed",
            ".bindings.stdio": "Stdio",
            ".bindings.streamable.binding": "Streamable",
            ".bindings.streamable.sse": "Fallback Sse",
            ".inspection.diagnosis": "Diagnosis",
            ".client.features.pages": "Pages",
            ".inspection.judge": "Judge",
            ".inspection.rules": "Violation",
            ".client.session": "Session",
            ".hosting.lazy_start": "LazySupervisor",
            ".hosting.supervisor": "Supervisor",
            ".machine.binding": "Binding Envelope Owner Port",
            ".machine.events": "Event Changed Closed Finished Listening Notified Progressed Question Ready StateLost"
            " Approval Supervised Traced Warned Withdrawn",
            ".machine.io": "Action EOF KILL TERMINATE Close Ended Exited How HttpExchange HttpHead Input Open"
            " Peer Process Received Target Tcp Tick Unix Writable Write",
            ".machine.machine": "Machine",
            ".models": "models",
            ".protocol.call": "Call Request",
            ".protocol.changes": "Change Gap PromptsListChanged ResourcesListChanged ResourceUpdated ToolsListChanged",
            ".protocol.config": "Config Limits Timeouts",
            ".protocol.errors": "AuthError CallCancelledError ConnectError ConnectionClosedError HttpError"
            " InputRequiredError LimitError LocalError MCPError NotSentError ProcessError ProtocolError"
            " RedirectError RequestTimeoutError ServerError SessionNotFoundError ToolError TransportError"
            " ToolRefusedError UnsupportedError UsageError",
            ".protocol.extensions": "Extension",
            ".protocol.methods": "Method",
            ".protocol.numbers": "read_exactly write_exactly",
            ".protocol.redaction": "Redactor redact_url",
            ".protocol.secrets": "find_secrets",
            ".protocol.retry": "Retry what_is_missing",
            ".protocol.revisions": "REVISIONS Span",
            ".jsonschema.keywords": "follow_ref map_subschemas",
            ".jsonschema.schema": "Schema",
            ".protocol.urls": "Url parse_url",
            ".requests": "requests",
            ".version": "__version__",
        },
    )
