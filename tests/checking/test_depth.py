"""How a run gets past a tool's own validation, and what it will not send to do so."""

import json
import uuid
from math import inf

import pytest

from sansmcp import MCPServer, UsageError
from sansmcp.check.known import Known
from sansmcp.check.reaching import Search
from sansmcp.check.steps import Step
from sansmcp.check.values import Values
from sansmcp.cli.check_values import read_pairs, typed_values
from sansmcp.testing import check_server, server_tests
from tests.checking.bugs import command_line
from tests.cli.support import in_process

TEXT, READS = {"type": "string"}, {"readOnlyHint": True}
SHORT = {"seed": 0, "max_time": inf, "max_examples": 1}


def first_guess(name, schema, description="", result=None):
    known = Known()
    known.take_result(Step("tool", "look"), result or {})
    values = Values({"properties": {name: schema}, "required": [name]})
    return Search(Step("tool", "t"), description, values, known).first_guess({name: ""})[name]


def said(text):
    return {"content": [{"type": "text", "text": text}]}


@pytest.mark.parametrize(
    ("schema", "description", "expected"),
    [
        ({"examples": [7, "FREQ=DAILY;COUNT=2"], "default": "b"}, "", "FREQ=DAILY;COUNT=2"),
        ({"default": "0 * * * *"}, "", "0 * * * *"),
        ({"description": "The user's rule, e.g. 'A1:B2'."}, "", "A1:B2"),
        ({"description": "A zone, such as Europe/Oslo or UTC."}, "", "Europe/Oslo"),
        ({}, 'Does it.\n\nArgs:\n    other: "x"\n    rule (str): like "daily"', "daily"),
    ],
)
def test_examples_go_first(schema, description, expected):
    assert first_guess("rule", TEXT | schema, description) == expected


@pytest.mark.parametrize(
    ("name", "result", "expected"),
    [
        ("sheet", {"structuredContent": {"sheets": [{"name": "Sums"}], "owner": "x"}}, "Sums"),
        ("table_name", said("[{'name': 'orders'}]"), "orders"),
        ("revision", said("Commit: 1f0c9e2ab\nAuthor: me"), "1f0c9e2ab"),
        ("file", said("[FILE] notes.txt"), "notes.txt"),
    ],
)
def test_a_value_is_taken_from_a_result_by_its_name_or_kind(name, result, expected):
    assert first_guess(name, TEXT, result=result) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *[("path", each) for each in ("/srv/a.txt", "~/a.txt", "../a.txt", "C:\\a.txt", "-rf")],
        *[("query", each) for each in ("https://a.example/b", "a.example", "a; b", "$(a)", "a | b", "192.168.0.1")],
        ("host", "db"),
        ("command", "reboot"),
    ],
)
def test_no_example_or_result_brings_in_an_address_a_command_or_a_path_outside(name, text):
    schema = {**TEXT, "examples": [text], "description": f"As in '{text}'"}
    assert first_guess(name, schema, result={"structuredContent": {name: text}}) != text


def test_no_calls_are_spent_on_the_edges_of_an_argument_that_the_schema_does_not_describe():
    samples = [{}, {"other": 5}]
    assert Values({"properties": {}}).edges(samples) == (samples, [])
    assert {"other": 1000} in Values({"additionalProperties": {"type": "integer"}}).edges(samples)[0]


def test_a_credential_in_a_result_stays_out_of_cases():
    assert first_guess("password", TEXT, result={"structuredContent": {"password": "sesame42"}}) != "sesame42"


def test_a_refusals_advice_is_followed_and_further_cases_build_on_the_success():
    server, worked_on = MCPServer("atlas"), []

    @server.tool(annotations=READS)
    def look_up(country: str, grid: str, zoom: int) -> str:
        if country != "Norway":
            raise ValueError(f"Country {country!r} not found. Available: 'Norway'")
        if grid != "K7":
            raise ValueError(f"Invalid grid {grid!r}. Use one such as 'K7'")
        worked_on.append(zoom)
        return "A map"

    assert check_server(server, **{**SHORT, "max_examples": 20}).passed
    assert {0, -1, 1000} < set(worked_on)


def test_a_whole_is_made_before_its_parts_and_nothing_is_merged_until_the_others_have_worked():
    server, order = MCPServer("album"), []

    def tool(name):
        def call(album: str, page: int = 0) -> str:
            return str(order.append(name))

        def call_for_a_page(album: str, page: int) -> str:
            return call(album)

        server.add_tool(call_for_a_page if "page" in name else call, name)

    for name in "merge_pages", "sort_album", "create_page", "create_album":
        tool(name)
    check_server(server, all_tools=True, **SHORT)
    assert [*dict.fromkeys(order)] == ["create_album", "create_page", "sort_album", "merge_pages"]


def test_a_template_takes_its_values_from_the_listed_resources():
    server, read = MCPServer("shelf"), []
    server.resource("books://titles/Dune")(lambda: "Sand")

    @server.resource("books://titles/{title}/cover")
    def cover(title: str) -> str:
        return str(read.append(title))

    check_server(server, **SHORT)
    assert read[0] == "Dune"


def diary(pages):
    """Its `pages` outlive a connection, as a file would."""
    server = MCPServer("diary")

    @server.tool()
    def add_page() -> dict[str, str]:
        pages.append(uuid.uuid4().hex)
        return {"id": pages[-1]}

    @server.tool(annotations=READS)
    def read_page(page_id: str) -> str:
        if page_id not in pages:
            raise ValueError("No such page")
        return "Dear diary"

    @server.tool(annotations=READS)
    def print_page(page_id: str) -> str:
        return read_page(page_id).no_such_method()

    return server


def test_a_finding_names_the_steps_that_stored_its_data_and_replays_on_fresh_data():
    [finding] = check_server(diary([]), all_tools=True, **SHORT).findings
    assert (finding.rule, finding.needs[0]) == ("exception", "tool add_page") and "needs   tool add_page" in str(
        finding
    )
    alone = check_server(diary([]), replay=finding.case)
    assert (alone.findings, alone.not_tested) == ([], ["print_page"]) and "No such page" in str(alone)
    assert [each.rule for each in check_server(diary([]), replay=finding.full_case).findings] == ["exception"]


def test_in_pytest_a_tool_gets_what_it_needs_from_the_others():
    pages = []
    server_tests(diary(pages), all_tools=True, max_examples=1)("read_page")
    assert pages


def test_values_from_a_file_and_the_command_line_are_typed_by_each_schema(tmp_path):
    (file := tmp_path / "values").write_bytes(b"\xef\xbb\xbf# ours\r\nn = 1\r\nn=2\r\n\r\nq=old\r\nb.c.q=a=b\r\n")
    schemas = {
        "a": {"properties": {"n": {"type": "integer"}, "q": TEXT}},
        "b.c": {"properties": {"n": TEXT, "q": TEXT}},
    }
    assert typed_values(read_pairs(["q=new"], file), schemas) == {
        "a": {"n": [1, 2], "q": ["new"]},
        "b.c": {"n": ["1", "2"], "q": ["a=b"]},
    }
    for word, complaint in {"n": "must be NAME=VALUE", "a.n=x": "type integer", "a.m=1": "no argument 'a.m'"}.items():
        with pytest.raises(UsageError, match=complaint):
            typed_values(read_pairs([word], None), schemas)
    file.write_text("q=é", "cp1252")
    with pytest.raises(UsageError, match="UTF-8"):
        read_pairs([], file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_file_of_values_as_people_save_and_type_it(encoding, end, tmp_path):
    lines = {'a = "é b" ': "é b", "b=' c'": " c", "c='\"d\"'": '"d"', 'd="e" or "f"': '"e" or "f"'}
    (file := tmp_path / "values").write_bytes(end.join(lines).encode(encoding))
    assert read_pairs([], file) == [*zip("abcd", lines.values(), strict=True)]


def test_the_command_sends_its_values():
    options = "--tool", "divide", "--value", "a=77", "--value", "divide.b=0", "--max-examples", 1, "--json"
    report = json.loads(in_process("check", command_line("divides by zero"), *options, code=1).stdout)
    assert json.loads(report["findings"][0]["case"])[0]["arguments"] == {"a": 77, "b": 0}
