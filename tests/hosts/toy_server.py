"""A stdio server that misbehaves on request, and starts in milliseconds.

With GATE set it answers nothing until that file exists. While the file BROKEN exists it dies as it starts.
It writes SAY to its standard error as it starts, and describes each tool with the text of the file ABOUT.
It is of the handshake era unless LISTEN says what to do with a subscription: "end", "ignore", "refuse" or "die".
"""

import json
import os
import sys
import time

tools = ["pid", "crash", "hang", "grow"]
bare = os.environ.get("BARE")  # it declares no tools, and may "refuse" to list them
listen, subscriptions = os.environ.get("LISTEN"), []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name, arguments):
    if name == "crash":
        print(os.environ.get("KEY", ""), file=sys.stderr)
        sys.exit(3)
    if name == "grow":
        tools.append(arguments["name"])
        if not listen:
            send(method="notifications/tools/list_changed")
        elif subscriptions:  # without a word of the change
            send(id=subscriptions.pop(), result={"resultType": "complete"})
    return {"content": [{"type": "text", "text": str(os.getpid()) if name == "pid" else name}]}


print(os.environ.get("SAY", ""), end="", file=sys.stderr, flush=True)
with open(os.environ.get("ABOUT", os.devnull)) as file:
    about = {"description": said} if (said := file.read()) else {}
if os.path.exists(os.environ.get("BROKEN", "")):
    sys.exit(f"bad key {os.environ.get('KEY')}")
while "GATE" in os.environ and not os.path.exists(os.environ["GATE"]):
    time.sleep(0.01)
for line in sys.stdin:
    request = json.loads(line)
    method, params = request["method"], request.get("params", {})
    if "id" not in request or params.get("name") == "hang":
        continue
    if method == "subscriptions/listen" and listen != "refuse":
        if listen == "die":
            sys.exit("it was told that nothing is announced")
        if listen == "end":
            subscriptions.append(request["id"])
            meta = {"io.modelcontextprotocol/subscriptionId": request["id"]}
            send(method="notifications/subscriptions/acknowledged", params={**params, "_meta": meta})
        continue
    if method == "server/discover" and listen:
        result = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {"listChanged": listen != "die"}}}
    elif method == "initialize":  # like many, it does not admit to announcing changes
        info = {"name": "toy", "version": "1"}
        result = {"protocolVersion": "2025-06-18", "capabilities": {} if bare else {"tools": {}}, "serverInfo": info}
        result["instructions"] = "Play nicely."
    elif method == "tools/list" and bare != "refuse":
        result = {"tools": [{"name": name, "inputSchema": {"type": "object"}, **about} for name in tools]}
        if "RESTLESS" in os.environ:
            send(method="notifications/tools/list_changed")
    elif method == "tools/call":
        result = call(params["name"], params["arguments"])
    else:
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})
        continue
    send(
        id=request["id"],
        result=result | ({"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} if listen else {}),
    )
