"""How soon a host has its tools, with and without `lazy=True`: `lazy_start.py [ROUNDS [SERVERS]]`.

It needs `.ci/install-referees bench`, unless SERVERS is 4 or less. Each start is a fresh process, timed from
`load_config` until it has every server's tools. Its CPU includes the servers'. No tool is called, so no browser starts.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sansmcp-referees"


def published_servers(folder):
    def node(part, program, *args, **env):
        script = CACHE / part / "node_modules/.bin" / program
        return {"command": str(CACHE / "node/bin/node"), "args": [str(script), *args], "env": env}

    def python(part, program, *args):
        return {"command": str(CACHE / part / "bin" / program), "args": args}

    offline = {"CHROME_DEVTOOLS_MCP_NO_USAGE_STATISTICS": "1", "CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS": "1"}
    return {
        "memory": node("servers", "mcp-server-memory", MEMORY_FILE_PATH=f"{folder}/memory.jsonl"),
        "files": node("servers", "mcp-server-filesystem", folder),
        "everything": node("servers", "mcp-server-everything", "stdio"),
        "time": python("mcp-2.3.0", "mcp-server-time"),
        "thinking": node("bench-node", "mcp-server-sequential-thinking"),
        "playwright": node("bench-node", "playwright-mcp"),
        "devtools": node("bench-node", "chrome-devtools-mcp", **offline),
        "sqlite": python("bench-mcp-1", "mcp-server-sqlite", "--db-path", f"{folder}/empty.db"),
        "git": python("bench-python", "mcp-server-git"),
        "excel": python("bench-python", "excel-mcp-server", "stdio"),
    }


def descendants(pid="self"):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [each for file in lists for child in file.read_text().split() for each in (child, *descendants(child))]


def resident(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def cpu_seconds(pid):
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]  # with its ended children's
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def host(folder, lazy):
    began = perf_counter()
    from sansmcp import SyncClientGroup, load_config

    imported = perf_counter()
    servers = load_config(f"{folder}/mcp.json", workspace=folder)
    options = {"catalogue_folder": f"{folder}/catalogues", "errlog": subprocess.DEVNULL, "wait_seconds": 300}
    with SyncClientGroup(servers, lazy=lazy, **options) as group:
        tools, offered = group.tools, perf_counter()
        if failed := [str(each) for each in group.servers.values() if not each.tools]:
            sys.exit("\n".join(failed))
        children = descendants()
        times = [offered - imported, offered - began, sum(map(cpu_seconds, ["self", *children]))]
        figures = [*times, len(tools), len(children), sum(map(resident, children)) / 1e6]
        print(json.dumps([figures, [tool.fingerprint for tool in tools]]))


def main(rounds=5, count=10):
    with tempfile.TemporaryDirectory() as folder:
        # The first start compiles the host's bytecode, as installing a package does. The servers inherit none of this.
        env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}

        def start(how):
            return json.loads(subprocess.check_output([sys.executable, __file__, how, folder], env=env))

        servers = dict([*published_servers(folder).items()][:count])
        Path(folder, "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        _, fingerprints = start("lazy")  # stores the catalogues, and warms the system's caches for the eager starts
        runs = {"eager": [], "lazy": []}
        for how in [*runs] * rounds:
            figures, offered = start(how)
            if offered != fingerprints:
                sys.exit(f"The {how} start offered other tools than the first")
            runs[how].append(figures)
    medians = {how: [median(column) for column in zip(*each, strict=True)] for how, each in runs.items()}
    print(f"| {len(servers)} servers | Seconds | With the import | CPU seconds | Tools | Children | Their MB |")
    for how, row in medians.items():
        cells = [how, *(f"{each:.2f}" for each in row[:3]), *(f"{each:.0f}" for each in row[3:])]
        print(f"| {' | '.join(cells)} |")
    sooner = [medians["eager"][column] / medians["lazy"][column] for column in range(2)]
    print(f"The tools were on offer {sooner[0]:.1f} times sooner, or {sooner[1]:.1f} counting the import")


if __name__ == "__main__":
    if sys.argv[1:2] in (["eager"], ["lazy"]):
        host(sys.argv[2], sys.argv[1] == "lazy")
    else:
        main(*map(int, sys.argv[1:]))
