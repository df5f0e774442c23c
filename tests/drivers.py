"""Fixtures that run an async test on asyncio, on trio, and with a blocking client. A test file takes both."""

import pytest


@pytest.fixture(params=["asyncio", "trio", "sync"])
def driver(request):
    return request.param


@pytest.fixture
def anyio_backend(driver):
    return "trio" if driver == "trio" else "asyncio"
