"""Strategies for what a server may put in a prompt or a sampling request."""

from base64 import b64encode
from struct import pack

from hypothesis import strategies as st


def png(width=1, height=1, padding=0):
    data = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + pack(">II", width, height) + bytes(padding)
    return {"type": "image", "data": b64encode(data).decode(), "mimeType": "image/png"}


def text(words):
    return {"type": "text", "text": words}


words = st.sampled_from(["", " \n", "half \ud83d", "ends with a space "]) | st.text(max_size=8)
simple_blocks = words.map(text) | st.sampled_from(
    [
        png(),
        png(height=70_000),
        png() | {"data": "not base64"},
        {"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"},
        {"type": "hologram"},
    ]
)
blocks = simple_blocks | st.sampled_from(
    [
        {"type": "resource", "resource": {"uri": "x://a", "text": ""}},
        {"type": "resource", "resource": {"uri": "x://b", "mimeType": "application/pdf", "blob": "JVBERi0xLjQK"}},
        {"type": "resource_link", "uri": "x://c", "name": "c"},
    ]
)
roles = st.sampled_from(["user", "assistant"])
prompts = st.fixed_dictionaries({"messages": st.lists(st.fixed_dictionaries({"role": roles, "content": blocks}))})

names = st.sampled_from(["add", "files.read", "查找", "9lives", "x" * 70, "call_tool", "search_tools", "read_more"])
arguments = st.dictionaries(st.sampled_from(["a", "$filter", "two words"]), st.integers(-9, 9) | words, max_size=3)
ids = st.sampled_from(["1", "call_0", "call_1", "", "a:b", "x" * 100])


def tool(name):
    return {"name": name, "inputSchema": {"type": "object", "properties": {"a": {}, "$filter": {}, "two words": {}}}}


@st.composite
def sampling_requests(draw):
    messages = []
    for uses_tools in draw(st.lists(st.booleans(), max_size=5)):
        if not uses_tools:
            messages.append({"role": draw(roles), "content": draw(simple_blocks | st.lists(simple_blocks, max_size=4))})
            continue
        asked = draw(st.lists(ids, min_size=1, max_size=3, unique=True))
        uses = [{"type": "tool_use", "id": id, "name": draw(names), "input": draw(arguments)} for id in asked]
        results = [
            {"type": "tool_result", "toolUseId": id, "content": draw(st.lists(blocks, max_size=4))}
            | {"isError": draw(st.booleans())}
            for id in draw(st.permutations(asked))
        ]
        messages.append({"role": "assistant", "content": [*draw(st.lists(simple_blocks, max_size=1)), *uses]})
        messages.append({"role": "user", "content": results})
    optional = {
        "systemPrompt": words,
        "temperature": st.just(0.7),
        "stopSequences": st.lists(words, max_size=6),
        "metadata": st.just({"model": "another"}),
        "tools": st.lists(names.map(tool), max_size=3),
        "toolChoice": st.sampled_from([{}, {"mode": "auto"}, {"mode": "required"}, {"mode": "none"}]),
    }
    return {"messages": messages} | draw(st.fixed_dictionaries({"maxTokens": st.integers(1, 99)}, optional=optional))
