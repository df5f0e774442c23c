"""The real command, on a free loopback port."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from threading import Thread
from types import SimpleNamespace

SERVE = [sys.executable, "-m", "sansmcp", "serve"]


@contextmanager
def serving(*arguments, **env):
    """Yields its `url`, `port` and `process`. Once that has been stopped, `said` is its standard error."""
    command = [*SERVE, *arguments, "--http", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | env) as process:
        lines = []
        reader = Thread(target=lambda: lines.extend(process.stderr))
        try:
            found = re.search(r"serving at (\S+:(\d+)/mcp)", first := process.stderr.readline())
            assert found, first + process.stderr.read()
            reader.start()
            yield (served := SimpleNamespace(url=found[1], port=int(found[2]), process=process))
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()
            if reader.ident:
                reader.join()
            print(said := "".join(lines), end="")  # pytest shows it when a test fails
        served.said = said
