"""A bridge, through which a client of any revision reaches a server of any other. `sansmcp serve` runs one."""

from typing import TYPE_CHECKING

from sansmcp_core.lazy import export_lazily

if TYPE_CHECKING:
    from sansmcp_core.bridge.limits import BridgeLimits as BridgeLimits
    from sansmcp_core.server.http.settings import ServingOptions as ServingOptions

    from .asgi import HttpApp as HttpApp
    from .bridge import Bridge as Bridge
else:
    export_lazily(
        globals(),
        {
            "sansmcp_core.bridge.limits": "BridgeLimits",
            "sansmcp_core.server.http.settings": "ServingOptions",
            ".asgi": "HttpApp",
            ".bridge": "Bridge",
        },
    )
