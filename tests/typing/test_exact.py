"""The caller's own types are never sent or read as some other value."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import pytest

from sansmcp import MCPServer, SyncClient, UsageError, types
from sansmcp_core import requests
from sansmcp_core.protocol.numbers import read_exactly

pydantic = pytest.importorskip("pydantic")
AMOUNT = "12345678901234567.89"


def holding(kind, value):
    return pydantic.create_model("Holder", value=(kind, ...))(value=value)


@pytest.mark.parametrize(
    "arguments",
    [
        {"value": pydantic.SecretStr("hunter2")},
        holding(pydantic.SecretStr, "hunter2"),
        holding(pydantic.SecretBytes, b"hunter2"),
        holding(pydantic.Secret[int], 2),
        holding(set[pydantic.SecretStr], {"hunter2"}),
        {"deep": [holding(Any, {"key": holding(pydantic.SecretStr, "hunter2")})]},
    ],
)
def test_a_secret_is_refused_and_not_masked(arguments):
    with pytest.raises(UsageError, match="get_secret_value") as caught:
        requests.call_tool("t", arguments)
    assert "hunter2" not in str(caught.value)


def test_a_secret_that_its_model_reveals_is_sent():
    class Login(pydantic.BaseModel):
        password: pydantic.SecretStr

        @pydantic.field_serializer("password", when_used="json")
        def reveal(self, secret):
            return secret.get_secret_value()

    assert requests.call_tool("t", Login(password="hunter2")).params["arguments"] == {"password": "hunter2"}


def test_nan_in_a_model_is_not_sent_as_null():
    with pytest.raises(UsageError, match="JSON"), SyncClient(MCPServer("none")) as client:
        client.call_tool("t", holding(Any, float("nan")))


def test_a_decimal_in_text_or_in_a_model_is_exact_or_refused():
    result = types.CallToolResult(content=[types.TextContent(text=f'{{"value": {AMOUNT}}}')])
    assert result.read_as(dict[str, Decimal]) == {"value": Decimal(AMOUNT)}
    assert result.read_as(type(holding(float, 0))).value == float(AMOUNT)
    try:
        outcome = result.read_as(type(holding(Decimal, 0))).value
    except ValueError as error:
        outcome = str(error)
    assert outcome == Decimal(AMOUNT) or f"pydantic would round {AMOUNT}" in outcome


@dataclass
class Payment:
    amount: Decimal
    key: UUID
    at: time
    within: timedelta


@pytest.mark.parametrize("amount", [Decimal(AMOUNT), read_exactly(AMOUNT)], ids=["text", "number"])
def test_a_handler_takes_and_returns_them(amount):
    server = MCPServer("bank")

    @server.tool()
    def pay(amount: Decimal, key: UUID, at: time, within: timedelta) -> Payment:
        return Payment(amount + 1, key, at, within * 2)

    with SyncClient(server) as client:
        result = client.call_tool("pay", Payment(amount, UUID(int=7), time(9, 30), timedelta(hours=1)))
        [listed] = client.list_tools().tools
    assert result.read_as(Payment) == Payment(Decimal(AMOUNT) + 1, UUID(int=7), time(9, 30), timedelta(hours=2))
    formats = [each.get("format") for each in listed.input_schema["properties"].values()]
    assert formats == [None, "uuid", "time", "duration"]


def test_a_mapping_is_read_alike_every_time():
    for _ in range(2):
        result = types.CallToolResult(content=[], structured_content={"1": {"2": 3}})
        assert result.read_as(dict[int, dict[int, int]]) == {1: {2: 3}}
        assert result.read_as(Mapping[str, Any]) == result.read_as(dict) == {"1": {"2": 3}}
        assert types.CallToolResult(content=[], structured_content={"2": 3}).read_as(dict[int, int]) == {2: 3}
