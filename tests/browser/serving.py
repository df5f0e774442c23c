"""Serves the example page with all that it loads, and an MCP server on another origin. Run it to try them by hand."""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import trustme

from tests.referees.installed import CACHE as REFEREES
from tests.referees.listening import listener, running

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
CACHE = REFEREES.with_name("sansmcp-browser")  # see .ci/browser


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


def build_site(site):
    shutil.copy(ROOT / "docs" / "examples" / "browser.html", site / "index.html")
    shutil.copytree(CACHE / "node_modules" / "pyodide", site / "pyodide")
    for wheel in (CACHE / "wheels").iterdir():  # a folder for each name, whose listing is a page of a simple index
        folder = site / "packages" / wheel.name.partition("-")[0].replace("_", "-")
        folder.mkdir(parents=True)
        shutil.copy(wheel, folder)
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(site / "front.pem")
    build = sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", site / "packages" / "sansmcp"
    subprocess.run([*build, ROOT], check=True)
    # Pyodide's npm package has none of its wheels, so pip's copy of micropip stands in for its own build.
    [micropip] = (site / "packages" / "micropip").iterdir()
    shutil.copy(micropip, site / "pyodide")
    lock = json.loads((lock_file := site / "pyodide" / "pyodide-lock.json").read_text("utf-8"))
    entry = lock["packages"]["micropip"] | {"sha256": hashlib.sha256(micropip.read_bytes()).hexdigest()}
    lock_file.write_text(json.dumps(lock | {"packages": {"micropip": entry}}), "utf-8")


@contextmanager
def serving():
    """Yields the site's folder, its origin, and that of the MCP server."""
    with tempfile.TemporaryDirectory() as folder, listener() as socket:
        build_site(Path(folder))
        with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=folder)) as files:
            page, server = (f"http://127.0.0.1:{each.getsockname()[1]}" for each in (files.socket, socket))
            threading.Thread(target=files.serve_forever, daemon=True).start()
            command = [sys.executable, str(HERE / "cors_server.py"), page]
            try:
                with running(command, {"LISTEN_FD": str(socket.fileno())}, [socket]):
                    yield folder, page, server
            finally:
                files.shutdown()


if __name__ == "__main__":
    with serving() as (_, page, server):
        input(f"Open {page}, and call the tool `order` of {server}/mcp. Enter stops both.")
