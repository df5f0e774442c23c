"""The core over HTTP, on plain sockets: calls one tool and prints its text.

The core writes and parses the HTTP, and decides when to open a connection, use it again or close it. For brevity,
this driver blocks while it connects and writes, and has no TLS. selectors_loop.py shows how to write without blocking.

python http_loop.py search_books '{"query": "dune"}' http://127.0.0.1:8000/mcp
"""

import json
import socket
import sys
from contextlib import suppress
from select import select
from time import monotonic

import sansmcp_core as core


def call_once(url, request):
    session = core.Session(core.Streamable(url))
    call = session.submit(request, monotonic())
    sockets: dict[int, socket.socket] = {}  # by channel

    def report(news):
        session.handle(news, monotonic())

    def end(channel, reason=None):
        sockets.pop(channel).close()
        report(core.Ended(channel, reason))

    def read(channel):
        try:
            data = sockets[channel].recv(65536)
        except OSError as error:
            return end(channel, str(error))
        report(core.Received(channel, data))
        if not data:
            end(channel)

    while True:
        match session.poll():
            case core.Open(channel, core.Tcp(host, port, tls=False)):
                try:
                    sockets[channel] = socket.create_connection((host, port), timeout=30)
                    report(core.Writable(channel))
                except OSError as error:
                    report(core.Ended(channel, str(error)))
            case core.Open(channel):
                report(core.Ended(channel, "this driver has no TLS"))
            case core.Write(channel, data) if channel in sockets:  # it may have just ended
                with suppress(ConnectionError):  # the next read tells of it
                    sockets[channel].sendall(data)
            case core.Close(channel) if channel in sockets:
                end(channel)
            case core.Finished():
                session.close(monotonic())
            case core.Closed():
                return call.result()
            case None:
                wait = session.deadline and max(0, session.deadline - monotonic())
                ready = select(list(sockets.values()), [], [], wait)[0]
                for channel in [number for number in sockets if sockets[number] in ready]:
                    read(channel)
                report(core.Tick())


if __name__ == "__main__":
    tool, arguments, url = sys.argv[1:]
    print(call_once(url, core.requests.call_tool(tool, json.loads(arguments))).text)
