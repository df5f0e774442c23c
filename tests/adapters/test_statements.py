"""`with` where `async with` is needed, and the like."""

import asyncio
import sys
from contextlib import AbstractAsyncContextManager, AbstractContextManager

import pytest

import sansmcp
from sansmcp.testing import ScriptedServer

URL = "http://mcp.test/mcp"
KINDS = pytest.mark.parametrize(("name", "target"), [("Client", URL), ("ClientGroup", {}), ("Identities", URL)])
PYTHON_EXPLAINS = sys.version_info >= (3, 14)  # it looks for the method that leaves first, and has its own hint


def refusal_of_with(manager):
    with pytest.raises(TypeError) as caught, manager:
        pass
    return str(caught.value)


async def refusal_of_async_with(manager):
    with pytest.raises(TypeError) as caught:
        async with manager:
            pass
    return str(caught.value)


@KINDS
def test_the_error_names_the_statement_and_the_class_to_use(name, target):
    awaiting, blocking, by_callback = (getattr(sansmcp, kind + name)(target) for kind in ("", "Sync", "Callback"))
    said = [
        refusal_of_with(awaiting),
        asyncio.run(refusal_of_async_with(blocking)),
        refusal_of_with(by_callback).partition(":")[0],
    ]
    assert PYTHON_EXPLAINS or said == [
        f"{name} takes `async with`. For a plain `with`, use Sync{name}",
        f"Sync{name} takes a plain `with`. For `async with`, use {name}",
        f"Callback{name} takes no `with`",
    ]


def test_so_does_that_of_a_subscription():
    with sansmcp.SyncClient(ScriptedServer()) as client:
        said = asyncio.run(refusal_of_async_with(client.listen(tools_list_changed=True)))
    assert PYTHON_EXPLAINS or said == "What SyncClient.listen() returns takes a plain `with`"


@KINDS
def test_code_that_asks_which_statement_to_use_is_not_misled(name, target):
    awaiting, blocking = (getattr(sansmcp, kind + name)(target) for kind in ("", "Sync"))
    assert not (hasattr(awaiting, "__enter__") or isinstance(awaiting, AbstractContextManager))
    assert not (hasattr(blocking, "__aenter__") or isinstance(blocking, AbstractAsyncContextManager))
