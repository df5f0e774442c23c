"""Start `nats-server`, install this package, and run pytest here. NATS_URL names a broker other than the usual one."""

import os
from contextlib import asynccontextmanager
from uuid import uuid4

import anyio
from mcp_over_nats import connect, serving

from sansmcp.testing import check_transport

MAX_PAYLOAD = 1024 * 1024  # a broker's default


@asynccontextmanager
async def listen(serve):
    url = f"{os.environ.get('NATS_URL', 'nats://127.0.0.1:4222')}/test.{uuid4().hex}"
    async with serving(url, serve):
        yield lambda: connect(url)  # a function, so that connecting again is checked too


def test_the_transport_keeps_the_contract():
    anyio.run(lambda: check_transport(listen, max_message_bytes=MAX_PAYLOAD, idle=0.5))
