"""The order of a search's matches."""

import pytest

from sansmcp import types
from sansmcp.providers import Toolbox

DESCRIPTIONS = {
    "clone": "Copies a repository.",
    "rename": "Gives a sheet another title.",
    "about": "Says what this is, and how you can do it.",
    "worksheets": "Lists them all.",
    "zap": "Zap, zap, zap.",
    "purge": "Removes old drafts, among the many other things that take up room.",
    "drafts": "Shows drafts.",
    "age": "Shows how old a thing is.",
}
TOOLS = [types.Tool(name=name, description=text, input_schema={}) for name, text in DESCRIPTIONS.items()]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("repo", ["clone"]),
        ("spreadsheet", ["rename"]),
        ("worksheet", ["worksheets", "rename"]),
        ("how can you clone this", ["clone"]),
        ("what is this", ["about", "age"]),
    ],
)
def test_parts_of_words_count_for_less_and_grammar_only_if_there_is_nothing_else(query, found):
    assert [tool.name for tool in Toolbox(TOOLS).search(query)] == found


def test_several_words_go_before_one_rare_word():
    assert Toolbox(TOOLS).search("zap removes old drafts")[0].name == "purge"
