"""A server that answers from a recording.

A recording is one interleaving of many, so it is not played in order. It is cut into scenes: a message of the client's,
and what the server sent because of it. A scene plays when the client sends its message, whenever that is.

A recording lacks secrets and headers, so a message may match scenes that were not alike. If their answers differ, it
gets an error and none of them.
"""

from __future__ import annotations

import json
from bisect import bisect_right
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator, Sequence

from attrs import Factory, define

from sansmcp_core.machine.io import Message
from sansmcp_core.protocol.errors import CONNECTION_CLOSED, METHOD_NOT_FOUND, excerpt
from sansmcp_core.protocol.methods import CLIENT_REQUESTS
from sansmcp_core.protocol.revisions import CLIENT_CAPABILITIES_KEY, CLIENT_INFO_KEY, LOG_LEVEL_KEY, SUBSCRIPTION_ID_KEY

from .matching import REDACTED, Comparison, Matcher

CALLER = "caller"  # a member of a recorded request that had headers of its own: a number for each such set
NOT_RECORDED = -31100
# These tell of the client or the run, and not of what is asked.
INCIDENTAL = {
    "progressToken", "traceparent", "tracestate", "baggage", CLIENT_INFO_KEY, CLIENT_CAPABILITIES_KEY, LOG_LEVEL_KEY,
}  # fmt: skip
# How often a client sends these depends on its cache and its timers.
REPEATABLE = {"ping", "server/discover", *(name for name, each in CLIENT_REQUESTS.items() if each.items)}
PROBE, HANDSHAKE, LISTEN, CANCELLED = "server/discover", "initialize", "subscriptions/listen", "notifications/cancelled"
MIXED = "The recording mixes several connections, and cannot tell whose answer this is: record each one apart"
AMBIGUOUS = (
    "The recording has different answers to this {}, for calls that differ only in a secret or in their own headers, "
    "and cannot tell which is meant. Send the recorded placeholder as the secret, or record each caller apart"
)


@define(eq=False)
class Line:
    """A message of the server's."""

    message: Message
    named: Scene | None = None  # the request whose id or progress token it holds
    answer: Message | None = None  # the client's, if it is a question


@define(eq=False)
class Scene:
    sent: Message
    at: int  # its place in the recording
    lines: deque[Line] = Factory(deque)
    ended_at: int | None = None
    reply: Message | None = None  # without its id
    is_mixed: bool = False  # another request had the same id at the same time, so either may have been answered
    live: Message | None = None  # the message that played it


class _CannotTellError(Exception):
    """Any answer would be a guess. It is sent as an error, and does not leave `receive`."""


class Playback:
    """One connection of a recording, which is what `Replay` runs on.

    `entries` are ("sent" or "received", message), as the client saw them; they are not changed.
    """

    def __init__(self, entries: Sequence[tuple[str, Message]]) -> None:
        scenes = _cut(entries)
        ids = [str(each.sent["id"]) for each in scenes if "id" in each.sent]
        self._is_mixed = len(set(ids)) < len(ids)  # one connection never uses an id twice
        self._has_one_caller = not self._is_mixed and not any(CALLER in each.sent for each in scenes)
        self._matcher = Matcher()
        scenes = _without_resent(scenes)
        self._is_legacy = any(each.sent["method"] == HANDSHAKE and _succeeded(each) for each in scenes)
        self._unplayed: dict[str, OrderedDict[Scene, int]] = defaultdict(OrderedDict)  # by kind; with its epoch
        # An epoch is the time between two ordinary messages. A repeatable request gets the answer of its epoch.
        self._repeatable: dict[str, tuple[list[int], list[Scene]]] = defaultdict(lambda: ([], []))
        epoch = 0
        for scene in scenes:
            if scene.sent["method"] in REPEATABLE:
                epochs, alike = self._repeatable[_fingerprint(scene.sent)]
                epochs.append(epoch)
                alike.append(scene)
            else:
                epoch += 1
            self._unplayed[_kind(scene.sent)][scene] = epoch
        self._epoch = 0
        self._played: set[str] = set()  # methods
        self._questions: dict[str, tuple[Line, Scene]] = {}  # that wait for the client, by id

    def receive(self, message: Message) -> list[Message]:
        """What the server sends in return."""
        method = message.get("method")
        if method is None:
            return self._take_answer(message)
        # At once, however it was refused then: by an HTTP status, by silence or by a crash.
        if method == PROBE and self._is_legacy and "id" in message:
            return [_error(message, METHOD_NOT_FOUND, "Method not found")]
        try:
            scene = self._repeat(message) if method in REPEATABLE else self._take(message)
        except _CannotTellError as error:
            return [_error(message, NOT_RECORDED, str(error))] if "id" in message else []
        if scene is None:
            return [_error(message, NOT_RECORDED, self._explain(message))] if "id" in message else []
        self._played.add(method)
        scene.live = message
        return list(self._play(scene))

    def _find(self, message: Message) -> Scene | None:
        """The first unplayed scene that it matches, unless another caller's matches as well and has another answer."""
        gist, matches = _gist(message), dict[Scene, Comparison]()
        for scene in self._unplayed[_kind(message)]:
            if not (comparison := self._matcher.compare(_gist(scene.sent), gist)).differences:
                matches[scene] = comparison
                if self._has_one_caller and not comparison.assumed:
                    break
        matches = {scene: each for scene, each in matches.items() if not each.assumed} or matches
        if not matches:
            return None
        first = next(iter(matches))
        if first.is_mixed:
            raise _CannotTellError(MIXED)
        if len({self._caller_of(*match) for match in matches.items()}) == 1:
            self._matcher.accept(matches[first])
        elif any(scene.reply != first.reply for scene in matches):
            raise _CannotTellError(MIXED if self._is_mixed else AMBIGUOUS.format(message["method"]))
        return first

    def _caller_of(self, scene: Scene, comparison: Comparison) -> object:
        """Equal for two scenes only if the recording shows that they had the same secrets and headers."""
        placeholders = frozenset((path, placeholder) for path, placeholder, _ in comparison.assumed)
        if self._is_mixed or any(placeholder == REDACTED for _, placeholder in placeholders):
            return scene
        return str(scene.sent.get(CALLER)), placeholders

    def _take(self, message: Message) -> Scene | None:
        if (scene := self._find(message)) is not None:
            self._epoch = max(self._epoch, self._unplayed[_kind(message)].pop(scene))
        return scene

    def _repeat(self, message: Message) -> Scene | None:
        fingerprint = _fingerprint(message)
        if not (self._has_one_caller and fingerprint in self._repeatable):  # or else it need not be searched for
            if (scene := self._find(message)) is None:
                return None
            fingerprint = _fingerprint(scene.sent)
        epochs, alike = self._repeatable[fingerprint]
        first, last = bisect_right(epochs, self._epoch - 1), bisect_right(epochs, self._epoch) - 1
        if first < last:  # several in this epoch: each in its turn, and the last for ever
            del epochs[first]
            return alike.pop(first)
        scene = alike[max(last, 0)]
        scene.live = message
        return Scene(scene.sent, scene.at, deque(scene.lines), scene.ended_at, scene.reply)

    def _play(self, scene: Scene) -> Iterator[Message]:
        """Up to the first question that the client has to answer."""
        assert scene.live is not None
        while scene.lines:
            line = scene.lines.popleft()
            if "method" not in line.message:
                yield {**line.message, "id": scene.live["id"]}
            elif line.named is None:
                yield line.message
            elif line.named.live is None:
                line.named.lines.append(line)
            else:
                yield _renamed(line.message, line.named.live)
            if line.answer is not None:
                self._questions[str(line.message["id"])] = line, scene
                return
        if "id" in scene.sent and scene.ended_at is None and scene.sent["method"] != LISTEN:
            why = "The recording has no answer to this request: the transport failed it, or the recording ends first"
            yield _error(scene.live, CONNECTION_CLOSED, why)

    def _take_answer(self, message: Message) -> list[Message]:
        if (waiting := self._questions.pop(str(message.get("id")), None)) is None:
            return []
        line, scene = waiting
        assert line.answer is not None and scene.live is not None
        comparison = self._matcher.compare(line.answer.get("result"), message.get("result"), "result")
        if not (found := _listed(comparison.differences)):
            self._matcher.accept(comparison)
        elif "id" in scene.live and (scene.lines or scene.ended_at is None):
            why = f"The answer to {excerpt(str(line.message['method']))} differs from the recording: {found}"
            return [_error(scene.live, NOT_RECORDED, why)]
        return list(self._play(scene))

    def _explain(self, message: Message) -> str:
        method, gist = message["method"], _gist(message)
        unplayed = self._unplayed[_kind(message)]
        candidates = [self._matcher.compare(_gist(scene.sent), gist).differences for scene in unplayed]
        if not candidates:
            return f"The recording has no {'further ' if method in self._played else ''}{_kind(message)}"
        # Another tool's call is a poor guess at what was meant, however few its differences.
        nearest = min(
            candidates, key=lambda found: (any(each.startswith("params.name:") for each in found), len(found))
        )
        return f"This {method} differs from the recording: {_listed(nearest)}"


def _cut(entries: Sequence[tuple[str, Message]]) -> list[Scene]:
    """Give each of the server's messages to the scene that most likely caused it."""
    scenes: list[Scene] = []
    requests: dict[str, Scene] = {}
    tokens: dict[str, Scene] = {}
    questions: dict[str, Line] = {}
    lines: list[tuple[int, Line, Scene | None]] = []
    answered_at: dict[Line, int] = {}
    for at, (direction, message) in enumerate(entries):
        method, id, params = message.get("method"), str(message.get("id")), _member(message, "params")
        if direction == "sent" and method == CANCELLED:
            if (scene := requests.get(str(params.get("requestId")))) and scene.ended_at is None:
                scene.ended_at = at  # it stays silent, whatever came too late
        elif direction == "sent" and isinstance(method, str):
            scenes.append(scene := Scene(message, at))
            if "id" in message:
                if (earlier := requests.get(id)) and earlier.ended_at is None:
                    earlier.is_mixed = scene.is_mixed = True
                requests[id] = tokens[str(_member(params, "_meta").get("progressToken"))] = scene
        elif direction == "sent":
            if (question := questions.pop(id, None)) is not None:
                question.answer, answered_at[question] = message, at
        elif method is None:
            if (scene := requests.get(id)) and scene.ended_at is None:
                scene.ended_at, scene.reply = at, {**message, "id": None}
                lines.append((at, Line({key: item for key, item in message.items() if key != "method"}), scene))
        else:
            subscription = _member(params, "_meta").get(SUBSCRIPTION_ID_KEY)
            by_token = tokens.get(str(params["progressToken"])) if "progressToken" in params else None
            line = Line(message, by_token if subscription is None else requests.get(str(subscription)))
            is_own = by_token.ended_at is None if by_token else method == "notifications/subscriptions/acknowledged"
            lines.append((at, line, line.named if is_own else None))
            if message.get("id") is not None:
                questions[id] = line
    _share_out(lines, [each for each in scenes if each.sent["method"] not in REPEATABLE], answered_at)
    return scenes


def _share_out(lines: list[tuple[int, Line, Scene | None]], scenes: list[Scene], answered_at: dict[Line, int]) -> None:
    """A line with no owner goes to the open request that was answered soonest after it, or else to the latest scene."""
    upcoming, pending = deque(scenes), dict[Scene, int]()
    latest = None
    for at, line, owner in lines:
        while upcoming and upcoming[0].at < at:
            latest = upcoming.popleft()
            if latest.ended_at is not None and latest.reply and latest.sent["method"] != LISTEN:
                pending[latest] = latest.ended_at
        if owner is None:
            after = answered_at.get(line, at)
            owner = min((each for each in pending if pending[each] > after), key=pending.__getitem__, default=latest)
        elif "method" not in line.message and pending.pop(owner, None) is not None:
            latest = owner
        if owner is not None:
            owner.lines.append(line)


def _without_resent(scenes: list[Scene]) -> list[Scene]:
    """Leave out a request that the transport lost and the client sent again, with the same progress token."""
    kept, later = [], set[str]()
    for scene in reversed(scenes):
        method = scene.sent["method"]
        whole = json.dumps([method, scene.sent.get("params")], sort_keys=True)
        if not ("id" in scene.sent and scene.ended_at is None and method != LISTEN and whole in later):
            kept.append(scene)
        later.add(whole)
    return kept[::-1]


def _succeeded(scene: Scene) -> bool:
    return any("result" in line.message for line in scene.lines)


def _member(value: Message, key: str) -> Message:
    return found if isinstance(found := value.get(key), dict) else {}


def _kind(message: Message) -> str:
    return f"{message['method']} {'request' if 'id' in message else 'notification'}"


def _gist(message: Message) -> Message:
    """The params that decide the answer."""
    if message["method"] in (HANDSHAKE, PROBE):
        return {}
    params = _member(message, "params")
    return {**params, "_meta": {key: item for key, item in _member(params, "_meta").items() if key not in INCIDENTAL}}


def _fingerprint(message: Message) -> str:
    return json.dumps([_kind(message), _gist(message)], sort_keys=True)


def _renamed(message: Message, live: Message) -> Message:
    params = message["params"]
    if SUBSCRIPTION_ID_KEY in _member(params, "_meta"):
        return {**message, "params": {**params, "_meta": {**params["_meta"], SUBSCRIPTION_ID_KEY: live["id"]}}}
    token = _member(_member(live, "params"), "_meta").get("progressToken", "unwanted")
    return {**message, "params": {**params, "progressToken": token}}


def _listed(differences: list[str]) -> str:
    return "; ".join(differences[:5])


def _error(request: Message, code: int, text: str) -> Message:
    return {"jsonrpc": "2.0", "id": request["id"], "error": {"code": code, "message": text}}
