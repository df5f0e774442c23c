import re

import pytest
from hypothesis import given, settings, strategies as st

from sansmcp.groups.names import exposed_name

NAMES = st.text("a_-. é", max_size=4) | st.text(max_size=80) | st.text("ab", min_size=28, max_size=70)


@pytest.mark.parametrize(
    ("server", "tool", "name"),
    [
        ("files", "read_file", "files__read_file"),
        ("my_files", "_a__b", "my_files___a__b"),
        ("my files", "fs.read", "my_files_fs_read_ujpcc3hctl3n"),
        ("文件", "读", "oe4m5qznpkhh"),
        (
            "io.github.someone/a-server-with-a-very-long-name",
            "list_pull_request_review_comments",
            "io_github_someone_list_pull_request_review_comments_td7xcohv4cdx",
        ),
    ],
)
def test_the_rule_never_changes(server, tool, name):
    assert exposed_name(server, tool) == name


@given(NAMES, NAMES)
@settings(max_examples=300)
def test_any_name_is_valid(server, tool):
    assert re.fullmatch("[A-Za-z0-9_-]{1,64}", exposed_name(server, tool))


def test_names_that_look_alike_stay_apart():
    parts = ["", "a", "a_", "_a", "a__a", "a_a", "a.a", "a a", "_", "\ud800", "a" * 70, "a" * 71]
    pairs = [(server, tool) for server in parts for tool in parts]
    # A server cannot take the name of another's tool by spelling it out, either.
    pairs += [("a", exposed_name(*pair).removeprefix("a_").removeprefix("_")) for pair in pairs]
    assert len({exposed_name(*pair) for pair in pairs}) == len(set(pairs))
