"""`WWW-Authenticate`. The input is the header's values, a line each.

Invariants: reading never raises; scopes are distinct, and none can break out of a `scope` parameter; any text that is
quoted reads back as itself, and cannot pass for another parameter or scheme.
"""

import re

from sansmcp_core.oauth.challenge import Challenge, read_challenge

WORDS = [b"Bearer ", b"DPoP ", b"Basic ", b"scope=", b"error=", b"resource_metadata=", b'"', b'\\"', b", ", b"=="]


def read(*values):
    return read_challenge([("www-authenticate", value) for value in values])


def check(data):
    text = data.decode("latin-1")
    challenge = read(*text.split("\n"))
    assert len(set(challenge.scopes)) == len(challenge.scopes)
    assert all(re.fullmatch("[!-~]+", scope) and not set(scope) & set('"\\') for scope in challenge.scopes)
    assert challenge == Challenge() or re.search("bearer|dpop", text.lower())

    quoted = '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
    assert read(f"Basic realm={quoted}") == Challenge()
    assert read(f"Bearer error_description={quoted}, scope=ours") == Challenge(description=text, scopes=("ours",))
