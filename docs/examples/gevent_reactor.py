"""sansmcp on gevent's hub: python gevent_reactor.py search_books '{"query": "dune"}' sansmcp demo"""

import json
import sys
from contextlib import closing
from functools import partial

from gevent import get_hub, monkey, queue, spawn  # type: ignore  # it has no type hints

import sansmcp


class GeventReactor(sansmcp.Reactor):
    """The hub only queues callbacks. The greenlet that calls `run` runs them, since some wait, as to start a child."""

    def __init__(self):
        self.loop, self.due, self.watchers = get_hub().loop, queue.Queue(), {}
        self.stop = partial(self.due.put, None)

    def run(self):
        with closing(self.loop.async_()) as keep_alive:  # or gevent gives up when only another thread could wake it
            keep_alive.start(lambda: None)
            for callback in iter(self.due.get, None):
                callback()

    def call_soon(self, callback):
        self.loop.run_callback_threadsafe(self.due.put, callback)

    def call_at(self, when, callback):
        timer, wanted = self.loop.timer(max(0, when - self.now())), [callback]

        def cancel():
            timer.close()
            wanted.clear()  # it may be queued already

        timer.start(self.due.put, lambda: timer.close() or (wanted and callback()), update=True)
        return cancel

    def watch(self, fd, on_readable, on_writable):
        for event, callback in (1, on_readable), (2, on_writable):
            if old := self.watchers.pop((fd, event), None):
                old.close()
            if callback:
                self.watchers[fd, event] = self.loop.io(fd, event)
                self.arm((fd, event), self.watchers[fd, event], callback)

    def arm(self, key, watcher, callback):
        def ready():
            if self.watchers.get(key) is watcher:
                self.arm(key, watcher, callback)
                callback()

        watcher.start(lambda: (watcher.stop(), self.due.put(ready)))


if __name__ == "__main__":
    monkey.patch_all()
    tool, arguments, command, *args = sys.argv[1:]
    spawn((reactor := GeventReactor()).run)
    with sansmcp.SyncClient(sansmcp.StdioServerParameters(command, args), reactor=reactor) as client:
        print(client.call_tool(tool, json.loads(arguments)).text)
