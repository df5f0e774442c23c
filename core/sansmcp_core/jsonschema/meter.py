"""What one check of a value may spend. The core has no clock, so it counts steps of about a microsecond."""

import json
from functools import cached_property
from gc import get_referents
from typing import Any

from sansmcp_core.protocol.errors import LimitError

FREE_STEPS = 50_000  # that any value may take, however small
STEPS_PER_BYTE = 20  # of the value as JSON, beyond those


class Meter:
    """Raises `LimitError` once the steps are out of proportion to the value, or pass `most`."""

    def __init__(self, value: Any, most: int) -> None:
        self._value = value
        self._most = most
        self._allowed = min(FREE_STEPS, most)
        self._spent = 0

    @cached_property
    def size(self) -> int:
        """Of the value as JSON. Most checks end without needing it."""
        return len(json.dumps(self._value))

    def has_more_parts_than(self, count: int) -> bool:
        """Of the value, at any depth. The collector lists a whole level in one C call."""
        level = [self._value]
        while level and (count := count - len(level)) >= 0:
            level = get_referents(*level)
        return count < 0

    def spend(self, steps: int) -> None:
        self._spent += steps
        if self._spent > self._allowed:
            self._allowed = min(FREE_STEPS + STEPS_PER_BYTE * self.size, self._most)
            if self._spent > self._allowed == self._most:
                raise LimitError(f"checking takes over {self._most:,} steps (Limits.max_schema_steps)")
            if self._spent > self._allowed:
                raise LimitError(f"checking {self.size:,} bytes takes over {self._allowed:,} steps")
