"""A binding that sends each message as a line, and a blank line whenever it has sent nothing for 30 seconds.

python heartbeat_binding.py /run/bookshop.sock
"""

import json
import sys
from collections import deque

from sansmcp import SyncClient
from sansmcp_core import KILL, ConnectionClosedError, Ended, Envelope, LimitError, Owner, Port, Received, Unix, Writable

QUIET_SECONDS = 30


class KeptAlive:
    reopens = True  # `open` may follow `close`, so the client can connect again after a loss

    def __init__(self, target):
        self.target = target

    def open(self, port: Port, owner: Owner):
        self.port, self.owner = port, owner
        self.unread = bytearray()
        self.unsent: deque[bytes] = deque()
        self.has_room = False
        self.channel = port.open(self.target, self.handle)
        self.timer = port.after(QUIET_SECONDS, self.write)

    def send(self, envelope: Envelope):
        self.write(json.dumps(envelope.message).encode())

    def close(self):
        self.timer.cancel()
        self.port.close(self.channel, KILL)

    def write(self, line=b""):
        self.unsent.append(line + b"\n")
        self.flush()
        self.timer.cancel()
        self.timer = self.port.after(QUIET_SECONDS, self.write)

    def flush(self):
        while self.unsent and self.has_room:  # messages wait here while the server is not reading
            self.port.write(self.channel, self.unsent.popleft())

    def handle(self, news):
        match news:
            case Writable(_, ready):
                self.has_room = ready
                self.owner.connected()
                self.flush()
            case Received(_, data):
                self.read(data)
            case Ended(_, reason):
                self.owner.lost(ConnectionClosedError(f"The connection ended: {reason or 'the server hung up'}"))

    def read(self, data):
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self.unread = bytes(self.unread + end), bytearray()
            self.owner.deliver(line)
        self.unread += rest
        if len(self.unread) > self.port.limits.max_message_bytes:
            self.owner.lost(LimitError("The server sent a line that is too long"))


if __name__ == "__main__":
    with SyncClient(KeptAlive(Unix(sys.argv[1]))) as client:
        for tool in client.iter_tools():
            print(tool.name)
