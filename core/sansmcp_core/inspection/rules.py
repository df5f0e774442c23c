"""The name of each rule, and whether the specification demands it or only advises it."""

from attrs import frozen

from sansmcp_core.protocol.errors import printable

DEMANDED = {
    "crash",  # the process died, or the connection broke
    "hang",  # a request had neither an answer nor progress in time
    "internal-error",  # in answer to a request that is valid by all that the server has said
    "exception",  # the same, but wrapped as a tool's own failure
    "unfetchable",  # something is declared or listed, and cannot be had
    "endless-list",  # a cursor leads back to a page that was given
    "malformed",  # a result, notification or request does not fit the revision's schema
    "output-schema",  # a tool's result does not fit the tool's own
    "base64",
    "noise",  # output that is no message
    "envelope",  # a message that is not quite JSON-RPC
    "answered-twice",
    "stray-answer",  # to a request that was never made
    "reused-id",  # in the server's own requests
    "progress-order",  # it does not rise
    "progress-late",  # it follows the result
    "progress-token",  # no request gave it
    "undeclared",  # a capability is used that was not declared
    "not-in-revision",  # a method, or a way of asking, that the agreed revision lacks
    "wants-handshake",  # it offers a revision that has none
    "ping",  # it was refused
    "wrong-id",  # an answer has another id than its request, or a legal id is refused
    "http-status",  # a status, or what goes with it, is not the one that the transport demands
    "origin",  # a request from a foreign web page is not refused
    "session",  # the rules of HTTP's sessions
    "read-only",  # a tool that is marked read-only changes what other tools or resources return
    "idempotent",  # a tool that is marked idempotent does so when a call is repeated
}
ADVISED = {
    "error-code",  # a refusal has another code than the one advised
    "accepts-invalid",  # a request that is certainly invalid succeeded
    "names",  # tools' names repeat, or have characters that are advised against
    "schema",  # a tool's schema departs from JSON Schema, or cannot be used
    "tolerated",  # the revision's schema allows it, but does not define it
    "workaround",  # the client had to work around the server to connect
    "not-optional",  # a tool demands an argument that its schema has as optional
    "paging",  # a list's pages overlap, or differ from one walk to the next
    "unannounced",  # a list changed without the notice that the server declares
}


@frozen
class Violation:
    """A rule that a server broke. `text` is one printable line.

    `subject` is what broke it, such as "tools/call search", or "" for the server as a whole. Two violations with the
    same rule and subject are likely to have one cause. `is_warning` says that the specification only advises the rule,
    or that the messages leave room for doubt.
    """

    rule: str
    subject: str
    text: str
    is_warning: bool = False


def broke(rule: str, subject: str, text: str, *, in_doubt: bool = False) -> Violation:
    assert rule in DEMANDED or rule in ADVISED
    return Violation(rule, subject, printable(text), in_doubt or rule in ADVISED)
