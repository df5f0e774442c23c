"""From received bytes to JSON-RPC messages, and what can be saved from bytes that are not quite one."""

import json
import re
from typing import Any, NoReturn

from sansmcp_core.protocol.errors import LimitError, MCPError, ProtocolError, excerpt
from sansmcp_core.protocol.jsonrpc import as_number, deeper_than
from sansmcp_core.protocol.numbers import RoundedFloat, may_need_digits, read_float

from .binding import Envelope, Reader
from .port import FullPort

_JSON_SPACE = " \t\r\n"

# A reply that cannot be parsed still shows its id at one end: JavaScript's SDK writes it last, most others first.
_IDLE = rb'(?:"jsonrpc"\s*:\s*"2\.0"|"(?:error|result|method|params)"\s*:\s*null|"method"\s*:\s*"")\s*'
_SKIP = rb"(?:" + _IDLE + rb",\s*)*"
_ID = rb'"id"\s*:\s*"?(\d{1,18})"?\s*'
_ID_FIRST = rb"\{\s*" + _SKIP + _ID + rb",\s*" + _SKIP + rb'"(?:result|error)"'
_OUTCOME_FIRST = rb"\{\s*" + _SKIP + rb'"(?:result|error)"'
_ID_LAST = _ID + rb"(?:,\s*" + _IDLE + rb")*\}\s*\Z"
_MESSAGE_START = re.compile(r'\{\s*"(?:jsonrpc|id|result|error)"\s*:')
_OBJECT_START = re.compile(rb'\{\s*"')
_UNDECODED = re.compile("[\udc80-\udcff]")  # what "surrogateescape" makes of a byte that is not UTF-8
_FRACTION = re.compile(rb"\.\d{1,14}[,\]}]")
SAMPLE = 256  # bytes; checking one fraction costs about as much as scanning so many
EDGE = 256  # bytes of each end that `reply_id` looks at
MAX_FALSE_STARTS = 8  # keeps the search of a junk line linear


def reply_id(start: bytes | bytearray, end: bytes | bytearray = b"") -> int | None:
    """The id of a reply of which only the two ends are known."""
    # Only the outermost object counts: a result may well hold another call's id.
    at = outermost.start() if (outermost := _OBJECT_START.search(start)) else 0
    start = start[at : at + EDGE]
    found = re.match(_ID_FIRST, start) or (re.match(_OUTCOME_FIRST, start) and re.search(_ID_LAST, end[-EDGE:]))
    return int(found[1]) if found else None


def too_large(port: FullPort) -> LimitError:
    size = port.limits.max_message_bytes
    return LimitError(f"The server sent a message over the size limit of {size:,} bytes (Limits.max_message_bytes)")


def refuse_large(start: bytes | bytearray, end: bytes | bytearray | None, port: FullPort, owner: Reader) -> None:
    """Fail the call whose answer is being skipped. Called as the limit is passed, and again with the `end`."""
    id = reply_id(start)
    if end is None:
        if id is not None:
            owner.failed(id, too_large(port))
    elif id is None:
        if (id := reply_id(start, end)) is not None:
            owner.failed(id, too_large(port))
        else:
            owner.broke_rule("output", too_large(port).message)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _refuse_rounded(digits: str) -> float:
    if type(number := read_float(digits)) is RoundedFloat:
        raise ValueError("A float cannot hold the number")
    return number


# For ordinary messages, by whether to be strict and whether to check each fraction.
_DECODERS = {
    (False, False): json.JSONDecoder(),
    (False, True): json.JSONDecoder(parse_float=_refuse_rounded),
    (True, False): json.JSONDecoder(parse_constant=_refuse_constant),
    (True, True): json.JSONDecoder(parse_constant=_refuse_constant, parse_float=_refuse_rounded),
}
_read_exactly = json.JSONDecoder(parse_float=read_float).raw_decode  # for what they refuse, in `_salvage`


def _should_check_fractions(data: bytes | bytearray) -> bool:
    """Whether to parse with a hook on each fraction. If a sample shows many, first scan for one that needs it."""
    middle = len(data) // 2
    return middle < SAMPLE or not _FRACTION.search(data, middle, middle + SAMPLE) or may_need_digits(data)


def receive(data: bytes | bytearray, port: FullPort, owner: Reader, via: Envelope | None = None) -> None:
    """Parse one line, event or body, and give its owner the message or the trouble. A `bytearray` is used up."""
    size, depth = len(data), port.limits.max_depth
    try:
        text = data.decode()
    except ValueError:
        _salvage(data, port, owner, via)
        return
    decoder = _DECODERS[bool(port.config.strict), _should_check_fractions(data)]
    if type(data) is bytearray:
        # Frees the buffer (`clear` would only shrink it), so that parsing a large message reuses its pages.
        del data[:-1]
    try:
        value, end = decoder.raw_decode(text)
        whole = end == len(text) or not text[end:].strip(_JSON_SPACE)
    except (ValueError, RecursionError):
        whole = False
    if whole and (size <= 2 * depth or not deeper_than(value, depth, only_builtins=True)):
        del text  # a large message is not held twice while it is handled
        owner.deliver(value, via)
    else:
        _salvage(text.encode(), port, owner, via)


def _salvage(data: bytes | bytearray, port: FullPort, owner: Reader, via: Envelope | None) -> None:
    text = data.decode("utf-8-sig", "surrogateescape").strip(_JSON_SPACE)
    if not text:
        return
    id = reply_id(data, data)
    error: MCPError
    try:
        values, garbled, stray = _find_values(text)
        if any(deeper_than(value, port.limits.max_depth) for value in values):
            raise RecursionError
    except RecursionError:
        depth = port.limits.max_depth
        error = LimitError(f"The server sent a message nested over {depth} deep (Limits.max_depth)")
    except OverflowError:
        error = LimitError("The server sent an integer with more digits than Python reads (sys.set_int_max_str_digits)")
    else:
        for message in garbled:
            _refuse_garbled(message, data, owner)
        if garbled and not values:
            return
        if values:
            if stray or data.startswith(b"\xef\xbb\xbf"):
                flaw = "stray output on its line" if stray else "bytes that are not plain UTF-8"
                owner.broke_rule("output", f"The server sent a message with {flaw}: {excerpt(data)}", id)
            elif port.config.strict and not _is_json(text):
                owner.broke_rule("output", f"The server sent NaN or Infinity, which JSON lacks: {excerpt(data)}", id)
            for value in values:
                owner.deliver(value, via)
            id = reply_id(data)
            if not stray or id is None or any(value.get("id") in (id, str(id)) for value in values + garbled):
                return  # otherwise that reply was cut short by the next
        error = ProtocolError(f"The server sent output that is not valid JSON: {excerpt(data)}")
    if id is None:
        owner.broke_rule("output", error.message)
    else:
        owner.failed(id, error)


def _refuse_garbled(value: Any, data: bytes | bytearray, owner: Reader) -> None:
    """Which letters were meant is anyone's guess, so a reply fails its call, and a notification is skipped.

    A request goes on with params that nobody accepts, so that its sender is refused and not left waiting.
    """
    error = ProtocolError(f"The server sent a message that is not UTF-8, which MCP requires: {excerpt(data)}")
    messages = value if isinstance(value, list) else [value]
    ids = [as_number(each.get("id")) for each in messages if isinstance(each, dict) and not each.get("method")]
    if not (ids := [id for id in ids if type(id) in (int, float)]):
        owner.broke_rule("output", error.message)
    for id in ids:
        owner.failed(id, error)
    for each in messages:
        if isinstance(each, dict) and each.get("method") and type(each.get("id")) in (int, str) and "jsonrpc" in each:
            owner.deliver({**each, "params": "text that is not UTF-8"})


def _is_json(text: str) -> bool:
    try:
        json.loads(text, parse_constant=_refuse_constant)
    except ValueError:
        return False
    return True


def _find_values(text: str) -> tuple[list[Any], list[Any], bool]:
    """The value that `text` is or the messages in it; those of them that were not UTF-8; and whether it holds more."""
    values: list[Any] = []
    garbled: list[Any] = []
    position = false_starts = 0
    broken = False  # a message has begun and not ended, so what looks like the next may be a part of it
    while false_starts < MAX_FALSE_STARTS:
        try:
            value, end = _read_exactly(text, position)
        except ValueError as error:
            if not isinstance(error, json.JSONDecodeError) and text.startswith(("{", "["), position):
                raise OverflowError from error  # the one way in which valid JSON is refused
            false_starts += 1
            broken = broken or _MESSAGE_START.match(text, position) is not None
            end = position + 1
        else:
            kept = garbled if _UNDECODED.search(text, position, end) else values
            if position == 0 and end == len(text):
                kept.append(value)
                return values, garbled, False
            inner = broken and text[max(0, position - EDGE) : position].rstrip().endswith((":", ",", "["))
            # A request amid other text is more likely a log of ours than the server's own, so it is left.
            if isinstance(value, dict) and "jsonrpc" in value and not (inner or ("method" in value and "id" in value)):
                kept.append(value)
        if not (found := _MESSAGE_START.search(text, end)):
            break
        position = found.start()
    return values, garbled, True
