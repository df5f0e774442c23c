"""The real `nats-server`, on loopback."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from .listening import START_SECONDS


@contextmanager
def nats_server(*options):
    """Its URL. It picks a free port itself, and writes that to a file."""
    program = shutil.which("nats-server", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if program is None:
        pytest.skip("nats-server is not installed")
    with tempfile.TemporaryDirectory() as folder:
        argv = [program, "--addr", "127.0.0.1", "--port", "-1", "--ports_file_dir", folder, *options]
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL) as process:
            try:
                give_up = time.monotonic() + START_SECONDS
                while not (written := "".join(each.read_text() for each in Path(folder).iterdir())):
                    assert process.poll() is None and time.monotonic() < give_up, "nats-server did not start"
                    time.sleep(0.02)
                yield json.loads(written)["nats"][0]
            finally:
                process.kill()
