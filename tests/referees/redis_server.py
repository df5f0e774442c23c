"""The real `redis-server`, on loopback, which a test can kill and start again."""

import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager

import pytest

from .listening import START_SECONDS


class RedisServer:
    def __init__(self, folder, port, bus_port=None):
        self.address = f"127.0.0.1:{port}"
        self.url = f"redis://{self.address}/0"
        self.process = None
        self.port, self.bus_port = port, bus_port  # only a node of a cluster has the second
        self._folder = folder

    def start(self):
        """With what it held before, since each write is logged before it is answered."""
        import redis

        settings = {"bind": "127.0.0.1", "port": self.port, "dir": self._folder, "save": ""}
        settings |= {"appendonly": "yes", "appendfsync": "always"}
        if self.bus_port:
            settings |= {"cluster-enabled": "yes", "cluster-port": self.bus_port}
        argv = [word for name, value in settings.items() for word in (f"--{name}", str(value))]
        self.process = subprocess.Popen(["redis-server", *argv], stdin=subprocess.DEVNULL)
        give_up = time.monotonic() + START_SECONDS
        with redis.Redis.from_url(self.url) as client:
            while True:
                try:
                    return client.dbsize()
                except redis.ConnectionError:
                    assert self.process.poll() is None and time.monotonic() < give_up, "redis-server did not start"
                    time.sleep(0.02)

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()


@contextmanager
def _reserved_port():
    """It cannot inherit a socket. One that is bound and does not listen keeps the port from going to anyone else."""
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@contextmanager
def redis_server(in_cluster=False):
    pytest.importorskip("redis")
    if shutil.which("redis-server") is None:
        pytest.skip("redis-server is not installed")
    with _reserved_port() as port, _reserved_port() as bus_port, tempfile.TemporaryDirectory() as folder:
        server = RedisServer(folder, port, bus_port if in_cluster else None)
        try:
            server.start()
            yield server
        finally:
            server.kill()


@contextmanager
def redis_cluster(size):
    """Its nodes, each with an equal share of the slots."""
    redis, slots = pytest.importorskip("redis"), 16384
    with ExitStack() as stack:
        nodes = [stack.enter_context(redis_server(in_cluster=True)) for _ in range(size)]
        admins = [stack.enter_context(redis.Redis.from_url(node.url)) for node in nodes]
        for n, admin in enumerate(admins):
            admin.execute_command("CLUSTER", "ADDSLOTSRANGE", n * slots // size, (n + 1) * slots // size - 1)
            for other in nodes[:n]:
                admin.execute_command("CLUSTER", "MEET", "127.0.0.1", other.port, other.bus_port)
        give_up = time.monotonic() + START_SECONDS
        while not all(b"cluster_state:ok" in admin.execute_command("CLUSTER", "INFO") for admin in admins):
            assert time.monotonic() < give_up, "the cluster did not form"
            time.sleep(0.05)
        yield nodes
