"""A real child process: its environment, its standard error, its death and its descendants."""

import io
import json
import subprocess
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile

import anyio
import pytest

import sansmcp
from sansmcp import Client, StdioServerParameters, Timeouts, stdio_client
from tests import drivers
from tests.adapters.support import nothing_left, obedient, running
from tests.adapters.threaded import Threaded

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform not in ("linux", "win32"), reason="reads /proc")]
WINDOWS = sys.platform == "win32"
START_SLEEPER = "subprocess.Popen([sys.executable, '-S', '-c', 'import time; time.sleep(100)']).pid"
driver, anyio_backend = drivers.driver, drivers.anyio_backend


@pytest.fixture
def connect(driver):
    return Threaded if driver == "sync" else Client


async def value(client, expression):
    return json.loads((await client.call_tool(expression)).content[0].text)


async def gone(pid):
    """A signal is sent at once, but takes its effect when the process is next scheduled."""
    while running(pid):
        await anyio.sleep(0.01)
    return True


async def test_the_child_gets_a_short_environment_and_its_folder(connect, monkeypatch, tmp_path):
    monkeypatch.setenv("API_KEY", "secret")
    async with connect(obedient(env={"GIVEN": "yes"}, cwd=tmp_path)) as client:
        names, folder = await value(client, "list(os.environ), os.getcwd()")
    assert {"GIVEN", "PATH"} <= set(names) and "API_KEY" not in names
    if not WINDOWS:  # where Wine adds some of its own
        assert set(names) <= {"GIVEN", "HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "LC_CTYPE"}
    assert folder == str(tmp_path)


async def test_stderr_goes_to_ours(connect, capsys):
    async with connect(obedient("os.write(2, b'goodbye')")):
        pass
    assert capsys.readouterr().err == "goodbye"


@pytest.mark.parametrize(("kind", "expected"), [(io.StringIO, "é"), (io.BytesIO, "é".encode())])
async def test_errlog_needs_no_descriptor(connect, kind, expected):
    errlog = kind()
    async with connect(stdio_client(obedient(r"os.write(2, b'\xa9')"), errlog=errlog)) as client:
        await value(client, r"os.write(2, b'\xc3')")
    assert errlog.getvalue() == expected


@pytest.mark.parametrize(
    ("options", "expected"), [({"mode": "wb"}, "é".encode()), ({"mode": "w", "encoding": "ascii"}, rb"\xe9")]
)
def test_errlog_may_be_wrapped_or_have_a_narrow_encoding(options, expected, tmp_path):
    with NamedTemporaryFile(**options, dir=tmp_path, delete=False) as errlog:
        with sansmcp.SyncClient(stdio_client(obedient(r"os.write(2, b'\xc3\xa9')"), errlog=errlog)):
            pass
        assert Path(errlog.name).read_bytes() == expected


@pytest.mark.parametrize("errlog", ["server.log", Path("server.log"), subprocess.PIPE, subprocess.STDOUT])
def test_an_errlog_that_would_get_nothing_is_refused(errlog):
    with pytest.raises(sansmcp.UsageError, match="an open file"):
        stdio_client(obedient(), errlog=errlog)


async def test_a_broken_errlog_stops_nothing(connect):
    errlog = io.StringIO()
    errlog.close()
    async with connect(stdio_client(obedient(), errlog=errlog)) as client:
        assert await value(client, "sys.stderr.write('x' * 200_000)") == 200_000


async def test_a_crash_fails_the_call_though_a_descendant_holds_the_pipe_and_the_next_call_starts_anew(connect):
    events = []
    with nothing_left():
        async with connect(
            stdio_client(obedient(), subprocess.DEVNULL), event_handler=events.append, timeouts=Timeouts(shutdown=0.2)
        ) as client:
            sleeper = await value(client, START_SLEEPER)
            with pytest.raises(sansmcp.ProcessError, match=r"code 37.*last words.*may have run") as caught:
                await client.call_tool("os.write(2, b'last words'), os._exit(37)")
            assert (caught.value.exit_code, caught.value.stderr) == (37, "last words")
            assert await value(client, "1 + 1") == 2
    assert await gone(sleeper)
    assert [type(event) for event in events] == [sansmcp.Ready, sansmcp.StateLost, sansmcp.Ready]


async def test_restarts_can_be_switched_off(connect):
    async with connect(obedient(), max_restarts=0) as client:
        with pytest.raises(sansmcp.ProcessError, match="code 9" if WINDOWS else "SIGKILL"):
            await client.call_tool("os.kill(os.getpid(), 9)")
        with pytest.raises(sansmcp.ProcessError, match=r"max_restarts.*not sent"):
            await client.call_tool("1")


async def test_the_whole_tree_is_killed_if_it_must_be(connect):
    with nothing_left():
        async with connect(obedient("time.sleep(100)"), timeouts=Timeouts(shutdown=0.05)) as client:
            pids = await value(client, f"(signal.signal(15, signal.SIG_IGN), os.getpid(), {START_SLEEPER})[1:]")
    assert not running(pids[0])
    assert await gone(pids[1])


async def test_a_server_that_stops_reading_blocks_neither_the_deadline_nor_close(connect):
    with nothing_left():
        async with connect(obedient(), timeouts=Timeouts(shutdown=0.05), read_timeout_seconds=0.05) as client:
            for name, arguments in (("time.sleep(100)", {}), ("1", {"padding": "x" * 1_000_000})):
                with pytest.raises(sansmcp.RequestTimeoutError, match="may have run"):
                    await client.call_tool(name, arguments)
            with pytest.raises(sansmcp.RequestTimeoutError, match="not sent"):
                await client.call_tool("2")


@pytest.mark.parametrize(
    ("parameters", "advice"),
    [
        (StdioServerParameters("no-such-program"), "'no-such-program': the command was not found; install it"),
        (StdioServerParameters("python server.py"), "its arguments as `args`"),
        (StdioServerParameters(__file__), "check that it is an executable file"),
        (StdioServerParameters(sys.executable, cwd="/no/such/folder"), "/no/such/folder does not exist"),
        (StdioServerParameters(sys.executable, ["nul\0"]), "null (byte|character)"),
    ],
)
async def test_a_failure_to_start_says_what_to_fix(connect, parameters, advice):
    with nothing_left(), pytest.raises(sansmcp.ConnectError, match=advice):
        await connect(parameters).__aenter__()


def test_parameters_keep_secrets_out_of_their_repr_and_refuse_slips():
    assert "hunter2" not in repr(StdioServerParameters("x", ["--key", "hunter2"], {"KEY": "hunter2"}))
    with pytest.raises(sansmcp.UsageError, match="list of strings"):
        StdioServerParameters("x", "-y server")
    with pytest.raises(sansmcp.UsageError, match="PORT"):
        StdioServerParameters("x", env={"PORT": 80})
    with pytest.raises(sansmcp.UsageError, match="empty"):
        StdioServerParameters("")
