"""The commands as a person uses them."""

import json
import re
import sys

import pytest

from tests import referees
from tests.cli.support import ODD, SCRIPT, SPELLED_OUT, command_line, on_terminal, terminal


def test_a_table():
    shown = on_terminal("tools", "demo")
    assert re.search(r"Tool +Arguments +Description *\n─+\n search_books +query +Search the", shown)


@pytest.mark.parametrize("args", [("tools", ODD), ("info", ODD), ("call", ODD, "nasty"), ("doctor", ODD)])
def test_a_servers_codes_and_markup_are_text(args):
    shown = on_terminal(*args)
    assert SPELLED_OUT in shown
    assert not set("\x1b\x07\x9b\u202e") & set(shown)


def test_a_progress_bar():
    shown = on_terminal("call", "demo", "take_stock", "seconds=0.2")
    assert re.search(r"Counted Kindred ━+ 100%", shown)
    assert shown.endswith("4\n")


def test_odd_numbers_and_long_logs_under_a_bar():
    shown = on_terminal("call", ODD, "count", "--verbose")
    assert "x " * 199 in shown
    assert 'server info: {"password": "<hidden>"}' in shown
    assert "counted\n" in shown


def test_a_forms_titles_formats_and_odd_defaults():
    fields = {
        "pet": {"type": "string", "enum": ["p1", "p2"], "enumNames": ["Cat", "Dog"]},
        "day": {"type": "string", "format": "date", "default": "x\nSend?"},
        "age": {"type": "integer", "minimum": 1, "default": 0},
        "tags": {"type": "array", "items": {"type": "string", "enum": ["a", "b"]}, "default": ["a", "b"]},
    }
    with terminal("call", ODD, "form", *(f"{name}:={json.dumps(each)}" for name, each in fields.items())) as screen:
        screen.answer("# p2: Dog\n  pet (p1 | p2): ", "Dog\n")
        screen.answer("It must be one of those listed.", "p2\n")
        screen.answer("day (date) [x Send?]: ", "2030-01-01\n")
        screen.answer("age (integer): ", "\n")
        screen.answer("tags (a | b, with commas between) [a, b]: ", "\n")
        screen.answer("Send? [Y/n] ", "\n")
        assert screen.finish().endswith('{"pet": "p2", "day": "2030-01-01", "tags": ["a", "b"]}\n')


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_form_asks_again_until_it_is_valid(mode):
    with terminal("call", "demo", "order_book", "title=dune", "--mode", mode) as screen:
        screen.expect("Bookshop asks: Who is ordering Dune?")
        screen.answer("Your name (string): ", "\n")
        screen.answer("It is required.", "Ada\n")
        screen.answer("Copies (integer) [1]: ", "many\n")
        screen.answer("copies must be of type integer", "0\n")
        screen.answer("less than the minimum", "2\n")
        screen.answer("Gift wrap (y/n) [false]: ", "y\n")
        screen.answer("Send? [Y/n] ", "\n")
        assert screen.finish().endswith("Ordered 2 of Dune for Ada, wrapped.\n")


@pytest.mark.parametrize(
    ("keys", "code", "end"),
    [("\x04", 0, "Nothing was ordered.\n"), ("Ada\n\n\nn\n", 0, "Nothing was ordered.\n"), ("\x03", 130, "\n")],
)
def test_leaving_a_form(keys, code, end):
    with terminal("call", "demo", "order_book", "title=dune") as screen:
        screen.answer("Your name", keys)
        shown = screen.finish(code)
    assert shown.endswith(end)
    assert "Error" not in shown


def test_a_real_servers_form():
    with terminal("call", command_line(referees.EVERYTHING.stdio()), "trigger-elicitation-request") as screen:
        screen.answer("(string): ", "Ada\n" + "\n" * 30)
        assert '"name": "Ada"' in screen.finish()


@pytest.mark.parametrize(
    ("url", "keys", "action", "opened"),
    [
        ("http://127.0.0.1/pay?a=1#b", "y\n\n", "accept", True),
        ("http://127.0.0.1/pay", "\n", "decline", False),
        ("file:///notes.txt", "y\n\n", "decline", False),
    ],
)
def test_only_a_web_page_is_opened_and_only_with_consent(url, keys, action, opened, tmp_path):
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\nprintf %s "$1" > {tmp_path}/opened\n')
    browser.chmod(0o700)
    with terminal("call", ODD, "visit", f"url={url}", BROWSER=str(browser)) as screen:
        screen.answer("asks: Pay", keys)
        assert screen.finish().endswith(f"{action}\n")
    assert [path.read_text() for path in tmp_path.glob("opened")] == [url] * opened


def test_a_files_input_is_asked_for_unseen(tmp_path):
    document = {
        "inputs": [{"id": "key", "type": "promptString", "description": "Your key", "password": True}],
        "servers": {"odd": {"command": sys.executable, "args": [str(SCRIPT)], "env": {"API_KEY": "${input:key}"}}},
    }
    (tmp_path / "mcp.json").write_text(json.dumps(document))
    with terminal("call", "--config", tmp_path / "mcp.json", "odd", "leak") as screen:
        screen.answer("Your key: ", "hunter2!\n")
        shown = screen.finish(1)
    assert "bad key ${input:key}" in shown
    assert "hunter2" not in shown
