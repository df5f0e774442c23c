"""What a bridge from stdio to HTTP costs, beside others: `bridges.py [ROUNDS [CALLS]]`. Linux only.

One client of the handshake era calls the stub server through each, a call at a time. The bridges take turns, after
WARM_UP rounds in which a compiler can do its work. CPU is the median of the rounds, and memory is the peak.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[1]))
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
WARM_UP = 3
OFFLINE = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_SHOW_SERVER_BANNER": "false", "FASTMCP_TELEMETRY_MODE": "off"}


def commands(url):
    """Each bridge's command, and the share of the calls that it is given, so that the slowest holds nobody up."""
    from tests.referees import node

    return {
        "sansmcp serve": ([sys.executable, "-m", "sansmcp", "serve", url], 1),
        "mcp-remote": ([*node("mcp-remote", "mcp-remote"), url, "--transport", "http-only"], 1),
        "fastmcp run": ([Path(sys.executable).with_name("fastmcp"), "run", url, "--transport", "stdio"], 0.02),
    }


class Bridged:
    def __init__(self, process):
        self.process, self.ids = process, count()
        info = {"name": "bench", "version": "1"}
        self.request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=info)
        self.send({"method": "notifications/initialized"})
        self.request("tools/list")

    def send(self, message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def request(self, method, **params):
        self.send({"id": (id := next(self.ids)), "method": method, "params": params})
        while (reply := json.loads(self.process.stdout.readline())).get("id") != id:
            pass
        return reply["result"]

    def cost(self, calls):
        began = self.cpu()
        for number in range(calls):
            result = self.request("tools/call", name="echo", arguments={"text": f"call {number}"})
            assert result["content"][0]["text"] == f"call {number}", result
        return (self.cpu() - began) / calls

    def cpu(self):
        """Seconds, of all its threads. This is the clock that clock_getcpuclockid(3) gives on Linux."""
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def peak(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def main(rounds="9", calls="1000"):
    with ExitStack() as stack:
        stub = stack.enter_context(subprocess.Popen([sys.executable, HERE / "stub.py", "http"], **PIPES))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        env = os.environ | OFFLINE | dict.fromkeys(["MCP_REMOTE_CONFIG_DIR", "XDG_DATA_HOME"], folder)
        bridges, costs = {}, {}
        for name, (command, share) in commands(f"http://127.0.0.1:{int(stub.stdout.readline())}/json").items():
            process = stack.enter_context(subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL, **PIPES))
            stack.callback(process.terminate)
            bridges[name], costs[name] = (Bridged(process), max(1, round(int(calls) * share))), []
        for _ in range(WARM_UP + int(rounds)):
            for name, (bridge, its_calls) in bridges.items():
                costs[name].append(bridge.cost(its_calls))
        print("| Bridge | CPU for a call, µs | Peak memory, MiB |")
        for name, (bridge, _) in bridges.items():
            print(f"| {name} | {median(costs[name][WARM_UP:]) * 1e6:,.0f} | {bridge.peak():.0f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
