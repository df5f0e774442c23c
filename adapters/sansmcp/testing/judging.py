"""A recording, held to the rules that `sansmcp check` holds a live server to."""

import os
from pathlib import Path

from sansmcp_core import Judge, Traced, Violation

from .recording import parse_recording


def judge_recording(path: str | os.PathLike[str]) -> list[Violation]:
    """Hold a recording to the rules of `sansmcp check`, and return each that the server broke.

    A recording does not name its transport, so late progress is only a warning.
    """
    violations = []
    for entries in parse_recording(Path(path).read_bytes(), os.fspath(path)).values():
        judge = Judge(in_order=False)
        for direction, message in entries:
            violations += judge.observe(Traced("sent" if direction == "sent" else "received", message))
    return violations
