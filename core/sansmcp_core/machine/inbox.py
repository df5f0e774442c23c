"""The bounded queue between the core, which never stops reading, and an application that may be slow."""

from collections import OrderedDict
from typing import Any

import attrs

from sansmcp_core.protocol.changes import Gap, ResourceUpdated
from sansmcp_core.protocol.config import MIB

from .events import Changed, Listening, Notified, Progressed, Warned

MAX_QUEUED_BYTES = 64 * MIB  # a count alone would let a server pile up a thousand messages of the largest size
BYTES_PER_VALUE = 32  # about what holding one costs, however short it is


class Inbox:
    """Events in order. A change already waiting is not queued twice.

    It is full at `limit` events or about 64 MiB. Then the oldest progress or log message makes room, or else the oldest
    event of any kind. The loss is reported by the next `get`: as a `Gap` if a change was lost, and as `Warned` for all
    but progress.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._events: OrderedDict[Any, Any] = OrderedDict()
        self._expendable: OrderedDict[int, None] = OrderedDict()
        self._sizes: dict[Any, int] = {}
        self._bytes = 0
        self._count = 0
        self._dropped = 0
        self._gap: Changed | None = None

    def __bool__(self) -> bool:
        return bool(self._events)

    def put(self, event: Any) -> None:
        """Queue an event, making room for it if need be."""
        self._count += 1
        is_change = type(event) is Changed and type(event.change) is not Listening
        key = (event.call, event.change) if is_change else self._count
        if key in self._events:
            return
        if self._events:  # a reader that keeps up pays for no measuring
            self._sizes[key] = size = size_of(_servers_part(event))
            self._bytes += size
        self._events[key] = event
        if type(event) is Progressed or (type(event) is Notified and _is_chatter(event)):
            self._expendable[self._count] = None
        if len(self._events) > self._limit:
            self._make_room(f"{self._limit} changes")
        while self._bytes > MAX_QUEUED_BYTES and len(self._sizes) > 1:
            self._make_room(f"{MAX_QUEUED_BYTES // MIB} MiB")

    def _make_room(self, limit: str) -> None:
        key = self._expendable.popitem(last=False)[0] if self._expendable else next(iter(self._events))
        event = self._events.pop(key)
        self._bytes -= self._sizes.pop(key, 0)
        if type(event) is Changed:
            self._gap = Changed(event.call, Gap(f"over {limit} waited (Limits.max_queued_notifications)"))
        elif type(event) is not Progressed:
            self._dropped += 1

    def get(self) -> Any:
        """The next event, or None."""
        if self._gap is not None:
            gap, self._gap = self._gap, None
            return gap
        if self._dropped and len(self._events) <= 1:  # once for a whole flood
            dropped, self._dropped = self._dropped, 0
            return Warned(f"{dropped} notifications were dropped unread (Limits.max_queued_notifications)")
        if not self._events:
            return None
        key, event = self._events.popitem(last=False)
        self._expendable.pop(key, None)
        self._bytes -= self._sizes.pop(key, 0)
        return event


def size_of(value: Any) -> int:
    """Roughly the bytes that a JSON value or a model holds."""
    size, rest = 0, [value]
    while rest:
        value = rest.pop()
        size += BYTES_PER_VALUE
        if type(value) is str:
            size += len(value)
        elif type(value) is list:
            rest += value
        elif type(value) is dict:
            rest += value
            rest += value.values()
        elif attrs.has(type(value)):
            rest += (each for each in attrs.astuple(value, recurse=False) if each is not None)
    return size


def _servers_part(event: Any) -> Any:
    """What the server chose the size of."""
    if type(event) is Notified:
        return event.notification
    if type(event) is Progressed:
        return event.message
    if type(event) is Changed:
        return event.params or (event.change.uri if type(event.change) is ResourceUpdated else None)
    return None


def _is_chatter(event: Notified) -> bool:
    return event.log is not None or event.notification.method == "notifications/progress"
