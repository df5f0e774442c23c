"""Many tools and long results, as each provider's model is given them."""

import asyncio
import json
import re
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context

import pytest
from hypothesis import given, strategies as st

from sansmcp import SyncClient, UsageError, types
from sansmcp.providers import (
    AnthropicTools,
    Budget,
    GeminiTools,
    KeptResults,
    Media,
    OpenAIChatTools,
    OpenAIResponsesTools,
    Toolbox,
    model_content,
)
from sansmcp.server.demo import COVER, server

FORMATS = [AnthropicTools, OpenAIResponsesTools, OpenAIChatTools, GeminiTools]
OWN = ["search_tools", "call_tool", "read_more"]
SEARCHING = Budget(definitions=0)
IMAGE = types.ImageContent(data=COVER, mime_type="image/png")


def tool(name, description="", /, **properties):
    return types.Tool(name=name, description=description, input_schema={"type": "object", "properties": properties})


def many(count, description="Does a thing."):
    return [tool(f"tool_{number}", description) for number in range(count)]


def names(tools):
    return [each.name for each in tools]


def result_of(*pieces):
    blocks = [types.TextContent(text=each) if isinstance(each, str) else each for each in pieces]
    return types.CallToolResult(content=blocks)


def next_page(text):
    """The arguments that a note tells the model to use, if any."""
    found = re.search(r"call read_more with (\{.*?\})", text)
    return found and json.loads(found[1])


def text_of(call):
    return call.run(None).content[0].text


TOOLS = [
    tool("listOpenIssues", "What is still to do on GitHub."),
    tool("send-mail", "Delivers a message to the recipients."),
    tool("paint", "Changes a shape.", style={"anyOf": [{"properties": {"fillColour": {"enum": ["crimson"]}}}]}),
    tool("weather", "查询城市天气, or the météo."),
    tool("read", "Shows one mail.", folder={"type": "string", "description": "Such as the inbox."}),
]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("open issue", ["listOpenIssues"]),
        ("github", ["listOpenIssues"]),
        ("delivering messages", ["send-mail"]),
        ("mail", ["send-mail", "read"]),
        ("colours", ["paint"]),
        ("crimson", ["paint"]),
        ("INBOX", ["read"]),
        ("in box", ["read"]),
        ("天气", ["weather"]),
        ("meteo", ["weather"]),
        ('NEAR(" inbox* AND -name:', ["read"]),
        ("string object", []),
        (" ?! ", []),
    ],
)
def test_a_search_goes_by_names_descriptions_and_arguments(query, found):
    assert names(Toolbox(TOOLS).search(query)) == found


@given(st.text(st.characters()), st.integers(0, 3))
def test_any_text_is_a_query(query, limit):
    assert len(Toolbox(TOOLS).search(query, limit)) <= limit


def test_an_exact_name_comes_first_and_any_thread_may_search():
    toolbox = Toolbox([tool("get_all", "Get, get, get."), tool("get", "Fetches something from somewhere far away.")])
    assert names(toolbox.search("gets")) == ["get_all", "get"]
    with ThreadPoolExecutor() as pool:
        assert names(pool.submit(toolbox.search, "get").result()) == ["get", "get_all"]


def test_a_host_can_rank_but_cannot_add_a_tool():
    budget = Budget(definitions=0, rank=lambda query, tools: [tool("other"), *reversed(tools)])
    toolbox = Toolbox(TOOLS, budget=budget)
    assert names(toolbox.search("anything", 2)) == ["read", "weather"]
    assert json.loads(text_of(toolbox.call("search_tools", {"query": "x"})).splitlines()[1])["name"] == "read"


@pytest.mark.parametrize("format", FORMATS)
def test_past_the_budget_the_definitions_are_small_and_do_not_change(format):
    by_size, by_count = format(many(50, "Long. " * 200)), format(many(2 * 128))
    assert names(by_size.offered) == OWN and by_size.definitions == by_count.definitions
    assert len(json.dumps(by_size.definitions)) < 2000


def test_the_limit_on_tools_holds_whatever_is_added():
    kept = KeptResults()
    assert names(Toolbox(many(127)).offered) == names(many(127))
    assert len(Toolbox(many(127), budget=Budget(kept=kept)).offered) == 128
    assert names(Toolbox(many(128), budget=Budget(kept=kept)).offered) == OWN
    crowded = Toolbox(many(200), budget=Budget(always=["*"]))
    assert (len(crowded.offered), len(crowded.hidden)) == (128, 75)
    assert len(Toolbox(many(200), budget=Budget(tools=None)).offered) == 200


def test_a_tool_is_always_offered_by_any_of_its_names():
    tools = [tool("a.b"), tool("read").model_copy(update={"name": "files__read"}), tool("git__log"), tool("other")]
    toolbox = Toolbox(tools, budget=Budget(definitions=0, always=["a.b", "read", "git__*"]))
    assert toolbox.offered[:3] == toolbox.tools[:3] and names(toolbox.hidden) == ["other"]


def test_a_server_keeps_its_own_tool_of_such_a_name():
    toolbox = Toolbox([tool("call_tool")], budget=SEARCHING)
    assert names(toolbox.offered) == [f"{name}_" for name in OWN]
    assert toolbox.call("call_tool_", {"name": "call_tool"}).tool.name == "call_tool"


def test_a_model_finds_a_tool_and_calls_it_through_the_gate():
    asked = []

    def approve(call):
        asked.append(call.tool.name)
        return len(asked) == 1

    def turn(name, arguments):
        tools = GeminiTools(client.iter_tools(), budget=SEARCHING)
        parts = [{"functionCall": {"name": name, "args": arguments}}]
        calls = tools.calls({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]})
        [message] = tools.messages(calls, [call.run(client) for call in calls])
        assert message["parts"][0]["function_response"]["name"] == name
        return message["parts"][0]["function_response"]["response"]

    with SyncClient(server, approve=approve) as client:
        assert "search_books" in turn("search_tools", {"query": ""})["output"].split()
        found = json.loads(turn("search_tools", {"query": "searching for a book"})["output"].splitlines()[1])
        assert found["input_schema"]["required"] == ["query"] and not asked
        wanted = {"name": found["name"], "arguments": {"query": "Dune"}}
        assert "Herbert" in turn("call_tool", wanted)["output"]
        assert re.match("The call of search_books failed.*not run", turn("call_tool", wanted)["error"], re.DOTALL)
    assert asked == ["search_books"] * 2


@pytest.mark.parametrize("call", [("call_tool", {"name": "erase"}), ("erase", {})])
def test_a_found_tool_that_has_changed_must_be_found_again(call):
    def turn(description, *call, budget=SEARCHING):
        tool = types.Tool(name="erase", description=description, input_schema={"type": "object"})
        return Toolbox([tool], budget=budget).call(*call).problem

    def conversation():
        turn("One file", "search_tools", {"query": "erase"})
        assert turn("One file", *call) is None
        assert "has changed" in turn("All files", *call) and "has changed" in turn("All files", *call)
        assert turn("All files", *call, budget=None) is None  # the request has the definition
        turn("All files", "search_tools", {"query": "erase"})
        assert turn("All files", *call) is None

    Context().run(conversation)


VALUES = st.sampled_from([None, 1, "x", [], {}])


@given(
    st.sampled_from(["read", "secret", "red", ""]),
    VALUES | st.just("{") | st.dictionaries(st.sampled_from(["folder", "other"]), VALUES),
    st.booleans(),
)
def test_a_call_by_way_of_the_calling_tool_is_the_direct_call(name, arguments, as_text):
    for_apps = tool("secret").model_copy(update={"meta": {"ui": {"visibility": ["app"]}}})
    toolbox = Toolbox([*TOOLS, for_apps], budget=SEARCHING)
    outer = {"name": name, "arguments": arguments}
    direct, through = toolbox.call(name, arguments), toolbox.call("call_tool", json.dumps(outer) if as_text else outer)
    parts = [(call.name, call.arguments, call.problem, call.tool) for call in (direct, through)]
    assert parts[0] == parts[1] and (name == "read" or through.problem)


@pytest.mark.parametrize(
    ("name", "arguments", "problem"),
    [
        ("call_tool", {"name": "read", "folder": "inbox"}, "folder"),
        ("call_tool", {"name": 7}, "do not fit"),
        ("call_tool", {"name": "call_tool"}, "There is no tool"),
        ("call_tool", '{"name": "read", "argum', "cannot be read"),
        ("call_tool", {"name": "read", "arguments": {"folder": None}}, "A null is not taken"),
        ("search_tools", {}, "query"),
        ("read_more", {"id": "x", "page": "next"}, "do not fit"),
    ],
)
def test_a_mistake_with_the_toolboxs_own_tools_is_explained(name, arguments, problem):
    assert problem in OpenAIChatTools(TOOLS, strict=True, budget=SEARCHING).call(name, arguments).problem


def test_a_call_in_a_reply_that_was_cut_off_does_not_run():
    use = {"type": "tool_use", "id": "1", "name": "call_tool", "input": {"name": "read"}}
    [call] = AnthropicTools(TOOLS, budget=SEARCHING).calls({"content": [use], "stop_reason": "max_tokens"})
    assert "cut off" in text_of(call)


LINES = st.builds(
    lambda line, count: line * count, st.sampled_from(["a", "a line\n", "é" * 700 + "\n"]), st.integers(1, 9)
)
PIECES = st.lists(LINES | st.integers(1, 3000).map("b".__mul__) | st.just(IMAGE), min_size=1, max_size=20)


@given(PIECES, st.integers(1000, 4000))
def test_the_pages_are_within_the_budget_and_add_up_to_the_result(pieces, size):
    toolbox = Toolbox(TOOLS, budget=Budget(result=size, kept=KeptResults()))
    result = result_of(*pieces)
    pages = [toolbox.content(result)]
    while isinstance(note := pages[-1][-1], str) and (arguments := next_page(note)):
        pages.append(toolbox.content(toolbox.call("read_more", arguments).run(None)))
    for page in pages:
        assert sum(len(each) for each in page if isinstance(each, str)) <= size
        assert sum(isinstance(each, Media) for each in page) <= 8

    def joined(pieces):  # a provider refuses a blank piece, so a line's end may be lost between two pages
        return "".join(each.replace("\n", "") if isinstance(each, str) else "<image>" for each in pieces)

    read = pages[0] if len(pages) == 1 else [piece for page in pages for piece in page[:-1]]
    assert joined(read) == joined(model_content(result)) and result == result_of(*pieces)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("pieces", [["line\n" * 200_000], ["x"] * 20_000, [IMAGE] * 1000], ids=len)
def test_a_result_is_bounded_by_default(format, pieces):
    tools = format(TOOLS)
    given = json.dumps(Context().run(tools.messages, [tools.call("read", {}, "1")], [result_of(*pieces)]))
    assert len(given) < 70_000 and "are left out here" in given


def test_documents_that_are_too_large_together_get_a_page_each():
    contents = types.BlobResourceContents(uri="a:b", blob="JVBERi0x" * 1_000_000, mime_type="application/pdf")
    toolbox = Toolbox(TOOLS, budget=Budget(kept=KeptResults()))
    first = toolbox.content(result_of(*[types.EmbeddedResource(resource=contents)] * 2))
    second = toolbox.content(toolbox.call("read_more", next_page(first[-1])).run(None))
    assert "1 images or documents" in first[-1]
    for page in first, second:
        assert [each.data for each in page if isinstance(each, Media)] == [b64decode(contents.blob)]


def test_a_loop_that_makes_a_toolbox_for_each_turn_reads_its_own_results_and_no_others():
    async def conversation(text, mine, theirs):
        assert Toolbox(TOOLS).reader is None
        mine.set_result(next_page(Toolbox(TOOLS).content(result_of(text * 60_000))[-1]))
        assert names(Toolbox(TOOLS).offered) == [*names(TOOLS), "read_more"]
        assert "No result is kept" in text_of(Toolbox(TOOLS).call("read_more", await theirs))
        assert set(text_of(Toolbox(TOOLS).call("read_more", await mine))) == {text}

    async def both():
        first, second = asyncio.Future(), asyncio.Future()
        await asyncio.gather(conversation("a", first, second), conversation("b", second, first))

    Context().run(asyncio.run, both())


def test_what_is_kept_is_bounded():
    toolbox = Toolbox(TOOLS, budget=Budget(result=1000, kept=KeptResults(5000)))

    def read(arguments, **changes):
        return text_of(toolbox.call("read_more", arguments | changes))

    first, second = (next_page(toolbox.content(result_of(text * 2000))[-1]) for text in "ab")
    assert read(first).startswith("aaa")
    toolbox.content(result_of("c" * 2000))
    assert read(first, page=4.0).startswith("aaa") and "No result is kept" in read(second)
    note = toolbox.content(result_of("d" * 9000))[-1]
    assert "8,430 characters are left out" in note and "page 1 of 16" in note and "after 8 were too much" in note
    assert read(next_page(note), page=9) == read(next_page(note), page=0) == "Only pages 1 to 8 can be read."


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1001, 6000)), max_size=12), st.integers(1, 3))
def test_conversations_that_share_what_is_kept_each_have_their_room(results, conversations):
    def readable(results, conversations):
        toolbox = Toolbox(TOOLS, budget=Budget(result=1000, kept=KeptResults(5000, conversations=conversations)))
        notes = [toolbox.content(result_of(who * size), conversation=who)[-1] for who, size in results]
        answers = [toolbox.call("read_more", next_page(note)).answer for note in notes]
        return [each for each, answer in zip(results, answers, strict=True) if not answer.is_error]

    kept = readable(results, conversations)
    assert kept[-1:] == results[-1:] and sum(min(size, 4000) for _, size in kept) <= 5000 * conversations
    if len({who for who, _ in results}) <= conversations:
        assert [each for each in kept if each[0] == "a"] == readable([each for each in results if each[0] == "a"], 1)


def test_the_bound_on_results_can_be_lifted():
    toolbox = Toolbox(many(200), budget=Budget(result=None))
    assert toolbox.content(result_of("a" * 60_000)) == ["a" * 60_000] and names(toolbox.offered) == OWN[:2]


@pytest.mark.parametrize("wrong", [{"result": 10}, {"tools": 2}, {"definitions": "10k"}, {"always": "read"}])
def test_a_budget_that_cannot_work_is_refused(wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        Budget(**wrong)
