"""`compat` in the libraries that take the official SDK's session, and with mcp 1.x."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.compat.libraries import IMAGE
from tests.referees import installed

HERE = Path(__file__).parent
SOURCES = os.pathsep.join(str(HERE.parents[1] / folder) for folder in ("core", "adapters"))
QUIET = {"LANGSMITH_TRACING": "false", "OTEL_SDK_DISABLED": "true", "DO_NOT_TRACK": "1"}


def run(part, tmp_path, *arguments):
    environment = os.environ | QUIET | {"PYTHONPATH": SOURCES, "DSPY_CACHEDIR": str(tmp_path)}
    command = [installed(part) / "bin" / "python", *arguments]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


# `agents` has mcp 2.x. langchain-mcp-adapters requires 1.x.
@pytest.mark.parametrize(
    ("library", "part"),
    [("anthropic", "agents"), ("genai", "agents"), ("dspy", "agents-on-mcp-1"), ("langchain", "agents-on-mcp-1")],
)
def test_the_model_sees_an_image_and_a_failure(library, part, tmp_path):
    image, failure = json.loads(run(part, tmp_path, HERE / "libraries.py", library))
    assert image == IMAGE and "It is fireproof" in failure


ON_1X = """
import asyncio, datetime, sys
import mcp, sansmcp
from sansmcp import compat

async def main():
    demo = mcp.StdioServerParameters(command=sys.argv[1], args=["demo"])
    async with compat.stdio_client(demo) as streams, mcp.ClientSession(*streams) as session:
        await session.initialize()
        print(len((await session.list_tools()).tools) > 0)
    server = sansmcp.MCPServer("slow")
    server.tool(name="wait")(wait)
    async with sansmcp.Client(server) as client:
        try:
            await compat.session(client).call_tool("wait", {}, datetime.timedelta(milliseconds=1))
        except mcp.McpError as error:
            print(error.error.code)
    try:
        compat.Client
    except ImportError as error:
        print("compat.session" in str(error))

async def wait() -> str:
    await asyncio.Event().wait()

asyncio.run(main())
"""


def test_transports_and_errors_take_the_form_of_1x(tmp_path):
    assert run("agents-on-mcp-1", tmp_path, "-c", ON_1X, "sansmcp").split() == ["True", "408", "True"]


NOT_AN_OBJECT = """
import asyncio
import sansmcp
from sansmcp import compat
from sansmcp.testing import ScriptedServer, steps

async def main():
    texts = "Found two", "[1,2]"
    replies = [steps.Reply({"content": [{"type": "text", "text": t}], "structuredContent": [1, 2]}) for t in texts]
    async with sansmcp.Client(ScriptedServer(script=replies)) as client:
        for _ in texts:
            print(*(block.text for block in (await compat.session(client).call_tool("echo", {})).content), sep="|")

asyncio.run(main())
"""


def test_structured_content_that_1x_cannot_hold_is_given_as_text(tmp_path):
    assert run("agents-on-mcp-1", tmp_path, "-c", NOT_AN_OBJECT).splitlines() == ["Found two|[1, 2]", "[1,2]"]
