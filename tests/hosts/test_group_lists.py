"""A group's prompts and resources, on every driver."""

from itertools import permutations

import pytest

from sansmcp import ConnectError, MCPServer, StdioServerParameters, UnsupportedError
from sansmcp.groups.names import exposed_uri

pytestmark = pytest.mark.anyio


def library(owner):
    server = MCPServer(owner)

    @server.prompt()
    def greet(who: str) -> str:
        return f"{owner} greets {who}"

    @server.resource("notes://today")
    def today() -> str:
        return f"{owner} today"

    @server.resource("notes://day/{day}")
    def day(day: str) -> str:
        return f"{owner} on {day}"

    return server


async def test_servers_with_the_same_names_stay_apart(make_group):
    async with make_group({"a": library("A"), "b/c": library("B")}) as group:
        assert (await group.get_prompt("a__greet", {"who": "you"})).messages[0].content.text == "A greets you"
        _, second = await group.list_prompts()
        assert group.resolve(second.name, "prompt") == ("b/c", "greet")
        uris = [each.uri for each in await group.list_resources()]
        assert uris == ["group://a/notes://today", "group://b%2Fc/notes://today"]
        [contents] = (await group.read_resource(uris[1])).contents
        assert (contents.uri, contents.text) == (uris[1], "B today")
        template = (await group.list_resource_templates())[0].uri_template
        assert (await group.read_resource(template.format(day="monday"))).contents[0].text == "A on monday"


async def test_the_lists_follow_the_members_and_the_names_stay(make_group):
    async with make_group({"a": library("A")}) as group:
        assert [each.name for each in await group.list_prompts()] == ["a__greet"]
        assert len((await group.add("b", library("B"))).prompts) == 1
        await group.remove("a")
        assert [each.name for each in await group.list_prompts()] == ["b__greet"]
        with pytest.raises(UnsupportedError, match="no prompt 'a__greet'"):
            await group.get_prompt("a__greet")


async def test_nothing_is_listed_until_it_is_asked_for(make_group):
    sent = []
    async with make_group({"a": library("A")}, trace=lambda _, message: sent.append(message.get("method"))) as group:
        await group.read_resource("group://a/notes://today")
        assert not {"prompts/list", "resources/list"} & set(sent)
        for _ in range(3):
            await group.list_prompts()
        assert (sent.count("prompts/list"), sent.count("resources/list")) == (1, 0)


async def test_a_uri_that_leads_nowhere_says_why(make_group):
    async with make_group({"a": library("A"), "down": StdioServerParameters("no-such-command")}) as group:
        assert len(await group.list_resources()) == 1
        with pytest.raises(UnsupportedError, match="group://SERVER/URI"):
            await group.read_resource("notes://today")
        with pytest.raises(ConnectError, match="'down' has failed"):
            await group.read_resource("group://down/notes://today")


def test_no_servers_uris_begin_with_anothers():
    prefixes = [exposed_uri(name, "") for name in ("", "a", "A", "a/", "a%2F", "a/b", "{a}", "é", "\ud800")]
    assert not [(one, other) for one, other in permutations(prefixes, 2) if one.startswith(other)]
