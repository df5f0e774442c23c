"""Whole programs that run short, are suspended or are killed. Each is a child process of the test."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from tests.adapters.support import running
from tests.bench import stub

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
ROOT = Path(__file__).parents[2]

PRELUDE = """
import contextlib, os, resource, sys, threading, time
import sansmcp
from sansmcp.server import Context
from tests.adapters.support import obedient

@contextlib.contextmanager
def no_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)

@contextlib.contextmanager
def no_threads():
    def refuse(thread):
        raise RuntimeError("can't start new thread")
    start, threading.Thread.start = threading.Thread.start, refuse
    try:
        yield
    finally:
        threading.Thread.start = start

@contextlib.contextmanager
def noting_errors():
    try:
        yield
    except sansmcp.MCPError as error:
        print(type(error).__name__, error)
"""


def output_of(program):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + program], capture_output=True, text=True, cwd=ROOT, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@pytest.mark.parametrize(("shortage", "words"), [("no_descriptors", "open files"), ("no_threads", "another thread")])
def test_entering_fails_with_the_cause_and_works_afterwards(shortage, words):
    failed, answer = output_of(f"""
client = sansmcp.SyncClient(obedient())
with {shortage}(), noting_errors(), client:
    pass
with client:
    print(client.call_tool("1 + 1").content[0].text)
""")
    assert (failed.split()[0], words in failed, answer) == ("ConnectError", True, "2")


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_without_descriptors_late_imports_and_restarts_fail_their_calls_alone(loop):
    *failures, answer = output_of(f"""
import {loop}
async def main():
    async with sansmcp.Client(obedient()) as client:
        with no_descriptors():
            with noting_errors():
                await client.call_tool("1")
            with noting_errors():
                await client.get_prompt("p")
        with contextlib.suppress(sansmcp.ProcessError):
            await client.call_tool("os._exit(1)")
        with no_descriptors(), noting_errors():
            await client.call_tool("1")
        print((await client.call_tool("1 + 1")).content[0].text)
{loop}.run(main{"()" * (loop == "asyncio")})
""")
    assert [line for line in failures if "too many open files" not in line] == []
    assert (failures[0].split()[0], failures[-1].split()[0], answer) == ("LimitError", "ConnectError", "2")


def test_without_descriptors_no_tool_runs_whose_result_could_not_be_read():
    assert output_of("""
with sansmcp.SyncClient(obedient()) as client:
    with no_descriptors():
        try:
            client.call_tool("1")
        except sansmcp.LimitError as error:
            print(error.may_have_run)
""") == ["False"]


def test_without_threads_a_server_still_restarts_and_handlers_are_only_put_off():
    assert output_of("""
events = []
with sansmcp.SyncClient(obedient(), event_handler=events.append) as client:
    with no_threads():
        for _ in range(2):
            with contextlib.suppress(sansmcp.ProcessError):
                client.call_tool("os._exit(1)")
            print(client.call_tool("print('a banner') or 2").content[0].text)
print(sum(isinstance(event, sansmcp.StateLost) for event in events))
""") == ["2", "2", "2"]


@pytest.mark.parametrize("handler", ["def", "async def"])
def test_without_threads_a_question_or_a_handler_in_memory_fails_its_call_alone(handler):
    *failures, answer = output_of(f"""
server = sansmcp.MCPServer("Asks")
@server.tool()
{handler} ask(context: Context):
    context.list_roots()
    return "asked"
with sansmcp.SyncClient(server, list_roots_callback=lambda _: dict(roots=[])) as client:
    for _ in range(2):  # at first the handler has no thread, and then only the callback has none
        with no_threads(), noting_errors():
            print(client.call_tool("ask").content[0].text)
        answer = client.call_tool("ask").content[0].text
print(answer)
""")
    assert (["thread" in line for line in failures], answer) == ([True, True], "asked")


def test_a_program_whose_stderr_is_never_read_still_ends():
    program = """
with sansmcp.SyncClient(obedient()) as client:
    client.call_tool("os.write(2, b'x' * 500_000)")
"""
    with subprocess.Popen([sys.executable, "-c", PRELUDE + program], stderr=subprocess.PIPE, cwd=ROOT) as host:
        assert host.wait(60) == 0


@pytest.mark.parametrize(("death", "kill"), [(signal.SIGTERM, os.killpg), (signal.SIGKILL, os.kill)])
def test_a_stubborn_server_and_its_child_end_with_their_host_though_a_fork_of_it_lives(death, kill):
    program = """
import json, signal
with sansmcp.SyncClient(obedient("time.sleep(100)")) as client:
    script = "(signal.signal(15, signal.SIG_IGN), os.getpid(), subprocess.Popen(['sleep', '100']).pid)[1:]"
    pids = json.loads(client.call_tool(script).content[0].text)
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if os.fork():
        print(*pids, flush=True)
    sys.stdin.read()
    os._exit(0)
"""
    command, pipe = [sys.executable, "-c", PRELUDE + program], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=ROOT, start_new_session=True) as host:
        server, its_child = map(int, host.stdout.readline().split())
        try:
            kill(host.pid, death)
            give_up = time.monotonic() + 60
            while running(server) or running(its_child):
                assert time.monotonic() < give_up
                time.sleep(0.05)
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(server, signal.SIGKILL)
            raise


NO_CHILDREN = """
try:
    print(os.waitpid(-1, os.WNOHANG))
except ChildProcessError:
    print("no children")
"""


@pytest.mark.parametrize("shell", ["/bin/sh", "/absent"])
def test_a_restart_and_a_close_leave_no_watchdog_and_need_none(shell):
    program = f"""
from sansmcp.links.process import watchdog
from tests.adapters.support import nothing_left
watchdog.SHELL = {shell!r}
with nothing_left(), sansmcp.SyncClient(obedient()) as client:
    with contextlib.suppress(sansmcp.ProcessError):
        client.call_tool("os._exit(1)")
    client.call_tool("1")
"""
    assert output_of(program + NO_CHILDREN) == ["no children"]


def test_a_server_whose_pipes_cannot_be_watched_is_not_left_running():
    program = """
import asyncio, errno
from unittest.mock import Mock

async def main():
    asyncio.get_running_loop().add_reader = Mock(side_effect=OSError(errno.ENOMEM, ""))
    with noting_errors():
        async with sansmcp.Client(obedient()):
            pass

asyncio.run(main())
"""
    error, children = output_of(program + NO_CHILDREN)
    assert error.startswith("ConnectError") and "memory" in error and children == "no children"


CALL_OVER_HTTP = """
import anyio, httpx2
driver, http, url = sys.argv[1:]
options = dict(read_timeout_seconds=1, validate_tool_results=False)
async def main():
    async with httpx2.AsyncClient() as borrowed:
        async with sansmcp.Client(url, http_client=borrowed if http == "httpx2" else None, **options) as client:
            await client.call_tool("echo", dict(text="hi"))
if driver == "sync":
    with sansmcp.SyncClient(url, http_client=httpx2.Client() if http == "httpx2" else None, **options) as client:
        client.call_tool("echo", dict(text="hi"))
else:
    anyio.run(main, backend=driver)
"""


@pytest.mark.parametrize("http", ["built-in", "httpx2"])
@pytest.mark.parametrize("driver", ["asyncio", "trio", "sync"])
def test_an_answer_that_came_while_the_host_was_suspended_is_not_a_timeout(driver, http):
    async def suspend_the_host(body):
        if b"tools/call" in body:
            hosts[0].send_signal(signal.SIGSTOP)
            asyncio.get_running_loop().call_later(1.2, hosts[0].send_signal, signal.SIGCONT)

    async def serve():
        async with await asyncio.start_server(partial(stub.connection, suspend_the_host), "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/mcp"
            program = [sys.executable, "-c", PRELUDE + CALL_OVER_HTTP, driver, http, url]
            hosts.append(await asyncio.create_subprocess_exec(*program, cwd=ROOT))
            return await hosts[0].wait()

    hosts = []
    assert asyncio.run(serve()) == 0
