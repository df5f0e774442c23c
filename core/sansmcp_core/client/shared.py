"""The parts of a session that its calls have in common."""

from __future__ import annotations

from attrs import frozen

from .features.cache import NO_SCOPE, Cache, Scope
from .features.catalogue import Catalogue
from .features.known_tasks import KnownTasks
from .features.subscriptions import Subscriptions
from .runners import Runners
from .server_requests import ServerRequests


@frozen(eq=False, repr=False)
class Shared:
    """Given to each built-in procedure, beside its own `Runner`."""

    runners: Runners
    cache: Cache
    catalogue: Catalogue
    subscriptions: Subscriptions
    known_tasks: KnownTasks
    server_requests: ServerRequests
    scope: Scope = NO_SCOPE
