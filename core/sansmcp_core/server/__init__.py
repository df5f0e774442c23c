"""The server role: enough of it for tests and embedding, over messages or stdio lines."""

from typing import TYPE_CHECKING

from sansmcp_core.lazy import export_lazily

if TYPE_CHECKING:
    from .invocation import Abandoned as Abandoned, InputNeeded as InputNeeded, Invoke as Invoke, Returned as Returned
    from .matching import REDACTED as REDACTED
    from .offer import Offer as Offer, Offered as Offered
    from .playback import Playback as Playback
    from .responder import Responder as Responder
else:
    export_lazily(
        globals(),
        {
            ".invocation": "Abandoned InputNeeded Invoke Returned",
            ".matching": "REDACTED",
            ".offer": "Offered Offer",
            ".playback": "Playback",
            ".responder": "Responder",
        },
    )
