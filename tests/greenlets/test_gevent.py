"""The blocking clients after gevent's monkey patching, which takes a process of its own."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest

from tests.referees.listening import START_SECONDS, listener, running

pytest.importorskip("gevent")
HERE, ROOT = Path(__file__).parent, Path(__file__).parents[2]
ENVIRONMENT = {"PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "docs" / "examples"]))}


def run(*arguments):
    options = {"cwd": ROOT, "env": os.environ | ENVIRONMENT, "capture_output": True, "text": True, "timeout": 110}
    done = subprocess.run([sys.executable, *arguments], **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


def test_the_behaviour_suite():
    chosen = "sync-stdio or sync-http-legacy"
    run("-m", "gevent.monkey", "--module", "pytest", "-qx", "tests/adapters/test_behaviour.py", "-k", chosen)


@pytest.mark.parametrize("patch", ["first", "last"])
def test_deadlines_hold_and_other_greenlets_run(patch):
    run(HERE / "scenarios.py", patch)


@pytest.mark.parametrize("patch", ["", "from gevent import monkey; monkey.patch_all()"], ids=["plain", "patched"])
def test_the_example_reactor_passes(patch):
    imports = "from gevent_reactor import GeventReactor; from sansmcp.testing import check_reactor"
    run("-c", f"{patch}\n{imports}\nreactor = GeventReactor()\ncheck_reactor(reactor, reactor.run, reactor.stop)")


def test_the_example_is_a_whole_program():
    arguments = "search_books", '{"query": "dune"}', sys.executable, "-m", "sansmcp", "demo"
    assert "Frank Herbert" in run("docs/examples/gevent_reactor.py", *arguments)


def test_one_gunicorn_worker_serves_a_request_while_another_waits(tmp_path):
    """With `--preload` the app is imported before the worker patches."""
    pytest.importorskip("gunicorn")
    os.mkfifo(meeting := tmp_path / "meeting")
    options = "tests.greenlets.web_app:app --preload --workers 1 --worker-class gevent --no-control-socket --timeout 0"

    def post(line, seconds=START_SECONDS):
        return httpx2.post(f"{url}?{seconds}", content=line, trust_env=False, timeout=START_SECONDS).text

    with listener() as web:
        url, argv = f"http://127.0.0.1:{web.getsockname()[1]}/", [*options.split(), "--bind", f"fd://{web.fileno()}"]
        with running([sys.executable, "-m", "gunicorn", *argv], ENVIRONMENT, [web]), ThreadPoolExecutor() as pool:
            lines = (
                f"open({str(meeting)!r}).read()",
                f"open({str(meeting)!r}, 'w').write('met')",
            )  # each needs the other
            assert list(pool.map(post, lines)) == ['"met"', "3"]
            assert post("time.sleep(100)", 0.1) == "timed out"
