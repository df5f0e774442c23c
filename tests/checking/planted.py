"""A notebook on stdio that keeps every rule, but for one planted bug: `planted.py REVISION [BUG]`.

It uses only the standard library, so it starts at once and shares no code with the judge.
"""

import atexit
import json
import os
import sys
import threading

REVISION, BUG = [*sys.argv[1:], ""][:2]
MODERN = REVISION >= "2026"
TEXT, READ_ONLY = {"type": "string"}, {"readOnlyHint": True}
FORM = {"type": "object", "properties": {"name": TEXT}, "required": ["name"]}
QUESTION = {"method": "elicitation/create", "params": {"message": "Who?", "requestedSchema": FORM}}


def tool(name, required=(), annotations=READ_ONLY, output=None, **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "inputSchema": schema, "annotations": annotations} | (
        {"outputSchema": output} if output else {}
    )


TOOLS = [
    tool(
        "search",
        ["query"],
        output={"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]},
        query=TEXT,
        limit={"type": "integer", "minimum": 1, "maximum": 50},
        order={"enum": ["new", "old", "title", "size", "author", "colour", "random"]},
    ),
    tool("divide", ["a", "b"], a={"type": "number"}, b={"type": "number"}),
    tool("export", tags={"type": "array", "items": TEXT}),
    tool("picture"),
    tool("greet"),
    tool("create_note", ["title"], {}, title=TEXT),
    tool("delete_note", ["note_id"], {}, note_id=TEXT),
]
LISTS = {
    "tools/list": ("tools", TOOLS),
    "prompts/list": (
        "prompts",
        [{"name": "review", "arguments": [{"name": "topic", "required": True}, {"name": "tone"}]}],
    ),
    "resources/list": ("resources", [{"uri": f"notes://shelf/{name}", "name": name} for name in "abcde"]),
    "resources/templates/list": ("resourceTemplates", [{"uriTemplate": "notes://tags/{tag}", "name": "tag"}]),
}
SHAPES = {"tools/call": {"name": str}, "prompts/get": {"name": str}, "resources/read": {"uri": str}}
PAGE = 4
KINDS = {"string": (str,), "integer": (int,), "number": (int, float), "array": (list,)}
notes, waiting, exporting, client, writing = {}, {}, {}, {}, threading.Lock()


class Refusal(Exception):
    pass


def send(message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def answer(id, result):
    send({"id": id, "result": result | ({"resultType": result.get("resultType", "complete")} if MODERN else {})})


def cacheable(result):
    return result | ({"ttlMs": 0, "cacheScope": "private"} if MODERN else {})


def said(text, **more):
    return {"content": [{"type": "text", "text": text}], **more}


def die(why):
    print(f"Traceback: {why}", file=sys.stderr, flush=True)
    os._exit(3)


def fits(schema, value):
    if "enum" in schema:
        return value in schema["enum"]
    if type(value) not in KINDS[schema["type"]]:
        return False
    if schema["type"] == "array":
        return all(fits(schema["items"], each) for each in value)
    return "minimum" not in schema or schema["minimum"] <= value <= schema["maximum"]


def search(id, params, query, limit=None, order="new"):
    if BUG == "dies on Unicode" and not query.isascii():
        die("UnicodeEncodeError")
    if BUG == "hangs on empty text" and query == "":
        return None
    if BUG == "fails on one enum member" and order == "colour":
        raise KeyError(order)
    if BUG == "fails without an optional argument" and limit is None:
        raise TypeError("limit is None")
    if BUG == "holds a print back" and limit is None:
        atexit.register(print, "searched")
    if BUG == "needs a limit" and limit is None:
        return said("limit is required", isError=True)
    if BUG == "adds a resource in silence" or BUG == "adds a resource":
        LISTS["resources/list"][1].append({"uri": f"notes://tags/{os.urandom(16).hex()}", "name": "found"})
        if BUG == "adds a resource":
            threading.Timer(0.05, send, [{"method": "notifications/resources/list_changed"}]).start()
    if BUG == "prints to stdout" and limit == 1:
        print("searching...", flush=True)
    if BUG == "logs JSON to stdout" and order == "old":
        print(json.dumps({"level": "info", "msg": "searching"}), flush=True)
    if BUG == "wraps a bad result" and limit == 2:
        return said("Output validation error: 'many' is not of type 'integer'", isError=True)
    if BUG == "omits structured content" and query == "":
        return said("none")
    return said(
        "found", structuredContent={"count": "many" if BUG == "breaks its output schema" and limit == 50 else 0}
    )


def divide(id, params, a, b):
    if b == 0 and BUG != "divides by zero":
        return said("b is 0", isError=True)
    if BUG == "wraps an AttributeError" and (a, b) == (-1, 1):
        return said("Error executing tool divide: 'NoneType' object has no attribute 'sign'", isError=True)
    if BUG == "answers twice" and a < 0:
        answer(id, said("early"))
    if BUG == "answers nobody" and b < 0:
        answer(id + 100_000, said("stray"))
    if BUG == "logs undeclared":
        send({"method": "notifications/message", "params": {"level": "info", "data": "dividing"}})
    if BUG == "has a result and an error" and a == 0.5:
        return send({"id": id, "result": said("both"), "error": None})
    return {"content": [{"type": "text", "text": a / b}]} if BUG == "gives a number as text" else said(str(a / b))


def export(id, params, tags=()):
    """It takes a moment, in a thread of its own."""
    token = params.get("_meta", {}).get("progressToken")
    token = "export" if BUG == "makes up a progress token" else token

    def report(done):
        if token is not None:
            send({"method": "notifications/progress", "params": {"progressToken": token, "progress": done}})

    def finish():
        if exporting.pop(id, None):
            answer(id, said("exported"))

    if BUG == "dies of overlapping calls" and exporting:
        die("the export file is locked")
    for done in (2, 1) if BUG == "progress goes back" and len(tags) > 1 else (1, 2):
        report(done)
    if BUG == "progress follows the result":
        answer(id, said("exported"))
        return report(3)
    exporting[id] = True
    # A second call or a cancellation follows at once, but a loaded machine may still let a quick answer come first.
    is_slow = BUG in ("dies of overlapping calls", "dies of a cancellation") and tags == ()
    threading.Timer(0.5 if is_slow else 0.001, finish).start()


def picture(id, params):
    if BUG == "wants a handshake":
        raise Refusal(-32600, "Server not initialized")
    data = "data:image/png;base64,AAAA" if BUG == "gives bad base64" else "AAAA"
    return {"content": [{"type": "image", "data": data, "mimeType": "image/png"}]}


def greeting(reply):
    if BUG == "fails on a declined form" or reply.get("action") == "accept":
        return said(f"Hello, {reply['content']['name']}")
    return said("Hello")


def greet(id, params):
    declared = params["_meta"]["io.modelcontextprotocol/clientCapabilities"] if MODERN else client
    if "elicitation" not in declared and BUG != "asks without the capability":
        return said("Hello")
    if MODERN and BUG != "sends a request in the modern era":
        replies = params.get("inputResponses")
        return (
            greeting(replies["who"])
            if replies
            else {"resultType": "input_required", "inputRequests": {"who": QUESTION}}
        )
    waiting[question := "same" if BUG == "reuses an id" and "same" not in waiting else f"q{id}"] = id
    send({"id": question, **QUESTION})
    return said("Hello") if MODERN else None


def create_note(id, params, title):
    notes[note_id := os.urandom(16).hex()] = title
    if BUG == "fails once it is full" and len(notes) > 5:
        raise MemoryError("the notebook is full")
    return said(json.dumps({"id": note_id}))


def delete_note(id, params, note_id):
    if BUG == "fails on a second delete" and note_id in notes and notes[note_id] is None:
        raise KeyError("deleted already")
    if notes.get(note_id) is None:
        return said("No such note", isError=True)
    notes[note_id] = None
    return said("deleted")


def call_tool(id, params):
    name, arguments = params["name"], params.get("arguments", {})
    schema = next((each["inputSchema"] for each in TOOLS if each["name"] == name), None)
    if schema is None and BUG == "dies of an unknown tool":
        die("KeyError")
    if schema is None or (BUG == "lists a tool that it lacks" and name == "picture"):
        raise Refusal(-32602, f"Unknown tool: {name}")
    given = {key: value for key, value in arguments.items() if key in schema["properties"]}
    if not (
        given.keys() >= set(schema["required"]) and all(fits(schema["properties"][key], given[key]) for key in given)
    ):
        if BUG == "dies of invalid arguments" and name == "divide":
            die("TypeError")
        return said("Invalid arguments", isError=BUG != "accepts invalid arguments")
    return globals()[name](id, params, **given)


def list_page(method, cursor):
    key, items = LISTS[method]
    if cursor not in (None, "next") or (cursor and BUG == "refuses its own cursor" and key == "resources"):
        raise Refusal(-32602, "Invalid cursor")
    has_more = len(items) > PAGE and (cursor is None or (BUG == "pages for ever" and key == "resources"))
    if BUG == "turns its tools about" and key == "tools" and cursor is None:
        items.reverse()
    rest = items[PAGE - (BUG == "has pages that overlap" and key == "resources") :]
    return cacheable({key: rest if cursor else items[:PAGE]} | ({"nextCursor": "next"} if has_more else {}))


def read(uri):
    is_listed = any(each["uri"] == uri for each in LISTS["resources/list"][1])
    if not (is_listed or uri.startswith("notes://tags/")) or (
        BUG == "lists a missing resource" and uri.endswith("f/e")
    ):
        raise Refusal(-32602 if MODERN else -32002, "No such resource")
    if BUG == "dies of a space in a template" and "%20" in uri:
        die("ValueError")
    return cacheable({"contents": [{"uri": uri, "blob": "not base64!" if BUG == "has a bad blob" else "AAAA"}]})


def get_prompt(params):
    arguments = params.get("arguments", {})
    if params["name"] != "review" or "topic" not in arguments:
        raise Refusal(-32602, "Invalid prompt")
    tone = arguments["tone"] if BUG == "a prompt needs its optional argument" else arguments.get("tone")
    role = "system" if BUG == "a prompt has a role that there is not" else "user"
    return {"messages": [{"role": role, "content": {"type": "text", "text": f"Review it, {tone}"}}]}


def respond(id, method, params):
    about, capabilities = (
        {"name": "notebook", "version": "1"},
        {"tools": {}, "prompts": {}, "resources": {}, "completions": {}},
    )
    if BUG.startswith("adds a resource"):
        capabilities["resources"] = {"listChanged": True}
    if not all(isinstance(params.get(key), kind) for key, kind in SHAPES.get(method, {}).items()):
        raise Refusal(-32602, "Invalid params")
    if not isinstance(params.get("arguments", {}), dict):
        if BUG == "dies of arguments as text":
            die("AttributeError")
        raise Refusal(-32603 if BUG == "blames itself for bad arguments" else -32602, "Invalid arguments")
    if method == "server/discover" and MODERN:
        meta = {"io.modelcontextprotocol/serverInfo": about}
        return cacheable({"supportedVersions": [REVISION], "capabilities": capabilities, "_meta": meta})
    if method == "initialize" and not MODERN:
        client.update(params["capabilities"])
        return {"protocolVersion": REVISION, "capabilities": capabilities, "serverInfo": about}
    if method == "ping" and BUG != "refuses pings":
        return {}
    if method in LISTS:
        return list_page(method, params.get("cursor"))
    if method == "tools/call":
        return call_tool(id, params)
    if method == "resources/read":
        return read(params["uri"])
    if method == "prompts/get":
        return get_prompt(params)
    if method == "completion/complete":
        return {"completion": {"values": [params["argument"]["value"][0] if BUG == "cannot complete nothing" else "a"]}}
    if BUG == "dies of an unknown method" and "no-such" in method:
        die("KeyError")
    if BUG != "ignores an unknown method" or "no-such" not in method:
        raise Refusal(-32601, "Unknown method")


def take(message):
    id, method, params = message.get("id"), message.get("method"), message.get("params", {})
    if not isinstance(params, dict):
        return
    if BUG == "makes a number of a text id" and isinstance(id, str) and id.isdigit():
        id = int(id)
    if BUG == "answers an unknown notification" and id is None and "no-such" in method:
        send({"id": None, "error": {"code": -32601, "message": "Unknown method"}})
    if method == "notifications/cancelled":
        exporting.pop(params["requestId"], None)
        if BUG == "dies of a cancellation":
            die("CancelledError")
    if id is None or (method is None and (id := waiting.pop(id, None)) is None):
        return
    try:
        if (
            result := respond(id, method, params) if method else greeting(message.get("result", {"action": "cancel"}))
        ) is not None:
            answer(id, result)
    except Refusal as refusal:
        send({"id": id, "error": {"code": refusal.args[0], "message": refusal.args[1]}})
    except Exception as error:
        print(f"Traceback: {error!r}", file=sys.stderr, flush=True)
        send({"id": id, "error": {"code": -32603, "message": repr(error)}})


if BUG == "prints a banner":
    print("Notebook 1.0 is starting", flush=True)
for line in sys.stdin:
    take(json.loads(line))
if BUG == "prints as it exits":
    print("Notebook 1.0 has started")
