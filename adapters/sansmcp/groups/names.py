"""The names under which a model sees a server's tools, prompts and resources.

Each depends on the two names alone, so it is the same whatever else is in the group, or up. Hosts keep these names in
conversations and permission lists: the rule must never change.
"""

import json
import re
from base64 import b32encode
from hashlib import sha256
from urllib.parse import quote

SCHEME = "group://"
LONGEST = 64
DIGEST = 12  # characters, which is 60 bits: too many for a server to find a name that shadows another's tool
SERVER_KEPT = 12  # characters of a server's name that a long tool's name never pushes out
_PLAIN_SERVER = re.compile(r"[A-Za-z0-9-]+(?:_[A-Za-z0-9-]+)*")
_PLAIN_TOOL = re.compile(r"[A-Za-z0-9_-]+")


def exposed_name(server: str, tool: str) -> str:
    """`server__tool` where that is valid and splits only one way. Any other name has a digest, and no `__`."""
    plain = f"{server}__{tool}"
    if len(plain) <= LONGEST and _PLAIN_SERVER.fullmatch(server) and _PLAIN_TOOL.fullmatch(tool):
        return plain
    digest = b32encode(sha256(json.dumps([server, tool]).encode()).digest()).decode().lower()[:DIGEST]
    # The tool's name tells a model more than the server's, so the server's is cut first.
    room = LONGEST - DIGEST - 2
    tail = _words(tool)[: room - min(len(_words(server)), SERVER_KEPT)]
    return _words(f"{_words(server)[: room - len(tail)]}_{tail}_{digest}")


def may_be_of(server: str, name: str) -> bool:
    """Whether `name` could be the group's name for one of that server's tools or prompts."""
    if "__" in name:
        return name.partition("__")[0] == server
    has_digest = re.search(f"(^|_)[a-z2-7]{{{DIGEST}}}$", name) is not None
    return has_digest and name.startswith(_words(server)[:SERVER_KEPT].rstrip("_"))


def exposed_uri(server: str, uri: str) -> str:
    """The server's URI is kept whole at the end, so that a template stays a template and needs no list to be read."""
    return f"{SCHEME}{quote(server, safe='', errors='surrogatepass')}/{uri}"


def _words(text: str) -> str:
    return "_".join(re.findall("[A-Za-z0-9-]+", text))
