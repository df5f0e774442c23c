"""One suite for the group on asyncio, on trio and blocking."""

import inspect
import sys
from functools import partial
from pathlib import Path

import anyio
import pytest

from sansmcp import ClientGroup, StdioServerParameters, SyncClientGroup
from tests import drivers

driver, anyio_backend = drivers.driver, drivers.anyio_backend


class Threaded:
    """`SyncClientGroup`, or one of its clients, with each wait moved to a thread."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        found = getattr(self.inner, "close" if name == "aclose" else name)
        if name == "client":
            return lambda server: Threaded(found(server))
        if name == "resolve" or not inspect.ismethod(found):
            return found
        return lambda *args, **options: anyio.to_thread.run_sync(partial(found, *args, **options))

    async def __aenter__(self):
        await anyio.to_thread.run_sync(self.inner.__enter__)
        return self

    async def __aexit__(self, *exc_info):
        with anyio.CancelScope(shield=True):
            await self.aclose()


@pytest.fixture
def make_group(driver):
    def make(*args, **options):
        options.setdefault("wait_seconds", 100)
        return Threaded(SyncClientGroup(*args, **options)) if driver == "sync" else ClientGroup(*args, **options)

    return make


@pytest.fixture
def toy():
    script = Path(__file__).with_name("toy_server.py")
    return lambda **env: StdioServerParameters(sys.executable, ["-IS", script], {k: str(v) for k, v in env.items()})
