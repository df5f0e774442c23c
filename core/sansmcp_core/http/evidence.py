"""What shows that the server did not act on a request. Nothing that may have run is sent again without it.

A status and a body show nothing, since a handler that has done its work can answer with any: web frameworks turn its
exceptions into 404 or 403, and gateways pass on the 401 or 429 of a service behind them. So there are three kinds of
evidence, and no others:

| Evidence                                                        | Who finds it                       |
|-----------------------------------------------------------------|------------------------------------|
| None of the request was written                                 | The binding, in `Envelope.written` |
| A status with the header by which HTTP asks for it to come anew | `was_turned_away`, below           |
| A second look shows what the refusal claimed:                   |                                    |
|   a forgotten session refuses a harmless request alike          | `bindings/streamable/forgotten.py` |
|   an unsupported revision does so too                           | `client/exchange.py`               |
|   a new listing gives the call other headers than it had        | `client/exchange.py`               |
"""

import json

from sansmcp_core.machine.io import HttpExchange, HttpHead
from sansmcp_core.protocol.methods import CLIENT_REQUESTS, TASK_REQUESTS

# A status, the header that must come with it, and what that header must hold. A 429 or 503 with Retry-After is
# not here: it says when to come back, and a tool that meets a limit halfway through its work may well pass it on.
TURNED_AWAY = {
    307: ("location", ""),  # RFC 9110, 15.4.8
    308: ("location", ""),  # RFC 9110, 15.4.9
    401: ("www-authenticate", ""),  # RFC 9110, 15.5.2
    403: ("www-authenticate", "insufficient_scope"),  # spec: Authorization, scope challenge handling
    405: ("allow", ""),  # RFC 9110, 15.5.6
    407: ("proxy-authenticate", ""),  # RFC 9110, 15.5.8
}


def was_turned_away(head: HttpHead) -> bool:
    """Whether HTTP itself says that the request was not acted on."""
    header, words = TURNED_AWAY.get(head.status, (None, ""))
    return any(name == header and words in value for name, value in head.headers)


def may_send_again(exchange: HttpExchange, refusal: HttpHead) -> bool:
    """Whether a request that was refused for its credentials may go again with better ones."""
    return was_turned_away(refusal) or is_harmless(exchange)


def is_harmless(exchange: HttpExchange) -> bool:
    """Whether an exchange with the MCP endpoint may safely be made twice."""
    if exchange.method != "POST":
        return True
    message = json.loads(exchange.body)
    name = message.get("method")
    if "id" not in message or name in (None, "initialize"):  # none of these reaches a tool
        return True
    method = CLIENT_REQUESTS.get(name) or TASK_REQUESTS.get(name)
    return method is not None and method.safe
