"""One measurement in a fresh process: `worker.py FUNCTION SECONDS ARGUMENT...` prints a JSON object of figures."""

import json
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from itertools import count
from time import perf_counter, process_time

from workloads import WORKLOADS, target

# driver: the package, and the event loop
DRIVERS = {
    "sansmcp": ("sansmcp", "asyncio"),
    "trio": ("sansmcp", "trio"),
    "httpx2": ("sansmcp", "asyncio"),
    "sync": ("sansmcp", None),
    "mcp": ("mcp", "asyncio"),
    "fastmcp": ("fastmcp", "asyncio"),
    "floor": ("floor", "asyncio"),
}


def run(driver, function, *arguments):
    loop = import_module(DRIVERS[driver][1])
    return loop.run(function, *arguments) if loop.__name__ == "trio" else loop.run(function(*arguments))


async def together(driver, function, callers):
    if driver != "trio":
        return await import_module("asyncio").gather(*(function() for _ in range(callers)))
    async with import_module("trio").open_nursery() as nursery:
        for _ in range(callers):
            nursery.start_soon(function)


@asynccontextmanager
async def connect(driver, transport, port=None, **options):
    library = import_module(DRIVERS[driver][0])
    server = target(library, transport, port, **options)
    async with AsyncExitStack() as stack:
        if driver == "httpx2" and transport != "stdio":
            borrowed = await stack.enter_async_context(import_module("httpx2").AsyncClient())
            server = library.streamable_http_client(server, http_client=borrowed)
        yield await stack.enter_async_context(library.Client(server))


async def cost_of(driver, client, workload, seconds):
    """Microseconds of this process's CPU for each step, after one step a caller to warm up."""
    numbers = count()

    async def caller():
        while True:
            number = next(numbers)
            assert workload.holds(await workload.call(client, number), number)
            if perf_counter() >= until:
                return

    until = 0
    await together(driver, caller, workload.callers)
    numbers, began, until = count(), process_time(), perf_counter() + seconds
    await together(driver, caller, workload.callers)
    return (process_time() - began) / next(numbers) * 1e6


def blocking_cost_of(port, workload, seconds):
    from concurrent.futures import ThreadPoolExecutor

    import sansmcp

    def caller(until):
        while True:
            number = next(numbers)
            assert workload.holds(workload.call(client, number), number)
            if perf_counter() >= until:
                return

    with sansmcp.SyncClient(target(sansmcp, workload.transport, port)) as client:
        client.list_tools()
        with ThreadPoolExecutor(workload.callers) as pool:
            for duration in (0, seconds):
                numbers, began = count(), process_time()
                list(pool.map(caller, [perf_counter() + duration] * workload.callers))
        return (process_time() - began) / next(numbers) * 1e6


def kib(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field))


def cpu(seconds, driver, port):
    """Prints the cold start, then a figure for each workload that is named on standard input.

    The cold start is all that this process has spent on the interpreter, import and one call.
    """
    first = WORKLOADS["http-json"]

    async def start():
        async with connect(driver, "json", port) as client:
            assert first.holds(await first.call(client, 0), 0)

    async def measure(workload):
        async with connect(driver, workload.transport, port) as client:
            await client.list_tools()
            return await cost_of(driver, client, workload, seconds)

    if driver == "sync":
        import sansmcp

        with sansmcp.SyncClient(target(sansmcp, "json", port)) as client:
            assert first.holds(first.call(client, 0), 0)
    else:
        run(driver, start)
    print(json.dumps({"cold-start": process_time() * 1e6, "cold-MiB": kib("VmHWM") / 1024}), flush=True)
    for name in map(str.strip, sys.stdin):
        try:
            workload = WORKLOADS[name]
            figure = blocking_cost_of(port, workload, seconds) if driver == "sync" else run(driver, measure, workload)
        except Exception:
            if not (driver in ("mcp", "fastmcp") and name.startswith("sse-")):  # they refuse a large event
                raise
            figure = None
        print(json.dumps({name: figure}), flush=True)


def peak(seconds, driver, port, name):
    """How far one large result raises the peak of resident memory, as a multiple of its size."""

    async def measure(workload):
        async with connect(driver, workload.transport, port) as client:
            await client.list_tools()
            before = kib("VmRSS")
            result = await workload.call(client, 0)
            return {name: (kib("VmHWM") - before) * 1024 / len(result.content[0].text)}

    return run(driver, measure, WORKLOADS[name])


def memory(seconds, driver):
    """Client and server are in one process, so the figure holds both."""

    async def echo(text: str) -> str:
        return text

    async def measure(server):
        server.tool()(echo)
        async with import_module(driver).Client(server) as client:
            return await cost_of(driver, client, WORKLOADS["stdio"], seconds)

    servers = {"its own server": import_module("mcp.server" if driver == "mcp" else driver).MCPServer("echo")}
    servers["the official server"] = import_module("mcp.server").MCPServer("echo")
    return {name: run(driver, measure, server) for name, server in servers.items()}


def core(seconds):
    """A `Session` on stdio with no I/O. The time of the stub's part is left out."""
    import stub

    from sansmcp_core import Open, Process, Received, Session, Stdio, Writable, Write, requests

    session, messages, spent = Session(Stdio(Process(["stub"]))), 0, 0.0
    while not messages or spent < seconds:
        began = perf_counter()
        call = session.submit(requests.call_tool("echo", {"text": "hello"}), 0)
        while output := session.poll():
            if type(output) is Open:
                session.handle(Writable(output.channel), 0)
            elif type(output) is Write:
                paused = perf_counter()
                reply = stub.answer(output.data) + b"\n"
                began += perf_counter() - paused
                session.handle(Received(output.channel, reply), 0)
        assert call.result().content[0].text == "hello"
        if session.server and messages:
            spent += perf_counter() - began
        messages += 2
    return {"messages a second": (messages - 2) / spent}


def latency(seconds, driver, *server):
    """Wall-clock microseconds for one call at a time to a real server: a URL, or a command."""
    from statistics import quantiles

    async def measure():
        library, waits = import_module(driver), []
        where = (
            server[0] if "://" in server[0] else library.StdioServerParameters(command=server[0], args=list(server[1:]))
        )
        async with library.Client(where) as client:
            await client.list_tools()
            await client.call_tool("echo", {"text": "warm"})
            until = perf_counter() + seconds * 10
            while (began := perf_counter()) < until or len(waits) < 2:
                assert (await client.call_tool("echo", {"text": "hi"})).content[0].text == "hi"
                waits.append((perf_counter() - began) * 1e6)
        cuts = quantiles(waits, n=100, method="inclusive")
        return {"median": cuts[49], "99th percentile": cuts[98]}

    return run(driver, measure)


def growth(seconds, driver, what, size):
    """Microseconds of CPU for each of `size` items."""
    import asyncio

    import sansmcp

    async def calls():
        """Longer for more callers, so that starting each one is the same share at every size."""
        async with connect(driver, "stdio") as client:
            return await cost_of(driver, client, WORKLOADS["stdio"]._replace(callers=size), seconds * size / 500)

    async def tools():
        listing = WORKLOADS["list-200"]._replace(holds=lambda result, _: len(result.tools) == size)
        async with connect(driver, "stdio", tools=size) as client:
            return await cost_of(driver, client, listing, seconds * 3) / size

    async def servers():
        """Connect, list 10 tools, call one, and close."""
        for many in (1, size):  # the first loads the code
            began = process_time()
            async with sansmcp.ClientGroup({f"s{n}": target(sansmcp, "stdio", tools=10) for n in range(many)}) as group:
                await group.wait()
                echoes = [tool.name for tool in group.tools if tool.name.endswith("echo")]
                assert len(echoes) == many
                await asyncio.gather(*(group.call_tool(name, {"text": "hi"}) for name in echoes))
        return (process_time() - began) / size * 1e6

    size = int(size)
    measure = {"calls": calls, "tools": tools, "servers": servers}[what]
    return {f"{what}, {driver}": asyncio.run(measure())}


if __name__ == "__main__":
    name, seconds, *arguments = sys.argv[1:]
    if figures := globals()[name](float(seconds), *arguments):
        print(json.dumps(figures))
