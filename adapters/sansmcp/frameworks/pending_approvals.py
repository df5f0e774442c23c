"""The definitions that the Agents SDK has interrupted runs to ask about, so that a resumed run can be held to them.

The SDK gives `require_approval` no call id, and saves nothing of ours with a run. A resumed run has the input that it
began with, so that stands for the run. Runs with the same input share a record, and any of them may be the one refused.
"""

import json
from hashlib import sha256
from threading import Lock
from typing import Any

MOST_RECORDS = 10_000  # we never hear of a call that was turned down or abandoned, so the oldest have to go
MOST_CALLS = 32  # in one record


class PendingApprovals:
    """The pending approvals of one `Server`. In each method, `name` is the model's name for the tool."""

    def __init__(self) -> None:
        self._fingerprints: dict[bytes, list[str]] = {}
        self._lock = Lock()

    def add(self, run_input: Any, name: str, fingerprint: str) -> None:
        key = _key(run_input, name)
        with self._lock:
            self._fingerprints[key] = [*self._fingerprints.pop(key, ()), fingerprint][-MOST_CALLS:]
            if len(self._fingerprints) > MOST_RECORDS:
                del self._fingerprints[next(iter(self._fingerprints))]

    def settle(self, run_input: Any, name: str, fingerprint: str | None) -> bool:
        """Note that a call is about to be made. False if the user was asked about another definition of the tool."""
        if not self._fingerprints:
            return True
        key = _key(run_input, name)
        with self._lock:
            if not (asked := self._fingerprints.get(key)):
                return True
            # Only one fingerprint is removed, since a reply may have several calls of the tool.
            outdated = [each for each in asked if each != fingerprint]
            asked.remove((outdated or asked)[0])
            if not asked:
                del self._fingerprints[key]
        return not outdated


def _key(run_input: Any, name: str) -> bytes:
    return sha256(json.dumps([run_input, name], sort_keys=True, default=str).encode()).digest()
