"""Digits and text pass through the command line unchanged, or are refused."""

import subprocess

import pytest

from tests.cli.support import NASTY, ODD, in_process, piped


def test_a_resource_that_goes_to_a_file_is_its_text_and_no_more():
    done = subprocess.run(["sansmcp", "read", ODD, "file:///a"], capture_output=True, check=True)
    assert done.stdout == f"one\r\ntwo\x0c{NASTY}".encode()


def test_json_has_the_numbers_that_were_sent():
    written = in_process("call", ODD, "numbers", "--json").stdout
    assert '{"balance": 12345678901234567.89, "limit": 1e400, "rate": "NaN"}' in written
    assert '"balance": 12345678901234567.89,' in in_process("call", ODD, "numbers").stdout


@pytest.mark.parametrize(("words", "input"), [(["a:=[0.1234567890123456789]"], ""), (["-"], '{"a": 1e-400}')])
def test_a_number_in_json_that_would_be_rounded_is_refused(words, input):
    assert "has a number that would be rounded" in piped("call", ODD, "mirror", *words, input=input, code=2).stderr


def test_a_prompt_gets_the_digits_that_were_written():
    assert "1.10" in piped("prompt", "demo", "recommend", "-", input='{"genre": 1.10}').stdout
