"""A client on whichever release of the official SDK runs it: `python official_client.py PLAN`.

PLAN is a JSON list of visits. Each has a `url` or a `command`, the tool `calls` to make, and `answers` for any form.
For each visit it prints a line of JSON: the revision, and the text, the forms and the progress of each call.
"""

import json
import sys
from contextlib import asynccontextmanager
from importlib.metadata import version

import anyio
import mcp
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client


@asynccontextmanager
async def connect(visit, elicit):
    if "url" in visit:
        transport = streamable_http_client(visit["url"])
    else:
        transport = stdio_client(StdioServerParameters(command=visit["command"][0], args=visit["command"][1:]))
    if version("mcp").startswith("1."):
        async with transport as (read, write, *_), mcp.ClientSession(read, write, elicitation_callback=elicit) as old:
            yield old, (await old.initialize()).protocolVersion
    else:
        async with mcp.Client(transport, elicitation_callback=elicit) as client:
            yield client, client.protocol_version


async def run(visit):
    calls = []

    async def elicit(context, params):
        calls[-1]["forms"].append(params.message)
        wanted = params.model_dump(by_alias=True)["requestedSchema"]["properties"]
        content = {name: value for name, value in visit["answers"].items() if name in wanted}
        return mcp.types.ElicitResult(action="accept", content=content)

    async def note(progress, total, message):
        calls[-1]["progress"].append(progress)

    async with connect(visit, elicit) as (client, revision):
        await client.list_tools()
        for name, arguments in visit["calls"]:
            calls.append({"forms": [], "progress": []})
            result = await client.call_tool(name, arguments, progress_callback=note)
            calls[-1]["text"] = "\n".join(block.text for block in result.content)
    print(json.dumps({"revision": revision, "calls": calls}), flush=True)


if __name__ == "__main__":
    for each in json.loads(sys.argv[1]):
        anyio.run(run, each)
