"""A request's bytes are partly encoded in advance, and must still be the JSON of its message."""

import json

from hypothesis import example, given, strategies as st

from sansmcp_core.machine.binding import encode, meta_member, request_envelope
from sansmcp_core.protocol.encoding import CommonMeta

COMMON = {"a": {"deep": ["é"]}, "b": "}}"}
keys = st.sampled_from(["a", "b", "c", "_meta", '"}'])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2),
    max_leaves=4,
)
all_params = st.none() | st.dictionaries(keys, st.dictionaries(keys, values, max_size=2), max_size=3)


def without_repeats(pairs):
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


@given(all_params)
@example({"c": {}, "_meta": {"c": 1}})
@example({"_meta": {"c": 1}, "c": {"c": 2}})
@example({"_meta": {"a": 1}})
@example({"_meta": {}})
def test_the_common_meta_joins_a_requests_own_which_overrides_it(params):
    envelope = request_envelope(7, "m", params, CommonMeta(COMMON))
    whole = {**(params or {}), "_meta": COMMON | (params or {}).get("_meta", {})}
    expected = {"jsonrpc": "2.0", "id": 7, "method": "m", "params": whole}
    assert [meta_member(envelope, key) for key in "abc"] == [whole["_meta"].get(key) for key in "abc"]
    assert json.loads(encode(envelope), object_pairs_hook=without_repeats) == expected
    assert envelope.message == expected
    assert json.loads(encode(envelope), object_pairs_hook=without_repeats) == expected


@given(all_params)
def test_with_no_common_meta_the_bytes_are_those_of_json(params):
    expected = {"jsonrpc": "2.0", "id": 7, "method": "m"} | ({} if params is None else {"params": params})
    assert encode(request_envelope(7, "m", params, None)) == json.dumps(expected, separators=(",", ":")).encode()
